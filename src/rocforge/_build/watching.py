"""Keeping the journal's time and memory figures current, so that they survive a kill."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from rocforge._journal import Journal, write_journal

_SAMPLE_SECONDS = 1
_SAVE_SECONDS = 10


@contextlib.contextmanager
def watching(build: Path, journal: Journal, step: str) -> Iterator[None]:
    stop, began, before = threading.Event(), time.monotonic(), journal.seconds.get(step, 0.0)

    def save() -> None:
        journal.seconds[step] = before + time.monotonic() - began
        # On a full disk the step itself will fail, with a better message.
        with contextlib.suppress(OSError):
            write_journal(build, journal)

    def watch() -> None:
        saved = began
        while not stop.wait(_SAMPLE_SECONDS):
            journal.peak_memory = _peak(journal.peak_memory)
            if time.monotonic() - saved >= _SAVE_SECONDS:
                save()
                saved = time.monotonic()

    journal.step, journal.progress = step, ""
    save()
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        save()


def _peak(before: int) -> int:
    """Of this process and all that it started. Pages that they share count once."""
    own = psutil.Process()
    processes = [own, *own.children(recursive=True)]

    def total(size: Callable[[psutil.Process], int]) -> int:
        found = 0
        for process in processes:
            with contextlib.suppress(psutil.Error):
                found += size(process)
        return found

    # The resident size is an upper bound, and much quicker to read.
    if total(lambda process: process.memory_info().rss) <= before:
        return before
    return max(before, total(lambda process: process.memory_full_info().pss))
