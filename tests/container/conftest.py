import re
import shutil
import subprocess

import pytest
from synthetic_machines import write
from synthetic_rocm import rocm

# For machines that are themselves containers, and have no cgroups or limits to give away.
SETTINGS = """
[containers]
cgroups = "disabled"
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
default_sysctls = []
netns = "host"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
runtime = "crun"
"""


@pytest.fixture(scope="session")
def podman(tmp_path_factory):
    """The real podman, with a store of its own."""
    if not shutil.which("podman"):
        pytest.skip("podman is not installed")
    folder = tmp_path_factory.mktemp("podman")
    storage = f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/store"\nrunroot = "{folder}/run"\n'

    def run(*arguments):
        return subprocess.run(["podman", *arguments], capture_output=True, text=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONTAINERS_CONF", str(write(folder, "containers.conf", SETTINGS)))
        patch.setenv("CONTAINERS_STORAGE_CONF", str(write(folder, "storage.conf", storage)))
        patch.setenv("ROCFORGE_ENGINE", "podman")
        yield run
        run("rmi", "--all", "--force")


@pytest.fixture(scope="session")
def small_image(tmp_path_factory, podman, toolchain):
    """The Debian root's Python, with a synthetic ROCm and torch."""
    root = tmp_path_factory.mktemp("image")
    python = toolchain.files.resolve("/usr/bin/python3")
    programs = [python, "/usr/bin/env", "/usr/bin/sh", "/usr/bin/ninja"]
    modules = toolchain.files.glob("/usr/lib", f"{python.name}/lib-dynload/*.so")
    libraries = re.findall(r"=> (/\S+)", toolchain.run(["ldd", *programs, *modules]).output)
    for name in ("bin", "lib", "lib64"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    others = ("/lib64/ld-linux-x86-64.so.2", "/etc/os-release", "/etc/ssl/certs/ca-certificates.crt")
    for path in {*map(str, programs), *libraries, *others}:
        (copy := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(toolchain.files.outside(path), copy)
    for folder in (f"usr/lib/{python.name}", "usr/share/python-wheels"):
        unused = shutil.ignore_patterns("config-*", "test")
        shutil.copytree(toolchain.root / folder, root / folder, symlinks=True, ignore=unused)
    (root / "usr/bin/python3").symlink_to(python.name)
    write(root, f"usr/include/{python.name}/Python.h")
    write(root, "usr/lib/python3/dist-packages/torch/__init__.py")
    write(root, "usr/lib/python3/dist-packages/torch/version.py", "__version__ = '2.6.0'\nhip = '6.4.1'\n")
    rocm(root / "opt/rocm")
    tar = shutil.make_archive(str(root), "tar", root)
    done = podman("import", "--change", "ENV PATH=/opt/rocm/bin:/usr/bin", tar, "localhost/small:1")
    assert done.returncode == 0, done.stderr
    return "localhost/small:1"


@pytest.fixture(scope="session")
def running_image(podman, small_image):
    if (done := podman("run", "--rm", "--init", small_image, "env")).returncode:
        pytest.skip(f"podman starts no container here: {done.stderr}")
    return small_image
