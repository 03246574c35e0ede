"""Where a build happens: the env, its ROCm and its Python."""

import os
import re
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge import _home
from rocforge._checks import toolchain as checks
from rocforge._checks.record import Check
from rocforge._env import ContainerEnv, DebianEnv, Env, HostEnv
from rocforge._env.conda import Tool, python_tool
from rocforge._env.debian import root_spec
from rocforge._errors import InputError
from rocforge._gpus import Route, choose_route, processor
from rocforge._machine import Distro
from rocforge._machine.distro import read_distro
from rocforge._plan import destination
from rocforge._plan.base_torch import OwnTorch, active_python
from rocforge._plan.request import Request
from rocforge._plan.trials import Trials, try_compilers
from rocforge._plan.wanted import builds_rocblas
from rocforge._sdk import Python, Sdk, Toolchain, find_sdks, probe_python, read_sdk
from rocforge._stack import Stack, stack_with_rocblas
from rocforge._text import version_tuple

_ASKED = "It was asked for."


@dataclass(kw_only=True)
class Site:
    """``sdk``, ``tools`` and ``python`` are None where the env is not made yet, or lacks them."""

    env: Env
    distro: Distro
    route: Route
    rocm: str
    rocblas: frozenset[str] | None
    """The targets of the rocBLAS that will be loaded."""
    own: OwnTorch | None
    sdk: Sdk | None
    rocblas_from: Stack | None = None
    """The stack that has that rocBLAS, if it was built earlier."""
    why: str = _ASKED
    trials: Trials | None = None
    tools: Toolchain | None = None
    python: Python | None = None
    sysroot: Tool | None = None
    downloads: list[Tool] = field(default_factory=list)
    """The tools that are needed and not here yet."""
    checks: list[Check] = field(default_factory=list)


def choose_site(request: Request, targets: list[str], parts: Sequence[str], own: OwnTorch | None) -> Site:
    """``auto`` takes a ROCm of the host's only if it is complete and can serve these GPUs."""
    if request.env == "debian" or request.mirror:
        return _debian(request, targets, own)
    if container := request.container:
        return _container(request, container, targets, own)
    host = HostEnv()
    sdks = _host_sdks(request, host)
    if own:
        sdks.sort(key=lambda sdk: version_tuple(sdk.hip_version)[:2] != version_tuple(own.torch.hip)[:2])
    sites, faults = [_site(request, host, sdk, targets, own) for sdk in sdks], []
    for site in sites:
        if not (found := _faults(request, site, parts)):
            site.why = "Its ROCm is complete and serves these GPUs."
            return site
        faults += found
    if request.env == "auto" and not request.rocm:
        site = _debian(request, targets, own)
        site.why = f"The host's ROCm will not do. {' '.join(faults)}" if sdks else "The host has no ROCm."
        return site
    return _probe(request, sites[0] if sites else _site(request, host, None, targets, own))


def _site(request: Request, env: Env, sdk: Sdk | None, targets: list[str], own: OwnTorch | None) -> Site:
    rocm, rocblas = (sdk.release, sdk.rocblas) if sdk else ("", None)
    if isinstance(env, DebianEnv) and not env.ready:
        rocm, rocblas = root_spec().expected_rocm, frozenset(root_spec().expected_rocblas)
    if request.machine and request.machine.rocblas:
        rocblas = frozenset(request.machine.rocblas)
    earlier = None
    if own and (bundled := own.torch.rocblas()) is not None:
        rocblas = bundled
    elif builds_rocblas(request):
        rocblas = frozenset(map(processor, targets))
    elif sdk and (earlier := stack_with_rocblas(env.name, sdk, targets, request.name)):
        rocblas = frozenset(map(processor, earlier.route.build_targets))
    return Site(
        env=env,
        distro=read_distro(env.files),
        route=choose_route(targets, rocblas),
        rocm=rocm,
        rocblas=rocblas,
        rocblas_from=earlier,
        own=own,
        sdk=sdk,
    )


