"""Which packages are meant, in what order they are built, and where each one's source comes from."""

import graphlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocforge._errors import InputError
from rocforge._plan.request import Request
from rocforge._recipes import Recipe, Tree, all_recipes, infer_recipe, known_recipe, load_recipe
from rocforge._sources import APPLICATION_FIX, NoSdist, Source, SourceCopy, looks_like_source, parse_source
from rocforge._stack import TORCH
from rocforge._text import nearest, version_tuple

_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,79}", re.ASCII)


@dataclass(frozen=True)
class Package:
    recipe: Recipe
    version: str = ""
    """As the user named it."""
    copy: SourceCopy | None = None
    """None unless the user named a source."""
    named: bool = True
    spec: str = field(default="", compare=False)
    """What names it to ``build``, if more than its name does."""
    inferred: bool = field(default=False, compare=False)
    """It has no recipe, so one was made from its files."""

    @property
    def name(self) -> str:
        return canonicalize_name(self.recipe.name)

    @property
    def after(self) -> list[str]:
        return list(map(canonicalize_name, self.recipe.after))


def source_copy(request: Request, source: Source) -> SourceCopy:
    if source.kind == "pypi":
        source = msgspec.structs.replace(source, places=request.places)
    return request.once(source, lambda: SourceCopy(source, out=request.out))


def source_tree(request: Request, copy: SourceCopy | None) -> Tree | None:
    folder = copy.peek() if copy else None
    return request.once(("tree", folder), lambda: Tree(folder)) if folder else None


def resolve(request: Request) -> list[Package]:
    packages = [each for text in request.packages for each in _read(request, text)]
    if len(packages) > 1 and (request.source or request.patches):
        raise InputError("--source and --patch are for one package.", "Build that package by itself first.")
    if not request.source:
        return without_repeats(packages)
    (package,), source = packages, parse_source(request.source)
    if package.inferred and not package.copy:
        if source.needs_debian:
            _debian_source(package.recipe)
        own = _project(request, source_copy(request, source), package.name)
        return [replace(own, version=package.version, spec=package.spec)]
    if package.copy:
        raise InputError(f"{request.packages[0]} already says where the source is.", "Leave out --source.")
    if source.needs_debian and package.recipe.source.part_of_rocm:
        return packages  # Which of Debian's versions it needs is known only with the env.
    source = _debian_source(package.recipe) if source.needs_debian else source
    return [replace(package, copy=source_copy(request, source))]


def without_repeats(packages: Sequence[Package]) -> list[Package]:
    """A version or a source wins over a bare name."""
    by_name: dict[str, Package] = {}
    for each in packages:
        other = by_name.setdefault(each.name, each)
        if not (other.copy or other.version):
            by_name[each.name] = each
        elif other != each and (each.copy or each.version):
            raise InputError(f"{each.name} is asked for in two ways.", "Name it once.")
    return list(by_name.values())


def in_build_order(packages: Sequence[Package], provided: Collection[str]) -> list[Package]:
    """Each after those it needs, which are added unless they are ``provided``. Otherwise as given."""
    known, ordered = {each.name: each for each in packages}, list[str]()
    for package in sorted(packages, key=lambda each: not each.recipe.decides_targets):
        graph, todo = dict[str, list[str]](), [package.name]
        for name in todo:
            if name not in known:
                known[name] = Package(known_recipe(name), named=False)
            graph[name] = [each for each in known[name].after if each in known or each not in provided]
            todo += [each for each in graph[name] if each not in todo]
        try:
            ordered += graphlib.TopologicalSorter(graph).static_order()
        except graphlib.CycleError as error:
            message = f"These recipes need each other: {', '.join(error.args[1][1:])}."
            raise InputError(message, "Correct their `after` lists.") from None
    return [known[name] for name in dict.fromkeys(ordered)]


