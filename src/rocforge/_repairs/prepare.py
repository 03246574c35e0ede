"""Making the repaired copies, once, and the variables that lead programs to them."""

import functools
import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rocforge._env import Env
from rocforge._errors import InputError, RocforgeError
from rocforge._files import fingerprint, link_or_copy, read_json, sha256_file, write_atomic, write_json
from rocforge._repairs.conditions import Installed, Situation, observe
from rocforge._repairs.table import Edit, LibraryName, Mismatch, Repair, all_repairs, read_table
from rocforge._rootfs import Rootfs
from rocforge._store import Entry
from rocforge._text import nearest

logger = logging.getLogger(__name__)

SKIP = "ROCFORGE_SKIP_REPAIRS"
_LIBRARIES, _KERNELS, _COPIES = "lib", "rocblas", "copies.json"
_HERE = Path(__file__).parent
# With no library and lazy binding, the host's programs can load it even with an older glibc than the env's.
_INTERPOSER_FLAGS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,lazy"]


@dataclass(frozen=True)
class Repairs:
    """The repairs for one ROCm and one set of GPUs. ``folder`` holds their files, and can be moved."""

    names: list[str] = field(default_factory=list)
    folder: Path | None = None
    settings: dict[str, str] = field(default_factory=dict)
    copies: dict[LibraryName, str] = field(default_factory=dict)
    """The digest of each library that has a repaired copy. Of rocBLAS, only the kernels are copied."""
    tuned_rocblas: bool = True
    """Whether the rocBLAS that will be loaded has tuned kernels for the GPUs."""
    interposers: list[str] = field(default_factory=list)
    """The files whose functions go in front of the HIP runtime's."""

    @property
    def digest(self) -> str:
        return fingerprint(self.settings, self.copies, *self.interposers)

    def variables(self, folder: Path | None = None) -> dict[str, str]:
        """What to export if the files lie in ``folder``. The LD_ variables are added to any other value."""
        variables = dict(self.settings)
        if libraries := self.preload(folder):
            variables["LD_LIBRARY_PATH"] = str(libraries[0].parent)
        if miopen := self.copies.get("miopen"):
            # MIOpen knows a compiled kernel by its source's name, not its text. It expands the tilde.
            variables["MIOPEN_CUSTOM_CACHE_DIR"] = f"~/.cache/miopen/rocforge-{miopen}"
        if (folder := folder or self.folder) and "rocblas" in self.copies:
            variables["ROCBLAS_TENSILE_LIBPATH"] = str(folder / _KERNELS)
        if folder and self.interposers:
            variables["LD_PRELOAD"] = ":".join(str(folder / _LIBRARIES / name) for name in self.interposers)
        return variables

    def preload(self, folder: Path | None = None) -> list[Path]:
        """What a running program must load before torch, in this order, in place of the LD_ variables."""
        if not (folder := folder or self.folder):
            return []
        libraries = read_table().libraries.items()
        copied = [each.file for name, each in libraries if name in self.copies.keys() - {"rocblas"}]
        return [folder / _LIBRARIES / name for name in (*self.interposers, *copied)]


class Unrepairable(NamedTuple):
    """A library of Debian's whose release the repairs are not for."""

    wrong_results: bool
    """A fault that it may have would show no error, so it must not be used."""
    summary: str
    fix: str


def prepare_repairs(
    env: Env,
    rocm: Path | None,
    targets: Collection[str],
    *,
    unserved: Collection[str] = (),
    rocblas: Path | None = None,
    old_softmax: bool = False,
) -> Repairs:
    """For the code of ``targets`` with the ROCm at ``rocm``, which is None if torch brings its own.

    ``unserved`` are the targets that its rocBLAS has no kernels for, and ``rocblas`` is the folder where a
    wheel of rocBLAS is installed that takes its place. A library of another release is left as it is:
    ``unrepairable`` says whether it may be used.
    """
    situation = replace(observe(env.files, rocm, targets, unserved, rocblas), old_softmax=old_softmax)
    unknown = [name for name, installed in situation.debian.items() if not installed.known]
    chosen = [repair for repair in _needed(situation) if repair.when.debian not in unknown]
    names = [repair.name for repair in chosen]
    settings = {name: value for repair in chosen for name, value in repair.variables.items()}
    if not (
        copied := [each for each in chosen if each.tensile or each.interposer or _edits(each, situation)]
    ):
        return Repairs(names, settings=settings, tuned_rocblas=situation.tuned_rocblas)
    entry = Entry("tool", f"repairs-{_key(env, situation, copied)}")
    folder = entry.make_once(functools.partial(_make, env, situation, copied))
    copies = read_json(folder / _COPIES, dict[LibraryName, str], f"Run `rocforge clean {entry.name}`.")
    interposers = [_interposer_file(repair) for repair in chosen if repair.interposer]
    return Repairs(names, folder, settings, copies, situation.tuned_rocblas, interposers)


