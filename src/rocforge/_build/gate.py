"""The gate: a wheel passes only if its machine code is there, all of it loads, and its results are right."""

import functools
import json
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from rocforge import _home
from rocforge._audit import Audit, audit, compiled_modules, destination
from rocforge._build.context import BuildContext
from rocforge._build.proof import run_probes
from rocforge._build.rocblas_gate import try_products
from rocforge._errors import InputError, RocforgeError
from rocforge._files import fingerprint, read_json, remove_tree, write_json
from rocforge._probes import TargetResult
from rocforge._recipes import Recipe, all_recipes
from rocforge._store import Entry
from rocforge._venv import Venv
from rocforge._wheels.manifest import Manifest
from rocforge._wheels.metadata import mentioned_names, required_names, requirement_name, wheel_modules

logger = logging.getLogger(__name__)

_IMPORT_SECONDS = 600
_LOAD_WHEEL = Path(__file__).with_name("load_wheel.py")


def pass_gate(context: BuildContext, wheel: Path, manifest: Manifest) -> Manifest:
    """Returns the manifest with what was and was not checked."""
    try:
        found = _require_code(context, wheel)
        node, venv = context.node, _make_venv(context, wheel)
        options = ["--no-compile", "--no-deps", "--no-index", "--ignore-installed"]
        install = functools.cache(lambda: venv.install(*options, wheel))
        record = _import_record(context, venv, manifest.sha256)
        if not (modules := _imported_before(context, record)):
            install()
            modules = require_import(venv, node.recipe, node.foundations, wheel, found)
            if record:
                write_json(record, modules)
        results = products = try_products(context, venv)
        if node.recipe.probes or not products:
            results = [*products, *run_probes(context, venv, manifest.sha256, install)]
        checked, not_checked = verdict(node.recipe, found, modules, results)
    except Stopped as why:
        fix = f"{why.fix} The wheel is kept in {wheel.parent}.".strip()
        raise RocforgeError(f"The final checks rejected {wheel.name}: {why.message}", fix) from None
    remove_tree(venv.folder)
    checked += ["It needs no newer libraries than the --for machine has."] if context.request.record else []
    not_checked.append(
        f"It was loaded only where it was built ({context.env.name}), and needs the libraries there."
    )
    context.log("\n".join(f"rocforge: {line}" for line in checked))
    logger.info("%s: %s", context.node.name, checked[0])
    for result in results if node.recipe.probes else products:
        logger.info("%s: %s", context.node.name, result.summary)
    proof = {each.target: each.level for each in results}
    facts = {"glibc": found.glibc, "glibcxx": found.glibcxx, "needs": found.needs, "proof": proof}
    return replace(
        manifest, code_objects=_code_objects(found), checked=checked, not_checked=not_checked, **facts
    )


class Stopped(RocforgeError):
    """The message goes on from the wheel's name."""


def verdict(
    recipe: Recipe, found: Audit, modules: Sequence[str], results: Sequence[TargetResult]
) -> tuple[list[str], list[str]]:
    """What was and what was not checked, unless a probe has failed."""
    if failed := next((each for each in results if each.failure), None):
        raise Stopped(failed.failure, failed.fix)
    counts = _code_objects(found)
    checked = [f"Contains GPU code for {', '.join(counts)}." if counts else "Contains no GPU code."]
    checked.append(
        f"In a clean environment, each of its libraries loads and these modules import: {', '.join(modules)}."
    )
    checked += ["The recipe's own check passes there, on the CPU."] if recipe.check else []
    checked += [each.summary for each in results if each.level != "compiled"]
    not_checked = [each.summary for each in results if each.level == "compiled"]
    not_checked += dict.fromkeys(line for each in results for line in each.not_checked)
    if all(each.level != "card" for each in results):
        not_checked.append("No kernel of it was run on a GPU.")
    return checked, [*not_checked, "The package's own tests were not run."]


def _code_objects(found: Audit) -> dict[str, int]:
    return dict(sum((Counter(library.code_objects) for library in found.libraries), Counter[str]()))


