"""What an installed torch was built for, read from its files. It is never imported."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rocforge._rootfs import Rootfs
from rocforge._sdk import rocblas_targets


class Torch(NamedTuple):
    folder: Path
    version: str
    hip: str
    cuda: str
    packaged: str
    """Its version for pip. In AMD's wheels that differs from ``version``."""
    files: Rootfs

    @property
    def kind(self) -> str:
        return f"ROCm {self.hip}" if self.hip else f"CUDA {self.cuda}" if self.cuda else "the CPU only"

    def __str__(self) -> str:
        return f"torch {self.version} for {self.kind} in {self.folder}"

    def libraries(self) -> list[Path]:
        return Rootfs().glob(self.folder, "lib/lib*.so*")

    def code(self, wanted: Collection[str]) -> set[str] | None:
        """The targets of its own kernels: all of them if one of ``wanted`` is not there. None if unknown."""
        from rocforge._audit.quick import gpu_code  # slow to import, and not needed without a torch

        library = self.files.first(self.folder, "lib/libtorch_hip.so*")
        # An image's outline has only the names of its libraries.
        return gpu_code(library, wanted) if library and self.files == Rootfs() else None

    def rocblas(self) -> frozenset[str] | None:
        """The targets of the rocBLAS that it bundles. None if it uses the system's."""
        return rocblas_targets(self.files, self.folder)


def read_torch(folder: Path, files: Rootfs | None = None) -> Torch | None:
    """None unless a built torch is there: the build writes ``version.py``."""
    files = files or Rootfs()
    text = files.read(folder / "version.py")

    def value(name: str) -> str:
        found = re.search(rf"""(?m)^{name}\b[^=\n]*= *["']([^"'\n]{{1,100}})["']""", text)
        return found[1] if found else ""

    if not (version := value("__version__")):
        return None
    info = files.first(folder.parent, "torch-*.dist-info")
    packaged = info.stem.removeprefix("torch-") if info else version
    return Torch(folder, version, value("hip"), value("cuda"), packaged, files)
