"""The packages and the torches that a matrix file means."""

import dataclasses
import functools
import graphlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocforge._build.provision import fetch_source
from rocforge._env import HostEnv
from rocforge._errors import InputError, RocforgeError
from rocforge._files import fingerprint
from rocforge._matrix.file import STACK, MatrixFile
from rocforge._plan import parse_request
from rocforge._plan.wanted import Wanted, known_recipe, resolve
from rocforge._recipes import Recipe, all_recipes, project_recipe
from rocforge._sources import looks_like_source, source_state
from rocforge._stack import ROCBLAS, Stack, find_stack
from rocforge._text import version_tuple


@dataclass(frozen=True)
class Package:
    spec: str
    """What ``build`` is given."""
    wanted: Wanted
    after: tuple[str, ...]
    unread: str = ""
    """Why its source could not be fetched."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.wanted.recipe.name)

    @property
    def is_plain(self) -> bool:
        return self.spec == self.name

    @functools.cached_property
    def identity(self) -> str:
        """By content, since a new checkout of the same source has other times."""
        copy, source = self.wanted.copy, None
        if copy:
            fetched = copy.fetched() if copy.source.kind == "git" else None
            source = [source_state(copy.source, by_content=True), fetched and fetched.facts]
        return fingerprint(_essence(self.wanted.recipe), self.wanted.version, source)


@dataclass(frozen=True)
class Contents:
    packages: list[Package]
    """All but torch, each after those it needs."""
    torches: list[Package | Stack]
    on_torch: set[str]
    """The packages that need torch, also through another."""


def _essence(recipe: Recipe) -> Recipe:
    """What a recipe says of its cost and its record changes no wheel."""
    return replace(recipe, cost=project_recipe().cost, built=[], notes=[], summary="")


def recipe_digests() -> dict[str, str]:
    return {name: fingerprint(_essence(recipe)) for name, recipe in all_recipes().items()}


def read_contents(file: MatrixFile, out: Path, *, fetch: bool) -> Contents:
    """Only a fetched archive or git source tells its name, and whether it needs torch."""
    named = {entry: _read(file, entry) for entry in file.packages}
    for entry, found in named.items():
        with file.at("packages", entry):
            _refuse_inside(found[0], out.resolve())
    listed = [_torch(file, entry) for entry in file.torches]
    packages: dict[str, Package] = {}
    torches: list[Package] = []
    for entry, found in named.items():
        for package in _fetched(file, entry, found) if fetch else found:
            if package.wanted.is_torch:
                torches.append(package)
            elif (other := packages.setdefault(package.name, package)).is_plain:
                packages[package.name] = package
            elif not package.is_plain and package.spec != other.spec:
                raise file.error(
                    "packages", entry, f"{package.name} is asked for in two ways.", "Name it once."
                )
    with file.at("packages"):
        ordered = _with_needed(packages)
    on_torch: set[str] = set()
    for package in ordered:
        on_torch |= {package.name} if {"torch", *on_torch}.intersection(package.after) else set()
    every = [*listed, *(each for each in torches if not each.is_plain)]
    if not (torches or on_torch):
        every = []
    elif not every:
        every = [_package("torch", Wanted(known_recipe("torch", all_recipes())))]
    if on_torch:
        _refuse_twins(file, every)
    if ROCBLAS in packages:
        ordered = [packages[ROCBLAS], *(_on_rocblas(each) for each in ordered if each.name != ROCBLAS)]
        every = [_on_rocblas(each) if isinstance(each, Package) else each for each in every]
    per_set = len(ordered) - len(on_torch) + sum(len(on_torch) + isinstance(each, Package) for each in every)
    if not per_set:
        raise file.error("torch", "", "That torch is built already.", "List its extensions under packages.")
    file.limit(len(file.gpus) * (len(file.pythons) or 1) * per_set)
    return Contents(ordered, every, on_torch)


def _package(spec: str, wanted: Wanted) -> Package:
    return Package(spec, wanted, tuple(map(canonicalize_name, wanted.recipe.after)))


def _on_rocblas(package: Package) -> Package:
    """Its targets decide what the others are compiled for, so it comes first."""
    return dataclasses.replace(package, after=(ROCBLAS, *package.after))


def _read(file: MatrixFile, entry: str) -> list[Package]:
    is_url = ":" in entry.partition("/")[0]
    is_path = looks_like_source(entry) or "\\" in entry or entry.endswith(".toml")
    is_path |= canonicalize_name(entry) not in all_recipes() and os.path.isdir(file.beside(entry))
    text = file.beside(entry) if is_path and not is_url else entry
    packages = []
    with file.at("packages", entry):
        for each in resolve(parse_request(text, {})):
            pinned = canonicalize_name(each.recipe.name) + (f"=={each.version}" if each.version else "")
            packages.append(package := _package(text if each.copy or is_path else pinned, each))
            if (tree := each.copy and each.copy.tree) and not tree.is_project:
                message = f"{tree.folder} is not a source tree: it has no pyproject.toml or setup.py."
                raise InputError(message, "Name the top folder of the source.")
            if each.copy and not tree and file.torches and not each.recipe.after:
                packages[-1] = Package(package.spec, each, ("torch",))  # A guess, until it is fetched.
    return packages


def _refuse_inside(package: Package, out: Path) -> None:
    """Each wheel would change the source, and so make the others out of date."""
    if not (copy := package.wanted.copy) or copy.source.kind != "folder":
        return
    source = Path(copy.source.location).resolve()
    if out.is_relative_to(source) and "wheelhouse" not in out.relative_to(source).parts:
        raise InputError(f"--out lies inside the source {source}.", "Move it out, or call it wheelhouse.")


def _fetched(file: MatrixFile, entry: str, found: list[Package]) -> list[Package]:
    if not (copy := found[0].wanted.copy) or copy.tree:
        return found
    try:
        fetch_source(copy, HostEnv(), anew=False)
    except RocforgeError as error:
        return [Package(found[0].spec, found[0].wanted, (), f"{error.message}\n{error.fix}".strip())]
    return _read(file, entry)


def _torch(file: MatrixFile, entry: str) -> Package | Stack:
    with file.at("torch", entry):
        if not entry.startswith(STACK):
            return _package(spec := f"torch=={entry}", resolve(parse_request(spec, {}))[0])
        if not (name := entry.removeprefix(STACK).strip()):
            raise InputError(f"No name follows {STACK}", "`rocforge status` lists the stacks.")
        if "torch" not in (stack := find_stack(name)).members:
            raise InputError(f"The stack {name} has no torch.", "`rocforge status` lists what each has.")
        return stack


def _with_needed(packages: dict[str, Package]) -> list[Package]:
    recipes, ordered = all_recipes(), {}

    def visit(package: Package) -> None:
        for name in package.after:
            if name != "torch" and name not in ordered:
                visit(packages[name])
        ordered[package.name] = package

    todo = list(packages.values())
    while todo:
        for name in todo.pop().after:
            if name != "torch" and name not in packages:
                packages[name] = _package(name, Wanted(known_recipe(name, recipes)))
                todo.append(packages[name])
    try:
        graphlib.TopologicalSorter({name: each.after for name, each in packages.items()}).prepare()
    except graphlib.CycleError as error:
        names = ", ".join(error.args[1][1:])
        raise InputError(f"These recipes need each other: {names}.", "Correct their `after` lists.") from None
    for package in packages.values():
        visit(package)
    return list(ordered.values())


def own_version(torch: Package | Stack) -> str:
    """Nothing for a torch whose version the env decides."""
    if isinstance(torch, Stack):
        return torch.torch.partition("+")[0]
    tree = torch.wanted.copy and torch.wanted.copy.tree
    return torch.wanted.version or (re.sub(r"[^\d.].*", "", tree.version) if tree else "")


def _refuse_twins(file: MatrixFile, torches: list[Package | Stack]) -> None:
    """An extension's version and its channel name only the release of torch."""
    seen: dict[tuple[int, ...], str] = {}
    for version in filter(None, map(own_version, torches)):
        if (release := version_tuple(version)[:2]) in seen:
            message = f"The extensions for torch {seen[release]} and {version} would have the same names."
            raise file.error(
                "torch" if file.torches else "packages", version, message, "Keep one of the two."
            )
        seen[release] = version
