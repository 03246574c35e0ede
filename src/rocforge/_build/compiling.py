"""Compiling a configured CMake tree with ninja: the canaries first, then the rest."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from rocforge._build.workshop import Workshop
from rocforge._files import write_atomic

_OBJECT = re.compile(r"Building (\w+) object (.+)")
_GENERATED = (".h", ".hh", ".hpp", ".inc", ".cuh", "-complete")
_MANIFEST = "rocforge.ninja"


def compile_canaries(shop: Workshop) -> None:
    """Compile some late files now. They go into the same ninja log, so none is compiled twice."""
    if canaries := choose_canaries(_pending(shop), shop.job.recipe.fragile):
        shop.run([*out_of_order(shop), *canaries], cwd=shop.cmake_build)


def out_of_order(shop: Workshop) -> list[str]:
    """Generate the headers, and return a ninja command that can then compile any object."""
    # CMake makes each object wait for all that its library links to. Only generated headers matter.
    manifest = (shop.cmake_build / "build.ninja").read_bytes()
    write_atomic(shop.cmake_build / _MANIFEST, re.sub(rb"(?m)^(build [^\n]*?) \|\| .*", rb"\1", manifest))
    ninja = ["ninja", "-f", _MANIFEST, f"-j{shop.jobs}"]
    used = set(re.findall(r'label="([^"]+)"', "\n".join(shop.ask(["ninja", "-t", "graph", "all"]))))
    outputs = shop.ask(["ninja", "-t", "targets", "rule", "CUSTOM_COMMAND"])
    if generated := [name for name in outputs if name.endswith(_GENERATED) and name in used]:
        # A phony target, since there can be more of them than a command line holds.
        names = " ".join(re.sub(r"([$ :])", r"$\1", name) for name in generated)
        with (shop.cmake_build / _MANIFEST).open("a") as file:
            file.write(f"\nbuild rocforge-headers: phony {names}\n")
        shop.run([*ninja, "rocforge-headers"], cwd=shop.cmake_build)
    return ninja


def pending_objects(shop: Workshop) -> list[str]:
    return [match[2] for match in map(_OBJECT.fullmatch, _pending(shop)) if match]


def compile_all(shop: Workshop) -> None:
    shop.run(["ninja", f"-j{shop.jobs}"], cwd=shop.cmake_build, pending=_pending(shop))


def choose_canaries(pending: Sequence[str], fragile: Sequence[str]) -> list[str]:
    """The fragile objects, and one for each library, language and file ending."""
    kinds: dict[tuple[str, ...], str] = {}
    marked = []
    for match in filter(None, map(_OBJECT.fullmatch, pending)):
        language, path = match.groups()
        if any(fnmatch.fnmatchcase(path, pattern) for pattern in fragile):
            marked.append(path)
        kind = (path.partition(".dir/")[0], language, PurePosixPath(path).with_suffix("").suffix)
        if kind not in kinds or path in marked:
            kinds[kind] = path
    return list(dict.fromkeys([*marked, *kinds.values()]))


def _pending(shop: Workshop) -> list[str]:
    """What ninja would run. Under another name the manifest does not stop at regenerating itself."""
    write_atomic(shop.cmake_build / _MANIFEST, "include build.ninja\n")
    return re.findall(r"(?m)^\[\d+/\d+\] (.*)", "\n".join(shop.ask(["ninja", "-f", _MANIFEST, "-n"])))
