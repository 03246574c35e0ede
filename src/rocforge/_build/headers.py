"""Precompiled headers of torch, which all extensions that are built against it share.

A package's build code must not be able to change what another package compiles. So its launcher can only ask.
The compiler then runs in a sandbox of its own, and the header is named after all that was asked.
"""

import contextlib
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock
import msgspec

from rocforge._build.context import BuildContext
from rocforge._compile import pch
from rocforge._env import Sandbox
from rocforge._files import remove_tree, write_atomic
from rocforge._plan.request import Request
from rocforge._process import stop_program_of
from rocforge._scratch import scratch_folder
from rocforge._sdk import make_view
from rocforge._store import Entry
from rocforge._text import MIB

_POLL_SECONDS = 0.1
_LARGEST_REQUEST = MIB
# Headers, and the launcher's notes on them.
_MADE_AGAIN = (".pch", ".known", ".macros", ".skipped")
_KEPT_BY_A_BUILD, _KEPT_IN_ALL = 900 * MIB, 3000 * MIB


class _Request(msgspec.Struct):
    flags: list[str]
    text: str
    content: str


@contextlib.contextmanager
def fresh_headers(request: Request) -> Iterator[Path | None]:
    """With --fresh, a folder for the headers that this command's packages share. It goes with the command."""
    _remove_abandoned(cache := Entry("cache", "headers"))
    if not (request.fresh and request.accel):
        yield None
        return
    # Not in TMPDIR, which may lie in memory.
    with scratch_folder(str(cache.claim())) as folder, filelock.FileLock(folder / "lock"):
        yield folder


def _remove_abandoned(cache: Entry) -> None:
    """After a power cut, say. A command locks its folder before it makes any in there."""
    for folder in cache.parts():
        with contextlib.suppress(OSError):  # It is in use, or has just gone.
            if (lock := folder / "lock").exists() and any(each.is_dir() for each in folder.iterdir()):
                with filelock.FileLock(lock, timeout=0):
                    remove_tree(folder)


@contextlib.contextmanager
def sharing_headers(context: BuildContext) -> Iterator[None]:
    """Answer the launcher's requests meanwhile."""
    if not (store := context.shared_headers):
        yield
        return
    make_view(context.env.files, context.sdk, store / context.view.name, synced=False)
    for name, site in context.foundation_links.items():
        with contextlib.suppress(FileExistsError):
            (store / name).symlink_to(site)
    ended, slots, taken = threading.Event(), threading.Semaphore(context.jobs), set[Path]()
    workers = list[threading.Thread]()

    def answer(path: Path) -> None:
        try:
            with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
                _make(context, store, _read(path))
        finally:
            with contextlib.suppress(OSError):
                path.unlink()
            taken.discard(path)
            slots.release()

    def listen(folder: Path) -> None:
        while not ended.wait(_POLL_SECONDS):
            for path in {folder / name for name in os.listdir(folder) if name.endswith(pch.REQUEST)} - taken:
                if slots.acquire(blocking=False):
                    taken.add(path)
                    (worker := threading.Thread(target=answer, args=(path,), daemon=True)).start()
                    workers[:] = [worker, *(each for each in workers if each.is_alive())]

    (listener := threading.Thread(target=listen, args=(context.launcher / "pch",), daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        listener.join()
        for worker in workers:  # None may go on writing to the store.
            while worker.is_alive():
                stop_program_of(worker.ident or 0)
                worker.join(_POLL_SECONDS)


def _read(path: Path) -> _Request:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return msgspec.json.decode(file.read(_LARGEST_REQUEST) if regular else b"", type=_Request)


def _make(context: BuildContext, store: Path, request: _Request) -> None:
    stem = store / pch.name_of(request.flags, request.text, request.content)
    if (header := stem.with_suffix(".pch")).exists():
        return
    write_atomic(source := stem.with_suffix(".h"), request.text)
    with tempfile.TemporaryDirectory(dir=store) as scratch:
        read = (store, context.sdk.prefix, *context.foundation_links.values())
        env = context.platform.confined(Sandbox(read, (Path(scratch),)))
        argv = [f"{context.sdk.llvm}/bin/clang", "-cc1", "-o", f"{scratch}/made", *request.flags, str(source)]
        if env.run(argv, variables=context.tuning).ok and not Path(scratch, "made").is_symlink():
            os.link(f"{scratch}/made", header)  # Never in place of one that another build is reading.


def trim_headers(context: BuildContext) -> None:
    """A build keeps its first ones, on which the others rest. Of the shared ones, the newest stay."""
    own = [path for path in context.launcher.glob("pch/*") if path.suffix in _MADE_AGAIN]
    _keep(own, _KEPT_BY_A_BUILD, newest=False)
    if store := context.shared_headers:
        _keep(list(store.parent.glob("*/*.pch")), _KEPT_IN_ALL, newest=True)


def _keep(headers: list[Path], room: int, *, newest: bool) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another build is doing the same.
        for path in sorted(headers, key=lambda path: path.lstat().st_mtime, reverse=newest):
            if (room := room - path.lstat().st_size) < 0:
                path.unlink()
