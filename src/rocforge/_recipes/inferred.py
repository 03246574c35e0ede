"""A recipe for a project that has none, from what its files show."""

import re

from packaging.utils import canonicalize_name

from rocforge._recipes.gpu_code import GpuCode
from rocforge._recipes.imports import imported_names
from rocforge._recipes.library import all_recipes, project_recipe, shipped_part
from rocforge._recipes.model import Edit, Origin, Recipe, Settings
from rocforge._recipes.tree import Tree
from rocforge._triton import TRITON

_TORCH = "torch"
_IS_AVAILABLE = "torch.cuda.is_available()"


def infer_recipe(
    name: str, tree: Tree | None, *, pypi: bool = False, patched: bool = False, listed: bool = False
) -> Recipe:
    """With ``patched`` it makes no edits, since the user's patch may have taken their anchors away.

    ``listed`` is for an application's requirements, where nobody has said that it is meant for a GPU.
    """
    source, cost = Origin(pypi=name if pypi else ""), project_recipe().cost
    if not tree:
        return Recipe(format=1, name=name, source=source, cost=cost)
    code, shared = GpuCode(tree), shipped_part("torch-extension")
    # A wheel that is meant for a GPU must not lose its code unnoticed. Any name on an index need not be one.
    meant = code.is_compiled_by_build if listed else code.exists
    plain = (pypi or listed) and (not meant or code.is_compiled_on_use)
    compiles = any(path.endswith((".cu", ".hip", ".c", ".cc", ".cpp", ".pyx", ".rs")) for path in tree.paths)
    declared = [canonicalize_name(each.name) for each in tree.dependencies]
    undeclared = [each for each in imported_names(tree, name) if each not in declared]
    return Recipe(
        format=1,
        name=name,
        source=source,
        cost=cost,
        after=_after(name, tree, [*declared, *undeclared]),
        also_needs=[TRITON] if TRITON in undeclared else [],
        gpu_code="required" if not plain else "optional" if compiles else "none",
        settings=[*shared.settings, *_settings(tree)],
        edits=[] if patched else [*shared.edits, *_edits(tree)],
    )


def _after(name: str, tree: Tree, needed: list[str]) -> list[str]:
    """What it needs, to build or only to run, and an index would not have for AMD."""
    recipes = all_recipes()
    ours = [each for each in needed if each in recipes and each != canonicalize_name(name)]
    ours = [each for each in ours if recipes[each].gpu_code != "none" and not recipes[each].members]
    through_ours = any(_TORCH in recipes[each].after for each in needed if each in recipes)
    return list(dict.fromkeys([*([_TORCH] if tree.uses_torch or through_ours else []), *ours]))


def _settings(tree: Tree) -> list[Settings]:
    names = [text for text in tree.setup.strings if re.fullmatch(r"[A-Z][A-Z0-9_]*_FORCE_BUILD", text)]
    why = "Compiles, in place of downloading a wheel that was made for other GPUs."
    return [Settings(values=dict.fromkeys(names, "TRUE"), why=why)] if names else []


def _edits(tree: Tree) -> list[Edit]:
    """For a ``setup.py`` that looks for a GPU or for NVIDIA's toolkit, and has no switch to say otherwise."""
    setup, text = tree.setup, tree.read("setup.py")
    if not setup.makes_cuda_extension or "FORCE_CUDA" in setup.strings:
        return []
    edits = [
        Edit(
            why="Compiles the GPU code without NVIDIA's toolkit, and when no GPU is visible.",
            file="setup.py",
            find=f"if {test}:",
            replace="if True:",
        )
        for test in setup.toolkit_tests
        if f"if {test}:" in text
    ]
    for edit in edits:
        text = text.replace(edit.find, edit.replace)
    # Not where it goes on to ask the GPU about itself.
    if _IS_AVAILABLE in text and not re.search(r"get_device_|current_device|device_count", text):
        why = "Compiles the GPU code even when no GPU is visible."
        edits.append(Edit(why=why, file="setup.py", find=_IS_AVAILABLE, replace="True"))
    return edits
