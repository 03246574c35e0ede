import pytest
from synthetic_machines import write

import rocforge
from rocforge._env import HostEnv
from rocforge._files import write_json
from rocforge._gpus import choose_route
from rocforge._stack import Stack
from rocforge._store import Entry
from rocforge._wheels.manifest import Member


def stack_with(env="debian", version="2.6.0+rocm6.4", gpus=("gfx1010", "gfx1030"), **facts):
    member = Member(
        file="torch-2.6.0-cp313-cp313-linux_x86_64.whl", version=version, sha256="0" * 64, **facts
    )
    route = choose_route(gpus, set(gpus))
    stack = Stack(
        name="a", env=env, python="python3", rocm="/usr 6.4", route=route, members={"torch": member}
    )
    write_json(Entry("stack", "a").claim() / "stack.json", stack)
    return stack.installed(member)


@pytest.mark.parametrize(
    ("env", "label", "magma", "missing"),
    [
        ("debian", "", 1, []),
        ("debian", ".lean", 0, ["MAGMA", "torch.distributed"]),
        ("host", "", 0, []),
    ],
)
def test_status_says_what_only_a_rebuild_mends(env, label, magma, missing):
    installed = stack_with(env, f"2.6.0+rocm6.4{label}")
    write(installed, "torch/include/ATen/hip/HIPConfig.h", f"#define AT_MAGMA_ENABLED() {magma}\n")
    (item,) = rocforge.status()
    assert [word for word in ("MAGMA", "torch.distributed") if word in item.detail] == missing


@pytest.mark.parametrize(
    ("label", "edit", "advised"),
    [("gfx803.gfx1010", "", True), ("gfx1010", " list[typ],", False), ("gfx906", "", False)],
)
def test_status_says_to_rebuild_a_torch_with_the_wrong_softmax(label, edit, advised):
    installed = stack_with(version=f"2.6.0+rocm6.4.{label}")
    write(installed, "torch/lib/libtorch_hip.so")
    write(
        installed, "torch/_library/infer_schema.py", f"typing.List[typ],{edit}  # type: ignore[valid-type]\n"
    )
    assert ("softmax" in rocforge.status()[0].detail) == advised


def test_a_kernel_is_registered_with_the_advice_to_rebuild(monkeypatch, tmp_path, caplog):
    stack_with(env="host", version="2.6.0+rocm6.4.lean")
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("rocforge._stack.notebooks.enter", lambda _: HostEnv())
    monkeypatch.setattr("rocforge._venv.Venv.install", lambda *_: None)
    rocforge.kernel()
    assert "Build torch again without --lean" in caplog.text


@pytest.mark.parametrize(
    ("version", "key", "advised"), [("1+rocm6.4", "", True), ("1+rocm6.4", "0123", False), ("1", "", False)]
)
def test_status_says_to_rebuild_the_first_versions_gfx803_code(version, key, advised):
    stack_with(version=version, gpus=["gfx803"], key=key)
    assert ("Build torch again for gfx803" in rocforge.status()[0].detail) == advised


@pytest.mark.parametrize(
    ("proof", "said"),
    [
        ({}, "compiled only"),
        ({"gfx1010": "emulated", "gfx1030": "emulated"}, "emulated"),
        ({"gfx1010": "card"}, "run on a card: gfx1010; compiled only: gfx1030"),
    ],
)
def test_status_says_how_far_each_wheel_was_checked(proof, said):
    stack_with(proof=proof)
    assert rocforge.status()[0].detail == f"torch 2.6.0+rocm6.4 ({said})."


def test_repairs_stay_for_as_long_as_a_stack_may_be_running_on_them():
    stack_with(env="host")
    Entry("tool", "repairs-0123").make_once(lambda folder: None)
    assert rocforge.clean(everything=True) == []
    assert [item.name for item in rocforge.clean("a", everything=True)] == ["a", "repairs-0123"]
