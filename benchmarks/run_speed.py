"""Compare how fast two builds of the same source run.

    python benchmarks/run_speed.py --name STACK [--work extensions|torch] [--gpu GPU] UPSTREAM OURS

UPSTREAM and OURS are folders with the unpacked wheels, as `extensions.py --keep` leaves them. STACK has what
they need. On the CPU, the two take turns, and each operation's shortest time counts. With --gpu, both also
run on that virtual card, on one thread so that atomic operations never collide, and its instructions are
counted. Run it on a quiet machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rocforge._emulate.log import read_log

WORKLOADS = Path(__file__).resolve().with_name("workloads.py")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs=2, type=Path)
    parser.add_argument("--name", required=True)
    parser.add_argument("--work", choices=("extensions", "torch"), default="extensions")
    parser.add_argument("--gpu")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    def run(folder: Path, device: str, *before: str) -> str:
        argv = [sys.executable, "-m", "rocforge", "run", "--name", arguments.name, *before]
        argv += ["python", str(WORKLOADS), arguments.work, device, str(folder.absolute())]
        return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True).stdout

    def instructions(folder: Path) -> int:
        with tempfile.TemporaryDirectory() as scratch:
            variables = ["ROCFORGE_CARD_THREADS=1", f"ROCFORGE_CARD_LOG={scratch}/log"]
            run(folder, "cuda", "--emulate", arguments.gpu, "--", "env", *variables)
            return read_log(Path(scratch, "log")).instructions

    rounds = [
        [json.loads(run(each, "cpu", "--")) for each in arguments.folders] for _ in range(arguments.rounds)
    ]
    ratios = []
    for name in rounds[0][0]:
        upstream, ours = (min(times[name] for times in side) for side in zip(*rounds, strict=True))
        ratios.append(ours / upstream)
        print(
            f"{name}: {upstream * 1e3:.3f} ms upstream's way, {ours * 1e3:.3f} ms ours, {ratios[-1] - 1:+.1%}"
        )
    print(f"Our time on the CPU, as a geometric mean: {statistics.geometric_mean(ratios) - 1:+.1%}")
    if arguments.gpu:
        print(
            "GPU instructions: {:,} upstream's way, {:,} ours".format(*map(instructions, arguments.folders))
        )


if __name__ == "__main__":
    main()
