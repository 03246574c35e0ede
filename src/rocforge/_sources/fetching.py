"""One way in for every kind of source."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rocforge._errors import InputError
from rocforge._files import fingerprint, remove_tree, sha256_file
from rocforge._sources import submodules
from rocforge._sources.archive import extract_archive
from rocforge._sources.folder import copy_folder, folder_digest
from rocforge._sources.git import commit_of
from rocforge._sources.repository import Store, find_commit
from rocforge._sources.sdist import fetch_sdist
from rocforge._sources.source import Log, Source, check_git, git_dir, local_path


def peek(source: Source) -> Path | None:
    """A folder that shows the source now, with nothing fetched. It is the user's: only read it."""
    return Path(source.location) if source.kind == "folder" else None


def missing_tools(source: Source, patches: Sequence[Path] = ()) -> list[str]:
    """The host programs that this source and these patches need, and that are not installed."""
    folder = peek(source)
    has_submodules = folder and (folder / ".git").exists() and (folder / ".gitmodules").exists()
    needed = ["git"] if source.kind == "git" or patches or has_submodules else []
    if source.kind == "git" and not source.location.startswith(
        ("http://", "https://", "git://", "file://", "/")
    ):
        needed.append("ssh")
    return [tool for tool in needed if not shutil.which(tool)]


def source_state(source: Source, *, by_content: bool = False) -> str:
    """A digest that changes when the content does, as far as that can be known without the network."""
    path = Path(source.location)
    if source.kind == "archive":
        return _archive_hash(path)
    if source.kind == "folder":
        modules = submodules.recorded(path / ".git", path) if _head(path) else []
        return fingerprint(folder_digest(path, by_content=by_content), [module.commit for module in modules])
    commit = ""
    if source.kind == "git" and (repository := _local_repository(source)) and shutil.which("git"):
        check_git(source.location, source.ref)
        commit = commit_of(repository, source.ref or "HEAD")
    return fingerprint(source.kind, source.describe(), commit)


def fetch(source: Source, dest: Path, log: Log) -> dict[str, str]:
    """Make ``dest`` our own pristine copy, and return facts for the manifest.

    After a kill, call it again with the same ``dest``. Only one call may work on a ``dest`` at a time.
    """
    dest = dest.absolute()
    if source.kind == "folder":
        return _fetch_folder(Path(source.location), dest, log)
    if source.kind == "git":
        return _fetch_git(source, dest, log)
    if source.kind == "pypi":
        return fetch_sdist(source.location, source.ref, dest, log)
    if source.kind == "archive":
        log(f"Unpacking {source.location}")
        digest = _archive_hash(Path(source.location))
        extract_archive(Path(source.location), dest)
        submodules.refuse_empty(dest, source.location)
        return {"sha256": digest}
    raise ValueError(f"A source of kind {source.kind!r} is fetched by its environment.")


def _archive_hash(path: Path) -> str:
    try:
        return sha256_file(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def _head(folder: Path) -> str:
    """The commit of a checkout, or an empty string for any other folder."""
    return (
        commit_of(folder / ".git", "HEAD") if os.path.exists(folder / ".git") and shutil.which("git") else ""
    )


def _local_repository(source: Source) -> Path | None:
    path = local_path(source.location)
    return git_dir(path) if path else None


def _fetch_git(source: Source, dest: Path, log: Log) -> dict[str, str]:
    check_git(source.location, source.ref)
    commit, ref = find_commit(source.location, source.ref, log)
    store = Store(dest, "", source.location, log)
    commit = store.download(commit, ref)
    store.check_out(commit)
    submodules.Filler(dest, log).fill(store, source.location, submodules.own_dir(_local_repository(source)))
    return {"commit": commit}


def _fetch_folder(folder: Path, dest: Path, log: Log) -> dict[str, str]:
    if folder.resolve().is_relative_to(dest.resolve()):
        raise InputError(f"{folder} is rocforge's own copy of a source.", "Copy it elsewhere and pass that.")
    commit = _head(folder)
    if not commit:
        submodules.refuse_empty(folder, folder)
    log(f"Copying {folder}")
    dest.mkdir(parents=True, exist_ok=True)
    for old in dest.iterdir():
        if old.name != ".git":  # the downloads of earlier repairs
            remove_tree(old) if old.is_dir() else old.unlink()
    copy_folder(folder, dest)
    filler = submodules.Filler(dest, log)
    if commit:
        filler.repair(folder, dest)
    facts = {
        "commit": commit,
        "submodules_repaired": ", ".join(filler.repaired),
        "submodules_at_other_commits": ", ".join(filler.kept),
    }
    return {name: value for name, value in facts.items() if value}
