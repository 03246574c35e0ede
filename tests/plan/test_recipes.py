"""The recipes that come with rocforge, as far as a plan shows them."""

import runpy
from pathlib import Path

import pytest
from synthetic_machines import write

import rocforge
from rocforge._probes import PROBES
from rocforge._recipes.library import shipped_recipes

DOCS = Path(__file__).parents[2] / "docs"


def plan(packages, gpus="gfx1010", **options):
    return rocforge.plan(packages, gpus=gpus, env="debian", **options)


def refusal(shown):
    return next((check for check in shown.blockers if check.id == "recipe-refusal"), None)


def settings(shown):
    return {each.name: each.value for each in shown.packages[-1].settings}


def test_the_table_of_packages_is_current():
    page = runpy.run_path(str(DOCS / "make_packages.py"))["page"]()
    assert (DOCS / "packages.md").read_text("utf-8") == page, "run python docs/make_packages.py"


def test_nothing_is_called_emulated_without_a_probe():
    assert all(recipe.probes for recipe in shipped_recipes() for built in recipe.built if built.emulated)


def test_a_plan_says_which_recipes_have_never_been_built():
    recipes = [each for each in shipped_recipes() if each.probes]
    shown = {each.name: each for each in plan([each.name for each in recipes]).packages}
    for recipe in recipes:
        assert ("has not been built" in shown[recipe.name].evidence) == (not recipe.built), recipe.name


def test_llama_cpp_needs_no_torch_and_nor_does_its_probe():
    assert [each.name for each in plan("llama-cpp-python").packages] == ["llama-cpp-python"]
    assert not PROBES["llama-cpp-python"].torch


def test_flash_attn_takes_the_back_end_that_the_gpu_has():
    switch = "FLASH_ATTENTION_TRITON_AMD_ENABLE"
    radeon, instinct = plan("flash-attn"), plan("flash-attn", "gfx90a")
    assert settings(radeon)[switch] == "TRUE" and switch not in settings(instinct)
    assert not refusal(radeon) and not refusal(instinct)
    assert "Triton 3.2.0 for flash-attn" in str(radeon.setup) and "for flash-attn" not in str(instinct.setup)
    assert "sdpa" in refusal(plan("flash-attn", "gfx803")).fix


def test_a_build_counts_only_for_its_own_variant(tmp_path):
    def known(*arguments, **options):
        return "is known to build" in plan(*arguments, **options).packages[-1].evidence

    assert known("flash-attn") and not known("flash-attn", "MI210")
    assert known("torch-scatter") and not known(["torch==2.9.1", "torch-scatter"])
    patch = write(tmp_path, "my.patch", "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n")
    assert not known("torch-scatter", patches=[patch])


def test_pyg_lib_is_refused_with_the_ways_out_unless_it_is_ported(tmp_path):
    assert "rocforge build pyg" in refusal(plan("pyg-lib")).fix
    write(tmp_path, "pyg_lib/__init__.py"), write(tmp_path, "pyg_lib/csrc/a.cu"), write(tmp_path, "setup.py")
    write(tmp_path, "CMakeLists.txt", "enable_language(CUDA)")
    assert refusal(plan(tmp_path))
    write(tmp_path, "CMakeLists.txt", "enable_language(HIP)")
    assert not refusal(plan(tmp_path))


@pytest.mark.parametrize(("torch", "edited"), [("2.13.0", False), ("2.14.0", True)])
def test_an_extension_gets_the_cpp_standard_of_its_torch(torch, edited):
    steps = plan([f"torch=={torch}", "causal-conv1d"]).packages[-1].steps
    assert ("C++20" in " ".join(steps)) == edited
