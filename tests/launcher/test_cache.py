"""With the real ccache and the real compiler."""

import os
import time

import pytest
from launcher.launching import launcher, records
from synthetic_machines import write
from synthetic_rocm import script

from rocforge._compile import identity
from rocforge._sdk import find_sdks, probe_toolchain

FILES = {
    "heavy.h": '#pragma once\n#include "inner.h"\nstruct Heavy;\n',
    "inner.h": "#define INNER 1\n",
    "device.h": "#define DEVICE 1\n",
    "a.hip": '#include <heavy.h>\n#if __HIP_DEVICE_COMPILE__\n#include "device.h"\n'
    "__attribute__((device, used)) int value = INNER + DEVICE;\n#endif\nconst char* where = __FILE__;\n",
    "b.cpp": "#include <heavy.h>\nint value = INNER;\n",
}


@pytest.mark.toolchain
def test_objects_are_shared_between_folders_and_never_stale(tmp_path, toolchain):
    if not toolchain.files.exists("/usr/bin/ccache"):
        pytest.skip("this Debian root has no ccache")
    (sdk,) = find_sdks(toolchain.files)
    flags, count = probe_toolchain(toolchain, sdk).clang_flags, iter(range(99))

    def compile_anew(
        source, *more, target="gfx1010", compilers="one", variables=None, sets=(["heavy.h"],), **changed
    ):
        """In a new build folder. Returns how it went, with the object."""
        tree = tmp_path / str(next(count)) / "tree"
        for name, text in FILES.items():
            write(tree, name, changed.get(name.removesuffix(".h"), text))
        argv = launcher(tree.parent, "/usr/bin/python3", cache=compilers, precompile=sets)
        argv += [sdk.hipcc, f"--offload-arch={target}"] if source == "a.hip" else [sdk.llvm / "bin/clang++"]
        argv += [*flags, *more, "-isystem", tree, "-MD", "-MF", "x.d", "-c", tree / source, "-o", "x.o"]
        variables = {"CCACHE_DIR": str(tmp_path / "cache"), **(variables or {})}
        result = toolchain.run(argv, cwd=tree, variables=variables)
        assert result.ok, result.output
        listed = (tree / "x.d").read_text()
        assert listed.startswith("x.o: ") and f"{tree}/inner.h" in listed and "/pch/" not in listed
        (record,) = records(tree.parent)
        return record["how"], (tree / "x.o").read_bytes()

    how, first = compile_anew("a.hip")
    assert how == "precompiled" and bytes(tmp_path) not in first
    assert compile_anew("a.hip") == ("cache", first)
    # As under a ccache that the project has put in front.
    assert compile_anew("a.hip", variables={"CCACHE_DISABLE": "1"}) == ("cache", first)
    assert compile_anew("a.hip", device="#define DEVICE 2\n")[0] == "precompiled"
    assert compile_anew("a.hip", target="gfx906")[0] == "precompiled"
    assert compile_anew("a.hip", variables={"HIPCC_COMPILE_FLAGS_APPEND": "-fwrapv"})[0] == "precompiled"
    assert [compile_anew("b.cpp")[0] for _ in range(2)] == ["precompiled", "cache"]
    assert compile_anew("b.cpp", inner="#define INNER 2\n")[0] == "precompiled"
    assert compile_anew("b.cpp", "-O1")[0] == "precompiled"
    assert compile_anew("b.cpp", compilers="two")[0] == "precompiled"
    assert compile_anew("b.cpp", variables={"CCACHE_RECACHE": "1"})[0] == "precompiled"
    # A forced include rules precompiled headers out, and the GPU pass's own headers still count.
    forced = ("a.hip", "-include", "stddef.h")
    assert [compile_anew(*forced)[0] for _ in range(2)] == ["plain", "cache"]
    assert compile_anew(*forced, device="#define DEVICE 2\n")[0] == "plain"
    # Where the driver runs the passes itself, those headers are unknown.
    assert [compile_anew("a.hip", "-O1", sets=[])[0] for _ in range(2)] == ["plain", "plain"]


def test_compilers_and_device_libraries_count_by_content_not_by_time(tmp_path, capsys, monkeypatch):
    compiler, library = script(tmp_path, "clang", "#!/bin/sh\n"), write(tmp_path, "bitcode/ocml.bc", "1")

    memo = tmp_path / "memo"

    def digest():
        identity.main(str(memo), [str(compiler), str(library.parent)])
        return capsys.readouterr().out

    seen = [digest()]
    assert not memo.exists(), "files this new could change again within one time stamp"
    monkeypatch.setattr(identity, "_TICK_SECONDS", -1)
    os.utime(compiler, (0, 0))
    os.utime(library, (0, 0))
    assert [digest(), digest()] == seen * 2 and len(list(memo.iterdir())) == 1
    for changed in (compiler, library):
        time.sleep(0.05)
        changed.write_text(changed.read_text()[:-1] + "2")
        os.utime(changed, (0, 0))
        seen.append(digest())
    assert len(set(seen)) == 3


@pytest.mark.toolchain
def test_objects_are_shared_between_homes(tmp_path, toolchain):
    def compile_in(home, value):
        tree, headers = tmp_path / home / "builds/x/tree", tmp_path / home / "stacks/torch"
        write(headers, "torch.h", f"const char* where = __FILE__;\nint value = {value};\n")
        write(tree, "a.cpp", "#include <torch.h>\n")
        argv = launcher(tree.parent, "/usr/bin/python3", cache="one")
        argv += ["c++", f"-I{headers}", "-c", tree / "a.cpp", "-o", "a.o"]
        result = toolchain.run(argv, cwd=tree, variables={"CCACHE_DIR": str(tmp_path / "cache")})
        assert result.ok, result.output
        assert bytes(tmp_path) not in (tree / "a.o").read_bytes()
        return records(tree.parent)[0]["how"]

    assert [compile_in("a", 1), compile_in("far/b", 1), compile_in("c", 2)] == ["plain", "cache", "plain"]
