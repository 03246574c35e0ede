"""The example for an older machine, with the real compiler and real packages from conda-forge."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from synthetic_machines import rx_5700_xt

import rocforge
from rocforge._files import write_json

pytestmark = pytest.mark.toolchain


def test_it_measures_at_or_below_that_machine(tmp_path, home, with_root):
    rx_5700_xt(tmp_path / "root")
    machine = rocforge.doctor(root=tmp_path / "root").machine
    record = tmp_path / "machine.json"
    write_json(record, replace(machine, glibc="2.28", glibcxx="3.4.25", python="3.10"))
    options = {"machine": record, "env": "debian"}
    assert "for-source" in [check.id for check in rocforge.plan("torch", **options).blockers]

    example = Path(__file__).parents[2] / "examples/saxpy"
    (wheel,) = rocforge.build(example, out=tmp_path / "out", yes=True, **options).wheels
    found = rocforge.audit(wheel, machine=record)
    assert found.ok and found.targets == ["gfx1010"] and "-cp310-cp310-manylinux_2_2" in wheel.name
    assert tuple(map(int, found.glibc.split("."))) <= (2, 28)
    assert not any(str(home) in path for each in found.libraries for path in each.run_paths)
    assert json.loads(wheel.with_suffix(".manifest.json").read_text())["glibc"] == found.glibc

    rocforge.clean(everything=True)
    assert [item.name for item in rocforge.status() if item.kind == "tool"] == ["python-3.10"]
    assert rocforge.run(["python", "-c", "import saxpy"]) == 0
