import shutil
import subprocess
import sys

import pytest
from synthetic_rocm import checksums
from wheels import add_to_stack, wheel

import rocforge
from rocforge._install.target import open_target

SHOW = (
    "import os, ops, torch; print(ops.__version__, torch.__version__, os.environ['HSA_OVERRIDE_GFX_VERSION'])"
)


@pytest.fixture(params=["venv", "conda"])
def venv(request, tmp_path, tmp_path_factory, index, monkeypatch):
    """Has a ROCm torch and a CPU build of the extension."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    if request.param == "venv":
        folder = tmp_path / "my venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        monkeypatch.setenv("VIRTUAL_ENV", str(folder))
    else:
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is not installed")
        folder, python = tmp_path / "conda", "python={}.{}".format(*sys.version_info)
        create = ["micromamba", "create", "-qy", "--no-pyc", "-r", tmp_path_factory.getbasetemp() / "mamba"]
        subprocess.run([*create, "-p", folder, "-c", "conda-forge", python, "pip"], check=True)
        monkeypatch.delenv("VIRTUAL_ENV", raising=False)
        monkeypatch.setenv("CONDA_PREFIX", str(folder))
    have = [wheel(tmp_path, "torch", "2.6.0+own", hip="6.4"), wheel(tmp_path, "ops", "1.0+cpu")]
    assert open_target(folder).pip(*have).ok
    return folder


def test_install_replaces_the_extension_and_protects_torch(tmp_path, venv):
    add_to_stack(
        tmp_path, [wheel(tmp_path, "torch", "2.6.0+rocm"), wheel(tmp_path, "ops", "1.0+rocm", needs=["easy"])]
    )
    done = rocforge.install("ops", protect=True)
    assert done.packages == {"ops": "1.0+rocm", "easy": "1.0"}
    shown = subprocess.check_output([venv / "bin/python", "-c", SHOW], text=True)
    assert shown == "1.0+rocm 2.6.0+own 10.3.0\n"
    assert not open_target(venv).pip("demanding").ok
    assert rocforge.install("torch").packages == {"torch": "2.6.0+rocm"}


def test_whatever_fails_the_environment_is_as_it_was(tmp_path, venv):
    faults = {
        "another torch does not get it": {"needs": ["table", "demanding"]},
        "would bring in nvidia-cublas-cu12": {"needs": ["green"]},
        "libhip.so: cannot open": {"needs": ["table"], "code": "raise ImportError('libhip.so: cannot open')"},
    }
    stack = add_to_stack(
        tmp_path, [wheel(tmp_path, "torch", "2.6.0+rocm"), wheel(tmp_path, "ops", "1.0+rocm")]
    )
    kept, before = stack.wheel(stack.members["ops"]), checksums(venv)
    for said, fault in faults.items():
        wheel(kept.parent, "ops", "1.0+rocm", **fault)
        with pytest.raises(rocforge.RocforgeError) as raised:
            rocforge.install("ops", python=venv)
        assert said in f"{raised.value.message} {raised.value.fix}"
        assert checksums(venv) == before

    assert open_target(venv).pip(wheel(tmp_path, "torch", "2.6.0+cpu")).ok
    with pytest.raises(rocforge.RocforgeError, match="the CPU only") as raised:
        rocforge.install("ops", python=venv)
    assert "rocforge run" in raised.value.fix
    with pytest.raises(rocforge.InputError, match="has no opps"):
        rocforge.install("opps", python=venv)
    with pytest.raises(rocforge.InputError, match="system's Python"):
        rocforge.install("ops", python=sys._base_executable)
