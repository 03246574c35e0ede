"""Run in the env: prints a digest of the content of the compilers and device libraries that it is given."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import shutil
import subprocess
import sys


def _parts(program: str) -> list[str]:
    """A compiler is often a small program in front of others, or of its libraries."""

    def output(*argv: str) -> str:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout.strip()

    parts = [program]
    if re.search(r"gcc|g\+\+", os.path.basename(program)):
        named = (output(program, f"-print-prog-name={name}") for name in ("cc1", "cc1plus", "as"))
        parts += filter(None, map(shutil.which, named))
    if shutil.which("ldd"):
        parts += re.findall(r"=> (/\S*(?:clang|LLVM|lld)[^/\s]*) ", output("ldd", program))
    return parts


def main(names: list[str]) -> None:
    files = set()
    for name in names:
        if os.path.isdir(name):
            files.update(glob.glob(os.path.join(glob.escape(name), "*.bc")))
        elif program := shutil.which(name):
            files.update(_parts(os.path.realpath(program)))
    digest = hashlib.blake2b(digest_size=32)
    for path in sorted(set(map(os.path.realpath, files))):
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    print(digest.hexdigest())


if __name__ == "__main__":
    main(sys.argv[1:])
