"""What a stack is made of, as stored in its ``stack.json``."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from rocforge import _home, _store
from rocforge._env import Env, open_env
from rocforge._errors import InputError, RocforgeError
from rocforge._files import fingerprint, read_json
from rocforge._gpus import Route, processor
from rocforge._sdk import Sdk
from rocforge._text import nearest
from rocforge._triton import triton_pin
from rocforge._wheels.manifest import Dependency, Member

TORCH = "torch"
PORTABLE = "portable"
"""In place of the prefix of a stack's ROCm."""
_NAME = r"\A[A-Za-z0-9][A-Za-z0-9._+-]{0,99}\Z"
_MAX_NAME = 60


class SetAside(msgspec.Struct, frozen=True):
    """A wheel that does not fit the stack's present torch. It comes back with one that it fits."""

    member: Member
    torch_abi: str
    """Of the torch that it was built against. Empty if only the release matters, or is known."""


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    name: Annotated[str, msgspec.Meta(pattern=_NAME)]
    env: Annotated[str, msgspec.Meta(pattern=_NAME)]
    python: str
    rocm: str
    route: Route
    outside: str = ""
    """The user's site-packages, if the stack's wheels were built against the torch there."""
    outside_torch: str = ""
    variables: dict[str, str] = {}
    members: dict[str, Member] = {}
    set_aside: dict[str, SetAside] = {}
    built: str = ""

    @property
    def folder(self) -> Path:
        return _home.folder("stack", self.name)

    @property
    def portable(self) -> bool:
        """Its wheels bring their own ROCm, with the settings and repairs."""
        return self.rocm.startswith(f"{PORTABLE} ")

    @property
    def portable_site(self) -> Path | None:
        """Portable wheels find each other's libraries by relative paths, so they share one folder."""
        digest = fingerprint(sorted(member.sha256 for member in self.members.values()))
        return self.folder / f"packages/site-{digest}" if self.portable else None

    @property
    def sites(self) -> list[Path]:
        """The folders that put its wheels on Python's path."""
        return [site] if (site := self.portable_site) else list(map(self.installed, self.members.values()))

    @property
    def torch(self) -> str:
        """The version of its torch, if it has one."""
        return self.members[TORCH].version if TORCH in self.members else self.outside_torch

    @property
    def torch_python(self) -> str:
        """The Python version of its own torch, by the wheel's tag."""
        return f"3.{tag[1]}" if (tag := re.search(r"-cp3(\d+)-", self.members[TORCH].file)) else ""

    @property
    def own_rocblas(self) -> str:
        """The name of the member that takes the place of the installed rocBLAS, if there is one."""
        return next((name for name, member in self.members.items() if member.decides_targets), "")

    @property
    def dependencies(self) -> dict[str, Dependency]:
        return {
            name: Dependency(each, self.wheel(each), self.installed(each))
            for name, each in self.members.items()
        }

    @property
    def provided(self) -> dict[str, str]:
        """The versions of the packages that must not come from an index."""
        return ({TORCH: self.torch} if self.torch else {}) | {n: m.version for n, m in self.members.items()}

    @property
    def pins(self) -> dict[str, str]:
        """The only versions that pip may install there."""
        return triton_pin(self.torch, Path(self.outside) if self.outside else None) | self.provided

    def open_env(self) -> Env:
        """With the packages that were added to this stack."""
        return open_env(self.env, self.folder)

    def installed(self, member: Member) -> Path:
        return self.folder / "packages" / member.sha256[:16]

    def wheel(self, member: Member) -> Path:
        return self.folder / "wheels" / member.sha256[:16] / member.file

    def quick_warning(self) -> str:
        """Nothing unless one of its wheels was built with --quick."""
        slow = {name: member.optimised_by for name, member in self.members.items() if member.optimised_by}
        if not slow:
            return ""
        commands = "; ".join(dict.fromkeys(slow.values()))
        return f"{', '.join(slow)}: built with --quick, and so slow. For real work: {commands}"


def rocm_label(sdk: Sdk) -> str:
    return f"{sdk.prefix} {sdk.release}"


