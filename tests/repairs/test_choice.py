"""Which repairs a machine gets, and the variables that follow. No real library is needed for that."""

from pathlib import Path

import pytest
from audit.binaries import library, tree
from synthetic_rocm import rocm

import rocforge
from rocforge import InputError, RocforgeError
from rocforge._emulate import VirtualCard
from rocforge._env import HostEnv
from rocforge._gpus import choose_route
from rocforge._plan import platform
from rocforge._repairs import SKIP, Repairs, all_repairs, prepare_repairs
from rocforge._repairs.conditions import observe
from rocforge._rootfs import Rootfs
from rocforge._runtime import code_targets, runtime_variables
from rocforge._stack import Stack
from rocforge._stack.running import stack_repairs, stack_variables
from rocforge._wheels.manifest import Member

USR, AMD = Path("/usr"), Path("/opt/rocm")
DEBIAN = {"libmiopen1": "6.4.3+dfsg-1+b1", "librocblas4": "6.4.4-4"}
SERVED = {"gfx803", "gfx1010", "gfx1030", "gfx1100"}


def system(folder, packages, status="install ok installed"):
    (libraries := folder / "usr/lib/x86_64-linux-gnu").mkdir(parents=True)
    for name in ("libMIOpen.so.1", "librocblas.so.4", "libamd_comgr.so.3"):
        (libraries / name).write_text("not the real one")
    (folder / "var/lib/dpkg").mkdir(parents=True)
    stanzas = (f"Package: {n}\nStatus: {status}\nSection: libs\nVersion: {v}\n" for n, v in packages.items())
    (folder / "var/lib/dpkg/status").write_text("\n".join(stanzas))
    env = HostEnv()
    env.files = Rootfs(folder)
    return env


def needed(env, rocm, targets, unserved=(), rocblas=None):
    situation = observe(env.files, rocm, targets, unserved, rocblas)
    return {repair.name for repair in all_repairs() if situation.needs(repair)}


def test_debians_libraries_are_repaired_for_the_gpus_that_need_it(tmp_path):
    env = system(tmp_path, DEBIAN)
    new, old = needed(env, USR, ["gfx1100"]), needed(env, USR, ["gfx803", "gfx1100"])
    assert {"miopen-compiler", "miopen-headers", "miopen-batch-norm-odd-sizes"} <= new
    assert old - new == {"rocblas-gfx803-registers", "gfx803-function-calls", "torch-hipblaslt"}
    assert "miopen-without-tensile" not in old


@pytest.mark.parametrize(
    ("packages", "status", "rocm"),
    [
        (DEBIAN, "install ok installed", AMD),
        (DEBIAN, "install ok installed", None),
        (DEBIAN, "deinstall ok config-files", USR),
        ({"miopen-hip": "3.4.0.60403-128", "rocblas": "4.4.1.60403-128"}, "install ok installed", USR),
    ],
)
def test_another_rocm_is_left_alone(tmp_path, home, packages, status, rocm):
    repairs = prepare_repairs(system(tmp_path, packages, status), rocm, ["gfx803"])
    assert repairs.names == ["gfx803-function-calls", "torch-hipblaslt"]
    assert not [name for name in repairs.variables() if name.startswith(("LD_", "MIOPEN_", "ROCBLAS_"))]
    assert not any(home.iterdir())


@pytest.fixture
def unknown(tmp_path):
    return system(tmp_path / "root", {"libmiopen1": "7.0.2-1", "librocblas0": "5.5.1+dfsg-7"})


@pytest.fixture
def stack_of(unknown, monkeypatch):
    monkeypatch.setattr(Stack, "open_env", lambda _: unknown)

    def make(package, gpu, *linked, served=SERVED):
        member = Member(file="a.whl", version="1", sha256="0" * 64)
        route = choose_route([gpu], served)
        stack = Stack(
            name="a", env="host", python="", rocm="/usr 7.0", route=route, members={package: member}
        )
        tree(
            stack.installed(member),
            {"a/a.so": library(needed=["libamdhip64.so.6", *linked]), "a/data": b"x"},
        )
        return stack

    return make


