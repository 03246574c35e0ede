"""Time extension builds against upstream's own way.

    python benchmarks/extensions.py --torch STACK [--gpu GPU] [--keep DIR] [PACKAGE...]

Each figure is the wall time of a whole `rocforge build` at full optimisation, less that of the gate's probes,
which stands beside it. An untimed build first fetches sources and Python packages, and leaves torch's shared
headers. "Headers ready" uses those, and takes nothing from the compiler cache. "Fresh" makes its own, so the
difference is what was paid in advance. "All" adds up a command for each package, apart from the last figure,
which is of one `--fresh` command for them all. The first package is also built again from the warm cache,
which is so short that the median of five runs is taken. Only there may the gate skip importing a wheel that
has passed before.
--keep unpacks the wheels of each way in a folder of DIR, for run_speed.py.
Run it on a quiet machine. It makes and removes a stack of its own.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WITH_PROBES_TIMED = """
import runpy, sys, time
from rocforge._build import gate
def timed(*arguments, run=gate.run_probes, file=open(sys.argv.pop(1), "w", buffering=1)):
    start, results = time.monotonic(), run(*arguments)
    print(time.monotonic() - start, file=file)
    return results
gate.run_probes = timed
if sys.argv.pop(1) == "cold":
    assert gate._imported_before
    gate._imported_before = lambda *_: []
runpy.run_module("rocforge", run_name="__main__")
"""
WAYS = {
    "headers ready": ["--rebuild", "--set", "CCACHE_RECACHE=1"],
    "fresh": ["--fresh"],
    "upstream": ["--fresh", "--no-accel"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["torch-scatter", "torch-sparse"])
    parser.add_argument("--torch", required=True)
    parser.add_argument("--gpu", default="gfx1010")
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    stack, probes = f"benchmark-{os.getpid()}", list[float]()

    def seconds(*words: str, warm: bool = False, keep: str = "") -> float:
        with tempfile.TemporaryDirectory() as out:
            argv = [sys.executable, "-c", WITH_PROBES_TIMED, f"{out}/probes", "warm" if warm else "cold"]
            argv += ["build", *words, "--torch", arguments.torch, "--gpu", arguments.gpu, "--name", stack]
            start = time.monotonic()
            subprocess.run([*argv, "--out", f"{out}/wheels", "--yes"], stdout=sys.stderr, check=True)
            probes.append(sum(map(float, Path(out, "probes").read_text().split())))
            taken = time.monotonic() - start - probes[-1]
            for wheel in Path(out).glob("wheels/*.whl") if keep and arguments.keep else ():
                shutil.unpack_archive(wheel, arguments.keep / keep, "zip")
            return taken

    def show(work: str, upstream: float, ours: float) -> None:
        print(
            f"{work}: {upstream:.0f} s upstream's way, {ours:.1f} s ours, {upstream / ours:.1f}x", flush=True
        )

    times: dict[str, dict[str, float]] = {way: {} for way in WAYS}
    try:
        for package in arguments.packages:
            seconds(package)
            for way in ("upstream", "headers ready", "fresh"):
                times[way][package] = seconds(package, *WAYS[way], keep=way)
            for way in ("headers ready", "fresh"):
                show(f"{package}, {way}", times["upstream"][package], times[way][package])
            print(f"{package}, the gate's probes: {max(probes[-3:]):.0f} s")
            if package == arguments.packages[0]:
                warm = [seconds(package, "--rebuild", warm=True) for _ in range(5)]
                spread = f"{min(warm):.1f} to {max(warm):.1f} s"
                show(f"{package}, warm cache ({spread})", times["upstream"][package], statistics.median(warm))
        for way in ("headers ready", "fresh"):
            show(f"All, {way}", sum(times["upstream"].values()), sum(times[way].values()))
        if arguments.packages[1:]:
            together = seconds(*arguments.packages, *WAYS["fresh"])
            show("All in one command, fresh", sum(times["upstream"].values()), together)
    finally:
        subprocess.run([sys.executable, "-m", "rocforge", "clean", f"stack:{stack}"], stdout=sys.stderr)


if __name__ == "__main__":
    main()
