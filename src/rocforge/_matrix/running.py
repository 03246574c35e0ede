"""A whole matrix: the file, the cells, consent, the builds, and the index."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocforge._build import Progress
from rocforge._errors import RocforgeError
from rocforge._matrix.cluster import Cluster
from rocforge._matrix.dispatch import Dispatcher
from rocforge._matrix.file import MatrixFile
from rocforge._matrix.packages import read_contents
from rocforge._matrix.records import Matrix
from rocforge._matrix.shelf import Shelf
from rocforge._matrix.survey import needs_consent, survey
from rocforge._matrix.tasks import Task, make_tasks, rocm_parts
from rocforge._matrix.transfer import Arguments, Lost, T
from rocforge._matrix.workers import Pool, ThisMachine
from rocforge._plan import Options, parse_request
from rocforge._publish import index
from rocforge._stack import ROCBLAS

logger = logging.getLogger(__name__)


def matrix(
    file: str | Path,
    *,
    out: str | Path = "wheelhouse",
    dry_run: bool = False,
    scheduler: str | None = None,
    jobs: int | None = None,
    memory: str | int | None = None,
    yes: bool | Callable[[Sequence[str]], bool] = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Matrix:
    """Build every cell of a matrix file that ``out`` lacks, and write the index of ``out``.

    A failed cell raises nothing: see its ``status``. ``on_progress`` hears of builds on this machine only.
    ``jobs`` and ``memory`` are the ceilings of each build.
    """
    read, shelf = MatrixFile(file), Shelf(out)
    parse_request("torch", options := read.options | Options(jobs=jobs, memory=memory))
    contents = read_contents(read, shelf.folder, fetch=not dry_run)
    pool = ThisMachine(on_progress) if scheduler is None else Cluster(scheduler, contents)
    with contextlib.ExitStack() as held, contextlib.closing(pool):
        needs = rocm_parts(contents), any(each.name == ROCBLAS for each in contents.packages)
        with read.at(next((key for key in ("rocm", "mirror", "env") if key in read.options), "gpus")):
            grounds = [_ask(pool, survey, options | Options(gpus=gpus), *needs) for gpus in read.gpus]
        tasks = make_tasks(read, contents, grounds)
        if not dry_run:
            held.enter_context(shelf.held())
        for task in _to_build(tasks):
            shelf.recall(task)
        if not dry_run:
            Dispatcher(tasks, pool, shelf, yes=_consent(pool, _to_build(tasks), yes)).run()
        _follow_twins(tasks)
        published = None if dry_run else _publish(tasks, shelf)
    return Matrix(cells=[task.cell for task in tasks], index=published)


def _to_build(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if task.cell.status == "planned" and not task.twin]


def _ask(pool: Pool, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Any worker will do, as they are taken to be alike."""
    while True:
        for worker in pool.workers():
            try:
                return worker.call(function, *arguments)
            except Lost as why:
                logger.warning("Lost the worker %s: %s.", worker.name, why)
                pool.dismiss(worker)
        time.sleep(0.5)


def _consent(pool: Pool, tasks: Sequence[Task], yes: bool | Callable[[Sequence[str]], bool]) -> bool:
    """Asked once and now, not hours into the run."""
    if yes is True:
        return True
    kinds: dict[tuple[str, ...], tuple[str, Options]] = {}
    for task in tasks:
        torch = task.package.spec if task.is_torch and not task.package.spec.startswith("/") else ""
        kinds.setdefault((torch, task.env, task.cell.python), (torch, task.options))
    asks = list(dict.fromkeys(line for kind in kinds.values() for line in _ask(pool, needs_consent, *kind)))
    if asks and not (callable(yes) and yes(asks)):
        listed = "".join(f"\n- {line}" for line in asks)
        raise RocforgeError(f"This matrix needs your consent:{listed}", "Run it again with --yes.")
    return bool(asks)


def _follow_twins(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.twin:
            ours, first = task.cell, task.twin.cell
            other = f"Python {first.python}" if first.gpus == ours.gpus else "+".join(first.gpus)
            python, reason = ours.python or first.python, f"The same wheel as for {other}."
            task.cell = replace(first, gpus=ours.gpus, python=python, reason=reason, seconds=0)


def _publish(tasks: Sequence[Task], shelf: Shelf) -> Path | None:
    shelf.put_table(tasks)
    if not any(shelf.folder.glob("*.whl")):
        return None
    written = index(shelf.folder)
    faulty = [task for task in tasks if task.cell.wheel and task.cell.wheel.name in written.left_out]
    for name, fault in written.left_out.items():
        logger.warning("Left out of the index: %s: %s", name, fault)
        for task in (each for each in faulty if each.cell.wheel == shelf.folder / name):
            task.settle("failed", f"Its wheel fails the audit: {fault}")
    if faulty:
        shelf.put_table(tasks)
        index(shelf.folder)
    return written.path
