"""Putting a plan together, with all of its blockers at once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import msgspec
from packaging.utils import canonicalize_name

from rocforge import _home
from rocforge._checks import resources, toolchain
from rocforge._checks.hardware import hardware_checks
from rocforge._checks.libraries import gap_checks
from rocforge._checks.record import Check
from rocforge._env import ContainerEnv, DebianEnv
from rocforge._env.bootstrap import missing_host_tools
from rocforge._env.debian import root_spec
from rocforge._env.engine import engine_program
from rocforge._errors import InputError
from rocforge._gpus import parse_gpus, processor
from rocforge._machine import Machine, install_hint, observe
from rocforge._plan import base_torch, destination
from rocforge._plan.describe import describe_job, minutes_left, switch_warnings, version_warnings
from rocforge._plan.job import Job, plan_job
from rocforge._plan.naming import choose_stack
from rocforge._plan.records import Estimate, Plan
from rocforge._plan.request import Options, Request, parse_request
from rocforge._plan.site import Site, choose_site
from rocforge._plan.wanted import Wanted, builds_rocblas, known_recipe, resolve
from rocforge._recipes import all_recipes, project_recipe
from rocforge._rootfs import Rootfs
from rocforge._sources import missing_tools
from rocforge._stack import Stack, load_stack
from rocforge._text import GIB, format_size


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A plan, with what the runner needs to carry it out."""

    plan: Plan
    request: Request
    machine: Machine
    site: Site
    stack: Stack
    lender: Stack | None
    """The stack whose torch --torch names."""
    jobs: list[Job]
    host_packages: list[str]
    memory: int
    """What the build may take, in bytes."""


def plan(packages: str | Path | Sequence[str | Path], **options: Unpack[Options]) -> Plan:
    """What ``build`` would do with these arguments, and why. Nothing is changed or downloaded."""
    return draft(parse_request(packages, options)).plan


