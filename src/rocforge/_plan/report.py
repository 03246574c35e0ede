"""The plan of ``plan`` and ``build``: a graph for a stack, in words and figures."""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from rocforge import _home
from rocforge._checks.record import Check
from rocforge._checks.resources import disk_check, memory_check
from rocforge._errors import InputError
from rocforge._gpus import PublishedWheel, Setting, published_wheels
from rocforge._plan.folder import BuildFolder
from rocforge._plan.graph import BuildGraph
from rocforge._plan.node import BuildNode
from rocforge._plan.packages import Package, resolve, same_version
from rocforge._plan.platform import needs_torch, observe_platform
from rocforge._plan.request import Request
from rocforge._plan.root_choice import needs_own_root
from rocforge._plan.triton import TritonPlan, plan_triton
from rocforge._plan.variables import left_out
from rocforge._recipes import Recipe, known_recipe
from rocforge._secrets import redact_record
from rocforge._stack.record import TORCH, Stack, choose_stack, load_stack, rocm_label, stack_with_torch
from rocforge._text import GIB, nearest, version_tuple

_USER_OF_TORCH = Package(Recipe(format=1, name="application", after=[TORCH]))
_COMPILED = (".cc", ".cpp", ".cu", ".hip")
# Read by compilers, CMake or pip, whatever the tree says.
_GENERAL = ("CMAKE_", "PIP_", "HIP", "ROCM_", "CC", "CXX", "CFLAGS", "CPPFLAGS", "LD", "PATH", "PKG_")


class Estimate(Struct, frozen=True, kw_only=True):
    """Rough figures for the work that is left. Sizes are in bytes."""

    minutes: float
    disk: int
    memory: int


