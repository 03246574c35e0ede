"""All that is observed before a plan is made: the machine, the env, its ROCm and its Python."""

import os
import re
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from rocforge import _home, _store
from rocforge._checks import toolchain
from rocforge._checks.hardware import hardware_checks
from rocforge._checks.libraries import gap_checks
from rocforge._checks.record import Check
from rocforge._env import ContainerEnv, DebianEnv, Env, HostEnv, Sandbox, Setup, namespaces, program_paths
from rocforge._env.bootstrap import missing_packages
from rocforge._env.conda import Tool, python_tool
from rocforge._env.confinement import BUBBLEWRAP
from rocforge._errors import InputError
from rocforge._gpus import Route, choose_route, parse_gpus, processor
from rocforge._machine import Distro, Machine, observe
from rocforge._machine.distro import read_distro
from rocforge._plan import other_machine
from rocforge._plan.installed_torch import InstalledTorch, find_installed_torch
from rocforge._plan.packages import Package, in_build_order, release
from rocforge._plan.request import Request
from rocforge._plan.root_choice import choose_root, needs_own_root, require_own_root
from rocforge._plan.trials import Trials, try_compilers
from rocforge._plan.values import CONTAINER
from rocforge._python import Python, active_python, probe_python
from rocforge._recipes import Recipe, project_recipe
from rocforge._rootfs import Rootfs
from rocforge._runtime import route_unrepairable
from rocforge._sdk import Sdk, all_parts, find_sdks, install_parts_hint, missing_parts, read_sdk
from rocforge._stack.record import TORCH, Stack, stack_with_rocblas


@dataclass(frozen=True, kw_only=True)
class Platform:
    """``sdk``, ``trials`` and ``python`` are None where the env is not made yet, or lacks them."""

    machine: Machine
    env: Env
    setup: Setup | None
    missing_tools: list[str]
    distro: Distro
    sdk: Sdk | None
    rocm: str
    missing_parts: list[str]
    route: Route
    rocblas: frozenset[str] | None
    """The targets of the rocBLAS that will be loaded."""
    rocblas_from: Stack | None
    """The stack that has that rocBLAS, if it was built earlier."""
    installed: InstalledTorch | None
    """A ROCm torch of the user's to build against."""
    unusable_torch: str = ""
    """One that was found in its place, and is for CUDA or the CPU."""
    sandbox_problem: str = ""
    why: str = "Your options select it."
    system_packages: dict[str, str] = field(default_factory=dict)
    lacking_packages: Sequence[str] = ()
    """What a new Debian root would have, and this older one has not."""
    trials: Trials | None = None
    python: Python | None = None
    python_minor: str = ""
    sysroot: Tool | None = None
    downloads: Sequence[Tool] = ()
    """The tools that are needed and not here yet."""
    checks: Sequence[Check] = ()

    @property
    def hip(self) -> str:
        return self.sdk.hip_version if self.sdk else self.rocm

    @property
    def image(self) -> list[str]:
        """The id of the env's image, if it has one. Its name may stand for another after `clean`."""
        return [self.env.record.image_id] if isinstance(self.env, ContainerEnv) and self.env.ready else []

    @property
    def unseen(self) -> bool:
        """Nothing is known of an image until it is pulled. It may well bring its own torch."""
        return bool(self.setup and not self.rocm)

    def confined(self, sandbox: Sandbox) -> Env:
        """The env for a stranger's code. Without a sandbox, only --allow-no-sandbox lets a build get here."""
        pythons = [self.python and self.python.executable, self.installed and self.installed.python]
        paths = [path for python in pythons if python for path in program_paths(python)]
        paths += [self.installed.torch.folder.parent] if self.installed else []
        return self.env if self.sandbox_problem else self.env.confined(sandbox | Sandbox(read=tuple(paths)))

    def lacks(self, part: str) -> bool | None:
        """None while that cannot be known."""
        if self.sdk:
            return part in self.missing_parts
        return False if self.setup and all_parts()[part].debian in self.setup.packages else None

    def parts_checks(self, wanted: Sequence[str]) -> list[Check]:
        """The compiler's own parts are always wanted."""
        missing = [
            each for each in self.missing_parts if each in (*wanted, "hipcc", "clang", "device-libs", "hip")
        ]
        if not (self.sdk and missing):
            return []
        summary = f"ROCm {self.sdk.version} in {self.sdk.prefix} lacks: {', '.join(missing)}."
        return [Check("rocm-packages", "fail", summary, install_parts_hint(self.sdk, self.distro, missing))]

    def serving_checks(self, parts: Sequence[str]) -> list[Check]:
        """Whether this ROCm can run these parts on these GPUs."""
        checks = toolchain.release_checks(self.rocm, self.route.targets)
        uses_rocblas = self.rocm and "rocblas" in parts
        return [*checks, toolchain.rocblas_check(self.route, self.rocblas)] if uses_rocblas else checks

    def repair_checks(self, linked: Sequence[str], *, builds_rocblas: bool) -> list[Check]:
        """Whether the libraries that these parts of ROCm, or torch, will load can be repaired."""
        if not self.sdk or (self.installed and self.installed.torch.rocblas() is not None):
            return []
        rocm, own = self.sdk.prefix, builds_rocblas or bool(self.rocblas_from)
        return [
            Check("rocm-repairs", "fail" if each.wrong_results else "warn", each.summary, each.fix)
            for each in route_unrepairable(
                self.env, self.route, (), lambda: linked, rocm=rocm, own_rocblas=own
            )
        ]


