"""Running kernels: ROCm's libraries before a long compile, and a wheel's probes in the gate."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from rocforge import _store
from rocforge._build.context import BuildContext
from rocforge._checks.kernel import kernel_check
from rocforge._emulate import VirtualCard
from rocforge._env import remove_links_out
from rocforge._errors import RocforgeError
from rocforge._files import remove_tree
from rocforge._gpus import processor
from rocforge._machine import freeze_risk
from rocforge._plan.platform import Platform
from rocforge._probes import TargetResult, probe_targets
from rocforge._probes.runner import Execute
from rocforge._process import Argv, Result
from rocforge._runtime import card_variables, code_targets, present_cards, route_repairs, runtime_variables
from rocforge._scratch import scratch_folder
from rocforge._sdk import make_view, view_variables
from rocforge._store import Entry
from rocforge._trials import try_libraries
from rocforge._venv import Venv

logger = logging.getLogger(__name__)

# Others load what is kept there, so a wheel under test gets folders of its own.
_SHARED_CACHES = ("MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH", "TORCHINDUCTOR_CACHE_DIR")


def try_rocm(context: BuildContext) -> None:
    """So that hours are not spent in vain."""
    platform = context.platform
    _try_real_card(platform)
    if not _loaded_rocm(platform):
        return
    trials = try_libraries(
        platform.env,
        context.sdk,
        platform.route,
        libraries=["hip", *context.node.parts],
        rocblas=_own_rocblas(context),
        clang_flags=platform.trials.tools.clang_flags if platform.trials else (),
    )
    for trial in trials:
        context.log(f"rocforge: {trial.summary}\n{trial.output}".strip())
        # With --for, it is the other machine's libraries that will run.
        if trial.status == "failed" and not context.request.record:
            raise RocforgeError(f"{trial.summary} Nothing was compiled.", trial.fix)
        logger.info("%s", trial.summary)


def _try_real_card(platform: Platform) -> None:
    asked, cards = set(map(processor, platform.route.targets)), platform.machine.gpus
    if freeze_risk(cards) or asked.isdisjoint(card.target for card in cards):
        return
    assert platform.sdk and platform.trials
    with scratch_folder() as view:
        make_view(platform.env.files, platform.sdk, view, platform.trials.tools.clang_flags)
        variables = card_variables(platform.route, present_cards(), {}) | view_variables(platform.sdk, view)
        check = kernel_check(platform.env, view / "bin/hipcc", platform.route.build_targets, variables)
    if check.status == "ok":
        logger.info("%s", check.summary)
    else:  # The wheel is still right for that GPU once the machine is mended.
        logger.warning(
            "%s %s\nThe build goes on, but the wheel may fail on this machine too.", check.summary, check.fix
        )


def run_probes(
    context: BuildContext, venv: Venv, sha256: str, install: Callable[[], None]
) -> list[TargetResult]:
    """One result for each GPU. ``install`` sees to it that ``venv`` has the wheel, before anything runs."""
    platform, route, rocm = context.platform, context.platform.route, _loaded_rocm(context.platform)
    rocblas, names = _own_rocblas(context), context.node.recipe.probes
    unfit = {target: _why_unfit(context, target) if names else "" for target in map(processor, route.targets)}
    fit, scratch = [target for target, why in unfit.items() if not why], venv.folder / "probes"
    remove_tree(scratch)
    scratch.mkdir()

    def variables(card: VirtualCard | None, log: Path | None) -> Mapping[str, str]:
        outside = venv.env.variables() | {"TMPDIR": str(scratch)}
        found = runtime_variables(
            platform.env, route, outside, rocm=rocm, rocblas=rocblas, card=card, log=log
        )
        return {name: value for name, value in found.items() if name not in _SHARED_CACHES}

    hashes = [sha256, *(each.member.sha256 for each in context.wheels.values())]
    repairs = (
        route_repairs(platform.env, route, (), rocm=rocm, rocblas=rocblas).digest if names and fit else ""
    )
    results = probe_targets(
        names,
        targets=fit,
        env=platform.env,
        python=venv.python,
        variables=variables,
        execute=in_sandbox(venv, scratch, first=install),
        scratch=scratch,
        content=[hashes, context.node.torch, platform.system_packages, repairs],
        log=context.log,
    )
    return results + [
        TargetResult(target=target, level="compiled", summary=f"Compiled for {target}, but not run: {why}")
        for target, why in unfit.items()
        if why
    ]


def in_sandbox(
    venv: Venv, scratch: Path, *programs: Path, first: Callable[[], None] | None = None
) -> Execute:
    """How probes are run. We go on using ``scratch``, which the wheel's code can write."""

    def execute(
        argv: Argv,
        cwd: Path,
        variables: Mapping[str, str],
        on_line: Callable[[str], None] | None,
        timeout: float | None,
    ) -> Result:
        if first:
            first()
        tools = [Entry("tool", name).path for name in _store.names("tool")]  # The card and the repairs.
        result = venv.granted([*tools, *programs]).execute(argv, cwd, variables, on_line, timeout)
        remove_links_out(scratch)
        return result

    return execute


def _why_unfit(context: BuildContext, target: str) -> str:
    """What would make the probes fail here through no fault of the wheel's. The plan has warned of it."""
    graph, platform = context.folder.graph, context.platform
    for check in graph.checks:
        if check.id in ("torch-targets", "rocm-too-new") and check.status != "ok":
            return check.summary
    (code, *_), here = code_targets(platform.route, [(None, target)]), platform.rocblas
    if context.request.record and _loaded_rocm(platform) and not _own_rocblas(context):
        here = context.sdk.rocblas
    return "" if here is None or code in here else f"the rocBLAS here has no kernels for {code}."


def _loaded_rocm(platform: Platform) -> Path | None:
    """None with an official torch, which brings its own."""
    bundled = platform.installed and platform.installed.torch.rocblas() is not None
    return platform.sdk.prefix if platform.sdk and not bundled else None


def _own_rocblas(context: BuildContext) -> Path | None:
    """Where a wheel is installed that takes the place of ROCm's."""
    return next((each.site for each in context.wheels.values() if each.member.decides_targets), None)
