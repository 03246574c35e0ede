"""Which repairs apply: what is known of the libraries that a program will load, without opening them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from rocforge._gpus import gpu_for
from rocforge._repairs.table import LibraryName, Repair, read_table
from rocforge._rootfs import Rootfs
from rocforge._text import version_tuple


@dataclass(frozen=True)
class Installed:
    """A library of Debian's. ``path`` is as a program in the env sees it."""

    version: str
    path: Path
    known: bool
    """Whether it is of a release that the repairs are for."""

    def is_of(self, release: str | None) -> bool:
        return release is None or _is_of(self.version, release)


@dataclass(frozen=True)
class Situation:
    targets: Collection[str]
    """The processors whose code will run."""
    debian: dict[LibraryName, Installed]
    own_kernels: Path | None
    """Where the rocBLAS that takes the place of the installed one has its tuned kernels, if any."""
    tuned_rocblas: bool
    old_softmax: bool = False

    def needs(self, repair: Repair) -> bool:
        when, supported = repair.when, [gpu_for(target).supports for target in self.targets]
        library = self.debian.get(when.debian) if when.debian else None
        return (
            (when.debian is None or (library is not None and library.is_of(when.release)))
            and (when.target is None or when.target in self.targets)
            and (when.target_lacks is None or any(when.target_lacks not in each for each in supported))
            and when.own_rocblas in (None, self.own_kernels is not None)
            and when.tuned_rocblas in (None, self.tuned_rocblas)
            and when.wavefront in (None, *(gpu_for(target).wavefront for target in self.targets))
            and when.old_softmax in (None, self.old_softmax)
        )


def observe(
    files: Rootfs,
    rocm: Path | None,
    targets: Collection[str],
    unserved: Collection[str],
    rocblas: Path | None,
) -> Situation:
    debian = _debian_libraries(files) if rocm == Path("/usr") else {}
    if rocblas is None:
        return Situation(targets, debian, None, tuned_rocblas=not set(unserved) & set(targets))
    debian.pop("rocblas", None)
    kernels = rocblas / "rocblas.libs/rocblas/library"
    tuned = all(any(kernels.glob(f"*{target}[.-]*")) for target in targets)
    return Situation(targets, debian, kernels, tuned)


def _debian_libraries(files: Rootfs) -> dict[LibraryName, Installed]:
    """AMD's own packages have other names."""
    status, found = files.read("/var/lib/dpkg/status"), {}
    for name, library in read_table().libraries.items():
        stanza = rf"\nPackage: {library.package}\nStatus: .* installed\n(?:.+\n)*?Version: (?:\d+:)?(.+)"
        versions = re.findall(stanza, f"\n{status}")
        known = [version for version in versions if any(_is_of(version, each) for each in library.releases)]
        path = files.first("/usr/lib", f"*-linux-gnu/{library.file}")
        if known and path:
            found[name] = Installed(known[0], path, known=True)
        elif versions:
            found[name] = Installed(versions[0], Path("/usr/lib"), known=False)
    return found


def _is_of(version: str, release: str) -> bool:
    return version_tuple(version)[:2] == version_tuple(release)
