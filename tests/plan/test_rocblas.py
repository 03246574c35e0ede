import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from synthetic_machines import write
from synthetic_rocm import rocm
from wheels import wheel

import rocforge
from rocforge._build.gate import Stopped
from rocforge._build.portable_gate import Candidate, PortableGate
from rocforge._build.rocblas_gate import try_products
from rocforge._env import HostEnv, Sandbox
from rocforge._files import sha256_file
from rocforge._plan.report import graph_for_stack
from rocforge._plan.request import Request
from rocforge._portable.compat import compile_compat
from rocforge._portable.linking import Linker
from rocforge._portable.root import Root
from rocforge._portable.table import COMPAT, RUNTIME, private_name
from rocforge._recipes import all_recipes, project_recipe
from rocforge._stack import load_stack
from rocforge._stack.assembly import Assembly
from rocforge._stack.running import stack_variables
from rocforge._venv import Venv
from rocforge._wheels.manifest import Manifest, Member, write_manifest

SMALL = """
cmake_minimum_required(VERSION 3.20)
project(rocblas LANGUAGES CXX)
add_library(rocblas SHARED library/src/handle.cpp)
target_compile_options(rocblas PRIVATE -x hip --offload-arch=${GPU_TARGETS})
set_target_properties(rocblas PROPERTIES VERSION 4.4 SOVERSION 4)
set(switches BUILD_WITH_TENSILE BUILD_WITH_HIPBLASLT)
"""


@pytest.fixture
def sdk(tmp_path):
    return rocm(tmp_path / "rocm")


@pytest.fixture
def source(tmp_path):
    write(tmp_path, "rocBLAS/library/include/rocblas.h")
    write(
        tmp_path, "rocBLAS/rocblas-types.h", "enum rocblas_status { rocblas_status_excluded_from_build };\n"
    )
    write(
        tmp_path, "rocBLAS/library/src/handle.cpp", "#include <hip/hip_runtime.h>\n__global__ void k() {}\n"
    )
    write(tmp_path, "rocBLAS/library/src/tensile_host.cpp", '"gfx803" "gfx1012"')
    return write(tmp_path, "rocBLAS/CMakeLists.txt", SMALL).parent


def pretend_built(folder, sdk, gpu, name="rocblas"):
    graph, stack = graph_for_stack(Request("rocblas", gpus=gpu, rocm=sdk, python=sys.executable))
    path, assembly = wheel(folder, name, "6.4.1"), Assembly(stack, HostEnv())
    # Version 0.1 did not mark its own.
    facts = {"version": "6.4.1", "sha256": sha256_file(path), "decides_targets": name != "rocblas"}
    assembly.add(name, path, Member(file=path.name, **facts))
    return load_stack(assembly.commit(graph.platform.sdk, []).name)


def test_it_is_native_and_of_the_installed_release(sdk):
    plan = rocforge.plan("rocblas", gpus="bc-250", rocm=sdk)
    assert plan.build_targets == ["gfx1013"] and [s.name for s in plan.runtime] == ["HSA_ENABLE_SDMA"]
    assert plan.packages[0].source.endswith("rocBLAS@rocm-6.4.1")
    assert rocforge.plan(["rocblas", "torch"], gpus="bc-250", rocm=sdk).build_targets == ["gfx1013"]


@pytest.mark.parametrize(
    ("has_tensile", "gpu", "used"),
    [(True, "gfx803", True), (True, "gfx1013", False), (False, "gfx803", False)],
)
def test_tensile_is_used_where_the_source_has_it_and_knows_the_target(sdk, source, has_tensile, gpu, used):
    if has_tensile:
        write(source, "tensile/Tensile/__init__.py", '__version__ = "4.43.0"')
    (package,) = rocforge.plan(source, gpus=gpu, rocm=sdk).packages
    assert {s.name: s.value for s in package.settings}["BUILD_WITH_TENSILE"] == ("ON" if used else "OFF")
    assert any("gemm_ex" in note for note in package.notes) != used


