"""Reading a matrix file. Each complaint names its line."""

import json
import math
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rocforge._errors import InputError
from rocforge._gpus import parse_gpus
from rocforge._plan import Options, parse_request
from rocforge._text import MIB, format_size, nearest

MAX_CELLS = 5_000
STACK = "stack:"
_MAX_BYTES = MIB
_MAX_ENTRIES = 1_000
_LISTS = {"packages": "torch", "gpus": "gfx1010", "pythons": "3.12", "torch": "2.6.0"}
_OPTIONS = {"env": str, "rocm": str, "mirror": str, "lean": bool, "quick": bool}
_KEYS = ["format", *_LISTS, *_OPTIONS]


class MatrixFile:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))
        text = _read(self.path)
        self._lines = text.split("\n")
        self._values = _parse(self.path, text)
        self._check_keys()
        self.packages = self._list("packages", required=True)
        gpus, pythons, torches = self._list("gpus", required=True), self._list("pythons"), self._list("torch")
        self.limit(math.prod(len(each) or 1 for each in (self.packages, gpus, pythons, torches)))
        self.gpus = list({frozenset(targets): targets for targets in map(self._gpu, gpus)}.values())
        self.pythons = list(dict.fromkeys(map(self._python, pythons)))
        self.torches = list(dict.fromkeys(map(self._torch, torches)))
        self.options = self._options()

    @contextmanager
    def at(self, key: str, entry: str = "") -> Iterator[None]:
        """Adds the place to whatever is wrong with this key, or with this entry of its list."""
        try:
            yield
        except InputError as error:
            raise self.error(key, entry, error.message, error.fix) from None

    def error(self, key: str, entry: str, message: str, fix: str) -> InputError:
        start = re.compile(rf"[\s\[\"']*{re.escape(key)}[\s\"']*[=.\]]")
        first = next((n for n, line in enumerate(self._lines) if start.match(line)), 0)
        word = re.compile(rf"(?<![\w.-]){re.escape(entry)}(?![\w.-])")
        lines = enumerate(self._lines[first:] if entry else [], first)
        number = next((n for n, line in lines if word.search(re.split(r"(?:^|\s)#", line)[0])), first)
        return InputError(f"{self.path}, line {number + 1}: {message}", fix)

    def limit(self, cells: int) -> None:
        if cells > MAX_CELLS:
            longest = max(_LISTS, key=lambda key: len(self._list(key)))
            message = f"The lists make {cells:,} cells, and the limit is {MAX_CELLS:,}."
            raise self.error(longest, "", message, "Split the file. Several can build into one --out.")

    def beside(self, path: str) -> str:
        """A relative path starts at the file, and may be spelt as on Windows."""
        return os.path.abspath(self.path.parent / os.path.expanduser(path.replace("\\", "/")))

    def _check_keys(self) -> None:
        version = self._values.get("format", 1)
        if type(version) is not int or version != 1:
            fix = "Upgrade rocforge." if type(version) is int and version > 1 else "Write format = 1."
            raise self.error("format", "", f"The format is {version!r}, and this rocforge reads 1.", fix)
        for key in self._values:
            if key not in _KEYS:
                raise self.error(key, "", f"There is no key called {key[:80]!r}.", nearest(key, _KEYS))

    def _list(self, key: str, *, required: bool = False) -> list[str]:
        value, fix = self._values.get(key, []), f'Write it like {key} = ["{_LISTS[key]}"].'
        entries = value if isinstance(value, list) else [value]
        if required and not entries:
            raise self.error(key, "", f"The file lists no {key}.", fix)
        if len(entries) > _MAX_ENTRIES:
            message = f"{key} has {len(entries):,} entries, and the limit is {_MAX_ENTRIES:,}."
            raise self.error(
                key, "", f"{message} A matrix has at most {MAX_CELLS:,} cells.", "Split the file."
            )
        if key == "gpus":  # A wheel set for several GPUs may be a list of its own.
            entries = [";".join(map(str, each)) if isinstance(each, list) else each for each in entries]
        for entry in entries:
            if not (isinstance(entry, str) and entry.strip() and "\0" not in entry):
                shown = str(entry)[:80]
                raise self.error(key, shown, f"{shown!r} cannot be an entry of {key}.", fix)
        return list(dict.fromkeys(str(entry).strip() for entry in entries))

    def _gpu(self, text: str) -> list[str]:
        with self.at("gpus", text):
            return parse_gpus([text])

    def _python(self, text: str) -> str:
        if not (match := re.fullmatch(r"(?i)(?:python ?)?(3\.[1-9]?[0-9])", text)):
            raise self.error("pythons", text, f"{text[:80]!r} is no Python version.", 'Write it like "3.12".')
        return match[1]

    def _torch(self, text: str) -> str:
        if text.startswith(STACK):
            return text
        try:
            return Version(text[:80]).public
        except InvalidVersion:
            fix = f'Write it like "2.6.0", or "{STACK}NAME" for a torch that you have built.'
            raise self.error("torch", text, f"{text[:80]!r} is no version of torch.", fix) from None

    def _options(self) -> Options:
        options = Options()
        for key, kind in _OPTIONS.items():
            if (value := self._values.get(key)) is None:
                continue
            if not isinstance(value, kind) or not str(value).isprintable():
                fix = (
                    f"Write {key} = true or false." if kind is bool else "Write one line of text, in quotes."
                )
                raise self.error(key, "", f"{key} cannot be {str(value)[:80]!r}.", fix)
            options[key] = self.beside(str(value)) if key == "rocm" else value  # type: ignore[literal-required]
            with self.at(key):
                parse_request("torch", options)
        return options


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Name a matrix file.") from None
    if len(data) > _MAX_BYTES:
        raise InputError(
            f"{path} is larger than the limit of {format_size(_MAX_BYTES)}.", "Name a matrix file."
        )
    # Windows editors write a byte order mark, UTF-16, or their own code page in a comment.
    return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data), errors="replace"))


def _parse(path: Path, text: str) -> dict[str, object]:
    try:
        return tomllib.loads(text, parse_float=str)  # 3.10 is not 3.1.
    except (ValueError, RecursionError) as error:
        cause, _, place = str(error).partition(" (at ")
        line = match[1] if (match := re.match(r"line (\d+)", place)) else text.rstrip().count("\n") + 1
        fix = 'Write lists like gpus = ["gfx1010", "RX 580"], with plain quotes, and paths with /.'
        raise InputError(f"{path}, line {line}: This is not TOML: {cause[:200]}.", fix) from None
