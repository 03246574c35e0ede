"""What a wheel needs from an index may in turn need torch. The gate then has ours, and never the index's."""

import os
import shutil
import subprocess
import sys

import pytest
from synthetic_machines import write
from wheels import wheel

import rocforge
from rocforge._stack import load_stack

pytestmark = pytest.mark.toolchain

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "copier"\nbackend-path = ["."]\n'
COPIER = """
import glob, shutil
def build_wheel(wheel_directory, *_, **__):
    return shutil.copy(*glob.glob("*.whl"), wheel_directory).rpartition("/")[2]
"""


def test_a_dependencys_torch_is_the_stacks_and_its_triton_goes_with_that(
    tmp_path, with_root, home, monkeypatch
):
    index = tmp_path / "index"
    for name, needs in {"torch": [], "numpy": [], "middle": ["torch", "triton"], "triton": []}.items():
        wheel(index, name, "9.0", needs=needs)
    wheel(index, "triton", "3.2.0", tag="cp313-cp313-manylinux_2_17_x86_64")
    subprocess.run([sys.executable, "-m", "pip", "download", "-qd", index, "build"], check=True)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))

    def build(name, version, more="", **contents):
        wheel(source := tmp_path / name, name, version, **contents)
        write(source, "pyproject.toml", PYPROJECT)
        write(source, "copier.py", COPIER)
        recipe = write(tmp_path, f"{name}.toml", f'format = 1\nname = "{name}"\ngpu_code = "none"\n{more}')
        options = {"gpus": "gfx1010", "env": "debian", "out": tmp_path / "out"}
        return rocforge.build(recipe, source=source, yes=lambda asks: "for direct" in asks[0], **options)

    code = "import torch, triton; assert (torch.__version__, triton.__version__) == ('2.6.0', '3.2.0')"
    user = {"needs": ["middle"], "code": code}
    with pytest.raises(rocforge.RocforgeError, match=r"build\.it\.with\.rocforge"):
        build("user", "1.0", **user)
    build("torch", "2.6.0")
    stack = load_stack(build("user", "1.0", **user).stack)
    # With the one that pip has brought, the stack would get none of its own.
    (brought,) = stack.folder.glob("venv/lib/*/*/triton-3.2.0.dist-info")
    shutil.rmtree(brought)
    made = build("direct", "1.0", 'after = ["torch"]\nalso_needs = ["triton"]', code=code)
    assert load_stack(made.stack).members["direct"].needs == ["torch", "triton"]
    assert not list(home.rglob("t*-9.0*"))
