"""Names without a recipe, from a folder of sdists that stands for the index."""

import os
import shutil

import pytest
from synthetic_machines import write
from synthetic_rocm import rocm

import rocforge
from rocforge import InputError, RocforgeError
from rocforge._env import HostEnv
from rocforge._plan.report import graph_for_stack
from rocforge._plan.request import Request
from rocforge._recipes import Tree, apply_edit, infer_recipe
from rocforge._sources import Source, SourceCopy, limits

TRAP = "raise SystemExit('setup.py was run')\n"
TORCH = "import torch\nfrom torch.utils.cpp_extension import CUDA_HOME, CUDAExtension\n"
EXTENSION = TORCH + "ours = CUDAExtension('ops', ['k.cu'])\n"
OURS = ("cuda-only", "source-incomplete", "torch-range", "python-range", "recipe-refusal")


@pytest.fixture
def publish(tmp_path, monkeypatch):
    (index := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    monkeypatch.chdir(tmp_path)

    def add(files, version="1.0", metadata="", name="my_ops"):
        top = f"{name}-{version}"
        info = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        for path, text in ({"setup.py": TRAP, "PKG-INFO": info} | files).items():
            write(tmp_path / "made" / top, path, text)
        return shutil.make_archive(str(index / top), "gztar", tmp_path / "made", top)

    return add


def plan(package="my-ops", **options):
    return rocforge.plan(
        package, gpus="gfx1010", **({} if "rocm" in options else {"env": "debian"}) | options
    )


def refusals(shown):
    return " ".join(check.summary for check in shown.blockers if check.id in OURS)


def test_a_name_is_planned_from_its_sdist_and_nothing_is_run_or_kept(publish, home):
    publish({"setup.py": TRAP + EXTENSION, "k.cu": ""}, "1.9")
    publish({"setup.py": TRAP + EXTENSION, "k.cu": ""}, "1.10")
    shown = plan("My_Ops")
    assert [(each.name, each.version) for each in shown.packages] == [("torch", "2.6.0"), ("my-ops", "1.10")]
    assert plan("my-ops==1.9").packages[1].version == "1.9"
    assert not refusals(shown) and not list(home.iterdir())


def test_a_folder_comes_before_the_index_and_so_does_source(publish, tmp_path):
    publish({})
    write(tmp_path, "other/setup.py", TRAP)
    assert plan(source="./other").packages[0].source == str(tmp_path / "other")
    write(tmp_path, "my-ops/setup.py", TRAP)
    assert plan().packages[0].source == str(tmp_path / "my-ops")


@pytest.mark.parametrize(
    ("files", "metadata", "said"),
    [
        (
            {"CMakeLists.txt": "project(ops LANGUAGES CXX CUDA) # no HIP"},
            "",
            "CMakeLists.txt has project(ops",
        ),
        ({"setup.py": "run(['nvcc', 'k.cu'])", "k.cu": ""}, "", "setup.py needs nvcc"),
        ({"setup.py": EXTENSION + "flags = ['--use_fast_math']", "k.cu": ""}, "", "passes --use_fast_math"),
        (
            {
                "setup.py": EXTENSION,
                "k.cu": '#include "a.h"',
                "a.h": "#ifndef A\n#define A\n#include <mma.h>\n#endif",
            },
            "",
            "a.h includes mma.h",
        ),
        ({"setup.py": EXTENSION, "k.cu": 'asm volatile(\n"ldmatrix.sync.aligned {%0};");'}, "", "PTX"),
        ({"setup.py": EXTENSION}, "", "compiles k.cu, but the sdist of my-ops holds no CUDA file"),
        (
            {"setup.py": "include = 'deps/glm'", ".gitmodules": '[submodule "a"]\npath = deps/glm\n'},
            "",
            "submodule deps/glm",
        ),
        ({}, "Requires-Dist: ops_cu12==1.0\n", "requires ops-cu12"),
        ({}, "Requires-Dist: torch>=2.10\n", "requires torch>=2.10, not 2.6.0"),
        ({}, "Requires-Python: <3.10\n", "requires Python <3.10"),
    ],
)
def test_what_is_hopeless_is_refused_before_any_download(publish, home, files, metadata, said):
    publish(files, metadata=metadata)
    with pytest.raises(RocforgeError, match="cannot start") as raised:
        rocforge.build("my-ops", gpus="gfx1010", env="debian", python="3.12")
    assert said in raised.value.message and not list(home.iterdir())


@pytest.mark.parametrize(
    "files",
    [
        {"CMakeLists.txt": "if(AMD)\nenable_language(HIP)\nelse()\nenable_language(CUDA)\nendif()"},
        {"setup.py": EXTENSION + "if torch.version.cuda:\n flags = ['--use_fast_math']", "k.cu": ""},
        {"setup.py": TORCH + "if not torch.version.hip:\n CUDAExtension('a', ['k.cu'], ['-gencode'])"},
        {"setup.py": EXTENSION + "def unused():\n return ['-gencode']", "k.cu": ""},
        {"setup.py": EXTENSION, "k.cu": "#ifndef USE_ROCM\n#include <mma.h>\n#endif\n// #include <mma.h>"},
        {"setup.py": EXTENSION, "k.cu": "", "marlin.cu": "#include <mma.h>"},
        {"third_party/lib/CMakeLists.txt": "enable_language(CUDA)"},
        {".gitmodules": '[submodule "a"]\npath = docs/theme\n'},
        {"setup.py": "print 'Python 2'"},
    ],
)
def test_what_may_work_is_not_refused(tmp_path, files):
    for path, text in ({"setup.py": TRAP} | files).items():
        write(tmp_path / "ops", path, text)
    assert not refusals(plan(tmp_path / "ops"))


def test_an_archive_is_looked_into_and_a_patch_may_mend_it(publish, tmp_path):
    archive = publish({"CMakeLists.txt": "enable_language(CUDA)\n"})
    assert "NVIDIA's GPUs only" in refusals(plan(archive))
    patch = write(tmp_path, "port.patch", "--- a/CMakeLists.txt\n+++ b/CMakeLists.txt\n@@ -1 +1 @@\n-a\n+b\n")
    shown = plan(archive, patches=[patch])
    assert not refusals(shown) and any("NVIDIA's GPUs only" in each for each in shown.warnings)


@pytest.mark.parametrize("limit", ["PREVIEW_PACKED", "PREVIEW_UNPACKED"])
def test_a_large_sdist_waits_for_the_build(publish, monkeypatch, limit):
    publish({"CMakeLists.txt": "enable_language(CUDA)"})
    monkeypatch.setattr(limits, limit, 10)
    assert (shown := plan()).provisional and not refusals(shown)
    SourceCopy(Source("pypi", "my-ops")).fetch(HostEnv())
    assert "NVIDIA's GPUs only" in refusals(plan())


@pytest.mark.parametrize(
    ("files", "needs"),
    [
        ({"my_ops/__init__.py": "from .core import f", "my_ops/core.py": "import torch, triton.language"}, 2),
        (
            {
                "src/ops/__init__.py": "import ops.a.b",
                "src/ops/a/b.py": "from .. import c",
                "src/ops/c.py": TORCH,
            },
            1,
        ),
        ({"my_ops.py": "from torch import nn"}, 1),
        ({"a/__init__.py": TORCH, "b/__init__.py": "", "x.egg-info/top_level.txt": "a"}, 1),
        ({"my_ops/__init__.py": "", "my_ops/layers.py": TORCH, "training/__init__.py": TORCH}, 0),
        (
            {"my_ops/__init__.py": "try:\n import torch\nexcept ImportError: pass\ndef f():\n import triton"},
            0,
        ),
        ({"my_ops/__init__.py": "from . import torch\nfrom ... import x", "my_ops/torch.py": "print 1"}, 0),
    ],
)
def test_what_it_always_imports_counts_as_required(publish, files, needs):
    """``needs`` is 1 for torch, and 2 for Triton too."""
    publish(files)
    shown = plan()
    assert [each.name for each in shown.packages] == ["torch"] * bool(needs) + ["my-ops"]
    assert any("Triton 3.2.0 for my-ops" in line for line in shown.setup) == (needs == 2)


def test_without_a_final_sdist_the_refusal_says_what_there_is(publish, tmp_path):
    publish({}, "1.0rc1")
    with pytest.raises(
        InputError, match=r"no final release of my-ops\. Its only sdist, 1\.0rc1, is a pre-"
    ) as caught:
        plan()
    assert "my-ops==1.0rc1" in caught.value.fix and "build -r requirements.txt" in caught.value.fix
    assert plan("my-ops==1.0rc1").packages
    write(tmp_path, "index/my_ops-1.0-py3-none-any.whl")
    with pytest.raises(InputError, match="only wheels of the releases"):
        plan()


def test_a_stale_sdist_is_not_taken_in_silence(publish, tmp_path, home):
    publish({})
    write(tmp_path, "index/my_ops-2.0rc1-py3-none-any.whl")
    write(tmp_path, "index/my_ops-1.0+cpu-py3-none-any.whl")
    SourceCopy(Source("pypi", "my-ops")).fetch(HostEnv())
    assert plan().packages[0].version == "1.0"
    write(tmp_path, "index/my_ops-2.0-py3-none-any.whl")
    with pytest.raises(InputError, match=r"newest release of my-ops is 2\.0"):
        plan()
    with pytest.raises(InputError, match=r"only wheels of my-ops 2\.0"):
        plan("my-ops==2.0")
    assert plan("my-ops==1.0").packages[0].version == "1.0"
    write(home, "recipes/a.toml", 'format = 1\nname = "my-ops"\nsource.pypi = "my-ops"')
    assert "my-ops 2.0 has no sdist, so an older release is built." in plan().warnings


@pytest.mark.parametrize(
    "files",
    [
        {"pyproject.toml": '[project]\nname = "ops"\ndependencies = ["torch>=2", "torchvision"]'},
        {"setup.py": "setup(install_requires=['numpy', 'torch'])"},
        {"setup.py": "needs = ['torch']\nsetup(install_requires=needs)"},
        {
            "setup.py": "setup(install_requires=read('requirements.txt'))",
            "requirements.txt": "-r a\r\ntorch # x",
        },
        {"setup.py": "", "setup.cfg": "[options]\ninstall_requires =\n  numpy\n  torch\n"},
        {
            "setup.py": "",
            "PKG-INFO": "Name: ops",
            "ops.egg-info/requires.txt": "torch\n\n[dev]\ntorchaudio\n",
        },
    ],
)
def test_a_need_of_torch_at_run_time_is_met_by_the_users_own(tmp_path, monkeypatch, files):
    for path, text in files.items():
        write(tmp_path / "ops", path, text)
    write(tmp_path, "site/torch/version.py", "__version__ = '2.7.1+x'\nhip = '6.4.43483'\n")
    write(tmp_path, "site/torch/__init__.py")
    write(tmp_path, "site/torchvision-0.22.1.dist-info/METADATA")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    request = Request(tmp_path / "ops", gpus="gfx1010", rocm=rocm(tmp_path / "rocm"), python="python3")
    (node,) = graph_for_stack(request)[0].nodes
    assert [each.name for each in node.foundations] == ["torch"] and node.torch.startswith("2.7.1")


def test_a_pure_package_may_hold_cuda_files_and_gets_what_it_needs_for_amd(publish):
    publish({"ops/k.cu": "", "ops/builder.py": "run(['nvcc'])"}, metadata="Requires-Dist: torchvision\n")
    graph = graph_for_stack(Request("my-ops", gpus="gfx1010", env="debian"))[0]
    assert [node.name for node in graph.nodes] == ["torch", "torchvision", "my-ops"]
    assert graph.nodes[-1].recipe.gpu_code == "optional" and not refusals(graph)


def test_an_extra_or_another_systems_need_brings_no_torch(publish):
    publish(
        {}, metadata='Requires-Dist: torch; extra == "a"\nRequires-Dist: torch; sys_platform == "win32"\n'
    )
    (node,) = graph_for_stack(Request("my-ops", gpus="gfx1010", env="debian"))[0].nodes
    assert node.recipe.gpu_code == "none"


@pytest.mark.parametrize(
    "script",
    [
        "if torch.cuda.is_available() and CUDA_HOME is not None:\n    made = CUDAExtension()",
        "def found():\n    return which('nvcc')\nif found():\n    made = CUDAExtension()",
        "assert torch.cuda.is_available()\nmade = CUDAExtension()",
    ],
)
def test_a_setup_script_that_looks_for_nvidia_compiles_all_the_same(tmp_path, script):
    path = write(tmp_path, "ops/setup.py", script)
    assert not infer_recipe("ops", Tree(path.parent), patched=True).edits
    for edit in infer_recipe("ops", Tree(path.parent)).edits:
        if edit.find in script:
            apply_edit(path.parent, edit)
    names = {"CUDA_HOME": None, "which": lambda name: None, "CUDAExtension": lambda: "extension"}
    exec(path.read_text(), names)
    assert names["made"] == "extension"


def test_switches_of_a_setup_script_are_set_or_named(tmp_path):
    script = "os.getenv('OPS_FORCE_BUILD'), os.getenv('HIP_ARCHITECTURES'), environ['OPS_USE_HIP'], 'gfx90a'"
    write(tmp_path, "ops/setup.py", script)
    shown = rocforge.plan(tmp_path / "ops", gpus="gfx906,gfx1010", env="debian")
    settings = {each.name: each.value for each in shown.packages[0].settings}
    assert settings["OPS_FORCE_BUILD"] == "TRUE"
    assert sorted(settings["HIP_ARCHITECTURES"].split(",")) == ["gfx1010", "gfx906"]
    assert "one of: OPS_USE_HIP." in " ".join(shown.warnings) and "names gfx90a, but not" in " ".join(
        shown.warnings
    )
