"""Where state lives, and the locks on it.

ROCFORGE_HOME holds one folder for each kind of thing: envs, sources, builds, stacks, tools and caches.
"""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import filelock
import platformdirs

from rocforge._errors import InputError, RocforgeError

logger = logging.getLogger(__name__)

Kind = Literal["env", "source", "build", "stack", "tool", "cache"]


def home() -> Path:
    chosen = os.environ.get("ROCFORGE_HOME")
    return (Path(chosen).expanduser() if chosen else platformdirs.user_data_path("rocforge")).resolve()


def folder(kind: Kind, name: str) -> Path:
    return home() / f"{kind}s" / name


def names(kind: Kind) -> list[str]:
    return sorted(path.name for path in (home() / f"{kind}s").glob("*") if path.is_dir())


def require_plain_path(path: Path, what: str, fix: str) -> None:
    """hipcc, FindHIP and pip's settings split paths at spaces or hand them to a shell."""
    if odd := re.search(r"[^\w./+@=-]", str(path)):
        raise InputError(f"{what} is {path}, and ROCm's build tools break on the {odd[0]!r} in it.", fix)


def _lock(kind: Kind, name: str) -> filelock.BaseFileLock:
    return filelock.FileLock(home() / "locks" / f"{kind}-{name}.lock")


@contextmanager
def locked(kind: Kind, name: str, *, wait: bool = True) -> Iterator[None]:
    """Hold a thing for this process. The kernel frees the lock if the process dies."""
    lock = _lock(kind, name)
    try:
        lock.acquire(timeout=0 if wait else 2)
    except filelock.Timeout:
        if not wait:
            raise RocforgeError(
                f"Another rocforge is using the {kind} {name}.", "Let it finish, or stop it, then try again."
            ) from None
        logger.info("Waiting for another rocforge that is using the %s %s", kind, name)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def in_use(kind: Kind, name: str) -> bool:
    lock = _lock(kind, name)
    if not os.path.exists(lock.lock_file):
        return False
    try:
        with lock.acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
