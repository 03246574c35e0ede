"""All the variables that a GPU program needs, on this machine's cards or on a virtual one."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from rocforge._emulate import VirtualCard
from rocforge._env import Env
from rocforge._gpus import Route, all_gpus, override_version, processor, runtime_for
from rocforge._machine import observe
from rocforge._repairs import Repairs, Unrepairable, prepare_repairs, unrepairable
from rocforge._rootfs import Rootfs
from rocforge._store import Entry
from rocforge._triton import triton_variables

logger = logging.getLogger(__name__)

Cards = Sequence[tuple[int | None, str | None]]
"""Each GPU's KFD node and target."""

VIRTUAL_KERNELS = Entry("cache", "virtual-miopen")
"""What MIOpen compiles and measures on a virtual card."""

OVERRIDE, KEEP_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION", "ROCFORGE_KEEP_OVERRIDE"
IGNORED_OVERRIDE = (
    f"Your %s=%s is ignored: it does not fit the GPU code of these wheels. "
    f"Unset it, or set {KEEP_OVERRIDE}=1 to use it anyway."
)
# Guides for gfx803 have users set this, and Tensile's own kernels for it give wrong products.
KERNELS = "ROCBLAS_TENSILE_LIBPATH"
IGNORED_KERNELS = (
    "Your %s=%s is not used: on gfx803, only rocforge's repaired kernels are known to be right. "
    "You can unset it."
)

_VISIBILITY = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
_CACHE = "MIOPEN_CUSTOM_CACHE_DIR"


def runtime_variables(
    env: Env,
    route: Route,
    outside: Mapping[str, str],
    *,
    rocm: Path | None,
    rocblas: Path | None = None,
    torch: str = "",
    old_softmax: bool = False,
    cards: Cards | None = None,
    card: VirtualCard | None = None,
    log: Path | None = None,
) -> dict[str, str]:
    """``outside`` with the overrides and repairs for ``cards``, by default this machine's.

    ``rocm`` is the prefix of the ROCm that will be loaded, and ``rocblas`` the folder where a wheel of
    rocBLAS is installed. With ``card``, a program sees only that virtual card, which writes to ``log``.
    ``torch`` is the version of a torch that rocforge built, and ``old_softmax`` says that its softmax
    needs the repair.
    """
    if card:
        cards = [(card.node, card.target)]
    elif cards is None:
        cards = present_cards()
    outside = without_unfit_overrides(route, cards, outside)
    repairs = route_repairs(env, route, cards, rocm=rocm, rocblas=rocblas, old_softmax=old_softmax)
    variables = _with_repairs(outside, repairs) | card_variables(route, cards, outside)
    variables = triton_variables(torch, code_targets(route, cards), env.files, rocm) | variables
    if rocblas:
        _put_first(variables, str(rocblas / "rocblas.libs"))
    if not card:
        return variables
    miopen = repairs.copies.get("miopen", "unrepaired")
    return virtual_card_variables(card, variables, log, miopen, repairs.digest)


def virtual_card_variables(
    card: VirtualCard, outside: Mapping[str, str], log: Path | None, miopen: str, settings: str = ""
) -> dict[str, str]:
    """``miopen`` and ``settings`` are digests of that library, and of what else decides its timings."""
    # MIOpen would otherwise choose a real card's kernels by how fast they were on the emulator.
    kernels = VIRTUAL_KERNELS.claim() / miopen
    variables = {**outside, _CACHE: str(kernels), "MIOPEN_USER_DB_PATH": str(kernels / f"db-{settings}")}
    variables.setdefault("TORCHINDUCTOR_CACHE_DIR", str(kernels / "inductor"))
    return card.variables(variables, log)


def present_cards() -> Cards:
    return [(card.node, card.target) for card in observe(Rootfs()).gpus]


def fitting_overrides(route: Route, cards: Cards) -> dict[str, list[str]]:
    """The values that each override variable may have. Those under "" are for any that is not listed.

    A value fits if it names code that was built, and takes no card away from the code that was built for it.
    """
    built = list(dict.fromkeys(map(processor, route.build_targets)))
    code = [(node, each) for node, target in cards for each in _built_code(built, target)]

    def values(wanted: Sequence[str]) -> list[str]:
        return [override_version(target) for target in built if set(wanted) <= {target}]

    own = {f"{OVERRIDE}_{node}": values([target]) for node, target in code if node is not None}
    return {"": values([]), OVERRIDE: values([target for _, target in code]), **own}


