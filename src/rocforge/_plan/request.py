"""What the user asks for, checked and put in one form."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from rocforge import _home
from rocforge._env.container import ContainerEnv, check_image
from rocforge._errors import InputError
from rocforge._gpus import parse_gpus
from rocforge._machine import Machine, read_machine
from rocforge._sources import Source, check_patch, looks_like_source, parse_source
from rocforge._sources.source import redact
from rocforge._stack import check_name
from rocforge._text import nearest, parse_size

CONTAINER = "container:"
_ENVS = ("auto", "host", "debian", f"{CONTAINER}IMAGE")
_MAX_JOBS = 1024


class Options(TypedDict, total=False):
    """The keywords of ``plan`` and ``build``. Each is the command's option of the same name."""

    gpus: str | Sequence[str]
    env: str
    source: str | Path | None
    python: str | Path | None
    rocm: str | Path | None
    mirror: str | None
    machine: str | Path | None
    """``--for``"""
    torch: str | None
    lean: bool
    quick: bool
    settings: Mapping[str, str]
    patches: Sequence[str | Path]
    jobs: int | None
    memory: str | int | None
    rebuild: bool
    fresh: bool
    accel: bool
    name: str | None


@dataclass(frozen=True, kw_only=True)
class Request:
    packages: list[str]
    targets: list[str]
    env: str
    source: Source | None
    python: str | None
    rocm: Path | None
    mirror: str | None
    machine: Machine | None
    machine_path: Path | None
    torch: str | None
    lean: bool
    quick: bool
    settings: dict[str, str]
    patches: list[Path]
    jobs: int | None
    memory: int | None
    rebuild: bool
    fresh: bool
    accel: bool
    name: str | None

    @property
    def container(self) -> ContainerEnv | None:
        image = self.env.removeprefix(CONTAINER)
        return ContainerEnv.from_image(image) if image != self.env else None

    def command(self, targets: Sequence[str], *, quick: bool) -> str:
        """A command that asks for the same from any folder, without any login that a URL held."""
        words = ["rocforge", "build"]
        words += [
            os.path.abspath(p) if looks_like_source(p) and os.path.exists(p) else p for p in self.packages
        ]
        valued: list[tuple[str, object]] = [
            ("gpu", ",".join(targets)),
            ("env", self.env != "auto" and self.env),
            ("name", self.name),
        ]
        valued += [("source", self.source and _spelling(self.source)), ("python", self.python)]
        valued += [("rocm", self.rocm and str(self.rocm)), ("mirror", self.mirror), ("torch", self.torch)]
        valued += [("for", self.machine_path)]
        valued += [("set", f"{name}={value}") for name, value in self.settings.items()]
        valued += [("patch", str(path)) for path in self.patches]
        words += [word for option, value in valued if value for word in (f"--{option}", str(value))]
        flags = {"--lean": self.lean, "--quick": quick, "--no-accel": not self.accel}
        return shlex.join(map(redact, [*words, *filter(flags.get, flags)]))


def parse_request(packages: str | Path | Sequence[str | Path], options: Options) -> Request:
    if unknown := set(options).difference(Options.__annotations__):
        raise TypeError(
            f"unexpected keyword {min(unknown)!r}. {nearest(min(unknown), Options.__annotations__)}"
        )
    names = [str(packages)] if isinstance(packages, str | Path) else list(dict.fromkeys(map(str, packages)))
    if not names:
        raise InputError("No package is named.", "Name one, as in `rocforge build torch`.")
    _home.require_plain_path(_home.home(), "ROCFORGE_HOME", "Set ROCFORGE_HOME to a plainer path.")
    gpus, source, memory, name = (options.get(key) for key in ("gpus", "source", "memory", "name"))
    patches = [Path(os.path.abspath(os.path.expanduser(path))) for path in options.get("patches", ())]
    for path in patches:
        check_patch(path)
    settings, jobs = _settings(options.get("settings", {})), options.get("jobs")
    if re.fullmatch("[0-9]{1,9}", settings.get("MAX_JOBS", "")):
        jobs = int(settings.pop("MAX_JOBS"))
    if jobs is not None and not 1 <= jobs <= _MAX_JOBS:
        raise InputError(f"--jobs is {jobs}.", f"Give a number from 1 to {_MAX_JOBS}, or leave it out.")
    record = options.get("machine")
    return Request(
        packages=names,
        targets=parse_gpus([gpus] if isinstance(gpus, str) else options.get("gpus", ())),
        env=_env(options),
        source=None if source is None else parse_source(str(source)),
        python=_python(options.get("python")),
        rocm=_rocm(options.get("rocm")),
        mirror=options.get("mirror"),
        machine=None if record is None else read_machine(record),
        machine_path=None if record is None else Path(os.path.abspath(os.path.expanduser(record))),
        torch=options.get("torch"),
        lean=options.get("lean", False),
        quick=options.get("quick", False),
        settings=settings,
        patches=patches,
        jobs=jobs,
        memory=parse_size(memory) if isinstance(memory, str) else options.get("memory"),  # type: ignore[arg-type]
        rebuild=options.get("rebuild", False) or options.get("fresh", False),
        fresh=options.get("fresh", False),
        accel=options.get("accel", True),
        name=None if name is None else check_name(str(name)),
    )


def _spelling(source: Source) -> str:
    return "debian" if source.kind == "debian" else source.describe()


def _env(options: Options) -> str:
    env = options.get("env", "auto")
    if env.startswith(CONTAINER):
        check_image(env.removeprefix(CONTAINER))
    elif env not in _ENVS:
        raise InputError(f"There is no env called {env!r}.", nearest(env, _ENVS))
    if options.get("rocm") and (env == "debian" or options.get("mirror")):
        raise InputError(
            "--rocm names an install on the host, and the debian env has its own.", "Give only one."
        )
    if options.get("mirror") and env not in ("auto", "debian"):
        raise InputError("--mirror is for the debian env.", "Leave out --mirror or --env.")
    return env


def _python(python: str | Path | None) -> str | None:
    if python is None:
        return None
    text = os.path.expanduser(python)
    if re.fullmatch(r"3\.\d+", text):
        return f"python{text}"
    if not text or text.startswith("-") or not text.isprintable():
        raise InputError(f"--python is {text!r}.", "Give an interpreter's path, or a version such as 3.12.")
    if os.path.isdir(text):
        text = shutil.which("python3", path=os.path.join(text, "bin")) or text
    return os.path.abspath(text) if "/" in text else text


def _rocm(rocm: str | Path | None) -> Path | None:
    if rocm is None:
        return None
    path = Path(os.path.realpath(os.path.expanduser(rocm)))
    _home.require_plain_path(path, "--rocm", "Move the install, or mount it, at a plainer path.")
    return path


def _settings(settings: Mapping[str, str]) -> dict[str, str]:
    for name, value in settings.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or not str(value).isprintable():
            raise InputError(f"{name}={value!r} cannot be a setting.", "Write it like --set USE_OPENCV=1.")
    return {name: str(value) for name, value in settings.items()}
