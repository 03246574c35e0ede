"""Handing cells to workers, one each, until every cell is settled."""

import functools
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from rocforge._errors import RocforgeError
from rocforge._matrix.order import choose
from rocforge._matrix.scratch import Seed
from rocforge._matrix.shelf import Shelf
from rocforge._matrix.tasks import Task
from rocforge._matrix.transfer import Lost, receive
from rocforge._matrix.workers import Pool, Worker
from rocforge._matrix.working import Order, Outcome
from rocforge._publish.cells import headline
from rocforge._text import format_duration

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_POLL_SECONDS = 1

_Delivery = tuple[Outcome, list[Path], float]


class Dispatcher:
    def __init__(self, tasks: Sequence[Task], pool: Pool, shelf: Shelf, *, yes: bool) -> None:
        self.pool, self.shelf, self.yes = pool, shelf, yes
        self.waiting = [task for task in tasks if task.cell.status == "planned" and not task.twin]
        self.total = len(self.waiting)
        self.running: dict[Future[_Delivery], tuple[Worker, Task]] = {}
        self.built: dict[Worker, list[Task]] = defaultdict(list)
        self.warm: set[str] = set()
        self.workers: set[Worker] = set()
        self.refused: dict[Task, set[Worker]] = defaultdict(set)

    def run(self) -> None:
        while self._skip_hopeless() or self.running:
            try:
                self._start(self.pool.workers())
            except RocforgeError as error:
                if not self.running:
                    for task in self.waiting:
                        task.settle("failed", f"{error.message}\n{error.fix}")
                    return
            if not self.running:
                time.sleep(_POLL_SECONDS)
            for future in wait(self.running, _POLL_SECONDS, FIRST_COMPLETED).done:
                self._finish(future, *self.running.pop(future))

    def _skip_hopeless(self) -> list[Task]:
        for task in self.waiting:
            if failed := next((each for each in task.needs if each.cell.status == "failed"), None):
                task.settle("skipped", f"It needs {failed.cell.package}, which failed.")
        self.waiting = [task for task in self.waiting if task.cell.status == "planned"]
        return self.waiting

    def _start(self, workers: Sequence[Worker]) -> None:
        self.workers, busy = set(workers), {worker for worker, _ in self.running.values()}
        for worker in (each for each in workers if each not in busy):
            if not (ready := [task for task in self.waiting if all(each.member for each in task.needs)]):
                return
            if not (ready := [task for task in ready if not self._is_for_another(task, worker)]):
                continue
            task = choose(ready, self.built[worker], [task for _, task in self.running.values()], self.warm)
            self.waiting.remove(task)
            place = f", on {worker.name}" if worker.name else ""
            logger.info("Cell %d of %d: %s%s", self.total - len(self.waiting), self.total, task.title, place)
            self.running[self.pool.start(functools.partial(self._errand, worker, task))] = worker, task

    def _is_for_another(self, task: Task, worker: Worker) -> bool:
        return worker in self.refused[task] and not self.workers <= self.refused[task]

    def _errand(self, worker: Worker, task: Task) -> _Delivery:
        """On a cluster this has a thread of its own, and changes nothing that another reads."""
        began = time.monotonic()
        lent = [("torch", stack.wheel(m := stack.members["torch"]), m)] if (stack := task.lender) else []
        made = [(each.package.name, each.cell.wheel, each.member) for each in task.needs]
        order = Order(
            session=worker.session,
            package=worker.give_package(task.package),
            lane=task.lane,
            env=task.env,
            options=task.options,
            seeds=[
                Seed(name, worker.give_file(wheel, member.sha256), member)
                for name, wheel, member in [*lent, *made]
                if wheel and member
            ],
            yes=self.yes,
        )
        outcome = worker.work(order)
        files = [receive(worker, each, self.shelf.incoming / worker.session) for each in outcome.files]
        # The gate's checksum, from before the wheel was first copied.
        if (member := outcome.member) and (files[-1].name, outcome.files[-1].sha256) != (
            member.file,
            member.sha256,
        ):
            raise Lost(f"{files[-1].name} is not the wheel that passed its gate")
        return outcome, files, round(time.monotonic() - began, 1)

    def _finish(self, future: Future[_Delivery], worker: Worker, task: Task) -> None:
        try:
            outcome, files, seconds = future.result()
        except Lost as why:
            self._lost(worker, task, str(why))
            return
        except RocforgeError as error:
            outcome, files, seconds = (
                Outcome(member=None, files=[], remark=f"{error.message}\n{error.fix}"),
                [],
                0,
            )
        # A worker that is set up wrongly fails in seconds, and would otherwise take every cell.
        if outcome.refused and not any(each.member for each in self.built[worker]):
            self.refused[task].add(worker)
            if self._is_for_another(task, worker):
                said = headline(outcome.remark)
                logger.warning("%s cannot start %s, so another will try: %s", worker.name, task.title, said)
                self.waiting.insert(0, task)
                return
        self.built[worker].append(task)
        if outcome.member:
            self.shelf.put_wheel(task, outcome.member, files)
            self.warm.add(task.folder)
            task.settle(
                "built", f"{task.cell.reason} {outcome.remark}".strip(), worker=worker.name, seconds=seconds
            )
            logger.info("%s", f"Built {task.title}, in {format_duration(seconds)}. {outcome.remark}".strip())
        else:
            log = self.shelf.put_log(task, files[0]) if files else None
            task.settle("failed", outcome.remark.strip(), log=log, worker=worker.name, seconds=seconds)
            logger.warning("%s failed: %s", task.title, headline(outcome.remark))

    def _lost(self, worker: Worker, task: Task, why: str) -> None:
        self.pool.dismiss(worker)
        task.attempts += 1
        if task.attempts < _ATTEMPTS:
            logger.warning("Lost the worker %s: %s. Another will build %s.", worker.name, why, task.title)
            self.waiting.insert(0, task)
        else:
            reason = (
                f"{_ATTEMPTS} workers were lost while they had this cell.\nThe last, {worker.name}: {why}."
            )
            task.settle("failed", reason, worker=worker.name)
            logger.warning("%s failed: %s", task.title, reason)
