"""Why a combination cannot be built, if it cannot."""

import functools
import tomllib
from typing import Literal

import msgspec
from packaging.specifiers import SpecifierSet

from rocforge._files import DATA, read_toml
from rocforge._matrix.packages import Package
from rocforge._matrix.survey import Ground
from rocforge._stack import Stack
from rocforge._text import version_tuple


class _Pythons(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    oldest: str
    torch: dict[str, tuple[str, str]]


@functools.cache
def _pythons() -> _Pythons:
    return read_toml(DATA / "pythons.toml", _Pythons)


def release(version: str) -> str:
    return ".".join(map(str, version_tuple(version)[:2]))


def obstacle(package: Package, ground: Ground, python: str, torch: str) -> str:
    """``python`` and ``torch`` are versions, or nothing where unknown."""
    recipe, wanted = package.wanted.recipe, package.wanted.version
    if ground.impossible:
        return ground.impossible
    if ground.no_rocblas and (torch or "rocblas" in recipe.usual_parts):
        return ground.no_rocblas
    if python and version_tuple(python) < version_tuple(_pythons().oldest):
        return f"rocforge builds for Python {_pythons().oldest} and newer."
    span = _pythons().torch.get(release(torch))
    if python and span and not version_tuple(span[0]) <= version_tuple(python) <= version_tuple(span[1]):
        return f"torch {torch} is for Python {span[0]} to {span[1]}."
    if python and not (allowed := _required_python(package)).contains(f"{python}.99"):
        return f"{package.name} requires Python {allowed}."
    # Compiled companions, such as torchvision, have one release for each of torch's.
    paired = recipe.source.by_torch.get(release(torch), "") if recipe.gpu_code != "none" else ""
    if wanted and paired and release(wanted) != release(paired):
        return f"torch {torch} goes with {package.name} {release(paired)}, not {wanted}."
    return ""


def stack_python(stack: Stack) -> str:
    """That of its torch, by the wheel's tag."""
    tag = stack.members["torch"].file.split("-")[-3]
    return f"3.{tag[3:]}" if tag.startswith("cp3") else ""


def stack_obstacle(stack: Stack, ground: Ground, python: str) -> str:
    whose, rocm = f"The torch of the stack {stack.name}", stack.rocm.rpartition(" ")[2]
    if (own := stack_python(stack)) and python != own:
        return f"{whose} is for Python {own}."
    if stack.env != ground.env or ground.rocm not in ("", rocm):
        here = f"this is the {ground.env} env with ROCm {ground.rocm}"
        return f"{whose} is for the {stack.env} env with ROCm {rocm}, and {here}. Set env in the file."
    return ""


def _required_python(package: Package) -> SpecifierSet:
    tree = package.wanted.copy and package.wanted.copy.tree
    try:
        return SpecifierSet(
            tomllib.loads(tree.read("pyproject.toml") if tree else "")["project"]["requires-python"]
        )
    except (KeyError, TypeError, ValueError):
        return SpecifierSet()
