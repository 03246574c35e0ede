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

_LONG_AGO = 10**9
# Otherwise clang does not notice a change in a header that it found through -isystem.
_VALIDATE_ALL = "-fmodules-validate-system-headers"
_HIP_WRAPPER = "__clang_hip_runtime_wrapper.h"
_FOR_MSVC = r"(?m)^#ifdef _MSC_VER\s+(#(undef|define|pragma) .*\n\s*)+#endif"
_PER_FILE = ("-o", "-main-file-name", "-dependency-file", "-MT", "-fcuda-include-gpubinary", "-dumpdir")
_PER_FILE_FLAGS = ("-emit-obj", "-sys-header-deps", "-MP", "-module-file-deps")


def call(argv: list[str], output: str | None = None, variables: dict[str, str] | None = None) -> int:
    """Run a program, with what it prints sent to ``output``. Negative means killed by that signal."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    actions = [(os.POSIX_SPAWN_OPEN, 2, output, flags, 0o644), (os.POSIX_SPAWN_DUP2, 2, 1)] if output else []
    pid = os.posix_spawnp(argv[0], argv, {**os.environ, **(variables or {})}, file_actions=actions)
    status = os.waitpid(pid, 0)[1]
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def compile_with_headers(argv: list[str], source: str, choices: list[list[str]], store: str) -> int | None:
    """Compile with the first set of headers in ``choices`` that fits. None if nothing was compiled."""
    preamble = read_preamble(source)
    if preamble is None:
        return None
    scratch = os.path.join(store, "tmp", os.urandom(8).hex())
    os.makedirs(scratch)
    try:
        jobs = _driver_jobs(argv, scratch)
        used = []
        for job in jobs:
            if job[1:2] != ["-cc1"] or job[-1] != source or job[-3:-1] not in (["-x", "c++"], ["-x", "hip"]):
                continue
            header = _header_for(job, preamble, choices, store, scratch)
            if header:
                used.append(header)
                job[2:-3] = [_VALIDATE_ALL, "-include-pch", header, *_without_wrapper(job[2:-3])]
        return _run_jobs(jobs, used, scratch) if used else None
    finally:
        for name in os.listdir(scratch):
            _remove(os.path.join(scratch, name))
        os.rmdir(scratch)


def read_preamble(source: str) -> str | None:
    """The directives before a file's first include. None if macros change between its includes."""
    text = re.sub(r"//[^\n]*|/\*.*?\*/", " ", _read(source).replace("\\\n", ""), flags=re.DOTALL)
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


def _driver_jobs(argv: list[str], scratch: str) -> list[list[str]]:
    listing = os.path.join(scratch, "jobs")
    if call([*argv, "-###"], listing, {"TMPDIR": scratch}):
        return []
    return [
        [re.sub(r"\\(.)", r"\1", word) for word in re.findall(r'"((?:[^"\\]|\\.)*)"', line)]
        for line in _read(listing).split("\n")
        if line.startswith(' "')
    ]


def _header_for(job: list[str], preamble: str, choices: list[list[str]], store: str, scratch: str) -> str:
    shared = _shared_flags(job[:-3])
    if "-include" in _without_wrapper(shared) or "-include-pch" in shared:
        return ""
    included = _included_files(shared + job[-3:], scratch)
    search = [path for flag, path in zip(job, job[1:]) if flag in ("-I", "-isystem")]  # noqa: B905, RUF007
    known: dict[str, bool] = {}

    def is_included(name: str) -> bool:
        if name not in known:
            found = (os.path.join(folder, name) for folder in search)
            known[name] = os.path.normpath(next(filter(os.path.exists, found), "")) in included
        return known[name]

    for names in choices:
        if all(map(is_included, names)):
            text = preamble + "".join(f"#include <{name}>\n" for name in names)
            key = hashlib.sha256(os.fsencode("\0".join([*shared, job[-2], os.getcwd(), text]))).hexdigest()
            stem = os.path.join(store, key[:24])
            if not os.path.exists(stem + ".pch"):
                _make(stem, text, shared, job[-2])
            if os.path.exists(stem + ".pch"):
                return stem + ".pch"
    return ""


def _shared_flags(flags: list[str]) -> list[str]:
    """A job's flags without those that name this file's outputs."""
    kept: list[str] = []
    skip = False
    for flag in flags:
        if skip or flag in _PER_FILE:
            skip = not skip
        elif flag.startswith("TORCH_EXTENSION_NAME=") and kept[-1:] == ["-D"]:
            kept.pop()  # It differs for each module of a package, and no header expands it.
        elif flag not in _PER_FILE_FLAGS and not flag.startswith(("-cuid=", "-fdebug-compilation-dir=")):
            kept.append(flag)
    return kept


def _without_wrapper(flags: list[str]) -> list[str]:
    """HIP's forced include is already in the precompiled header."""
    if _HIP_WRAPPER not in flags:
        return flags
    at = flags.index(_HIP_WRAPPER)
    return flags[: at - 1] + flags[at + 1 :]


def _included_files(job: list[str], scratch: str) -> set[str]:
    listing = os.path.join(scratch, "includes")
    if call([*job, "-Eonly", "-sys-header-deps", "-MT", "x", "-dependency-file", listing], os.devnull):
        return set()
    return set(map(os.path.normpath, _read(listing).split()))


def _make(stem: str, text: str, shared: list[str], language: str) -> None:
    """The first compile that wants a header makes it: that costs little more than parsing it would."""
    header = stem + ".pch"
    with open(stem + ".lock", "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(header) and not os.path.exists(stem + ".failed"):
            if not os.path.exists(stem + ".h"):
                with open(stem + ".new", "w", errors="surrogateescape") as file:
                    file.write(text)
                # It becomes an input of this very compile, which ninja repeats if an input is newer.
                os.utime(stem + ".new", (_LONG_AGO, _LONG_AGO))
                os.replace(stem + ".new", stem + ".h")
            make = ["-emit-pch", "-fpch-instantiate-templates", "-o", header, "-x", language, stem + ".h"]
            if call(shared + make, stem + ".log") > 0:
                os.replace(stem + ".log", stem + ".failed")


def _run_jobs(jobs: list[list[str]], headers: list[str], scratch: str) -> int:
    messages = os.path.join(scratch, "messages")
    for job in jobs:
        code = call(job, messages)
        if code:
            # clang refuses a header whose inputs have changed. The next compile then makes it again.
            if re.search("precompiled header|PCH file|AST file|precompiled file", _read(messages)):
                for header in headers:
                    _remove(header)
            return code if code > 0 or code == -9 else 1
    sys.stderr.buffer.write(_read(messages).encode(errors="surrogateescape"))
    return 0


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _remove(path: str) -> None:
    try:  # noqa: SIM105
        os.unlink(path)
    except FileNotFoundError:
        pass
