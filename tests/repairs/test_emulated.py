"""Debian's real libraries on the virtual card, with each repair and without it."""

import os
import shutil
from pathlib import Path

import msgspec
import pytest
from wheels import add_to_stack, wheel

from rocforge._emulate import EXIT_LIMIT
from rocforge._env import DebianEnv
from rocforge._files import write_json
from rocforge._gpus import choose_route
from rocforge._process import TIMED_OUT, Result
from rocforge._repairs import SKIP, all_repairs
from rocforge._repairs.tensile import mend
from rocforge._sdk import make_view, read_sdk, view_variables
from rocforge._stack.record import rocm_label
from rocforge._trials import OPERATIONS, Operation, try_libraries
from rocforge._trials.programs import Programs

pytestmark = pytest.mark.toolchain
DILATED = Operation("dilated convolution", "miopen", "convolution dilation=2")


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory, toolchain, card_library):
    (path := tmp_path_factory.mktemp("home")).joinpath("envs").mkdir()
    (path / "envs/debian").symlink_to(toolchain.folder)
    (path / "tools").mkdir()
    (path / "tools" / card_library.parent.name).symlink_to(card_library.parent)
    return path


@pytest.fixture
def env(shared_home, monkeypatch):
    """One home for all, so that the trials and MIOpen's kernels are compiled once."""
    monkeypatch.setenv("ROCFORGE_HOME", str(shared_home))
    shutil.rmtree(shared_home / "caches/library-trials", ignore_errors=True)
    return DebianEnv()


@pytest.fixture
def sdk(env):
    return read_sdk(env.files, Path("/usr"))


@pytest.fixture
def attempt(env, sdk):
    def run(gpu, operations=OPERATIONS, *, served=None, **options):
        route = choose_route([gpu], sdk.rocblas if served is None else served)
        (trial,) = try_libraries(env, sdk, route, operations=operations, **options)
        return trial

    return run


@pytest.mark.parametrize("gpu", ["gfx803", "gfx1010", "gfx1013"])
def test_the_libraries_give_the_cpus_numbers(attempt, gpu):
    trial = attempt(gpu)
    assert (trial.status, trial.output, trial.cached) == ("passed", "", False), trial.summary
    for kernel in (
        "saxpy",
        "Cijk_Alik_Bljk",
        "naive_conv",
        "Im2d2Col",
        "MIOpenBatchNormBwd",
        "gridwise_generic",
    ):
        assert any(name.startswith(kernel) for name in trial.kernels), kernel
    assert attempt(gpu).cached


def test_more_of_miopen(attempt):
    cases = [f"convolution {how}" for how in ("filter=1", "stride=2 size=9", "groups=4", "dilation=2")]
    # The shapes at which MIOpen takes another kernel.
    cases += [f"batch-norm c=2 {how}" for how in ("size=23", "size=14 n=65", "size=33 n=3", "size=64 n=2")]
    cases += ["batch-norm type=float16", "recurrent cell=gru", "pooling", "softmax"]
    trial = attempt("gfx1010", [Operation(case, "miopen", case) for case in cases])
    assert (trial.status, trial.output) == ("passed", ""), trial.summary


def test_every_changed_gfx803_kernel_gives_the_cpus_numbers(attempt, env):
    operations, changed = [], set()
    for path in map(env.files.outside, env.files.glob("/usr/lib", "*/rocblas/*/library/*gfx803.co")):
        changed.update(names := mend(path.read_bytes())[1])
        form = "NT"["Alik" in path.name] + "NT"["Bjlk" in path.name]
        # Wide enough for more than one band of workgroups, and with a ragged edge each way.
        shape = f"form={form} m=70 n=550 k=36 type={'float64' if '_DD_' in path.name else 'float32'}"
        solutions = msgspec.msgpack.decode(path.with_suffix(".dat").read_bytes())["solutions"]
        indices = {solution["name"]: solution["index"] + 1 for solution in solutions}
        operations += [
            Operation(name, "rocblas", f"solution index={indices[name]} {shape}") for name in names
        ]
    trial = attempt("gfx803", operations)
    assert trial.status == "passed", trial.summary
    assert len(changed) == 74 and changed <= set(trial.kernels)


