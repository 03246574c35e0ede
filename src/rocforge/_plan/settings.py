"""The variables that a build runs with, each with its reason, and the Python packages that it needs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocforge._errors import InputError
from rocforge._gpus import Setting
from rocforge._plan.request import Request
from rocforge._plan.site import Site
from rocforge._recipes import Facts, Recipe, Tree, holds
from rocforge._sdk import view_variables
from rocforge._text import version_tuple


def recipe_settings(recipes: Sequence[Recipe], facts: Facts, values: Mapping[str, str]) -> dict[str, Setting]:
    """A later group wins. A switch that the tree does not have is left out."""
    settings = {}
    for group in (group for recipe in recipes for group in recipe.settings):
        if (answer := holds(group.when, facts)) is False:
            continue
        why = group.why if answer else f"If the source and the ROCm bear it out: {group.why}"
        for name, value in group.values.items():
            if not (facts.tree and name.startswith(("USE_", "BUILD_")) and name not in facts.tree.switches):
                settings[name] = Setting(
                    name, re.sub(r"\{(\w+)\}", lambda m: values.get(m[1], m[0]), value), why
                )
    return settings


def tool_settings(
    request: Request, site: Site, folder: Path, torch_by_clang: bool | None
) -> dict[str, Setting]:
    settings = []
    if site.sdk:
        why = "Points at the view of ROCm, or at its compiler. The install is only read."
        settings += [Setting(*item, why) for item in view_variables(site.sdk, folder / "rocm").items()]
    if site.tools:
        if torch_by_clang is False and not site.sysroot:
            why = "The torch was compiled with GCC, and an extension has to match it."
            compilers = ["gcc", "g++"]
        elif (request.accel or torch_by_clang or site.sysroot) and site.tools.host_flags is not None:
            why = "ROCm's clang compiles host code too, so that headers can be precompiled."
            names = ("clang", "clang++")
            compilers = [str(site.sdk.llvm / "bin" / name) for name in names if site.sdk and site.sdk.llvm]
        else:
            why = "The system's compiler" + (", as ROCm's cannot link OpenMP code." if request.accel else ".")
            compilers = ["gcc", "g++"]
        settings += [Setting(name, path, why) for name, path in zip(("CC", "CXX"), compilers, strict=True)]
    why = "CMake 4 refuses the old minimum versions that vendored libraries state. CMake 3 ignores this."
    settings.append(Setting("CMAKE_POLICY_VERSION_MINIMUM", "3.5", why))
    return {setting.name: setting for setting in settings}


def build_requirements(tree: Tree | None, site: Site, extra: Sequence[str], ours: Sequence[str]) -> list[str]:
    """For the build's own virtual environment. ``ours`` come from the stack, never from an index."""
    floor = tree.cmake_floor if tree else None
    lines = [
        "build",
        "ninja",
        *([f"cmake>={floor}"] if floor else []),
        *(tree.requirements if tree else []),
        *extra,
    ]
    try:
        requirements = [(canonicalize_name(each.name), each) for each in map(Requirement, lines)]
    except InvalidRequirement as error:
        message = f"A build requirement is malformed: {error}"
        raise InputError(message, "Correct it in the source or the recipe.") from None
    provided = set(map(canonicalize_name, ours))
    for tool, version in (("cmake", site.tools.cmake), ("ninja", site.tools.ninja)) if site.tools else ():
        number = ".".join(map(str, version_tuple(version)))
        if number and all(number in each.specifier for name, each in requirements if name == tool):
            provided.add(canonicalize_name(tool))
    return sorted({str(each) for name, each in requirements if name not in provided})
