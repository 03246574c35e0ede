"""A virtual environment inside an env."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rocforge._env import Env
from rocforge._files import remove_tree, update_file
from rocforge._home import home

_PIP_FIX = "Check the network and pip's settings, then run the same command again."


class Venv:
    def __init__(self, env: Env, folder: Path, log: Callable[[str], None]) -> None:
        self.env, self.folder, self.log = env, folder, log
        self.python = folder / "bin/python"

    @property
    def site(self) -> Path:
        return next(self.folder.glob("lib/python*/site-packages"))

    def create(self, python: str, *, pip: bool = True) -> None:
        """Make it, unless it is there."""
        if not (done := self.folder / "rocforge-ready").exists():
            remove_tree(self.folder)  # venv would take half a pip for a whole one.
            options = [] if pip else ["--without-pip"]
            made = self.env.run([python, "-m", "venv", *options, self.folder], on_line=self.log)
            made.check("Making a virtual environment", "`rocforge doctor` checks that Python.")
            done.touch()

    def link(self, folders: Sequence[Path], behind: str = "") -> None:
        """Put installed packages in front of its own, where pip sees them and cannot remove them.

        ``behind`` is another environment's site-packages, for what this one lacks.
        """
        line = f"import sys; sys.path[:0] = {[str(folder) for folder in folders]!r}\n"
        update_file(self.site / "00-rocforge.pth", line)
        # A path in a .pth file goes to the end.
        update_file(self.site / "zz-rocforge.pth", f"{behind}\n")

    def install(self, *arguments: str | Path, variables: Mapping[str, str] | None = None) -> None:
        argv = [self.python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input", *arguments]
        self.log(f"$ pip install {' '.join(map(str, arguments))}")
        # A stack's pins, from `rocforge run` or its pip.conf, would refuse a wheel that replaces one.
        others = [each for each in os.environ.get("PIP_CONSTRAINT", "").split() if str(home()) not in each]
        if (self.folder / "pip.conf").exists() or "PIP_CONSTRAINT" in os.environ:
            variables = {"PIP_CONSTRAINT": " ".join(others) or os.devnull, **(variables or {})}
        self.env.run(argv, variables=variables, on_line=self.log).check("pip install", _PIP_FIX)