@pytest.mark.parametrize(
    "repair",
    [
        each
        for each in all_repairs()
        if each.breaks and each.when.release != "7.2" and not each.when.old_softmax
    ],
    ids=lambda each: each.name,
)
def test_without_a_repair_its_operation_fails(attempt, env, repair, monkeypatch, tmp_path):
    gpu, options = repair.shows_on or "gfx1010", {}
    operations = [operation for operation in OPERATIONS if operation.name == repair.breaks]
    if repair.name == "comgr-cache":
        # In an empty cache, the fault shows from the second file of kernels on.
        monkeypatch.setenv("HOME", str(tmp_path))
        operations = [operation for operation in OPERATIONS if operation.library == "hipblaslt"]
    if repair.when.tuned_rocblas is False:
        options["served"] = set()
    if repair.when.own_rocblas:
        # Debian's kernels, laid out as in the wheel.
        (kernels := tmp_path / "rocblas.libs/rocblas/library").mkdir(parents=True)
        for path in env.files.glob(
            "/usr/lib", "*/rocblas/*/library/*gfx803*", "*/rocblas/*/library/*fallback.dat"
        ):
            shutil.copyfile(env.files.outside(path), kernels / path.name)
        options["rocblas"] = tmp_path
    if options:
        assert attempt(gpu, operations, **options).status == "passed"
    monkeypatch.setenv(SKIP, repair.name)
    trial = attempt(gpu, operations, **options)
    assert (trial.status, trial.failures) == ("failed", [repair.breaks]), trial.summary
    assert repair.breaks in trial.summary


@pytest.mark.parametrize(("skipped", "second"), [("", "passed"), ("comgr-cache", "failed")])
def test_compressed_gpu_code_is_not_swapped_for_earlier_code(attempt, monkeypatch, tmp_path, skipped, second):
    real = Programs.compile_kernels

    def saxpy(*flags):
        added = {"HIPCC_COMPILE_FLAGS_APPEND": " ".join(["--offload-compress", *flags])}
        monkeypatch.setattr(
            Programs, "compile_kernels", lambda self, target, folder, _: real(self, target, folder, added)
        )
        return attempt("gfx1010", [])

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(SKIP, skipped)
    # A kernel of the same name, which leaves most of the result out.
    assert "the result" in saxpy("-D__builtin_amdgcn_workgroup_id_x=int").summary
    assert saxpy().status == second


@pytest.mark.parametrize("name", ["miopen-assembler", "miopen-warnings", "hsa-leak-warning"])
def test_without_a_repair_its_warning_is_back(attempt, name, monkeypatch):
    (repair,) = (each for each in all_repairs() if each.name == name)
    monkeypatch.setenv(SKIP, name)
    trial = attempt("gfx1010", [DILATED])
    assert trial.status == "passed" and repair.silences in trial.output


@pytest.mark.parametrize(
    ("code", "logged", "reason"),
    [
        (EXIT_LIMIT, "limit\tunknown instruction v_new\n", "the emulator gave up on the convolution"),
        (TIMED_OUT, "", "did not end"),
        (139, "", "SIGSEGV"),
    ],
)
def test_the_emulators_limits_are_not_blamed_on_the_libraries(
    attempt, env, monkeypatch, code, logged, reason
):
    real = env.execute

    def execute(argv, cwd, variables, *rest):
        if "convolution" not in argv:
            return real(argv, cwd, variables, *rest)
        with open(variables["ROCFORGE_CARD_LOG"], "a") as log:
            log.write(logged)
        return Result(code, "")

    monkeypatch.setattr(env, "execute", execute)
    for _ in range(2):
        trial = attempt("gfx1010", libraries=["miopen"])
        assert (trial.status, trial.failures) == ("not-run", []) and reason in trial.summary


def test_hipcc_needs_the_repair_for_function_calls_too(attempt, monkeypatch):
    monkeypatch.setenv(SKIP, "gfx803-function-calls")
    assert "function call in a kernel" in attempt("gfx803", libraries=["hip"]).failures


def test_a_gpu_without_a_virtual_card_is_not_tried(attempt):
    trial = attempt("gfx942")
    assert trial.status == "not-run" and "no virtual card" in trial.summary


def test_run_emulate_gives_an_existing_stack_its_override_and_repairs(env, sdk, cli, tmp_path, monkeypatch):
    stack = add_to_stack(
        tmp_path, [wheel(tmp_path, "plain", "1.0")], env=env, python="/usr/bin/python3", torch=""
    )
    shutil.rmtree(view := stack.folder / "rocm")
    make_view(env.files, sdk, view)
    route = choose_route(["gfx1013"], sdk.rocblas)
    real = msgspec.structs.replace(
        stack, rocm=rocm_label(sdk), route=route, variables=view_variables(sdk, view)
    )
    write_json(stack.folder / "stack.json", real)
    (user := tmp_path / "user").mkdir()
    command = ["--", Programs(env, sdk).program("miopen"), "batch-norm n=3", "reduction n=5 c=128"]

    done = cli("run", "--emulate", "BC-250", *command, env={"HOME": str(user)})
    assert (done.returncode, done.stdout.count("trial: passed")) == (0, 2), done.stdout + done.stderr
    assert "virtual gfx1013" in done.stderr and "MIOpen" not in done.stderr
    assert not [path for path in user.rglob("*") if "miopen" in os.fspath(path.relative_to(user))]
    assert "was built for gfx1013" in cli("run", "--emulate", "RX 580", "--", "true").stderr
    for bad in ("gfx942", "no such card", ""):
        assert cli("run", "--emulate", bad, "--", "true").returncode == 2
