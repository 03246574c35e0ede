"""How far a build has come, from ninja's status lines and the launcher's records."""

import fnmatch
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import msgspec

from rocforge._build.records import Record
from rocforge._plan.request import Progress

NINJA_STATUS = "[%f/%t] "

_STATUS = re.compile(r"\[(\d+)/(\d+)\] (.*)")
# Mean times in an optimised PyTorch, against a C++ file of its own. Third-party code and C files are short.
_WEIGHTS = {"host": 1, "hip": 2.5, "short": 0.1}
_SLOW_WEIGHTS = {"host": 7, "hip": 12}
# Starting the launcher and asking the cache, which the records leave out.
_SECONDS_FOR_EACH = 0.25
_SETTLING_STEPS = 8


class Forecast:
    """The seconds of compiling that are left. ``pending`` describes what ninja will run.

    What the cache has differs between host and GPU code, so each has its own share of misses.
    """

    def __init__(
        self, pending: Sequence[str], slow: Sequence[str], jobs: int, news: Callable[[], Iterable[Record]]
    ) -> None:
        self._slow, self._jobs, self._news = slow, jobs, news
        objects = (each for each in pending if " object " in each)
        self._left = {each: ("hip" if each.startswith("Building HIP") else "host") for each in objects}
        self._weight_left, self._weight_seen, self._weight_missed = (Counter[str]() for _ in range(3))
        for description, kind in self._left.items():
            self._weight_left[kind] += self._weight(_source(description), kind)
        self._seconds = 0.0

    def after(self, description: str) -> float:
        if kind := self._left.pop(description, ""):
            self._weight_left[kind] -= self._weight(_source(description), kind)
        for each in self._news():
            if each.kind in ("host", "hip") and each.how not in ("stopped", "failed"):
                self._weight_seen[each.kind] += (weight := self._weight(each.name, each.kind))
                if each.how != "cache":
                    self._weight_missed[each.kind] += weight
                    self._seconds += each.seconds
        shares = {kind: self._weight_missed[kind] / seen for kind, seen in self._weight_seen.items()}
        left = sum(weight * shares.get(kind, 1) for kind, weight in self._weight_left.items())
        compiling = left * self._seconds / max(self._weight_missed.total(), 1)
        return (compiling + _SECONDS_FOR_EACH * len(self._left)) / self._jobs

    def _weight(self, name: str, kind: str) -> int:
        """In tenths."""
        short = name.endswith((".c", ".S")) or "third_party/" in name
        usual = _WEIGHTS["short" if short and kind == "host" else kind]
        return round(10 * (_SLOW_WEIGHTS[kind] if is_slow(name, self._slow) else usual))


def _source(description: str) -> str:
    return description.partition(" object ")[2].removesuffix(".o")


def is_slow(path: str, patterns: Sequence[str]) -> bool:
    """For a source, or for its object without the ``.o``. FindHIP puts a prefix before the name."""
    name = path.rpartition("/")[2].rpartition("_generated_")[2]
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


class Meter:
    """Takes a step's lines."""

    def __init__(
        self, start: Progress, report: Callable[[Progress], None], forecast: Forecast | None = None
    ) -> None:
        self.start, self.report, self.forecast = start, report, forecast
        self.began = time.monotonic()

    def __call__(self, line: str) -> None:
        if not (match := _STATUS.match(line)):
            return
        done, total = int(match[1]), int(match[2])
        by_pace = (time.monotonic() - self.began) * (total - done) / max(done, 1)
        seconds = self.forecast.after(match[3]) if self.forecast else by_pace
        left = seconds if done >= _SETTLING_STEPS else None
        self.report(msgspec.structs.replace(self.start, done=done, total=total, seconds_left=left))
