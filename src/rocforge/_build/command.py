"""A whole build: the set-up, each node in turn, then the stack and the output folder."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from rocforge._build.headers import fresh_headers
from rocforge._build.node import build_node
from rocforge._build.portable import deliver_portable, make_portable, with_manifest
from rocforge._build.setup import make_ready
from rocforge._build.triton import obtain_triton
from rocforge._env import Sandbox
from rocforge._errors import InputError
from rocforge._plan.folder import BuildFolder
from rocforge._plan.graph import BuildGraph
from rocforge._plan.report import Plan, graph_for_stack
from rocforge._plan.request import Request
from rocforge._plan.triton import plan_triton
from rocforge._recipes import known_recipe
from rocforge._stack.assembly import Assembly
from rocforge._stack.notebooks import write_interpreter
from rocforge._stack.record import TORCH
from rocforge._store import deliver_wheel
from rocforge._text import format_duration
from rocforge._triton import TRITON
from rocforge._venv import cached_venv
from rocforge._wheels.manifest import Dependency

logger = logging.getLogger(__name__)


class BuildResult(msgspec.Struct, frozen=True, kw_only=True):
    """Beside each wheel lie its ``.manifest.json`` and its ``.log``."""

    wheels: list[Path]
    stack: str


def build_packages(request: Request) -> BuildResult:
    return build_graph(*make_ready(lambda: graph_for_stack(request)[0]))


def build_graph(graph: BuildGraph, plan: Plan) -> BuildResult:
    """One that is ready."""
    request = graph.request
    stack, platform = graph_for_stack(request)[1], graph.platform
    assert platform.sdk and platform.trials and platform.python
    for reason in plan.reasons:
        logger.info("%s", reason)
    for warning in plan.warnings:
        logger.warning("%s", warning)
    if plan.estimate.minutes:
        logger.info("Jobs: %d. Expect roughly %s.", plan.jobs, format_duration(60 * plan.estimate.minutes))

    installer = cached_venv(platform.confined(Sandbox()), platform.python, logger.debug)
    assembly = Assembly(stack, platform.confined(Sandbox(network=request.allow_network)), installer)
    # Always the stack's own copy, since precompiled headers are shared by the place of their torch.
    wheels, delivered = {name: stack.dependencies.get(name, lent) for name, lent in graph.wheels.items()}, []
    for name, lent in graph.wheels.items():
        if stack.members.get(name) != lent.member:
            wheels[name] = assembly.add(name, lent.wheel, lent.member)
    if triton := obtain_triton(graph, plan_triton(graph, stack)):
        wheels[TRITON] = assembly.add(TRITON, *triton)
    with fresh_headers(request) as headers:
        for folder in (folders := [BuildFolder(node, graph) for node in graph.nodes]):
            with folder.entry.hold():
                wheel, member = build_node(folder, wheels, headers)
                delivered += [] if request.portable else [deliver_wheel(wheel, request.out)]
                wheels[folder.node.name] = assembly.add(folder.node.name, wheel, member)
    also_needs = [
        line for node in graph.nodes for each in (node.recipe, *node.foundations) for line in each.also_needs
    ]
    also_needs += known_recipe(TORCH).also_needs if TORCH in wheels else []
    write_interpreter(assembly.commit(platform.sdk, platform.trials.tools.hipcc_flags, also_needs))
    for folder in folders:
        folder.rebuilding.unlink(missing_ok=True)
    if request.portable:
        portable = make_portable(graph, wheels, [node.name for node in graph.nodes])
        delivered = [deliver_portable(wheel, request.out) for wheel in portable]
    return BuildResult(wheels=delivered, stack=stack.name)


def deliver_finished(graph: BuildGraph, wheels: Mapping[str, Dependency], names: Sequence[str]) -> list[Path]:
    """Those of ``names``, which an earlier command has built."""
    out, delivered = graph.request.out, []
    if names and graph.request.portable:
        return [deliver_portable(wheel, out) for wheel in make_portable(graph, wheels, names)]
    for name in names:
        if wheel := with_manifest(wheels[name]):
            delivered.append(deliver_wheel(wheel, out))
        elif not (out / wheels[name].member.file).exists():
            logger.warning(
                "%s is not copied to %s, since its build is gone. The wheel is %s",
                name,
                out,
                wheels[name].wheel,
            )
    return delivered


def require_folder(out: Path, access: int) -> None:
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, access):
        raise InputError(
            f"--out is {out}, but {nearest} is no folder that you may write to.", "Name another."
        )
