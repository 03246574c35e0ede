"""The Python under test, and running the scripts in ``probes`` with it."""

import io
import os
import re
import shutil
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rocforge import _process
from rocforge._env import Env, HostEnv
from rocforge._errors import InputError
from rocforge._explain import Finding, explain
from rocforge._stack import Stack, find_stack
from rocforge._stack.running import enter, stack_variables
from rocforge._verify.events import Event, Start, read_events

SCRIPTS = "rocforge_probes"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
_SIGNALS = {number.value: number for number in signal.Signals}


@dataclass(frozen=True)
class Run:
    code: int
    output: str
    seconds: float
    events: list[Event]

    @property
    def doing(self) -> str:
        """The last thing that was started."""
        return next((event.name for event in reversed(self.events) if isinstance(event, Start)), "")


@dataclass(frozen=True)
class Target:
    env: Env
    python: Path
    variables: Mapping[str, str]
    stack: Stack | None
    scratch: Path
    gpu: str = ""

    def explain(self, output: str) -> list[Finding]:
        """Some causes depend on the GPU or an override, which a program's output seldom names."""
        # The rules know a target in the way that rocminfo prints it.
        facts = [self.gpu, *(f"Name: {target}" for target in re.findall(r"gfx\w+", self.gpu))]
        facts += [f"{_OVERRIDE}={self.variables[_OVERRIDE]}"] if _OVERRIDE in self.variables else []
        text = "\n".join([output.replace("\0", ""), *facts])
        try:
            return explain(io.BytesIO(text.encode(errors="replace"))).findings if output.strip() else []
        except InputError:  # What a dying process prints need not look like a log.
            return []

    def run(
        self,
        argv: _process.Argv,
        *,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> Run:
        """Run with the user's variables, as their own program would, but away from their files."""
        events, cwd, started = self.scratch / "events", cwd or self.scratch, time.monotonic()
        events.write_bytes(b"")
        whole = {**self.variables, **(variables or {})} | {"ROCFORGE_EVENTS": str(events)}
        result = self.env.execute(argv, cwd, whole, on_line, timeout)
        return Run(result.code, result.output, time.monotonic() - started, read_events(events))


def open_target(name: str | None, python: Path | str | None, scratch: Path) -> Target:
    if python is None:
        stack = find_stack(name)
        env, executable = enter(stack), stack.folder / "venv/bin/python"
        variables = stack_variables(stack, os.environ)
    else:
        stack, env, executable = None, HostEnv(), _interpreter(python)
        variables = os.environ | {"PATH": in_front(executable.parent, os.environ.get("PATH", os.defpath))}
    # A copy, since rocforge itself may be installed where the env cannot see it.
    shutil.copytree(
        Path(__file__).parent / "probes",
        scratch / "scripts" / SCRIPTS,
        ignore=shutil.ignore_patterns("__pycache__"),
        copy_function=shutil.copyfile,
    )
    own_path = [os.path.abspath(part) for part in variables.get("PYTHONPATH", "").split(":") if part]
    variables |= {
        "PYTHONPATH": ":".join([str(scratch / "scripts"), *own_path]),
        "PYTHONUNBUFFERED": "1",
        "TORCH_EXTENSIONS_DIR": str(scratch / "extensions"),
    }
    return Target(env, executable, variables, stack, scratch)


def _interpreter(python: Path | str) -> Path:
    """Links are not followed: a virtual environment's Python is one."""
    text = os.path.expanduser(python)
    if not (found := shutil.which(os.path.join(text, "bin/python") if os.path.isdir(text) else text)):
        raise InputError(
            f"{str(python)!r} is not a program.",
            "Give --python an interpreter, or the folder of a virtual environment.",
        )
    return Path(found).absolute()


def in_front(folder: Path, search_path: str) -> str:
    return f"{folder}:{search_path}"


def killed_by(code: int) -> signal.Signals | None:
    """A sandbox or a shell reports a signal as 128 plus its number."""
    return _SIGNALS.get(-code if code < 0 else code - 128)


def ending(code: int) -> str:
    if number := killed_by(code):
        return f"{number.name} ({signal.strsignal(number)})"
    return f"exit code {code}"


def tail(output: str, lines: int = 60) -> str:
    return "\n".join(line[:1000] for line in output.strip().splitlines()[-lines:])
