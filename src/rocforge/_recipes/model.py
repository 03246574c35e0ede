"""What a recipe file holds. docs/recipes.md describes each key."""

from pathlib import PurePosixPath
from typing import Annotated, Literal

from msgspec import Meta, Struct

from rocforge._errors import InputError
from rocforge._probes.catalog import expand_probes
from rocforge._sdk import all_parts
from rocforge._text import nearest

Name = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,79}\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
Version = Annotated[str, Meta(pattern=r"\A[0-9]+(\.[0-9]+)*\Z")]
Reason = Annotated[str, Meta(min_length=1)]
Amount = Annotated[float, Meta(gt=0, lt=1e6)]
Library = Literal["attention", "composable-kernel", "ck-attention", "rccl", "hipblaslt", "mslk"]


def _inside_tree(*names: str) -> None:
    for name in names:
        if name.startswith("/") or ".." in PurePosixPath(name).parts or "\0" in name:
            raise ValueError(f"{name!r} is not a path inside the source tree")


def _known_parts(names: list[str]) -> None:
    for name in names:
        if name not in all_parts():
            raise ValueError(f"{name!r} is no part of ROCm. {nearest(name, all_parts())}")


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class When(Record, frozen=True, kw_only=True):
    """Holds if everything that it states does."""

    files: list[str] = []
    text: dict[str, str] = {}
    no_text: dict[str, str] = {}
    no_switch: str | None = None
    debian: bool | None = None
    lean: bool | None = None
    quick: bool | None = None
    network: bool | None = None
    uses_torch: bool | None = None
    no_target_has: Library | None = None
    every_target_has: Library | None = None
    triton: bool | None = None
    a_target_lacks: Library | None = None
    a_target_not_in: str | None = None
    rocm_lacks: str | None = None
    rocm_from: Version | None = None
    version_from: Version | None = None
    torch_from: Version | None = None

    def __post_init__(self) -> None:
        _inside_tree(*self.files, *self.text, *self.no_text, self.a_target_not_in or "")
        _known_parts([self.rocm_lacks] if self.rocm_lacks else [])


class Conditional(Record, frozen=True, kw_only=True):
    when: When | list[When] = When()
    """A list holds if any entry does."""


class Settings(Conditional, frozen=True, kw_only=True):
    values: dict[Variable, str]
    why: Reason


class Note(Conditional, frozen=True, kw_only=True):
    text: Reason


class Refusal(Conditional, frozen=True, kw_only=True):
    why: Reason
    fix: Reason


class Needs(Conditional, frozen=True, kw_only=True):
    rocm: list[str] = []
    python: list[str] = []

    def __post_init__(self) -> None:
        _known_parts(self.rocm)


class Edit(Conditional, frozen=True, kw_only=True):
    """Replaces text in ``file``, writes ``file``, removes files, or runs a command in the tree."""

    why: Reason
    file: str = ""
    find: str = ""
    replace: str = ""
    write: str = ""
    remove: list[str] = []
    run: list[str] = []

    def __post_init__(self) -> None:
        if sum(map(bool, (self.find, self.write, self.remove, self.run))) != 1:
            raise ValueError("an edit has exactly one of find, write, remove and run")
        if bool(self.file) != bool(self.find or self.write):
            raise ValueError("find and write need a file, and the others take none")
        _inside_tree(self.file, *self.remove)


class Origin(Record, frozen=True, kw_only=True):
    git: str = ""
    tag: str = "v{version}"
    pypi: str = ""
    debian: str = ""
    debian_version: str = ""
    debian_patches: bool = True
    part_of_rocm: bool = False
    git_size: str = ""
    version: str = ""
    by_rocm: dict[Version, str] = {}
    by_torch: dict[Version, str] = {}


class Cost(Record, frozen=True, kw_only=True):
    """Minutes are for one core and one target."""

    minutes: Amount = 10
    quick_minutes: Amount = 3
    lean_share: Amount = 1
    gpu_share: Amount = 0.5
    disk_gb: Amount = 1
    job_gb: Amount = 2.5


class Built(Conditional, frozen=True, kw_only=True):
    """``when`` tells the variant that was built from the recipe's others."""

    version: str
    rocm: Version
    torch: Version | None = None
    """The minor release that it was built against."""
    how: str
    compiled: list[str] = []
    """The targets for which its wheel has passed the gate, without its probes."""
    emulated: list[str] = []
    """Those for which its probes have passed too, on the virtual card."""


class Recipe(Record, frozen=True, kw_only=True):
    format: Literal[1]
    name: Name
    summary: str = ""
    aliases: list[Name] = []
    members: list[Name] = []
    part: bool = False
    like: Name | None = None
    source: Origin = Origin()
    markers: list[str] = []
    after: list[Name] = []
    standalone: bool = False
    decides_targets: bool = False
    also_needs: list[str] = []
    pythons: dict[Version, tuple[Version, Version]] = {}
    gpu_code: Literal["required", "optional", "none"] = "required"
    imports: list[Annotated[str, Meta(pattern=r"\A[A-Za-z_][\w.]*\Z")]] = []
    never_imported: list[Annotated[str, Meta(pattern=r"\A[A-Za-z_][\w.]*\Z")]] = []
    check: str = ""
    probes: list[str] = []
    network: bool = False
    backend: Literal["scikit-build-core"] | None = None
    configure: list[str] = []
    configured: dict[Variable, str] = {}
    cmake_variables: list[Variable] = []
    fragile: list[str] = []
    slow: list[str] = []
    always_optimised: list[str] = []
    precompile: list[list[str]] = []
    supported_from: Version | None = None
    supported_to: Version | None = None
    built: list[Built] = []
    cost: Cost = Cost()
    needs: list[Needs] = []
    settings: list[Settings] = []
    edits: list[Edit] = []
    notes: list[Note] = []
    refusals: list[Refusal] = []

    def __post_init__(self) -> None:
        _inside_tree(*self.markers)
        try:
            expand_probes(self.probes)
        except InputError as error:
            raise ValueError(f"{error.message} {error.fix}".rstrip(".")) from None

    @property
    def has_lean(self) -> bool:
        """Whether --lean makes a difference to it."""
        return any(each.lean is not None for each in self.conditions)

    @property
    def conditions(self) -> list[When]:
        groups = (each.when for each in (*self.settings, *self.edits))
        return [each for when in groups for each in (when if isinstance(when, list) else [when])]

    @property
    def usual_parts(self) -> list[str]:
        """The parts of ROCm that it needs, as far as that is known without its source."""
        plain = [
            need
            for need in self.needs
            if isinstance(need.when, When) and not (need.when.text or need.when.files)
        ]
        return [part for need in plain for part in need.rocm]
