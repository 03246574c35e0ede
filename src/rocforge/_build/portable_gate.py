"""The gate for portable wheels: pip installs them together, and the root's ROCm and compilers are hidden."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocforge._audit import audit
from rocforge._audit.needs import family
from rocforge._build.gate import Stopped, require_import, verdict
from rocforge._build.proof import in_sandbox
from rocforge._build.rocblas_gate import Products
from rocforge._emulate import VirtualCard
from rocforge._env import Sandbox
from rocforge._env.confinement import Mount
from rocforge._errors import RocforgeError
from rocforge._files import fingerprint, link_or_copy, remove_tree, update_file
from rocforge._gpus import processor
from rocforge._plan.graph import BuildGraph
from rocforge._plan.request import Progress
from rocforge._plan.triton import graph_pin
from rocforge._portable import probe_variables
from rocforge._portable.contents import Contents
from rocforge._portable.root import LIBRARIES
from rocforge._probes import TargetResult, probe_targets, probes_digest
from rocforge._recipes import Recipe, all_recipes
from rocforge._rootfs import Rootfs
from rocforge._secrets import redact
from rocforge._store import Entry
from rocforge._trials import trials_digest
from rocforge._venv import Venv, cached_venv, constraints
from rocforge._wheels.manifest import Dependency, Manifest, read_manifest, write_manifest
from rocforge._wheels.metadata import wheel_requirements

logger = logging.getLogger(__name__)

_HIDDEN = ("include", "lib/gcc", "lib/llvm-*", "share/hip", "share/libdrm", "bin/hip*", "bin/roc*")


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """``original`` is the manifest of the wheel that it was made from."""

    wheel: Path
    original: Manifest
    recipe: Recipe
    foundations: list[Recipe]
    below: list[Path]
    """The portable wheels that it needs."""
    rocblas: tuple[Path, Contents] | None = None
    """If it brings in a runtime with the stack's own rocBLAS: the original's folder, and that runtime."""


class PortableGate:
    """``originals`` are the wheels that were made portable, and ``unchanged`` the others that they need."""

    def __init__(
        self, graph: BuildGraph, originals: Sequence[Dependency], unchanged: Sequence[Dependency]
    ) -> None:
        self._graph, self._platform = graph, graph.platform
        self._used, self._unchanged = [*originals, *unchanged], [each.wheel for each in unchanged]
        self._log: list[str] = []

    def prove(self, candidates: Mapping[str, Candidate]) -> list[Path]:
        """Returns each wheel beside its final manifest. A pass is kept."""
        work = Entry("cache", f"portable/gate-{fingerprint([each.wheel for each in candidates.values()])}")
        with contextlib.ExitStack() as cleanup:

            @functools.cache
            def installed() -> Venv:
                folder = cleanup.enter_context(work.hold()) / "venv"
                cleanup.callback(remove_tree, folder)
                return self._install(folder, list(candidates.values()))

            return [self._proven(name, candidate, installed) for name, candidate in candidates.items()]

    def _proven(self, name: str, candidate: Candidate, installed: Callable[[], Venv]) -> Path:
        def make(folder: Path) -> None:
            if report := self._graph.request.on_progress:
                report(Progress(package=name, step="portable gate"))
            wheel, self._log[:] = folder / candidate.wheel.name, []
            try:
                manifest = self._check(candidate, installed())
            except Stopped as why:
                fix = f"{why.fix} The log is {wheel.with_suffix('.log')}.".strip()
                raise RocforgeError(f"The final checks rejected {wheel.name}: {why.message}", fix) from None
            finally:
                update_file(wheel.with_suffix(".log"), "".join(f"{redact(line)}\n" for line in self._log))
            link_or_copy(candidate.wheel, wheel)
            write_manifest(wheel, manifest)

        recipe, cards = candidate.recipe, [card.target for card in self._platform.machine.gpus]
        checks = [recipe.imports, recipe.never_imported, recipe.check, recipe.probes, probes_digest(), cards]
        checks += [trials_digest()] if candidate.rocblas else []
        key = fingerprint(candidate.wheel, candidate.below, checks, bool(self._platform.sandbox_problem))
        return Entry("cache", f"portable/{key}").make_once(make) / candidate.wheel.name

    def _install(self, folder: Path, candidates: Sequence[Candidate]) -> Venv:
        platform = self._platform
        assert platform.python
        ours = {
            canonicalize_name(each.member.file.partition("-")[0]): each.member.version for each in self._used
        }
        wanted = [line for each in candidates for line in each.recipe.also_needs]
        wanted += wheel_requirements([each.wheel for each in self._used], without=ours)
        pins = {name: "" for name, recipe in all_recipes().items() if recipe.standalone}
        pins |= graph_pin(self._graph)
        pins.update(ours.items())
        env, seen = platform.confined(Sandbox()), [each.site for each in self._used]
        behind = cached_venv(
            env, platform.python, self._log.append, wanted, seen=seen, pins=constraints(pins)
        )
        remove_tree(folder)
        venv = Venv(
            platform.confined(Sandbox(masks=root_masks(platform.env.files))), folder, self._log.append, behind
        )
        venv.create(platform.python.executable)
        wheels = dict.fromkeys(wheel for each in candidates for wheel in (*each.below, each.wheel))
        # Without --no-deps: their requirements must be met by each other.
        venv.install("--no-compile", "--no-index", *wheels, *self._unchanged)
        return venv

    def _check(self, candidate: Candidate, venv: Venv) -> Manifest:
        wheel, original = candidate.wheel, candidate.original
        manifest, found = read_manifest(wheel), audit(wheel)
        if fault := next((each for each in found.problems if each.status == "fail"), None):
            raise Stopped(fault.summary, fault.fix)
        modules = require_import(venv, candidate.recipe, candidate.foundations, wheel, found)
        products, results = self._multiply(candidate, venv), self._probe(candidate, venv, manifest.sha256)
        checked, not_checked = verdict(candidate.recipe, found, modules, [*products, *results])
        checked = [
            *checked,
            *manifest.checked,
            f"It was made from the wheel with the SHA-256 {original.sha256}.",
        ]
        if self._platform.sandbox_problem:
            not_checked.append("There was no sandbox to hide the Debian root's ROCm during these checks.")
        else:
            checked.append("The Debian root's ROCm, compilers and headers were hidden during these checks.")
        not_checked.append("It was not loaded on another distribution.")
        self._log += [f"rocforge: {line}" for line in checked]
        for result in [*products, *results] if candidate.recipe.probes else products:
            logger.info("%s: portable: %s", manifest.name, result.summary)
        proof = {each.target: each.level for each in results}
        command = f"{manifest.command.replace(' --portable', '')} --portable" if manifest.command else ""
        return replace(manifest, command=command, checked=checked, not_checked=not_checked, proof=proof)

    def _multiply(self, candidate: Candidate, venv: Venv) -> list[TargetResult]:
        if not candidate.rocblas:
            return []
        products = Products(self._platform, venv, self._log.append, *candidate.rocblas)
        served = set(map(processor, candidate.original.targets))
        return [products.prove(each) for each in products.targets if each in served]

    def _probe(self, candidate: Candidate, venv: Venv, sha256: str) -> list[TargetResult]:
        """For the GPUs that the original was proved on: what kept it from the others still holds."""
        original, scratch = candidate.original, venv.folder / "probes"
        targets = list(dict.fromkeys(map(processor, original.targets)))
        unfit = [
            each for each in targets if candidate.recipe.probes and original.proof.get(each) == "compiled"
        ]
        remove_tree(scratch)
        scratch.mkdir()

        def variables(card: VirtualCard | None, log: Path | None) -> Mapping[str, str]:
            """None of the card's settings and no repair: the wheels have to bring those."""
            outside = venv.env.variables() | {"TMPDIR": str(scratch)} | probe_variables(venv.site)
            return card.variables(outside, log) if card else outside

        results = probe_targets(
            candidate.recipe.probes,
            targets=[each for each in targets if each not in unfit],
            env=self._platform.env,
            python=venv.python,
            variables=variables,
            execute=in_sandbox(venv, scratch),
            scratch=scratch,
            content=[sha256, [each.name for each in candidate.below]],
            log=self._log.append,
            site=venv.site,
            overridden=set(targets).difference(map(processor, original.build_targets)),
        )
        why = "Compiled for {}, but not run, like the wheel that it was made from."
        return results + [
            TargetResult(target=each, level="compiled", summary=why.format(each)) for each in unfit
        ]


def root_masks(files: Rootfs) -> tuple[Mount, ...]:
    """Hide its ROCm and compilers. None of its other libraries has a name that a portable wheel asks for."""
    # rocBLAS's and hipBLASLt's kernels are in folders named after them.
    names = [name for name in files.names(LIBRARIES) if "rocm" in (family(name), family(f"lib{name}."))]
    paths = set(map(files.resolve, [*files.glob("/usr", *_HIDDEN), *files.glob(LIBRARIES, *names)]))
    tops = sorted(path for path in paths if paths.isdisjoint(path.parents))
    return tuple(Mount(path, None if files.outside(path).is_dir() else Path(os.devnull)) for path in tops)
