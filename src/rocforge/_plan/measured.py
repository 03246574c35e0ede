"""How long builds have taken on this machine, for the estimates of later plans."""

from pathlib import Path
from typing import Literal

import msgspec

from rocforge import _home
from rocforge._errors import InputError
from rocforge._files import fingerprint, read_json, write_json
from rocforge._plan.job import Job
from rocforge._plan.request import Request


class _Measured(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    core_minutes: float


def measured_folder(job: Job, request: Request) -> Path:
    """It also has the launcher's record of each large file's memory."""
    kind = fingerprint(job.copy.name, request.quick, request.lean, request.accel)[:8]
    return _home.folder("cache", "measured") / f"{job.name}-{kind}"


def remember(job: Job, request: Request, targets: int, core_minutes: float) -> None:
    write_json(measured_folder(job, request) / f"{targets}.json", _Measured(core_minutes=core_minutes))


def recall(job: Job, request: Request, targets: int) -> float | None:
    try:
        return read_json(measured_folder(job, request) / f"{targets}.json", _Measured, "").core_minutes
    except InputError:
        return None