def _require_code(context: BuildContext, wheel: Path) -> Audit:
    found, there = audit(wheel, gpus=context.platform.route.build_targets), context.request.record
    if not found.targets and context.node.recipe.gpu_code == "required":
        why = "it holds CUDA code, not AMD's." if found.backend == "cuda" else "it is CPU-only."
        raise Stopped(why, "The build left the GPU code out; the log may say why, and --set may turn it on.")
    if found.targets and (lacking := [fit.gpu for fit in found.gpus if not fit.has_code]):
        why = f"it has code for {', '.join(found.targets)}, but some or all of it lacks {', '.join(lacking)}."
        why += "".join(f" {each.summary}" for each in found.problems if each.id == "no-code-for-gpu")
        raise Stopped(why, "The source probably hard-codes a GPU target. Remove that with --patch.")
    for problem in (found if found.targets else audit(wheel)).problems:
        if problem.status == "fail":
            raise Stopped(problem.summary, problem.fix)
        logger.warning("%s", problem.summary)
    for problem in destination.problems(found, there) if there else ():
        if problem.id not in destination.REPAIRABLE_THERE:
            raise Stopped(problem.summary, "The log shows what it was linked with.")
        logger.warning("%s %s", problem.summary, problem.fix)
    return found


def _make_venv(context: BuildContext, wheel: Path) -> Venv:
    """With all that the wheel needs, but without the wheel."""
    present = [*context.wheels, *(each.name for each in context.node.foundations)]
    for name, recipe in all_recipes().items():
        if recipe.standalone and name in required_names(wheel) and name not in present:
            why = f"it needs {name}, which is not built. The one from an index would not be for AMD."
            raise Stopped(why, f"Put `{name}` first among the packages to build.")
    remove_tree((venv := Venv(context.env, context.folder.path / "gate", context.log)).folder)
    context.supply(venv, context.node.recipe.also_needs, wheel)
    needs = [*required_names(wheel), *map(requirement_name, context.node.recipe.also_needs)]
    used = context.used_wheels(*needs, *mentioned_names(each.site for each in venv.chain))
    venv.link([each.site for each in used.values()], context.users_site)
    return venv


def _import_record(context: BuildContext, venv: Venv, sha256: str) -> Path | None:
    """Where a pass of this very import is kept, out of the reach of build code.

    Nowhere if the import can see anything that might change without our knowing.
    """
    env, node, python = context.env, context.node, context.python
    sealed = env.sandbox and not (env.sandbox.network or env.is_users_system)
    users_python = not (_home.contains(python.executable) or env.files.exists(python.executable))
    if not sealed or users_python or context.users_site or context.granted:
        return None
    if node.recipe.decides_targets:  # Its matrix products are tried each time, and need it installed.
        return None
    machine = context.platform.machine
    key = fingerprint(
        [sha256, {name: each.member.sha256 for name, each in context.wheels.items()}, node.package.after],
        # One that is made again may get newer packages.
        [(each.site, each.site.stat().st_ctime_ns) for each in venv.chain[1:]],
        [env.identity, env.system_stamp(), context.platform.system_packages, python.executable],
        [machine.kernel, [(card.target, card.node) for card in machine.gpus]],
        [context.folder.gate_key, [each.imports or [each.name] for each in node.foundations]],
        [version("rocforge"), _LOAD_WHEEL.read_text("utf-8")],
    )
    return Entry("cache", "probe-results").claim() / f"{key}.json"


def _imported_before(context: BuildContext, record: Path | None) -> list[str]:
    """The modules, or none if the import has to run."""
    if record and context.request.accel and not context.request.fresh:
        with suppress(InputError):
            modules = read_json(record, list[str], "")
            context.log("rocforge: Not imported again, since the same files passed before.")
            return modules
    if record:
        record.unlink(missing_ok=True)  # It may fail this time.
    return []


def require_import(
    venv: Venv, recipe: Recipe, foundations: Sequence[Recipe], wheel: Path, found: Audit
) -> list[str]:
    if not (modules := recipe.imports or wheel_modules(wheel)):
        raise Stopped("it holds no module to import.", "Name its modules under `imports` in a recipe.")
    first = [module for each in foundations for module in each.imports or [each.name]]
    libraries = {
        str(path): None if module in recipe.never_imported else module
        for path, module in compiled_modules(found, venv.site).items()
    }
    script = _LOAD_WHEEL.read_text("utf-8")
    arguments = json.dumps([first, modules, libraries, recipe.check])
    argv = [str(venv.python), "-I", "-u", "-c", script, arguments]
    result = venv.granted().run(argv, cwd=venv.folder, on_line=venv.log, timeout=_IMPORT_SECONDS)
    if not result.ok:
        last = result.output.strip().rpartition("\n")[2] or f"exit code {result.code}"
        denial = venv.granted().denial(result.output)
        fix = f"{denial.message} {denial.fix}" if denial else "The log has the whole message."
        raise Stopped(f"it does not import: {last}", fix)
    return modules
