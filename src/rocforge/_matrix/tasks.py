"""From a file's lists to its cells, each with what it waits for."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rocforge._errors import InputError
from rocforge._files import fingerprint
from rocforge._matrix import possible
from rocforge._matrix.file import MatrixFile
from rocforge._matrix.packages import Contents, Package, own_version
from rocforge._matrix.records import Cell, Status
from rocforge._matrix.survey import Ground
from rocforge._plan import Options
from rocforge._plan.wanted import default_source
from rocforge._recipes import project_recipe
from rocforge._stack import ROCBLAS, Member, Stack


@dataclass(eq=False, kw_only=True)
class Task:
    cell: Cell
    package: Package
    options: Options
    env: str
    key: str
    """A digest of all that its wheel depends on, but for the Python."""
    lane: str
    """Shared by the wheels that work together: one wheel set, Python and torch."""
    folder: str
    """Shared by the cells that differ in the GPU alone, and so have the same host objects."""
    needs: list["Task"] = field(default_factory=list)
    """Also what those need."""
    lender: Stack | None = None
    twin: "Task | None" = None
    """An earlier cell whose wheel is also this one's."""
    member: Member | None = None
    attempts: int = 0

    @property
    def is_torch(self) -> bool:
        return self.package.wanted.is_torch

    @property
    def title(self) -> str:
        cell = self.cell
        words = [f"{cell.package} for {'+'.join(cell.gpus)}", cell.python and f"Python {cell.python}"]
        return ", ".join(filter(None, [*words, cell.torch and f"torch {cell.torch}"]))

    def settle(self, status: Status, reason: str, **more: object) -> None:
        self.cell = replace(self.cell, status=status, reason=reason, **more)


def rocm_parts(contents: Contents) -> list[str]:
    recipes = [
        each.wanted.recipe for each in [*contents.packages, *contents.torches] if isinstance(each, Package)
    ]
    recipes += [project_recipe()] if contents.on_torch else []
    return sorted({part for recipe in recipes for part in recipe.usual_parts})


def make_tasks(file: MatrixFile, contents: Contents, grounds: Sequence[Ground]) -> list[Task]:
    """The GPU changes fastest, since that leaves a build's folder and its host objects as they are."""
    tasks: list[Task] = []
    for torch, python, (gpus, ground) in itertools.product(
        [None, *contents.torches], file.pythons or [""], list(zip(file.gpus, grounds, strict=True))
    ):
        tasks += _lane(contents, torch, python, gpus, ground, tasks)
    first: dict[tuple[str, str], Task] = {}
    for task in tasks:
        python = "" if task.package.name == ROCBLAS else task.cell.python  # Its wheel serves any.
        if task.cell.status == "planned" and (other := first.setdefault((task.key, python), task)) != task:
            task.twin = other
        task.needs = [each.twin or each for each in task.needs]
    return tasks


def _lane(
    contents: Contents,
    torch: Package | Stack | None,
    python: str,
    gpus: list[str],
    ground: Ground,
    earlier: Sequence[Task],
) -> Iterator[Task]:
    lender = torch if isinstance(torch, Stack) else None
    packages = [each for each in contents.packages if (each.name in contents.on_torch) == bool(torch)]
    packages = [torch, *packages] if isinstance(torch, Package) else packages
    python = python or (possible.stack_python(lender) if lender else "")
    options = ground.options | Options(python=python or None)
    python, version = python or ground.python, _torch_version(torch, ground) if torch else ""
    setup = [ground.env, ground.rocm, sorted(ground.build_targets), options.get("quick", False)]
    base = lender.members["torch"].sha256 if lender else torch.identity if isinstance(torch, Package) else ""
    setup += [base, version, bool(torch) and options.get("lean", False)]
    # A package that needs no torch is built once, and serves the lanes of every torch.
    known = {
        each.package.name: each
        for each in (earlier if any(set(package.after) - {"torch"} for package in packages) else ())
        if not each.cell.torch and each.cell.gpus == gpus and each.cell.python == python
    }
    for package in packages:
        direct = [known[name] for name in package.after if name in known]
        needs = list(dict.fromkeys(each for one in direct for each in [*one.needs, one]))
        known[package.name] = task = Task(
            cell=Cell(package=package.name, gpus=gpus, python=python, torch=version),
            package=package,
            options=options,
            env=ground.env,
            key=fingerprint(package.identity, setup, [each.key for each in needs]),
            lane=fingerprint(setup, python),
            folder=fingerprint(package.name, base, python),
            needs=needs,
            lender=lender,
        )
        reason = possible.stack_obstacle(lender, ground, python) if lender else ""
        reason = reason or next((each.cell.reason for each in needs if each.cell.status == "dropped"), "")
        if reason := reason or possible.obstacle(package, ground, python, version):
            task.settle("dropped", reason)
        elif package.unread:
            task.settle("failed", package.unread)
        else:
            task.settle("planned", _remark(task, ground))
        yield task


def _remark(task: Task, ground: Ground) -> str:
    if (copy := task.package.wanted.copy) and not copy.tree:
        return "Provisional: its name and its needs are known once it is fetched."
    if task.lender and (lacking := sorted(set(ground.build_targets) - set(task.lender.route.build_targets))):
        return (
            f"The torch of {task.lender.name} has no code for {', '.join(lacking)}; users need one that has."
        )
    return ""


def _torch_version(torch: Package | Stack, ground: Ground) -> str:
    if (version := own_version(torch)) or isinstance(torch, Stack):
        return version
    try:
        default = default_source(torch.wanted, in_debian=ground.in_debian, rocm=ground.rocm, torch="")[1]
    except InputError:
        default = ""  # Its build says what the recipe lacks.
    return "unknown" if torch.wanted.copy or not default else default
