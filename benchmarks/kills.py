"""Kill a real build at seeded random moments, and check that each resumes to the same wheel.

    python benchmarks/kills.py [--kills 100] [--seed 1] [--gpu GPU] [PACKAGE]

It works in a home of its own, which shares the Debian root and the kept Python packages of yours. Each round
starts with no build, source, stack or compiler cache, and is killed once with SIGKILL: rocforge alone or its
whole process group, in turn. Exits 1 if a resumed build fails or its wheel holds anything else.
"""

import argparse
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from pathlib import Path

from rocforge._home import home

EXAMPLE = Path(__file__).parent.parent / "examples/saxpy"


class Rounds:
    def __init__(self, scratch: Path, package: str, gpu: str) -> None:
        self.home, self.out = scratch / "home", scratch / "out"
        self.argv = [sys.executable, "-m", "rocforge", "build", package, "--gpu", gpu, "--out", self.out]
        self.variables = os.environ | {"ROCFORGE_HOME": str(self.home)}
        self.home.mkdir()
        if (home() / "envs").exists():
            (self.home / "envs").symlink_to(home() / "envs")

    def start(self, *, cold: bool) -> subprocess.Popen[str]:
        places = [self.home / name for name in ("builds", "sources", "stacks", "caches/compiler")]
        for place in [*places, self.out] if cold else ():
            shutil.rmtree(place, ignore_errors=True)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(self.argv, env=self.variables, start_new_session=True, **pipes)

    def finish(self, *, cold: bool) -> dict[str, str]:
        """The digest of each file in the wheel."""
        build = self.start(cold=cold)
        output, _ = build.communicate()
        if build.returncode:
            sys.exit(f"The build failed:\n{output}")
        (wheel,) = self.out.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            return {name: hashlib.sha256(archive.read(name)).hexdigest() for name in archive.namelist()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", nargs="?", default=str(EXAMPLE))
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gpu", default="gfx1010")
    arguments = parser.parse_args()
    chance, steps, wrong = random.Random(arguments.seed), Counter[str](), 0
    with tempfile.TemporaryDirectory() as scratch:
        rounds = Rounds(Path(scratch), arguments.package, arguments.gpu)
        rounds.finish(cold=True)
        start = time.monotonic()
        expected = rounds.finish(cold=True)
        seconds = time.monotonic() - start
        while steps.total() < arguments.kills:
            build = rounds.start(cold=True)
            time.sleep(moment := chance.uniform(0, seconds))
            if build.poll() is not None:
                continue
            (os.killpg if steps.total() % 2 else os.kill)(build.pid, signal.SIGKILL)
            said = [line.partition(": ")[2] for line in build.communicate()[0].splitlines()]
            known = [word for word in said if word.isalpha()]
            steps[known[-1] if known else "planning"] += 1
            if differing := {name for name, _ in rounds.finish(cold=False).items() ^ expected.items()}:
                print(f"Killed at {moment:.2f} s, these differ: {', '.join(sorted(differing))}", flush=True)
                wrong += 1
    print(f"{steps.total()} kills in a build of {seconds:.0f} s; {wrong} resumed to another wheel.")
    print("Last step begun:", ", ".join(f"{step} {count}" for step, count in steps.most_common()))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
