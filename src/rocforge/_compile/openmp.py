"""Leaving out LLVM's OpenMP pass where it has nothing to work on.

With -fopenmp it reads a function again for each one that it calls. torch registers thousands of operators in
one function, so such a file takes five times as long, and comes out the same.
"""

from __future__ import annotations

import re

from .programs import read

SKIP = ["-mllvm", "-openmp-opt-disable"]


def seems_unused(job: list[str], included: set[str]) -> bool:
    """A guess before the compile, by the files that it includes."""
    if "-fopenmp" not in job or "-emit-obj" not in job or job[-2] != "c++":
        return False
    return not any(name.endswith("/omp.h") for name in included) and "pragma omp" not in read(job[-1])


def wrongly_skipped(job: list[str]) -> bool:
    """The pass works on calls to OpenMP's library, and the object names those."""
    return SKIP[1] in job and bool(re.search("__kmpc_|\0omp_", read(job[job.index("-o") + 1])))
