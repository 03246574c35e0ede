"""The trials for each GPU of a build, and the record of those that passed."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from rocforge._emulate import CardUnavailable, VirtualCard, can_emulate, open_card, read_log
from rocforge._env import Env
from rocforge._files import fingerprint, write_json
from rocforge._gpus import Route, gpu_for, processor
from rocforge._runtime import card_variables, code_targets, route_repairs, runtime_variables
from rocforge._scratch import own_tmpdir, scratch_folder
from rocforge._sdk import Sdk
from rocforge._store import Entry
from rocforge._trials.operations import LIBRARIES, OPERATIONS, SAXPY, Operation
from rocforge._trials.programs import NotRun, Outcome, Programs

logger = logging.getLogger(__name__)


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """``not-run`` says nothing about the libraries: there is no such card, or the emulator gave up."""

    target: str
    status: Literal["passed", "failed", "not-run"]
    summary: str
    fix: str = ""
    failures: list[str] = []
    """The names of the operations that failed."""
    output: str = ""
    """What the libraries printed."""
    kernels: list[str] = []
    cached: bool = False


def try_libraries(
    env: Env,
    sdk: Sdk,
    route: Route,
    *,
    libraries: Collection[str] = tuple(LIBRARIES),
    rocblas: Path | None = None,
    clang_flags: Sequence[str] = (),
    operations: Sequence[Operation] = OPERATIONS,
) -> list[Trial]:
    """One trial for each of the route's GPUs, with the overrides and repairs that a real one would get.

    ``rocblas`` is the folder where a wheel of rocBLAS is installed, if one takes the place of ROCm's.
    """
    programs, trials = Programs(env, sdk, clang_flags), []
    # saxpy always comes first: it shows that this ROCm works with the virtual card at all.
    wanted = list(dict.fromkeys([SAXPY, *(each for each in operations if each.library in libraries)]))
    for target in dict.fromkeys(map(processor, route.targets)):
        try:
            if not can_emulate(target):
                raise NotRun("there is no virtual card of that kind")
            trials.append(_try_card(programs, route, open_card(target, env), wanted, rocblas))
        except (NotRun, CardUnavailable) as why:
            summary = f"ROCm's libraries were not tried for {target}: {str(why).rstrip('.')}."
            trials.append(Trial(target=target, status="not-run", summary=summary))
    return trials


def _try_card(
    programs: Programs, route: Route, card: VirtualCard, operations: list[Operation], rocblas: Path | None
) -> Trial:
    env, rocm, cards = programs.env, programs.sdk.prefix, [(card.node, card.target)]
    repairs = route_repairs(env, route, cards, rocm=rocm, rocblas=rocblas)
    if not repairs.tuned_rocblas:
        # Ours then has plain kernels for the common products. ROCm's own has none, which the plan says.
        operations = [each for each in operations if not each.needs_tuned_rocblas]
        operations = [each for each in operations if rocblas or each.library != "rocblas"]
    if "hipblaslt" not in gpu_for(card.target).supports:
        # torch then does without it.
        operations = [each for each in operations if each.library != "hipblaslt"]
    key = fingerprint(
        [programs.digest(library) for library in dict.fromkeys(each.library for each in operations)],
        [each.case for each in operations],
        [card.target, card.digest, repairs.digest, card_variables(route, cards, {})],
        [(path, path.stat().st_mtime_ns) for path in sorted(rocblas.glob("rocblas.libs/lib*"))]
        if rocblas
        else [],
    )
    record = Entry("cache", "library-trials").claim() / f"{key}.json"
    if record.exists():
        return Trial(target=card.target, status="passed", summary=_passed(card, operations), cached=True)
    logger.info("Trying ROCm's libraries on a %s", card.name)
    # Not in TMPDIR, whose name may need quoting: MIOpen puts it into shell commands.
    with scratch_folder("/tmp") as folder:
        (log := folder / "card.log").touch()
        variables = runtime_variables(
            env, route, env.variables() | own_tmpdir(folder), rocm=rocm, rocblas=rocblas, card=card, log=log
        )
        programs.compile_kernels(code_targets(route, cards)[0], folder, repairs.settings)
        outcomes = programs.run_all(operations, folder, variables, log)
        trial = _judge(card, outcomes, sorted(read_log(log).kernels))
    if trial.status == "passed":
        write_json(record, trial)
    return trial


def _judge(card: VirtualCard, outcomes: list[Outcome], kernels: list[str]) -> Trial:
    output = "\n".join(outcome.output for outcome in outcomes if outcome.output)
    if not (failed := [outcome for outcome in outcomes if outcome.failure]):
        summary = _passed(card, [outcome.operation for outcome in outcomes])
        return Trial(target=card.target, status="passed", summary=summary, output=output, kernels=kernels)
    details = [
        f"{each.operation.name} in {LIBRARIES[each.operation.library]}: {each.failure}" for each in failed
    ]
    return Trial(
        target=card.target,
        status="failed",
        summary=f"ROCm's own libraries fail on a {card.name}. {'; '.join(details)}.",
        fix="A wheel built against them would fail in the same way. "
        "Choose another ROCm with --env or --rocm.",
        failures=[outcome.operation.name for outcome in failed],
        output=output,
        kernels=kernels,
    )


def _passed(card: VirtualCard, operations: Sequence[Operation]) -> str:
    names = ", ".join(dict.fromkeys(LIBRARIES[each.library] for each in operations))
    return f"On a {card.name}, these gave the CPU's numbers (emulated): {names}."
