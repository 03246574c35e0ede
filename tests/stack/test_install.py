import configparser
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from synthetic_rocm import checksums
from wheels import add_to_stack, wheel

import rocforge
from rocforge._install import startup
from rocforge._install.pins import with_constraint, with_pins
from rocforge._install.target import open_target
from rocforge._repairs import Repairs
from rocforge._store import Entry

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
    done = rocforge.install("ops")
    assert done.packages == {"ops": "1.0+rocm", "easy": "1.0"}
    shown = subprocess.check_output([venv / "bin/python", "-c", SHOW], text=True)
    assert shown == "1.0+rocm 2.6.0+own 10.3.0\n"
    assert not open_target(venv).pip("demanding").ok
    assert rocforge.install("torch").packages == {"torch": "2.6.0+rocm"}
    assert "triton==3.2.0" in done.constraints.read_text().split()


def test_whatever_fails_the_environment_is_as_it_was(tmp_path, venv):
    faults = {
        "a dependency needs another torch": {"needs": ["table", "demanding"]},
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


only_venv = pytest.mark.parametrize("venv", ["venv"], indirect=True)

KILLED = """
import os, signal, sys, rocforge
from rocforge._install import transaction
moves, move = iter(range(int(sys.argv[1]), -1, -1)), transaction._move
transaction._move = lambda *paths: move(*paths) if next(moves) else os.kill(os.getpid(), signal.SIGKILL)
rocforge.install("ops")
"""


@pytest.fixture
def stack(tmp_path, index):
    ops = wheel(tmp_path, "ops", "1.0+rocm", needs=["table"])
    return add_to_stack(tmp_path, [wheel(tmp_path, "torch", "2.6.0+rocm"), ops])


@only_venv
def test_a_killed_install_is_undone_by_any_command_and_later_work_stays(tmp_path, venv, stack, cli):
    site, before = open_target(venv).site, checksums(venv)
    for moves in (3, 30):
        assert subprocess.run([sys.executable, "-c", KILLED, str(moves)]).returncode == -signal.SIGKILL
        assert not (site / "ops-1.0+cpu.dist-info").exists() or not (site / "ops/__init__.py").exists()
        (site / "mine.py").write_text("made after the kill")
        assert "has now been undone" in cli("status").stderr
        (site / "mine.py").unlink()
        assert checksums(venv) == before
    assert not cli("status").stderr

    subprocess.run([sys.executable, "-c", KILLED, "30"])
    assert open_target(venv).pip("--ignore-installed", wheel(tmp_path, "ops", "3.0")).ok
    assert "ops in" in cli("status").stderr and "3.0" in (site / "ops/__init__.py").read_text()


@only_venv
def test_pips_own_settings_stay_private_and_in_force(tmp_path, venv, stack):
    (theirs := tmp_path / "theirs.txt").write_text("easy<1\n")
    text = f"# Ask before you change this.\n[global]\nconstraint = {theirs}\n".encode()
    (config := venv / "pip.conf").write_bytes(text)
    config.chmod(0o600)
    rocforge.install("ops")
    assert config.read_bytes().startswith(text) and config.stat().st_mode & 0o777 == 0o600
    assert not open_target(venv).pip("easy").ok and not open_target(venv).pip("torch==2.9.0").ok


@only_venv
def test_nothing_is_written_through_a_link(tmp_path, venv, stack):
    site = open_target(venv).site
    os.symlink(shutil.move(site / "ops", tmp_path / "checkout"), site / "ops")
    before = checksums(tmp_path / "checkout") | checksums(venv)
    with pytest.raises(rocforge.RocforgeError, match="checkout, which is outside"):
        rocforge.install("ops")
    assert checksums(tmp_path / "checkout") | checksums(venv) == before


@pytest.mark.parametrize(
    ("config", "files"),
    [
        ("", "inherited OURS"),
        ("[global]\r\ntimeout = 5 \r\n; caf\udce9", "inherited OURS"),
        ("[install]", "inherited OURS"),
        ("[install]\n# constraint = OURS\n  timeout = 5\n[download]\nconstraint = x\n", "inherited OURS"),
        ("[install]\nConstraint:\n  a\n  # b\n  c\ntimeout = 5\n", "OURS a c"),
        ("[install]\r\nconstraint = a OURS\r\n", "a OURS"),
    ],
)
def test_pip_conf_only_gains(config, files):
    text = with_constraint(config, "OURS", ["inherited"])
    before, after = configparser.RawConfigParser(), configparser.RawConfigParser()
    before.read_string(config)
    after.read_string(text)
    assert after["install"].pop("constraint").split() == files.split()
    assert all(after[name].get("timeout") == before[name].get("timeout") for name in before)
    rest = iter(text)
    assert all(letter in rest for letter in config) and with_constraint(text, "OURS", []) == text


def test_pip_conf_with_bare_carriage_returns():
    assert with_constraint("[install]\rconstraint = a\r", "OURS", []) == "[install]\nconstraint = a OURS\n"


def test_pins_change_in_place():
    text = "# ours\ntorch==1 # why\nnumpy<2"
    assert with_pins(text, {"torch": "2+a", "ops": "1"}) == "# ours\ntorch==2+a # why\nnumpy<2\nops==1\n"


@only_venv
def test_repairs_are_copied_and_loaded_just_before_torch(tmp_path, venv, stack, monkeypatch):
    folder = Entry("tool", "repairs").claim()
    repairs = Repairs(["made-up"], folder, {"MIOPEN_DEBUG_CONV_GEMM": "0"}, {"miopen": "digest"})
    (library,) = repairs.preload()
    library.parent.mkdir()
    shutil.copy(
        next(each.path for each in psutil.Process().memory_maps() if "/libm.so" in each.path), library
    )
    (folder / "link").symlink_to("/usr")
    monkeypatch.setattr(startup, "route_repairs", lambda *_, **__: repairs)
    for _ in range(2):
        assert rocforge.install("ops").variables["MIOPEN_DEBUG_CONV_GEMM"] == "0"
    rocforge.clean("repairs")
    loaded = "print('rocforge-repairs' in open('/proc/self/maps').read())"
    script = f"import importlib.util; importlib.util.find_spec('torch'); {loaded}; import torch; {loaded}"
    assert subprocess.check_output([venv / "bin/python", "-c", script], text=True).split() == [
        "False",
        "True",
    ]
