import shutil
from pathlib import Path

import pytest

from rocforge._checks import kernel
from rocforge._checks.kernel import kernel_check
from rocforge._doctor import toolchains
from rocforge._env import HostEnv
from rocforge._machine import Distro, observe
from rocforge._sdk import find_sdks


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def hipcc(tmp_path_factory):
    """Builds the real trial program against a fake GPU."""
    if not shutil.which("c++"):
        pytest.skip("no C++ compiler")
    folder = tmp_path_factory.mktemp("fake-gpu")
    (folder / "hip").mkdir()
    shutil.copy(Path(__file__).with_name("fake_hip_runtime.h"), folder / "hip/hip_runtime.h")
    return script(folder / "hipcc", 'exec c++ -I"${0%/*}" -x c++ trial.hip -o trial')


@pytest.mark.parametrize(
    ("fault", "target", "status", "said"),
    [
        ("", "gfx1010:xnack-", "ok", "right results on device 1 (gfx1010)."),
        ("", "gfx90a", "warn", "no visible GPU reports itself as gfx90a"),
        ("none", "gfx1010", "fail", "hipErrorNoDevice while starting"),
        ("no-code", "gfx1010", "fail", "no code for this GPU"),
        ("silent", "gfx1010", "fail", "value 0 is 0, not 1"),
        ("crash", "gfx1010", "fail", "crashed while computing on device 1"),
    ],
)
def test_what_a_gpu_can_do_wrong(hipcc, fault, target, status, said):
    check = kernel_check(HostEnv(), hipcc, [target], {"FAULT": fault})
    assert check.status == status and said in f"{check.summary} {check.fix}"


def test_a_hang_ends_at_the_limit_and_is_placed(hipcc, monkeypatch):
    monkeypatch.setattr(kernel, "RUN_SECONDS", 2)
    check = kernel_check(HostEnv(), hipcc, ["gfx1010"], {"FAULT": "hang"})
    assert check.status == "fail" and "while copying" in check.summary and "HSA_ENABLE_SDMA=0" in check.fix


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("echo 'clang: error: no such target'; echo done; exit 1", "fail", "no such target"),
        ("cp /bin/false trial", "fail", "does not start"),
        ("touch trial", "warn", "noexec"),
    ],
)
def test_a_program_that_never_reaches_the_gpu(tmp_path, text, status, said):
    check = kernel_check(HostEnv(), script(tmp_path / "hipcc", text), ["gfx1010"], {})
    assert check.status == status and said in f"{check.summary} {check.fix} {check.evidence}"


@pytest.mark.toolchain
def test_the_real_compiler_builds_it_and_the_real_runtime_answers(toolchain):
    place = toolchains.examine(
        toolchain.files, toolchain, find_sdks(toolchain.files)[0], Distro(), ["gfx1010"], toolchain.name
    )
    assert place.works and "trial-compile" in [check.id for check in place.checks]
    check = toolchains.run_kernel(place, observe(), [], {"ROCR_VISIBLE_DEVICES": ""})
    assert (check.status, check.summary) == ("fail", "HIP gave hipErrorNoDevice while starting.")