def without_installed(packages: Sequence[Package], site: Path) -> list[Package]:
    """What a project without a recipe needs beside torch is not built if the user has it beside theirs."""
    there = {canonicalize_name(path.name.partition("-")[0]) for path in site.glob("*.dist-info")}
    there -= {TORCH, *(each.name for each in packages)}

    def trimmed(package: Package) -> Package:
        after = [name for name in package.after if name not in there]
        return replace(package, recipe=msgspec.structs.replace(package.recipe, after=after))

    return [trimmed(each) if each.inferred else each for each in packages]


def default_source(package: Package, *, debian: bool, rocm: str, torch: str) -> tuple[Source, str]:
    """The source, with the version that it is expected to hold. A named version is never swapped.

    For a part of ROCm, ``rocm`` is the version of the one that is installed.
    """
    origin = package.recipe.source
    version = package.version or _pick(origin.by_torch, torch) or (rocm if origin.part_of_rocm else "")
    if debian and origin.debian and origin.part_of_rocm and same_version(version, rocm):
        return Source("debian", origin.debian, rocm), rocm
    if debian and origin.debian and (not version or same_version(version, origin.debian_version)):
        return _debian_source(package.recipe), origin.debian_version
    version = version or _pick(origin.by_rocm, rocm) or origin.version
    if origin.pypi:
        return Source("pypi", origin.pypi, version), version
    if not origin.git:
        raise InputError(f"The recipe of {package.name} names no source for this --env.", "Give --source.")
    version += ".0" if re.fullmatch(r"\d+\.\d+", version) else ""
    source = parse_source(origin.git)
    tag = origin.tag.replace("{version}", version) if version else source.ref
    return msgspec.structs.replace(source, ref=tag), version


def follows_upstream(package: Package, source: Source) -> bool:
    """Its recipe names a branch or the newest release, so that only the source tells what it holds."""
    origin = package.recipe.source
    versions = (package.version, origin.version, origin.by_torch, origin.by_rocm, origin.part_of_rocm)
    return not (package.copy or any(versions)) and source.kind in ("git", "pypi")


def check_tree(tree: Tree, package: Package, source: Source) -> None:
    where, recipe = source.describe(), package.recipe
    lacks = [marker for marker in recipe.markers if not tree.has(marker)]
    if lacks or not (tree.is_project or recipe.backend):
        what = f"the source of {recipe.name}" if lacks else "a source tree"
        near = [
            path.parent for name in ("pyproject.toml", "setup.py") for path in tree.folder.glob(f"*/{name}")
        ]
        near += [path for path in tree.folder.parents[:3] if Tree(path).is_project]
        advice = f"Did you mean {near[0]}?" if near and source.kind == "folder" else "Name its top folder."
        advice += f" {APPLICATION_FIX}" if not lacks and tree.has("requirements.txt") else ""
        missing = lacks[0] if lacks else "pyproject.toml or setup.py"
        raise InputError(f"{where} is not {what}: it has no {missing}.", advice)
    # A tag is trusted: releases often leave an older number in version.txt.
    tagged = not package.version or re.match(rf"v?{re.escape(package.version)}(?!\d)", source.ref)
    if tree.version and not tagged and not same_version(package.version, tree.version):
        message = f"{where} holds {recipe.name} {tree.version}, not {package.version}."
        raise InputError(message, "Leave the version out, or give a --source that has it.")


def same_version(one: str, other: str) -> bool:
    """A release's tree may still call itself ``2.5.0a0``."""
    return (*version_tuple(one), 0, 0)[:3] == (*version_tuple(other), 0, 0)[:3]


def release(version: str) -> str:
    return ".".join(map(str, version_tuple(version)[:2]))


def public_version(version: str) -> str:
    """Nothing if it is no version."""
    try:
        return Version(version).public
    except InvalidVersion:
        return ""


def _pick(table: dict[str, str], key: str) -> str:
    """The entry for the newest key that is not past ``key``, or else the oldest. With no key, the newest."""
    keys = sorted(table, key=version_tuple)
    fitting = [each for each in keys if not key or version_tuple(each) <= version_tuple(key)]
    return table[fitting[-1] if fitting else keys[0]] if keys else ""


