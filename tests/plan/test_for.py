import os

import pytest
from msgspec.structs import replace
from synthetic_machines import rx_6600_xt_with_igpu
from synthetic_rocm import rocm

import rocforge
from rocforge._files import write_json


@pytest.fixture
def plan(tmp_path):
    rx_6600_xt_with_igpu(tmp_path / "root")
    machine = replace(rocforge.doctor(root=tmp_path / "root").machine, arch=os.uname().machine, hip="6.4")
    sdk = rocm(tmp_path / "rocm")

    def make(python=None, **changes):
        write_json(tmp_path / "machine.json", replace(machine, **changes))
        return rocforge.plan("torch", machine=tmp_path / "machine.json", rocm=sdk, python=python)

    return make


def blockers(plan):
    return {check.id: check.fix for check in plan.blockers if check.id.startswith("for-")}


def test_the_card_and_the_rocblas_are_that_machines(plan):
    assert (plan().targets, plan().build_targets) == (["gfx1032"], ["gfx1030"])
    assert plan(rocblas=["gfx1032"]).build_targets == ["gfx1032"]
    with pytest.raises(rocforge.InputError, match="no AMD GPU"):
        plan(gpus=[])


def test_what_the_env_lacks_is_fetched_only_with_consent(plan, home):
    shown = plan(glibc="2.28", python="3.99")
    assert [line.partition(" from")[0] for line in shown.setup[:2]] == [
        "Download a sysroot for glibc 2.28 and GCC 8's library",
        "Download Python 3.99",
    ]
    assert shown.provisional and not list(home.iterdir())
    assert not any("conda" in line for line in plan(glibc="2.99").setup)


def test_what_cannot_be_met_blocks_and_names_an_env_that_can(plan):
    assert "container:rocm/dev-ubuntu-22.04:5.7" in blockers(plan(glibc="2.99", hip="5.7"))["for-rocm"]
    assert blockers(plan(glibc="2.12")).keys() == {"for-glibc"}
    assert blockers(plan(glibc="2.99", arch="riscv64")).keys() == {"for-cpu"}
    assert not blockers(plan(glibc="2.99", hip="6.2"))
