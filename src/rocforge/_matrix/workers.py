"""What the dispatcher needs of the machines that build, and the plainest of them: this one."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from rocforge._build import Progress
from rocforge._matrix import working
from rocforge._matrix.packages import Package
from rocforge._matrix.transfer import Arguments, T


class Worker(ABC):
    def __init__(self, name: str) -> None:
        self.name, self.session = name, secrets.token_hex(8)

    @abstractmethod
    def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        """Run a function there. Raises ``Lost`` if the worker dies first."""

    @abstractmethod
    def work(self, order: working.Order) -> working.Outcome: ...

    @abstractmethod
    def give_file(self, path: Path, sha256: str) -> str:
        """Returns where the worker finds it."""

    @abstractmethod
    def give_package(self, package: Package) -> str:
        """Returns what ``build`` calls it there."""


class Pool(ABC):
    @abstractmethod
    def workers(self) -> list[Worker]:
        """Those that can be used now. Raises ``RocforgeError`` once no more can be expected."""

    @abstractmethod
    def start(self, action: Callable[[], T]) -> Future[T]: ...

    @abstractmethod
    def dismiss(self, worker: Worker) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class ThisMachine(Worker, Pool):
    def __init__(self, on_progress: Callable[[Progress], None] | None) -> None:
        super().__init__("")
        self.on_progress, self.used = on_progress, False

    def call(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return function(*arguments)

    def work(self, order: working.Order) -> working.Outcome:
        self.used = True
        return working.work(order, self.on_progress)

    def give_file(self, path: Path, sha256: str) -> str:
        return str(path)

    def give_package(self, package: Package) -> str:
        return package.spec

    def workers(self) -> list[Worker]:
        return [self]

    def start(self, action: Callable[[], T]) -> Future[T]:
        """In the calling thread, where Ctrl-C arrives."""
        future: Future[T] = Future()
        try:
            future.set_result(action())
        except Exception as error:
            future.set_exception(error)
        return future

    def dismiss(self, worker: Worker) -> None:
        """There is no other, so it stays."""

    def close(self) -> None:
        if self.used:
            working.end_session(self.session)
