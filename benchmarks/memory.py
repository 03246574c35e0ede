"""Sample a real build's memory from outside, and kill one of its compilers.

    python benchmarks/memory.py --memory 3G --jobs 8 PACKAGE... [OPTION OF BUILD...]

Memory is the sum over rocforge and all that it starts, five times a second. Each process counts with its
proportional share of the pages that it shares. Exits 1 if the build fails or the sum passes the limit.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from rocforge._text import MIB, format_size, parse_size


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--memory", required=True)
    arguments, rest = parser.parse_known_args()
    argv = [sys.executable, "-m", "rocforge", "build", "--memory", arguments.memory, *rest]
    build = subprocess.Popen(argv, stdout=sys.stderr)
    top, peak, most, killed = psutil.Process(build.pid), 0, 0, ""
    while build.poll() is None:
        total = compilers = 0
        for process in [top, *top.children(recursive=True)]:
            with suppress(psutil.Error):
                total += (size := process.memory_full_info().pss)
                words = process.cmdline()
                compilers += (is_compiler := "-cc1" in words)
                if is_compiler and "-emit-obj" in words and size > 300 * MIB and not killed:
                    process.kill()
                    killed = words[-1]
        peak, most = max(peak, total), max(most, compilers)
        time.sleep(0.2)
    print(f"Peak: {format_size(peak)} of {arguments.memory}, with up to {most} compilers.")
    print(f"Killed the compiler of {killed or 'no file'}. The build ended with exit code {build.returncode}.")
    return bool(build.returncode or peak > parse_size(arguments.memory) or not killed)


if __name__ == "__main__":
    sys.exit(main())
