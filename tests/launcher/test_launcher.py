import os
import subprocess
import time

import pytest
from launcher.launching import launcher, made, records
from synthetic_machines import write
from synthetic_rocm import script

from rocforge._build.cmake import choose_canaries, slow_first
from rocforge._build.progress import Forecast, Meter, Progress
from rocforge._build.records import Record
from rocforge._compile import reads
from rocforge._sdk import find_sdks, probe_toolchain


def test_the_job_limit_holds_whatever_starts_the_compilers(tmp_path):
    compiler = script(tmp_path, "cc", "#!/bin/sh\necho + >> events; sleep 0.3; echo - >> events\n")
    command = [*launcher(tmp_path), compiler, "-c", "a.cpp"]
    assert [p.wait() for p in [subprocess.Popen(command, cwd=tmp_path) for _ in range(6)]] == [0] * 6
    events = (tmp_path / "events").read_text().split()
    assert max(events[:n].count("+") - events[:n].count("-") for n in range(len(events))) <= 2


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-O3 -g -c a.cpp", "-c a.cpp -O0 -w"),
        ("-O3 -c a.hip", "-c a.hip -O1 -Xarch_host -O0 -w -fno-unroll-loops"),
        ("-std=c++17 -std=gnu11 -c a.c", "-std=gnu11 -c a.c -O0 -w"),
        ("-O3 -c x/b.cpp", "-O3 -c x/b.cpp"),
        ("-O3 a.o -o a", "-O3 a.o -o a"),
    ],
)
def test_quick_lowers_the_optimisation_of_compiles_only(tmp_path, given, expected):
    compiler = script(tmp_path, "cc", '#!/bin/sh\necho "$@" > ran\n')
    subprocess.run([*launcher(tmp_path, quick=True), compiler, *given.split()], cwd=tmp_path, check=True)
    assert (tmp_path / "ran").read_text().partition(" -mllvm")[0].strip() == expected


def test_a_flag_that_the_runtime_cannot_serve_is_dropped(tmp_path):
    compiler = script(tmp_path, "cc", '#!/bin/sh\necho "$@"\n')
    command = [
        *launcher(tmp_path, dropped=["--offload-compress"]),
        compiler,
        "--offload-compress",
        "-c",
        "a.hip",
    ]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "-c a.hip\n"


