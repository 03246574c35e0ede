"""A torch that is already there to build extensions against: the user's own, or another stack's."""

import os
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rocforge import _home
from rocforge._checks.python import find_sites
from rocforge._checks.record import Check
from rocforge._checks.torch_install import Torch, read_torch
from rocforge._errors import InputError
from rocforge._gpus import processor
from rocforge._plan.request import Request
from rocforge._sdk import Sdk
from rocforge._stack import Stack, find_stack
from rocforge._text import version_tuple


@dataclass(frozen=True)
class OwnTorch:
    """The torch in the user's Python environment, or in their image. It is only read."""

    torch: Torch
    python: str


def made_by_clang(torch: Path) -> bool:
    """An extension takes the same compiler, so that both use one OpenMP runtime and one ABI."""
    try:
        with (torch / "lib/libc10.so").open("rb") as file:
            comment = ELFFile(file).get_section_by_name(".comment")
            return comment is not None and b"clang version" in comment.data()
    except (OSError, ELFError):
        return False


def active_python() -> str | None:
    """That of the active virtual or conda environment, unless it is one of rocforge's stacks."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return f"{prefix}/bin/python" if prefix and not Path(prefix).is_relative_to(_home.home()) else None


def own_torch(request: Request) -> OwnTorch | None:
    if env := request.container:
        inside = env.record.inside if env.ready else None
        if inside and request.python and Path(inside.python).parent != Path(request.python).parent:
            return None
        torch = read_torch(Path(inside.torch), env.files) if inside and inside.torch else None
        return OwnTorch(torch, inside.python) if inside and torch else None
    if not (python := request.python or active_python()):
        return None
    try:
        sites = find_sites(python, os.environ)
    except InputError:
        return None  # It may run in the Debian root alone. If not, the env's probe says so.
    torch = read_torch(Path(sites.torch).parent) if sites.torch else None
    return OwnTorch(torch, sites.executable) if torch else None


def lending_stack(request: Request) -> Stack | None:
    if not request.torch:
        return None
    if "torch" not in (stack := find_stack(request.torch)).members:
        raise InputError(f"The stack {stack.name} has no torch.", "`rocforge status` lists what each has.")
    return stack


def wrong_kind(own: OwnTorch) -> Check:
    fix = "Install a ROCm torch there, name a stack's with --torch, or add `torch` to the packages to build."
    return Check("torch-kind", "fail", f"An extension for AMD cannot be built against {own.torch}.", fix)


def own_torch_checks(own: OwnTorch, sdk: Sdk | None, rocm: str, targets: list[str]) -> list[Check]:
    checks = []
    wanted, have = version_tuple(own.torch.hip)[:2], version_tuple(sdk.hip_version if sdk else rocm)[:2]
    if have and wanted != have:
        summary = f"{own.torch} is not for the HIP {'.'.join(map(str, have))} that would compile for it."
        fix = "Name the matching ROCm with --rocm, or use a torch for this one."
        # The runtime's soname, and with it the ABI, follows the first number.
        checks.append(Check("torch-hip", "warn" if wanted[:1] == have[:1] else "fail", summary, fix))
    code = own.torch.code(names := set(map(processor, targets)))
    if code is not None and (lacking := sorted(names - code)):
        summary = f"{own.torch} has no code for {', '.join(lacking)}, so it will not run there."
        checks.append(Check("torch-targets", "warn", summary, "Add `torch` to the packages to build."))
    return checks


def lender_checks(lender: Stack, stack: Stack) -> list[Check]:
    if stack.python and (lender.env, lender.python, lender.rocm) != (stack.env, stack.python, stack.rocm):
        raise InputError(
            f"The torch of {lender.name} is for the {lender.env} env with {lender.rocm} and {lender.python}.",
            "Give the --env, --rocm and --python that it was built with.",
        )
    if lacking := sorted(set(stack.route.build_targets).difference(lender.route.build_targets)):
        summary = f"The torch of {lender.name} has no code for {', '.join(lacking)}."
        return [
            Check("torch-targets", "warn", summary, "What is built now will, but needs a torch that has too.")
        ]
    return []
