"""What a wheel asks for, and what it offers to import."""

import re
import zipfile
from collections.abc import Collection, Iterable
from importlib.metadata import distributions
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocforge._audit.contents import read_metadata
from rocforge._errors import RocforgeError

_known: dict[tuple[str, int, int, int], list[Requirement]] = {}


def wheel_requirements(wheels: Iterable[Path], *, without: Collection[str]) -> list[str]:
    """What these wheels need from an index, extras aside. ``without`` are the names that we provide."""
    found = (each for wheel in wheels for each in _requirements(wheel))
    return list(dict.fromkeys(str(each) for each in found if canonicalize_name(each.name) not in without))


def required_names(wheel: Path) -> list[str]:
    return [canonicalize_name(each.name) for each in _requirements(wheel)]


def mentioned_names(sites: Iterable[Path]) -> list[str]:
    """What the packages that are installed there require, with whatever marker or extra."""
    lines = (line for each in distributions(path=list(map(str, sites))) for line in each.requires or ())
    return list(map(requirement_name, lines))


def requirement_name(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line)[0])


def _requirements(wheel: Path) -> list[Requirement]:
    """Kept until the file changes, and for all its hard links: torch's wheel lists ten thousand files."""
    status = wheel.stat()
    if (stamp := (wheel.name, status.st_dev, status.st_ino, status.st_ctime_ns)) not in _known:
        _known[stamp] = _read_requirements(wheel)
    return _known[stamp]


def _read_requirements(wheel: Path) -> list[Requirement]:
    try:
        found = list(map(Requirement, parse_email(read_metadata(wheel))[0].get("requires_dist", [])))
    except InvalidRequirement as error:
        raise RocforgeError(f"{wheel.name} has a bad requirement: {error}", "Correct the source.") from None
    return [each for each in found if "extra ==" not in str(each.marker)]


def wheel_modules(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith((".py", ".so"))]
    tops = {re.split(r"[/.]", name)[0] for name in names if not re.match(r"[^/]*\.[^/]*/", name)}
    # Projects often pack these by mistake, and importing them needs more than the wheel asks for.
    return sorted(filter(str.isidentifier, tops - {"test", "tests", "docs", "examples", "benchmark"}))
