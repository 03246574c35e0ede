"""A whole matrix: the file, the cells, consent, the builds, and the index."""

import contextlib
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocforge._build.setup import require_consent
from rocforge._errors import InputError
from rocforge._matrix.cells import Cell, Task, plan_tasks
from rocforge._matrix.cluster import Cluster
from rocforge._matrix.dispatch import Dispatcher
from rocforge._matrix.file import MatrixFile
from rocforge._matrix.output import OutputDir
from rocforge._matrix.pool import Pool
from rocforge._matrix.worker import Job, hash_files, observe
from rocforge._plan.platform import Platform
from rocforge._plan.request import Progress, Request
from rocforge._plan.triton import download_by_pip
from rocforge._publish import index

logger = logging.getLogger(__name__)


class Matrix(Struct, frozen=True, kw_only=True):
    """``index`` is None after a dry run, and if there is no wheel."""

    cells: list[Cell]
    index: Path | None


def matrix(
    file: str | Path,
    *,
    out: str | Path = "wheelhouse",
    dry_run: bool = False,
    scheduler: str | None = None,
    tls: str | Path | None = None,
    trusted_network: bool = False,
    jobs: int | None = None,
    memory: str | int | None = None,
    allow_no_sandbox: bool = False,
    yes: bool | Callable[[Sequence[str]], bool] = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Matrix:
    """Build every cell of a matrix file that ``out`` lacks, and write the index of ``out``.

    A failed cell raises nothing: see its ``status``. ``on_progress`` hears of builds on this machine only.
    ``jobs`` and ``memory`` are the ceilings of each build. ``tls`` is a file with the cluster's key and
    certificate. A cluster beyond loopback needs TLS, or ``trusted_network``.
    """
    if scheduler is None and (tls is not None or trusted_network):
        raise InputError("--tls and --trusted-network are for a Dask cluster.", "Add --scheduler ADDRESS.")
    read = MatrixFile(file)
    packages = list(read.packages.values())
    request = Request(
        packages,
        out=out,
        jobs=jobs,
        memory=memory,
        allow_no_sandbox=allow_no_sandbox,
        yes=yes,
        on_progress=on_progress,
        **read.options,
    )
    output, agreed = OutputDir(request.out), set[str]()
    key = None if tls is None else Path(os.path.expanduser(tls))
    pool = Pool() if scheduler is None else Cluster(scheduler, key, trusted_network=trusted_network)
    with contextlib.closing(pool):

        def consent(asks: list[str]) -> None:
            require_consent(request, [line for line in dict.fromkeys(asks) if line not in agreed])
            agreed.update(asks)

        def plan(*, pull: bool) -> list[Task]:
            def platforms(jobs: list[Job]) -> list[Platform]:
                given = [replace(job, request=pool.for_workers(job.request)) for job in jobs]
                return pool.ask(observe, given, pull)

            tasks = plan_tasks(read, request, platforms, fetch=None if dry_run else consent)
            output.recall(_to_build(tasks), lambda env, names: pool.ask(hash_files, env, names))
            return tasks

        tasks = plan(pull=False)
        if dry_run:
            return Matrix(cells=_cells(tasks), index=None)
        # Asked once and now, not hours into the run.
        graphs = [task.graph for task in _to_build(tasks)]
        asks = [line for graph in graphs for line in graph.setup]
        asks += filter(None, map(download_by_pip, graphs))
        asks += [graph.offer for graph in graphs if graph.offer and asks]
        consent(asks)
        tasks = plan(pull=True) if any(task.graph.platform.unseen for task in tasks) else tasks
        with output.held() as incoming:
            Dispatcher(_to_build(tasks), pool, output, incoming, yes=yes is True or bool(agreed)).run()
            published = _publish(tasks, output)
    return Matrix(cells=_cells(tasks), index=published)


def _to_build(tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if task.cell.status == "planned" and not task.twin]


def _cells(tasks: Sequence[Task]) -> list[Cell]:
    """A twin takes the outcome of the cell that was built."""
    for task in tasks:
        if task.twin:
            ours, first = task.cell, task.twin.cell
            other = f"Python {first.python}" if first.gpus == ours.gpus else "+".join(first.gpus)
            python, reason = ours.python or first.python, f"The same wheel as for {other}."
            task.cell = replace(first, gpus=ours.gpus, python=python, reason=reason, seconds=0)
    return [task.cell for task in tasks]


def _publish(tasks: Sequence[Task], output: OutputDir) -> Path | None:
    output.put_table(_cells(tasks))
    if not any(output.folder.glob("*.whl")):
        return None
    written = index(output.folder)
    for name, fault in written.left_out.items():
        logger.warning("Left out of the index: %s: %s", name, fault)
    faults = {task: written.left_out.get(task.member.file) for task in tasks if task.member}
    for task in filter(faults.get, faults):
        task.settle("failed", f"Its wheel fails the audit: {faults[task]}")
    if any(faults.values()):
        output.put_table(_cells(tasks))
        index(output.folder)
    return written.path
