"""Driving a tree's own build backend: configure, and make the wheel."""

import logging
import re
from pathlib import Path

from rocforge._build.workshop import Workshop
from rocforge._errors import RocforgeError
from rocforge._files import remove_tree

logger = logging.getLogger(__name__)

_TARGET_FLAG = re.compile(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(gfx[\w:+-]+)")
_TRUE = ("1", "ON", "TRUE", "YES", "Y")
_CMAKE_TARGET_NAMES = ("GPU_TARGETS", "CMAKE_HIP_ARCHITECTURES")


def configure(shop: Workshop) -> None:
    # A cached value would outlive the setting that it came from. The objects stay.
    (shop.cmake_build / "CMakeCache.txt").unlink(missing_ok=True)
    if shop.job.backend == "setuptools-cmake":
        shop.run([shop.venv.python, *shop.job.recipe.configure])
    else:
        # scikit-build-core cannot stop after configure, so it is told to build and install nothing.
        nothing = ["-Cbuild.tool-args=-n", "-Cinstall.components=rocforge-nothing"]
        shop.run([*_frontend(shop, shop.scratch / "empty"), *nothing])
    _check_cache(shop)
    _check_targets(shop)


def make_wheel(shop: Workshop) -> Path:
    out = shop.job.folder / "unchecked"
    # setuptools packs whatever an earlier build left here, and does not relink for a changed flag.
    for stale in (out, *shop.tree.glob("build/lib.*"), *shop.tree.glob("build/bdist.*")):
        remove_tree(stale)
    shop.run(_frontend(shop, out))
    if len(wheels := list(out.glob("*.whl"))) != 1:
        raise RocforgeError(f"The build made {len(wheels)} wheels, not one.", "See the log for what it did.")
    return wheels[0]


def _frontend(shop: Workshop, out: Path) -> list[str]:
    # Isolated, or the tree's own `build` folder would be taken for the module.
    argv = [str(shop.venv.python), "-I", "-u", "-m", "build", "--wheel", "--no-isolation"]
    argv += ["--skip-dependency-check", f"--outdir={out}"]
    if shop.job.backend == "scikit-build-core":
        settings = {s.name: s.value for s in shop.job.settings if s.name in _CMAKE_TARGET_NAMES}
        defines = settings | shop.job.own_settings
        argv += ["-Cbuild-dir=build", *(f"-Ccmake.define.{name}={value}" for name, value in defines.items())]
    return argv


def _check_cache(shop: Workshop) -> None:
    path = shop.cmake_build / "CMakeCache.txt"
    if not (path.exists() and (shop.cmake_build / "build.ninja").exists()):
        raise RocforgeError(f"Configure left no ninja build in {shop.cmake_build}.", "See the log for why.")
    cache = dict(re.findall(r"(?m)^(\w+):\w+=(.*)", path.read_text(errors="replace")))
    for name, wanted in shop.job.recipe.configured.items():
        found = cache.get(name, "unset")
        if found != wanted and not (found.upper() in _TRUE and wanted.upper() in _TRUE):
            raise RocforgeError(
                f"Configure came out with {name} {found}, not {wanted}, so the wheel would be useless.",
                "Nothing was compiled. Check your --set and --patch; the log says what CMake did not find.",
            )


def _check_targets(shop: Workshop) -> None:
    # FindHIP keeps each file's flags in a script of its own.
    files = [shop.cmake_build / "build.ninja", *shop.cmake_build.rglob("*_generated_*.o.cmake")]
    found = {target for path in files for target in _TARGET_FLAG.findall(path.read_text(errors="replace"))}
    asked = {frozenset(target.split(":")): target for target in shop.route.build_targets}
    have = {frozenset(target.split(":")) for target in found}
    shown = ", ".join(sorted(found)) or "no GPU"
    shop.log(f"rocforge: its flags name {shown}")
    # Any other project may compile its GPU code in a way that these files do not show. The gate decides.
    if not have.issuperset(asked) and (found or shop.job.recipe.configured):
        raise RocforgeError(
            f"Configure came out for {shown}, not for {', '.join(asked.values())}.",
            "Nothing was compiled. Name targets with --gpu alone; check whether the source fixes its own.",
        )
    if have.difference(asked):
        logger.warning("%s compiles for more than was asked: %s", shop.job.name, shown)