def test_a_gap_brings_the_offer(sdk):
    blockers = {check.id: check for check in rocforge.plan("torch", gpus="gfx906", rocm=sdk).blockers}
    assert "rocforge build rocblas --gpu gfx906" in blockers["rocblas-kernels"].fix
    assert "build rocblas --gpu gfx1013" in " ".join(rocforge.plan("torch", gpus="bc-250", rocm=sdk).reasons)
    assert "build rocblas" not in " ".join(rocforge.plan("torch", gpus="gfx1010", rocm=sdk).reasons)


@pytest.mark.parametrize("name", ["rocblas", "myblas"])
def test_later_builds_and_run_use_it(tmp_path, sdk, name):
    stack = pretend_built(tmp_path, sdk, "gfx1013", name)
    plan = rocforge.plan("torch", gpus="bc-250", rocm=sdk)
    assert plan.build_targets == ["gfx1013"] and "the stack gfx1013" in " ".join(plan.reasons)
    first, own = stack_variables(stack, {"LD_LIBRARY_PATH": "/mine"})["LD_LIBRARY_PATH"].split(":")
    assert (first, own) == (str(stack.installed(stack.members[name]) / "rocblas.libs"), "/mine")
    # It serves neither another GPU nor another ROCm.
    assert rocforge.plan("torch", gpus="gfx1012", rocm=sdk).build_targets == ["gfx1010"]
    assert rocforge.plan("torch", gpus="bc-250", rocm=rocm(tmp_path / "new", "7.0.1")).build_targets == [
        "gfx1010"
    ]


def test_a_named_stack_keeps_its_override(tmp_path, sdk):
    graph, old = graph_for_stack(Request("torch", gpus="bc-250", rocm=sdk, name="old"))
    Assembly(old, HostEnv()).commit(graph.platform.sdk, [])
    pretend_built(tmp_path, sdk, "gfx1013")
    assert rocforge.plan("torch", rocm=sdk, name="old").build_targets == ["gfx1010"]


@pytest.mark.parametrize("bundled", [False, True])
def test_once_installed_it_is_loaded_when_torch_is(tmp_path, bundled):
    for edit in all_recipes()["rocblas"].edits:
        if edit.file.startswith("rocblas."):
            write(tmp_path, edit.file, edit.write)
    (tmp_path / "rocblas.libs").mkdir()
    compiler = ["g++", "-shared", "-xc++", "-", "-o", tmp_path / "rocblas.libs/librocblas.so.4"]
    subprocess.run(compiler, input=b"", check=True)
    write(tmp_path, "torch/__init__.py", "print('librocblas' in open('/proc/self/maps').read())")
    if bundled:
        write(tmp_path, "torch/lib/librocblas.so")
    loaded = "print('librocblas' in open('/proc/self/maps').read())"
    script = f"import site; site.addsitedir({str(tmp_path)!r}); {loaded}; import torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (
        done.stdout.split() == ["False", str(not bundled)] and ("its own rocBLAS" in done.stderr) == bundled
    )


@pytest.mark.toolchain
def test_the_libraries_that_lack_the_target_are_listed(with_root):
    warnings = " ".join(rocforge.plan("rocblas", gpus="gfx1013", env="debian").warnings)
    assert "no code for gfx1013: " in warnings and "rocsparse" in warnings


# A product on the CPU, with what the trial program needs to load.
STAND_IN = """
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>
int rocblas_create_handle(void) { return 0; }
void rocblas_dgemm(void) {}
void rocblas_gemm_ex(void) {}
void rocblas_initialize(void) {}
void rocblas_status_to_string(void) {}
static float* fetch(float* from, int count) {
  float* to = malloc(4 * count);
  hipMemcpy(to, from, 4 * count, hipMemcpyDeviceToHost);
  return to;
}
int rocblas_sgemm(void* handle, int ta, int tb, int m, int n, int k, float* alpha, float* a, int lda,
                  float* b, int ldb, float* beta, float* out, int ldc) {
  a = fetch(a, m * k), b = fetch(b, k * n);
  float* c = fetch(out, m * n);
  for (int i = 0; i < m * n; i++) {
    float sum = *beta ? *beta * c[i] : 0;
    for (int l = 0, row = i % m, column = i / m; l < k; l++)
      sum += a[ta == 111 ? row + l * lda : l + row * lda] *
             b[tb == 111 ? l + column * ldb : column + l * ldb];
    c[i] = sum;
  }
  FAULT;
  return hipMemcpy(out, c, 4 * m * n, hipMemcpyHostToDevice);
}
"""


