"""Whether a stack gets Triton, which torch.compile and many libraries need."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from rocforge._checks.record import Check
from rocforge._gpus import Setting, processor
from rocforge._plan.graph import BuildGraph
from rocforge._plan.packages import release
from rocforge._stack import TORCH, Stack
from rocforge._triton import (
    TRITON,
    Release,
    installed_triton,
    paired_triton,
    triton_misfit,
    triton_pin,
    triton_settings,
)

_WITHOUT = (
    "torch.compile and Triton kernels do not work on that GPU. The rest of PyTorch does not need Triton."
)


@dataclass(frozen=True, kw_only=True)
class TritonPlan:
    release: Release | None = None
    """The one that the stack is to have as a member."""
    torch: str = ""
    download: str = ""
    """What needs consent, unless the stack has that release. Without ``release``, pip downloads it."""
    required: bool = False
    """The build cannot go on without it."""
    reasons: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)


def torch_version(graph: BuildGraph) -> str:
    """Of the torch that the stack will have, if rocforge builds or has built it."""
    if node := next((each for each in graph.nodes if each.name == TORCH), None):
        return f"{node.version or 0}+{node.local_version}"
    return graph.wheels[TORCH].member.version if TORCH in graph.wheels else ""


def users_triton(graph: BuildGraph) -> str:
    """The version of the one beside the user's own torch."""
    installed = graph.platform.installed
    return installed_triton(installed.torch.folder.parent) if installed else ""


def graph_pin(graph: BuildGraph) -> dict[str, str]:
    """For pip, whatever may ask it for Triton."""
    if installed := graph.platform.installed:
        return triton_pin(installed.torch.packaged, installed.torch.folder.parent)
    return triton_pin(torch_version(graph))


def download_by_pip(graph: BuildGraph) -> str:
    """What needs consent where packages require Triton, and get it as they get any other requirement."""
    users = [node.name for node in graph.nodes if node.needs_triton]
    if not users or TRITON in graph.wheels or users_triton(graph):
        return ""
    which = f"Triton {pin}" if (pin := graph_pin(graph).get(TRITON)) else "the newest Triton"
    return f"Download {which} for {', '.join(users)}: up to about 300 MB."


def plan_triton(graph: BuildGraph, stack: Stack) -> TritonPlan:
    by_pip = "".join(map(installed_triton, stack.folder.glob("venv/lib/*/site-packages")))
    plan = _plan_member(graph, stack, by_pip)
    if plan.release or by_pip or not (download := download_by_pip(graph)):
        return plan
    return replace(plan, download=download, required=True)


def _plan_member(graph: BuildGraph, stack: Stack, by_pip: str) -> TritonPlan:
    """``by_pip`` is the version that someone has installed in the stack with pip."""
    torch, asked = torch_version(graph), graph.request.triton
    targets = list(dict.fromkeys(map(processor, graph.platform.route.build_targets)))
    building = [node.name for node in graph.nodes if node.needs_triton]
    users = building or [name for name, each in graph.wheels.items() if TRITON in each.member.needs]
    # A stack's limits are told when it gets its torch, and not again with each extension.
    told = torch == stack.torch and not (graph.request.needs_torch or graph.request.requirements or building)

    def none(summary: str, fix: str, *, blocks: bool = asked) -> TritonPlan:
        check = Check("triton", "fail" if blocks else "warn", summary, fix)
        return TritonPlan(checks=[] if told else [check], settings=triton_settings(torch, targets))

    if graph.platform.installed and asked:
        return none(
            "Your own torch needs the Triton from its index.",
            "Install that Triton with pip, in the same environment.",
        )
    if not torch:
        return TritonPlan()
    paired = paired_triton(torch)
    # Whoever has put a Triton there with pip keeps it, unless a package would then run on the wrong one.
    if by_pip and not asked and not (users and paired and by_pip != paired.version):
        misfit = "" if TRITON in graph.wheels else triton_misfit(by_pip, torch)
        fix = "After this build, `rocforge run -- pip install triton` replaces it with that one."
        return TritonPlan(checks=[Check("triton", "warn", misfit, fix)] if misfit else [])
    if not paired:
        fix = "For torch.compile, install the one that it requires with `rocforge run -- pip install`."
        return none(f"rocforge knows no Triton for torch {release(torch)}.", fix)
    which = f"Triton {paired.version}, which goes with torch {release(torch)},"
    if not paired.runs_on(graph.platform.python_minor):
        fix = f"For {', '.join(building) or 'torch.compile'}, give --python {paired.newest_python}."
        summary = f"{which} has no wheel for Python {graph.platform.python_minor}."
        return none(summary, fix, blocks=asked or bool(building))
    checks = list(_target_checks(paired, which, targets))
    # A package imports it even where none of its kernels can be compiled.
    if not (users or any(map(paired.serves, targets))):
        return none(checks[0].summary, checks[0].fix)
    there = TRITON in graph.wheels and graph.wheels[TRITON].member.version == paired.version
    download = f"Download Triton {paired.version} for {', '.join(users) or 'torch.compile'}"
    return TritonPlan(
        release=paired,
        torch=torch,
        download="" if there else f"{download}: {paired.megabytes} MB.",
        required=asked or bool(users),
        reasons=[f"The stack gets Triton {paired.version}, the release for its torch."] * (not there),
        checks=[] if told else [*checks, *_range_checks(graph, paired, torch)],
        settings=triton_settings(torch, targets),
    )


def _target_checks(paired: Release, which: str, targets: Sequence[str]) -> Iterator[Check]:
    if lacking := [target for target in targets if not paired.serves(target)]:
        yield Check("triton", "warn", f"{which} cannot compile for {', '.join(lacking)}.", _WITHOUT)
    if weak := [target for target in targets if target in paired.no_half_products]:
        summary = f"{which} cannot compile a matrix product in float16 (tl.dot) for {', '.join(weak)}."
        fix = "On that GPU, use PyTorch's own attention instead of Triton kernels."
        yield Check("triton", "warn", summary, fix)


def _range_checks(graph: BuildGraph, paired: Release, torch: str) -> Iterator[Check]:
    for node in graph.nodes:
        for each in node.tree.dependencies if node.tree else ():
            if canonicalize_name(each.name) == TRITON and paired.version not in each.specifier:
                summary = (
                    f"{node.name} asks for triton{each.specifier}, "
                    f"but gets {paired.version}, the release for torch {release(torch)}."
                )
                fix = f"If it fails with that, name another release of {node.name}, or build another torch."
                yield Check("triton", "warn", summary, fix)
