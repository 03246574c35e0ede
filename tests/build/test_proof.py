"""The gate's probes on the real virtual card, in the sandbox. Only torch is a stand-in."""

import copy
import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from synthetic_machines import write

import rocforge
from rocforge._build import gate, node, proof
from rocforge._env import Sandbox
from rocforge._stack import find_stack
from rocforge._trials import Trial
from rocforge._wheels.manifest import Dependency, Member, read_manifest

pytestmark = pytest.mark.toolchain

# Its copies go through the HIP runtime, which finds no GPU unless the virtual card is there.
THROUGH_HIP = """
import ctypes
os.environ["STAND_IN_LOG"] = "kernel\\tcopy\\t100"
_clone = Tensor.clone

def _through_hip(tensor, *_):
    copy, memory = _clone(tensor), ctypes.c_void_p()
    if tensor.device.type == "cuda":
        hip, numbers = ctypes.CDLL("libamdhip64.so"), (ctypes.c_double * len(copy.values))(*copy.values)
        size, back = ctypes.sizeof(numbers), type(numbers)()
        assert not hip.hipMalloc(ctypes.byref(memory), size)
        assert not hip.hipMemcpy(memory, numbers, size, 1) and not hip.hipMemcpy(back, memory, size, 2)
        copy.values = [FACTOR * value for value in back]
    return copy

Tensor.clone = _through_hip
"""
PYPROJECT = """
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"
[project]
name = "torch"
version = "2.6.0"
description = "A stand-in"
"""
RECIPE = 'format = 1\nname = "torch"\ngpu_code = "none"\nprobes = ["copies"]\n[cost]\nquick_minutes = 20\n'


def test_a_wrong_number_stops_the_wheel_and_a_right_one_is_called_emulated(tmp_path, with_card, monkeypatch):
    text = (Path(__file__).parents[1] / "verify/stand_in/torch.py").read_text() + THROUGH_HIP
    source, out = write(tmp_path, "source/pyproject.toml", PYPROJECT).parent, tmp_path / "out"
    steps, recipe = [], write(tmp_path, "torch.toml", RECIPE)

    def build(factor):
        write(source, "torch.py", text.replace("FACTOR", factor))
        options = {"gpus": "gfx1010,gfx90a", "env": "debian", "source": source, "out": out}
        return rocforge.build(recipe, on_progress=lambda each: steps.append(each.step), **options)

    with monkeypatch.context() as patch, pytest.raises(rocforge.RocforgeError, match="Nothing was compiled"):
        failed = Trial(target="gfx1010", status="failed", summary="A product is wrong.")
        patch.setattr(proof, "try_libraries", lambda *_, **__: [failed])
        build("1")
    assert steps == ["trials"]

    with pytest.raises(
        rocforge.RocforgeError, match=r"checks rejected .*virtual gfx1010, the copies check"
    ) as why:
        build("2")
    assert not out.exists() and list(
        Path(why.value.fix.partition("kept in ")[2].split(".\n")[0]).glob("*.whl")
    )

    contexts = []
    monkeypatch.setattr(node, "pass_gate", lambda *given: contexts.append(given[0]) or gate.pass_gate(*given))
    (wheel,) = build("1").wheels
    manifest = json.loads(wheel.with_suffix(".manifest.json").read_text())
    assert (
        manifest["proof"]
        == find_stack(None).members["torch"].proof
        == {"gfx1010": "emulated", "gfx90a": "compiled"}
    )
    assert "No kernel of it was run on a GPU." in manifest["not_checked"]
    assert "virtual gfx1010" in wheel.with_suffix(".log").read_text().partition("step tools")[0]
    require_that_only_the_same_import_is_spared(contexts[0], wheel, monkeypatch)


def require_that_only_the_same_import_is_spared(context, wheel, monkeypatch):
    manifest, lines = read_manifest(wheel), []
    context.log = lines.append

    def again():
        """Whether it was installed, imported and probed."""
        lines.clear()
        passed = gate.pass_gate(context, wheel, replace(manifest, checked=[], proof={}))
        assert (passed.checked, passed.proof) == (manifest.checked, manifest.proof)
        log = "\n".join(lines)
        return "$ pip install" in log, "Not imported again" not in log, "Not checked again" not in log

    assert again() == (False, False, False)
    venv = gate._make_venv(context, wheel)
    record = gate._import_record(context, venv, manifest.sha256)
    assert record.exists() and context.steps_env.run(["test", "!", "-e", record]).ok
    for probed in set(record.parent.glob("[0-9a-f]*.json")) - {record}:
        probed.unlink()
    assert again() == (True, False, True)
    with monkeypatch.context() as patch:
        patch.setattr(context.request, "fresh", True)
        assert again() == (True, True, False)

    def record_with(**changes):
        vars(other := copy.copy(context)).update(changes)
        return gate._import_record(other, venv, manifest.sha256)

    assert record_with() == record and record.exists()
    assert record_with(granted=(wheel.parent,)) is record_with(users_site="/site") is None
    assert record_with(env=context.env.confined(Sandbox(network=True))) is None
    assert record_with(env=context.platform.env) is None  # It has no sandbox.
    assert record_with(python=replace(context.python, executable="/opt/mine/bin/python")) is None
    under = Dependency(Member(file="a.whl", version="1", sha256="0"), wheel, wheel.parent)
    records = {record, record_with(wheels={"a": under}), gate._import_record(context, venv, "0")}
    monkeypatch.setitem(context.platform.system_packages, "libc6", "0")
    records.add(record_with())
    monkeypatch.setattr(context.node, "recipe", replace(context.node.recipe, check="assert False"))
    assert len(records | {record_with(), None}) == 6
