"""Faults of ROCm's libraries, mended in copies of our own and by variables. The install is only read."""

from rocforge._repairs.prepare import (
    SKIP,
    Repairs,
    Unrepairable,
    prepare_repairs,
    refuse_or_warn,
    unrepairable,
)
from rocforge._repairs.table import Repair, all_repairs

__all__ = [
    "SKIP",
    "Repair",
    "Repairs",
    "Unrepairable",
    "all_repairs",
    "prepare_repairs",
    "refuse_or_warn",
    "unrepairable",
]