def _faults(request: Request, site: Site, parts: Sequence[str]) -> list[str]:
    assert site.sdk
    found = [checks.parts_check(site.env.files, site.sdk, site.distro, parts)]
    found += checks.release_checks(site.sdk.version, site.route.targets)
    found += destination.rocm_checks(request.machine, site.sdk, site.rocm) if request.machine else []
    found += [checks.rocblas_check(site.route, site.rocblas)] if "rocblas" in parts and not site.own else []
    if all(check.status != "fail" for check in found):
        # A missing Python.h is one small package, and no reason to download another ROCm.
        found = [check for check in _probe(request, site).checks if not check.id.startswith("python")]
    return [check.summary for check in found if check.status == "fail"]


def _host_sdks(request: Request, host: Env) -> list[Sdk]:
    if request.rocm:
        if sdk := read_sdk(host.files, request.rocm):
            return [sdk]
        others = ", ".join(str(sdk.prefix) for sdk in find_sdks(host.files, request.rocm.parents))
        advice = f"ROCm is in: {others}." if others else "Name the folder that has bin/hipcc."
        raise InputError(f"{request.rocm} holds no ROCm.", advice)
    first = [Path(os.environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if os.environ.get(name)]
    # A stack's view is no install, and `rocforge run` puts one in these variables.
    first = [path for path in first if not path.is_relative_to(_home.home())]
    for python in filter(None, (request.python, active_python())):
        first += Path(python).parent.parent.glob("lib/python*/site-packages/_rocm_sdk_devel")
    return find_sdks(host.files, [*first, Path(sysconfig.get_path("purelib"), "_rocm_sdk_devel")])


def _debian(request: Request, targets: list[str], own: OwnTorch | None) -> Site:
    env = DebianEnv.from_mirror(request.mirror)
    sdk = read_sdk(env.files, Path("/usr")) if env.ready else None
    if env.ready and not sdk:
        raise InputError(f"{env.root} has lost its ROCm.", f"Remove it with `rocforge clean {env.name}`.")
    return _probe(request, _site(request, env, sdk, targets, own))


def _container(request: Request, env: ContainerEnv, targets: list[str], own: OwnTorch | None) -> Site:
    sdks = find_sdks(env.files, map(Path, env.record.inside.rocm)) if env.ready else []
    if request.rocm and env.ready:
        sdks = [sdk] if (sdk := read_sdk(env.files, request.rocm)) else []
    return _probe(request, _site(request, env, next(iter(sdks), None), targets, own))


def _probe(request: Request, site: Site) -> Site:
    if site.python or site.downloads or not site.env.enterable:
        return site
    if site.sdk:
        site.trials = try_compilers(site.env, site.sdk, site.distro, site.route.build_targets)
        site.tools, site.checks = site.trials.tools, list(site.trials.checks)
    else:
        fix = "Name one with --rocm, or use --env debian, which brings its own."
        site.checks = [Check("rocm-found", "fail", f"The {site.env.kind} has no ROCm.", fix)]
    site.sysroot = destination.sysroot_tool(request.machine, site.env) if request.machine else None
    python, tool = _python(request, site)
    site.downloads = [each for each in (site.sysroot, tool) if each and not each.ready]
    if tool in site.downloads:
        return site
    site.python = probe_python(site.env, python)
    if isinstance(site.env, ContainerEnv) and not site.own and not (site.python.headers and site.python.venv):
        # What is installed in a container goes with it, so the missing package cannot be added.
        tool = python_tool(minor := site.python.minor)
        if not tool.ready:
            site.python, site.downloads = None, [*site.downloads, tool]
            return site
        site.python = probe_python(site.env, f"{tool.prefix}/bin/python{minor}")
    _home.require_plain_path(
        Path(site.python.executable), "The Python to build for", "Give another --python."
    )
    site.checks += checks.python_checks(site.python, site.distro)
    return site


def _python(request: Request, site: Site) -> tuple[str, Tool | None]:
    """The interpreter, with the tool that brings it if it is a version that the env lacks."""
    recorded = request.machine.python if request.machine else None
    default = "python" + ".".join(recorded.split(".")[:2]) if recorded else "python3"
    name = site.own.python if site.own else request.python or default
    version = re.fullmatch(r"python(3\.\d+)", name)
    if not version or site.env.files.glob("/", *(f"{p}/{name}" for p in site.env.search_path().split(":"))):
        return name, None
    tool = python_tool(version[1])
    return str(tool.prefix / "bin" / name), tool
