"""Compiling the trial programs with the env's own compiler, once, and running them."""

import re
import shutil
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rocforge._emulate import read_log
from rocforge._env import Env
from rocforge._files import fingerprint, sha256_file
from rocforge._process import TIMED_OUT, Argv, Result
from rocforge._sdk import Sdk
from rocforge._store import Entry
from rocforge._trials.operations import OPERATIONS, SAXPY, Operation

_NATIVE = Path(__file__).parent / "native"
_FILES = {"hip": "hiprtc", "rocblas": "rocblas", "hipblaslt": "hipblaslt", "miopen": "MIOpen"}
_VERDICT = re.compile(r"(?m)^trial: (?:passed|failed: (.*))$")
_SECONDS = 900
# An abort is how ROCm reports a fault. These may as well come from the emulator, or from a lack of memory.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGKILL)


Execute = Callable[[Argv, Path, Mapping[str, str], None, float], Result]


def trials_digest() -> str:
    return fingerprint(
        [sha256_file(path) for path in sorted(_NATIVE.iterdir())], [each.case for each in OPERATIONS]
    )


class NotRun(Exception):
    """Nothing was learnt about the libraries. The text says why."""


@dataclass(frozen=True)
class Outcome:
    """``failure`` is empty if it passed. ``output`` is what the libraries printed meanwhile."""

    operation: Operation
    failure: str
    output: str


@dataclass(frozen=True)
class Programs:
    env: Env
    sdk: Sdk
    clang_flags: Sequence[str] = ()
    sandbox: Execute | None = None
    """Runs them when a new wheel is on trial. A crash then counts against that wheel."""
    given: Mapping[str, Path] = field(default_factory=dict)
    """For each library, a program to run in place of the one that is compiled for the env."""

    def digest(self, library: str) -> str:
        """Changes with a program's source, its compiler and the files of ROCm that it loads."""
        sdk, files = self.sdk, self.env.files
        names = dict.fromkeys(("amdhip64", "hsa-runtime64", "amd_comgr", "rocblas", _FILES[library]))
        paths = files.glob(sdk.lib or sdk.prefix, *(f"lib{name}.so" for name in names))
        paths += files.glob(sdk.llvm or sdk.prefix, "bin/clang++")
        states = [(path, (state := files.outside(path).stat()).st_size, state.st_mtime_ns) for path in paths]
        sources = [sha256_file(path) for path in sorted(_NATIVE.iterdir())]
        return fingerprint(library, sources, self.env.identity, self.clang_flags, states)

    def compile_kernels(self, target: str, folder: Path, variables: Mapping[str, str]) -> None:
        """By hipcc and with a stack's variables, as an extension is that compiles while its program runs."""
        shutil.copyfile(_NATIVE / "kernels.hip", folder / "kernels.hip")
        device = ["--genco", "-nogpuinc", "-nogpulib", f"--offload-arch={target}", "-O2"]
        self._compile("hip", self.sdk.hipcc, [*device, "kernels.hip", "-o", "kernels.co"], folder, variables)

    def run(
        self, operations: Sequence[Operation], folder: Path, variables: Mapping[str, str], log: Path
    ) -> Iterator[Outcome]:
        """Run operations of one library. If the program dies on one, it is started again for the rest."""
        while operations:
            program = self.given.get(library := operations[0].library) or self.program(library)
            argv = [str(program), *(operation.case for operation in operations)]
            result = (self.sandbox or self.env.execute)(argv, folder, variables, None, _SECONDS)
            parts = _VERDICT.split(result.output)
            if len(parts) > 2 * len(operations):
                parts[-3] += parts[-1]  # What is printed on the way out.
            verdicts = list(zip(operations, parts[0::2], parts[1::2], strict=False))
            for operation, output, failure in verdicts:
                yield Outcome(operation, _with_cause(failure, output) if failure else "", output.strip())
            if operations := operations[len(verdicts) :]:
                _require_verdict(result, log, operations[0], [signal.SIGKILL] if self.sandbox else _CRASHES)
                failure = _with_cause(f"the program ended with exit code {result.code}", parts[-1])
                yield Outcome(operations[0], failure, parts[-1].strip())
                operations = operations[1:]

    def run_all(
        self, operations: Sequence[Operation], folder: Path, variables: Mapping[str, str], log: Path
    ) -> list[Outcome]:
        outcomes: list[Outcome] = []
        try:
            for library in dict.fromkeys(each.library for each in operations):
                for outcome in self.run(
                    [o for o in operations if o.library == library], folder, variables, log
                ):
                    if outcome.failure and outcome.operation == SAXPY and not read_log(log).kernels:
                        raise NotRun(f"this ROCm does not start on the virtual card: {outcome.failure}")
                    outcomes.append(outcome)
        except NotRun:
            # What had failed before the emulator gave up has failed all the same.
            if not any(outcome.failure for outcome in outcomes):
                raise
        return outcomes

    def program(self, library: str) -> Path:
        def make(folder: Path) -> None:
            # A copy, since rocforge itself may be installed where the env cannot see it.
            shutil.copytree(_NATIVE, folder / "source", copy_function=shutil.copyfile)
            sdk = self.sdk
            options = ["-std=c++17", "-D__HIP_PLATFORM_AMD__", f"-I{sdk.include}", f"-L{sdk.lib}"]
            # As RUNPATH, which gives way to the repaired libraries.
            options += [f"-Wl,--enable-new-dtags,-rpath,{sdk.lib}", f"-l{_FILES[library]}", "-lamdhip64"]
            clang = sdk.llvm / "bin/clang++" if sdk.llvm else None
            self._compile(library, clang, [f"source/{library}.cpp", *options, "-o", "trial"], folder, {})

        return Entry("cache", f"trial-programs/{self.digest(library)}").make_once(make) / "trial"

    def _compile(
        self,
        name: str,
        compiler: Path | None,
        arguments: list[str],
        folder: Path,
        variables: Mapping[str, str],
    ) -> None:
        if not compiler:
            raise NotRun("this ROCm has no compiler")
        result = self.env.run([compiler, *self.clang_flags, *arguments], cwd=folder, variables=variables)
        if not result.ok:
            raise NotRun(
                _with_cause(f"the test program for {name} does not compile with this ROCm", result.output)
            )


def _require_verdict(
    result: Result, log: Path, operation: Operation, excused: Sequence[signal.Signals]
) -> None:
    """Raise unless the program's early end is the library's doing."""
    if limit := read_log(log).limit:
        raise NotRun(f"the emulator gave up on the {operation.name}: {limit}")
    if result.code == TIMED_OUT:
        raise NotRun(f"the {operation.name} did not end within {_SECONDS // 60} minutes")
    for number in excused:
        if result.code in (-number, 128 + number):
            raise NotRun(
                f"the {operation.name} ended with {number.name}, for which the emulator may be to blame"
            )


def _with_cause(failure: str, output: str) -> str:
    """With the first line that names an error: a compiler's says more than MIOpen's status."""
    lines = [line.strip() for line in output.splitlines()]
    cause = next((line for line in lines if re.search(r"(?i)error|not found|fault", line)), "")
    return f"{failure} ({cause[:200]})" if cause else failure
