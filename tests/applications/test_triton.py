import pytest
from synthetic_machines import write
from wheels import wheel

import rocforge
from rocforge._rootfs import Rootfs
from rocforge._stack import load_stack
from rocforge._triton import triton_pin, triton_variables


def about_triton(lines):
    return [line for line in lines if "Triton" in line]


@pytest.mark.parametrize(
    ("torch", "gpus", "download", "warning"),
    [
        ("2.6.0", "gfx1010", "3.2.0", ""),
        ("2.9.1", "gfx1032", "3.5.1", ""),
        ("2.6.0", "gfx803,gfx1010", "3.2.0", "cannot compile for gfx803."),
        ("2.6.0", "gfx906", "", "cannot compile for gfx906."),
        ("2.14.0", "gfx906", "3.8.0", ""),
        ("2.14.0", "gfx1010", "3.8.0", "float16"),
        ("2.16.0", "gfx1030", "", "cannot compile for gfx1030."),
        ("2.99.0", "gfx1030", "", "knows no Triton for torch 2.99"),
    ],
)
def test_the_plan_has_the_release_that_fits_or_says_that_none_does(plan, torch, gpus, download, warning):
    shown = plan(f"torch=={torch}", gpus=gpus)
    assert [line.split()[2] for line in about_triton(shown.setup)] == [download] * bool(download)
    assert [warning in line for line in about_triton(shown.warnings)] == [True] * bool(warning)
    assert "triton" not in [check.id for check in shown.blockers]


def test_asking_for_it_where_none_fits_is_a_blocker(plan):
    shown = plan("triton", gpus="gfx803")
    assert [each.name for each in shown.packages] == ["torch"]
    assert "triton" in [check.id for check in shown.blockers]
    with pytest.raises(rocforge.InputError, match="only one Triton"):
        plan("triton==3.1.0")


def test_the_settings_follow_the_card(tmp_path):
    (linker := tmp_path / "lib/llvm-21/bin/ld.lld").parent.mkdir(parents=True)
    linker.touch()
    assert triton_variables("2.8.0", ["gfx1030"], Rootfs(), tmp_path) == {"TRITON_HIP_LLD_PATH": str(linker)}
    assert triton_variables("", ["gfx1012"], Rootfs(), None) == {"AMDGCN_USE_BUFFER_OPS": "0"}
    assert triton_variables("2.6.0", ["gfx803"], Rootfs(), None) == {"TORCHDYNAMO_SUPPRESS_ERRORS": "1"}
    assert triton_variables("", ["gfx803"], Rootfs(), None) == {}


def test_a_stack_gets_it_with_consent_and_pip_cannot_replace_it(stack, options, python, cli):
    with pytest.raises(rocforge.RocforgeError, match=r"(?s)consent.*Triton 3\.2\.0"):
        rocforge.build("triton", **options)
    assert list(load_stack("app").members) == ["torch"]
    assert rocforge.build("triton", yes=True, **options).wheels == []
    assert cli("run", "--", "pip", "install", "triton==3.9.0").returncode
    show = "import os, triton; print(triton.__version__, os.environ['AMDGCN_USE_BUFFER_OPS'])"
    assert python(show) == ["3.2.0", "0"]
    assert python(show, env={"AMDGCN_USE_BUFFER_OPS": "1"}) == ["3.2.0", "1"]


@pytest.fixture
def needy(tmp_path):
    """A project that requires Triton."""
    lines = ["[project]", 'name = "needy"', 'version = "1"', 'dependencies = ["torch", "triton>=3.5"]']
    return write(tmp_path, "needy/pyproject.toml", "\n".join(lines)).parent


@pytest.mark.parametrize(("torch", "download"), [("2.6.0", "Triton 3.2.0"), ("2.99.0", "the newest Triton")])
def test_a_package_that_requires_it_gets_it_where_it_cannot_compile(plan, needy, torch, download):
    shown = plan(f"torch=={torch}", needy, gpus="gfx803")
    assert [line.partition(":")[0] for line in about_triton(shown.setup)] == [
        f"Download {download} for needy"
    ]
    assert any("triton>=3.5, but gets 3.2.0" in line for line in shown.warnings) == (torch == "2.6.0")
    assert "triton" not in [check.id for check in shown.blockers]


def test_a_stack_without_it_gets_no_other_release(stack, options, needy, index, cli, plan):
    with pytest.raises(rocforge.RocforgeError, match=r"(?s)consent.*Triton 3\.2\.0 for needy"):
        rocforge.build(needy, **options)
    wheel(index, "kernels", "1.0", needs=["triton"])
    assert not cli("run", "--", "pip", "install", "kernels").returncode
    assert [path.name for path in stack.folder.glob("venv/lib/*/*/triton-*")] == ["triton-3.2.0.dist-info"]
    assert not about_triton(plan("torch==2.6.0").warnings)
    (warning,) = about_triton(plan("torch==2.9.1").warnings)
    assert "Triton 3.2.0 is installed, but torch 2.9.1 needs 3.5.1" in warning


def test_the_pin_admits_the_triton_of_the_users_own_torch(tmp_path):
    assert triton_pin("2.7.0+rocm6.3") == {"triton": "3.3.1"} and triton_pin("2.99.0") == {}
    assert triton_pin("2.7.0+rocm6.3", tmp_path) == {"triton": "3.3.*"}
    for name in ("tritonclient-2.50.0", "pytorch_triton_rocm-3.4.0+git11ec6354"):
        (tmp_path / f"{name}.dist-info").mkdir()
    assert triton_pin("2.7.0+rocm6.3", tmp_path) == {"triton": "3.4.*"}