class PackagePlan(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    """The package's own version, or nothing while that is unknown."""
    local_version: str
    """What the wheel's version gets after a ``+``."""
    source: str
    steps: list[str]
    settings: list[Setting]
    provisional: bool
    evidence: str
    """Whether this version has really been built with this ROCm, and in this variant."""
    notes: list[str]
    finished: bool


class RequirementPlan(Struct, frozen=True):
    """What becomes of one line of a requirements file."""

    requirement: str
    where: str
    action: Literal["build", "keep", "install", "leave out", "decide later"]
    why: str


class Plan(Struct, frozen=True, kw_only=True):
    targets: list[str]
    build_targets: list[str]
    env: str
    rocm: str
    python: str
    stack: str
    jobs: int
    provisional: bool
    reasons: list[str]
    published: list[PublishedWheel]
    """What would spare building torch."""
    runtime: list[Setting]
    setup: list[str]
    packages: list[PackagePlan]
    estimate: Estimate
    warnings: list[str]
    blockers: list[Check]
    requirements: list[RequirementPlan] = []


def graph_for_stack(request: Request) -> tuple[BuildGraph, Stack]:
    packages = resolve(request)
    if request.torch and any(each.name == TORCH for each in packages):
        raise InputError(
            "--torch uses a torch that is built already, but `torch` is also among the packages.",
            "Give only one.",
        )
    users = [*packages, *([_USER_OF_TORCH] if request.needs_torch or request.requirements else [])]
    borrows = needs_torch(users) or any(each.recipe.decides_targets for each in packages)
    lender = stack_with_torch(request.torch) if request.torch and borrows else None
    if not (request.gpus or request.record) and (known := load_stack(request.name) or lender):
        request = request.replace(gpus=known.route.targets)
    platform = observe_platform(request, [each.recipe for each in users], has_torch=bool(lender))
    wanted = Stack(
        name=request.name or "",
        env=platform.env.name,
        python=platform.python.executable if platform.python else "",
        rocm=rocm_label(platform.sdk) if platform.sdk else "",
        route=platform.route,
        outside=str(platform.installed.torch.folder.parent) if platform.installed else "",
        outside_torch=platform.installed.torch.packaged if platform.installed else "",
    )
    stack = choose_stack(wanted)
    if not request.name and needs_own_root(named := request.replace(name=stack.name)):
        return graph_for_stack(named)
    if request.needs_torch and needs_torch(users) and not (lender or stack.torch):
        packages = [*packages, Package(known_recipe(TORCH), named=False)]
    graph = BuildGraph(request, packages, platform, stack.dependencies, lender)
    graph.checks += plan_triton(graph, stack).checks
    if misfit := next((check for check in graph.blockers if check.id == "torch-stack"), None):
        raise InputError(misfit.summary, misfit.fix)
    return graph, stack


def describe(graph: BuildGraph, stack: Stack | None = None) -> Plan:
    platform, route = graph.platform, graph.platform.route
    hashes, packages = {name: each.member.sha256 for name, each in graph.wheels.items()}, []
    minutes, disk = (platform.setup.minutes, platform.setup.disk_bytes) if platform.setup else (0.0, 0)
    for node in graph.nodes:
        folder = BuildFolder(node, graph)
        steps, result = folder.steps_left(hashes), folder.result()
        hashes[node.name] = result.member.sha256 if result and "compile" not in steps else ""
        packages.append(_package(folder, steps))
        if "compile" in steps and (node.package.named or not platform.unseen):
            minutes += _minutes_left(folder)
            # A build that has begun already holds some of its space.
            disk += int(node.recipe.cost.disk_gb * GIB * (0.3 if folder.path.exists() else 1))
    disk += (3 + len(route.build_targets)) * GIB if graph.request.portable else 0
    checks = [*graph.checks, disk_check(_home.home(), disk), memory_check(graph.memory, graph.per_job)]
    memory = max(graph.per_job, min(graph.memory, graph.jobs * graph.per_job))
    triton = plan_triton(graph, stack) if stack else TritonPlan()
    warnings = [f"{check.summary} {check.fix}" for check in checks if check.status == "warn"]
    shown = Plan(
        targets=route.targets,
        build_targets=route.build_targets,
        env=platform.env.name,
        rocm=platform.rocm,
        python=platform.python.version if platform.python else "",
        stack=stack.name if stack else "",
        jobs=graph.jobs,
        provisional=any(each.provisional for each in packages) or not platform.trials,
        reasons=[*_reasons(graph), *triton.reasons],
        published=_published(graph, packages),
        runtime=[*route.runtime, *triton.settings],
        setup=[*graph.setup, *filter(None, [graph.offer, triton.download])],
        packages=packages,
        estimate=Estimate(minutes=round(minutes, 1), disk=disk, memory=memory),
        warnings=[*route.warnings, *_source_warnings(graph), *warnings, *_request_warnings(graph)],
        blockers=[check for check in checks if check.status == "fail"],
    )
    return redact_record(shown)


def _package(folder: BuildFolder, steps: Sequence[str]) -> PackagePlan:
    node, graph = folder.node, folder.graph
    why = "How many files compile at once, chosen from the cores and the free memory."
    limit = Setting("MAX_JOBS", str(graph.jobs), why)
    how = ["at low optimisation"] if graph.request.quick else []
    how += ["with precompiled headers and the cache"] if graph.request.accel else []
    probes = (
        "; compare its results on the GPU, or on an emulated one, with the CPU's"
        if node.recipe.probes or node.recipe.decides_targets
        else ""
    )
    changes = [
        *(f"\n   - patch: {path}" for path in node.patches),
        *(f"\n   - edit: {edit.why}" for edit in node.edits),
    ]
    words = {
        "trials": "test ROCm's own libraries on an emulated GPU, "
        "and one kernel on the real GPU if this machine has it",
        "tools": f"a virtual environment with {', '.join(node.requirements)}",
        "prepare": f"a fresh copy of {node.copy.source.describe()}{''.join(changes)}",
        "configure": f"through {node.backend}; stop unless ROCm is on with the right targets",
        "canaries": "compile a few files first, so that an error shows in minutes",
        "compile": ", ".join(how) or "as upstream would",
        "package": "make the wheel, with the ROCm and the targets in its version",
        "gate": "check the wheel's GPU code, and import it in a clean environment" + probes,
    }
    return PackagePlan(
        name=node.name,
        version=node.version,
        local_version=node.local_version,
        source=node.copy.source.describe(),
        steps=[f"{step}: {words[step]}" for step in steps],
        settings=[*(each for each in folder.shown_settings if each.name != limit.name), limit],
        provisional=not (node.tree and graph.platform.trials) or bool(graph.platform.downloads),
        evidence=_evidence(node, graph.platform.rocm),
        notes=node.notes,
        finished=not steps,
    )


def _published(graph: BuildGraph, packages: Sequence[PackagePlan]) -> list[PublishedWheel]:
    """Nothing for a torch that is built already, or from the user's own code."""
    for node, package in zip(graph.nodes, packages, strict=True):
        if node.name == TORCH and not (package.finished or node.package.copy or node.patches):
            names = [each.name for each in graph.nodes]
            return published_wheels(graph.platform.route.targets, node.package.version, names)
    return []


def _evidence(node: BuildNode, rocm: str) -> str:
    if not (node.recipe.source.git or node.recipe.source.pypi):
        return ""
    pair = f"{node.name} {node.version or '(version unknown)'} with ROCm {rocm or '(none)'}"
    users_code = node.patches or (node.package.copy and not node.copy.source.needs_debian)
    for built in [] if users_code else node.built:
        if same_version(built.version, node.version) and built.rocm == rocm:
            return f"{pair} is known to build: {built.how}. It has not been run on an AMD GPU."
    others = "; ".join(f"{each.version} with ROCm {each.rocm} ({each.how})" for each in node.recipe.built)
    how = " in this way" if others else ""
    return f"{pair} has not been built by us{how}, so the build may fail. Known to build: {others or 'none'}."


def _minutes_left(folder: BuildFolder) -> float:
    """By this machine's last such build, or else by the recipe."""
    node, graph, journal = folder.node, folder.graph, folder.journal
    cost, quick = node.recipe.cost, graph.request.quick
    minutes = (cost.quick_minutes if quick else cost.minutes) * (cost.lean_share if graph.request.lean else 1)
    minutes *= 1 + cost.gpu_share * (len(graph.platform.route.build_targets) - 1)
    if not (node.recipe.markers or node.recipe.needs) and node.tree:
        # No recipe knows this project. A file that includes torch's headers takes far longer than another.
        each = (0.3 if quick else 0.6) if node.torch else 0.05
        minutes = 1 + each * sum(path.suffix in _COMPILED for path in node.tree.folder.rglob("*.*"))
    whole = (folder.core_minutes() or minutes) / min(graph.jobs, graph.platform.machine.cores or 1)
    spent = sum(journal.seconds.values()) / 60 if journal and journal.state != "done" else 0
    return max(whole - spent, whole / 20)


def _reasons(graph: BuildGraph) -> Iterator[str]:
    platform = graph.platform
    yield from (f"Build environment: {platform.env.name}. {platform.why}", *platform.route.reasons)
    if platform.rocblas_from:
        yield f"That rocBLAS is the one that was built for the stack {platform.rocblas_from.name}."
    yield from (
        check.summary for check in graph.checks if (check.id, check.status) == ("rocm-libraries", "ok")
    )
    if platform.sysroot:
        yield f"That machine's system is older, so this links against {platform.sysroot.what}."
    if torch := next((node.torch for node in graph.nodes if node.torch), ""):
        which = platform.installed.torch if platform.installed else f"torch {torch}"
        yield f"Extensions are built against {which}."
    if graph.request.portable:
        yield "Each wheel is then made portable, with wheels of ROCm's libraries, and is checked again."
    if flags := graph.request.flags:
        yield f"These variables of yours apply to the build: {', '.join(flags)}."


def _source_warnings(graph: BuildGraph) -> Iterator[str]:
    for node in graph.nodes:
        yield from node.copy.warnings
        first, last = node.recipe.supported_from, node.recipe.supported_to
        version = version_tuple(node.version)[:2]
        if version and not version_tuple(first or "0") <= version <= version_tuple(last or node.version):
            yield f"The recipe of {node.name} is for {first} to {last}, so {node.version} may fail to build."
    trees = [node.tree for node in graph.nodes if node.package.named]
    patched = "".join(path.read_text(errors="replace") for path in graph.request.patches)
    for name in graph.request.settings if all(trees) else ():
        switches = sorted({name for tree in trees if tree for name in tree.switches})
        if name not in switches and name not in patched and not name.startswith(_GENERAL):
            advice = f" {advice}" if (advice := nearest(name, switches)).endswith("?") else ""
            yield f"This source has no switch called {name}, so --set {name} may do nothing.{advice}"


def _request_warnings(graph: BuildGraph) -> Iterator[str]:
    request, names = graph.request, [node.name for node in graph.nodes]
    yield from left_out(request)
    for name in {name for node in graph.nodes for name in node.package.after}.difference(names):
        if name in graph.wheels and (command := graph.wheels[name].member.optimised_by):
            yield f"{name}: built with --quick, and so slow. For real work: {command}"
    if request.quick and graph.nodes:
        real = request.command(gpus=graph.platform.route.targets, quick=False)
        yield f"--quick makes a slow wheel, for trying a set-up. For real work: {real}"
