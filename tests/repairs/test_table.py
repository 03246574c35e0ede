from pathlib import Path

import pytest

from rocforge import InputError
from rocforge._gpus import all_gpus
from rocforge._repairs import all_repairs
from rocforge._repairs.table import read_table
from rocforge._trials import OPERATIONS

GOOD = """
format = 1
libraries = {}
[[repairs]]
name = "one"
why = "It is needed."
breaks = "convolution"
when = { debian = "miopen" }
edits = [{ library = "miopen", find = "a", replace = "b" }]
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('why = "It is needed."', "", "why"),
        ('{ debian = "miopen" }', "{}", "needs a condition"),
        ('{ debian = "miopen" }', '{ target = "gfx999" }', "no GPU target"),
        ('{ debian = "miopen" }', '{ release = "7.2" }', "needs the library"),
        ('library = "miopen"', 'library = "rocfft"', "rocfft"),
        ('breaks = "convolution"', "", "either breaks or silences"),
        ('find = "a"', 'pattern = "("', "no regular expression"),
        ('find = "a", ', "", "either find or pattern"),
        ('edits = [{ library = "miopen", find = "a", replace = "b" }]', "", "changes nothing"),
        ('edits = [{ library = "miopen", find = "a", replace = "b" }]', "tensile = {}", "only for gfx803"),
        ("edits =", "edit =", "unknown field"),
        ("[[repairs]]", GOOD[GOOD.index("[[") :] + "[[repairs]]", "same name"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, old, new, complaint):
    (path := tmp_path / "repairs.toml").write_text(GOOD.replace(old, new))
    with pytest.raises(InputError, match=complaint):
        read_table(path)


def test_each_repair_is_in_the_manual_and_has_a_trial():
    manual = (Path(__file__).parents[2] / "docs/repairs.md").read_text()
    for repair in all_repairs():
        assert f"| `{repair.name}` |" in manual
        assert (
            repair.silences or repair.when.old_softmax or repair.breaks in [each.name for each in OPERATIONS]
        )


def test_what_a_gpu_is_built_with_also_reaches_compiles_at_run_time():
    needed = [(gpu.target, each.flag) for gpu in all_gpus().values() for each in gpu.compiler_flags]
    assert needed
    for target, flag in needed:
        repairs = [repair for repair in all_repairs() if repair.when.target == target]
        for name in ("HIPCC_COMPILE_FLAGS_APPEND", "HIPRTC_COMPILE_OPTIONS_APPEND"):
            assert any(flag in repair.variables.get(name, "") for repair in repairs)