def unrepairable(
    files: Rootfs,
    rocm: Path | None,
    targets: Collection[str],
    linked: Callable[[], Collection[str]],
    *,
    unserved: Collection[str] = (),
    own_rocblas: bool = False,
) -> Iterator[Unrepairable]:
    """Those that a program loads. ``linked`` names what it links, and is called only if that matters."""
    situation = observe(files, rocm, targets, unserved, None)
    for name, installed in situation.debian.items():
        if installed.known or (name == "rocblas" and own_rocblas):
            continue
        library = read_table().libraries[name]
        left = [repair for repair in _needed(situation) if repair.when.debian == name and repair.breaks]
        if not left or library.loaded_by.isdisjoint(linked()):
            continue
        found = (
            f"Debian's {library.title} is version {installed.version}, "
            f"but rocforge can repair the bugs of {' and '.join(library.releases)} only."
        )
        # A rocBLAS without kernels for the GPU has no faulty ones.
        if silent := [each for each in left if each.wrong_results and each.when.target not in unserved]:
            fix = (
                f"Build with `--env debian --rocm {library.releases[0]}`. Or add {silent[0].name} to the "
                f"variable {SKIP}, and check the results with `rocforge verify`."
            )
            yield Unrepairable(True, f"{found} It may have this one: {silent[0].why}", fix)
        else:
            summary = f"{found} These may fail: {', '.join(dict.fromkeys(each.breaks for each in left))}."
            yield Unrepairable(False, summary, "Run `rocforge verify` to check.")


def refuse_or_warn(libraries: Iterator[Unrepairable]) -> None:
    for each in libraries:
        if each.wrong_results:
            raise RocforgeError(each.summary, each.fix)
        _warn_once("%s %s", each.summary, each.fix)


@functools.cache
def _warn_once(message: str, *values: str) -> None:
    """One command may ask for the repairs many times."""
    logger.warning(message, *values)


def _skipped() -> set[str]:
    known = [repair.name for repair in all_repairs()]
    names = set(os.environ.get(SKIP, "").lower().replace(",", " ").split())
    if unknown := sorted(names - {"all", *known}):
        raise InputError(
            f"{SKIP} lists {unknown[0]!r}, but no repair has that name.", nearest(unknown[0], known)
        )
    if names:
        _warn_once(
            "%s turns off these repairs of ROCm's bugs: %s. Results may be wrong.",
            SKIP,
            ", ".join(sorted(names)),
        )
    return set(known) if "all" in names else names


def _needed(situation: Situation) -> list[Repair]:
    skipped = _skipped()
    return [repair for repair in all_repairs() if situation.needs(repair) and repair.name not in skipped]


def _key(env: Env, situation: Situation, repairs: list[Repair]) -> str:
    """Cheap, since every run asks: a package's version and the file's size and time stand for its content."""
    inputs: list[object] = [sha256_file(path) for path in sorted(_HERE.glob("*.py"))]
    inputs += [sha256_file(_HERE / repair.interposer) for repair in repairs if repair.interposer]
    inputs += [(_edits(repair, situation), repair.tensile) for repair in repairs]
    for installed in situation.debian.values():
        if installed.known:
            status = env.files.outside(installed.path).stat()
            inputs += [installed.version, installed.path, status.st_size, status.st_mtime_ns]
    if any(repair.tensile for repair in repairs):
        inputs += [(path, path.stat().st_mtime_ns) for path in _own_files(situation)]
    return fingerprint(inputs)


def _edits(repair: Repair, situation: Situation) -> list[Edit]:
    known = {name: installed for name, installed in situation.debian.items() if installed.known}
    return [
        edit for edit in repair.edits if edit.library in known and known[edit.library].is_of(edit.release)
    ]


def _own_files(situation: Situation) -> list[Path]:
    return sorted(filter(Path.is_file, situation.own_kernels.iterdir())) if situation.own_kernels else []


