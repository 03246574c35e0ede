"""What an environment's Python does when it starts, so that the GPU works there as it does in the stack."""

import shutil
from collections.abc import Collection
from functools import partial
from pathlib import Path

from rocforge._env import HostEnv
from rocforge._errors import InputError
from rocforge._install.contents import files_below
from rocforge._install.target import Target
from rocforge._install.transaction import Transaction
from rocforge._repairs import Repairs, refuse_or_warn
from rocforge._runtime import (
    IGNORED_KERNELS,
    IGNORED_OVERRIDE,
    KEEP_OVERRIDE,
    KERNELS,
    OVERRIDE,
    card_variables,
    code_targets,
    fitting_overrides,
    present_cards,
    route_repairs,
    route_unrepairable,
)
from rocforge._stack import Stack
from rocforge._stack.libraries import linked_libraries, needs_softmax_repair
from rocforge._store.marks import read_mark
from rocforge._triton import TRITON, triton_variables
from rocforge._wheels.softmax import has_old_softmax

# What `run` does, for a Python that has no rocforge.
_SETTINGS = f"""
def ignore(name, why):
    value = os.environ.pop(name)
    if sys.stderr:
        print("rocforge:", why % (name, value), file=sys.stderr)
insists = os.environ.get({KEEP_OVERRIDE!r}) == "1"
for name, value in list(os.environ.items()) if fitting and not insists else ():
    if name.startswith({OVERRIDE!r}) and value not in fitting.get(name, fitting[""]):
        ignore(name, {IGNORED_OVERRIDE!r})
insists = insists and {OVERRIDE!r} in os.environ
for name, value in variables.items():
    own, last = os.environ.get(name, value), os.path.basename(value)
    if name == {KERNELS!r} and own != value:
        ignore(name, {IGNORED_KERNELS!r})
    elif name.endswith("_APPEND") and value not in own:
        os.environ[name] = (value + " " + own).strip()
    elif name == "MIOPEN_CUSTOM_CACHE_DIR" and not own.endswith(last):
        os.environ[name] = os.path.join(own, last) if own else value
    if not (insists and name.startswith({OVERRIDE!r})):
        os.environ.setdefault(name, value)
"""
# Not at once, which would slow down every program there, and not when torch is merely looked for.
_PRELOAD = """
class BeforeTorch:
    busy = False
    def find_spec(self, name, path=None, target=None):
        if name != "torch" or self.busy:
            return None
        import importlib.util
        self.busy = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.busy = False
        if spec and spec.loader:
            execute = spec.loader.exec_module
            def load(module):
                import ctypes
                self.loaded = [ctypes.CDLL(each, os.RTLD_GLOBAL) for each in libraries]
                execute(module)
            spec.loader.exec_module = load
        return spec
sys.meta_path.insert(0, BeforeTorch())
"""


def stage_startup(
    change: Transaction, target: Target, stack: Stack, installing: Collection[str], *, portable: bool
) -> tuple[dict[str, str], list[Path]]:
    """Returns the variables, and the files to change: the staged ones, and those of an earlier install.

    ``portable`` wheels bring their own settings, and the repairs of ROCm's libraries.
    """
    start, folder = target.site / "rocforge-gpu.pth", target.prefix / "rocforge-repairs"
    repairs = _repairs(target, stack, installing, portable=portable)
    old = list(files_below(folder)) if read_mark(folder) and not folder.is_symlink() else []
    if repairs.folder:
        if not old and folder.exists():
            raise InputError(f"{folder} is in the way: rocforge did not make it.", "Move it away.")
        # A copy, so that `rocforge clean` cannot take it away.
        shutil.copytree(repairs.folder, change.staged(folder), symlinks=True)
    new = [folder / path.relative_to(change.staged(folder)) for path in files_below(change.staged(folder))]
    variables = (
        {} if portable else repairs.variables(folder) | card_variables(stack.route, present_cards(), {})
    )
    if TRITON in installing or target.packages.get(TRITON) == stack.provided.get(TRITON, ""):
        targets, rocm = code_targets(stack.route, present_cards()), Path(stack.rocm.rpartition(" ")[0])
        variables |= triton_variables(stack.torch, targets, HostEnv().files, rocm)
    # The loader has read these before Python starts.
    variables = {name: value for name, value in variables.items() if not name.startswith("LD_")}
    fitting = {} if portable else fitting_overrides(stack.route, present_cards())
    if variables or fitting or repairs.folder:
        given = f"dict(os=os, sys=sys, variables={variables!a}, fitting={fitting!a})"
        line = f"import os, sys; exec({_SETTINGS!a}, {given})"
        if libraries := list(map(str, repairs.preload(folder))):
            line += f"; exec({_PRELOAD!a}, dict(os=os, sys=sys, libraries={libraries!a}))"
        change.staged(start).write_text(f"{line}\n", "ascii")
    return variables, [start, *old, *new]


def _repairs(target: Target, stack: Stack, installing: Collection[str], *, portable: bool) -> Repairs:
    """For the ROCm that this environment will load: the host's, unless portable wheels bring the stack's."""
    rocm: Path | None = Path(stack.rocm.rpartition(" ")[0])
    if "torch" not in installing and target.python.torch:
        torch = Path(target.python.torch).parent
        if (torch / "lib/rocblas").exists() or any(torch.parent.glob("_rocm_sdk_*")):
            rocm = None
    member = (
        stack.members.get(stack.own_rocblas) if stack.own_rocblas in {*installing, *target.packages} else None
    )
    rocblas = stack.installed(member) if member else None
    env, cards = stack.open_env() if portable else HostEnv(), present_cards()
    linked = partial(linked_libraries, stack, installing)
    refuse_or_warn(route_unrepairable(env, stack.route, cards, linked, rocm=rocm, own_rocblas=bool(rocblas)))
    if "torch" in installing:
        old_softmax = needs_softmax_repair(stack)
    else:  # The one that stays need not be the stack's.
        old_softmax = has_old_softmax(target.site, target.packages.get("torch", ""))
    if portable:
        rocm = rocblas = None
    return route_repairs(env, stack.route, cards, rocm=rocm, rocblas=rocblas, old_softmax=old_softmax)
