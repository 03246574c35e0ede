"""One node's build: its places, its variables, its journal and log, and the commands that run in it."""

import functools
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from msgspec.structs import replace

from rocforge._build.cmake_cache import toolchain_variable
from rocforge._build.progress import NINJA_STATUS, Forecast, Meter
from rocforge._build.records import Records
from rocforge._env import CompilerCache, Env, Sandbox, named_paths, require_inside
from rocforge._files import fingerprint
from rocforge._journal import Journal, write_journal
from rocforge._plan.folder import BuildFolder
from rocforge._plan.other_machine import sysroot_flags
from rocforge._plan.request import Progress
from rocforge._plan.triton import graph_pin, users_triton
from rocforge._process import Argv
from rocforge._recipes import all_recipes
from rocforge._secrets import redact
from rocforge._store import Entry
from rocforge._triton import TRITON
from rocforge._venv import Venv, cached_venv, constraints
from rocforge._wheels.manifest import Dependency
from rocforge._wheels.metadata import required_names, requirement_name, wheel_requirements

LAUNCHER_FOLDERS = ("slots", "pch", "twins", "reads")


class CommandFailed(Exception):
    """Has a few words on how it ended, and the end of its output."""


class BuildContext:
    def __init__(
        self,
        folder: BuildFolder,
        wheels: Mapping[str, Dependency],
        cache: CompilerCache,
        log: TextIO,
        fresh_headers: Path | None = None,
    ) -> None:
        """``fresh_headers`` takes the place of the cache of shared headers."""
        node, platform, path = folder.node, folder.graph.platform, folder.path
        assert platform.sdk and platform.trials and platform.python
        self.folder, self.node, self.request, self.platform = folder, node, folder.graph.request, platform
        self.sdk, self.python, self.tools = platform.sdk, platform.python, platform.trials.tools
        if platform.sysroot:
            self.tools = replace(self.tools, clang_flags=sysroot_flags(platform.sysroot, platform.env))
        self.wheels = {name: each for name, each in wheels.items() if name != node.name}
        self.users_site = str(platform.installed.torch.folder.parent) if platform.installed else ""
        self.cache, self.jobs, self._log = cache, folder.graph.jobs, log
        self._fresh_headers = fresh_headers
        self.journal = folder.journal or Journal(package=node.name)
        self.tree, self.view, self.launcher = path / "tree", path / "rocm", path / "launcher"
        self.scratch, self.staging, self.unchecked = path / "tmp", path / "staging", path / "unchecked"
        self.peaks, self.files_read = folder.measured / "peaks", list[Path]()
        # For pip and the gate. Only the steps also get what the user grants to write.
        named = named_paths((self.request.flags | node.own_settings).values())
        self.granted = (*named, *self.request.allow_read, *self.request.allow_write)
        sites = [each.site for each in self.wheels.values()]
        read = (*named, *self.request.allow_read, self.sdk.prefix, *sites)
        self.env = platform.confined(Sandbox(read, (), self.request.allow_network or node.recipe.network))
        self.venv = Venv(self.env, path / "venv", self.log)
        # Huge pages for malloc: compilers spend much of their time in page faults.
        self.tuning = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1" if self.request.accel else ""}

    @property
    def ninja_jobs(self) -> str:
        """The launcher keeps the limit. It needs more to choose from while a file waits for a header."""
        return f"-j{self.jobs * (2 if self.request.accel else 1)}"

    @property
    def foundation_links(self) -> dict[str, Path]:
        names = [each.name for each in self.node.foundations if each.name in self.used_wheels()]
        return {f"needs-{name}": self.wheels[name].site for name in names}

    @functools.cached_property
    def shared_headers(self) -> Path | None:
        """Where the precompiled headers of its torch are kept for all extensions."""
        if not (self.request.accel and (self.foundation_links or self.users_site)):
            return None
        sites = [*map(str, self.foundation_links.values()), self.users_site]
        key = fingerprint(self.folder.compilers(), self.env.identity, self.sdk.prefix, sites)
        if self._fresh_headers:
            (store := self._fresh_headers / key).mkdir(exist_ok=True)
            return store
        return Entry("cache", f"headers/{key}").claim()

    @property
    def cmake_build(self) -> Path:
        require_inside(path := self.tree / "build", self.tree)
        return path

    @property
    def steps_env(self) -> Env:
        """The journal, the log, finished wheels, the venv and the launcher's code are out of its reach."""
        read = [self.folder.path, *(each.folder for each in self.venv.chain)]
        read += [self.platform.sysroot.prefix] if self.platform.sysroot else []
        read += [self.shared_headers] if self.shared_headers else []
        write = [self.tree, self.scratch, self.staging, self.unchecked, self.peaks, *self.request.allow_write]
        write += [self.launcher / name for name in (*LAUNCHER_FOLDERS, "jobs.jsonl")]
        sandbox = Sandbox(tuple(read), tuple(write)) | self.cache.sandbox
        return self.env.confined(sandbox) if self.env.sandbox else self.env

    def log(self, line: str) -> None:
        self._log.write(f"{redact(line)}\n")

    def begin(self, step: str) -> None:
        self.log(f"rocforge: step {step}")
        self.report(Progress(package=self.node.name, step=step))

    def report(self, progress: Progress) -> None:
        self.journal.progress = f"{progress.done}/{progress.total}" if progress.total else ""
        if self.request.on_progress:
            self.request.on_progress(progress)

    def once(self, name: str, key: str, result: Path, action: Callable[[], None]) -> None:
        """Skips what the journal has as done with this key."""
        if self.journal.done.get(name) != key or not result.exists():
            self.journal.done.pop(name, None)
            write_journal(self.folder.path, self.journal)
            action()
            self.journal.done[name] = key
            write_journal(self.folder.path, self.journal)

    def used_wheels(self, *more: str) -> dict[str, Dependency]:
        """Those that the node comes after or is built with, those of ``more``, and what they need in turn."""
        names = [*self.node.package.after, *map(requirement_name, self.node.requirements), *more]
        for name in filter(self.wheels.__contains__, names):
            names += [each for each in self.wheels[name].member.needs if each not in names]
        return {name: self.wheels[name] for name in names if name in self.wheels}

    def supply(self, venv: Venv, requirements: Sequence[str], *more: Path) -> None:
        """Make ``venv``, with these and what the wheels in use need in cached ones behind it."""
        used = self.used_wheels(*(name for wheel in more for name in required_names(wheel)))
        bases = self.node.foundations
        ours = [self.node.name, *self.wheels, *(each.name for each in bases)]
        wanted = [*requirements, *(line for each in bases for line in each.also_needs)]
        wanted += wheel_requirements([*more, *(each.wheel for each in used.values())], without=ours)
        # What a foundation needs is large, and the same for all that is built on it: a layer of its own.
        bases = [each for each in bases if each.name in used]
        shared = wheel_requirements([used[each.name].wheel for each in bases], without=ours)
        shared += [line for each in bases for line in each.also_needs]
        # What a wheel needs from an index may in turn need any of ours, and the index's are not for AMD.
        pins = {name: "" for name, recipe in all_recipes().items() if recipe.standalone}
        pins |= graph_pin(self.folder.graph)
        pins |= {each.name: self.node.torch for each in self.node.foundations}
        pins |= {name: each.member.version for name, each in self.wheels.items()}
        seen = [
            *(each.site for each in (self.wheels if more else used).values()),
            *map(Path, filter(None, [self.users_site])),
        ]
        rest = [line for line in wanted if line not in shared]
        if users_triton(self.folder.graph):  # pip may not know it by that name.
            rest = [line for line in rest if requirement_name(line) != TRITON]
        # Other builds use these too, so they get none of what the user grants to this one but the network.
        env = self.platform.confined(Sandbox(network=bool(self.env.sandbox and self.env.sandbox.network)))
        venv.behind = cached_venv(env, self.python, self.log, shared, rest, seen=seen, pins=constraints(pins))
        venv.create(self.python.executable)

    def variables(self) -> dict[str, str]:
        settings = {name: each.value for name, each in self.folder.settings.items()}
        defaults = {
            "CMAKE_GENERATOR": "Ninja",
            "HIPCXX": f"{self.sdk.llvm}/bin/clang++",
            **self.tuning,
            "TMPDIR": str(self.scratch),
        }
        defaults |= toolchain_variable(self.node, self.launcher)
        # Off for a ccache that the project puts in front: it could not tell what the launcher will compile.
        defaults |= {**self.cache.variables, "CCACHE_DISABLE": "1"} if self.request.accel else {}
        defaults |= {"CCACHE_RECACHE": "1"} if self.request.fresh and self.folder.anew else {}
        ours = [*(venv.folder / "bin" for venv in self.venv.chain), self.view / "bin"]
        fixed = {
            "PATH": ":".join(map(str, [*ours, settings.get("PATH", self.env.search_path())])),
            "CC": str(self.launcher / "cc"),
            "CXX": str(self.launcher / "c++"),
            "HIPFLAGS": " ".join([*self.tools.hipcc_flags, settings.get("HIPFLAGS", "")]).strip(),
            "CMAKE_HIP_COMPILER_LAUNCHER": str(self.launcher / "launch"),
            "CMAKE_PREFIX_PATH": ":".join(dict.fromkeys([settings["CMAKE_PREFIX_PATH"], str(self.view)])),
            "MAX_JOBS": str(self.jobs),
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.jobs),
            "NINJA_STATUS": NINJA_STATUS,
            "PYTHONUNBUFFERED": "1",
        }
        return defaults | settings | fixed

    def run(self, argv: Argv, *, cwd: Path | None = None, pending: Sequence[str] = ()) -> None:
        """Run a command that has to succeed, with its output in the log."""
        news = Records(self.launcher).news
        forecast = Forecast(pending, self.node.recipe.slow, self.jobs, news) if pending else None
        meter = Meter(Progress(package=self.node.name, step=self.journal.step), self.report, forecast)

        def on_line(line: str) -> None:
            self.log(line)
            meter(line)

        self.log(f"$ {redact(shlex.join(map(str, argv)))[:2000]}")
        result = self.steps_env.run(argv, cwd=cwd or self.tree, variables=self.variables(), on_line=on_line)
        if not result.ok:
            raise CommandFailed(f"{Path(argv[0]).name} ended with exit code {result.code}", result.output)

    def ninja(self, *arguments: str) -> str:
        """All that it prints, which can be more than a result holds."""
        answer = self.scratch / "answer"
        argv = ["sh", "-c", 'exec "$@" >"$0"', str(answer), "ninja", *arguments]
        self.steps_env.run(argv, cwd=self.cmake_build, variables=self.variables())
        return self.read(answer)

    def read(self, path: Path) -> str:
        """A file that the build wrote."""
        require_inside(path, self.folder.path)
        return path.read_text("utf-8", "surrogateescape") if path.is_file() else ""
