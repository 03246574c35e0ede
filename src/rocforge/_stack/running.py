"""Running the user's command in a stack."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocforge._env import Env, open_env
from rocforge._errors import InputError, RocforgeError
from rocforge._gpus import runtime_for
from rocforge._machine import observe
from rocforge._rootfs import Rootfs
from rocforge._stack.assembling import activate, require_whole
from rocforge._stack.record import ROCBLAS, Stack, find_stack
from rocforge._stack.venv import Venv

logger = logging.getLogger(__name__)

_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def run(command: Sequence[str | Path], *, name: str | None = None, replace: bool = False) -> int:
    """Run a command in a stack, by default the last one built, and return its exit code.

    With ``replace`` this process may become the command, and then does not return.
    """
    if isinstance(command, str) or not command:
        raise InputError("There is no command to run.", "Give one, as in `rocforge run -- python train.py`.")
    stack = find_stack(name)
    env = enter(stack)
    if warning := stack.quick_warning():
        logger.warning("%s", warning)
    return env.take_over(command, stack_variables(stack, os.environ), replace=replace)


def enter(stack: Stack) -> Env:
    """The stack's env, once it is known to be usable."""
    env = open_env(stack.env)
    if not env.ready:
        raise RocforgeError(
            f"The stack {stack.name} needs the env {env.name}, which is gone.", "Build it again."
        )
    require_whole(stack)
    activate(stack, Venv(env, stack.folder / "venv", logger.debug))
    return env


def stack_variables(stack: Stack, outside: Mapping[str, str]) -> dict[str, str]:
    """The user's own environment, with the stack in front."""
    variables = {name: value for name, value in outside.items() if name != "PYTHONHOME"}
    venv, constraints = stack.folder / "venv", str(stack.folder / "constraints.txt")
    scripts = [stack.installed(member) / "bin" for member in stack.members.values()]
    path = [venv / "bin", *filter(Path.exists, scripts), stack.folder / "rocm/bin"]
    variables |= stack.variables | {
        "PATH": ":".join([*map(str, path), outside.get("PATH", os.defpath)]),
        "VIRTUAL_ENV": str(venv),
        "ROCFORGE_STACK": stack.name,
        "PYTORCH_ROCM_ARCH": ";".join(stack.route.build_targets),
    }
    for name in ("PIP_CONSTRAINT", "UV_CONSTRAINT"):
        variables[name] = " ".join(dict.fromkeys([*outside.get(name, "").split(), constraints]))
    if stack.env != "host" and (libraries := variables.get("LD_LIBRARY_PATH")):
        # The host's ROCm must not get in front of the root's.
        variables["LD_LIBRARY_PATH"] = ":".join(part for part in libraries.split(":") if "rocm" not in part)
    if member := stack.members.get(ROCBLAS):
        folders = [str(stack.installed(member) / "rocblas.libs"), variables.get("LD_LIBRARY_PATH")]
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return variables | gpu_variables(stack, outside)


def gpu_variables(stack: Stack, outside: Mapping[str, str]) -> dict[str, str]:
    """The run-time settings for this machine's GPUs. One that the user has set wins, with a warning."""
    cards = [(card.node, card.target) for card in observe(Rootfs()).gpus]
    wanted = {setting.name: setting.value for setting in runtime_for(stack.route, cards)}
    if any(name in outside for name in _VISIBILITY):
        wanted.pop(_VISIBILITY[0], None)
    for name in {"HSA_OVERRIDE_GFX_VERSION", *wanted}.intersection(outside):
        if outside[name] != wanted.get(name):
            meant = f"{name}={wanted[name]}" if name in wanted else "no override"
            logger.warning("Your %s=%s is kept, but this stack is made for %s.", name, outside[name], meant)
    return {name: value for name, value in wanted.items() if name not in outside}
