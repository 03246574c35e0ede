import shutil
import subprocess
import sys
import zipfile

import pytest
from msgspec.structs import replace
from synthetic_machines import write
from wheels import add_to_stack, wheel

import rocforge
from rocforge._env import HostEnv
from rocforge._files import write_json
from rocforge._gpus import choose_route
from rocforge._stack import Stack
from rocforge._stack.assembly import Assembly
from rocforge._stack.running import enter
from rocforge._venv import Venv
from rocforge._wheels.metadata import required_names


def test_stacks_share_a_wheels_files_and_do_not_need_each_other(tmp_path, index):
    torch = wheel(tmp_path, "torch", "2.6.0+rocm", code="import sys\ndef main(): print(sys.prefix)\n")
    with zipfile.ZipFile(torch, "a") as archive:
        archive.writestr(
            "torch-2.6.0+rocm.dist-info/entry_points.txt", "[console_scripts]\nwhere = torch:main\n"
        )
    stacks = [add_to_stack(tmp_path, [torch], name=name) for name in ("first", "second")]
    first, second = (stack.installed(stack.members["torch"]) for stack in stacks)
    assert (first / "torch/__init__.py").samefile(second / "torch/__init__.py")
    assert subprocess.check_output([first / "bin/where"], text=True) == f"{stacks[0].folder}/venv\n"
    rocforge.clean(["stack:first"])
    assert not first.exists()
    assert subprocess.check_output([second / "bin/where"], text=True) == f"{stacks[1].folder}/venv\n"


@pytest.mark.toolchain
def test_a_borrowed_torch_is_read_from_the_stacks_own_copy(tmp_path, with_root, index, monkeypatch):
    """Extensions share precompiled headers only if they find torch in the same place."""
    torch = wheel(tmp_path, "torch", "2.6.0+rocm")
    stacks = {name: add_to_stack(tmp_path, [torch], name=name) for name in ("lender", "own")}
    for stack in stacks.values():
        in_root = replace(stack, env="debian", python="/usr/bin/python3.13", rocm="/usr 6.4")
        write_json(stack.folder / "stack.json", in_root)
    write(source := tmp_path / "one", "setup.py")
    text = 'format = 1\nname = "one"\nafter = ["torch"]\n[source]\ngit = "file:///one"\nversion = "1"\n'

    class Seen(Exception):
        pass

    def build_node(_, wheels, __):
        raise Seen(wheels["torch"].site)

    monkeypatch.setattr("rocforge._build.command.build_node", build_node)
    with pytest.raises(Seen) as seen:
        options = {"source": source, "env": "debian", "out": tmp_path / "out"}
        rocforge.build(write(tmp_path, "one.toml", text), name="own", torch="lender", **options)
    assert seen.value.args == (stacks["own"].dependencies["torch"].site,)


def test_a_wheel_may_have_a_script_that_pip_compiles(tmp_path, index):
    with zipfile.ZipFile(thing := wheel(tmp_path, "thing", "1.0"), "a") as archive:
        archive.writestr("thing-1.0.data/scripts/convert.py", "#!python\nimport sys\nprint(sys.prefix)\n")
    stack = add_to_stack(tmp_path, [thing], torch="")
    script = stack.installed(stack.members["thing"]) / "bin/convert.py"
    assert subprocess.check_output([script], text=True) == f"{stack.folder}/venv\n"


def test_a_virtual_environment_that_was_cut_short_is_made_again(tmp_path):
    (venv := Venv(HostEnv(), tmp_path / "venv", print)).create(sys.executable)
    (venv.folder / ".rocforge.json").unlink()
    shutil.rmtree(venv.site / "pip")
    venv.create(sys.executable)
    assert subprocess.check_output([venv.python, "-m", "pip", "--version"]).startswith(b"pip ")


