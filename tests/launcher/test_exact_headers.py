"""A precompiled header never changes the code, whatever a file does before it includes the headers."""

import random
import subprocess

import pytest
from launcher.launching import launcher, records
from synthetic_machines import write

from rocforge._sdk import find_sdks, probe_toolchain

pytestmark = pytest.mark.toolchain

LIBRARY = {
    "heavy.h": """#pragma once
#include <base.h>
#include <stddef.h>
#ifdef USE_DOUBLE
typedef double real;
#else
typedef float real;
#endif
struct Pair { char tag; real value; };
inline int chosen() { return pick(1.5f); }
inline int counted() { return __COUNTER__; }
#define HEAVY_VERSION 3
#undef FROM_THE_COMMAND
""",
    "base.h": "#ifndef BASE_H\n#define BASE_H\n#ifndef WIDTH\n#define WIDTH 4\n#endif\n"
    "inline int pick(double) { return WIDTH; }\n#endif\n",
    "other.h": "#pragma once\n#ifdef HEAVY_VERSION\nenum { OTHER = 1 };\n"
    "#else\nenum { OTHER = 2 };\n#endif\n",
    "packs.h": "#pragma once\n#pragma pack(2)\n",
    "harmless.h": "#pragma once\n#include <base.h>\nstruct Harmless {};\n",
}
OWN = {
    "config.h": "#ifndef CONFIG_H\n#define CONFIG_H\n#define USE_DOUBLE\n#endif\n",
    "outer.h": '#pragma once\n#include "config.h"\n',
    "overload.h": "#pragma once\ninline int pick(float) { return 77; }\n",
    "asks.h": "#pragma once\n#ifdef FROM_THE_COMMAND\n#define SEEN 1\n#endif\n",
}
OPENINGS = [
    *(f"#include <{name}>" for name in LIBRARY if name != "heavy.h"),
    *(f'#include "{name}"' for name in OWN),
    "#define USE_DOUBLE",
    "#undef USE_DOUBLE",
    "#undef WIDTH\n#define WIDTH 9",
    "#pragma pack(1)",
    '_Pragma("pack(push, 1)")',
    "#if __COUNTER__\n#endif",
]
ENDING = """
#include <heavy.h>
#include <other.h>
#ifndef SEEN
#define SEEN 0
#endif
extern const int facts[] = {sizeof(real), sizeof(Pair), OTHER, WIDTH, SEEN, __COUNTER__};
int first() { return chosen(); }
int second() { return counted(); }
"""


@pytest.fixture
def compare(tmp_path, toolchain):
    """Compiles each opening with the launcher and without it, and says how the launcher did each."""
    (sdk,) = find_sdks(toolchain.files)
    for folder, files in (("include", LIBRARY), ("project", OWN)):
        for name, text in files.items():
            write(tmp_path / folder, name, text)
    clang = [sdk.llvm / "bin/clang++", *probe_toolchain(toolchain, sdk).clang_flags, "-O1", "-w"]
    clang += ["-DFROM_THE_COMMAND", "-I", tmp_path / "include", "-c", "project/a.cpp", "-o"]
    start = launcher(tmp_path, "python3", precompile=[["heavy.h"]])

    def run(opening):
        write(tmp_path, "project/a.cpp", opening + ENDING)
        for command in ([*start, *clang, "ours.o"], [*clang, "plain.o"]):
            assert (result := toolchain.run(command, cwd=tmp_path)).ok, result.output
        assert subprocess.call(["cmp", "ours.o", "plain.o"], cwd=tmp_path) == 0, opening
        return records(tmp_path)[-1]["how"]

    return run


@pytest.mark.parametrize(
    ("opening", "how"),
    [
        ("", "precompiled"),
        ("#include <harmless.h>", "precompiled"),
        ('#include "outer.h"', "precompiled"),
        ("#undef WIDTH\n#define WIDTH 9", "precompiled"),
        ("#include <other.h>", "plain"),
        ("#include <packs.h>", "plain"),
        ("#pragma pack(1)", "plain"),
        ('#include "overload.h"', "plain"),
        ('#include "asks.h"', "plain"),
        ("#if __COUNTER__\n#endif", "plain"),
    ],
)
def test_the_header_is_used_only_where_it_means_the_same(compare, opening, how):
    assert compare(opening) == how


def test_generated_include_orders_give_the_plain_object(compare):
    chance = random.Random(1)
    used = [compare("\n".join(chance.sample(OPENINGS, chance.randint(1, 4)))) for _ in range(30)]
    assert {"precompiled", "plain"} == set(used)


def test_a_library_counts_as_one_wherever_the_compiler_finds_it(tmp_path, toolchain):
    """torch passes -I/usr/include, which clang ignores, so HIP's headers come from a later folder."""
    (sdk,) = find_sdks(toolchain.files)
    write(tmp_path, "view/hip/hip_runtime.h", "#pragma once\nstruct Hip;\n")
    write(tmp_path, "include/heavy.h", "#pragma once\nstruct Heavy;\n")
    write(tmp_path, "a.cpp", "#include <hip/hip_runtime.h>\n#include <heavy.h>\n")
    command = [*launcher(tmp_path, "python3", precompile=[["heavy.h"]]), sdk.llvm / "bin/clang++"]
    assert toolchain.run([*command, "-I/usr/include", "-Iview", "-Iinclude", "-c", "a.cpp"], cwd=tmp_path).ok
    assert records(tmp_path)[-1]["how"] == "precompiled"


def test_a_header_that_comes_after_own_code_does_not_keep_a_file_from_a_smaller_set(tmp_path, toolchain):
    (sdk,) = find_sdks(toolchain.files)
    for name, text in LIBRARY.items():
        write(tmp_path / "include", name, text)
    write(tmp_path, "a.cpp", "#define USE_DOUBLE\n#include <heavy.h>\nint own;\n#include <other.h>\n")
    start = launcher(tmp_path, "python3", precompile=[["heavy.h", "other.h"], ["heavy.h"]])
    assert toolchain.run([*start, sdk.llvm / "bin/clang++", "-Iinclude", "-c", "a.cpp"], cwd=tmp_path).ok
    assert records(tmp_path)[-1]["how"] == "precompiled"
    assert not any("other.h" in each.read_text() for each in tmp_path.glob("launcher/pch/*.h"))


@pytest.mark.parametrize("suffix", [".known", ".macros", ".skipped"])
def test_a_note_that_was_removed_for_room_is_made_again(compare, tmp_path, suffix):
    assert compare("") == "precompiled"
    (note,) = tmp_path.glob(f"launcher/pch/*{suffix}")
    note.unlink()
    assert compare("") == "precompiled" and note.exists()
