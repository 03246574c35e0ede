"""Time extension builds against upstream's own way.

    python benchmarks/extensions.py --torch STACK [--gpu GPU] [PACKAGE...]

Each figure is the wall time of a whole `rocforge build` at full optimisation, with its gate. The first
package is also built again from the warm cache, which is so short that the median of five runs is taken.
An untimed build fetches sources and Python packages first.
Run it on a quiet machine. It makes and removes a stack called benchmark.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

ROCFORGE = [sys.executable, "-m", "rocforge"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("packages", nargs="*", default=["torch-scatter", "torch-sparse"])
    parser.add_argument("--torch", required=True)
    parser.add_argument("--gpu", default="gfx1010")
    arguments = parser.parse_args()

    def seconds(package: str, *options: str) -> float:
        argv = [*ROCFORGE, "build", package, "--torch", arguments.torch, "--gpu", arguments.gpu, *options]
        with tempfile.TemporaryDirectory() as out:
            start = time.monotonic()
            subprocess.run(
                [*argv, "--name", "benchmark", "--out", out, "--yes"], stdout=sys.stderr, check=True
            )
            return time.monotonic() - start

    def show(work: str, upstream: float, ours: float) -> None:
        print(
            f"{work}: {upstream:.0f} s upstream's way, {ours:.1f} s ours, {upstream / ours:.1f}x", flush=True
        )

    upstream, ours = {}, {}
    try:
        for package in arguments.packages:
            seconds(package, "--quick")
            ours[package] = seconds(package, "--fresh")
            upstream[package] = seconds(package, "--fresh", "--no-accel")
            show(f"{package}, fresh", upstream[package], ours[package])
            if package == arguments.packages[0]:
                warm = [seconds(package, "--rebuild") for _ in range(5)]
                spread = f"{min(warm):.1f} to {max(warm):.1f} s"
                show(f"{package}, warm cache ({spread})", upstream[package], statistics.median(warm))
        show("All, fresh", sum(upstream.values()), sum(ours.values()))
    finally:
        subprocess.run([*ROCFORGE, "clean", "stack:benchmark"], stdout=sys.stderr, check=False)


if __name__ == "__main__":
    main()
