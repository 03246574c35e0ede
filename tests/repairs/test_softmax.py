"""The repair for a torch from before the recipe's softmax edit. HIP is a stand-in that shows each launch."""

import os
import re
import subprocess
import sys

import pytest
from msgspec.structs import replace
from synthetic_machines import write
from wheels import wheel

import rocforge
from rocforge._files import sha256_file, write_json
from rocforge._gpus import choose_route
from rocforge._install import startup
from rocforge._install.target import open_target
from rocforge._install.transaction import changing
from rocforge._publish.imaging import _instructions
from rocforge._repairs import SKIP
from rocforge._stack import Stack
from rocforge._stack.running import stack_repairs, stack_variables
from rocforge._store import Entry
from rocforge._wheels.manifest import Member
from rocforge._wheels.softmax import has_old_softmax

VERSION = "2.6.0+rocm6.4.gfx803.gfx1010"
OLD, NEW = (f"typing.List[typ],{edit}  # type: ignore[valid-type]\n" for edit in ("", " list[typ],"))
TYPES = "typedef struct { unsigned x, y, z; } Size;\n"
HIP = """
#include <stdio.h>
void __hipRegisterFunction() {}
int hipLaunchKernel(const char* name, Size grid, Size block, void** arguments, size_t shared, void* stream) {
    return !dprintf(1, "%s %zu\\n", name, shared);
}
"""
TORCH = """
void __hipRegisterFunction(void*, const void*, const char*, const char*, int, long, long, long, long, long);
int hipLaunchKernel(const void*, Size, Size, void**, unsigned long, void*);
void add(const char* name) { __hipRegisterFunction(0, name, name, name, -1, 0, 0, 0, 0, 0); }
void launch(const char* name, int shared) { hipLaunchKernel(name, (Size){1}, (Size){1024}, 0, shared, 0); }
"""
# The names of torch 2.6.0's kernels, for float32 and float64.
_NAME = "_ZN2at6native12_GLOBAL__N_1{}cunn_SoftMaxForward{}ILi{}NS1_{}SoftMaxForwardEpilogue{}"
KINDS = [(types, log) for types in ("4Efff", "2Eddd") for log in ("22", "25Log")]
WITH_ROW = [_NAME.format(23, "Smem", *kind, "ElEEvPT2_PKT0_T4_") for kind in KINDS]
WITHOUT_ROW = [_NAME.format(19, "", *kind, "EEEvPT2_PKT0_i") for kind in KINDS]
# As torch asks: the row, and a partial result for every 64 of 1024 threads.
ASKED = [(WITH_ROW[0], 4080 * 4 + 64), (WITH_ROW[1], 16364 * 4 + 64), (WITH_ROW[3], 8174 * 8 + 128)]
ASKED += [(WITH_ROW[2], 2032 * 8 + 128), ("another_kernel", 512)]
REPAIRED = [(WITH_ROW[0], 4080 * 4 + 192), (WITHOUT_ROW[1], 256), (WITHOUT_ROW[3], 256)]
REPAIRED += [(WITH_ROW[2], 2032 * 8 + 256), ("another_kernel", 512)]
MODULE = f"""
import ctypes
library = ctypes.CDLL(__path__[0] + "/lib/libtorch_hip.so")
names = {{name: name.encode() for name in {[*WITH_ROW, *WITHOUT_ROW, "another_kernel"]}}}
for name in names.values():
    library.add(name)
for name, shared in {ASKED}:
    library.launch(names[name], shared)
"""


def install_torch(site, schema=OLD):
    write(site, "torch/__init__.py", MODULE)
    write(site, "torch/_library/infer_schema.py", schema)
    folder = write(site, "torch/lib/hip.c", TYPES + HIP).parent
    write(folder, "torch.c", TYPES + TORCH)
    for options in (
        ["hip.c", "-olibamdhip64.so.6"],
        ["torch.c", "-olibtorch_hip.so", "-L.", "-l:libamdhip64.so.6", "-Wl,-rpath,$ORIGIN"],
    ):
        subprocess.run(["gcc", "-shared", "-fPIC", *options], cwd=folder, check=True)


def launches(python, variables):
    lines = subprocess.check_output([python, "-c", "import torch"], env=variables, text=True).splitlines()
    return [(name, int(shared)) for name, shared in map(str.split, lines)]


