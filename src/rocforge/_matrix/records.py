"""A matrix's result, as ``--json`` gives it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

Status = Literal["planned", "built", "kept", "dropped", "failed", "skipped"]


class Cell(Struct, frozen=True, kw_only=True):
    """``torch`` is empty for a package that needs none, and ``python`` while the env's own is unknown."""

    package: str
    gpus: list[str]
    python: str
    torch: str
    status: Status = "planned"
    reason: str = ""
    wheel: Path | None = None
    log: Path | None = None
    worker: str = ""
    seconds: float = 0


class Matrix(Struct, frozen=True, kw_only=True):
    """``index`` is None after a dry run, and if there is no wheel."""

    cells: list[Cell]
    index: Path | None