def draft(request: Request, site: Site | None = None) -> Draft:
    """``site`` is that of an earlier draft, which spares probing it again."""
    machine = observe(Rootfs())
    wanted = resolve(request)
    extending = any("torch" in each.recipe.after for each in wanted)
    extending &= not any(each.is_torch for each in wanted)
    if request.torch and any(each.is_torch for each in wanted):
        raise InputError("--torch takes a stack's torch, and torch is also to be built.", "Give only one.")
    lender = base_torch.lending_stack(request) if extending or builds_rocblas(request) else None
    found = base_torch.own_torch(request) if extending and not lender else None
    own = found if found and found.torch.hip else None
    if site is None or site.own != own:
        recipes = [each.recipe for each in _in_order(wanted, ["torch"] if own or lender else [])]
        recipes += [project_recipe()] if extending else []
        parts = [part for recipe in recipes for part in recipe.usual_parts]
        site = choose_site(request, _targets(request, machine, lender), parts, own)
    stack = choose_stack(request, site)
    torch = (lender or stack).torch
    jobs = _jobs(
        _in_order(wanted, [*stack.members, *(["torch"] if torch else [])]), request, site, lender or stack
    )
    # An image that has not been looked into may well bring its own torch.
    unseen = isinstance(site.env, ContainerEnv) and not site.env.ready
    todo = [job for job in jobs if not job.wheel and (job.named or not unseen)]

    per_job = int(max(job.recipe.cost.job_gb for job in jobs) * GIB)
    memory = min(filter(None, (request.memory, machine.memory_free)), default=per_job)
    # The launcher holds large files back until they fit. Without it, every job has to be able to be one.
    limit = max(1, min(request.jobs or machine.cores or 1, memory // (GIB if request.accel else per_job)))
    spec, new_root = root_spec(), isinstance(site.env, DebianEnv) and not site.env.ready
    disk_gb = new_root * spec.disk_gb + sum(_disk_left(job) for job in todo)
    minutes = new_root * spec.minutes + sum(
        minutes_left(job, request, site, min(limit, machine.cores or 1)) for job in todo
    )
    estimate = Estimate(
        minutes=round(minutes, 1), disk=int(disk_gb * GIB), memory=max(per_job, min(memory, limit * per_job))
    )

    host_packages, checks = _host_tools(machine, site, todo)
    checks += [*site.checks, *_rocm_checks(request, site, jobs)]
    checks += base_torch.own_torch_checks(own, site.sdk, site.rocm, site.route.build_targets) if own else []
    checks += base_torch.lender_checks(lender, stack) if lender else []
    if found and not own and (request.python or not torch):
        checks.append(base_torch.wrong_kind(found))
    checks += _destination_checks(request, site, jobs) or _hardware_warnings(machine, site)
    checks += [resources.disk_check(_home.home(), estimate.disk), resources.memory_check(memory, per_job)]
    warnings = [*site.route.warnings, *(text for job in jobs for text in version_warnings(job))]
    warnings += switch_warnings(request, jobs)
    warnings += [f"{check.summary} {check.fix}" for check in checks if check.status == "warn"]
    if extending and (slow := (lender or stack).quick_warning("torch")):
        warnings.append(slow)
    if request.quick:
        real = request.command(site.route.targets, quick=False)
        warnings.append(f"--quick makes a slow wheel, for trying a set-up. For real work: {real}")
    reasons = [f"The env is {site.env.name}. {site.why}", *site.route.reasons]
    if site.rocblas_from:
        reasons.append(f"That rocBLAS is the one that was built for the stack {site.rocblas_from.name}.")
    reasons += [check.summary for check in checks if (check.id, check.status) == ("rocm-libraries", "ok")]
    if site.sysroot:
        reasons.append(f"That machine's system is older, so this links against {site.sysroot.what}.")
    if extending and torch:
        reasons.append(f"Extensions are built against {own.torch if own else f'torch {torch}'}.")
    shown = Plan(
        targets=site.route.targets,
        build_targets=site.route.build_targets,
        env=site.env.name,
        rocm=site.rocm,
        python=site.python.version if site.python else "",
        stack=stack.name,
        jobs=limit,
        provisional=any(job.provisional for job in jobs),
        reasons=reasons,
        runtime=site.route.runtime,
        setup=_setup(machine, site, todo, host_packages),
        packages=[describe_job(job, request, site, limit) for job in jobs],
        estimate=estimate,
        warnings=warnings,
        blockers=[check for check in checks if check.status == "fail"],
    )
    return Draft(
        plan=shown,
        request=request,
        machine=machine,
        site=site,
        stack=stack,
        lender=lender,
        jobs=jobs,
        host_packages=host_packages,
        memory=memory,
    )


def _targets(request: Request, machine: Machine, lender: Stack | None) -> list[str]:
    if request.targets:
        return request.targets
    if request.machine:
        if not request.machine.targets:
            raise InputError(f"{request.machine_path} describes no AMD GPU.", "Name one with --gpu.")
        return parse_gpus(request.machine.targets)
    if stack := (load_stack(request.name) if request.name else None) or lender:
        return stack.route.targets
    if not machine.targets:
        raise InputError(
            "This machine has no AMD GPU to go by.", 'Name one, as in --gpu "RX 5700 XT" or --gpu gfx1010.'
        )
    return machine.targets


def _in_order(wanted: list[Wanted], in_stack: Sequence[str]) -> list[Wanted]:
    """Each package after those it needs, which are added unless the stack has them."""
    recipes, asked = all_recipes(), {canonicalize_name(each.recipe.name): each for each in wanted}
    ordered: dict[str, Wanted] = {}

    def visit(each: Wanted, path: list[str]) -> None:
        name = canonicalize_name(each.recipe.name)
        if name in path:
            raise InputError(
                f"These recipes need each other: {', '.join(path)}.", "Correct their `after` lists."
            )
        for other in map(canonicalize_name, each.recipe.after):
            if other not in ordered and (other in asked or other not in in_stack):
                visit(asked.get(other) or Wanted(known_recipe(other, recipes), named=False), [*path, name])
        ordered.setdefault(name, each)

    for each in wanted:
        visit(each, [])
    return list(ordered.values())


def _jobs(wanted: list[Wanted], request: Request, site: Site, stack: Stack) -> list[Job]:
    """``stack`` is the one whose torch is used, unless one is built."""
    member = stack.members.get("torch")
    folder = site.own.torch.folder if site.own else stack.installed(member) / "torch" if member else None
    torch, by_clang = stack.torch, base_torch.made_by_clang(folder) if folder else None
    jobs = []
    for each in wanted:
        against = (torch, by_clang) if "torch" in each.recipe.after else ("", None)
        jobs.append(job := plan_job(each, request, site, *against))
        if each.is_torch:
            torch, by_clang = f"{job.version}+{job.local_version}", None
    return jobs


def _disk_left(job: Job) -> float:
    """A build that has begun already holds some of its space."""
    return job.recipe.cost.disk_gb * (0.3 if job.folder.exists() else 1)


def _rocm_checks(request: Request, site: Site, jobs: list[Job]) -> list[Check]:
    parts = [part for job in jobs for part in job.parts]
    checks = [toolchain.parts_check(site.env.files, site.sdk, site.distro, parts)] if site.sdk else []
    if not site.rocm:
        return checks
    serving = toolchain.release_checks(site.rocm, site.route.targets)
    if "rocblas" in parts:
        serving.append(toolchain.rocblas_check(site.route, site.rocblas))
    if site.sdk and not request.machine and ("rocblas" in parts or builds_rocblas(request)):
        serving += (
            [] if site.own and site.own.torch.rocblas() else gap_checks(site.env.files, site.sdk, site.route)
        )
    # Whoever names the env may know better, and a root that is not made yet may hold more than expected.
    if request.env != "auto" or not site.sdk or site.own:
        serving = [msgspec.structs.replace(c, status="warn") if c.status == "fail" else c for c in serving]
    return checks + serving


def _destination_checks(request: Request, site: Site, jobs: list[Job]) -> list[Check]:
    if not (there := request.machine):
        return []
    unvendored = [job.name for job in jobs if job.copy.source.kind == "debian" and job.name == "torch"]
    checks = [
        *destination.system_checks(there, site.sysroot, site.tools),
        *destination.rocm_checks(there, site.sdk, site.rocm),
        *destination.source_checks(there, site.sysroot, unvendored),
    ]
    if site.python and there.python and not f"{there.python}.".startswith(f"{site.python.minor}."):
        summary = f"That machine's Python is {there.python}, and this build's is {site.python.minor}."
        fix = "Leave out --python and any active environment, or save the record with `doctor --python`."
        checks.append(Check("for-python", "fail", summary, fix))
    return checks


def _hardware_warnings(machine: Machine, site: Site) -> list[Check]:
    """What keeps this machine's GPU from working does not keep a wheel for it from being built."""
    if not set(map(processor, site.route.targets)).intersection(card.target for card in machine.gpus):
        return []
    found = hardware_checks(Rootfs(), machine, os.environ)
    return [msgspec.structs.replace(check, status="warn") for check in found if check.status == "fail"]


def _host_tools(machine: Machine, site: Site, todo: list[Job]) -> tuple[list[str], list[Check]]:
    """The host's packages that rocforge can install with consent, and a blocker for any other."""
    tools = missing_host_tools(site.env) if isinstance(site.env, DebianEnv) else []
    tools += [tool for job in todo for tool in missing_tools(job.copy.source, job.patches)]
    names = {tool: root_spec().host_packages.get(tool, {}).get(machine.distro.family) for tool in tools}
    fix = "Install it from your distribution or from its makers, or use --env host."
    checks = [
        Check("host-tools", "fail", f"The host has no {tool}.", fix) for tool in names if not names[tool]
    ]
    if isinstance(site.env, ContainerEnv) and not engine_program():
        fix = install_hint(machine.distro, ["podman"])
        checks.append(Check("host-tools", "fail", "The host has neither podman nor docker.", fix))
    return sorted({name for name in names.values() if name}), checks


def _setup(machine: Machine, site: Site, todo: list[Job], host_packages: list[str]) -> list[str]:
    setup = (
        [f"Install tools on the host: {install_hint(machine.distro, host_packages)}"] if host_packages else []
    )
    if isinstance(site.env, ContainerEnv) and not site.env.ready:
        setup.append(f"Pull {site.env.image}, unless the engine has it. Images with ROCm take tens of GB.")
    elif not site.env.ready:
        spec = root_spec()
        sizes = (
            f"{format_size(spec.download_gb * GIB)} to download, {format_size(spec.disk_gb * GIB)} on disk"
        )
        setup.append(f"Make a Debian root with ROCm in {_home.folder('env', site.env.name)}: {sizes}.")
    setup += [f"Download {tool.what} from conda-forge: about 100 MB." for tool in site.downloads]
    for job in todo:
        source = job.copy.source
        if (
            job.name == "torch"
            and source.kind == "git"
            and not job.copy.tree
            and "file://" not in source.location
        ):
            setup.append(f"Download {source.describe()} with its submodules: a few GB.")
    return setup
