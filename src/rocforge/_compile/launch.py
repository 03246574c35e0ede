"""Runs one compiler command: through the cache, within the limits, and with precompiled headers.

Usage: ``launch.main(FOLDER, [COMPILER, ARGUMENT...])``, where FOLDER holds ``config.json``.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
import time

from . import cache, reads, targets
from .admission import Ticket
from .programs import KILLED, SHARED, STRIPPED, Runner, prerequisites, read, remove, write

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
_NO_CODE = {"-E", "-M", "-MM", "-###"}
_TARGET_OPTIONS = ("--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch=")
_LEVELS = ("-O", "-O0", "-O1", "-O2", "-O3", "-Os", "-Oz", "-Og", "-Ofast", "-g", "-g1", "-g2", "-g3")
# Most of a GPU pass goes into generating and scheduling copies of code, inlined or unrolled.
_THRIFT = (
    "-inline-threshold=2",
    "-inlinehint-threshold=2",
    "-amdgpu-inline-arg-alloca-cost=0",
    "-pragma-unroll-threshold=1",
    "-enable-misched=0",
    "-enable-post-misched=0",
)
_USUAL_PEAK = 700 << 20


def main(folder: str, argv: list[str]) -> int:
    launch = _Launch(folder, argv)
    source = launch.source
    if not source and ("-o" not in argv or _NO_CODE.intersection(argv)):
        return _exit_code(Runner()(argv), argv[0])
    wrong = source and targets.wrong_targets(argv, launch.config.get("targets", []))
    if wrong and not cache.PROBE.search(os.path.abspath(source)):
        print(wrong, file=sys.stderr)
        return 1
    if source.endswith(".c") and "-x" not in argv and "++" not in argv[0]:
        # PyTorch hands its C++ standard to C files. GCC warns of that, and clang stops.
        argv = [argument for argument in argv if not argument.startswith(("-std=c++", "-std=gnu++"))]
    argv = [argument for argument in argv if argument not in launch.config.get("dropped", ())]
    argv = argv + _target_flags(argv, launch.config["target_flags"])
    if launch.quick:
        argv = _lower_optimisation(argv, launch.is_hip)
    if source and not launch.is_hip and os.environ.get(STRIPPED):
        argv = [*argv, "-g0"]
    if not launch.config.get("reads") or "-o" not in argv[:-1] or cache.PROBE.search(os.getcwd()):
        return launch.cached(argv)
    output = reads.Output(folder, argv, keep=launch.config["reads"] == "keep")
    if output.restore():
        return 0
    if not (code := launch.cached(argv)) and os.path.isfile(output.path):
        output.save(launch.files_read)
    return code


def miss(folder: str) -> int:
    """What ccache runs when it lacks the object."""
    if "-E" in sys.argv:
        return 1
    argv = json.loads(os.environ[cache.COMMAND])
    write((listing := cache.dependency_file(argv)) + ".miss", "")
    launch = _Launch(folder, argv)
    if not (code := launch.run(argv, listing)) and not launch.all_listed:
        listed = prerequisites(listing)
        if more := reads.assembler_includes(argv, list(map(reads.unescaped, listed))):
            listed += [re.sub(r"([ #])", r"\\\1", name) for name in more]
            write(listing, f"x: {' '.join(listed)}\n")
    return code


class _Launch:
    def __init__(self, folder: str, argv: list[str]) -> None:
        self.folder, self.config = folder, json.loads(read(os.path.join(folder, "config.json")))
        self.names = read(os.path.join(folder, "header-names"))
        self.files_read: list[str] | None = None
        self.all_listed = False
        """The compile is known to have read only what the preprocessor did."""
        self.source = source = _source_of(argv)
        self.is_hip = (
            source.endswith((".hip", ".cu")) or "hipcc" in os.path.basename(argv[0]) or "hip" in argv
        )
        exempt = os.path.basename(source) in self.config["always_optimised"]
        self.quick = bool(source and self.config["quick"] and not exempt)
        subject = source or (argv[argv.index("-o") + 1] if "-o" in argv[:-1] else "")
        self.name = os.path.relpath(subject or ".", os.path.join(os.path.dirname(folder), "tree"))

    def cached(self, argv: list[str]) -> int:
        if not (self.source and self.config["cache"]):
            return self.run(argv, "")
        began, identity = time.time(), f"{self.config['cache']} {self.quick} {self.names}"
        if (code := cache.compile_through(self.folder, identity, argv, self.source, self.is_hip)) is None:
            return self.run(argv, "")
        if not os.path.exists(marker := cache.dependency_file(argv) + ".miss"):
            self.record("cache", 0, [(0, began, time.time() - began)])
        listed = list(map(reads.unescaped, prerequisites(cache.dependency_file(argv))))
        self.files_read = (
            listed if listed and not any(name.endswith(cache.ABSENT) for name in listed) else None
        )
        remove(cache.dependency_file(argv))
        remove(marker)
        return _exit_code(code, self.source)

    def run(self, argv: list[str], listing: str) -> int:
        """``listing`` is where to write the files that the compile read, if anywhere."""
        shared = json.loads(os.environ.get(SHARED, "[]"))
        if not (self.source and "-o" in argv[:-1] and os.path.abspath(self.source) in shared):
            return self._admitted(argv, listing)
        from .twins import compile_once  # Seldom needed, and slow to import.

        store = os.path.join(self.folder, "twins")
        return compile_once(store, argv, listing, self._preprocess, lambda: self._admitted(argv, listing))

    def _preprocess(self, argv: list[str]) -> int:
        (ticket := self._ticket()).enter(_USUAL_PEAK // 4)
        code = Runner(ticket)(argv, os.devnull)
        ticket.leave()
        return code

    def _admitted(self, argv: list[str], listing: str) -> int:
        ticket = self._ticket()
        known = os.path.join(self.config["peaks"], hashlib.sha256(os.fsencode(self.name)).hexdigest()[:20])
        expected, alone = int(text) if (text := read(known)).isdigit() else _USUAL_PEAK, False
        while True:
            ticket.enter(expected)
            ticket.spans, ticket.gave_way = [], False
            code, how = self._attempt(Runner(ticket), argv, listing)
            ticket.leave()
            how = how if code == 0 else "stopped" if code == KILLED else "failed"
            self.record(how, ticket.peak, ticket.spans)
            if code != KILLED or not ticket.memory or (alone and not ticket.gave_way):
                break
            # Nothing is printed, since the cache would repeat it. The build's account tells.
            alone = alone or not ticket.gave_way
            expected = ticket.memory if alone else min(2 * ticket.peak, ticket.memory)
        if code == 0 and ticket.peak > _USUAL_PEAK // 2 and ticket.memory:
            write(known, str(int(ticket.peak * 1.1) + (64 << 20)))
        return _exit_code(code, self.source or argv[0])

    def record(self, how: str, peak: int, spans: list[tuple[int, float, float]]) -> None:
        kind = "link" if not self.source else "hip" if self.is_hip else "host"
        line = {"name": self.name, "kind": kind, "how": how, "peak": peak, "spans": spans}
        write(os.path.join(self.folder, "jobs.jsonl"), json.dumps(line) + "\n", "a")

    def _ticket(self) -> Ticket:
        return Ticket(os.path.join(self.folder, "slots"), self.config["jobs"], self.config["memory"])

    def _attempt(self, call: Runner, argv: list[str], listing: str) -> tuple[int, str]:
        thrift = ["-fno-unroll-loops", *(word for option in _THRIFT for word in ("-mllvm", option))]
        thrift = thrift if self.quick and self.is_hip else []
        plain = [*argv, "-MD", "-MF", listing] if listing else argv
        code, listed = None, ""
        if self.source and self.config["precompile"] and not self.source.endswith(".c"):
            from .passes import Compile  # Not needed for what comes from the cache, and slow to import.

            passes = Compile(call, self.folder, self.config, self.names)
            code, listed = passes.run(argv + thrift, self.source, listing), passes.listed
            self.all_listed = bool(listed) and not passes.assembler_may_read
            if code is not None and code <= 0:
                return code, passes.how
        if code is None and thrift:
            code = call(plain + thrift, os.devnull)
        if code is None or code > 0:
            # Whatever went wrong with a short cut, the plain compile has the last word.
            code = call.driver(plain, os.path.join(self.folder, "pch"))
        if code == 0 and listing and self.is_hip:
            # The driver lists the headers of one pass only.
            if listed:
                write(listing, listed)
            else:
                cache.never_again(listing)
        return code, "plain"


def _exit_code(code: int, what: str) -> int:
    if code < 0:
        print(f"rocforge: the compiler was killed by signal {-code}: {what}", file=sys.stderr)
    return 128 - code if code < 0 else code


def _source_of(argv: list[str]) -> str:
    """The one file that this command compiles to an object, if that is what it does."""
    if "-c" not in argv or "-S" in argv or _NO_CODE.intersection(argv):
        return ""
    sources = [
        argument
        for before, argument in zip(argv, argv[1:])  # noqa: B905, RUF007
        if argument.endswith(_SOURCES) and not argument.startswith("-") and before not in ("-include", "-o")
    ]
    return sources[0] if len(sources) == 1 else ""


def _target_flags(argv: list[str], needed: dict[str, list[str]]) -> list[str]:
    """What the GPUs that this command compiles for need, each for its own pass alone."""
    named = " ".join(word for word in argv if word.startswith(_TARGET_OPTIONS))
    pairs = [(f"-Xarch_{target}", flag) for target in needed if target in named for flag in needed[target]]
    return [word for pair in pairs for word in pair]


def _lower_optimisation(argv: list[str], is_hip: bool) -> list[str]:
    """Host code at -O0 and GPU code at -O1, since unoptimised kernels overflow the GPU's stack."""
    kept = [
        argument
        for before, argument in zip(["", *argv], argv)  # noqa: B905
        if argument not in _LEVELS or before.startswith("-X")
    ]
    return kept + (["-O1", "-Xarch_host", "-O0"] if is_hip else ["-O0"]) + ["-w"]
