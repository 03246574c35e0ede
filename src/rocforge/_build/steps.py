"""The steps from a source to a wheel. The gate follows them."""

import json
import logging
import os
from pathlib import Path

from rocforge._build import cmake
from rocforge._build.cmake_cache import cache_variables, write_toolchain_file
from rocforge._build.context import BuildContext
from rocforge._build.launcher import hook_backend, sweep_command
from rocforge._build.requirements import supply_backend
from rocforge._env import require_inside
from rocforge._errors import RocforgeError
from rocforge._files import fingerprint, remove_tree, update_file
from rocforge._machine import glibc_version
from rocforge._recipes import apply_edit
from rocforge._sources import apply_patch, sync_tree
from rocforge._text import version_tuple
from rocforge._wheels.repack import repack

logger = logging.getLogger(__name__)

_HEADERS = ("", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl")


def tools(context: BuildContext) -> None:
    context.supply(context.venv, context.node.requirements)
    # Through links of fixed names, so that another copy of a wheel changes no compile command.
    links = {context.folder.path / f"needs-{name}": each.site for name, each in context.used_wheels().items()}
    for link, site in links.items():
        link.unlink(missing_ok=True)
        link.symlink_to(site)
    context.venv.link(list(links), context.users_site)
    hook_backend(context)


def prepare(context: BuildContext) -> None:
    """ninja keeps a CMake tree right. Of any other, only the objects last, which the launcher keeps."""
    node = context.node
    key = node.key.digest if node.backend == "pep517" else node.key.source
    context.once("prepare", key, context.tree, lambda: _fill_tree(context))
    write_toolchain_file(node, context.launcher)
    supply_backend(context)
    _sweep(context)


def _fill_tree(context: BuildContext) -> None:
    """Patch, edit and hipify a fresh copy; only files that come out different reach the build's tree."""
    node, staging = context.node, context.staging
    node.copy.copy_to(staging)
    for patch in node.patches:
        context.log(f"rocforge: applying {patch}")
        apply_patch(staging, patch, node.patch_contents[patch])
    for edit in node.edits:
        context.log(f"rocforge: {edit.why}")
        if edit.run:
            context.run(["env", "PYTHONDONTWRITEBYTECODE=1", *edit.run], cwd=staging)
        else:
            apply_edit(staging, edit)
    if node.backend == "pep517":
        remove_tree(context.tree)
    found = (path.relative_to(staging) for path in staging.rglob("*") if path.suffix in _HEADERS)
    headers = sorted(str(path) for path in found if path.parts[0] != ".git")
    update_file(context.launcher / "header-names", fingerprint(headers))
    update_file(context.launcher / "headers.json", json.dumps(headers))
    changed = sync_tree(staging, context.tree, context.folder.path / "tree.json")
    context.log(f"rocforge: {changed} files are new or changed")
    remove_tree(staging)


def _sweep(context: BuildContext) -> list[str]:
    """Removes each object and library that is out of date, and returns the outside files that made it so."""
    context.run(sweep_command(context, answer := context.scratch / "swept.json"))
    found = json.loads(context.read(answer))
    # An env's own system hides the host's.
    places = ((context.env.files.outside(name), name) for name in found["read"])
    context.files_read = [inside if os.path.exists(inside) else Path(name) for inside, name in places]
    return list(found["changed"])


def configure(context: BuildContext) -> None:
    def run() -> None:
        # A cached value would outlive the setting that it came from. The objects stay.
        cache.unlink(missing_ok=True)
        if context.node.backend == "setuptools-cmake":
            context.run([context.venv.python, *context.node.recipe.configure])
        else:
            # scikit-build-core cannot stop after configure, so it is told to build and install nothing.
            nothing = ["-Cbuild.tool-args=-n", "-Cinstall.components=rocforge-nothing"]
            context.run([*_backend(context, context.scratch / "empty"), *nothing])

    context.once("configure", context.node.key.digest, cache := context.cmake_build / "CMakeCache.txt", run)
    try:
        cmake.check_configuration(context)
    except RocforgeError:
        del context.journal.done["configure"]  # The user may install what it did not find.
        raise


def compile_all(context: BuildContext) -> None:
    if context.node.backend == "pep517":
        _run_backend(context)
    else:
        cmake.compile_all(context)


def package(context: BuildContext) -> None:
    if context.node.backend != "pep517":
        _run_backend(context)
    if len(wheels := list(context.unchecked.glob("*.whl"))) != 1:
        raise RocforgeError(f"The build made {len(wheels)} wheels, not one.", "See the log for what it did.")
    require_inside(wheels[0], context.unchecked)
    if changed := _sweep(context):
        raise RocforgeError(
            f"{changed[0]} changed while it was being compiled, so the wheel may mix old and new code."
        )
    there = context.request.record
    glibcs = filter(None, (glibc_version(context.env.files), there.glibc if there else None))
    repack(wheels[0], context.node.local_version, min(glibcs, key=version_tuple, default=None))


def _run_backend(context: BuildContext) -> None:
    # setuptools packs whatever an earlier run left here, and does not relink for a changed flag.
    build = context.cmake_build
    for stale in (context.unchecked, *build.glob("lib.*"), *build.glob("bdist.*")):
        remove_tree(stale)
    context.unchecked.mkdir()
    context.run(_backend(context, context.unchecked))


def _backend(context: BuildContext, out: Path) -> list[str]:
    # Isolated, or the tree's own `build` folder would be taken for the module.
    argv = [str(context.venv.python), "-I", "-u", "-m", "build", "--wheel", "--no-isolation"]
    argv += ["--skip-dependency-check", f"--outdir={out}"]
    if (node := context.node).backend == "scikit-build-core":
        argv.append("-Cbuild-dir=build")
        argv += [
            f"-Ccmake.define.{name}={node.settings[by].value}" for name, by in cache_variables(node).items()
        ]
    return argv