def test_another_release_of_debians_is_refused_where_it_could_be_silently_wrong(
    stack_of, caplog, monkeypatch
):
    with pytest.raises(RocforgeError, match=r"MIOpen is version 7\.0\.2-1") as caught:
        stack_variables(stack_of("torch", "gfx1030"), {}, cards=[])
    assert "miopen-batch-norm-odd-sizes" in caught.value.fix and SKIP in caught.value.fix
    monkeypatch.setenv(SKIP, "miopen-batch-norm-odd-sizes")
    assert stack_repairs(stack_of("torch", "gfx1030")).names == ["torch-hipblaslt"]
    assert "MIOpen is version 7.0.2-1" in caplog.text
    with pytest.raises(RocforgeError, match=r"rocBLAS is version 5\.5\.1.*nn\.Linear"):
        stack_repairs(stack_of("torch", "gfx803"))
    assert "miopen-without-tensile" in stack_repairs(stack_of("torch", "gfx803", served=set())).names


@pytest.mark.parametrize(
    ("gpu", "linked", "refused"),
    [
        ("gfx803", [], ""),
        ("gfx1030", ["libhipblas.so.2", "librocblas.so.4"], ""),
        ("gfx803", ["libhipblas.so.2"], "rocBLAS"),
        ("gfx1030", ["libMIOpen.so.1"], "MIOpen"),
    ],
)
def test_only_a_stack_that_loads_such_a_library_is_refused(stack_of, caplog, gpu, linked, refused):
    stack = stack_of("plain", gpu, *linked)
    if refused:
        with pytest.raises(RocforgeError, match=f"{refused} is version"):
            stack_variables(stack, {}, cards=[])
    else:
        assert stack_variables(stack, {}, cards=[])["ROCFORGE_STACK"] == "a" and not caplog.text


def test_the_plan_has_that_refusal_as_a_blocker(unknown, tmp_path, monkeypatch):
    real = platform.route_unrepairable
    monkeypatch.setattr(
        platform, "route_unrepairable", lambda _, *rest, **more: real(unknown, *rest, **more | {"rocm": USR})
    )
    monkeypatch.setenv("ROCM_PATH", str(rocm(tmp_path / "rocm")))

    def refusals(package):
        return [
            each
            for each in rocforge.plan(package, gpus="gfx1030", env="host").blockers
            if each.id == "rocm-repairs"
        ]

    (blocker,) = refusals("torch")
    assert "MIOpen is version 7.0.2-1" in blocker.summary and "--env debian" in blocker.fix
    assert not refusals("llama-cpp-python")
    assert [rocforge.plan(each, gpus="gfx1030").env for each in ("torch", "llama-cpp-python")] == [
        "debian",
        "host",
    ]


def test_each_release_gets_its_own_repairs(tmp_path):
    def of(release, gpu):
        packages = {"libmiopen1": f"{release}.4+dfsg-1", "libhsa-runtime64-1": f"{release}.3-1"}
        return needed(system(tmp_path / f"{release}-{gpu}", packages), USR, [gpu])

    old, new = of("6.4", "gfx1100"), of("7.2", "gfx1100")
    assert old - new == {"miopen-compiler", "miopen-headers", "miopen-assembler"}
    assert new - old == {"miopen-assembly-kernels"} and "miopen-batch-norm-odd-sizes" in new


@pytest.mark.parametrize(("version", "cache"), [("7.0.2+dfsg-3", "0"), ("7.2.4+dfsg-1~exp1", None)])
def test_comgrs_cache_is_off_only_where_it_mixes_code_up(tmp_path, version, cache):
    repairs = prepare_repairs(system(tmp_path, {"libamd-comgr3": version}), USR, ["gfx1030"])
    assert repairs.variables().get("AMD_COMGR_CACHE") == cache


def test_convolution_by_matrix_product_is_off_only_without_tuned_kernels(tmp_path):
    env, name = system(tmp_path / "root", DEBIAN), "miopen-without-tensile"
    (kernels := tmp_path / "wheel/rocblas.libs/rocblas/library").mkdir(parents=True)
    assert name not in needed(env, USR, ["gfx1010"], unserved=["gfx1103"])
    assert name in needed(env, USR, ["gfx1103"], unserved=["gfx1103"])
    plain = needed(env, USR, ["gfx803"], rocblas=tmp_path / "wheel")
    assert name in plain and not any("registers" in each for each in plain)
    (kernels / "TensileLibrary_lazy_gfx803.dat").touch()
    tuned = needed(env, AMD, ["gfx803"], rocblas=tmp_path / "wheel")
    assert tuned == {"own-rocblas-gfx803-registers", "gfx803-function-calls", "torch-hipblaslt"}


