"""Time ``rocforge matrix`` against the same cells built one by one, each from cold.

    python benchmarks/matrix.py [--package DIR] [--gpus GPU...] [--pythons VERSION...] [--keep DIR]

Every build gets a new home, which borrows the Debian root and the Pythons of ROCFORGE_HOME, so that no
download of those is timed. Both sides end with an index. Exits 1 unless their wheels have the same names.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rocforge
from rocforge._home import home

EXAMPLE = Path(__file__).parents[1] / "examples/saxpy"


def new_home(folder: Path) -> Path:
    (folder / "envs").mkdir(parents=True)
    (folder / "envs/debian").symlink_to(home() / "envs/debian")
    (folder / "tools").symlink_to(home() / "tools")
    return folder


def timed(own_home: Path, *arguments: object) -> tuple[float, float]:
    """Wall and CPU seconds."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, spent = time.monotonic(), cpu()
    argv = [sys.executable, "-m", "rocforge", *map(str, arguments)]
    done = subprocess.run(
        argv, env=os.environ | {"ROCFORGE_HOME": str(own_home)}, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace"))
    return time.monotonic() - wall, cpu() - spent


def compare(scratch: Path, package: Path, gpus: list[str], pythons: list[str]) -> bool:
    keys = {"packages": [str(package.resolve())], "gpus": gpus, "pythons": pythons, "env": "debian"}
    file, together, apart = scratch / "matrix.toml", scratch / "together", scratch / "apart"
    file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    shared = new_home(scratch / "matrix")
    times = {"matrix": timed(shared, "matrix", file, "--out", together)}
    times["matrix again"] = timed(shared, "matrix", file, "--out", together)
    singles = []
    for number, cell in enumerate(rocforge.matrix(file, out=apart, dry_run=True).cells):
        options = ["--gpu", ",".join(cell.gpus), "--python", cell.python, "--env", "debian", "--out", apart]
        singles.append(timed(new_home(scratch / f"cold-{number}"), "build", package, *options))
    singles.append(timed(shared, "index", apart))
    times["one by one"] = sum(wall for wall, _ in singles), sum(cpu for _, cpu in singles)
    print(f"{len(singles) - 1} cells on {os.cpu_count()} cores; load average {os.getloadavg()[1]:.1f}")
    for name, (wall, cpu) in times.items():
        print(f"{name:<14}{wall:7.1f} s wall {cpu:7.1f} s CPU")
    return {path.name for path in together.glob("*.whl")} == {path.name for path in apart.glob("*.whl")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--package", type=Path, default=EXAMPLE, help="a project that needs no torch")
    parser.add_argument("--gpus", nargs="+", default=["gfx803", "gfx1010", "gfx1030"])
    parser.add_argument("--pythons", nargs="+", default=["3.12", "3.13"])
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which stays")
    given = parser.parse_args()
    for python in given.pythons:
        if rocforge.plan(given.package, gpus=given.gpus[0], python=python, env="debian").setup:
            sys.exit(f"First run: rocforge build examples/saxpy --gpu gfx803 --env debian --python {python}")
    with tempfile.TemporaryDirectory(prefix="rocforge-") as temporary:
        (scratch := (given.keep or Path(temporary)).resolve()).mkdir(exist_ok=True)
        return 0 if compare(scratch, given.package, given.gpus, given.pythons) else 1


if __name__ == "__main__":
    sys.exit(main())
