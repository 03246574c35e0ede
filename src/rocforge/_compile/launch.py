"""Stands in front of every compiler: holds the job limit, lowers optimisation, uses precompiled headers.

Usage: ``launch.main(FOLDER, [COMPILER, ARGUMENT...])``, where FOLDER holds ``config.json``.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import time

from . import pch

_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")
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


def main(folder: str, argv: list[str]) -> int:
    with open(os.path.join(folder, "config.json")) as file:
        config = json.load(file)
    source = _source_of(argv)
    if source or "-o" in argv:
        _take_slot(os.path.join(folder, "slots"), config["jobs"])
    if source and source.endswith(".c") and "-x" not in argv and "++" not in argv[0]:
        # PyTorch hands its C++ standard to C files. GCC warns of that, and clang stops.
        argv = [argument for argument in argv if not argument.startswith(("-std=c++", "-std=gnu++"))]
    thrift = []
    if source and config["quick"] and os.path.basename(source) not in config["always_optimised"]:
        argv = _lower_optimisation(argv, source)
        if _is_hip(argv, source):
            thrift = ["-fno-unroll-loops", *(word for option in _THRIFT for word in ("-mllvm", option))]
    code = None
    if source and config["precompile"] and not source.endswith(".c"):
        store = os.path.join(folder, "pch")
        code = pch.compile_with_headers(argv + thrift, source, config["precompile"], store)
    if code is None and thrift:
        code = pch.call(argv + thrift, os.devnull)
    if code is None or code > 0:
        # Whatever went wrong with a short cut, the plain compile has the last word.
        code = pch.call(argv)
    if code < 0:
        print(f"rocforge: the compiler was killed by signal {-code}: {source or argv[0]}", file=sys.stderr)
        return 128 - code
    return code


def _source_of(argv: list[str]) -> str | None:
    """The one file that this command compiles to an object, if that is what it does."""
    if "-c" not in argv or {"-E", "-M", "-MM", "-S", "-###"}.intersection(argv):
        return None
    sources = [
        argument
        for before, argument in zip(argv, argv[1:])  # noqa: B905, RUF007
        if argument.endswith(_SOURCES) and not argument.startswith("-") and before not in ("-include", "-o")
    ]
    return sources[0] if len(sources) == 1 else None


def _take_slot(folder: str, jobs: int) -> None:
    """Wait for one of ``jobs`` locks, so that the limit holds in builds that ignore MAX_JOBS.

    The kernel frees the lock when this process ends, however it ends.
    """
    slots = [os.open(os.path.join(folder, str(n)), os.O_CREAT | os.O_RDWR, 0o644) for n in range(jobs)]
    while True:
        for slot in slots:
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            return
        time.sleep(0.05)


def _lower_optimisation(argv: list[str], source: str) -> list[str]:
    """Host code at -O0 and GPU code at -O1, since unoptimised kernels overflow the GPU's stack."""
    kept = [
        argument
        for before, argument in zip(["", *argv], argv)  # noqa: B905
        if argument not in _LEVELS or before.startswith("-X")
    ]
    return kept + (["-O1", "-Xarch_host", "-O0"] if _is_hip(argv, source) else ["-O0"]) + ["-w"]


def _is_hip(argv: list[str], source: str) -> bool:
    return source.endswith((".hip", ".cu")) or "hipcc" in os.path.basename(argv[0]) or "hip" in argv
