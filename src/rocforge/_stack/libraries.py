"""What a stack's wheels load, as far as that decides their repairs."""

import contextlib
from collections.abc import Collection
from pathlib import Path

from rocforge._audit import quick
from rocforge._errors import InputError
from rocforge._stack.record import TORCH, Stack
from rocforge._wheels.softmax import has_old_softmax


def linked_libraries(stack: Stack, packages: Collection[str]) -> set[str]:
    """What these members link, such as ``miopen`` for libMIOpen.so.1. torch stands for all that it links."""
    members = [member for name, member in stack.members.items() if name in packages]
    if TORCH in packages or (stack.torch and any(TORCH in member.needs for member in members)):
        return {TORCH}
    names: list[str] = []
    for path in (path for member in members for path in stack.installed(member).rglob("*")):
        if path.is_file() and path.suffix not in (".py", ".pyc"):
            with contextlib.suppress(InputError):  # It is no binary.
                names += quick.needed(path)
    return {name.partition(".")[0].removeprefix("lib").lower() for name in names}


def needs_softmax_repair(stack: Stack) -> bool:
    if member := stack.members.get(TORCH):
        return has_old_softmax(stack.installed(member), member.version, member)
    return has_old_softmax(Path(stack.outside), stack.outside_torch)
