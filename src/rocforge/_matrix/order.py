"""Which cell a free worker takes next."""

from collections.abc import Collection, Sequence
from typing import Protocol, TypeVar


class Work(Protocol):
    @property
    def lane(self) -> str: ...
    @property
    def folder(self) -> str: ...
    @property
    def is_torch(self) -> bool: ...


W = TypeVar("W", bound=Work)


def choose(ready: Sequence[W], own: Sequence[W], running: Collection[W], warm: Collection[str]) -> W:
    """``own`` is what this worker has built, and ``warm`` the folders whose host objects are in a cache."""
    lane, folders = own[-1].lane if own else None, {each.folder for each in own}
    warming = {each.folder for each in running}.difference(warm)

    def cost(work: W) -> tuple[bool, ...]:
        return (
            # Others will run out of work unless the long builds, which they wait for, start first.
            bool(running) and not work.is_torch,
            work.lane != lane,
            work.folder not in folders,
            work.folder in warming,
        )

    return min(ready, key=cost)