def _debian_source(recipe: Recipe) -> Source:
    if not recipe.source.debian:
        raise InputError(f"The recipe of {recipe.name} names no Debian package.", "Give another --source.")
    return Source("debian", recipe.source.debian, "" if recipe.source.debian_patches else "upstream")


def _read(request: Request, text: str) -> list[Package]:
    if text.endswith(".toml") and not text.endswith("pyproject.toml"):
        return [Package(load_recipe(Path(os.path.expanduser(text))), spec=text)]
    name, operator, version = map(str.strip, [*re.split(r"([<>~!=]=?)", text, maxsplit=1), "", ""][:3])
    recipes = all_recipes()
    aliases = {alias: recipe for recipe in recipes.values() for alias in recipe.aliases}
    recipe = (aliases | recipes).get(canonicalize_name(name))
    if not recipe and (looks_like_source(text) or os.path.isdir(text)):
        return [replace(_project(request, source_copy(request, parse_source(text))), spec=text)]
    if not recipe and not _NAME.fullmatch(name):
        fix = "Give a name on PyPI without extras, a folder, an archive or a git URL."
        raise InputError(f"rocforge has no recipe for {name!r}, and it is not a valid package name.", fix)
    if operator not in ("", "=="):
        message = f"{text!r} allows several versions, and a build needs exactly one."
        raise InputError(message, f"Write NAME==VERSION, or just {name} for the default.")
    if recipe and recipe.members and operator:
        raise InputError(f"{name} is a group, and has no version.", f"It has: {', '.join(recipe.members)}.")
    if operator and not public_version(version):
        raise InputError(f"{version!r} is not a version.", f"Write it like {name}==2.6.0.")
    version, spec = public_version(version), text if operator else ""
    if not recipe:
        recipe = _from_index(request, canonicalize_name(name), version)
        return [Package(recipe, version, spec=text, inferred=True)]
    members = [Package(known_recipe(each)) for each in recipe.members]
    return members or [Package(recipe, version, spec=spec)]


def _from_index(request: Request, name: str, version: str) -> Recipe:
    if request.source:
        return infer_recipe(name, None)
    copy = source_copy(request, Source("pypi", name, version))
    try:
        request.once(("looked up", copy.source), copy.look_up)
    except NoSdist as error:
        if not error.unknown:
            raise
        close = advice if (advice := nearest(name, all_recipes())).endswith("?") else ""
        raise InputError(
            f"rocforge has no recipe for {name!r}, and pip's package index has no such package.",
            f"Give its folder, archive or git URL in place of the name. {close or APPLICATION_FIX}",
        ) from None
    if newer := copy.newer_release:
        raise InputError(
            f"The newest release of {name} is {newer}, but the index has source only for older ones.",
            f"Give its git URL with @TAG in place of the name, or name an older one: {name}==VERSION.",
        )
    tree, listed = _preview(request, copy), bool(request.requirements)
    return infer_recipe(name, tree, pypi=True, patched=bool(request.patches), listed=listed)


def _preview(request: Request, copy: SourceCopy) -> Tree | None:
    """So that what cannot work is refused before ROCm is downloaded or torch is built."""
    request.once(("preview", copy.source), copy.preview)
    return source_tree(request, copy)


def _project(request: Request, copy: SourceCopy, name: str = "") -> Package:
    """A source without a recipe's name: the recipe that knows it, or one made from its files."""
    tree = _preview(request, copy)
    name = name or (tree.name if tree else "")
    for known, recipe in all_recipes().items():
        marked = tree and recipe.markers and all(map(tree.has, recipe.markers))
        if not recipe.members and (marked or canonicalize_name(name) == known):
            return Package(recipe, copy=copy)
    name = name if _NAME.fullmatch(name) else copy.name.rpartition("-")[0]
    recipe = infer_recipe(name, tree, patched=bool(request.patches), listed=bool(request.requirements))
    return Package(recipe, copy=copy, inferred=True)
