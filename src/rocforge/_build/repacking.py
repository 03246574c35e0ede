"""Rewriting a wheel so that its version, its tag and its run paths tell the truth."""

import base64
import csv
import hashlib
import io
import re
import shutil
from collections.abc import Mapping
from importlib.metadata import files
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from packaging.version import Version

from rocforge import _home, _process
from rocforge._audit import Audit, Library, true_platform
from rocforge._files import replacing
from rocforge._text import MIB


def repack(wheel: Path, found: Audit, local: str, glibc: str | None) -> Path | None:
    """The new wheel, or None if nothing changes. ``glibc`` is the newest that its tag may ask for."""
    name, old, *tags = wheel.name.removesuffix(".whl").split("-")
    if tags[-1] == "any":
        return None
    new, platform = f"{Version(old).public}+{local}", true_platform(found, glibc) or tags[-1]
    leaking = {each.name: each for each in found.libraries if any(map(_is_ours, each.run_paths))}
    if (Version(old), tags[-1]) == (Version(new), platform) and not leaking:
        return None
    renamed = wheel.with_name("-".join([name, new, *tags[:-1], platform]) + ".whl")
    changes = {
        "METADATA": (rb"\A((?:.+\n)*?Version: )\S+", new),
        "WHEEL": (rb"(?m)^(Tag: [^-\s]+-[^-\s]+-)\S+", platform),
    }
    with replacing(renamed) as partial, ZipFile(wheel) as source, ZipFile(partial, "w") as target:
        _copy_all(source, target, f"{name}-{new}", changes, leaking, wheel.with_name("library"))
    if renamed != wheel:
        wheel.unlink()
    return renamed


def _is_ours(run_path: str) -> bool:
    return Path(run_path).is_relative_to(_home.home())


def _copy_all(
    source: ZipFile,
    target: ZipFile,
    stem: str,
    changes: Mapping[str, tuple[bytes, str]],
    leaking: Mapping[str, Library],
    scratch: Path,
) -> None:
    record, rows = f"{stem}.dist-info/RECORD", []
    for info in source.infolist():
        path = re.sub(r"^[^/]+(\.dist-info/|\.data/)", lambda m: stem + m[1], info.filename)
        if path.startswith(f"{stem}.dist-info/") and (change := changes.get(path.partition("/")[2])):
            text = re.sub(change[0], rb"\g<1>" + change[1].encode(), source.read(info))
            rows.append(_copy(io.BytesIO(text), info, target, path))
        elif library := leaking.get(info.filename):
            with source.open(info) as member, scratch.open("wb") as file:
                shutil.copyfileobj(member, file)
            _drop_run_paths(scratch, library)
            with scratch.open("rb") as mended:
                rows.append(_copy(mended, info, target, path))
            scratch.unlink()
        elif not (info.is_dir() or path.startswith(record)):
            with source.open(info) as member:
                rows.append(_copy(member, info, target, path))
    listing = io.StringIO()
    csv.writer(listing, lineterminator="\n").writerows([*rows, (record, "", "")])
    target.writestr(ZipInfo(record), listing.getvalue())


def _drop_run_paths(file: Path, library: Library) -> None:
    kept = ":".join(path for path in library.run_paths if not _is_ours(path))
    options = ["--force-rpath"] * library.run_paths_inherited + ["--set-rpath", kept]
    patchelf = next(str(each.locate()) for each in files("patchelf") or () if each.name == "patchelf")
    result = _process.run([patchelf, *(options if kept else ["--remove-rpath"]), file])
    result.check(f"Removing the build's folders from the run path of {library.name}")


def _copy(content: IO[bytes], like: ZipInfo, target: ZipFile, path: str) -> tuple[str, str, str]:
    """Returns the file's row in RECORD. Without dates, the same files make the same wheel."""
    info, digest = ZipInfo(path), hashlib.sha256()
    info.external_attr, info.file_size, info.compress_type = like.external_attr, like.file_size, ZIP_DEFLATED
    with target.open(info, "w") as written:
        while chunk := content.read(MIB):
            digest.update(chunk)
            written.write(chunk)
    return (
        path,
        f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}",
        str(info.file_size),
    )
