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

        library = Rootfs().first(self.folder, "lib/libtorch_hip.so*")
        return gpu_code(library, wanted) if library else None

    def rocblas(self) -> frozenset[str] | None:
        """The targets of the rocBLAS that it bundles. None if it uses the system's."""
        return rocblas_targets(Rootfs(), self.folder)


def read_torch(folder: Path, files: Rootfs | None = None) -> Torch | None:
    """None unless a built torch is there: the build writes ``version.py``."""
    text = (files or Rootfs()).read(folder / "version.py")

    def value(name: str) -> str:
        found = re.search(rf"""(?m)^{name}\b[^=\n]*= *["']([^"'\n]{{1,100}})["']""", text)
        return found[1] if found else ""

    return Torch(folder, version, value("hip"), value("cuda")) if (version := value("__version__")) else None
