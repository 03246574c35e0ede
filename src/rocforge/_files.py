"""Reading validated records and writing files so that a kill never leaves half of one."""

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import threading
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from rocforge._errors import InputError
from rocforge._text import MIB, format_size, nearest

T = TypeVar("T")

DATA = Path(__file__).parent / "data"
MAX_RECORD_BYTES = 16 * MIB
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
NOT_TEXT = "\ufffd"


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name ``path`` if its disk is full. A failed write names no file, and a failed copy names its source."""
    try:
        yield
    except OSError as error:
        # copytree gathers its errors as text.
        text = str(error) if isinstance(error, shutil.Error) else f"[Errno {error.errno}]"
        if number := next((number for number in DISK_FULL if f"[Errno {number}]" in text), None):
            raise OSError(number, os.strerror(number), str(path)) from None
        raise


@contextmanager
def replacing(path: Path, *, synced: bool = True) -> Iterator[Path]:
    """Yield a temporary name beside ``path``; it becomes ``path`` if the block succeeds.

    Waiting for the disk is slow. A file that is compared and mended before each use need not be ``synced``.
    """
    partial = path.with_name(f".{path.name[:200]}.{threading.get_native_id()}.partial")
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)  # A link there would be written through.
        try:
            yield partial
            if synced:
                with partial.open("rb") as written:
                    os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes | str) -> None:
    """A file that is there keeps its mode, so that a private one is never open to others."""
    with replacing(path) as partial, partial.open("xb") as file:
        if path.is_file() and not path.is_symlink():
            with suppress(PermissionError):  # Some file systems have no modes.
                shutil.copymode(path, partial)
        file.write(data.encode() if isinstance(data, str) else data)


def update_file(path: Path, text: str, *, executable: bool = False, synced: bool = True) -> None:
    """Write a file unless it already has this text, since a new time stamp would cause recompiles."""
    data = text.encode(errors="surrogateescape")
    if path.is_symlink() or not path.is_file() or path.read_bytes() != data:
        with replacing(path, synced=synced) as partial:
            partial.write_bytes(data)
            if executable:
                partial.chmod(0o755)


def link_or_copy(original: Path, copy: Path) -> None:
    """For files that are never changed in place."""
    with replacing(copy) as partial:
        try:
            os.link(original, partial)
        except OSError:
            shutil.copyfile(original, partial)


def write_json(path: Path, record: object) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(record, enc_hook=str), indent=1) + b"\n")


def read_json(path: Path, kind: type[T], fix: str, *, newest: int = 1) -> T:
    """Read a stored record whose ``format`` is at most ``newest``. ``fix`` is the advice if it is broken."""
    try:
        return _convert(path, msgspec.json.decode(read_text(path, fix)), kind, fix, newest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is malformed: {error}.", fix) from None


def read_toml(path: Path, kind: type[T], fix: str = "Correct the file.", *, newest: int = 1) -> T:
    text = read_text(path, fix)
    not_text = InputError(f"{path} is not UTF-8 text.", f"Save it as UTF-8. {fix}")
    try:
        raw = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise not_text if NOT_TEXT in text else InputError(f"{path} is malformed: {error}.", fix) from None
    # Another code page does no harm in a comment. In a value, we could only guess at the letter.
    if NOT_TEXT in text and NOT_TEXT in str(raw):
        raise not_text
    return _convert(path, raw, kind, fix, newest)


def decode_text(data: bytes, errors: str = "replace") -> str:
    """The one place where a file's bytes become text: UTF-8, -16 or -32, with or without a BOM."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path, fix: str, *, limit: int = MAX_RECORD_BYTES) -> str:
    """A file as an editor saved it, with plain newlines. A byte that is no text becomes ``NOT_TEXT``."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", fix) from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {format_size(limit)}.", fix)
    return re.sub(r"\r\n?", "\n", decode_text(data))


def _convert(path: Path, raw: object, kind: type[T], fix: str, newest: int) -> T:
    version = raw.get("format") if isinstance(raw, dict) else None
    if isinstance(version, int) and version > newest:
        raise InputError(
            f"{path} has format {version}; this rocforge reads up to {newest}.", "Upgrade rocforge."
        )
    try:
        return msgspec.convert(raw, kind)
    except msgspec.ValidationError as error:
        if unknown := re.search(r"unknown field `(.*?)`", str(error)):
            fix = f"{nearest(unknown[1], _field_names(kind))} {fix}"
        raise InputError(f"{path} is malformed: {error}.", fix) from None


def _field_names(kind: type) -> list[str]:
    _, definitions = msgspec.json.schema_components([kind])
    return [name for schema in definitions.values() for name in schema.get("properties", ())]


def sha256_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A short, stable digest of JSON-like values and paths."""
    return hashlib.sha256(msgspec.json.encode(parts, enc_hook=str, order="deterministic")).hexdigest()[:16]


def remove_tree(path: Path) -> None:
    """Remove a folder if it is there, also when it holds read-only folders."""
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        try:
            shutil.rmtree(path)
        except PermissionError:
            path.chmod(stat.S_IRWXU)
            for parent, folders, _ in os.walk(path):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(stat.S_IRWXU)
            shutil.rmtree(path)
