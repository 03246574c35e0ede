"""Run in the env: prints a digest of the content of the compilers and device libraries that it is given.

Usage: ``identity.py MEMO NAME...``. MEMO is a folder, which spares it reading files that have not changed.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shutil
import subprocess
import sys
import time

# Changes that lie closer together than this may get the same time stamp.
_TICK_SECONDS = 2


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


def main(memo: str, names: list[str]) -> None:
    files = set()
    for name in names:
        if os.path.isdir(name):
            files.update(glob.glob(os.path.join(glob.escape(name), "*.bc")))
        elif program := shutil.which(name):
            files.update(_parts(os.path.realpath(program)))
    print(_digest(memo, sorted(set(map(os.path.realpath, files)))))


def _digest(memo: str, paths: list[str]) -> str:
    """Every write moves a file's ctime, and no program can set it back."""
    began, facts = time.time(), [os.stat(path) for path in paths]
    stamps = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in facts]
    known = os.path.join(memo, hashlib.sha256(ascii([paths, stamps]).encode()).hexdigest()[:32])
    if os.path.islink(known):
        return os.readlink(known)
    digest = hashlib.blake2b(digest_size=32)
    for path in paths:
        with open(path, "rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    if all(each.st_ctime < began - _TICK_SECONDS for each in facts):
        with contextlib.suppress(OSError):
            os.makedirs(memo, exist_ok=True)
            os.symlink(digest.hexdigest(), known)  # A link is there whole or not at all.
    return digest.hexdigest()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
