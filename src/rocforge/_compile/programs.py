"""Starting programs and handling small files, with few imports."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator

from .admission import Ticket

# What a setuptools build tells the launcher: the files that other modules have too, and that its link strips.
SHARED = "ROCFORGE_SHARED_SOURCES"
STRIPPED = "ROCFORGE_STRIPPED"

KILLED = -9
# What GCC's and clang's drivers say when a program that they started got SIGKILL.
_KILLED_WORDS = (
    r"Killed signal terminated|internal compiler error: Killed|execute command: Killed|signal 9 \[Killed"
)


class Runner:
    """With a ticket, programs are kept within its memory."""

    def __init__(self, ticket: Ticket | None = None) -> None:
        self.ticket = ticket

    def __call__(self, argv: list[str], output: str = "", variables: dict[str, str] | None = None) -> int:
        """Run a program, with its messages sent to ``output``. Negative means killed by that signal.

        An empty one of ``variables`` is unset.
        """
        actions = [(os.POSIX_SPAWN_OPEN, 2, output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)]
        changes = variables or {}
        environment = {n: value for n, value in {**os.environ, **changes}.items() if changes.get(n) != ""}
        pid = os.posix_spawnp(argv[0], argv, environment, file_actions=actions if output else [])
        status = self.ticket.wait(pid) if self.ticket else os.waitpid(pid, 0)[1]
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def driver(self, argv: list[str], folder: str) -> int:
        """Like a call, but a driver whose compiler or linker was killed counts as killed itself."""
        if not (self.ticket and self.ticket.memory):
            return self(argv)
        code = self(argv, messages := os.path.join(folder, f"{os.getpid()}-{time.time_ns()}"))
        text = read(messages)
        remove(messages)
        if code > 0 and re.search(_KILLED_WORDS, text):
            return KILLED
        sys.stderr.buffer.write(text.encode(errors="surrogateescape"))
        return code

    @contextlib.contextmanager
    def resting(self, memory: int = 0) -> Iterator[None]:
        """Let another job have the core meanwhile. Afterwards, go on with at least that much memory."""
        if self.ticket:
            self.ticket.leave()
        try:
            yield
        finally:
            if self.ticket:
                self.ticket.enter(max(self.ticket.expected, memory))


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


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
    return re.findall(r"(?:[^\s\\]+|\\.)+", read(path).replace("\\\n", " ").partition(": ")[2])