def test_gpu_code_that_needs_inlining_gets_it_under_quick(tmp_path):
    text = '#!/bin/sh\ncase "$*" in *inline-threshold*) echo error >&2; exit 1;; esac\necho "$@"\n'
    command = [*launcher(tmp_path, quick=True), script(tmp_path, "cc", text), "-c", "a.hip"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("-c a.hip -O1 -Xarch_host -O0 -w\n", "")


@pytest.mark.toolchain
@pytest.mark.parametrize("ending", ["cpp", "hip"])
def test_a_precompiled_header_is_shared_and_follows_its_source(tmp_path, toolchain, ending):
    (sdk,) = find_sdks(toolchain.files)
    start = launcher(tmp_path, "python3", precompile=[["heavy.h"]])
    start += [sdk.llvm / "bin/clang++", *probe_toolchain(toolchain, sdk).clang_flags, "-isystem", tmp_path]
    start += ["--offload-arch=gfx1010"] * (ending == "hip")

    def compile_expecting(name, value):
        write(tmp_path, f"{name}.{ending}", f"#include <heavy.h>\nstatic_assert(VALUE == {value});\n")
        return toolchain.run(
            [*start, f"-DTORCH_EXTENSION_NAME={name}", "-c", f"{name}.{ending}"], cwd=tmp_path
        )

    write(tmp_path, "heavy.h", "#pragma once\nenum { VALUE = 1 };\n")
    assert compile_expecting("a", 1).ok and compile_expecting("b", 1).ok
    assert made(tmp_path, "heavy.h") == (2 if ending == "hip" else 1)
    os.utime(tmp_path / "heavy.h", (0, 10**9))
    assert compile_expecting("b", 1).ok and records(tmp_path)[-1]["how"] == "precompiled"
    write(tmp_path, "heavy.h", "#pragma once\nenum { VALUE = 2 };\n")
    os.utime(tmp_path / "heavy.h", (0, 10**9))
    assert compile_expecting("c", 2).ok
    assert "static assertion failed" in compile_expecting("d", 1).output


@pytest.mark.toolchain
def test_modules_share_a_precompiled_header_unless_their_own_folder_hides_it(tmp_path, toolchain):
    (sdk,) = find_sdks(toolchain.files)
    start = [*launcher(tmp_path, "python3", precompile=[["heavy.h"]]), sdk.llvm / "bin/clang++"]
    write(common := tmp_path / "with a space", "heavy.h", "#pragma once\nenum { VALUE = 1 };\n")

    def headers_after(module, value, own=""):
        source = write(tmp_path, f"{module}.cpp", f"#include <heavy.h>\nstatic_assert(VALUE == {value});\n")
        write(tmp_path / module, "csrc/heavy.h" if own else "csrc/other.o", own)
        result = toolchain.run([*start, "-Icsrc", "-I", common, "-c", source], cwd=tmp_path / module)
        assert result.ok, result.output
        return made(tmp_path, "heavy.h")

    assert headers_after("a", 1) == headers_after("b", 1) == 1
    assert headers_after("c", 2, "#pragma once\nenum { VALUE = 2 };\n") == 2
    assert headers_after("d", 3, "#pragma once\nenum { VALUE = 3 };\n") == 3
    assert {record["how"] for record in records(tmp_path)} == {"precompiled"}


@pytest.mark.toolchain
@pytest.mark.parametrize(("body", "how"), [("", "precompiled"), ("#pragma omp parallel\n{}", "plain")])
def test_the_openmp_pass_is_left_out_only_where_it_does_nothing(tmp_path, toolchain, body, how):
    """That pass removes an empty parallel region, which here is hidden in a header."""
    (sdk,) = find_sdks(toolchain.files)
    write(tmp_path, "heavy.h", f"#pragma once\ninline void work() {{\n{body}\n}}\n")
    write(tmp_path, "a.cpp", "#include <heavy.h>\nvoid call() { work(); }\n")
    command = [sdk.llvm / "bin/clang++", "-O2", "-fopenmp", "-I", tmp_path, "-c", "a.cpp", "-o"]
    start = launcher(tmp_path, "python3", precompile=[["heavy.h"]])
    assert toolchain.run([*start, *command, "ours.o"], cwd=tmp_path).ok
    assert toolchain.run([*command, "plain.o"], cwd=tmp_path).ok
    assert (tmp_path / "ours.o").read_bytes() == (tmp_path / "plain.o").read_bytes()
    assert records(tmp_path)[-1]["how"] == how


def test_canaries_are_the_fragile_files_and_one_of_each_kind():
    objects = [
        "CXX a.dir/1.cpp.o",
        "CXX a.dir/2.cpp.o",
        "C a.dir/3.c.o",
        "CXX b.dir/4.cpp.o",
        "CXX b.dir/5.cpp.o",
    ]
    pending = [f"Building {each.replace(' ', ' object ')}" for each in objects] + ["Linking CXX library a.so"]
    assert choose_canaries(pending, ["*/5.cpp.o"]) == ["b.dir/5.cpp.o", "a.dir/1.cpp.o", "a.dir/3.c.o"]


def test_slow_files_come_first_for_ninja():
    statements = [
        "build a.dir/a.cpp.o: CXX a.cpp\n  FLAGS = -O2\n\n",
        "build a.dir/x_generated_Sort.hip.o | other: CUSTOM\n  COMMAND = build it\n\n",
        "build all: phony a.dir/a.cpp.o\ndefault all\n",
    ]
    ordered = slow_first("".join(["include rules.ninja\n", *statements]), ["Sort*.hip"])
    assert ordered == "".join(["include rules.ninja\n", statements[1], statements[0], statements[2]])


@pytest.mark.parametrize(
    ("host", "hip", "last", "seconds"),
    [
        ("plain", "plain", "CXX object z.cpp", 2),
        ("plain", "plain", "CXX object Slow.cpp", 14),
        ("plain", "plain", "HIP object x_generated_Slow.hip", 24),
        ("plain", "plain", "C object z.c", 0.2),
        ("plain", "plain", "HIPCC object x_generated_z.hip", 5),
        ("cache", "plain", "HIPCC object x_generated_z.hip", 5),
        ("cache", "cache", "HIPCC object x_generated_z.hip", 0),
    ],
)
def test_the_time_left_goes_by_the_kind_of_file_and_by_the_cache(monkeypatch, host, hip, last, seconds):
    """On two cores, and with a quarter of a second for the launcher."""
    news, seen = [Record("canary.hip", "hip", hip, 0, [(0, 0, 10)])], []
    pending = [*(f"Building CXX object {n}.cpp.o" for n in range(10)), f"Building {last}.o"]
    forecast = Forecast(pending, ["Slow.*"], 2, lambda: [news.pop() for _ in news[:]])
    monkeypatch.setattr("time.monotonic", lambda: 0)
    meter = Meter(Progress(package="p", step="compile"), seen.append, forecast)
    monkeypatch.setattr("time.monotonic", lambda: 100)
    for number, description in enumerate(pending[:-1], 1):
        news.append(Record(f"{number}.cpp", "host", host, 0, [(0, 0, 0.01 if host == "cache" else 4)]))
        meter(f"[{number}/11] {description}")
    assert seen[-1].seconds_left == pytest.approx(seconds + 0.125)


@pytest.mark.parametrize(("ours", "changed"), [(True, False), (False, True)])
def test_a_hard_link_to_a_header_of_our_own_root_changes_nothing(tmp_path, ours, changed):
    header, folder = write(tmp_path, "root/a.h", "1"), tmp_path / "home/build/launcher"
    write(folder, "headers.json", "[]")
    (folder / "reads").mkdir()
    time.sleep(0.05)
    output = reads.Output(str(folder), ["cc", "-c", "-o", str(write(folder.parent, "a.o", ""))], keep=False)
    time.sleep(0.05)
    os.link(header, tmp_path / "linked")
    output.save([str(header)])

    def swept():
        folders = [f"{header.parent}/"] * ours
        reads.sweep(str(folder), str(tmp_path / "home"), str(tmp_path / "answer"), *folders)
        return not os.path.exists(output.path)

    assert swept() == changed
    header.write_text("2")
    assert swept()
