"""Installing wheels with their other dependencies, while torch stays what it is."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name, parse_wheel_filename

from rocforge._checks.torch_install import read_torch
from rocforge._errors import InputError, RocforgeError
from rocforge._files import decode_text, read_json
from rocforge._install.contents import package_files, require_within
from rocforge._install.pins import with_constraint, with_pins
from rocforge._install.portable import converted, is_portable, needs_conversion, require_same_runtime
from rocforge._install.startup import stage_startup
from rocforge._install.target import (
    Target,
    cannot_load,
    open_target,
    require_glibc,
    require_python,
    run_outside,
)
from rocforge._install.transaction import Transaction, changing
from rocforge._recipes import all_recipes
from rocforge._stack import Stack, find_stack
from rocforge._stack.rebuilds import warn_of_rebuilds
from rocforge._text import nearest
from rocforge._triton import TRITON, triton_misfit, triton_pin
from rocforge._wheels.manifest import Member
from rocforge._wheels.metadata import wheel_modules, wheel_requirements

logger = logging.getLogger(__name__)

_NVIDIA = re.compile(r"nvidia-|cuda-|cupy-cuda|triton$")
_IMPORT = "import importlib, sys; [importlib.import_module(name) for name in sys.argv[1:]]"
_IMPORT_SECONDS = 600


class Installed(msgspec.Struct, frozen=True, kw_only=True):
    prefix: Path
    packages: dict[str, str]
    """The versions of all that is new or changed there."""
    variables: dict[str, str]
    """What Python now sets in that environment when it starts."""
    constraints: Path


def install(
    packages: str | Sequence[str],
    *,
    name: str | None = None,
    python: str | Path | None = None,
    protect: bool = True,
) -> Installed:
    """Install from a stack, by default the last one built, into ``python`` or the active environment.

    Torch changes only if it is among ``packages``. ``protect`` makes that environment's pip keep to them.
    """
    stack = find_stack(name)
    members = _choose(stack, [packages] if isinstance(packages, str) else packages)
    wheels = [stack.wheel(member) for member in members.values()]
    target = open_target(python)
    for wheel in wheels:
        require_python(target, wheel, stack.name)
    if "torch" not in members:
        _require_same_torch(stack, members, target)
    if portable := needs_conversion(stack, members, target):
        made = converted(stack, members, target)
        members, wheels = (
            {name: each for name, (each, _) in made.items()},
            [path for _, path in made.values()],
        )
    torch = members["torch"].version if "torch" in members else target.packages.get("torch", "")
    portable = portable or stack.portable or is_portable(torch)
    with changing(target.prefix) as change:
        # Again, now that no other install is at work there, or half done.
        target = open_target(target.python.path)
        for wheel in wheels:
            require_glibc(target, wheel, stack.name, by_tag=portable)
        require_same_runtime(members, target)
        pins = {package: member.version for package, member in members.items()}
        if "torch" not in members:
            _require_same_torch(stack, members, target)
            pins |= {"torch": target.packages["torch"]} if "torch" in target.packages else {}
        kept = target.prefix / "rocforge-constraints.txt"
        triton = triton_pin(torch) if "torch" in members else {}
        constraints, own = _stage_pins(change, kept, triton | pins, target, protect=protect)
        _stage_packages(change, target, wheels, pins, constraints)
        variables, startup = stage_startup(change, target, stack, members, portable=portable)
        changes = _package_changes(change, target) | {path.name: [path] for path in own}
        changes["The GPU's set-up"] = startup
        require_within([path for paths in changes.values() for path in paths], target.prefix, target.site)
        change.apply(changes)
        _require_import(target, stack, wheels, "torch" in pins)
    if warning := msgspec.structs.replace(stack, members=members).quick_warning():
        logger.warning("%s", warning)
    warn_of_rebuilds(stack, members)
    after = open_target(target.python.path).packages
    if triton and (misfit := triton_misfit(after.get(TRITON, ""), torch)):
        logger.warning("%s Run `pip install triton==%s` there, or uninstall it.", misfit, triton[TRITON])
    changed = {n: v for n, v in after.items() if n in members or target.packages.get(n) != v}
    return Installed(prefix=target.prefix, packages=changed, variables=variables, constraints=kept)


def _choose(stack: Stack, names: Sequence[str]) -> dict[str, Member]:
    """With the members that they import, torch aside."""
    recipes, chosen = all_recipes(), {}
    todo: list[str] = list(map(canonicalize_name, names))
    if not todo:
        raise InputError("No package is named.", nearest("", stack.members))
    while todo:
        name = todo.pop(0)
        if name in stack.members:
            chosen[name] = stack.members[name]
            todo += [other for other in chosen[name].needs if other != "torch" and other not in chosen]
        elif name in recipes and recipes[name].members:
            todo += map(canonicalize_name, recipes[name].members)
        else:
            advice = (
                f"{nearest(name, stack.members)} Build it first with `rocforge build`, "
                "or pick another stack with --name."
            )
            raise InputError(f"The stack {stack.name} has no {name}.", advice)
    return chosen


def _require_same_torch(stack: Stack, members: dict[str, Member], target: Target) -> None:
    if not any("torch" in member.needs for member in members.values()):
        return
    origin = target.python.torch
    torch = read_torch(Path(origin).parent) if origin else None
    releases = {member.torch.partition("+")[0] for member in members.values() if member.torch}
    if not torch or (releases and (not torch.hip or releases != {torch.version.partition("+")[0]})):
        add = "Add `torch` to the packages to install the stack's, or " if "torch" in stack.members else "Or "
        raise RocforgeError(
            f"These wheels are for torch {stack.torch}, and {target.prefix} has {torch or 'no torch'}.",
            "Use them through `rocforge run`. "
            f"{add}build against a ROCm torch in that environment with --python {target.python.path}",
        )


def _stage_pins(
    change: Transaction, kept: Path, pins: dict[str, str], target: Target, *, protect: bool
) -> tuple[list[str], list[Path]]:
    """Returns the constraints for this install, with the new pins in place of the old, and what it staged."""
    # URLs, since pip splits this setting at spaces.
    ours, config = kept.as_uri(), target.prefix / "pip.conf"
    configured, overriding = ([each for each in files if each != ours] for files in target.constraints())
    edits: dict[Path, Callable[[str], str]] = {kept: lambda text: with_pins(text, pins)}
    if protect and config.is_symlink():
        logger.warning(
            "%s is a link, so it is left alone, and pip may still replace torch there. Give pip: -c %s",
            config,
            kept,
        )
    elif protect:
        edits[config] = lambda text: with_constraint(text, ours, configured)
        if overriding and ours not in os.environ["PIP_CONSTRAINT"]:
            logger.warning(
                "Your PIP_CONSTRAINT overrides pip.conf, so pip may still replace torch. "
                "Add %s to that variable.",
                ours,
            )
    for path, edit in edits.items():
        (staged := change.staged(path)).parent.mkdir(parents=True, exist_ok=True)
        text = decode_text(path.read_bytes(), "surrogateescape") if path.exists() else ""
        staged.write_bytes(edit(text).encode(errors="surrogateescape"))
        if path.exists():
            shutil.copymode(path, staged)
            with contextlib.suppress(PermissionError):
                os.chown(staged, path.stat().st_uid, path.stat().st_gid)
    return [*(overriding or configured), change.staged(kept).as_uri()], list(edits)


class _Metadata(msgspec.Struct):
    name: str
    version: str


class _Download(msgspec.Struct):
    url: str
    vcs_info: dict[str, str] = {}
    subdirectory: str = ""


class _Chosen(msgspec.Struct):
    metadata: _Metadata
    download_info: _Download
    is_direct: bool = False

    @property
    def requirement(self) -> str:
        if not self.is_direct:
            return f"{self.metadata.name}=={self.metadata.version}"
        url, vcs, inside = msgspec.structs.astuple(self.download_info)
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url
        return f"{self.metadata.name} @ {url}" + (f"#subdirectory={inside}" if inside else "")


class _Report(msgspec.Struct):
    install: list[_Chosen]


def _stage_packages(
    change: Transaction, target: Target, wheels: list[Path], pins: dict[str, str], constraints: list[str]
) -> None:
    def pip(*arguments: str | Path) -> None:
        fix = (
            f"{target.prefix} is as it was. "
            "If a dependency needs another torch, install a version of it that accepts this one."
        )
        target.pip(*arguments, constraints=constraints).check("pip install", fix)

    # The wheels go along, so that pip also holds their demands on torch against the one that is there.
    report = change.folder / "report.json"
    pip("--dry-run", "--report", report, *wheels, *wheel_requirements(wheels, without=pins))
    chosen = {canonicalize_name(each.metadata.name): each for each in read_json(report, _Report, "").install}
    ours = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
    others = {name: each.requirement for name, each in chosen.items() if name not in ours}
    if unwanted := [name for name in others if name == "torch" or _NVIDIA.match(name)]:
        raise RocforgeError(
            f"A dependency would bring in {', '.join(unwanted)}. {target.prefix} is as it was.",
            "Install a version of that dependency that does not, then run the same command.",
        )
    pip("--root", change.root, "--ignore-installed", "--no-deps", "--no-user", *wheels, *others.values())


def _package_changes(change: Transaction, target: Target) -> dict[str, list[Path]]:
    """For each staged package, its files and those of the version that it replaces."""
    new = package_files(change.staged(target.site))
    old = package_files(target.site, only=new)
    return {
        name: [*old.get(name, ()), *(Path("/", path.relative_to(change.root)) for path in paths)]
        for name, paths in new.items()
    }


def _require_import(target: Target, stack: Stack, wheels: list[Path], has_torch: bool) -> None:
    modules = ["torch"] * has_torch + [module for wheel in wheels for module in wheel_modules(wheel)]
    result = run_outside([target.python.path, "-IB", "-c", _IMPORT, *modules], timeout=_IMPORT_SECONDS)
    if not result.ok:
        why = result.output.strip().rpartition("\n")[2] or f"exit code {result.code}"
        raise cannot_load("The new wheels", target, why, stack.name)