def observe_platform(request: Request, recipes: Sequence[Recipe], *, has_torch: bool = False) -> Platform:
    """For building these recipes. With ``has_torch``, a wheel of ours is what they are built against."""
    packages = [Package(recipe) for recipe in recipes]
    found = None
    if needs_torch(packages) and not has_torch:
        ready = len(_store.names("env"))  # An image is looked into again once it is pulled.
        found = request.once(("torch", request.python, ready), lambda: find_installed_torch(request))
    installed = found if found and found.torch.hip else None
    recipes = [each.recipe for each in in_build_order(packages, [TORCH] if installed or has_torch else [])]
    parts = [part for recipe in recipes for part in recipe.usual_parts]
    parts += project_recipe().usual_parts if needs_torch(packages) else []
    native = any(recipe.decides_targets for recipe in recipes)
    platform = _Observer(request, installed, native).choose(parts)
    require_own_root(request, platform.env.name)
    checks = [*platform.checks, *_machine_checks(request, platform)]
    if installed:
        checks += installed.checks(platform.hip, platform.route.build_targets)
    bundled = request.record or (installed and installed.torch.rocblas())
    if platform.sdk and not bundled and ("rocblas" in parts or native):
        checks += gap_checks(platform.env.files, platform.sdk, platform.route)
    unusable = str(found.torch) if found and not installed else ""
    return replace(platform, checks=checks, unusable_torch=unusable)


def needs_torch(packages: Sequence[Package]) -> bool:
    """Whether they need one that is not among them."""
    return any(each.name == TORCH and not each.named for each in in_build_order(packages, []))


def as_warnings(checks: Sequence[Check]) -> list[Check]:
    return [
        msgspec.structs.replace(each, status="warn") if each.status == "fail" else each for each in checks
    ]


def _lacking(env: Env) -> list[str]:
    return missing_packages(env) if isinstance(env, DebianEnv) else []


def _machine_checks(request: Request, platform: Platform) -> list[Check]:
    if request.record:
        tools = platform.trials.tools if platform.trials else None
        checks = other_machine.system_checks(request.record, platform.sysroot, tools, platform.python)
        return [*checks, *other_machine.rocm_checks(request.record, platform.hip, platform.rocm)]
    if set(map(processor, platform.route.targets)).isdisjoint(card.target for card in platform.machine.gpus):
        return []
    # What keeps this machine's GPU from working does not keep a wheel for it from being built.
    found = hardware_checks(Rootfs(), platform.machine, os.environ)
    return as_warnings([check for check in found if check.status == "fail"])


