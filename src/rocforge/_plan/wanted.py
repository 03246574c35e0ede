"""Which packages are meant, where each one's source comes from, and where our copy of it lives."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocforge import _home
from rocforge._errors import InputError
from rocforge._files import fingerprint, read_json
from rocforge._plan.request import Request
from rocforge._recipes import Recipe, Tree, all_recipes, load_recipe, project_recipe
from rocforge._sources import Source, looks_like_source, parse_source, peek, source_state
from rocforge._stack import ROCBLAS
from rocforge._text import nearest, version_tuple


class Fetched(msgspec.Struct, frozen=True, kw_only=True):
    """Written last: a copy without one is unfinished."""

    format: Literal[1] = 1
    state: str
    facts: dict[str, str]


class SourceCopy:
    """Our pristine copy of a source, whether or not it has been made."""

    def __init__(self, source: Source) -> None:
        self.source = source
        label = source.location if source.kind in ("debian", "pypi") else Path(source.describe()).name
        stem = re.sub(r"[^A-Za-z0-9]+", "-", label)[:40].strip("-")
        self.name = f"{stem or 'source'}-{fingerprint(source.kind, source.describe())[:8]}"
        self.folder = _home.folder("source", self.name)
        self.pristine = self.folder / "tree"
        self.record_path = self.folder / "source.json"

    @functools.cached_property
    def state(self) -> str:
        return source_state(self.source)

    def fetched(self) -> Fetched | None:
        """None unless the copy is whole and up to date."""
        if not (self.record_path.exists() and self.pristine.exists()):
            return None
        record = read_json(self.record_path, Fetched, "Delete that file; the source is then fetched again.")
        return record if record.state == self.state else None

    @functools.cached_property
    def tree(self) -> Tree | None:
        folder = peek(self.source) or (self.pristine if self.fetched() else None)
        return Tree(folder) if folder else None


@dataclass(frozen=True)
class Wanted:
    recipe: Recipe
    version: str = ""
    """As the user named it."""
    copy: SourceCopy | None = None
    """None until the env and the torch decide on the default source."""
    named: bool = True

    @property
    def is_torch(self) -> bool:
        return self.recipe.name == "torch"


def resolve(request: Request) -> list[Wanted]:
    recipes = all_recipes()
    wanted = [each for text in request.packages for each in _read(text, recipes)]
    if len(wanted) > 1 and (request.source or request.patches):
        raise InputError("--source and --patch are for one package.", "Build that package by itself first.")
    if request.source:
        if wanted[0].copy:
            raise InputError(f"{request.packages[0]} is a source already.", "Leave out --source.")
        # Which of Debian's versions a part of ROCm needs is known only with the env.
        if not (request.source.kind == "debian" and wanted[0].recipe.source.part_of_rocm):
            source = _with_debian_name(request.source, wanted[0].recipe)
            wanted = [replace(wanted[0], copy=SourceCopy(source))]
    by_name: dict[str, Wanted] = {}
    for each in wanted:
        other = by_name.setdefault(canonicalize_name(each.recipe.name), each)
        if other.copy or other.version:
            if other is not each and (each.copy or each.version):
                raise InputError(f"{each.recipe.name} is asked for in two ways.", "Name it once.")
        else:
            by_name[canonicalize_name(each.recipe.name)] = each
    return list(by_name.values())


def builds_rocblas(request: Request) -> bool:
    return any(each.recipe.name == ROCBLAS for each in resolve(request))


def default_source(wanted: Wanted, *, in_debian: bool, rocm: str, torch: str) -> tuple[SourceCopy, str]:
    """The source, with the version that it is expected to hold. A named version is never swapped.

    For a part of ROCm, ``rocm`` is the version of the one that is installed.
    """
    origin, name = wanted.recipe.source, wanted.recipe.name
    version = wanted.version
    if not version and origin.by_torch:
        version = _pick(origin.by_torch, torch)
    if origin.part_of_rocm:
        version = version or rocm
        if in_debian and origin.debian and same_version(version, rocm):
            return SourceCopy(Source("debian", origin.debian, rocm)), rocm
    debians = origin.debian_version
    if in_debian and origin.debian and (not version or same_version(version, debians)):
        return SourceCopy(_debian_source(wanted.recipe)), debians
    version = version or _pick(origin.by_rocm, rocm) or origin.version
    if origin.pypi:
        return SourceCopy(Source("pypi", origin.pypi, version)), version
    if not origin.git:
        raise InputError(f"The recipe of {name} names no source for this env.", "Give one with --source.")
    if re.fullmatch(r"\d+\.\d+", version):
        version += ".0"
    source = parse_source(origin.git)
    tag = origin.tag.replace("{version}", version) if version else source.ref
    return SourceCopy(msgspec.structs.replace(source, ref=tag)), version


def same_version(one: str, other: str) -> bool:
    """A release's tree may still call itself ``2.5.0a0``."""
    return (*version_tuple(one), 0, 0)[:3] == (*version_tuple(other), 0, 0)[:3]


