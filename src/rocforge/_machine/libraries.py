"""The system libraries of a machine or an env, read from its files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from rocforge._machine.limits import HERE
from rocforge._rootfs import Rootfs
from rocforge._text import version_tuple

_FOLDERS = [f"{top}/{sub}" for top in ("usr", ".") for sub in ("lib64", "lib/*-linux-gnu", "lib")]
_LIBRARY = r"lib[\w+.-]{1,100}\.so(?:\.[\w.-]{1,40})?"


def glibc_version(root: Rootfs) -> str | None:
    if root == HERE:
        try:
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ") or None
        except (OSError, ValueError):  # another C library, such as musl
            return None
    banner = re.search(r"release version ([0-9]+\.[0-9]+)", _read(root, "libc.so.6"))
    return banner[1] if banner else None


def libstdcxx_versions(root: Rootfs) -> tuple[str | None, str | None]:
    """The newest GLIBCXX and CXXABI that it has."""
    text = _read(root, "libstdc++.so.6")
    found = [re.findall(rf"\0{name}_([0-9.]{{3,12}})(?=\0)", text) for name in ("GLIBCXX", "CXXABI")]
    glibcxx, cxxabi = (max(versions, key=version_tuple, default=None) for versions in found)
    return glibcxx, cxxabi


def library_names(root: Rootfs, others: Iterable[Path]) -> list[str] | None:
    """What the loader finds there, and what lies in ``others``. None if the tree holds no system."""
    names = set(re.findall(rf"\0({_LIBRARY})(?=\0)", root.read("/etc/ld.so.cache")))
    for folder in [*root.glob("/", *_FOLDERS), *others]:
        names.update(filter(re.compile(_LIBRARY).fullmatch, root.names(folder)))
    return sorted(names) if "libc.so.6" in names and len(names) > 1 else None


def _read(root: Rootfs, library: str) -> str:
    path = root.first("/", *(f"{folder}/{library}" for folder in _FOLDERS))
    return root.read(path) if path else ""
