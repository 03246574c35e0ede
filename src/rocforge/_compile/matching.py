"""Finding a set of headers that can be read first without changing what a file means.

A precompiled header moves its headers to the front. The preprocessor is run both ways. The move is allowed
only if every file expands to the same text under the same pragmas, and none of the project's own code stood
before the moved headers. Which sets and macros to try is a guess; only that comparison decides.
"""

from __future__ import annotations

import collections
import functools
import hashlib
import json
import marshal
import os
import re
from collections.abc import Callable, Iterator

from .cache import METHOD
from .expansion import Expansion, own_macros
from .flags import SYSTEM_FLAGS, only_relevant, values, without_module_name, without_outputs, without_wrapper
from .pragmas import with_their_macros
from .programs import Runner, digest, read, write

_PYTHON = "Python.h"
# The folders that hold these count as libraries too, beside those of the recipe's headers.
_ALSO_LIBRARY = (_PYTHON, "hip/hip_runtime.h")
_ONCE = re.compile(rb"(?:\A|\r|\n)[ \t]*#[ \t]*pragma[ \t]+once\b")
# rocBLAS leaves this in force. clang keeps it in a precompiled header, also through its layers.
_KEPT_PRAGMA = re.compile(rb"STDC CX_LIMITED_RANGE \w+")
_DEFINED = re.compile(r"^#(?:define|undef) (\w+)", re.MULTILINE)


class Header:
    """A set of headers, as it expands by itself. It has no ``items`` if it cannot be precompiled."""

    def __init__(
        self,
        items: dict[bytes, int],
        stamps: dict[str, object],
        pragmas: list[bytes],
        counter: int,
        layers: list[tuple[str, str]],
    ) -> None:
        self.items, self.stamps, self.pragmas = items, stamps, pragmas
        self.counter = counter
        """How often it uses ``__COUNTER__``."""
        self.layers = layers
        """Each is a text, with a digest of all that is read up to its end. None until a file may use it."""


