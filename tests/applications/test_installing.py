"""``build -r`` with the real pip and a folder for its index. A stand-in makes the wheels that are ours."""

import logging
import shutil
import zipfile
from pathlib import Path

import pytest
from audit.binaries import library
from synthetic_machines import write
from wheels import wheel

import rocforge
from rocforge._build import command
from rocforge._checks.record import Check
from rocforge._files import sha256_file
from rocforge._plan import graph, report
from rocforge._stack import load_stack
from rocforge._wheels.manifest import Member

SHOW = "import importlib.metadata as m; print(*(f'{d.name}=={d.version}' for d in m.distributions()))"
EXTENSION = "from torch.utils.cpp_extension import CUDAExtension\nours = CUDAExtension('ops', ['k.cu'])\n"
BACKEND = """
import shutil
def build_wheel(folder, *_, **__):
    return shutil.copy("local-1.0-py3-none-any.whl", folder).rpartition("/")[2]
"""


@pytest.fixture
def built():
    return []


@pytest.fixture
def build(tmp_path, stack, options, monkeypatch, built):
    def build_node(folder, *_):
        built.append(folder.node)
        version = f"{folder.node.version}+ours"
        made = wheel(tmp_path / "built", folder.node.name, version)
        origin = {"key": folder.node.key.digest, "source": folder.node.copy.name}
        return made, Member(file=made.name, version=version, sha256=sha256_file(made), **origin)

    def run(text, **more):
        path = write(tmp_path, "requirements.txt", text)
        return [
            each.name.partition("-py3")[0]
            for each in rocforge.build(requirements=path, **options | more).wheels
        ]

    monkeypatch.setattr(command, "build_node", build_node)
    monkeypatch.setattr(command, "deliver_wheel", lambda made, out: made)
    return run


def sdist(index, name, version, files):
    top = f"{name}-{version}"
    for path, text in (
        files | {"PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"}
    ).items():
        write(index.parent / "made" / top, path, text)
    shutil.make_archive(str(index / top), "gztar", index.parent / "made", top)


def with_code(index, name, target):
    with zipfile.ZipFile(wheel(index, name, "1.0"), "a") as archive:
        archive.writestr(f"{name}/ops.so", library(target))


def test_what_needs_gpu_code_is_built_and_the_rest_is_installed(build, index, tmp_path, python, caplog):
    wheel(index, "models", "2.0", needs=["torch>=2.9"])
    wheel(
        index, "models", "1.0", needs=["torch>=2", "torch-geometric", "fused", "nvidia-cublas-cu12", "triton"]
    )
    wheel(index, "torch-geometric", "2.7.0")
    sdist(index, "torch_geometric", "2.7.0", {"setup.py": "", "torch_geometric/__init__.py": ""})
    sdist(index, "fused", "1.0", {"setup.py": EXTENSION, "k.cu": ""})
    for name, target in [("swapped", "gfx1100"), ("closed", "gfx1100"), ("fitting", "gfx1010")]:
        with_code(index, name, target)
    for name in ("swapped", "fitting"):
        sdist(index, name, "1.0", {"setup.py": EXTENSION, "k.cu": ""})
    wheel(tmp_path / "more", "private", "1.0")
    wheel(tmp_path / "project", "local", "1.0")
    write(tmp_path, "project/backend.py", BACKEND)
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    write(tmp_path, "project/pyproject.toml", system)
    before = sorted((tmp_path / "project").rglob("*"))

    with caplog.at_level(logging.INFO, "rocforge"):
        made = build(f"-f more\nmodels\nswapped\nclosed\nfitting\nprivate\n-e {tmp_path}/project\n")
    assert sorted(made) == ["fused-1.0+ours", "swapped-1.0+ours", "torch_geometric-2.7.0+ours"]
    assert {each for each in python(SHOW) if not each.startswith(("pip=", "setuptools="))} == {
        *("torch==2.6.0+rocm", "torch-geometric==2.7.0+ours", "fused==1.0+ours", "swapped==1.0+ours"),
        *("models==1.0", "closed==1.0", "fitting==1.0", "private==1.0", "local==1.0", "numpy==2.0"),
    }
    assert "closed 1.0 has no GPU code for gfx1010" in caplog.text
    assert (
        "nvidia-cublas-cu12, which models asks for" in caplog.text and "models asks for Triton" in caplog.text
    )
    assert sorted((tmp_path / "project").rglob("*")) == before

    sdist(index, "fused", "2.0", {"setup.py": EXTENSION, "k.cu": ""})
    assert build("fused==2.0\n") == ["fused-2.0+ours"]