def test_a_virtual_environment_is_kept_only_for_its_own_env_and_python(home, monkeypatch):
    fill = Venv.fill
    monkeypatch.setattr(Venv, "fill", lambda self, _: fill(self, sys.executable, with_pip=False))
    first = Stack(name="s", env="host", python="/a", rocm="", route=choose_route(["gfx1010"], {"gfx1010"}))
    venv = Venv(HostEnv(), first.folder / "venv", print)

    def kept(stack):
        (mine := venv.site / "mine.py").touch()
        Assembly(stack, HostEnv()).make_venv()
        return venv.whole and mine.exists()

    Assembly(first, HostEnv()).make_venv()
    assert kept(first) and not kept(replace(first, python="/b"))
    assert not kept(replace(first, python="/b", env="debian")) and not kept(first)
    (venv.folder / "requirements.txt").write_text("numpy<2")
    assert not kept(first)

    # As version 0.1 left it: finished, and then with its record deleted, as the error for a damaged one says.
    write_json(first.folder / "stack.json", first)
    (first.folder / "constraints.txt").touch()
    (venv.folder / ".rocforge.json").rename(venv.folder / "rocforge-ready")
    for lost in ("venv/made-for", "venv/pyvenv.cfg", "venv/bin/python"):
        (first.folder / lost).unlink()
        assert kept(first)
    with pytest.raises(rocforge.RocforgeError, match="Another rocforge"):
        kept(replace(first, python="/b"))
    for lost in ("venv/made-for", "stack.json"):
        (first.folder / lost).unlink()
    assert kept(first)


