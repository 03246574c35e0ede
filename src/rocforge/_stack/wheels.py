"""What a wheel asks for, and what it offers to import."""

import email
import re
import zipfile
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocforge._errors import RocforgeError


def wheel_requirements(wheels: Iterable[Path], *, without: Collection[str]) -> list[str]:
    """What these wheels need from an index, extras aside. ``without`` are the names that we provide."""
    found = []
    for wheel in wheels:
        state = wheel.stat()
        for line in _requires(wheel, (state.st_ino, state.st_size, state.st_ctime_ns)):
            try:
                requirement = Requirement(line)
            except InvalidRequirement as error:
                raise RocforgeError(
                    f"{wheel.name} has a bad requirement: {error}", "Correct the source."
                ) from None
            if canonicalize_name(requirement.name) not in without and "extra ==" not in str(
                requirement.marker
            ):
                found.append(str(requirement))
    return list(dict.fromkeys(found))


@lru_cache
def _requires(wheel: Path, _stamp: tuple[int, ...]) -> list[str]:
    """Kept until the file changes: a build asks often, and torch's wheel lists ten thousand files."""
    with zipfile.ZipFile(wheel) as archive:
        name = next(n for n in archive.namelist() if n.count("/") == 1 and n.endswith(".dist-info/METADATA"))
        return email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])


def required_names(wheel: Path) -> list[str]:
    return [canonicalize_name(Requirement(each).name) for each in wheel_requirements([wheel], without=())]


def wheel_modules(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith((".py", ".so"))]
    tops = {re.split(r"[/.]", name)[0] for name in names if not re.match(r"[^/]*\.[^/]*/", name)}
    # Projects often pack these by mistake, and importing them needs more than the wheel asks for.
    return sorted(filter(str.isidentifier, tops - {"test", "tests", "docs", "examples", "benchmark"}))
