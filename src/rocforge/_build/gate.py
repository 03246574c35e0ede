"""The gate: a wheel passes only if its machine code is there and it imports."""

import json
import logging
from collections import Counter
from pathlib import Path

import msgspec

from rocforge._audit import Audit, audit, destination
from rocforge._build.kept import supply
from rocforge._build.repacking import repack
from rocforge._build.workshop import COLLECT_SELDOM, Workshop
from rocforge._errors import RocforgeError
from rocforge._files import remove_tree
from rocforge._machine import glibc_version
from rocforge._stack import Venv, required_names, wheel_modules
from rocforge._text import version_tuple

logger = logging.getLogger(__name__)

_IMPORT_SECONDS = 600
_IMPORT = f"""
import ctypes, importlib, json, os, sys
{COLLECT_SELDOM}
modules, libraries, check = json.loads(sys.argv[1])
for module in modules:
    importlib.import_module(module)
for library in libraries:
    ctypes.CDLL(library, os.RTLD_NOW)
exec(check)
"""


class Proof(msgspec.Struct, frozen=True, kw_only=True):
    code_objects: dict[str, int]
    glibc: str | None
    glibcxx: str | None
    needs: dict[str, list[str]]
    checked: list[str]
    not_checked: list[str]


def pass_gate(shop: Workshop, wheel: Path) -> tuple[Path, Proof]:
    """The wheel gets its true name first, so that what is proved is what is handed over."""
    targets, wanted, there = shop.route.build_targets, shop.job.recipe.gpu_code, shop.request.machine
    found = audit(wheel, gpus=targets)
    glibcs = filter(None, (glibc_version(shop.env.files), there.glibc if there else None))
    if repacked := repack(wheel, found, shop.job.local_version, min(glibcs, key=version_tuple, default=None)):
        wheel, found = repacked, audit(repacked, gpus=targets)
    has_code = wanted == "required" or bool(found.targets)
    if has_code:
        _require_code(found, wheel, targets)
    for problem in found.problems if has_code else audit(wheel).problems:
        if problem.status == "fail":
            raise _stopped(wheel, problem.summary, problem.fix)
        logger.warning("%s", problem.summary)
    for problem in destination.problems(found, there) if there else ():
        if problem.id not in destination.REPAIRABLE_THERE:
            raise _stopped(wheel, problem.summary, "The log shows what it was linked with.")
        logger.warning("%s %s", problem.summary, problem.fix)
    modules = _require_import(shop, wheel, found)
    counts = sum((Counter(library.code_objects) for library in found.libraries), Counter[str]())
    listed = ", ".join(f"{count} for {target}" for target, count in counts.items())
    checked = [f"Its offload bundles hold code objects: {listed}." if has_code else "It holds no GPU code."]
    checked.append(f"In a clean environment without LD_LIBRARY_PATH, this imports: {', '.join(modules)}.")
    checked += ["The recipe's own check passes there, on the CPU."] if shop.job.recipe.check else []
    checked += ["It needs nothing newer than what the record given with --for states."] if there else []
    for line in checked:
        shop.log(f"rocforge: {line}")
    not_checked = ["No kernel of it was run on a GPU.", "The package's own tests were not run."]
    not_checked.append(f"It was not loaded outside the {shop.env.name} env, whose libraries it needs.")
    return wheel, Proof(
        code_objects=dict(counts),
        glibc=found.glibc,
        glibcxx=found.glibcxx,
        needs=found.needs,
        checked=checked,
        not_checked=not_checked,
    )


def _stopped(wheel: Path, why: str, fix: str) -> RocforgeError:
    return RocforgeError(
        f"The gate stopped {wheel.name}: {why}", f"{fix} The wheel is kept in {wheel.parent}."
    )


def _require_code(found: Audit, wheel: Path, targets: list[str]) -> None:
    if not found.targets:
        why = "it holds CUDA code, not AMD's." if found.backend == "cuda" else "it is CPU-only."
        raise _stopped(
            wheel, why, "The build left the GPU code out; the log may say why, and --set may turn it on."
        )
    if lacking := [fit.gpu for fit in found.gpus if not fit.has_code]:
        why = (
            f"it has code for {', '.join(found.targets)}, but none for {', '.join(lacking)} in every library."
        )
        raise _stopped(
            wheel, why, "Look for a target that the source fixes itself, and remove it with --patch."
        )


def _require_import(shop: Workshop, wheel: Path, found: Audit) -> list[str]:
    venv = Venv(shop.env, shop.scratch / "clean", shop.log)
    remove_tree(venv.folder)
    torch = shop.others["torch"].version if "torch" in shop.others else shop.stack.outside_torch
    if not torch and "torch" in required_names(wheel):
        why = "it needs torch, and the stack has none. An index would give it NVIDIA's."
        raise _stopped(wheel, why, "Put `torch` first among the packages to build.")
    needs = shop.outside_requirements([wheel])
    needs += [f"torch=={torch}"] if needs and torch and shop.job.name != "torch" else []
    others = list(map(shop.stack.installed, shop.others.values()))
    supply(shop, venv, needs, [*others, *map(Path, filter(None, [shop.stack.outside]))])
    venv.link(others, shop.stack.outside)
    venv.install("--no-compile", "--no-deps", "--no-index", "--ignore-installed", wheel)
    if not (modules := shop.job.recipe.imports or wheel_modules(wheel)):
        raise _stopped(
            wheel, "it holds no module to import.", "Name its modules under `imports` in a recipe."
        )
    first = ["torch"] if shop.job.torch else []
    libraries = [
        venv.site / each.name for each in found.libraries if each.code_objects and each.kind == "shared"
    ]
    arguments = json.dumps(
        [first + modules, [str(p) for p in libraries if p.exists()], shop.job.recipe.check]
    )
    argv = [str(venv.python), "-I", "-c", _IMPORT, arguments]
    result = shop.env.run(argv, cwd=venv.folder, on_line=shop.log, timeout=_IMPORT_SECONDS)
    if not result.ok:
        last = result.output.strip().rpartition("\n")[2] or f"exit code {result.code}"
        raise _stopped(wheel, f"it does not import: {last}", "The log has the whole message.")
    remove_tree(venv.folder)
    return modules