def _make(env: Env, situation: Situation, repairs: list[Repair], folder: Path) -> None:
    copies = {}
    for name in dict.fromkeys(edit.library for repair in repairs for edit in _edits(repair, situation)):
        copies[name] = _edit_library(env, name, situation.debian[name], repairs, folder / _LIBRARIES)
    for repair in repairs:
        if repair.tensile:
            copies["rocblas"] = _repair_rocblas(env, situation, repair, folder / _KERNELS)
        if repair.interposer:
            _compile_interposer(env, repair, folder)
    write_json(folder / _COPIES, copies)


def _interposer_file(repair: Repair) -> str:
    return f"librocforge-{repair.name}.so"


def _compile_interposer(env: Env, repair: Repair, folder: Path) -> None:
    # A copy, since rocforge itself may be installed where the env cannot see it.
    shutil.copyfile(_HERE / repair.interposer, folder / repair.interposer)
    (folder / _LIBRARIES).mkdir(exist_ok=True)
    output = Path(_LIBRARIES, _interposer_file(repair))
    if not (made := env.run(["gcc", *_INTERPOSER_FLAGS, repair.interposer, "-o", output], cwd=folder)).ok:
        raise RocforgeError(
            f"{repair.why} gcc cannot compile the repair for that: {made.output.strip()[:300]}",
            f"Install gcc in the build environment ({env.name}), or run your `rocforge build` command again.",
        )


def _edit_library(
    env: Env, name: LibraryName, installed: Installed, repairs: list[Repair], folder: Path
) -> str:
    from rocforge._repairs.strings import SharedLibrary  # A run that has its repairs does without ELF.

    _copy_out(env, [installed.path], folder)
    copy = folder / installed.path.name
    library = SharedLibrary(copy.read_bytes())
    for repair in repairs:
        with _expected(repair, name, installed.version):
            for edit in repair.edits:
                if edit.library == name and installed.is_of(edit.release):
                    library.apply(edit)
    write_atomic(copy, bytes(library.data))
    return sha256_file(copy)[:16]


def _repair_rocblas(env: Env, situation: Situation, repair: Repair, folder: Path) -> str:
    """rocBLAS takes all of its kernels from one folder, so that also has those of the other GPUs."""
    from rocforge._repairs.tensile import mend

    installed, expected = situation.debian.get("rocblas"), repair.tensile
    folder.mkdir()
    if installed:
        originals = env.files.glob(installed.path.parent, f"rocblas/{_soversion(env, installed)}*/library/*")
        _copy_out(env, [path for path in originals if path.name.endswith("gfx803.co")], folder)
        for path in originals:
            if not (folder / path.name).exists():
                (folder / path.name).symlink_to(path)
    for path in _own_files(situation):
        link_or_copy(path, folder / path.name)
    kernels = faulty = 0
    with _expected(repair, "rocblas", installed.version if installed else "(your own build)"):
        for path in (files := sorted(folder.glob("*gfx803.co"))):
            data, changed, count = mend(path.read_bytes())
            write_atomic(path, data)
            kernels, faulty = kernels + count, faulty + len(changed)
        if expected and expected.kernels and (kernels, faulty) != (expected.kernels, expected.faulty):
            raise Mismatch(
                f"{faulty} of its {kernels} assembly kernels for gfx803 have the fault, "
                f"not {expected.faulty} of {expected.kernels}"
            )
    return fingerprint([sha256_file(path) for path in files])


def _soversion(env: Env, installed: Installed) -> str:
    """Debian keeps the kernels in a folder named like the library's file: 4.4.1 for librocblas.so.4.4."""
    return env.files.resolve(installed.path).name.partition(".so.")[2]


def _copy_out(env: Env, paths: list[Path], folder: Path) -> None:
    """By a command, since a container's files cannot be read from outside."""
    folder.mkdir(exist_ok=True)
    if paths:
        copied = env.run(["cp", "--dereference", "--no-preserve=mode", "--", *paths, folder])
        copied.check("Copying a ROCm library to repair the copy", f"Check the free space in {folder}.")


@contextmanager
def _expected(repair: Repair, library: LibraryName, version: str) -> Iterator[None]:
    try:
        yield
    except Mismatch as found:
        raise RocforgeError(
            f"Cannot apply the repair {repair.name} to {read_table().libraries[library].title} {version}, "
            f"which differs from what rocforge expects: {found}. The repair is for this bug: {repair.why}",
            f"Upgrade rocforge. Or, if this version no longer has the bug, set {SKIP}={repair.name} "
            "and check the results with `rocforge verify`.",
        ) from None
