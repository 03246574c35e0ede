"""Running the user's command in a stack."""

import logging
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from rocforge import _process
from rocforge._emulate import VirtualCard, open_card
from rocforge._env import Env, HostEnv
from rocforge._errors import InputError, RocforgeError
from rocforge._gpus import processor
from rocforge._repairs import Repairs, refuse_or_warn
from rocforge._runtime import (
    Cards,
    code_targets,
    present_cards,
    route_repairs,
    route_unrepairable,
    runtime_variables,
    virtual_card_variables,
    without_unfit_overrides,
)
from rocforge._stack.assembly import activate, require_whole
from rocforge._stack.libraries import linked_libraries, needs_softmax_repair
from rocforge._stack.on_host import HostFolder, host_variables, prepare_host_folder, users_variables
from rocforge._stack.rebuilds import replaced_torch
from rocforge._stack.record import Stack, find_stack
from rocforge._venv import Venv

logger = logging.getLogger(__name__)


def run(
    command: Sequence[str | Path],
    *,
    name: str | None = None,
    emulate: str | None = None,
    in_root: bool = False,
    replace: bool = False,
) -> int:
    """Run a command in a stack, by default the last one built, and return its exit code.

    With ``emulate``, any name of a GPU, the command sees a virtual card of that kind and no real one.
    With ``in_root``, a stack from the Debian root has that root's /usr and /etc in place of the host's.
    With ``replace`` this process may become the command, and then does not return.
    """
    if isinstance(command, str) or not command:
        raise InputError("There is no command to run.", "Give one, as in `rocforge run -- python train.py`.")
    stack = find_stack(name)
    env = enter(stack)
    card = None if emulate is None else open_card(emulate, env, stack.portable_site)
    if warning := stack.quick_warning():
        logger.warning("%s", warning)
    if card:
        _announce(stack, card)
    variables = stack_variables(stack, os.environ, card=card)
    if not in_root:
        env, variables = place_to_run(stack, env, variables, str(command[0]))
    return env.take_over(command, variables, replace=replace)


def place_to_run(
    stack: Stack, env: Env, variables: dict[str, str], program: str = "python"
) -> tuple[Env, dict[str, str]]:
    """The host wherever it can run ``program``, with the variables for there. Otherwise as given."""
    if not (folder := _host_folder(stack, env)):
        return env, variables
    outside = host_variables(folder, variables, users_variables(os.environ))
    if folder.needs_root(program, outside["PATH"]):
        return env, variables
    # The virtual card is loaded into every program, and was compiled against the root's glibc.
    if "ROCFORGE_CARD_LIBRARY" in outside and not _process.run(["/bin/sh", "-c", ":"], variables=outside).ok:
        return env, variables
    return HostEnv(), outside


def _host_folder(stack: Stack, env: Env) -> HostFolder | None:
    return prepare_host_folder(stack, env, Venv(env, stack.folder / "venv", logger.debug).site.parent.name)


def _announce(stack: Stack, card: VirtualCard) -> None:
    logger.info("Running on a %s. Its code is emulated on the CPU, which is slow.", card.name)
    (code,) = code_targets(stack.route, [(card.node, card.target)])
    if code not in map(processor, stack.route.build_targets):
        logger.warning(
            "The stack %s was built for %s, so its GPU code will fail here as on a real %s. "
            "Choose another stack with --name, or build with --gpu %s.",
            stack.name,
            ", ".join(stack.route.targets),
            card.target,
            card.target,
        )


def ready_env(stack: Stack) -> Env:
    env = stack.open_env()
    if not env.ready:
        raise RocforgeError(
            f"The stack {stack.name} needs its build environment ({env.name}), which is gone.",
            "Build it again.",
        )
    return env


def enter(stack: Stack) -> Env:
    """The stack's env, once it is known to be usable."""
    require_whole(stack, env := ready_env(stack))
    if change := replaced_torch(stack):
        raise RocforgeError(change, f"Build them again, or install torch {stack.outside_torch} there again.")
    activate(stack, Venv(env, stack.folder / "venv", logger.debug))
    _host_folder(stack, env)  # The stack's Python starts from there, also inside the root.
    return env


def stack_variables(
    stack: Stack,
    outside: Mapping[str, str],
    *,
    cards: Cards | None = None,
    card: VirtualCard | None = None,
    log: Path | None = None,
) -> dict[str, str]:
    """The user's own environment, with the stack in front. The options are those of ``runtime_variables``."""
    variables = users_variables(outside)
    venv, constraints = stack.folder / "venv", str(stack.folder / "constraints.txt")
    scripts = [site / "bin" for site in stack.sites]
    path = [venv / "bin", *filter(Path.exists, scripts), stack.folder / "rocm/bin"]
    variables |= stack.variables | {
        "PATH": ":".join([*map(str, path), variables["PATH"]]),
        "VIRTUAL_ENV": str(venv),
        "ROCFORGE_STACK": stack.name,
        "PYTORCH_ROCM_ARCH": ";".join(stack.route.build_targets),
    }
    for name in ("PIP_CONSTRAINT", "UV_CONSTRAINT"):
        variables[name] = " ".join(dict.fromkeys([*outside.get(name, "").split(), constraints]))
    if not stack.open_env().is_users_system and (libraries := variables.get("LD_LIBRARY_PATH")):
        # The host's ROCm must not get in front of the root's.
        variables["LD_LIBRARY_PATH"] = ":".join(part for part in libraries.split(":") if "rocm" not in part)
    seen = [(card.node, card.target)] if card else present_cards() if cards is None else cards
    if stack.portable:
        variables = without_unfit_overrides(stack.route, seen, variables)
        return virtual_card_variables(card, variables, log, stack.sites[0].name[-16:]) if card else variables
    _require_repairable(stack, seen)
    return runtime_variables(
        stack.open_env(),
        stack.route,
        variables,
        rocm=_rocm(stack),
        rocblas=_own_rocblas(stack),
        torch="" if stack.outside else stack.torch,
        old_softmax=needs_softmax_repair(stack),
        cards=seen,
        card=card,
        log=log,
    )


def stack_repairs(stack: Stack, cards: Cards = ()) -> Repairs:
    """For these cards, by default for every GPU that the stack was built for."""
    _require_repairable(stack, cards)
    return route_repairs(
        stack.open_env(),
        stack.route,
        cards,
        rocm=_rocm(stack),
        rocblas=_own_rocblas(stack),
        old_softmax=needs_softmax_repair(stack),
    )


def _require_repairable(stack: Stack, cards: Cards) -> None:
    env, own, linked = (
        stack.open_env(),
        bool(stack.own_rocblas),
        partial(linked_libraries, stack, stack.provided),
    )
    refuse_or_warn(route_unrepairable(env, stack.route, cards, linked, rocm=_rocm(stack), own_rocblas=own))


def _rocm(stack: Stack) -> Path | None:
    """The prefix of the ROCm whose libraries its programs load. An official torch brings its own."""
    if stack.outside and stack.open_env().files.glob(stack.outside, "torch/lib/rocblas", "_rocm_sdk_*"):
        return None
    return Path(stack.rocm.rpartition(" ")[0])


def _own_rocblas(stack: Stack) -> Path | None:
    return stack.installed(member) if (member := stack.members.get(stack.own_rocblas)) else None
