"""Writing the index of a folder of wheels, and putting it in place of the last in one step."""

import ctypes
import hashlib
import os
import shutil
from pathlib import Path
from typing import Literal

import filelock
import msgspec

from rocforge._audit.contents import read_metadata
from rocforge._errors import InputError
from rocforge._files import link_or_copy, read_json, remove_tree, sha256_file, write_json
from rocforge._publish import simple
from rocforge._publish.cells import cells_table
from rocforge._publish.channels import Channel, sort_into_channels
from rocforge._publish.front import front_page
from rocforge._publish.wheels import Wheel, read_wheel

MAX_WHEELS = 10_000
_RECORD = "rocforge_index.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class Index(msgspec.Struct, frozen=True, kw_only=True):
    """``left_out`` has the reason for each wheel that is in no channel because it is faulty."""

    path: Path
    channels: list[Channel]
    left_out: dict[str, str]


class _Record(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    wheels: list[Wheel]


def index(folder: str | Path) -> Index:
    """Write a static package index of the wheels in and below ``folder``, in its ``simple`` folder."""
    if not (str(folder) and (top := Path(os.path.abspath(os.path.expanduser(folder)))).is_dir()):
        raise InputError(f"{str(folder)!r} is not a folder.", "Name the folder that holds the wheels.")
    paths, live, staging = _wheels_below(top), top / "simple", top / ".simple.partial"
    if not paths and not (live / _RECORD).exists():
        raise InputError(f"There is no wheel in {top}.", "Name the folder that `rocforge build` wrote to.")
    with filelock.FileLock(top / ".simple.lock"):
        require_ours(live)
        cells = cells_table(top)
        found = {(path.name, sha256_file(path)): path for path in paths}
        wheels = [read_wheel(path, digest) for (_, digest), path in found.items()]
        good = [wheel for wheel in wheels if not wheel.faults]
        channels = sort_into_channels(good)
        remove_tree(staging)
        try:
            staging.mkdir()
            metadata = {each.sha256: _store(found[each.file, each.sha256], staging, each) for each in good}
            for channel, members in channels:
                simple.write_channel(staging, channel.name, members, metadata)
            (staging / "index.html").write_text(front_page(channels, cells), encoding="utf-8")
            write_json(staging / _RECORD, _Record(wheels=good))
            _exchange(staging, live)
        finally:
            remove_tree(staging)
    left_out = {str(found[w.file, w.sha256].relative_to(top)): w.faults[0] for w in wheels if w.faults}
    return Index(path=live, channels=[each for each, members in channels if members], left_out=left_out)


def _wheels_below(top: Path) -> list[Path]:
    paths: list[Path] = []
    for parent, folders, names in os.walk(top):
        # An index, ours or that of a folder below, holds copies of wheels that may since have been removed.
        folders[:] = [name for name in folders if name != "simple" and not name.startswith(".")]
        paths += [Path(parent, name) for name in names if name.endswith(".whl") and name[0] != "."]
        if len(paths) > MAX_WHEELS:
            raise InputError(f"{top} holds more than the limit of {MAX_WHEELS:,} wheels.", "Split it.")
    if odd := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{odd} is not a regular file.", "Remove it, or mend the link.")
    return sorted(paths)


def require_ours(live: Path) -> None:
    if (live / _RECORD).is_file() and not live.is_symlink():
        read_json(live / _RECORD, _Record, f"Remove {live}; the wheels beside it are all that is needed.")
    elif os.path.lexists(live) and (live.is_symlink() or not live.is_dir() or any(live.iterdir())):
        raise InputError(f"{live} is there, and is no index that rocforge wrote.", "Move it away.")


def _store(original: Path, staging: Path, wheel: Wheel) -> str:
    """Returns the hash of the METADATA, which installers fetch in place of the whole wheel."""
    path, published = (top / simple.stored_path(wheel) for top in (staging, staging.with_name("simple")))
    if published.is_file() and sha256_file(published) == wheel.sha256:
        link_or_copy(published, path)
    else:  # Not a link: copying a new wheel over the original would change what is published.
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, path)
    path.with_name(f"{path.name}.metadata").write_bytes(text := read_metadata(path))
    return hashlib.sha256(text).hexdigest()


def _exchange(staging: Path, live: Path) -> None:
    """Afterwards ``staging`` is the old index, or is gone."""
    swap = getattr(ctypes.CDLL(None), "renameat2", None)
    if swap and not swap(_AT_FDCWD, bytes(staging), _AT_FDCWD, bytes(live), _RENAME_EXCHANGE):
        return
    # There is no index yet, or the file system cannot swap. NFS then has none for a moment.
    remove_tree(old := live.with_name(".simple.old"))
    if live.exists():
        live.rename(old)
    staging.rename(live)
    remove_tree(old)
