"""A build's proof: a package's probes for each target, on the real card or else on a virtual one."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rocforge._audit.quick import lacks_code
from rocforge._emulate import CardUnavailable, VirtualCard, can_emulate, open_card
from rocforge._env import Env
from rocforge._errors import InputError
from rocforge._files import fingerprint, read_json, write_json
from rocforge._gpus import gpu_for, processor
from rocforge._machine import Machine, freeze_risk, observe
from rocforge._probes.catalog import PROBES, expand_probes
from rocforge._probes.records import Probe, TargetResult, unchecked
from rocforge._probes.runner import CARD_LOG, Execute, Runner, kernel_caches, probes_digest, with_scripts
from rocforge._probes.running import DEFAULT_TIMEOUT, run_probes, survey, surveyed_torch
from rocforge._sdk import find_sdks
from rocforge._store import Entry

logger = logging.getLogger(__name__)

Variables = Callable[[VirtualCard | None, Path | None], Mapping[str, str]]

# Of the variables, these can change what a GPU computes. Those that name a folder of one build are left out.
_GPU_VARIABLE = re.compile(r"(HSA|HIP|ROCR|MIOPEN|ROCBLAS|ROCFFT|AMD|GPU|TORCH|PYTORCH)_\w+")


def probe_targets(
    names: Sequence[str],
    *,
    targets: Sequence[str],
    env: Env,
    python: Path,
    variables: Variables,
    execute: Execute | None = None,
    scratch: Path,
    content: object,
    log: Callable[[str], None],
    overridden: Collection[str] = (),
    site: Path | None = None,
) -> list[TargetResult]:
    """Run these probes with ``python``, for each of the GPUs that were asked for.

    ``variables`` gives the whole environment: for a virtual card and its log, or else for this machine's
    cards. ``content`` names all that would run, such as the wheels' hashes; a pass is kept under it.
    ``overridden`` are the GPUs that run another's code, though no variable says so.
    ``site`` is where portable wheels are installed, which bring their own ROCm and virtual card.
    """
    execute = execute or env.execute
    job = _Job(expand_probes(names), env, python, variables, execute, scratch, content, log, overridden, site)
    machine = observe()
    return [job.prove(target, machine) for target in dict.fromkeys(map(processor, targets))]


def on_best_card(
    target: str,
    machine: Machine,
    env: Env,
    site: Path | None,
    real: Callable[[], TargetResult | None],
    virtual: Callable[[VirtualCard], TargetResult],
) -> TargetResult:
    """On this machine's card if that is safe, and else on a virtual one. ``real`` gives None if it cannot."""
    if not any(card.target == target for card in machine.gpus):
        no_card = "this machine does not have that GPU"
    elif freeze_risk(machine.gpus):
        no_card = "running GPU code on this card could freeze the machine"
    elif result := real():
        return result
    else:
        no_card = "the package cannot use this machine's GPU (run `rocforge doctor` to see why)"
        logger.warning("For %s, %s.", target, no_card)
    if not can_emulate(target):
        return compiled_only(target, f"{no_card}, and rocforge cannot emulate it.")
    try:
        card = open_card(target, env, site)
    except CardUnavailable as error:
        return compiled_only(target, f"{no_card}, and the emulator cannot start. {error.message}")
    return virtual(card)


