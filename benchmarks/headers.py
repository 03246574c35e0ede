"""Say how long the precompiled headers of a build took.

    python benchmarks/headers.py BUILD_FOLDER

The build must have been fresh: each header is timed from the making of its lock file to its own last write.
"""

import argparse
from pathlib import Path


def header_seconds(launcher: Path) -> list[float]:
    headers = (launcher / "pch").glob("*.pch")
    return [each.stat().st_mtime - each.with_suffix(".lock").stat().st_mtime for each in headers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    seconds = header_seconds(parser.parse_args().folder / "launcher")
    print(f"{len(seconds)} headers in {sum(seconds):.0f} s")
