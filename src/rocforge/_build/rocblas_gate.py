"""Both gates' matrix products, for a wheel that takes the place of ROCm's rocBLAS."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from rocforge._build.context import BuildContext
from rocforge._build.proof import in_sandbox
from rocforge._emulate import VirtualCard
from rocforge._gpus import processor
from rocforge._plan.platform import Platform
from rocforge._portable.contents import Contents
from rocforge._portable.table import RUNTIME
from rocforge._probes import TargetResult
from rocforge._probes.targets import compiled_only, on_best_card
from rocforge._runtime import code_targets, route_repairs, runtime_variables
from rocforge._trials.operations import OPERATIONS, SAXPY, Operation
from rocforge._trials.programs import NotRun, Outcome, Programs
from rocforge._venv import Venv

logger = logging.getLogger(__name__)

_PRODUCTS = [each for each in OPERATIONS if each.library == "rocblas"]


def try_products(context: BuildContext, venv: Venv) -> list[TargetResult]:
    """``venv`` has the wheel. One result for each GPU, or none if the wheel is no rocBLAS."""
    if not (context.node.recipe.decides_targets and any(venv.site.glob("rocblas.libs/librocblas.so*"))):
        return []
    products = Products(context.platform, venv, context.log, venv.site)
    return list(map(products.prove, products.targets))


@dataclass(frozen=True)
class Products:
    """``rocblas`` is where the wheel is installed. With ``portable``, its copy in ``venv`` runs."""

    platform: Platform
    venv: Venv
    log: Callable[[str], None]
    rocblas: Path
    portable: Contents | None = None

    @property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(map(processor, self.platform.route.targets)))

    def prove(self, target: str) -> TargetResult:
        platform, site = self.platform, self.venv.site if self.portable else None
        real, virtual = partial(self._on_real_card, target), partial(self._on_card, target)
        try:
            return on_best_card(target, platform.machine, platform.env, site, real, virtual)
        except NotRun as why:
            return compiled_only(target, f"{str(why).rstrip('.')}.")

    def _on_real_card(self, target: str) -> TargetResult | None:
        try:
            return self._on_card(target, None)
        except NotRun as why:
            self.log(f"rocforge: This machine's {target} could not be used: {why}.")
            return None

    def _on_card(self, target: str, card: VirtualCard | None) -> TargetResult:
        env, route, sdk, trials = (
            self.platform.env,
            self.platform.route,
            self.platform.sdk,
            self.platform.trials,
        )
        assert sdk
        place, outside = (
            f"a virtual {target}" if card else f"this machine's {target}",
            self.venv.env.variables(),
        )
        real = sorted(
            (each.node, each.target) for each in self.platform.machine.gpus if each.node is not None
        )
        if not (cards := [(card.node, target)] if card else [(n, target) for n, of in real if of == target]):
            raise NotRun("the driver does not offer it for computing")
        if not card:  # The programs use the first GPU that they see.
            outside["ROCR_VISIBLE_DEVICES"] = str(real.index(cards[0]))
        repairs = route_repairs(env, route, cards, rocm=sdk.prefix, rocblas=self.rocblas)
        wanted = [each for each in _PRODUCTS if repairs.tuned_rocblas or not each.needs_tuned_rocblas]
        logger.info("Checking rocBLAS's results on %s", place)
        with tempfile.TemporaryDirectory(dir=self.venv.folder) as scratch:
            folder, log, outside["TMPDIR"] = Path(scratch), Path(scratch, "card.log"), scratch
            programs = self._in_sandbox(
                Programs(env, sdk, trials.tools.clang_flags if trials else ()), folder
            )
            programs.compile_kernels(code_targets(route, cards)[0], folder, repairs.settings)
            if self.portable:  # The wheels have to bring the card's settings and the repairs.
                variables = card.variables(outside, log) if card else outside
            else:
                variables = runtime_variables(
                    env,
                    route,
                    outside,
                    rocm=sdk.prefix,
                    rocblas=self.rocblas,
                    cards=cards,
                    card=card,
                    log=log,
                )
            (saxpy,) = programs.run([SAXPY], folder, variables, log)
            if saxpy.failure:
                raise NotRun(f"a kernel fails on {place} even without rocBLAS: {saxpy.failure}")
            outcomes = programs.run_all(wanted, folder, variables, log)
        for each in outcomes:
            verdict = each.failure or "passed"
            self.log(f"rocforge: on {place}: {each.operation.name}: {verdict}\n{each.output}".strip())
        return _summed_up(target, place, wanted, outcomes, emulated=bool(card))

    def _in_sandbox(self, programs: Programs, folder: Path) -> Programs:
        """A portable runtime's libraries have other names, so the programs are made portable too."""
        files = {library: programs.program(library) for library in ("hip", "rocblas")}
        if self.portable:
            names, run_paths = self.portable.names, [str(self.venv.site / RUNTIME / "lib")]
            for library, program in files.items():
                files[library] = copy = folder / library
                self.portable.linker.relink(program, copy, names=names, run_paths=run_paths)
                copy.chmod(0o755)
        outside = [path for path in files.values() if path.parent != folder]
        return replace(programs, sandbox=in_sandbox(self.venv, folder, *outside), given=files)


def _summed_up(
    target: str, place: str, wanted: list[Operation], outcomes: list[Outcome], *, emulated: bool
) -> TargetResult:
    if failed := next((each for each in outcomes if each.failure), None):
        failure = f"On {place}, the {failed.operation.name} failed: {failed.failure.rstrip('.')}."
        fix = "torch's matrix products would fail in the same way. The log has what rocBLAS printed."
        return TargetResult(target=target, level="compiled", summary=failure, failure=failure, fix=fix)
    passed = [each.name for each in wanted]
    return TargetResult(
        target=target,
        level="emulated" if emulated else "card",
        summary=f"rocBLAS's results on {place} match the CPU's. Checked: {', '.join(passed)}.",
        passed=passed,
        not_checked=[f"{each.name}: it needs Tensile's kernels" for each in _PRODUCTS if each not in wanted],
    )
