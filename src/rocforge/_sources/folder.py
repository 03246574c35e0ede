"""The user's own folder: which of its files are source, and copying those."""

import hashlib
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rocforge import _home
from rocforge._errors import InputError
from rocforge._files import sha256_file
from rocforge._sources import limits

_NEVER_SOURCE = frozenset(
    {".git", ".hg", ".svn", "wheelhouse", "__pycache__", ".cache", ".ccache", ".eggs", ".tox", ".nox"}
    | {".hypothesis", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
)
_CACHE_OR_ENVIRONMENT = frozenset({"CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"})
_BUILD_FOLDER = frozenset({"CMakeCache.txt", ".ninja_log"})
_OUTPUT = re.compile(r"(lib|temp|bdist)\.(linux|macosx|win).*|scripts-\d.*|.*\.(whl|egg|tar\.gz|o|so)")


class Entry(NamedTuple):
    name: str
    """The place in the copy."""
    path: str
    """Where its content is read."""
    status: os.stat_result
    link: str = ""


def folder_digest(root: Path, *, by_content: bool = False) -> str:
    digest = hashlib.sha256()
    for name, path, status, link in _Walk(root):
        if link:
            digest.update(os.fsencode(f"{name}\0{link}\0"))
        elif stat.S_ISREG(status.st_mode):
            version = sha256_file(Path(path)) if by_content else status.st_mtime_ns
            facts = f"{status.st_size} {version} {status.st_mode & 0o100}"
            digest.update(os.fsencode(f"{name}\0{facts}\0"))
    return digest.hexdigest()


def copy_folder(root: Path, dest: Path) -> None:
    """Copy the source files of ``root`` into ``dest``, which holds none of them yet."""
    for name, path, status, link in list(_Walk(root, dest)):
        copy = os.path.join(dest, name)
        if link:
            os.symlink(link, copy)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(copy)
        else:
            try:
                shutil.copyfile(path, copy)
            except (PermissionError, FileNotFoundError) as error:
                raise _unreadable(error) from None
            os.chmod(copy, limits.plain_mode(status.st_mode))


def _unreadable(error: OSError) -> InputError:
    return InputError(
        f"Cannot read {error.filename}: {error.strerror}.", "Make it readable, or move it out of the source."
    )


class _Walk:
    """The entries of a copy, sorted, parents first. No link among them leads back to the user's files."""

    def __init__(self, root: Path, *ours: Path) -> None:
        self._root = os.path.realpath(root)
        self._ours = {os.path.realpath(path) for path in (_home.home(), *ours)}
        self._budget = limits.Budget(root)

    def __iter__(self) -> Iterator[Entry]:
        try:
            yield from self._folder("", os.listdir(self._root), (self._root,))
        except OSError as error:
            raise _unreadable(error) from None

    def _folder(self, prefix: str, names: list[str], parents: tuple[str, ...]) -> Iterator[Entry]:
        for name in sorted(names):
            if name in _NEVER_SOURCE:
                continue
            path = f"{parents[-1]}/{name}"
            entry: Entry | None = Entry(prefix + name, path, os.lstat(path))
            if entry and stat.S_ISLNK(entry.status.st_mode):
                entry = self._link(entry, parents)
            if not entry:
                continue
            self._budget.add(entry.name, entry.status.st_size)
            if entry.link or stat.S_ISREG(entry.status.st_mode):
                yield entry
            elif stat.S_ISDIR(entry.status.st_mode) and (inside := self._source_names(entry)) is not None:
                yield entry
                yield from self._folder(f"{entry.name}/", inside, (*parents, entry.path))

    def _link(self, entry: Entry, parents: tuple[str, ...]) -> Entry | None:
        real = Path(os.path.realpath(entry.path))
        if real.is_relative_to(self._root):
            place = posixpath.dirname(f"{self._root}/{entry.name}")
            return entry._replace(link=os.path.relpath(real, place))
        if not os.path.exists(real) or any(Path(parent).is_relative_to(real) for parent in parents):
            return None
        return Entry(entry.name, str(real), real.stat())

    def _source_names(self, folder: Entry) -> list[str] | None:
        """What to copy from a folder, or None to leave the folder out."""
        if folder.path in self._ours:
            return None
        names = os.listdir(folder.path)
        if not _CACHE_OR_ENVIRONMENT.isdisjoint(names):
            return None
        if "/" in folder.name:
            return names
        if not _BUILD_FOLDER.isdisjoint(names) and "CMakeLists.txt" not in names:
            return None
        if folder.name.endswith(".egg-info") and not os.path.exists(f"{self._root}/PKG-INFO"):
            return None  # an unpacked sdist needs its own
        if folder.name in ("build", "dist"):
            outputs = {name for name in names if _OUTPUT.fullmatch(name)}
            if any(name.startswith("bdist.") for name in outputs):
                outputs.add("lib")
            # scikit-build-core gives each wheel tag a CMake folder of its own.
            outputs.update(name for name in names if os.path.exists(f"{folder.path}/{name}/CMakeCache.txt"))
            return [name for name in names if name not in outputs] or None
        return names
