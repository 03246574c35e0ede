"""What each compile and link read, so that nothing is used again after one of those files has changed.

Each output has a record in ``reads``. In the mode ``note``, ninja decides what to run, and ``sweep`` removes
the outputs that it would wrongly take for current. In the mode ``keep``, the tree is made anew for each
build, and an object is put back if its command and the content of its files are the same.
"""

from __future__ import annotations

import contextlib
import functools
import glob
import hashlib
import json
import os
import re
import shutil
import sys
import time
import zlib
from typing import Any

from .cache import without_dependency_options
from .programs import read, remove, write

_ABSENT = "absent"
_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|cu|hip|S|s)")
_ASSEMBLER_INCLUDE = r'\.(?:incbin|include)(?:\\t|\s)*\\?"([^"\\]+)'


class Output:
    def __init__(self, folder: str, argv: list[str], keep: bool) -> None:
        self.argv, self.began, self.path = argv, time.time_ns(), os.path.abspath(argv[argv.index("-o") + 1])
        self.stem = os.path.join(folder, "reads", _digest(os.fsencode(self.path)))
        self.command = _digest(ascii([argv, os.getcwd()]).encode())
        self.build = os.path.dirname(folder) + "/"
        self.tree = self.build + "tree/" if keep and "-c" in argv else ""

    def restore(self) -> bool:
        record = _load(self.stem + ".z") if self.tree else {}
        if record.get("command") != self.command or any(
            self._state(n) != old for n, old in record["files"].items()
        ):
            remove(self.stem + ".z")
            return False
        shutil.copyfile(self.stem + ".o", self.path)
        if listing := (asked := without_dependency_options(self.argv)[1]).get("-MF"):
            names = [name.replace(" ", "\\ ") for name in (asked.get("-MT", self.path), *record["files"])]
            write(listing, f"{names[0]}: {' '.join(names[1:])}\n")
        return True

    def save(self, files: list[str] | None) -> None:
        """Without ``files``, the compiler is asked."""
        here, compiles, states = os.getcwd(), "-c" in self.argv, {}
        for given in _files_read(self.argv) if files is None else files:
            # Links stay as they are, unless a ``..`` leads back through one.
            name = os.path.normpath(given if given.startswith("/") else f"{here}/{given}")
            if (state := self._state(name)) == _ABSENT:
                state = self._state(name := os.path.realpath(given))
            # What a link reads in the build's own folder, the build tool follows.
            if name != self.path and (compiles or not name.startswith(self.build)):
                states[name] = state
        if self.tree:
            shutil.copyfile(self.path, self.stem + ".o")
        record = {"output": self.path, "command": self.command, "tree": self.tree, "files": states}
        with open(self.stem + ".new", "wb") as file:
            file.write(zlib.compress(json.dumps(record).encode(), 1))
        os.replace(self.stem + ".new", self.stem + ".z")

    def _state(self, name: str) -> str:
        if self.tree and name.startswith(self.tree) and os.path.isfile(name):
            with open(name, "rb") as file:
                return _digest(file.read())
        return _stamp(name, self.began)


def assembler_includes(argv: list[str], files: list[str]) -> list[str]:
    """No dependency list has these. Their names may come from macros, so the preprocessor is asked."""
    texts = [text for text in map(read, files) if re.search(r'\.incbin|\.include\s+\\?"', text)]
    if not texts:
        return []
    joined = re.sub(r'(?<!\\)"\s*"', "", "\n".join([*texts, _preprocessed(argv, "-E", "-P")]))
    names = re.findall(_ASSEMBLER_INCLUDE, joined)
    folders = ["", *re.findall(r"(?:\0|-Wa,)-I\0?([^\0,]+)", "\0".join(argv))]
    found = list(
        filter(os.path.isfile, (os.path.join(each, name) for name in set(names) for each in folders))
    )
    nested = [name for name in found if name not in files]
    return found + (assembler_includes(argv, [*files, *nested]) if nested else [])


def _files_read(argv: list[str]) -> list[str]:
    words = [part for word in argv[1:] for part in re.split("^@|[,=]", word)]
    words += [word for name in argv if name.startswith("@") for word in read(name[1:]).split()]
    files = [word for word in words if os.path.isfile(word) and not word.endswith(".d")]
    if any(map(_SOURCE.fullmatch, argv)):
        listed = re.findall(r"(?:\\.|[^\s\\])+", _preprocessed(argv, "-M").replace("\\\n", " "))
        if "hipcc" in os.path.basename(argv[0]) or any(word.endswith(("hip", ".cu")) for word in argv):
            # That list is the host pass's. The text has every pass, with a marker for each file.
            listed += sorted(set(re.findall(r'(?m)^# \d+ "(.+)"', _preprocessed(argv, "-E"))))
        files += filter(os.path.isfile, map(unescaped, listed))
        files += assembler_includes(argv, files)
    line = "\0".join(argv)
    folders = [
        *re.findall(r"\0-L\0?([^\0]+)", line),
        *os.environ.get("LIBRARY_PATH", "/usr/local/lib").split(":"),
    ]
    names = [f"lib{name}.{ending}" for name in re.findall(r"\0-l([^\0]+)", line) for ending in ("so", "a")]
    return files + [
        path for each in folders for name in names if os.path.isfile(path := os.path.join(each, name))
    ]


