"""Loaded into a setuptools build: builds its extension modules side by side, and not in turn.

Each gets a process and a folder of its own, since torch's builder changes the compiler object as it goes
and keeps one ninja file in each folder. The launcher still limits the compilers.
"""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from typing import Any


def install() -> None:
    try:
        importlib.import_module("setuptools")
        command = importlib.import_module("distutils.command.build_ext").build_ext
        in_turn = command._build_extensions_serial
    except (ImportError, AttributeError):
        return

    def side_by_side(self: Any) -> None:
        everything, folder = self.extensions, self.build_temp

        def build(extension: Any) -> None:
            self.extensions, self.build_temp = [extension], os.path.join(folder, extension.name)
            try:
                in_turn(self)
            finally:
                self.extensions, self.build_temp = everything, folder

        # One that stands for CMake or another tool has no sources, and may count on the order.
        if len(everything) < 2 or not all(each.sources for each in everything):
            in_turn(self)
            return
        # A module may link an earlier one, so those that failed are tried again in their own order.
        failed = _failures(sorted(everything, key=_weight, reverse=True), build)
        for extension in everything:
            if extension in failed:
                build(extension)

    command._build_extensions_serial = side_by_side


def _weight(extension: Any) -> int:
    """GPU files take longest, and should start first."""
    sizes = {str(name): os.path.getsize(name) for name in extension.sources if os.path.exists(name)}
    return sum(size * (10 if name.endswith((".cu", ".hip")) else 1) for name, size in sizes.items())


def _failures(waiting: list[Any], build: Any) -> list[Any]:
    running: dict[int, Any] = {}
    failed: list[Any] = []
    while running or (waiting and not failed):
        if waiting and not failed and len(running) < int(os.environ.get("MAX_JOBS", "1")):
            extension = waiting.pop(0)
            sys.stdout.flush()
            if not (pid := os.fork()):
                _child(build, extension)
            running[pid] = extension
        else:
            pid, status = os.wait()
            if (extension := running.pop(pid, None)) and status:
                failed.append(extension)
    return failed + waiting


def _child(build: Any, extension: Any) -> None:
    code = 1
    try:
        build(extension)
        code = 0
    except Exception:
        traceback.print_exc(limit=0)
    finally:
        sys.stdout.flush()
        os._exit(code)
