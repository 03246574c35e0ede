"""Reading a Linux file system that may be mounted somewhere other than ``/``."""

import fnmatch
import os
from dataclasses import dataclass, field
from pathlib import Path

_MAX_LINKS = 40
_MAX_TEXT = 32 << 20


@dataclass(frozen=True)
class Rootfs:
    """Takes and returns paths as a program inside sees them. Links never lead out of ``base``."""

    base: Path = Path("/")

    def resolve(self, path: Path | str) -> Path:
        """The path with every link followed."""
        # On strings: a build asks about thousands of files, and pathlib takes several times as long.
        base, done, links = str(self.base).rstrip("/"), "", 0
        todo = os.fspath(path).split("/")[::-1]
        while todo:
            if (part := todo.pop()) in ("", "."):
                continue
            step = done.rpartition("/")[0] if part == ".." else f"{done}/{part}"
            try:
                target = os.readlink(f"{base}{step or '/'}")
            except OSError:
                done = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                return Path("/dev/null/link-loop")
            if target.startswith("/"):
                done = ""
            todo += reversed(target.split("/"))
        return Path(done or "/")

    def outside(self, path: Path | str) -> Path:
        """Where this process can open the file."""
        if self.base == Path("/"):
            return Path("/", path)
        return self.base / str(self.resolve(path))[1:]

    def exists(self, path: Path | str) -> bool:
        return os.path.exists(self.outside(path))

    def read(self, path: Path | str) -> str:
        """The text of a regular file, or nothing if it cannot be read."""
        try:
            if not (real := self.outside(path)).is_file():
                return ""
            with real.open(errors="replace") as file:
                return file.read(_MAX_TEXT)
        except OSError:
            return ""

    def names(self, folder: Path | str) -> list[str]:
        try:
            return sorted(os.listdir(self.outside(folder)))
        except OSError:
            return []

    def glob(self, folder: Path | str, *patterns: str) -> list[Path]:
        """What exists under ``folder``, in the order of the patterns. ``*`` stays within one name."""
        found: list[Path] = []
        for pattern in patterns:
            level = [Path(folder)]
            for part in pattern.split("/"):
                wild = any(char in part for char in "*?[")
                level = [
                    parent / name
                    for parent in level
                    for name in (fnmatch.filter(self.names(parent), part) if wild else [part])
                ]
            found += filter(self.exists, level)
        return found

    def first(self, folder: Path | str, *patterns: str) -> Path | None:
        return next((path for pattern in patterns for path in self.glob(folder, pattern)), None)


@dataclass(frozen=True)
class StillTree(Rootfs):
    """For a tree that does not change meanwhile: follows the links to each folder once.

    sysfs and rocBLAS have thousands of files behind the same links.
    """

    _folders: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def outside(self, path: Path | str) -> Path:
        folder, name = os.path.split(path)
        if folder not in self._folders:
            self._folders[folder] = str(super().outside(folder))
        file = os.path.join(self._folders[folder], name)
        return super().outside(path) if name == ".." or os.path.islink(file) else Path(file)