@dataclass(frozen=True)
class _Job:
    names: list[str]
    env: Env
    python: Path
    variables: Variables
    execute: Execute
    scratch: Path
    content: object
    log: Callable[[str], None]
    overridden: Collection[str]
    site: Path | None

    def prove(self, target: str, machine: Machine) -> TargetResult:
        if not self.names:
            return compiled_only(target, "rocforge has no check of this package's results.")
        real, virtual = partial(self._on_real_card, target, machine), partial(self._on_virtual_card, target)
        return on_best_card(target, machine, self.env, self.site, real, virtual)

    def _on_virtual_card(self, target: str, card: VirtualCard) -> TargetResult:
        runner = self._runner(target, card)
        return self._once(target, runner, card.digest, lambda: self._run(target, runner, ["cuda:0"]))

    def _on_real_card(self, target: str, machine: Machine) -> TargetResult | None:
        runner = self._runner(target, None)
        if any(PROBES[name].torch for name in self.names):
            torch = surveyed_torch(survey(runner, "auto", (), DEFAULT_TIMEOUT))
            gpus = torch.gpus if torch else []
        else:  # With no torch to ask, the first device is known to be the one only if all are alike.
            alike = {card.target for card in machine.gpus if card.node is not None} == {target}
            gpus = [target] if alike and os.access("/dev/kfd", os.R_OK | os.W_OK) else []
        # Under an override, the card shows the target whose code it runs. Of several alike, one will do.
        shown = {target, gpu_for(target).runs_as}
        devices = {
            name: f"cuda:{index}"
            for index, name in reversed(list(enumerate(gpus)))
            if shown.intersection(re.findall(r"gfx\w+", name))
        }
        if not devices:
            return None
        hardware = [devices, machine.kernel]
        return self._once(target, runner, hardware, lambda: self._run(target, runner, [*devices.values()]))

    def _runner(self, target: str, card: VirtualCard | None) -> Runner:
        folder = self.scratch / f"{'virtual' if card else 'real'}-{target}"
        folder.mkdir(parents=True, exist_ok=True)
        variables = self.variables(card, folder / CARD_LOG if card else None)
        caches = kernel_caches(folder / "kernels")
        return Runner(
            execute=self.execute,
            python=self.python,
            variables=with_scripts(caches | dict(variables), folder),
            scratch=folder,
            card=card,
            gpu=target,
        )

    def _once(
        self, target: str, runner: Runner, device: object, run: Callable[[], TargetResult]
    ) -> TargetResult:
        """Only a pass is kept: a failure may be the machine's, and a time limit may be met next time."""
        settings = {n: v for n, v in runner.variables.items() if _GPU_VARIABLE.fullmatch(n) and "/" not in v}
        key = fingerprint(self.content, self.names, probes_digest(), target, device, settings)
        path = Entry("cache", "probe-results").claim() / f"{key}.json"
        with contextlib.suppress(InputError):
            known = read_json(path, TargetResult, "")
            self.log(f"rocforge: Not checked again, since the same files passed before. {known.summary}")
            return known
        result = run()
        if result.level != "compiled":
            write_json(path, result)
        return result

    def _run(self, target: str, runner: Runner, devices: list[str]) -> TargetResult:
        place = f"a virtual {target}" if runner.card else f"this machine's {target}"
        logger.info("Checking its results on %s", place)
        left_out = self._beyond_its_rocm(target, runner.variables)
        names = [name for name in self.names if all(name != probe.name for probe in left_out)]
        probes = [probe for device in devices for probe in run_probes(runner, names, device)] + left_out
        for probe in probes:
            self.log(f"rocforge: {probe.status} on {place}: {probe.name}: {probe.summary}")
            for line in [
                *(each.summary for each in probe.comparisons if each.bad),
                *probe.output.splitlines(),
            ]:
                self.log(f"  {line}")
        return _summed_up(target, place, probes, emulated=bool(runner.card))

    def _beyond_its_rocm(self, target: str, variables: Mapping[str, str]) -> list[Probe]:
        """A wheel is not at fault where one of ROCm's libraries was built without its GPU."""
        overridden = any(name.startswith("HSA_OVERRIDE_GFX_VERSION") for name in variables)
        overridden |= target in self.overridden
        loaded = [(overridden and gpu_for(target).runs_as) or target]
        hints = [Path(variables["ROCM_PATH"])] if "ROCM_PATH" in variables else []
        files, needs = self.env.files, [name for name in self.names if PROBES[name].libraries]
        sdks = find_sdks(files, [*hints, *self.env.rocm_hints()]) if needs and not self.site else []
        prefixes = files.glob(self.site, "rocforge_runtime") if self.site else [sdk.prefix for sdk in sdks]
        return [
            Probe(name=name, status="skipped", summary=f"this ROCm's {lacking[0]} has no code for {target}")
            for prefix in prefixes[:1]
            for name in needs
            if (
                lacking := [
                    each for each in PROBES[name].libraries if lacks_code(files, prefix, each, loaded)
                ]
            )
        ]


def _summed_up(target: str, place: str, probes: list[Probe], *, emulated: bool) -> TargetResult:
    passed = list(dict.fromkeys(probe.name for probe in probes if probe.status == "passed"))
    failed = [probe for probe in probes if probe.bad]
    limited = [probe for probe in probes if probe.status == "emulator-limit"]
    proved = bool(passed and not failed and not limited)
    failure = fix = ""
    if failed:
        first = failed[0]
        detail = next((each.summary for each in first.comparisons if each.bad), "")
        detail = detail if detail and first.status in ("wrong", "failed") else first.summary
        others = f" Also failed: {', '.join(each.name for each in failed[1:])}." if failed[1:] else ""
        summary = failure = f"On {place}, the {first.name} check failed: {detail.rstrip('.')}.{others}"
        fix = " ".join(f"{each.cause} {each.fix}" for each in first.findings[:1]) or first.fix
    elif limited:
        summary = f"Compiled for {target}, but not fully checked. {limited[0].summary}."
    elif not passed:
        summary = f"Compiled for {target}, but not run: every check was skipped."
    else:
        summary = f"Its results on {place} match the CPU's. Checked: {', '.join(passed)}."
    return TargetResult(
        target=target,
        level=("emulated" if emulated else "card") if proved else "compiled",
        summary=summary,
        passed=passed,
        not_checked=unchecked(probes),
        failure=failure,
        fix=fix,
    )


def compiled_only(target: str, why: str) -> TargetResult:
    return TargetResult(target=target, level="compiled", summary=f"Compiled for {target}, but not run: {why}")