def test_an_unexpected_library_stops_the_command_each_time(tmp_path, monkeypatch):
    env = system(tmp_path, {"libmiopen1": "6.4.9-1"})

    def copy_out(env, paths, folder):
        folder.mkdir()
        (folder / paths[0].name).write_bytes(env.files.outside(paths[0]).read_bytes())

    monkeypatch.setattr("rocforge._repairs.prepare._copy_out", copy_out)
    for _ in range(2):
        with pytest.raises(RocforgeError, match=r"repair miopen-compiler to MIOpen 6\.4\.9-1") as raised:
            prepare_repairs(env, USR, ["gfx1010"])
        assert f"{SKIP}=miopen-compiler" in raised.value.fix


def test_repairs_are_left_out_by_name(tmp_path, monkeypatch, caplog):
    env = system(tmp_path, DEBIAN)
    monkeypatch.setenv(SKIP, "all")
    assert prepare_repairs(env, USR, ["gfx803"]).names == []
    monkeypatch.setenv(SKIP, " Torch-hipBLASLt, ")
    assert prepare_repairs(env, AMD, ["gfx1010"]).names == []
    assert "turns off these repairs of ROCm's bugs: torch-hipblaslt" in caplog.text
    monkeypatch.setenv(SKIP, "miopen-header")
    with pytest.raises(InputError, match="no repair") as raised:
        prepare_repairs(env, AMD, ["gfx803"])
    assert "miopen-headers" in raised.value.fix


@pytest.mark.parametrize(
    ("present", "expected"),
    [
        ([], ["gfx803", "gfx1010"]),
        (["gfx1013"], ["gfx1010"]),
        (["gfx1036", "gfx803", None], ["gfx803"]),
        (["gfx1100"], ["gfx1100"]),
    ],
)
def test_repairs_follow_the_code_that_the_cards_will_load(present, expected):
    route = choose_route(["gfx803", "gfx1012"], SERVED)
    assert code_targets(route, list(enumerate(present, 1))) == expected


@pytest.fixture
def variables(monkeypatch):
    settings = {"MIOPEN_LOG_LEVEL": "3", "HIPCC_COMPILE_FLAGS_APPEND": "-ours"}
    repairs = Repairs(["x"], Path("/ours"), settings, {"miopen": "1234", "rocblas": "5678"})
    monkeypatch.setattr("rocforge._runtime.prepare_repairs", lambda *_, **__: repairs)
    route = choose_route(["gfx803", "gfx1013"], SERVED)
    return lambda outside, **options: runtime_variables(
        HostEnv(), route, outside, rocm=USR, cards=[], **options
    )


def test_the_users_variables_are_respected(variables, caplog):
    assert variables({})["MIOPEN_CUSTOM_CACHE_DIR"] == "~/.cache/miopen/rocforge-1234"
    assert variables({})["ROCBLAS_TENSILE_LIBPATH"] == "/ours/rocblas" and not caplog.text
    mine = {"LD_LIBRARY_PATH": "/mine", "MIOPEN_LOG_LEVEL": "6", "MIOPEN_CUSTOM_CACHE_DIR": "/job"}
    found = variables(mine | {"HIPCC_COMPILE_FLAGS_APPEND": "-g"})
    assert found["HIPCC_COMPILE_FLAGS_APPEND"] == "-ours -g"
    assert [found[name] for name in mine] == ["/ours/lib:/mine", "6", "/job/rocforge-1234"]
    assert variables(found) == found
    assert variables({"ROCBLAS_TENSILE_LIBPATH": "/mine"})["ROCBLAS_TENSILE_LIBPATH"] == "/ours/rocblas"
    assert "=/mine is not used" in caplog.text


def test_a_virtual_card_gets_its_override_and_keeps_out_of_the_users_caches(variables, home, tmp_path):
    mine = {"MIOPEN_CUSTOM_CACHE_DIR": "/job", "MIOPEN_USER_DB_PATH": "/job"}
    found = variables(mine, card=VirtualCard("gfx1013", tmp_path))
    assert found["HSA_OVERRIDE_GFX_VERSION"] == "10.1.0"
    assert all(Path(found[name]).is_relative_to(home) for name in mine)