def _built_code(built: Sequence[str], target: str | None) -> list[str]:
    gpu = all_gpus().get(target or "")
    return [each for each in (gpu.target, gpu.runs_as) if each and each in built][:1] if gpu else []


def without_unfit_overrides(route: Route, cards: Cards, outside: Mapping[str, str]) -> dict[str, str]:
    """Old guides have people export one for good. Kernels then fail, hang, or give zeros without an error."""
    variables, fitting = dict(outside), fitting_overrides(route, cards)
    for name, value in outside.items() if outside.get(KEEP_OVERRIDE) != "1" else ():
        if name.startswith(OVERRIDE) and value not in fitting.get(name, fitting[""]):
            logger.warning(IGNORED_OVERRIDE, name, variables.pop(name))
    return variables


def card_variables(route: Route, cards: Cards, outside: Mapping[str, str]) -> dict[str, str]:
    """The settings for these GPUs, without those that the user has made."""
    wanted = {setting.name: setting.value for setting in runtime_for(route, cards)}
    if any(name in outside for name in _VISIBILITY):
        wanted.pop(_VISIBILITY[0], None)
    if outside.get(KEEP_OVERRIDE) == "1" and OVERRIDE in outside:  # One for a single card would come first.
        wanted = {name: value for name, value in wanted.items() if not name.startswith(OVERRIDE)}
    for name, value in wanted.items():
        if outside.get(name, value) != value:
            logger.warning(
                "Your %s=%s is kept, but this stack is made for %s=%s. Unset it if the GPU does not work.",
                *(name, outside[name], name, value),
            )
    return {name: value for name, value in wanted.items() if name not in outside}


def route_repairs(
    env: Env,
    route: Route,
    cards: Cards,
    *,
    rocm: Path | None,
    rocblas: Path | None = None,
    old_softmax: bool = False,
) -> Repairs:
    """Without ``cards``, for all of the route's GPUs."""
    unserved = [processor(target) for target in route.unserved]
    targets = code_targets(route, cards)
    return prepare_repairs(env, rocm, targets, unserved=unserved, rocblas=rocblas, old_softmax=old_softmax)


def route_unrepairable(
    env: Env,
    route: Route,
    cards: Cards,
    linked: Callable[[], Collection[str]],
    *,
    rocm: Path | None,
    own_rocblas: bool,
) -> Iterator[Unrepairable]:
    """Of the libraries that a program loads, those that ``route_repairs`` has to leave as they are."""
    targets, unserved = code_targets(route, cards), [processor(target) for target in route.unserved]
    return unrepairable(env.files, rocm, targets, linked, unserved=unserved, own_rocblas=own_rocblas)


def code_targets(route: Route, cards: Cards) -> list[str]:
    """The processors whose code these cards will load: under an override, not their own."""
    built = list(dict.fromkeys(map(processor, route.build_targets)))
    gpus = [gpu for _, target in cards if (gpu := all_gpus().get(target or ""))]
    code = {gpu.target if gpu.target in built else gpu.runs_as for gpu in gpus}
    # Cards that the route is not for are hidden, unless there is no other.
    return [target for target in built if target in code] or [gpu.target for gpu in gpus] or built


def _with_repairs(outside: Mapping[str, str], repairs: Repairs) -> dict[str, str]:
    wanted = repairs.variables()
    variables = wanted | dict(outside)
    if folder := wanted.get("LD_LIBRARY_PATH"):
        _put_first(variables, folder)
    if (ours := wanted.get("LD_PRELOAD")) and ours not in variables["LD_PRELOAD"]:
        # Last, since ours call the HIP runtime itself.
        variables["LD_PRELOAD"] = f"{variables['LD_PRELOAD']} {ours}".strip()
    for name, flags in wanted.items():
        if name.endswith("_APPEND") and flags not in variables[name]:
            variables[name] = f"{flags} {variables[name]}".strip()
    if _CACHE in wanted and not variables[_CACHE].endswith(name := Path(wanted[_CACHE]).name):
        # The user's folder may hold kernels that were compiled without the repairs.
        variables[_CACHE] = str(Path(outside[_CACHE], name)) if outside[_CACHE] else wanted[_CACHE]
    if KERNELS in wanted and variables[KERNELS] != wanted[KERNELS]:
        logger.warning(IGNORED_KERNELS, KERNELS, variables[KERNELS])
        variables[KERNELS] = wanted[KERNELS]
    return variables


def _put_first(variables: dict[str, str], folder: str) -> None:
    folders = [folder, *variables.get("LD_LIBRARY_PATH", "").split(":")]
    variables["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
