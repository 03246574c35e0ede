"""Stale variables of the user's, under `run` and `verify` and after `install`."""

import ast
import subprocess
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from rocforge._gpus import choose_route
from rocforge._install import startup
from rocforge._repairs import Repairs
from rocforge._runtime import _with_repairs
from rocforge._stack import Stack
from rocforge._stack.running import stack_variables

ALL = "HSA_OVERRIDE_GFX_VERSION"
FIRST, SECOND, KEEP = f"{ALL}_1", f"{ALL}_2", {"ROCFORGE_KEEP_OVERRIDE": "1"}
# What was built for, the cards, the user's variables, the program's, and whether the user is told.
CASES = [
    ("gfx1010", "gfx1010", {ALL: "10.3.0"}, {}, True),
    ("gfx1010", "gfx1010", {FIRST: "10.3.0"}, {}, True),
    ("gfx1010", "", {ALL: "10.3.0"}, {}, True),
    ("gfx1010 gfx1030", "gfx1010", {ALL: "10.3.0"}, {}, True),
    ("gfx1032", "gfx1032", {ALL: "10.3.2"}, {ALL: "10.3.0"}, True),
    ("gfx1032", "gfx1032", {ALL: ""}, {ALL: "10.3.0"}, True),
    ("gfx1032", "gfx1032", {ALL: "10.3.0"}, {ALL: "10.3.0"}, False),
    ("gfx1010 gfx1032", "gfx1010 gfx1032", {ALL: "10.3.0"}, {SECOND: "10.3.0"}, True),
    ("gfx1010 gfx1032", "gfx1010 gfx1032", {SECOND: "10.3.0"}, {SECOND: "10.3.0"}, False),
    ("gfx1100", "gfx1103", {ALL: "11.0.0"}, {ALL: "11.0.0"}, False),
    ("gfx1010", "gfx1010", {ALL: "10.3.0"} | KEEP, {ALL: "10.3.0"}, False),
    ("gfx1010 gfx1032", "gfx1010 gfx1032", {ALL: "9.0.0"} | KEEP, {ALL: "9.0.0"}, False),
    ("gfx1032", "gfx1032", KEEP, {ALL: "10.3.0"}, False),
]


def overrides(variables):
    return {name: value for name, value in variables.items() if name.startswith(ALL)}


def stack_for(gpus):
    route = choose_route(gpus.split(), {"gfx1010", "gfx1030", "gfx1100"})
    return Stack(name="s", env="host", python=sys.executable, rocm="/absent 6.4", route=route)


@pytest.mark.parametrize(("gpus", "cards", "mine", "expected", "told"), CASES)
def test_a_stacks_program_gets_the_override_that_fits(caplog, gpus, cards, mine, expected, told):
    found = stack_variables(stack_for(gpus), mine, cards=list(enumerate(cards.split(), 1)))
    assert overrides(found) == expected
    assert ["ROCFORGE_KEEP_OVERRIDE=1" in line for line in caplog.messages] == [True] * told


def test_so_does_that_of_a_portable_stack():
    stack = replace(stack_for("gfx1010 gfx1030"), rocm="portable 6.4")
    assert not overrides(stack_variables(stack, {ALL: "10.3.0"}, cards=[(1, "gfx1010")]))


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The variables of a Python that was installed into, and the lines that it prints when it starts."""

    def start(gpus, cards, mine, repairs):
        monkeypatch.setattr(startup, "present_cards", lambda: list(enumerate(cards.split(), 1)))
        monkeypatch.setattr(startup, "_repairs", lambda *_, **__: repairs)
        target = SimpleNamespace(site=tmp_path, prefix=tmp_path, packages={})
        startup.stage_startup(
            SimpleNamespace(staged=lambda path: path), target, stack_for(gpus), [], portable=False
        )
        code = "import os, site, sys; site.addsitedir(sys.argv[1]); print(ascii(dict(os.environ)))"
        done = subprocess.run(
            [sys.executable, "-IS", "-c", code, tmp_path], env=mine, capture_output=True, text=True
        )
        return ast.literal_eval(done.stdout), done.stderr.splitlines()

    return start


@pytest.mark.parametrize(("gpus", "cards", "mine", "expected", "told"), CASES)
def test_so_does_a_python_that_was_installed_into(installed, gpus, cards, mine, expected, told):
    found, lines = installed(gpus, cards, mine, Repairs())
    assert overrides(found) == expected
    assert ["ROCFORGE_KEEP_OVERRIDE=1" in line for line in lines] == [True] * told


def test_the_users_variables_undo_no_repair_there_either(installed):
    ours = {
        "ROCBLAS_TENSILE_LIBPATH": "/ours",
        "A_APPEND": "-ours",
        "MIOPEN_CUSTOM_CACHE_DIR": "~/rocforge-1",
    }
    repairs = Repairs(settings=ours | {"MIOPEN_LOG_LEVEL": "3"})
    mine = dict.fromkeys(repairs.settings, "mine")
    found, (line,) = installed("gfx803", "gfx803", mine, repairs)
    assert [found[name] for name in mine] == ["/ours", "-ours mine", "mine/rocforge-1", "mine"]
    assert _with_repairs(mine, repairs).items() <= found.items() and "=mine is not used" in line
    assert installed("gfx803", "gfx803", found, repairs) == (found, [])
