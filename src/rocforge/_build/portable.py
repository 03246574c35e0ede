"""--portable: the portable form of finished wheels, each of which passes the gate again."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rocforge import _home
from rocforge._audit import audit
from rocforge._build.portable_gate import Candidate, PortableGate
from rocforge._files import sha256_file
from rocforge._plan.graph import BuildGraph
from rocforge._portable import CARD, Portable, Runtime, portable_wheel
from rocforge._recipes import all_recipes, project_recipe
from rocforge._store import deliver_wheel
from rocforge._wheels.manifest import Dependency, Manifest, manifest_path, read_manifest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Made:
    portable: Portable
    runtime: Runtime


def make_portable(graph: BuildGraph, wheels: Mapping[str, Dependency], names: Sequence[str]) -> list[Path]:
    """The wheels that pip needs to install those of ``names``, each with its manifest and its log."""
    assert graph.platform.sdk
    env, rocm = graph.platform.env, graph.platform.sdk.version
    rocblas = next((each for each in wheels.values() if each.member.decides_targets), None)
    recipes = all_recipes() | {node.name: node.recipe for node in graph.nodes}
    made, candidates, unchanged = dict[str, _Made](), dict[str, Candidate](), list[Dependency]()
    runtimes: dict[tuple[str, ...], Runtime] = {}
    for name in _with_needs(names, wheels):
        if (dependency := wheels[name]) is rocblas:
            logger.info("%s: with --portable, it goes into the wheel rocforge-rocm", name)
            continue
        if "+" not in dependency.member.version or dependency.wheel.name.endswith("-any.whl"):
            unchanged.append(dependency)  # It is pure Python, or comes from an index.
            continue
        manifest = _manifest(dependency, graph)
        below = [each for each in _with_needs([name], wheels) if each in made]
        # There can be only one runtime in an environment, so an extension goes by that of its torch.
        if not below and (targets := tuple(manifest.build_targets)) not in runtimes:
            runtimes[targets] = Runtime(env, rocm, targets, rocblas)
        runtime = made[below[0]].runtime if below else runtimes[targets]
        logger.info("%s: making it portable", name)
        portable = portable_wheel(
            dependency.wheel, manifest, runtime, [made[each].portable for each in below]
        )
        made[name] = _Made(portable, runtime)
        brings_rocm = "rocm" in set(portable.parts).difference(*(made[each].portable.parts for each in below))
        candidates[name] = Candidate(
            wheel=portable.wheel,
            original=manifest,
            recipe=recipes.get(name) or project_recipe(),
            foundations=[recipes[each] for each in below if each in recipes and recipes[each].standalone],
            below=[*_runtime_wheels([made[name]]), *(made[each].portable.wheel for each in below)],
            rocblas=(rocblas.site, runtime.contents) if rocblas and brings_rocm else None,
        )
    gate = PortableGate(graph, [wheels[name] for name in candidates], unchanged)
    pure = [found for each in unchanged if (found := with_manifest(each))]
    return [*_runtime_wheels(made.values()), *gate.prove(candidates), *pure]


def deliver_portable(wheel: Path, out: Path) -> Path:
    """Where a wheel's build is gone, the manifest that was delivered with it earlier says more than ours."""
    copy, manifest = out / wheel.name, read_manifest(wheel)
    has_better = not manifest.created and copy.is_file() and manifest_path(copy).is_file()
    return copy if has_better and sha256_file(copy) == manifest.sha256 else deliver_wheel(wheel, out)


def _with_needs(
    names: Iterable[str], wheels: Mapping[str, Dependency], above: Sequence[str] = ()
) -> list[str]:
    """Each after those that it needs."""
    found: list[str] = []
    for name in (each for each in names if each in wheels and each not in above):
        found += [*_with_needs(wheels[name].member.needs, wheels, [*above, name]), name]
    return list(dict.fromkeys(found))


def _runtime_wheels(made: Iterable[_Made]) -> list[Path]:
    found = (
        each.runtime.wheel(part)
        for each in made
        for part in each.portable.parts + [CARD] * bool(each.portable.parts)
    )
    return list(dict.fromkeys(found))


def with_manifest(dependency: Dependency) -> Path | None:
    """The wheel where its build left it. A stack and a matrix's worker keep no manifests."""
    member = dependency.member
    built = _home.folder("build", "").glob(f"*/dist/{member.key or '-'}/*.whl")
    for wheel in (dependency.wheel, *built):
        if manifest_path(wheel).is_file() and read_manifest(wheel).sha256 == member.sha256:
            return wheel
    return None


def _manifest(dependency: Dependency, graph: BuildGraph) -> Manifest:
    if wheel := with_manifest(dependency):
        return read_manifest(wheel)
    member, platform = dependency.member, graph.platform
    assert platform.sdk and platform.python
    targets = audit(dependency.wheel).targets or platform.route.build_targets
    return Manifest(
        sha256=member.sha256,
        name=member.file.partition("-")[0].replace("_", "-"),
        targets=list(member.proof) or targets,
        build_targets=targets,
        quick=bool(member.optimised_by),
        torch=member.torch,
        notes=["The record of its build had been removed when it was made portable."],
        toolchain={"env": platform.env.name, "rocm": platform.sdk.version, "python": platform.python.version},
        proof=member.proof,
    )
