"""What a build of torch needs, by its recipe. That is what the doctor measures a machine against."""

import functools

from rocforge._files import DATA
from rocforge._recipes import Facts, Recipe, holds, load_recipe
from rocforge._sdk import Sdk
from rocforge._text import GIB


@functools.cache
def _torch() -> Recipe:
    return load_recipe(DATA / "recipes/torch.toml")


def parts(sdk: Sdk) -> list[str]:
    """Those that every supported torch needs. What depends on the source is left to ``plan``."""
    facts = Facts(
        tree=None,
        debian=False,
        uses_torch=False,
        lean=False,
        quick=False,
        gpus=[],
        version=_torch().supported_from or "",
        rocm=sdk.version,
        rocm_lacks=lambda _: None,
    )
    return [part for needs in _torch().needs if holds(needs.when, facts) for part in needs.rocm]


def memory_per_job() -> int:
    return int(_torch().cost.job_gb * GIB)


def disk() -> int:
    return int(_torch().cost.disk_gb * GIB)
