"""Every combination of packages, GPUs, Pythons and torch versions, built here or on a cluster."""

from rocforge._matrix.records import Matrix
from rocforge._matrix.running import matrix

__all__ = ["Matrix", "matrix"]
