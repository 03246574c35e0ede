"""The table in ``data/repairs.toml``."""

import functools
import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rocforge._files import DATA, read_toml
from rocforge._gpus import all_gpus

LibraryName = Literal["comgr", "hsa", "miopen", "rocblas"]
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class Mismatch(Exception):
    """A library is not what a repair was written for. The text says what was found."""


class Library(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One of Debian's. ``package`` is a pattern, since the name changes with the release."""

    title: str
    package: str
    releases: tuple[str, ...]
    file: str
    loaded_by: frozenset[str]
    """A program loads it if it links one of these, or if its recipe needs one of them."""


class When(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All that is given must hold."""

    debian: LibraryName | None = None
    release: str | None = None
    """Of that library."""
    target: str | None = None
    target_lacks: Literal["hipblaslt"] | None = None
    own_rocblas: bool | None = None
    tuned_rocblas: bool | None = None
    wavefront: Literal[32, 64] | None = None
    old_softmax: bool | None = None

    def __post_init__(self) -> None:
        if all(value is None for value in msgspec.structs.astuple(self)):
            raise ValueError("a repair needs a condition")
        if self.release and not self.debian:
            raise ValueError("a release needs the library that it is of")
        if self.target and self.target not in all_gpus():
            raise ValueError(f"{self.target} is no GPU target")


class Edit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Replaces text in each of MIOpen's kernel ``sources`` or, without any, in the library's own strings.

    It is made only if ``library`` is Debian's, and of ``release`` if that is given.
    """

    library: LibraryName
    replace: str
    find: str = ""
    pattern: str = ""
    count: Annotated[int, msgspec.Meta(ge=1)] = 1
    sources: tuple[str, ...] = ()
    release: str | None = None

    def __post_init__(self) -> None:
        if bool(self.find) == bool(self.pattern):
            raise ValueError("an edit needs either find or pattern")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"the pattern is no regular expression: {error}") from None


class Tensile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Mends the gfx803 assembly kernels. The numbers, where known, are what must be found."""

    kernels: int | None = None
    faulty: int | None = None


class Repair(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9-]+\Z")]
    why: _Text
    when: When
    breaks: str = ""
    """The operation that fails without it."""
    silences: str = ""
    """Or else, a part of the warning that is printed without it."""
    wrong_results: bool = False
    """No error shows the fault, so a release that cannot be repaired is refused."""
    shows_on: str = ""
    """A GPU on which that happens, unless it does on all."""
    variables: dict[str, str] = {}
    edits: tuple[Edit, ...] = ()
    tensile: Tensile | None = None
    interposer: str = ""
    """A C file in this package, whose functions are put in front of the HIP runtime's."""

    def __post_init__(self) -> None:
        if bool(self.breaks) == bool(self.silences):
            raise ValueError(f"{self.name} needs either breaks or silences")
        if not (self.variables or self.edits or self.tensile or self.interposer):
            raise ValueError(f"{self.name} changes nothing")
        if self.tensile and self.when.target != "gfx803":
            raise ValueError(f"{self.name} mends assembly kernels, which is only for gfx803")


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: int
    libraries: dict[LibraryName, Library]
    repairs: list[Repair]

    def __post_init__(self) -> None:
        if len({repair.name for repair in self.repairs}) != len(self.repairs):
            raise ValueError("two repairs have the same name")


@functools.cache
def read_table(path: Path = DATA / "repairs.toml") -> Table:
    return read_toml(path, Table, "Correct the file, or install rocforge again.")


def all_repairs() -> list[Repair]:
    return read_table().repairs
