"""Starting programs and handling small files, with few imports."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable


class Runner:
    """``wait`` takes a process id and returns its wait status."""

    def __init__(self, wait: Callable[[int], int] = lambda pid: os.waitpid(pid, 0)[1]) -> None:
        self.wait = wait

    def __call__(self, argv: list[str], output: str = "", variables: dict[str, str] | None = None) -> int:
        """Run a program, with what it prints sent to ``output``. Negative means killed by that signal."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        actions = [(os.POSIX_SPAWN_OPEN, 2, output, flags, 0o644), (os.POSIX_SPAWN_DUP2, 2, 1)]
        environment = {**os.environ, **(variables or {})}
        status = self.wait(
            os.posix_spawnp(argv[0], argv, environment, file_actions=actions if output else [])
        )
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def write(path: str, text: str, mode: str = "w") -> None:
    with open(path, mode, encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def prerequisites(path: str) -> list[str]:
    """Those in a dependency file, still spelled for make."""
    return re.findall(r"(?:\\.|[^\s\\])+", read(path).replace("\\\n", " ").partition(": ")[2])
