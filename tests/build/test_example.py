"""The example, built with the real compiler."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from synthetic_machines import write
from synthetic_rocm import checksums

import rocforge

pytestmark = pytest.mark.toolchain

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples/saxpy"
PATCH = """--- a/module.cpp
+++ b/module.cpp
@@ -1,2 +1,3 @@
+// Patched.
 #include <Python.h>
\x20
"""


def compiled(log):
    return Counter(Path(name).name for name in re.findall(r"Building \w+ object (\S+)", log.read_text()))


def test_a_killed_build_carries_on_and_changes_redo_only_what_they_affect(tmp_path, home, with_root, cli):
    source = shutil.copytree(EXAMPLE, tmp_path / 'it\'s a "source"')
    # This file is compiled after the canaries, and takes as long as the test wants.
    gate = tmp_path / "slow.h"
    subprocess.run(["mkfifo", gate], check=True)
    write(source, "slow.cpp", f'#include "{gate}"\n')
    with (source / "CMakeLists.txt").open("a") as file:
        file.write("target_sources(_saxpy PRIVATE slow.cpp)\n")
    before = checksums(source)
    arguments = [
        "build",
        source,
        "--gpu",
        "gfx803;gfx1010",
        "--env",
        "debian",
        "--out",
        "my wheels",
        "--json",
        "--allow-read",
        tmp_path,
    ]

    with subprocess.Popen([sys.executable, "-m", "rocforge", *arguments], cwd=tmp_path) as process:
        while not (waiting := [p for p in psutil.Process(process.pid).children(True) if compiles_slow(p)]):
            assert process.poll() is None
            time.sleep(0.5)
        running = [item.state for item in rocforge.status() if item.kind == "build"]
        process.kill()
    assert running == ["running"]
    assert not psutil.wait_procs(waiting, timeout=30)[1] or all(p.status() == "zombie" for p in waiting)
    (build,) = [item for item in rocforge.status() if item.kind == "build"]
    log = build.path / "build.log"
    assert build.state == "interrupted"
    log.write_text("")
    gate.unlink()
    gate.touch()

    done = cli(*arguments)
    assert done.returncode == 0, done.stderr
    assert compiled(log) == {"slow.cpp.o": 1}
    (wheel,) = map(Path, json.loads(done.stdout)["wheels"])
    assert re.match(r"saxpy-1\.0\+rocm\d+\.\d+\.gfx803\.gfx1010-", wheel.name)
    manifest = json.loads(wheel.with_suffix(".manifest.json").read_text())
    assert manifest["code_objects"] == {"gfx803": 1, "gfx1010": 1} and "hipcc" in manifest["system_packages"]
    assert manifest["not_checked"] and wheel.with_suffix(".log").exists()
    assert manifest["seconds"]["gate"] > 0
    assert "saxpy" in cli("run", "--", "python", "-c", "import saxpy; print(saxpy.update.__module__)").stdout
    assert "built already" in cli(*arguments).stderr

    done = cli(*arguments, "--patch", write(tmp_path, "bad.patch", PATCH.replace("Python.h", "absent.h")))
    assert done.returncode == 2 and "does not apply" in done.stderr
    done = cli(*arguments, "--patch", write(tmp_path, "good.patch", PATCH))
    assert done.returncode == 0, done.stderr
    assert json.loads(wheel.with_suffix(".manifest.json").read_text())["patches"][0]["name"] == "good.patch"
    assert "kernel.hip.o" not in compiled(log) and "module.cpp.o" in compiled(log)

    done = cli(*arguments, "--set", "CMAKE_HIP_ARCHITECTURES=gfx906")
    assert done.returncode == 1 and "CMake configured the build for gfx906" in done.stderr
    assert checksums(source) == before


def compiles_slow(process):
    try:
        return "clang" in process.name() and any(word.endswith("slow.cpp") for word in process.cmdline())
    except psutil.Error:
        return False


def test_installed_from_a_wheel_it_builds_with_the_hosts_rocm(tmp_path, toolchain):
    """The host is the Debian root, which has no bubblewrap, and whose /usr is read-only in here."""
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT], check=True)
    build = [
        "venv/bin/rocforge",
        "build",
        EXAMPLE,
        "--gpu",
        "gfx803;gfx1010",
        "--env",
        "host",
        "--quick",
        "--allow-no-sandbox",
        "-y",
    ]
    for argv in (
        ["python3", "-m", "venv", "venv"],
        ["venv/bin/pip", "install", "--no-compile", *tmp_path.glob("*.whl")],
        build,
        ["venv/bin/rocforge", "run", "--", "python", "-m", "saxpy"],
    ):
        result = toolchain.run(argv, cwd=tmp_path, variables={"ROCFORGE_HOME": str(tmp_path / "home")})
        assert result.ok, result.output
    assert "--quick, and so slow" in result.output
    assert rocforge.audit(*tmp_path.glob("wheelhouse/*.whl")).targets == ["gfx1010", "gfx803"]


def test_installed_from_git_it_builds_a_git_source(tmp_path, with_root):
    repository = tmp_path / "repository"
    shutil.copytree(CHECKOUT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, repository)
    example = shutil.copytree(EXAMPLE, tmp_path / "example")
    for folder in (repository, example):
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"], ["tag", "v1"]):
            subprocess.run(
                ["git", "-c", "user.name=t", "-c", "user.email=t@localhost", *words], cwd=folder, check=True
            )
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    install = ["venv/bin/pip", "install", "--quiet", "--no-compile", f"git+{repository.as_uri()}"]
    build = ["venv/bin/rocforge", "build", f"{example.as_uri()}@v1", "--gpu", "RX 6600 XT", "--env", "debian"]
    for argv in (install, [*build, "--no-accel"]):
        subprocess.run(argv, cwd=tmp_path, check=True)
    (manifest,) = (json.loads(path.read_text()) for path in tmp_path.glob("wheelhouse/*.manifest.json"))
    assert len(manifest["source"]["commit"]) == 40 and manifest["targets"] == ["gfx1032"]
    assert list(manifest["code_objects"]) == manifest["build_targets"]
