"""Compiling a file pass by pass: once for the host, and for a HIP file once for each GPU.

clang's driver has no precompiled headers for HIP, so its jobs are taken from ``-###`` and run here. On any
doubt this fails, and the caller compiles plainly.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import shutil
import sys
import time
from typing import Any

from . import cache, dead_code, fatbin, openmp, pch
from .flags import GPU_BINARY, split_dependencies, values, without, without_preprocessor, without_wrapper
from .matching import Pass
from .programs import KILLED, Runner, digest, prerequisites, read, remove, write
from .reads import unescaped
from .spread import spread

# Otherwise clang does not notice a change in a header that it found through -isystem.
_VALIDATE_ALL = "-fmodules-validate-system-headers"
_REFUSED = "precompiled header|PCH file|AST file|precompiled file"
# With these, an object depends on more than the preprocessed text.
_ASSEMBLER_READS = re.compile(rb"\.inc(bin|lude[\s\\])")
_BEYOND_TEXT = re.compile(rb"__builtin_(COLUMN|source_location)")


class Compile:
    """``names`` is a digest of the tree's header names: a new one may hide another."""

    def __init__(self, call: Runner, folder: str, config: dict[str, Any], names: str) -> None:
        self.call, self.folder, self.config, self.names = call, folder, config, names
        self.build, self.store = os.path.dirname(folder), os.path.join(folder, "pch")
        self.shared: str = config.get("shared_headers", "")
        self.scratch = os.path.join(self.store, "tmp", os.urandom(8).hex())
        self.how = "cache"
        self.listed = ""
        """The dependency file of all passes together, if they could all be preprocessed."""
        self.assembler_may_read = False
        """Whether any of those passes has a word with which the assembler reads a file."""
        self._passes: list[list[str]] = []
        self._read: dict[int, list[str]] = {}
        self._caching = False

    def run(self, argv: list[str], source: str, listing: str) -> int | None:
        """None if nothing was compiled. ``listing``, if any, gets the files that any of the passes read."""
        os.makedirs(self.scratch)
        try:
            jobs = self._driver_jobs(argv, source)
            languages = (["-x", "c++", source], ["-x", "hip", source])
            self._passes = [job for job in jobs if job[1:2] == ["-cc1"] and job[-3:] in languages]
            if not self._passes:
                return None
            self._caching = bool(listing)
            if self.shared and not os.path.samefile(self._passes[0][0], self.config["shared_compiler"]):
                self.shared = ""
            code = self._run_jobs(jobs)
            if listing and len(self._read) == len(self._passes):
                names = dict.fromkeys(name for _, each in sorted(self._read.items()) for name in each)
                self.listed = f"x: {' '.join(names)}\n"
                write(listing, self.listed)
            return code if code in (0, KILLED) else 1
        finally:
            shutil.rmtree(self.scratch)

    def _driver_jobs(self, argv: list[str], source: str) -> list[list[str]]:
        listing = os.path.join(self.scratch, "jobs")
        if self.call([*argv, "-###"], listing, {"TMPDIR": self.scratch}):
            return []
        lines = (line for line in read(listing).split("\n") if line.startswith(' "'))
        jobs = [
            [re.sub(r"\\(.)", r"\1", w) for w in re.findall(r'"((?:[^"\\]|\\.)*)"', line)] for line in lines
        ]
        if any("cuid" in word for word in argv):
            return jobs
        # clang's own id for a HIP file depends on the GPUs. It only has to differ between files.
        places = [self._anywhere(os.path.abspath(name)) for name in (source, *values(argv, ("-o",)))]
        own = f"-cuid={digest(places, read(source))[:16]}"
        return [[own if word.startswith("-cuid=") else word for word in job] for job in jobs]

    def _run_jobs(self, jobs: list[list[str]]) -> int:
        write(stand_in := os.path.join(self.scratch, "stand-in"), fatbin.STAND_IN)
        free = {
            number: [stand_in if before == GPU_BINARY else word for before, word in zip(["", *job], job)]  # noqa: B905
            for number, job in enumerate(jobs)
            if job in self._passes and self._needs_no_other(job)
        }
        tasks = [functools.partial(self._run_pass, number, job, True) for number, job in free.items()]
        if code := spread(self.call, list(tasks)) if tasks else 0:
            return code
        for number, job in enumerate(jobs):
            if number in free:
                bundles = values(job, (GPU_BINARY,))
                code = 0 if all(fatbin.embed(_output(job), each) for each in bundles) else 1
            elif job in self._passes:
                code = self._run_pass(number, job, False, self.call)
            else:
                code = self.call(job, self._messages(number))
            if code:
                return code
        messages = "".join(read(self._messages(number)) for number in range(len(jobs)))
        sys.stderr.buffer.write(self._unshared(messages).encode(errors="surrogateescape"))
        return 0

    def _needs_no_other(self, job: list[str]) -> bool:
        """The GPU code can be added to an object afterwards, but to nothing else."""
        later = (GPU_BINARY,) if "-emit-obj" in job and not any(w.startswith("-flto") for w in job) else ()
        return not any(self.scratch in word for word in without(job, ("-o", *later)))

    def _run_pass(self, number: int, given: list[str], free: bool, call: Runner) -> int:
        """A ``free`` pass reads nothing that another job has made."""
        began = time.time_ns()
        os.mkdir(scratch := os.path.join(self.scratch, str(number)))
        job, asked = split_dependencies(self._with_shared_paths(given))
        if self._caching:
            asked = ["-sys-header-deps", "-MT", "x", "-dependency-file", os.path.join(scratch, "listing")]
        each = Pass(call, job, self.store, scratch, self.names)
        if not (text := each.text(*asked)):
            return 1
        if reads_more := bool(_ASSEMBLER_READS.search(text)):
            self.assembler_may_read = True
        for listing in values(asked, ("-dependency-file",)):
            write(listing, self._unshared(read(listing)))
            self._read[number] = prerequisites(listing)
        key = self._key(given, text) if free and self._caching and not reads_more else ""
        if key and cache.exchange(self.folder, key, _output(job)):
            return 0
        try:
            code = self._compile(each, text, self._messages(number))
        except pch.Killed:
            return KILLED
        if key and not code and _unchanged(self._read[number], began):
            cache.exchange(self.folder, key, os.path.join(scratch, "kept"), made=_output(job))
        return code

    def _compile(self, each: Pass, text: bytes, messages: str) -> int:
        job, made = each.job, ""
        if self.how == "cache":
            self.how = "plain"
        if header := each.match(text, self.config["precompile"], widely=bool(self.shared)):
            ours = self.shared and all(map(self._seen_by_rocforge, header.stamps))
            made = pch.precompiled(each, header, self.shared if ours else "")
        if made:
            job = [*job[:2], _VALIDATE_ALL, "-include-pch", made, *without_wrapper(job[2:])]
            self.how = "precompiled"
        if each.included and openmp.seems_unused(job, each.included):
            job = [*job[:2], *openmp.SKIP, *job[2:]]
        for step in dead_code.jobs_for(job, each.included, each.scratch):
            if code := each.call(step, messages):
                if made.startswith(self.store) and re.search(_REFUSED, read(messages)):
                    remove(made)  # The next compile makes it again.
                return code
        return 1 if openmp.wrongly_skipped(job) else 0

    def _seen_by_rocforge(self, name: str) -> bool:
        """Without a file, its compiler would take the next one of that name and say nothing."""
        seen, unseen = (tuple(self.config[key]) for key in ("shared_folders", "private_folders"))
        return name.startswith(seen) and not f"{name}/".startswith(unseen)

    def _key(self, job: list[str], text: bytes) -> str:
        """For a pass that a build for another GPU, or in another folder, would otherwise repeat."""
        if len(self._passes) == 1 and self.build not in read(job[-1]):
            return ""
        if any(word.startswith("-debug-info-kind") for word in job) or _BEYOND_TEXT.search(text):
            return ""
        flags = without(without_preprocessor(job), ("-o", GPU_BINARY))
        folders = b"|".join(re.escape(os.fsencode(each)) for each in (self.shared, self.build) if each)
        lines = b"".join(re.split(rb'(\n# \d+ ")(?:' + folders + rb")/", b"\n" + text))
        return digest(self.config["cache"], list(map(self._anywhere, flags)), hashlib.sha256(lines).digest())

    def _with_shared_paths(self, job: list[str]) -> list[str]:
        """rocforge's folder has the same links to torch and ROCm as each build's, which others cannot see."""
        if not self.shared:
            return job
        links = tuple(f"{self.build}/{name}/" for name in self.config["shared_links"])
        changed = []
        for word in job:
            if f"{word}/".startswith(links):
                changed.append(self.shared + word[len(self.build) :])
            elif word.endswith(f"-prefix-map={self.build}=."):
                changed += [word, word.replace(self.build, self.shared)]
            else:
                changed.append(word)
        return changed

    def _unshared(self, text: str) -> str:
        """Also where a path is spelled for make."""
        if not self.shared:
            return text
        theirs, ours = f"{self.shared}/", f"{self.build}/"
        return text.replace(_for_make(theirs), _for_make(ours)).replace(theirs, ours)

    def _anywhere(self, word: str) -> str:
        return word.replace(self.build, "")

    def _messages(self, number: int) -> str:
        return os.path.join(self.scratch, f"{number}.messages")


def _output(job: list[str]) -> str:
    return values(job, ("-o",))[0]


def _for_make(name: str) -> str:
    return re.sub(r"([ #])", r"\\\1", name).replace("$", "$$")


def _unchanged(listed: list[str], since: int) -> bool:
    try:
        return all(os.stat(unescaped(name)).st_ctime_ns < since for name in listed)
    except OSError:
        return False
