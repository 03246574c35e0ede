"""Which Triton goes with a torch and a GPU, and what it needs when it runs."""

import functools
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rocforge._files import DATA, read_toml
from rocforge._gpus import Setting, processor
from rocforge._rootfs import Rootfs
from rocforge._text import version_tuple

TRITON = "triton"

_LINKERS = ("llvm/bin", "lib/llvm/bin", "lib64/rocm/llvm/bin", "lib/llvm-*/bin", "bin")
_FALL_BACK = Setting(
    "TORCHDYNAMO_SUPPRESS_ERRORS",
    "1",
    "Triton cannot compile for this GPU, so torch.compile warns and runs the model as it is.",
)


class Release(Struct, frozen=True, forbid_unknown_fields=True):
    version: str
    torch: list[str]
    megabytes: int
    targets: list[str]
    newest_python: str = ""
    no_half_products: list[str] = []
    """Where a kernel with ``tl.dot`` in float16 does not compile."""

    def serves(self, target: str) -> bool:
        return _among(target, self.targets)

    def runs_on(self, python: str) -> bool:
        return not self.newest_python or version_tuple(python)[:2] <= version_tuple(self.newest_python)


class _Setting(Setting, frozen=True):
    targets: list[str]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    releases: list[Release]
    settings: list[_Setting]


@functools.cache
def _table() -> _Table:
    return read_toml(DATA / "triton.toml", _Table)


def _among(target: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(processor(target), pattern) for pattern in patterns)


def paired_triton(torch: str) -> Release | None:
    """Whatever the GPU."""
    minor = version_tuple(torch)[:2]
    return next((each for each in _table().releases if minor in map(version_tuple, each.torch)), None)


def installed_triton(site: Path) -> str:
    """Its version without a local label, under any of its names. Nothing if that site-packages has none."""
    names = (path.name for path in sorted(site.glob("*triton*.dist-info")))
    found = (re.match(r"(?:pytorch_)?triton(?:_rocm)?-(\d+(?:\.\d+)*)", name) for name in names)
    return next((each[1] for each in found if each), "")


def triton_pin(torch: str, outside: Path | None = None) -> dict[str, str]:
    """What pip may take, whatever the GPU: torch imports any Triton that is there, even for an optimiser.

    ``outside`` is the site-packages of the user's own torch, whose Triton has to meet the pin too.
    """
    version = paired.version if (paired := paired_triton(torch)) else ""
    if outside and (version := installed_triton(outside) or version):
        version = ".".join([*version.split(".")[:2], "*"])
    return {TRITON: version} if version else {}


def triton_misfit(version: str, torch: str) -> str:
    """What is wrong with having that Triton beside that torch, if anything."""
    paired = paired_triton(torch)
    if not (version and paired) or version_tuple(version)[:2] == version_tuple(paired.version)[:2]:
        return ""
    return (
        f"Triton {version} is installed, but torch {torch.partition('+')[0]} needs {paired.version}. "
        "With another, torch.compile and even torch.optim can fail."
    )


def triton_settings(torch: str, targets: Sequence[str]) -> list[Setting]:
    """For the GPUs that are in use. ``torch`` is the version of a torch that rocforge built, if any."""
    settings = [
        Setting(each.name, each.value, each.why)
        for each in _table().settings
        if any(_among(target, each.targets) for target in targets)
    ]
    release = paired_triton(torch)
    return [*settings, _FALL_BACK] if release and not any(map(release.serves, targets)) else settings


def triton_variables(torch: str, targets: Sequence[str], files: Rootfs, rocm: Path | None) -> dict[str, str]:
    """With the linker of the ROCm under ``rocm``. Before 3.5, Triton has none and looks only in /opt/rocm."""
    variables = {each.name: each.value for each in triton_settings(torch, targets)}
    linker = files.first(rocm, *(f"{folder}/ld.lld" for folder in _LINKERS)) if rocm else None
    return variables | ({"TRITON_HIP_LLD_PATH": str(linker)} if linker else {})