def _pick(table: dict[str, str], key: str) -> str:
    """The entry for the newest key that is not past ``key``, or else the oldest. With no key, the newest."""
    keys = sorted(table, key=version_tuple)
    fitting = [each for each in keys if not key or version_tuple(each) <= version_tuple(key)]
    return table[fitting[-1] if fitting else keys[0]] if keys else ""


def _with_debian_name(source: Source, recipe: Recipe) -> Source:
    return _debian_source(recipe) if source.kind == "debian" else source


def _debian_source(recipe: Recipe) -> Source:
    if not recipe.source.debian:
        raise InputError(
            f"The recipe of {recipe.name} names no Debian package.", "Leave out --source debian."
        )
    return Source("debian", recipe.source.debian, "" if recipe.source.debian_patches else "upstream")


def _read(text: str, recipes: dict[str, Recipe]) -> list[Wanted]:
    if text.endswith(".toml") and not text.endswith("pyproject.toml"):
        return [Wanted(load_recipe(Path(text).expanduser()))]
    name, equals, version = (part.strip() for part in text.partition("=="))
    recipe = recipes.get(canonicalize_name({"pytorch": "torch"}.get(name.lower(), name)))
    if not recipe and (looks_like_source(text) or (text and Path(text[:250]).is_dir())):
        return [_project(SourceCopy(parse_source(text)), recipes)]
    if not recipe:
        if operator := re.search(r"[<>~!=]=?", text):
            raise InputError(
                f"{text!r} has {operator[0]}, and a build needs one version.", "Write NAME==VERSION."
            )
        advice = f"{nearest(name, recipes)} A folder, an archive or a git URL builds without one."
        raise InputError(f"There is no recipe called {name!r}.", advice)
    if recipe.members:
        if equals:
            raise InputError(
                f"{name} is a group, and has no version.", f"Name any of: {', '.join(recipe.members)}."
            )
        return [Wanted(known_recipe(member, recipes)) for member in recipe.members]
    try:
        return [Wanted(recipe, Version(version).public if equals else "")]
    except InvalidVersion:
        raise InputError(f"{version!r} is not a version.", f"Write it like {name}==2.6.0.") from None


def known_recipe(name: str, recipes: dict[str, Recipe]) -> Recipe:
    recipe = recipes.get(canonicalize_name(name))
    if not recipe or recipe.members:
        raise InputError(f"A recipe names {name}, which is no package's recipe.", nearest(name, recipes))
    return recipe


def _project(copy: SourceCopy, recipes: dict[str, Recipe]) -> Wanted:
    """A source without a name: the recipe that knows it, or the one for any project."""
    tree = copy.tree
    name = tree.name if tree else ""
    for recipe in recipes.values():
        marked = tree and recipe.markers and all(map(tree.has, recipe.markers))
        if not recipe.members and (marked or canonicalize_name(name) == canonicalize_name(recipe.name)):
            return Wanted(recipe, copy=copy)
    name = name if re.fullmatch(r"[A-Za-z0-9][\w.-]{0,79}", name, re.ASCII) else copy.name.rpartition("-")[0]
    after = ["torch"] if tree and tree.uses_torch else []
    return Wanted(Recipe(format=1, name=name, after=after, cost=project_recipe().cost), copy=copy)
