"""The one way that rocforge starts programs: argument lists, streamed output, nothing left behind."""

import contextlib
import os
import select
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge._errors import RocforgeError

Argv = Sequence[str | Path]

NOT_STARTED = 127
TIMED_OUT = 124
_MAX_LINE = 1 << 20
_GRACE_SECONDS = 10

# Its input closes when rocforge dies, even by SIGKILL; it then stops the process group given as $0.
_WATCHDOG = 'read -r _; kill -s TERM -- "-$0"; kill -s CONT -- "-$0"'


@dataclass(frozen=True)
class Result:
    """An exit code with the end of the output, standard error included."""

    code: int
    output: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    def check(self, doing: str, fix: str = "") -> str:
        """The output of a command that had to succeed."""
        if not self.ok:
            tail = "\n".join(self.output.strip().splitlines()[-12:])
            raise RocforgeError(f"{doing} failed with exit code {self.code}:\n{tail}", fix)
        return self.output


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    timeout: float | None = None,
    keep_lines: int = 20_000,
) -> Result:
    """Run a program to its end, handing each line to ``on_line`` as it comes.

    ``variables`` is the whole environment. A program that cannot start gives ``NOT_STARTED``, and one
    that outlives ``timeout`` gives ``TIMED_OUT``; neither raises.
    """
    try:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        message = f"cannot start {argv[0]}: {error.strerror}"
        if on_line:
            on_line(message)
        return Result(NOT_STARTED, message)
    assert process.stdout is not None
    kept: deque[str] = deque(maxlen=keep_lines)
    with process, _supervised(process, timeout) as expired:
        while raw := process.stdout.readline(_MAX_LINE):
            line = raw.decode(errors="replace").rstrip("\r\n")
            kept.append(line)
            if on_line:
                on_line(line)
        process.wait()
    return Result(TIMED_OUT if expired.is_set() else process.returncode, "\n".join(kept))


@contextlib.contextmanager
def _supervised(process: subprocess.Popen[bytes], timeout: float | None) -> Iterator[threading.Event]:
    def send(number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)

    def expire() -> None:
        expired.set()
        send(signal.SIGKILL)

    expired = threading.Event()
    timer = threading.Timer(timeout or 0, expire)
    timer.daemon = True
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, str(process.pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            if timeout:
                timer.start()
            yield expired
        except BaseException:
            # SIGTERM first: ninja passes it on to its jobs, which have process groups of their own.
            send(signal.SIGTERM)
            _drain(process)
            send(signal.SIGKILL)
            raise
        finally:
            timer.cancel()
            watchdog.kill()


def _drain(process: subprocess.Popen[bytes]) -> None:
    """Give everything that shares the output a little time to end."""
    assert process.stdout is not None
    deadline = time.monotonic() + _GRACE_SECONDS
    while (left := deadline - time.monotonic()) > 0 and select.select([process.stdout], [], [], left)[0]:
        if not os.read(process.stdout.fileno(), 1 << 16):
            return
