"""The record of a machine, which can be saved and built for elsewhere."""

import os
import re
from pathlib import Path
from typing import Annotated

import msgspec

from rocforge._files import read_json
from rocforge._machine.cards import Card, find_cards
from rocforge._machine.distro import Distro, read_distro
from rocforge._machine.libraries import glibc_version
from rocforge._machine.limits import HERE, cores, memory
from rocforge._rootfs import Rootfs
from rocforge._text import printable

_Version = Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,9}(\.[0-9]{1,9}){1,3}\Z")]
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are in bytes. What could not be read is empty, 0 or None."""

    format: int = 1
    gpus: list[Card]
    distro: Distro
    kernel: str
    arch: str
    glibc: _Version | None
    cores: int
    memory_total: int
    memory_free: int
    wsl: bool = False
    container: bool = False
    # Only `doctor` fills in the rest.
    glibcxx: _Version | None = None
    cxxabi: _Version | None = None
    python: _Version | None = None
    hip: _Version | None = None
    rocblas: list[str] | None = None
    libraries: list[str] | None = None

    @property
    def targets(self) -> list[str]:
        """Those of its discrete GPUs, or else of its integrated ones."""
        cards = [card for card in self.gpus if not card.integrated] or self.gpus
        return list(dict.fromkeys(card.target for card in cards if card.target))


def read_machine(path: Path | str) -> Machine:
    return read_json(
        Path(path).expanduser(), Machine, "Make it on that machine: `rocforge doctor --save FILE`."
    )


def observe(root: Rootfs = HERE) -> Machine:
    """Describe the machine whose files lie under ``root``. Nothing is filled in from this one."""
    kernel = _kernel(root)
    total, free = memory(root)
    return Machine(
        gpus=find_cards(root),
        distro=read_distro(root),
        kernel=kernel,
        arch=_arch(root),
        glibc=glibc_version(root),
        cores=cores(root),
        memory_total=total,
        memory_free=free,
        wsl="microsoft" in kernel.lower() or root.exists("/dev/dxg"),
        container=_in_container(root),
    )


def _first_word(text: str) -> str:
    return next(iter(printable(text[:200]).split()), "")


def _kernel(root: Rootfs) -> str:
    if root == HERE:
        return os.uname().release
    return _first_word(
        root.read("/proc/sys/kernel/osrelease") or root.read("/proc/version").partition("Linux version")[2]
    )


def _arch(root: Rootfs) -> str:
    if root == HERE:
        return os.uname().machine
    if arch := _first_word(root.read("/proc/sys/kernel/arch")):
        return arch
    loader = root.first("/", "lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1")
    return "" if loader is None else "aarch64" if "aarch64" in loader.name else "x86_64"


def _in_container(root: Rootfs) -> bool:
    if any(map(root.exists, _CONTAINER_MARKS)):
        return True
    if root.read("/run/systemd/container").strip() not in ("", "wsl"):
        return True
    return bool(re.search(r"docker|kubepods|libpod|/lxc", root.read("/proc/1/cgroup")))