class _Observer:
    def __init__(self, request: Request, installed: InstalledTorch | None, native: bool) -> None:
        """``native`` says that a rocBLAS is built for these very targets."""
        self.request, self.installed, self.native = request, installed, native
        self.machine = request.once("machine", lambda: observe(Rootfs()))
        self.targets = request.gpus or parse_gpus((request.record or self.machine).targets)
        if not self.targets:
            whose = f"{request.machine} describes" if request.record else "This machine has"
            raise InputError(f"{whose} no AMD GPU.", 'Name one, as in --gpu "RX 5700 XT" or --gpu gfx1010.')

    def choose(self, parts: Sequence[str]) -> Platform:
        """``auto`` takes a ROCm of the host's only if it is complete and can serve these GPUs."""
        request = self.request
        if request.env.startswith(CONTAINER):
            return self._managed(ContainerEnv.from_image(request.env.removeprefix(CONTAINER)))
        if request.env == "debian" or request.mirror or isinstance(request.rocm, str):
            return self._debian("Your options select it.")
        if request.env == "auto" and not request.rocm and request.portable:
            return self._debian("--portable needs it.")
        if request.env == "auto" and not request.rocm and needs_own_root(request):
            return self._debian(f"Debian's packages were added to the stack {request.name}.")
        sdks, faults = request.once(("sdks", request.python), self._host_sdks), list[str]()
        wanted = release(self.installed.torch.hip) if self.installed else ""
        sdks = sorted(sdks, key=lambda sdk: release(sdk.hip_version) != wanted)
        for sdk in sdks:
            if not (found := list(self._faults(platform := self._read(HostEnv(), sdk), parts))):
                return replace(
                    self._probe(platform), why="This machine's ROCm is complete and supports these GPUs."
                )
            faults += found
        if request.env != "auto" or request.rocm:
            return self._probe(self._read(HostEnv(), sdks[0] if sdks else None))
        why = f"The host's ROCm cannot be used. {' '.join(faults)}" if sdks else "The host has no ROCm."
        return self._debian(why)

    def _debian(self, why: str) -> Platform:
        env, which = choose_root(self.request, self.targets, self.installed, builds_rocblas=self.native)
        return replace(self._managed(env), why=f"{why} {which}".strip())

    def _faults(self, platform: Platform, parts: Sequence[str]) -> Iterator[str]:
        checks = [*platform.parts_checks(parts), *platform.serving_checks([] if self.installed else parts)]
        checks += platform.repair_checks(
            [*parts, TORCH] if self.installed else parts, builds_rocblas=self.native
        )
        if there := self.request.record:
            checks += other_machine.rocm_checks(there, platform.hip, platform.rocm)
        # Python is not judged: a missing Python.h is one small package, and no reason for another ROCm.
        if all(check.status != "fail" for check in checks):
            trials = self._trials(platform)
            checks = [*trials.checks, *trials.refusals]
        return (check.summary for check in checks if check.status == "fail")

    def _trials(self, platform: Platform) -> Trials:
        assert platform.sdk
        targets = platform.route.build_targets
        return try_compilers(self.request, platform.env, platform.sdk, platform.distro, targets)

    def _host_sdks(self) -> list[Sdk]:
        if isinstance(rocm := self.request.rocm, Path):
            if sdk := read_sdk(Rootfs(), rocm):
                return [sdk]
            others = ", ".join(str(sdk.prefix) for sdk in find_sdks(Rootfs(), rocm.parents))
            advice = f"ROCm is in: {others}." if others else "Name the folder that has bin/hipcc."
            raise InputError(f"{rocm} holds no ROCm.", advice)
        first = [Path(os.environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if os.environ.get(name)]
        # A stack's view is no install, and `rocforge run` puts one in these variables.
        first = [path for path in first if not _home.contains(path)]
        for python in filter(None, (self.request.python, active_python())):
            first += Path(python).parent.parent.glob("lib/python*/site-packages/_rocm_sdk_devel")
        return find_sdks(Rootfs(), [*first, Path(sysconfig.get_path("purelib"), "_rocm_sdk_devel")])

    def _managed(self, env: Env) -> Platform:
        def find() -> Sdk | None:
            if isinstance(self.request.rocm, Path):
                return read_sdk(env.files, self.request.rocm)
            return next(iter(find_sdks(env.files, env.rocm_hints())), None)

        sdk = self.request.once(("sdk", env.name), find) if env.ready else None
        if env.ready and not sdk and env.has_debian_sources:
            raise InputError(
                f"ROCm is missing from the build environment ({env.name}).",
                f"Run `rocforge clean {env.name}`, then the same command again.",
            )
        return self._probe(self._read(env, sdk))

    def _read(self, env: Env, sdk: Sdk | None) -> Platform:
        """What files tell."""
        request, setup, earlier = self.request, env.setup, None
        rocm = sdk.release if sdk else setup.rocm if setup else ""
        rocblas = sdk.rocblas if sdk else setup.rocblas if setup else None
        if request.record and request.record.rocblas:
            rocblas = frozenset(request.record.rocblas)
        if self.installed and (bundled := self.installed.torch.rocblas()) is not None:
            rocblas = bundled
        elif self.native:
            rocblas = frozenset(map(processor, self.targets))
        elif sdk and (earlier := stack_with_rocblas(env.name, sdk, self.targets, request.name)):
            rocblas = frozenset(map(processor, earlier.route.build_targets))
        key = "parts", env.name, sdk and sdk.prefix
        missing = request.once(key, lambda: missing_parts(env.files, sdk, all_parts())) if sdk else []
        return Platform(
            machine=self.machine,
            env=env,
            setup=setup,
            missing_tools=env.missing_host_tools(),
            distro=read_distro(env.files),
            sdk=sdk,
            rocm=rocm,
            missing_parts=missing,
            route=choose_route(self.targets, rocblas),
            rocblas=rocblas,
            rocblas_from=earlier,
            installed=self.installed,
        )

    def _probe(self, platform: Platform) -> Platform:
        """What only running programs tells."""
        env, there = platform.env, self.request.record
        default = f"python{release(there.python)}" if there and there.python else "python3"
        name = self.installed.python if self.installed else self.request.python or default
        minor = named[1] if (named := re.fullmatch(r"python(3\.\d+)", name)) else ""
        platform = self._way_in(platform)
        if platform.checks or not env.enterable:
            return replace(platform, python_minor=minor)
        fix = "Name one with --rocm, or use --env debian, which brings its own."
        trials, checks = None, [Check("rocm-found", "fail", f"The {env.kind} has no ROCm.", fix)]
        if platform.sdk:
            trials = self._trials(platform)
            checks = list(trials.checks)
        python, tool = self._python(env, name, minor)
        if python:
            _home.require_plain_path(
                Path(python.executable), "The Python to build for", "Give another --python."
            )
            checks += toolchain.python_checks(python, platform.distro)
        sysroot = other_machine.sysroot_tool(there, env) if there else None
        return replace(
            platform,
            system_packages=self.request.once(("packages", env.name, env.own_root), env.packages),
            lacking_packages=self.request.once(("lacking", env.name), lambda: _lacking(env)),
            trials=trials,
            python=python,
            python_minor=python.minor if python else minor,
            sysroot=sysroot,
            downloads=[each for each in (sysroot, tool) if each and not each.ready],
            checks=checks,
        )

    def _way_in(self, platform: Platform) -> Platform:
        """With a failed check if nothing can run in the env."""
        env, once = platform.env, self.request.once
        if not platform.missing_tools:
            platform = replace(platform, sandbox_problem=once(("sandbox", env.name), env.sandbox_problem))
        lacks_bwrap = "bwrap" in platform.missing_tools
        if lacks_bwrap and (os.geteuid() or self.machine.distro.family == "other"):
            platform = replace(platform, missing_tools=[], downloads=[BUBBLEWRAP])
        if isinstance(env, ContainerEnv) or not (lacks_bwrap or platform.sandbox_problem):
            return platform
        if not (found := once(("namespaces", lacks_bwrap), namespaces.find_restriction)):
            return platform
        if isinstance(env, DebianEnv):
            return replace(platform, sandbox_problem="", checks=[Check("user-namespaces", "fail", *found)])
        return replace(platform, sandbox_problem=f"{found.cause} {found.fix}")

    def _python(self, env: Env, name: str, minor: str) -> tuple[Python | None, Tool | None]:
        """The interpreter, with the download that brings it if the env lacks it."""

        def probe(path: str) -> Python:
            return self.request.once(
                (env.name, path), lambda: probe_python(path, partial(env.run, timeout=60))
            )

        if not minor or env.files.glob("/", *(f"{folder}/{name}" for folder in env.search_path().split(":"))):
            python = probe(name)
            if env.can_add_packages or self.installed or (python.headers and python.venv):
                return python, None
            minor = python.minor
        tool = python_tool(minor)
        return probe(f"{tool.prefix}/bin/python{minor}") if tool.ready else None, tool