def _preprocessed(argv: list[str], *options: str) -> str:
    import subprocess  # Seldom needed, and slow to import.

    words = without_dependency_options(argv)[0]
    del words[words.index("-o") : words.index("-o") + 2]
    return os.fsdecode(subprocess.run([*words, *options], capture_output=True).stdout)


def watch_opens(folder: str) -> None:
    """Note the files that this process, which runs ``setup.py``, opens."""
    listing = os.open(os.path.join(folder, "reads/opened"), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    ignored = ("/proc/", "/sys/", "/dev/", "/etc/", f"{sys.base_prefix}/lib/", os.path.dirname(folder))

    def hook(event: str, arguments: Any) -> None:
        if event != "open" or not isinstance(arguments[0], str) or arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if not (path := os.path.abspath(arguments[0])).startswith(ignored) and not path.endswith(".pyc"):
            with contextlib.suppress(OSError):
                os.write(listing, os.fsencode(path) + b"\0")

    sys.addaudithook(hook)


def sweep(folder: str, home: str, answer: str, *ours: str) -> None:
    """Remove what is out of date. ``answer`` gets the files outside ``home`` that were read, and changed.

    In the folders ``ours`` and in the tree, no user writes, and a ctime moves for other reasons: CMake
    touches the headers that it configures, and a stack's own root is made of hard links.
    """
    headers, swept = read(os.path.join(folder, "headers.json")), os.path.join(folder, "reads/headers.json")
    new = {
        os.path.basename(name)
        for name in set(json.loads(headers)).difference(json.loads(read(swept) or headers))
    }
    used, changed = set(), set()
    # A new header may hide another, or be what a __has_include looks for.
    mentions_new = functools.lru_cache(None)(
        lambda name: any(each in text for text in (name, read(name)) for each in new)
    )
    own_tree = os.path.join(os.path.dirname(folder), "tree", "")

    @functools.lru_cache(None)
    def differs(name: str, old: str) -> bool:
        fields = 2 if name.startswith((own_tree, *ours)) else 3
        return _stamp(name).split()[:fields] != old.split()[:fields]

    for path in glob.glob(os.path.join(glob.escape(folder), "reads/*.z")):
        record = _load(path)
        files, tree = record["files"], record["tree"] or "\0"
        stale = [name for name, old in files.items() if not name.startswith(tree) and differs(name, old)]
        changed.update(stale)
        if stale or (new and any(map(mentions_new, files))):
            if record["output"].startswith(os.path.dirname(folder) + "/"):
                remove(record["output"])
            remove(path)
        elif os.path.exists(record["output"]):
            used.update(files)
    write(swept, headers)
    used.update(read(os.path.join(folder, "reads/opened")).split("\0"))
    for manifest in glob.glob(
        os.path.join(glob.escape(os.path.dirname(folder)), "tree/build/**/build.ninja"), recursive=True
    ):
        for line in re.findall(r"(?m)^build build\.ninja.*: RERUN_CMAKE \| (.*)", read(manifest)):
            used.update(
                re.sub(r"\$(.)", r"\1", word) for word in re.findall(r"(?<!\S)/(?:\$.|[^\s$])+", line)
            )

    write(answer, json.dumps({"read": _outside(home, used), "changed": _outside(home, changed)}))


def _outside(home: str, names: set[str]) -> list[str]:
    """Thousands of these files lie in a few folders, behind the same links."""
    real_folder = functools.lru_cache(None)(os.path.realpath)

    def real(name: str) -> str:
        folder, file = os.path.split(name)
        return os.path.realpath(name) if os.path.islink(name) else os.path.join(real_folder(folder), file)

    ours = (f"{home}/", f"{os.path.realpath(home)}/")
    paths = {real(name) if name.startswith(home) else name for name in names}
    return sorted(path for path in paths if not path.startswith(ours) and os.path.isfile(path))


def unescaped(word: str) -> str:
    return (re.sub(r"\\(.)", r"\1", word) if "\\" in word else word).replace("$$", "$")


def _stamp(name: str, before: float = float("inf")) -> str:
    """Every write moves a file's ctime. One that is not ``before`` a compile began vouches for nothing."""
    try:
        status = os.stat(name)
    except OSError:
        return _ABSENT
    if status.st_ctime_ns < before:
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{status.st_size} {status.st_mtime_ns} unknown" if status.st_mtime_ns < before else ""


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _load(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            return dict(json.loads(zlib.decompress(file.read())))
    except (OSError, zlib.error):
        return {"files": {}, "tree": "", "output": ""}
