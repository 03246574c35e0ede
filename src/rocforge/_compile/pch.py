"""Precompiled headers for clang, for host and GPU passes alike.

The driver cannot use one for HIP, so its jobs are taken from ``-###`` and run here. A pass gets a
precompiled header only if it includes every header in it anyway, with the same flags and after the same
``#define`` lines. On any doubt the answer is None, and the caller compiles plainly.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import sys
import time

from . import openmp
from .programs import Runner, prerequisites, read, remove, write

_LONG_AGO = 10**9
_PATIENCE_SECONDS = 120
# Otherwise clang does not notice a change in a header that it found through -isystem.
_VALIDATE_ALL = "-fmodules-validate-system-headers"
# A header that was installed again has a new time, and the same content.
_BY_CONTENT = "-fvalidate-ast-input-files-content"
_HIP_WRAPPER = "__clang_hip_runtime_wrapper.h"
_FOR_MSVC = r"(?m)^#ifdef _MSC_VER\s+(#(undef|define|pragma) .*\n\s*)+#endif"
_PER_FILE = ("-o", "-main-file-name", "-dependency-file", "-MT", "-fcuda-include-gpubinary", "-dumpdir")
_PER_FILE_PREFIXES = ("-cuid=", "-fdebug-compilation-dir=", "-fcoverage-compilation-dir=")
_PER_FILE_FLAGS = ("-emit-obj", "-sys-header-deps", "-MP", "-module-file-deps")


class _Killed(Exception):
    pass


class Headers:
    """``choices`` are sets of headers, the best first. ``store`` keeps what is made of them.

    ``names`` is a digest of the tree's header names: clang does not notice that a new one hides another.
    """

    def __init__(self, call: Runner, choices: list[list[str]], store: str, names: str) -> None:
        self.call, self.choices, self.store, self.names = call, choices, store, names
        self.scratch = os.path.join(store, "tmp", os.urandom(8).hex())
        self.used: list[str] = []

    def compile(self, argv: list[str], source: str, listing: str) -> int | None:
        """None if nothing was compiled. ``listing``, if any, gets the files that any of the passes read."""
        preamble = read_preamble(source)
        if preamble is None and not listing:
            return None
        os.makedirs(self.scratch)
        try:
            jobs = self._driver_jobs(argv)
            languages = (["-x", "c++", source], ["-x", "hip", source])
            passes = [job for job in jobs if job[1:2] == ["-cc1"] and job[-3:] in languages]
            lists = [os.path.join(self.scratch, f"{number}.d") for number in range(len(passes))]
            if preamble is not None:
                self._shorten(passes, preamble)
            for job, own_list in zip(passes, lists):  # noqa: B905
                if listing:
                    job[2:2] = ["-sys-header-deps", "-MT", "x", "-dependency-file", own_list]
            if not (self.used or (listing and passes)):
                return None
            code = self._run_jobs(jobs)
            if listing:
                names = dict.fromkeys(name for each in lists for name in prerequisites(each))
                theirs = [name for name in names if not _unescaped(name).startswith(self.store)]
                write(listing, f"x: {' '.join(theirs)}\n")
            return code
        except _Killed:
            return -9
        finally:
            for name in os.listdir(self.scratch):
                remove(os.path.join(self.scratch, name))
            os.rmdir(self.scratch)

    def _driver_jobs(self, argv: list[str]) -> list[list[str]]:
        listing = os.path.join(self.scratch, "jobs")
        if self.call([*argv, "-###"], listing, {"TMPDIR": self.scratch}):
            return []
        return [
            [_unescaped(word) for word in re.findall(r'"((?:[^"\\]|\\.)*)"', line)]
            for line in read(listing).split("\n")
            if line.startswith(' "')
        ]

    def _shorten(self, passes: list[list[str]], preamble: str) -> None:
        plans = []
        for job in passes:
            shared = _shared_flags(job[:-3])
            if "-include" not in _without_wrapper(shared) and "-include-pch" not in shared:
                plans.append((job, shared, self._included_files(shared + job[-3:])))
        # While another file makes one pass's header, this one makes the next pass's, and only then waits.
        for job, shared, included in plans if len(plans) > 1 else ():
            self._header_for(job, shared, included, preamble, patience=0)
        for job, shared, included in plans:
            if header := self._header_for(job, shared, included, preamble, _PATIENCE_SECONDS):
                self.used.append(header)
                job[2:-3] = [_VALIDATE_ALL, _BY_CONTENT, "-include-pch", header, *_without_wrapper(job[2:-3])]
            if openmp.seems_unused(job, included):
                job[2:2] = openmp.SKIP

    def _header_for(
        self, job: list[str], shared: list[str], included: set[str], preamble: str, patience: float
    ) -> str:
        search = [path for flag, path in zip(job, job[1:]) if flag in ("-I", "-isystem")]  # noqa: B905, RUF007
        known: dict[str, bool] = {}

        def is_included(name: str) -> bool:
            if name not in known:
                found = (os.path.join(folder, name) for folder in search)
                known[name] = os.path.normpath(next(filter(os.path.exists, found), "")) in included
            return known[name]

        # Each module of a setuptools package is compiled in a folder of its own. That matters only if a
        # header was found there.
        place = "" if all(map(os.path.isabs, included - {os.path.normpath(job[-1])})) else os.getcwd()
        for names in self.choices:
            if all(map(is_included, names)):
                text = preamble + "".join(f"#include <{name}>\n" for name in names)
                key = hashlib.sha256(
                    os.fsencode("\0".join([*shared, job[-2], place, self.names, text]))
                ).hexdigest()
                stem = os.path.join(self.store, key[:24])
                if not os.path.exists(stem + ".pch") and not self._make(
                    stem, text, shared, job[-2], patience
                ):
                    return ""
                if os.path.exists(stem + ".pch"):
                    return stem + ".pch"
        return ""

    def _included_files(self, job: list[str]) -> set[str]:
        listing = os.path.join(self.scratch, "includes")
        if self.call(
            [*job, "-Eonly", "-sys-header-deps", "-MT", "x", "-dependency-file", listing], os.devnull
        ):
            return set()
        return {os.path.normpath(_unescaped(name)) for name in prerequisites(listing)}

    def _make(self, stem: str, text: str, shared: list[str], language: str, patience: float) -> bool:
        """The first compile that wants a header makes it: that costs little more than parsing it would.

        False if it gave up waiting for another that is making it.
        """
        header, deadline = stem + ".pch", time.monotonic() + patience
        with open(stem + ".lock", "ab") as lock:
            while not _try_lock(lock.fileno()):
                if time.monotonic() >= deadline:
                    return False
                self.call.rest()
                time.sleep(0.1)
            if not os.path.exists(header) and not os.path.exists(stem + ".failed"):
                if not os.path.exists(stem + ".h"):
                    write(stem + ".new", text)
                    # It becomes an input of this very compile, which ninja repeats if an input is newer.
                    os.utime(stem + ".new", (_LONG_AGO, _LONG_AGO))
                    os.replace(stem + ".new", stem + ".h")
                make = ["-emit-pch", "-fpch-instantiate-templates", _BY_CONTENT]
                make += ["-o", header, "-x", language, stem + ".h"]
                if (code := self.call(shared + make, stem + ".log")) == -9:
                    raise _Killed
                if code > 0:
                    os.replace(stem + ".log", stem + ".failed")
        return True

    def _run_jobs(self, jobs: list[list[str]]) -> int:
        messages = os.path.join(self.scratch, "messages")
        for job in jobs:
            code = self.call(job, messages)
            if code:
                # clang refuses a header whose inputs have changed. The next compile then makes it again.
                if re.search("precompiled header|PCH file|AST file|precompiled file", read(messages)):
                    for header in self.used:
                        remove(header)
                return code if code > 0 or code == -9 else 1
            if openmp.wrongly_skipped(job):
                return 1
        sys.stderr.buffer.write(read(messages).encode(errors="surrogateescape"))
        return 0


def _unescaped(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def read_preamble(source: str) -> str | None:
    """The directives before a file's first include. None if macros change between its includes."""
    text = re.sub(r"//[^\n]*|/\*.*?\*/", " ", read(source).replace("\\\n", ""), flags=re.DOTALL)
    lines = [line.strip() for line in re.sub(_FOR_MSVC, "", text).split("\n") if line.strip()]
    whole = re.fullmatch(r'#\s*include\s*"(/[^"]+\.cpp)"', lines[0]) if len(lines) == 1 else None
    if whole and whole[1] != source:
        return read_preamble(whole[1])
    words: list[str] = []
    for line in lines:
        directive = re.match(r"#\s*(\w*)", line)
        if not directive:
            break
        # hipify puts this line in front of a file's own macros, so it belongs to the preamble.
        words.append("" if line == '#include "hip/hip_runtime.h"' and not words else directive[1])
    if "include" not in words:
        return None
    end = depth = 0
    for index, word in enumerate(words[: words.index("include")]):
        depth += word.startswith("if") - (word == "endif")
        if depth == 0:
            end = index + 1
    after_last = len(words) - words[::-1].index("include")
    if {"define", "undef", "pragma"}.intersection(words[end:after_last]):
        return None
    return "".join(line + "\n" for line in lines[:end])


def _shared_flags(flags: list[str]) -> list[str]:
    """A job's flags without those that name this file's outputs."""
    kept: list[str] = []
    skip = False
    for flag in flags:
        if skip or flag in _PER_FILE:
            skip = not skip
        elif flag.startswith("TORCH_EXTENSION_NAME=") and kept[-1:] == ["-D"]:
            kept.pop()  # It differs for each module of a package, and no header expands it.
        elif flag not in _PER_FILE_FLAGS and not flag.startswith(_PER_FILE_PREFIXES):
            kept.append(flag)
    return kept


def _without_wrapper(flags: list[str]) -> list[str]:
    """HIP's forced include is already in the precompiled header."""
    if _HIP_WRAPPER not in flags:
        return flags
    at = flags.index(_HIP_WRAPPER)
    return flags[: at - 1] + flags[at + 1 :]