class Pass:
    """One ``-cc1`` job. ``store`` keeps what is known of header sets, and ``scratch`` is this pass's."""

    def __init__(self, call: Runner, job: list[str], store: str, scratch: str, names: str) -> None:
        self.call, self.job, self.store, self.scratch, self.names = call, job, store, scratch, names
        self.language = job[-2]
        self.flags = without_outputs(job[:-3])
        self.shared = without_module_name(self.flags)
        """The flags that its header is made with."""
        self.included: set[str] = set()
        self._search = values(job, ("-I", "-isystem", *SYSTEM_FLAGS))
        self._system = _folders(values(job, SYSTEM_FLAGS))
        self._library: tuple[str, ...] = ()
        self._place = ""

    def text(self, *more: str) -> bytes:
        """The preprocessed file. Nothing if that fails."""
        return self._preprocess([*self.flags, *more], self.job[-1])

    def match(self, text: bytes, choices: list[list[str]], widely: bool) -> Header | None:
        """The first set that fits. ``widely`` leaves out the flags that would keep other projects from it."""
        if {"-include", "-include-pch", "-imacros"}.intersection(without_wrapper(self.flags)):
            return None
        found = self._find({*_ALSO_LIBRARY, *(name for each in choices for name in each)})
        self._library = _folders([folder for _, folder, _ in found])
        plain = self._expand(text)
        self.included = plain.files
        paths = {name: path for name, _, path in reversed(found) if path in plain.files}
        # Each module of a setuptools package is compiled in a folder of its own. That matters only if a
        # header was found there.
        if not all(os.path.isabs(name) or name[0] == "<" for name in plain.files):
            self._place = os.getcwd()
        early = {name for name, path in paths.items() if path in plain.early_files}
        if (sets := [each for each in choices if early >= set(each)]) and widely:
            self.shared = self._relevant_flags({name for name, _, _ in found}, set(paths))
        for layers in self._candidates(sets, paths):
            header = self._header(layers)
            if header.items and _within(header.items, plain.before_own_code):
                self._complete(layers, header)
                if self._same_rest(self._stem(layers), header, plain):
                    return header
        return None

    def _relevant_flags(self, headers: set[str], included: set[str]) -> list[str]:
        """A guess that is never checked itself: the header is compared as these flags make it."""
        known = os.path.join(self.store, digest(self.shared, self.language, self.names) + ".flags")
        if not os.path.exists(known):
            # Those that this file does not include may not work with its flags.
            files = self._files_of(headers) or self._files_of(included)
            self._keep(
                known, json.dumps(only_relevant(self.shared, files) if files else self.shared).encode()
            )
        return list(json.loads(read(known)))

    def _files_of(self, headers: set[str]) -> set[str]:
        write(probe := os.path.join(self.scratch, "probe"), _includes(sorted(headers)))
        return self._expand(self._preprocess(self.shared, probe)).files

    def _candidates(self, sets: list[list[str]], paths: dict[str, str]) -> Iterator[list[str]]:
        """Each in layers, where a set begins with the whole of another, which is then made only once."""
        # Python.h sets macros that change what libc declares.
        openings = ["", _includes([_PYTHON])] if _PYTHON in paths else [""]
        for names in sets:
            ends = sorted({len(each) for each in sets if each == names[: len(each)]})
            first, *rest = (_includes(names[start:end]) for start, end in zip([0, *ends], ends))  # noqa: B905
            yield from ([each + first, *rest] for each in openings)
            if names is sets[0]:
                listed = self.text("-dD")
                if macros := "".join(
                    own_macros(listed, self._library + self._system, {paths[n] for n in names})
                ):
                    # Taken back afterwards, since the file is going to define them itself.
                    undo = "".join(f"#undef {name}\n" for name in dict.fromkeys(_DEFINED.findall(macros)))
                    yield from ([macros + each + _includes(names) + undo] for each in openings)

    def _stem(self, layers: list[str]) -> str:
        return os.path.join(
            self.store, digest(self.shared, self.language, self._place, self.names, layers, METHOD)
        )

    def _same_rest(self, stem: str, header: Header, plain: Expansion) -> bool:
        """Preprocess the file as it is read after the header: with its macros, and without its files."""
        after = [*without_wrapper(self.flags), "-include", stem + ".macros", f"@{stem}.skipped"]
        text = self._preprocess(after, self.job[-1])
        together = Expansion(text, self._library, self._system, header.pragmas).items
        together.update(header.items)
        return dict.__eq__(together, plain.items) is True

    def _header(self, layers: list[str]) -> Header:
        """What is known of a set, until one of its files changes."""
        known = _load((stem := self._stem(layers)) + ".known")
        if known and known.stamps and known.stamps == _stamps(known.stamps):
            return known
        self._keep(stem + ".h", os.fsencode("".join(layers)))
        # The last line asks how often __COUNTER__ has been used.
        write(probe := os.path.join(self.scratch, "probe"), f'#include "{stem}.h"\n__COUNTER__\n')
        expanded, _, counter = self._preprocess(self.shared, probe).rstrip().rpartition(b"\n")
        found = self._expand(expanded)
        names = sorted(name for name in found.files if os.path.isfile(name) and name != stem + ".h")
        usable = counter.isdigit() and all(map(_KEPT_PRAGMA.fullmatch, found.pragmas))
        items, uses = (dict(found.items), int(counter)) if usable else ({}, 0)
        self._note(stem, header := Header(items, _stamps(dict.fromkeys(names)), found.pragmas, uses, []))
        return header

    def _complete(self, layers: list[str], header: Header) -> None:
        """Adds what only a file that may use the set needs to know."""
        stem = self._stem(layers)
        if header.layers and os.path.exists(stem + ".macros") and os.path.exists(stem + ".skipped"):
            return
        content = functools.lru_cache(None)(_content)
        once = (name for name in header.stamps if content(name)[1])
        skipped = "".join(f'-remap-file "{_escaped(name)};{os.devnull}"\n' for name in once)
        macros = self._macros(stem) + "#if __COUNTER__\n#endif\n" * header.counter
        self._keep(stem + ".macros", os.fsencode(macros))
        self._keep(stem + ".skipped", os.fsencode(skipped))
        header.layers = self._layers(layers, header, content)
        self._note(stem, header)

    def _layers(
        self, layers: list[str], header: Header, content: Callable[[str], object]
    ) -> list[tuple[str, str]]:
        names = list(header.stamps)
        whole = digest(
            names, list(map(content, names)), "" if all(map(os.path.isabs, names)) else self._place
        )
        if layers[1:] and (under := self._header(layers[:-1])).items:
            return [*(under.layers or self._layers(layers[:-1], under, content)), (layers[-1], whole)]
        return [("".join(layers), whole)]

    def _note(self, stem: str, header: Header) -> None:
        self._keep(stem + ".known", marshal.dumps(vars(header)))

    def _macros(self, stem: str) -> str:
        """Directives that lead from the compiler's own macros to those in force after the header."""
        before = os.fsdecode(self._preprocess([*without_wrapper(self.shared), "-dM"], os.devnull))
        after = os.fsdecode(self._preprocess([*self.shared, "-dM"], stem + ".h"))
        gone = set(_DEFINED.findall(before)).difference(_DEFINED.findall(after))
        return "".join(f"#undef {name}\n" for name in sorted(gone)) + after

    def _preprocess(self, flags: list[str], source: str) -> bytes:
        """Nothing if that fails."""
        text = self._output(flags, source)
        if "-dD" in flags or "-dM" in flags:
            return text
        return with_their_macros(text, lambda: self._output([*flags, "-dD"], source))

    def _output(self, flags: list[str], source: str) -> bytes:
        output = os.path.join(self.scratch, "text")
        if self.call([*flags, "-E", "-w", "-o", output, "-x", self.language, source], os.devnull):
            return b""
        with open(output, "rb") as file:
            return file.read()

    def _expand(self, text: bytes) -> Expansion:
        return Expansion(text, self._library, self._system)

    def _find(self, names: set[str]) -> list[tuple[str, str, str]]:
        """Each place of each header, as name, folder and path. The compiler may not take the first."""
        places = ((name, folder) for folder in dict.fromkeys(self._search) for name in names)
        paths = ((name, folder, os.path.normpath(os.path.join(folder, name))) for name, folder in places)
        return [each for each in paths if os.path.exists(each[2])]

    def _keep(self, path: str, content: bytes) -> None:
        with open(new := os.path.join(self.scratch, "new"), "wb") as file:
            file.write(content)
        os.replace(new, path)


def _includes(names: list[str]) -> str:
    return "".join(f"#include <{name}>\n" for name in names)


def _within(part: dict[bytes, int], whole: collections.Counter[bytes]) -> bool:
    return all(whole[item] >= count for item, count in part.items())


def _load(path: str) -> Header | None:
    if not os.path.exists(path):
        return None
    with open(path, "rb") as file:
        return Header(**marshal.loads(file.read()))


def _content(name: str) -> tuple[str, bool]:
    """A file's hash, and whether it has ``#pragma once``."""
    try:
        with open(name, "rb") as file:
            text = file.read()
    except OSError:
        return "", False
    return hashlib.sha256(text).hexdigest(), b"once" in text and bool(_ONCE.search(text))


def _stamps(files: dict[str, object]) -> dict[str, object]:
    """Every write moves a file's ctime, and no program can set it back."""
    try:
        return {name: os.stat(name).st_ctime_ns for name in files}
    except OSError:
        return {}


def _folders(paths: list[str]) -> tuple[str, ...]:
    return tuple({os.path.join(os.path.normpath(path), "") for path in paths})


def _escaped(name: str) -> str:
    return re.sub(r'["\\]', r"\\\g<0>", name)