def test_another_build_of_a_version_asks_pip_only_if_its_requirements_changed(tmp_path, index, monkeypatch):
    asked = []
    install = Venv.install

    def spy(self, *arguments, **options):
        asked.extend(arguments[2:] if arguments[0] == "--constraint" else [])
        install(self, *arguments, **options)

    monkeypatch.setattr(Venv, "install", spy)
    builds = [{"code": f"x = {n}", "needs": ["table", "numpy"][: 1 + n // 2]} for n in range(3)]
    for number, (build, expected) in enumerate(
        zip(builds, [["table"], ["table"], ["table", "numpy"]], strict=True)
    ):
        stack = add_to_stack(tmp_path, [wheel(tmp_path / str(number), "thing", "1.0", **build)], torch="")
        assert asked == expected
        assert build["code"] in (stack.installed(stack.members["thing"]) / "thing/__init__.py").read_text()


@pytest.fixture
def add(tmp_path, monkeypatch):
    """Adds to a stack without pip. A torch is given as its label and its files."""
    asked = []
    monkeypatch.setattr(Assembly, "make_venv", lambda self: self.venv.site.mkdir(parents=True, exist_ok=True))
    monkeypatch.setattr(Venv, "site", property(lambda self: self.folder / "site"))
    monkeypatch.setattr(Venv, "unpack", lambda _, path, folder: shutil.unpack_archive(path, folder, "zip"))
    monkeypatch.setattr(Venv, "install", lambda _, *arguments, **__: asked.extend(arguments[2:]))

    def add(name, version, files=(), needs=(), member=()):
        with zipfile.ZipFile(path := wheel(tmp_path, name, version, needs=needs), "a") as archive:
            for file, text in dict(files).items():
                archive.writestr(f"torch/{file}", text)
        return add_to_stack(tmp_path, [path], **dict(member))

    add.asked = asked
    return add


TORCH = {"include/c10/Tensor.h": "int a;", "include/caffe2/core/macros.h": "-O0", "lib/libc10.so": "__cxx11"}


@pytest.mark.parametrize(
    ("version", "changes", "aside"),
    [
        ("2.6.0+new", {"include/caffe2/core/macros.h": "-O3", "lib/libc10.so": "fast __cxx11"}, set()),
        ("2.6.0+new", {"include/c10/Tensor.h": "int b;"}, {"ops"}),
        ("2.6.0+new", {"lib/libc10.so": "old strings"}, {"ops"}),
        ("2.7.0+new", {}, {"ops", "triton"}),
    ],
)
def test_an_extension_is_set_aside_while_torch_does_not_fit_it(add, caplog, version, changes, aside):
    add("torch", "2.6.0+rocm", TORCH)
    add("triton", "3.2", member={"needs": []})
    ops = add("ops", "1.0").members["ops"]
    add("pure", "1.0", needs=["ops"], member={"torch": ""})
    stack = add("torch", version, TORCH | changes)
    assert set(stack.set_aside) == aside == {"torch", "triton", "ops", "pure"} - set(stack.members)
    assert (f"for this torch: {', '.join(stack.set_aside)}" in rocforge.status()[0].detail) == bool(aside)
    assert ("Build them again" in caplog.text) == bool(aside) and "ops" not in add.asked
    assert (str(stack.installed(ops)) in (stack.folder / "venv/site/00-rocforge.pth").read_text()) != bool(
        aside
    )

    add("pure", "2.0", member={"torch": ""})  # What was replaced before is removed now.
    stack = add("torch", "2.6.0+again", TORCH)
    assert stack.members["ops"] == ops and not stack.set_aside
    assert stack.wheel(ops).exists() and (stack.installed(ops) / "ops/__init__.py").exists()


def test_an_extension_that_is_built_again_takes_the_place_of_the_one_set_aside(add):
    add("torch", "2.6.0+rocm", TORCH)
    add("ops", "1.0")
    assert add("torch", "2.6.0+patched", TORCH | {"include/c10/Tensor.h": ""}).set_aside
    stack = add("ops", "1.1")
    assert stack.members["ops"].version == "1.1" and not stack.set_aside


def test_a_wheel_built_again_in_the_same_place_is_read_again(tmp_path):
    first = wheel(tmp_path / "first", "thing", "1.0", needs=["one"])
    assert required_names(first) == ["one"]
    wheel(tmp_path / "second", "thing", "1.0", needs=["two"]).replace(first)
    assert required_names(first) == ["two"]


def test_pip_brings_no_torch_into_a_stack_that_has_none_yet(tmp_path, index, cli):
    stack = add_to_stack(tmp_path, [wheel(tmp_path, "thing", "1.0")], torch="", needs=[])
    done = cli("run", "--", "pip", "install", "easy")
    assert done.returncode and "build.it.with.rocforge" in done.stdout + done.stderr
    assert not list(stack.folder.glob("venv/lib/*/site-packages/torch"))
    add_to_stack(tmp_path, [wheel(tmp_path, "torch", "2.6.0+rocm")])
    assert cli("run", "--", "pip", "install", "easy").returncode == 0


@pytest.mark.parametrize("version", ["2.7.0+rocm", "2.6.0+cu124"])
def test_extensions_do_not_run_on_a_torch_that_the_user_has_replaced(add, tmp_path, monkeypatch, version):
    def install_torch(version):
        shutil.rmtree(tmp_path / "own", ignore_errors=True)
        shutil.unpack_archive(wheel(tmp_path, "torch", version), tmp_path / "own", "zip")

    monkeypatch.setattr(Venv, "whole", True)
    install_torch("2.6.0+rocm")
    stack = replace(
        add("pure", "1.0", member={"torch": ""}), outside=str(tmp_path / "own"), outside_torch="2.6.0+rocm"
    )
    write_json(stack.folder / "stack.json", stack)
    add("other", "1.0")
    enter(stack := add("ops", "1.0"))
    install_torch(version)
    with pytest.raises(rocforge.RocforgeError, match=r"built for torch 2\.6\.0\+rocm.*: other, ops"):
        rocforge.run(["true"])
    assert f"now has torch {version}" in rocforge.status()[0].detail

    # A plan finds the new torch, and only one of the two is built again.
    monkeypatch.setattr("wheels.load_stack", lambda _: replace(stack, outside_torch=version))
    rebuilt = add("ops", "1.1", member={"torch": version})
    assert (list(rebuilt.members), list(rebuilt.set_aside)) == (["pure", "ops"], ["other"])
    enter(rebuilt)
