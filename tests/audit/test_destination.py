"""Will it load there? The machines are synthetic trees, recorded by the real `doctor --save`."""

import json

import pytest
from audit.binaries import ids, library, wheel
from synthetic_machines import rx_5700_xt, write
from synthetic_rocm import rocm

import rocforge
from rocforge._audit import true_platform
from rocforge._files import write_json

NEEDED = ["libc.so.6", "libstdc++.so.6", "libamdhip64.so.6"]


@pytest.fixture
def record(tmp_path):
    """An RX 5700 XT with glibc 2.35, GCC 12's library, Python 3.12 and ROCm 6.4."""
    root = tmp_path / "root"
    rx_5700_xt(root)
    write(root, "usr/lib64/libstdc++.so.6", "\0GLIBCXX_3.4.9\0GLIBCXX_3.4.30\0CXXABI_1.3.13\0")
    write(root, "usr/bin/python3.12")
    (root / "usr/bin/python3").symlink_to("python3.12")
    write(rocm(root / "opt/rocm"), "lib/libamdhip64.so.6")
    write_json(tmp_path / "machine.json", rocforge.doctor(root=root).machine)
    return tmp_path / "machine.json"


@pytest.mark.parametrize(
    ("target", "changes", "tag", "expected"),
    [
        ("gfx1010", {"versions": ["GLIBC_2.35", "GLIBCXX_3.4.30"]}, "cp312-cp312-linux_x86_64", []),
        ("gfx1010", {}, "cp39-abi3-manylinux_2_28_x86_64", []),
        ("gfx1030", {}, "py3-none-linux_x86_64", ["no-code-for-gpu"]),
        ("gfx1010", {"versions": ["GLIBC_2.38"]}, "py3-none-linux_x86_64", ["glibc-too-new"]),
        ("gfx1010", {}, "py3-none-manylinux_2_39_x86_64", ["glibc-too-new"]),
        ("gfx1010", {"versions": ["GLIBCXX_3.4.32"]}, "py3-none-linux_x86_64", ["libstdcxx-too-new"]),
        ("gfx1010", {"versions": ["CXXABI_1.3.15"]}, "py3-none-linux_x86_64", ["libstdcxx-too-new"]),
        ("gfx1010", {}, "cp311-cp311-linux_x86_64", ["wrong-python"]),
        ("gfx1010", {}, "cp313-abi3-linux_x86_64", ["wrong-python"]),
        ("gfx1010", {"machine": 183}, "py3-none-linux_aarch64", ["wrong-cpu"]),
        ("gfx1010", {"needed": ["libamdhip64.so.7"]}, "py3-none-linux_x86_64", ["wrong-rocm"]),
        ("gfx1010", {"needed": ["libonnx.so.1", "libc10.so"]}, "py3-none-linux_x86_64", ["missing-library"]),
    ],
)
def test_each_obstacle_is_named(tmp_path, record, target, changes, tag, expected):
    path = wheel(tmp_path, {"demo/x.so": library(target, **{"needed": NEEDED} | changes)}, tag)
    result = rocforge.audit(path, machine=record)
    assert ids(result) == expected and result.ok == (not expected)


def test_a_gpu_alone_is_judged_on_its_code_and_a_machine_on_everything(tmp_path, record, cli):
    path = wheel(tmp_path, {"demo/x.so": library("gfx1010", versions=["GLIBC_2.38"])})
    assert cli("audit", path, "--gpu", "gfx1010").returncode == 0
    done = cli("audit", path, "--for", record, "--json")
    assert done.returncode == 1 and "has 2.35" in json.loads(done.stdout)["problems"][0]["summary"]


def test_a_record_without_the_software_opens_and_says_what_was_not_judged(tmp_path, record):
    fields = json.loads(record.read_text())
    later = ("glibcxx", "cxxabi", "python", "hip", "rocblas", "libraries")
    record.write_text(json.dumps({name: value for name, value in fields.items() if name not in later}))
    result = rocforge.audit(wheel(tmp_path, {"x.so": library("gfx1010", needed=NEEDED)}), machine=record)
    assert result.ok and ids(result) == ["not-recorded"] and "Python" in result.problems[0].summary


@pytest.mark.parametrize(
    ("targets", "expected", "code"),
    [
        (["gfx1399"], "no-code-for-gpu", 1),
        (["gfx1010", "gfx1399"], "no-code-for-gpu", 1),
        (["gfx1010", None], "unknown-gpu", 1),
        ([], "no-gpu", 0),
    ],
)
def test_a_gpu_that_was_not_judged_is_never_ok(tmp_path, record, cli, targets, expected, code):
    cards = [{"target": target, "name": "new card"} for target in targets]
    record.write_text(json.dumps(json.loads(record.read_text()) | {"gpus": cards}))
    done = cli("audit", wheel(tmp_path, {"x.so": library("gfx1010", needed=NEEDED)}), "--for", record)
    assert done.returncode == code and f"[{expected}]" in done.stdout
    assert "ok: Nothing" not in done.stdout and "not-recorded" not in done.stdout
    assert ("That machine has no AMD GPU" in done.stdout) == (not targets)


@pytest.mark.parametrize(
    ("required", "ok"),
    [(">=3.13", False), ("<3.12", False), (">=3.12.4", True), ("==3.12.*", True), ("3", True)],
)
def test_requires_python_is_heeded(tmp_path, record, required, ok):
    metadata = f"Metadata-Version: 2.1\r\nName: demo\r\nrequires-python: {required}\r\n\r\nCaf\xe9".encode(
        "latin-1"
    )
    path = wheel(tmp_path, {"demo-1.0.dist-info/METADATA": metadata}, "py3-none-any")
    assert ids(rocforge.audit(path, machine=record)) == ([] if ok else ["wrong-python"])


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"format": 2}', "\0"])
def test_a_bad_record_is_bad_input(tmp_path, text):
    with pytest.raises(rocforge.InputError, match=r"machine\.json"):
        rocforge.audit(wheel(tmp_path, {}), machine=write(tmp_path, "machine.json", text))


@pytest.mark.parametrize(
    ("needed", "versions", "expected"),
    [
        ([*NEEDED, "libtorch_cpu.so"], ["GLIBC_2.14", "hip_4.2"], "manylinux_2_24_x86_64"),
        (NEEDED, ["GLIBC_2.14", "GLIBCXX_3.4.26"], "manylinux_2_31_x86_64"),
        (NEEDED, ["GLIBC_2.14", "GCC_12.0.0"], "manylinux_2_35_x86_64"),
        (NEEDED, ["GLIBCXX_3.4.32"], "linux_x86_64"),
        ([*NEEDED, "libomp.so.5"], ["GLIBC_2.14"], "linux_x86_64"),
    ],
)
def test_a_manylinux_tag_needs_the_whole_policy_and_must_install_here(tmp_path, needed, versions, expected):
    path = wheel(tmp_path, {"x.so": library("gfx1010", needed=needed, versions=versions)})
    assert true_platform(rocforge.audit(path), "2.36") == expected