def test_pins_and_hashes_hold_and_the_stacks_torch_stays(build, index, python):
    wheel(index, "demanding", "1.0", needs=["torch>=2.9"])
    digest = sha256_file(wheel(index, "table", "1.0", needs=["torch"]))
    locked = f"torch==2.9.0 --hash=sha256:{'0' * 64}\ntable==1.0 --hash=sha256:"
    with pytest.raises(rocforge.RocforgeError, match=r"(?s)line 1 asks for torch==2\.9\.0.*--unpin torch"):
        build(locked + digest)
    with pytest.raises(rocforge.RocforgeError, match="DO NOT MATCH THE HASHES"):
        build(locked + "1" * 64, unpin="torch")
    with pytest.raises(rocforge.RocforgeError, match=r"demanding 1\.0 depends on torch>=2\.9") as refusal:
        build("demanding")
    assert "--without" in refusal.value.fix
    assert build(f"{locked}{digest}\ndemanding", unpin="torch", without="demanding") == []
    assert {"table==1.0", "torch==2.6.0+rocm"} <= set(python(SHOW))
    assert list(load_stack("app").members) == ["torch"]


def marked(folder, name, version, mark):
    folder.mkdir(exist_ok=True)
    sdist(folder, name, version, {"setup.py": EXTENSION, "k.cu": "", f"{name}/__init__.py": "", "mark": mark})
    return sha256_file(folder / f"{name}-{version}.tar.gz")


def test_a_public_package_never_takes_the_place_of_a_private_one(build, built, index, tmp_path, caplog):
    private = tmp_path / "private"
    marked(private, "fused", "1.0", "private")
    for name, folder in [("closed", private), ("linked", tmp_path / "own")]:
        with_code(folder, name, "gfx1100")
        marked(index, name, "1.0", "public")
    made = build(f"-f private\nfused\nclosed\n{tmp_path}/own/linked-1.0-py3-none-any.whl\n")
    assert made == ["fused-1.0+ours"] and (built[0].tree.folder / "mark").read_text() == "private"
    assert "These offer closed 1.0, but not the same source" in caplog.text
    assert "It came from a URL or a path" in caplog.text

    marked(private, "fused", "2.0", "private")
    marked(index, "fused", "2.0", "public")
    with pytest.raises(rocforge.InputError, match=r"These offer fused 2\.0"):
        build("-f private\nfused==2.0\n")
    assert len(built) == 1


def test_what_is_built_has_its_lines_hash(build, built, index):
    digest, wrong = marked(index, "torch_geometric", "2.7.0", ""), f"--hash=sha256:{'1' * 64}"
    for line in (
        "torch-geometric==2.7.0",
        f"torch-geometric @ {index.as_uri()}/torch_geometric-2.7.0.tar.gz",
    ):
        with pytest.raises(rocforge.InputError, match=f"line 1: .* has the hash sha256:{digest}"):
            build(f"{line} {wrong}")
    assert not built


def test_a_dependencys_limit_holds_and_a_finished_stack_delivers(build, built, index, monkeypatch):
    wheel(index, "models", "1.0", needs=["torch-geometric<2.6"])
    for version in ("2.5.3", "2.7.0"):
        sdist(index, "torch_geometric", version, {"setup.py": "", "torch_geometric/__init__.py": ""})
    assert build("models") == ["torch_geometric-2.5.3+ours"]

    monkeypatch.setattr(command, "with_manifest", lambda each: each.wheel)
    assert build("models") == ["torch_geometric-2.5.3+ours"] and len(built) == 1
    monkeypatch.setattr(graph, "_portable_checks", lambda platform: [])
    monkeypatch.setattr(command, "make_portable", lambda _, wheels, names: [Path(f"{n}.p") for n in names])
    monkeypatch.setattr(command, "deliver_portable", lambda made, out: made)
    monkeypatch.setattr(report, "disk_check", lambda *_: Check("disk", "ok", "", ""))
    assert build("models", portable=True) == ["torch-geometric.p"]
    assert build("torch-geometric", rebuild=True) == ["torch_geometric-2.5.3+ours"] and len(built) == 2
