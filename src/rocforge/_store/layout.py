"""What each kind of entry consists of, and how to know one that version 0.1 made, which has no mark."""

import os
import re
from contextlib import suppress
from pathlib import Path

from rocforge._errors import InputError
from rocforge._files import read_json

_DIGEST = r"[0-9a-f]{16}"
_PARTS = {
    "env": r"(env|container)\.json|setup\.log|base\.tar|root(\.partial|\.removed)?|outline\.py|passwd|group"
    r"|downloads|mirror",
    "source": r"(source|hashes)\.json|fetch\.log|\.?tree(\.\w+)?",
    "build": r"(journal|trace|tree)\.json|(build|previous)\.log|(tree|venv)(\.\w+)?"
    r"|rocm|dist|launcher|tmp|unchecked|staging|gate|rebuilding|needs-.+",
    "stack": r"stack\.json|constraints\.(txt|next)|venv(\.removed)?|rocm|packages|(image-)?wheels"
    r"|python|lane|system(\.next|\.previous)?|hosts?(\.lock)?",
    "tool": r"tool\.json|prefix|scratch",
    "cache:compiler": r"tmp|lock|CACHEDIR\.TAG|.+-[0-9a-f]{16}",
    "cache:headers": rf"{_DIGEST}|rocforge-\w{{8}}",
    "cache:python": _DIGEST,
    "cache:installs": rf"{_DIGEST}\.json",
    "cache:trials": rf"{_DIGEST}\.json",
    "cache:library-trials": rf"{_DIGEST}\.json",
    "cache:probe-results": rf"{_DIGEST}\.json",
    "cache:probe-kernels": _DIGEST,
    "cache:trial-programs": _DIGEST,
    "cache:virtual-miopen": r"[0-9a-f]{8,}|unrepaired",
    "cache:downloads": r"[0-9a-f]{64}|tmp\w{8}",
    "cache:digests": r"host|debian(-\d+\.\d+)?(-[0-9A-Za-z]{8,16})?|container-.*-[0-9a-f]{6}",
    "cache:matrix": r"[0-9a-f]{16,}|sources",
    "cache:measured": r".+-[0-9a-f]{8}",
}
_PARTIAL = r"\..+\.\d+\.partial"

# The record that version 0.1 wrote into each kind, and the fields that it has.
_RECORDS = {
    "env": {"env.json": {"archive_date", "packages"}, "container.json": {"image_id", "inside"}},
    "source": {"source.json": {"state", "facts"}},
    "build": {"journal.json": {"package", "state", "done"}},
    "stack": {"stack.json": {"env", "route", "members"}},
    "tool": {"tool.json": {"packages"}},
}
# A path that shows each of its caches to be one.
_CACHE_SIGNS = {
    "compiler": r"[0-9a-f]/(CACHEDIR\.TAG|stats)",
    "python": rf"{_DIGEST}/(rocforge-ready|pyvenv\.cfg)",
    "trials": rf"{_DIGEST}\.json",
    "measured": r".+-[0-9a-f]{8}(/(\d+\.json|[0-9a-f]{20}))?",
    "digests": r"[^/]+/[0-9a-f]{32}",
    "matrix": r"[0-9a-f]{8,}/(in|out)|sources/[^/]+",
}


def is_part(kind: str, name: str, child: Path) -> bool:
    """Caches are filled without a lock, so only these patterns tell. One that has none is ours throughout."""
    if kind == "cache" and "/" in name:
        return True
    if (kind, name) == ("cache", "compiler") and re.fullmatch("[0-9a-f]", child.name):
        # Version 0.1 had one ccache for all, with these short names. ccache's own files show them to be its.
        return not child.is_symlink() and any((child / each).is_file() for each in ("CACHEDIR.TAG", "stats"))
    pattern = _PARTS.get(f"{kind}:{name}" if kind == "cache" else kind, r"(?s:.+)")
    return bool(re.fullmatch(f"{pattern}|{_PARTIAL}", child.name))


def has_record(kind: str, folder: Path) -> bool:
    for name, fields in _RECORDS.get(kind, {}).items():
        with suppress(InputError):
            record = read_json(folder / name, dict[str, object], "") if (folder / name).is_file() else {}
            if record.get("format") == 1 and fields <= record.keys():
                return True
    return False


def made_unmarked(kind: str, name: str, folder: Path, *, was_locked: bool) -> bool:
    """By its record; or, if that is missing or damaged, by its lock file and by holding nothing else."""
    children = os.listdir(folder)
    if kind == "cache":
        if name not in _CACHE_SIGNS:
            return False
        paths = (str(path.relative_to(folder)) for depth in ("*", "*/*") for path in folder.glob(depth))
        return any(re.fullmatch(_CACHE_SIGNS[name], path) for path in paths)
    if has_record(kind, folder):
        # A copy that the user made has the record too.
        generated = re.fullmatch(r".+-[0-9a-f]{8}(-\d+)?", name)
        return was_locked or kind not in ("build", "source") or bool(generated)
    return was_locked and bool(children) and all(is_part(kind, name, folder / child) for child in children)