@pytest.fixture
def stack(tmp_path):
    path = wheel(tmp_path, "torch", VERSION)
    torch = Member(file=path.name, version=VERSION, sha256=sha256_file(path))
    route = choose_route(["gfx803", "gfx1010"], {"gfx803", "gfx1010"})
    stack = Stack(
        name="old", env="host", python="python3", rocm="/opt/rocm 6.4", route=route, members={"torch": torch}
    )
    write_json(Entry("stack", "old").claim() / "stack.json", stack)
    install_torch(stack.installed(torch))
    wheel(stack.wheel(torch).parent, "torch", VERSION)
    return stack


def test_on_a_32_wide_gpu_softmax_gets_room_for_every_partial_result(stack, monkeypatch):
    def on(gpu, **outside):
        outside |= {"PYTHONPATH": str(stack.sites[0]), "PATH": os.environ["PATH"]}
        return stack_variables(stack, outside, cards=[(1, gpu)])

    repaired = on("gfx1010", LD_PRELOAD="libm.so.6")
    assert launches(sys.executable, repaired) == REPAIRED
    assert repaired["LD_PRELOAD"].startswith("libm.so.6 ")
    assert on("gfx1010", **repaired)["LD_PRELOAD"] == repaired["LD_PRELOAD"]
    assert "LD_PRELOAD" not in on("gfx803")
    image = "\n".join(_instructions(stack, "base", stack_repairs(stack), []))
    assert re.search(r"(?m)^ENV LD_PRELOAD=.*/repairs/lib/librocforge-torch-softmax\.so$", image)
    monkeypatch.setenv(SKIP, "torch-softmax")
    assert launches(sys.executable, on("gfx1010")) == ASKED
    monkeypatch.delenv(SKIP)
    write(stack.sites[0], "torch/_library/infer_schema.py", NEW)
    assert "LD_PRELOAD" not in on("gfx1010")


@pytest.mark.parametrize(("installing", "portable"), [(["torch"], True), (["ops"], False)])
def test_an_environment_that_is_installed_into_has_it(stack, tmp_path, monkeypatch, installing, portable):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "my venv"], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    install_torch(site)
    write(site, f"torch-{VERSION}.dist-info/METADATA", f"Name: torch\nVersion: {VERSION}\n")
    monkeypatch.setattr(startup, "present_cards", lambda: [(1, "gfx1010")])
    target = open_target(venv)
    with changing(target.prefix) as change:
        change.staged(site).mkdir(parents=True)
        variables, files = startup.stage_startup(change, target, stack, installing, portable=portable)
        change.apply({"set-up": files})
    assert "LD_PRELOAD" not in variables and launches(venv / "bin/python", {}) == REPAIRED


def test_it_is_not_made_portable(stack):
    def blockers(*packages, **options):
        plan = rocforge.plan(list(packages), gpus="gfx1010", env="debian", **options)
        return [each.fix for each in plan.blockers if "softmax" in each.summary]

    write_json(stack.folder / "stack.json", replace(stack, env="debian", rocm="/usr 6.4"))
    (fix,) = blockers("torchvision", torch="old", portable=True)
    assert "`rocforge build torch --gpu gfx1010`" in fix
    assert not blockers("torchvision", torch="old") and not blockers("torch", "torchvision", portable=True)


@pytest.mark.parametrize(
    ("version", "schema", "key", "old"),
    [
        (VERSION, OLD, "", True),
        (VERSION, OLD, "0123", True),
        (VERSION, NEW, "", False),
        ("2.6.0+rocm6.4.12gpus.xabcdef", OLD, "", True),
        ("2.6.0+rocm6.4.gfx803.gfx906", OLD, "", False),
        ("2.7.1+rocm6.3.gfx1030", "", "", True),
        ("2.7.1+rocm6.3.gfx1030", "", "0123", False),
        ("2.9.1+rocm6.4.gfx1030", "", "", False),
    ],
)
def test_which_torch_needs_it(tmp_path, version, schema, key, old):
    write(tmp_path, "torch/lib/libtorch_hip.so")
    write(tmp_path, "torch/_library/infer_schema.py", schema)
    member = Member(file="torch.whl", version=version, sha256="0" * 64, key=key, source="pytorch")
    assert has_old_softmax(tmp_path, version, member) == old
