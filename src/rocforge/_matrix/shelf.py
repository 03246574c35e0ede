"""The output folder, and its record of which wheel was built for what."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import filelock
import msgspec

from rocforge._errors import InputError, RocforgeError
from rocforge._files import read_json, remove_tree, sha256_file, write_json
from rocforge._matrix.records import Cell
from rocforge._matrix.tasks import Task
from rocforge._publish.cells import RECORD, Row, headline
from rocforge._publish.indexing import require_ours
from rocforge._stack import Member


class _Entry(msgspec.Struct, frozen=True):
    key: str
    python: str
    member: Member


class _Record(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    wheels: list[_Entry] = []
    cells: list[Row] = []


class _Manifest(msgspec.Struct):
    toolchain: dict[str, str]


def _row(cell: Cell) -> Row:
    wheel = cell.wheel.name if cell.wheel else ""
    return Row(cell.package, cell.gpus, cell.python, cell.torch, cell.status, headline(cell.reason), wheel)


class Shelf:
    def __init__(self, out: str | Path) -> None:
        self.folder = Path(os.path.abspath(os.path.expanduser(out)))
        self.incoming = self.folder / ".incoming"
        nearest = next(path for path in (self.folder, *self.folder.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"--out is {self.folder}, but {nearest} is no folder.", "Name another.")
        require_ours(self.folder / "simple")
        self._record = self._read()
        self._current: dict[str, Member] = {}

    def _read(self) -> _Record:
        fix = "Delete that file; finished builds are found again in ROCFORGE_HOME."
        return read_json(path, _Record, fix) if (path := self.folder / RECORD).exists() else _Record()

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self.folder / ".matrix.lock").acquire(timeout=0)
        except filelock.Timeout:
            message = f"Another matrix is building into {self.folder}."
            raise RocforgeError(message, "Let it finish, or give another --out.") from None
        with lock:
            self._record = self._read()
            try:
                yield
            finally:
                remove_tree(self.incoming)

    def recall(self, task: Task) -> None:
        """Settles a cell whose wheel is here, unchanged."""
        for entry in self._record.wheels:
            wheel = self.folder / entry.member.file
            fits = entry.key == task.key and task.cell.python in ("", entry.python)
            if fits and wheel.is_file() and sha256_file(wheel) == entry.member.sha256:
                self._give(task, entry)
                task.settle("kept", task.cell.reason)
                return

    def put_wheel(self, task: Task, member: Member, files: Sequence[Path]) -> None:
        """A wheel that serves several Pythons comes once for each. The first one stays."""
        manifest = read_json(files[1], _Manifest, "Run the same command again.")
        if member.file not in self._current:
            for path in files:
                path.replace(self.folder / path.name)
        member = self._current.get(member.file, member)
        entry = _Entry(task.key, ".".join(manifest.toolchain["python"].split(".")[:2]), member)
        others = [
            each for each in self._record.wheels if each.member.file != member.file or each.member == member
        ]
        self._record.wheels = [each for each in others if each != entry] + [entry]
        write_json(self.folder / RECORD, self._record)
        self._log_path(task).unlink(missing_ok=True)
        self._give(task, entry)

    def put_log(self, task: Task, log: Path) -> Path:
        (path := self._log_path(task)).parent.mkdir(exist_ok=True)
        return log.replace(path)

    def put_table(self, tasks: Sequence[Task]) -> None:
        """The rows of other matrices stay for as long as their wheels do."""
        rows = [_row(task.cell) for task in tasks]
        ours = {(row.package, *row.gpus, row.python, row.torch) for row in rows}
        self._record.cells = rows + [
            row
            for row in self._record.cells
            if (row.package, *row.gpus, row.python, row.torch) not in ours
            and (self.folder / row.wheel).is_file()
        ]
        write_json(self.folder / RECORD, self._record)

    def _give(self, task: Task, entry: _Entry) -> None:
        task.member = self._current[entry.member.file] = entry.member
        wheel = self.folder / entry.member.file
        task.cell = msgspec.structs.replace(
            task.cell, python=entry.python, wheel=wheel, log=wheel.with_suffix(".log")
        )

    def _log_path(self, task: Task) -> Path:
        words = re.sub(r"[^\w.]+", "-", task.title)[:150]
        return self.folder / "failed" / f"{words}-{task.key[:6]}.log"