@pytest.mark.toolchain
def test_the_gate_multiplies_matrices_with_the_new_library(with_card, tmp_path):
    graph, _ = graph_for_stack(Request("rocblas", gpus="gfx1013,gfx942", env="debian"))
    platform, log = graph.platform, []
    context = SimpleNamespace(node=graph.nodes[0], platform=platform, sdk=platform.sdk, log=log.append)
    venv = Venv(platform.confined(Sandbox()), tmp_path / "venv", print)
    venv.folder.mkdir()
    venv.fill(platform.python.executable, with_pip=False)
    assert try_products(context, venv) == []
    folder = write(venv.site, "rocblas.libs/blas.c", STAND_IN).parent

    def compiled(fault):
        options = [f"-DFAULT={fault}", "-D__HIP_PLATFORM_AMD__", "-shared", "-fPIC", "-lamdhip64"]
        options += ["-Wl,-soname,librocblas.so.4"]
        platform.env.run(["gcc", "blas.c", *options, "-olibrocblas.so.4"], cwd=folder).check("gcc")

    def tried(fault):
        compiled(fault)
        emulated, no_card = try_products(context, venv)
        assert (no_card.level, no_card.failure) == ("compiled", "")
        return emulated

    right = tried("")
    assert (right.level, len(right.passed), right.failure) == ("emulated", 3, ""), right.summary
    assert right.not_checked == ["float16 product: it needs Tensile's kernels"]
    assert "virtual gfx1013, the float32 product failed" in tried("c[5] += 1").failure
    assert "a linear layer failed: the program ended" in tried("if (ta != 111) *(int*)0 = 1").failure

    # The portable gate runs the runtime's copy, which has another name. The original stays broken.
    (folder / "librocblas.so.4").rename(broken := tmp_path / "librocblas.so.4")
    runtime, compat = venv.site / RUNTIME / "lib", compile_compat(platform.env)
    linker = Linker(Root(platform.env.files), compat)
    contents = SimpleNamespace(linker=linker, names={broken.name: private_name(broken.name)})
    linker.relink(compat, runtime / COMPAT, names={}, run_paths=[])
    write(venv.site, "plain.py")
    original = Manifest(sha256="", targets=["gfx1013"], build_targets=["gfx1013"])
    write_manifest(plain := wheel(tmp_path, "plain", "1"), original)
    candidate = Candidate(
        wheel=plain,
        original=original,
        recipe=project_recipe(),
        foundations=[],
        below=[],
        rocblas=(venv.site, contents),
    )

    def portable(fault):
        compiled(fault)
        linker.relink(
            folder / broken.name,
            runtime / private_name(broken.name),
            names=contents.names,
            run_paths=["$ORIGIN"],
        )
        shutil.copyfile(broken, folder / broken.name)
        return PortableGate(graph, [], [])._check(candidate, venv)

    manifest = portable("")
    assert any(line.startswith("rocBLAS's results on a virtual gfx1013 match") for line in manifest.checked)
    assert manifest.proof == {"gfx1013": "compiled"}
    with pytest.raises(Stopped, match="virtual gfx1013, the float32 product failed"):
        portable("c[5] += 1")


@pytest.mark.toolchain
def test_the_gate_stops_one_that_the_installed_hipblas_cannot_use(with_card, source, tmp_path):
    with pytest.raises(
        rocforge.RocforgeError, match=r"checks rejected rocblas-.*libhipblas.*undefined symbol"
    ):
        rocforge.build(source, gpus="gfx1013", env="debian", out=tmp_path / "out")
