"""What the preprocessor made of a file, in a form that does not depend on the order of its headers."""

from __future__ import annotations

import collections
import hashlib
import os
import re
from collections.abc import Iterator, Sequence

_MARKER = re.compile(rb'\n# \d+ "([^"\\\n]*(?:\\.[^"\\\n]*)*)"( 1\b| 2\b)?[^\n]*')
_PRAGMA = re.compile(rb"\n[ \t]*#pragma[ \t]+(.*)")
_MACRO = re.compile(rb"^#(?:define|undef) .*\n", re.MULTILINE)
_CODE = re.compile(rb"^[ \t]*[^#\s]", re.MULTILINE)
# These act on messages, or on the next statement alone. Any other pragma may change all code after it.
_PASSING = re.compile(
    rb"((GCC|clang) (diagnostic|warning|unroll|ivdep|loop|deprecated|system_header)|(no)?unroll|ivdep"
    rb"|message|warning|nv_\w+|diag_\w+|(end)?region|omp (?!(begin|end|declare target|requires|assumes)))"
)
_OPENS = re.compile(rb"\b(push|begin)\b")
_CLOSES = re.compile(rb"\b(pop|end)\b")


class Expansion:
    """``items`` counts each inclusion of a file by its text and by the pragmas in force in it.

    The system's headers count by their lines, since libc declares a type in whichever header comes first.
    ``library`` and ``system`` are folders, and every other file is the project's own.
    """

    def __init__(
        self, text: bytes, library: tuple[str, ...], system: tuple[str, ...], pragmas: Sequence[bytes] = ()
    ) -> None:
        self.items: collections.Counter[bytes] = collections.Counter()
        self.files: set[str] = set()
        self.pragmas = list(pragmas)
        """Those in force: at first the given ones, and afterwards those at the end."""
        self.early_files = self.files
        """Those that are included before the project first declares something."""
        self._early: collections.Counter[bytes] | None = None
        self._library, self._system = library + system, system
        self._read(text)

    @property
    def before_own_code(self) -> collections.Counter[bytes]:
        """The items that are complete where the project first declares something."""
        return self.items if self._early is None else self._early

    def _read(self, text: bytes) -> None:
        stack = [_Inclusion("")]
        main = ""
        for name, step, piece in _pieces(text):
            main = main or name
            if step == b" 1":
                self.files.add(name)
                stack.append(_Inclusion(name))
            elif step == b" 2" and len(stack) > 1:
                self._count(stack.pop())
            if piece and not piece.isspace():
                own = name == main or not name.startswith(self._library)
                if own and self._early is None and _CODE.search(piece):
                    self._early, self.early_files = self.items.copy(), self.files.copy()
                self._add(stack[-1], piece)
        while stack:
            self._count(stack.pop())

    def _add(self, inclusion: _Inclusion, piece: bytes) -> None:
        in_system = inclusion.name.startswith(self._system)
        if inclusion.pragmas != self.pragmas:
            inclusion.pieces.append(b"\n#under " + b"; ".join(self.pragmas) + b"\n")
        inclusion.pieces.append(piece)
        for pragma in _PRAGMA.findall(piece) if b"#pragma" in piece else ():
            paired = _OPENS.search(pragma) or _CLOSES.search(pragma)
            if _PASSING.match(pragma) or (paired and in_system):
                continue  # The C++ library puts such pairs around its own includes.
            if _CLOSES.search(pragma) and self.pragmas and _OPENS.search(self.pragmas[-1]):
                self.pragmas = self.pragmas[:-1]
            else:
                self.pragmas = [*self.pragmas, pragma]
        inclusion.pragmas = self.pragmas

    def _count(self, inclusion: _Inclusion) -> None:
        if not inclusion.pieces:
            return
        lines = filter(None, map(bytes.strip, b"".join(inclusion.pieces).split(b"\n")))
        if inclusion.name.startswith(self._system):
            self.items.update(lines)
        else:
            name = os.fsencode(inclusion.name)
            self.items[name + hashlib.sha256(b"\n".join(lines)).digest()] += 1


class _Inclusion:
    def __init__(self, name: str) -> None:
        self.name = name
        self.pieces: list[bytes] = []
        self.pragmas: list[bytes] = []


def own_macros(text: bytes, library: tuple[str, ...], until: set[str]) -> list[str]:
    """The project's ``#define`` and ``#undef`` lines before any of ``until``, from the output of ``-dD``."""
    lines: list[bytes] = []
    main = ""
    for name, _, piece in _pieces(text):
        main = main or name
        if name in until:
            break
        if name == main or not name.startswith((*library, "<")):
            lines += _MACRO.findall(piece + b"\n")
    return list(map(os.fsdecode, lines))


def _pieces(text: bytes) -> Iterator[tuple[str, bytes | None, bytes]]:
    """Each stretch between line markers: its file, whether that was entered or returned to, and its text."""
    parts = _MARKER.split(b"\n" + text)
    names: dict[bytes, str] = {}
    for at in range(1, len(parts), 3):
        if (name := names.get(parts[at])) is None:
            # The marker spells its file as a C string.
            spelled = parts[at].decode("unicode_escape").encode("latin-1")
            name = names[parts[at]] = os.path.normpath(os.fsdecode(spelled))
        yield name, parts[at + 1], parts[at + 2]
