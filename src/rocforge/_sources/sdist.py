"""Finding, downloading and checking a project's sdist."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from unearth import Link

from rocforge._errors import InputError, RocforgeError
from rocforge._files import sha256_file
from rocforge._sources import limits
from rocforge._sources.archive import extract_archive
from rocforge._sources.index import NETWORK_FIX, Indexes
from rocforge._sources.source import APPLICATION_FIX, Log, NoSdist, Places
from rocforge._text import nearest


class Release(NamedTuple):
    version: Version
    link: Link
    newer: str = ""
    """A later release that has only wheels. It is looked for when no version is named."""


def fetch_sdist(
    name: str, version: str, dest: Path, log: Log, *, small: bool = False, places: Places = ()
) -> dict[str, str]:
    """Unpack the sdist of that version, or the newest if ``version`` is empty.

    With ``small``, one that is too large for a preview raises ``TooLarge``.
    """
    project, wanted = _parse(name, version)
    file = dest.with_name(f".{dest.name}.download")
    patience = limits.PREVIEW_SECONDS if small else None
    with Indexes(log, as_pip=bool(places), patience=patience, places=places) as indexes:
        found, link, newer = _find(indexes, project, wanted, [])
        file.parent.mkdir(parents=True, exist_ok=True)
        log(f"Downloading {link.filename}")
        try:
            if not (checked := indexes.download(link, file, limits.PREVIEW_PACKED if small else None)):
                log(f"The index gives no hash for {link.filename}, so none was checked")
            facts = {"version": str(found), "file": link.filename, "sha256": sha256_file(file)}
            extract_archive(file, dest, small=small)
        finally:
            file.unlink(missing_ok=True)
    return facts | {"hash_checked": checked or "none"} | ({"newer_release": newer} if newer else {})


def find_release(name: str, version: str, patience: float, places: Places = ()) -> Release:
    """Raises unless every index answers."""
    failures: list[str] = []
    with Indexes(lambda line: None, as_pip=bool(places), patience=patience, places=places) as indexes:
        release = _find(indexes, *_parse(name, version), failures)
    if failures:
        raise RocforgeError(failures[0], NETWORK_FIX)
    return release


def _parse(name: str, version: str) -> tuple[str, Version | None]:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name):
        raise InputError(f"{name!r} is not a package name.", "Use letters, digits, '.', '_' and '-'.")
    try:
        return canonicalize_name(name), Version(version) if version else None
    except InvalidVersion:
        raise InputError(f"{version!r} is not a version of {name}.", "Give one such as 2.1.2.") from None


def _find(indexes: Indexes, project: str, wanted: Version | None, failures: list[str]) -> Release:
    offers, wheels = dict[Version, Link](), set[Version]()
    for link in indexes.files(project, failures):
        with suppress(ValueError):
            name, version = (parse_wheel_filename if link.is_wheel else parse_sdist_filename)(link.filename)[
                :2
            ]
            if name != project or (link.is_file and not link.file_path.is_file()):
                continue
            if link.is_wheel:
                # A local version, as in 1.0+cpu, is no later release.
                wheels |= {Version(version.public)} if _is_final(version, link) else set()
            elif version == wanted:
                return Release(version, link)
            else:
                offers.setdefault(version, link)
    releases = [each for each, link in offers.items() if _is_final(each, link)]
    if releases and not wanted:
        best = max(releases)
        later = [each for each in wheels if Version(each.base_version) > best]
        return Release(best, offers[best], str(max(later, default="")))
    what = f"{project} {wanted or ''}".strip()
    if failures:
        raise RocforgeError("\n".join([f"No sdist of {what} was found.", *failures]), NETWORK_FIX)
    if wanted in wheels or (wheels and not offers):
        raise NoSdist(
            f"pip's package index has only wheels of {what}, and no source to build.",
            f"Give its git URL instead. If it has no GPU code: rocforge run -- pip install {project}",
        )
    if not offers:
        raise NoSdist(
            f"pip's package index has no sdist of {what}.", "Check the name and pip's settings.", unknown=True
        )
    if not wanted:
        raise _only_unreleased(project, offers, has_wheels=bool(wheels))
    raise NoSdist(
        f"pip's package index has no sdist of {what}.", nearest(str(wanted), map(str, sorted(offers)))
    )


def _only_unreleased(project: str, offers: dict[Version, Link], *, has_wheels: bool) -> NoSdist:
    newest = max(offers)
    state = (
        "is a pre-release" if offers[newest].yank_reason is None else "was yanked (withdrawn by its owner)"
    )
    which = f"Its {'only' if len(offers) == 1 else 'newest'} sdist, {newest}, {state}."
    if has_wheels:
        message = f"pip's package index has only wheels of the releases of {project}. {which}"
        fix = f"Give its git URL instead. If it has no GPU code: rocforge run -- pip install {project}"
    else:
        message = f"pip's package index has no final release of {project}. {which}"
        fix = f"Give its git URL instead, or name that one: {project}=={newest}"
    return NoSdist(message, f"{fix}\n{APPLICATION_FIX}")


def _is_final(version: Version, link: Link) -> bool:
    return link.yank_reason is None and not version.is_prerelease