def check_name(name: str) -> str:
    if not re.match(_NAME, name):
        raise InputError(f"{name!r} cannot be a stack's name.", "Use up to 100 letters, digits and . _ + -")
    return name


def load_stack(name: str | None) -> Stack | None:
    if not name or not (path := _home.folder("stack", check_name(name)) / "stack.json").exists():
        return None
    fix = "Delete that file and build again: finished builds and what you installed there are kept."
    stack = replace(read_json(path, Stack, fix), name=name)
    if unmarked := stack.members.get("rocblas"):  # Version 0.1 knew it by this name alone.
        stack.members["rocblas"] = replace(unmarked, decides_targets=True)
    return stack


def all_stacks() -> list[Stack]:
    """The last built comes last."""
    stacks = (load_stack(name) for name in _store.names("stack") if re.match(_NAME, name))
    return sorted(filter(None, stacks), key=lambda stack: stack.built)


def stack_with_rocblas(env: str, sdk: Sdk, targets: Sequence[str], name: str | None = None) -> Stack | None:
    """One that has a rocBLAS for this ROCm and all of these GPUs, where the installed one has not.

    If there is a stack of that ``name``, no other is considered: it keeps its route.
    """
    if (asked := set(map(processor, targets))).issubset(sdk.rocblas or ()):
        return None
    for stack in [named] if (named := load_stack(name)) else reversed(all_stacks()):
        same = (stack.env, stack.rocm) == (env, rocm_label(sdk))
        if same and stack.own_rocblas and asked.issubset(map(processor, stack.route.build_targets)):
            return stack
    return None


def find_stack(name: str | None) -> Stack:
    """The stack of that name, or else the last one built."""
    if stack := load_stack(name):
        return stack
    if name:
        raise InputError(f"There is no stack called {name}.", nearest(name, _store.names("stack")))
    if not (stacks := all_stacks()):
        raise RocforgeError("Nothing has been built yet.", "Start with `rocforge build torch --gpu GPU`.")
    return stacks[-1]


def stack_with_torch(name: str) -> Stack:
    if TORCH not in (stack := find_stack(name)).members:
        raise InputError(f"The stack {name} has no torch.", "`rocforge status` lists what each has.")
    if stack.portable:
        raise InputError(
            f"The torch in the stack {name} is a portable one, which has no compiler to go with it.",
            "Add published wheels with `rocforge get`. To compile against a torch, build that torch too.",
        )
    return stack


def choose_stack(new: Stack) -> Stack:
    """The stack of its name, or else of its targets. Wheels for different set-ups never share one."""
    base = "-".join(sorted(map(target_label, new.route.targets)))
    base = base if len(base) <= _MAX_NAME else f"{len(new.route.targets)}gpus-{fingerprint(base)[:6]}"
    names = [new.name] if new.name else [base, f"{base}-{new.env}", f"{base}-{fingerprint(_setup(new))[:6]}"]
    # One that was given a suffix is found again also after the others are gone.
    stacks = {name: load_stack(name) for name in names}
    for old in filter(None, stacks.values()):
        if _setup(old) == _setup(new) or (old.env == new.env and not new.python):
            return replace(old, route=new.route, outside_torch=new.outside_torch)
    if free := [name for name, old in stacks.items() if not old]:
        return replace(new, name=free[0])
    there, here = (", ".join(filter(None, _setup(each))) for each in (old, new))
    fix = f"Give another --name, or remove that stack with `rocforge clean {old.name}`."
    raise InputError(f"The stack {old.name} is for {there}, and this build is for {here}.", fix)


def target_label(target: str) -> str:
    """``gfx90a:xnack-`` in the letters that a version or a name may have."""
    name, *features = target.split(":")
    return ".".join([name.replace("-", "."), *(f[:-1] + ("on" if f[-1] == "+" else "off") for f in features)])


def _setup(stack: Stack) -> list[str]:
    return [*sorted(stack.route.build_targets), stack.env, stack.rocm, stack.python, stack.outside]
