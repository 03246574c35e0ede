"""A job in words and figures: its steps, its cost, and how far it can be trusted."""

from collections.abc import Iterator, Sequence

from rocforge._gpus import Setting
from rocforge._journal import read_journal
from rocforge._plan.job import Job
from rocforge._plan.measured import recall
from rocforge._plan.records import PackagePlan
from rocforge._plan.request import Request
from rocforge._plan.site import Site
from rocforge._plan.wanted import same_version
from rocforge._text import nearest, version_tuple

_COMPILED = (".cc", ".cpp", ".cu", ".hip")
# Read by compilers, CMake or pip, whatever the tree says.
_GENERAL = (
    "CMAKE_",
    "PIP_",
    "HIP",
    "ROCM_",
    "CC",
    "CXX",
    "CFLAGS",
    "CPPFLAGS",
    "LD",
    "PATH",
    "MAX_JOBS",
    "PKG_",
)


def describe_job(job: Job, request: Request, site: Site, jobs: int) -> PackagePlan:
    limit = Setting("MAX_JOBS", str(jobs), "Follows the cores and the free memory. The launcher enforces it.")
    return PackagePlan(
        name=job.name,
        version=job.version,
        local_version=job.local_version,
        source=job.copy.source.describe(),
        steps=list(_steps(job, request)),
        settings=[*(setting for setting in job.settings if setting.name != limit.name), limit],
        provisional=job.provisional,
        evidence=_evidence(job, site),
        notes=job.notes,
        finished=job.wheel is not None,
    )


def minutes_left(job: Job, request: Request, site: Site, jobs: int) -> float:
    """By this machine's last such build, or else by the recipe."""
    whole = (recall(job, request, len(site.route.build_targets)) or _core_minutes(job, request, site)) / jobs
    journal = read_journal(job.folder)
    spent = sum(journal.seconds.values()) / 60 if journal and journal.state != "done" else 0
    return max(whole - spent, whole / 20)


def _core_minutes(job: Job, request: Request, site: Site) -> float:
    cost = job.recipe.cost
    if not (job.recipe.markers or job.recipe.needs) and job.copy.tree:
        # No recipe knows this project. A file that includes torch's headers takes far longer than another.
        each = (0.3 if request.quick else 0.6) if job.torch else 0.05
        return 1 + each * sum(path.suffix in _COMPILED for path in job.copy.tree.folder.rglob("*.*"))
    minutes = (cost.quick_minutes if request.quick else cost.minutes) * (
        cost.lean_share if request.lean else 1
    )
    return minutes * (1 + cost.gpu_share * (len(site.route.build_targets) - 1))


def version_warnings(job: Job) -> Iterator[str]:
    recipe, release = job.recipe, version_tuple(job.version)[:2]
    span = f"It is written for {recipe.supported_from} to {recipe.supported_to}, so this is a best effort."
    if release and recipe.supported_from and release < version_tuple(recipe.supported_from):
        yield f"{job.name} {job.version} is older than the recipe. {span}"
    if release and recipe.supported_to and release > version_tuple(recipe.supported_to):
        yield f"{job.name} {job.version} is newer than the recipe. {span}"


def switch_warnings(request: Request, jobs: Sequence[Job]) -> Iterator[str]:
    trees = [job.copy.tree for job in jobs if job.named]
    if not all(trees):
        return
    switches = {name for tree in trees if tree for name in tree.switches}
    patched = "".join(path.read_text(errors="replace") for path in request.patches)
    for name in request.settings:
        if name not in switches and name not in patched and not name.startswith(_GENERAL):
            advice = nearest(name, sorted(switches))
            advice = f" {advice}" if advice.startswith("Did you mean") else ""
            yield f"This source has no switch called {name}, so --set {name} may do nothing.{advice}"


def _steps(job: Job, request: Request) -> Iterator[str]:
    yield f"fetch: {job.copy.source.describe()}"
    yield from (f"patch: {path}" for path in job.patches)
    yield from (f"edit: {edit.why}" for edit in job.edits)
    yield f"tools: a virtual environment with {', '.join(job.requirements)}"
    if job.backend != "pep517":
        yield f"configure: through {job.backend}; stop unless ROCm is on with the right targets"
    if job.backend != "pep517" and request.accel:
        yield "canaries: compile one file of each kind first, and the fragile ones"
    how = ["at low optimisation"] * request.quick + ["with precompiled headers and the cache"] * request.accel
    yield f"compile: {', '.join(how) or 'as upstream would'}"
    yield "package: make the wheel, with the ROCm and the targets in its version"
    yield "gate: read its GPU code, and import it in a clean environment"


def _evidence(job: Job, site: Site) -> str:
    if not job.recipe.source.git and not job.recipe.source.pypi:
        return ""
    pair = f"{job.name} {job.version or '(version unknown)'} with ROCm {site.rocm or '(none)'}"
    for built in job.recipe.built:
        if same_version(built.version, job.version) and built.rocm == site.rocm:
            return f"{pair} has really been built: {built.how}. It has not been run on an AMD GPU."
    others = ", ".join(f"{built.version} with ROCm {built.rocm}" for built in job.recipe.built)
    return f"{pair} is only planned for, and has not been built by us. Really built: {others or 'none'}."
