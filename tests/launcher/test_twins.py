"""With the real compiler."""

import json

import pytest
from launcher.launching import launcher, records
from synthetic_machines import write

from rocforge._compile.programs import SHARED
from rocforge._sdk import find_sdks, probe_toolchain


@pytest.mark.toolchain
@pytest.mark.parametrize("name", ["shared.cpp", "shared.hip"])
def test_a_shared_file_is_compiled_again_only_if_the_result_can_differ(tmp_path, toolchain, name):
    (sdk,) = find_sdks(toolchain.files)
    argv = launcher(tmp_path, "/usr/bin/python3")
    if name == "shared.hip":
        text = "#if __HIP_DEVICE_COMPILE__\n__attribute__((device, used)) int value = VALUE;\n#endif\n"
        argv += [sdk.hipcc, "--offload-arch=gfx1010", "-nogpuinc"]
    else:
        text = "int value = VALUE;\n"
        argv += [sdk.llvm / "bin/clang++"]
    source = write(tmp_path, name, text)
    argv += [*probe_toolchain(toolchain, sdk).clang_flags, "-c", source]

    def compiles_after(output, *flags):
        command = [*argv, *flags, "-MD", "-MF", f"{output}.d", "-o", output]
        result = toolchain.run(command, cwd=tmp_path, variables={SHARED: json.dumps([str(source)])})
        assert result.ok, result.output
        assert (tmp_path / f"{output}.d").read_text().startswith(f"{output}: ")
        return len(records(tmp_path))

    assert compiles_after("a.o", "-DVALUE=1") == 1
    assert compiles_after("b.o", "-DVALUE=1", "-DUNUSED") == 1
    assert (tmp_path / "a.o").read_bytes() == (tmp_path / "b.o").read_bytes()
    assert compiles_after("c.o", "-DVALUE=2") == 2
    assert compiles_after("d.o", "-DVALUE=1", "-O1") == 3


@pytest.mark.toolchain
def test_each_twin_is_cached_with_its_headers(tmp_path, toolchain):
    if not toolchain.files.exists("/usr/bin/ccache"):
        pytest.skip("this Debian root has no ccache")
    (sdk,) = find_sdks(toolchain.files)

    def build(folder, value):
        """Both modules' objects are the same. Returns how each compile went, with the object."""
        tree = tmp_path / folder / "tree"
        source = write(tree, "shared.cpp", '#include "value.h"\nint value = VALUE;\n')
        write(tree, "value.h", f"#define VALUE {value}\n")
        argv = [*launcher(tree.parent, "/usr/bin/python3", cache="one"), sdk.llvm / "bin/clang++"]
        variables = {SHARED: json.dumps([str(source)]), "CCACHE_DIR": str(tmp_path / "cache")}
        for module in "ab":
            command = [*argv, f"-DMODULE={module}", "-c", source, "-o", f"{module}.o"]
            result = toolchain.run(command, cwd=tree, variables=variables)
            assert result.ok, result.output
        assert (tree / "a.o").read_bytes() == (tree / "b.o").read_bytes()
        return [record["how"] for record in records(tree.parent)], (tree / "b.o").read_bytes()

    how, first = build("first", 1)
    assert how == ["plain"]
    assert build("again", 1) == (["cache", "cache"], first)
    how, changed = build("changed", 2)
    assert how == ["plain"] and changed != first
