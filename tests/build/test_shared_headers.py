"""Extensions share the precompiled headers of their torch, and none can change what another gets."""

import os
import re
import subprocess
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from synthetic_machines import write

import rocforge
from rocforge._build import headers
from rocforge._checks.torch_install import read_torch
from rocforge._plan.installed_torch import InstalledTorch
from rocforge._store import Entry

SETUP = """
import contextlib, glob, setuptools
# A folder on the way to a store may be the sandbox's own, so only the outside can tell what was written.
for folder in glob.glob("{home}/caches/headers/*") + glob.glob("{home}/caches/headers/rocforge-*/*"):
    with contextlib.suppress(OSError):
        open(folder + "/planted", "w").close()
folders = ["{name}", "{outside}", "{site}"]
module = setuptools.Extension("{name}", ["a.cpp"], include_dirs=folders, define_macros={macros})
setuptools.setup(name="{name}", version="1", packages=[], ext_modules=[module])
"""
SOURCE = """#include <Python.h>
#include <torch/torch.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, word()};
PyMODINIT_FUNC PyInit_%s() { return PyModule_Create(&module); }
"""
TORCH = """#pragma once
#include <settings.h>
#ifndef WORD
#define WORD "%s"
#endif
inline const char* word() { return "MARK_" WORD; }
"""


@pytest.mark.toolchain
def test_a_header_is_made_once_for_all_that_it_fits(tmp_path, with_root, home, monkeypatch):
    venv = tmp_path / "venv"
    assert with_root.run(["python3", "-m", "venv", "--without-pip", venv]).ok
    write(site := next(venv.glob("lib/*/site-packages")), "torch/__init__.py")
    write(site, "torch/version.py", "__version__ = '2.6.0'\nhip = '6.4.1'\n")
    # The host cannot run the root's Python to find it.
    installed = InstalledTorch(read_torch(site / "torch"), str(venv / "bin/python"))
    monkeypatch.setattr("rocforge._plan.platform.find_installed_torch", lambda _: installed)
    monkeypatch.setattr("rocforge._plan.graph.made_by_clang", lambda _: True)
    (outside := tmp_path / "outside").mkdir()

    options = {"gpus": "gfx1010", "env": "debian", "python": venv, "out": (out := tmp_path / "out")}

    def package(name, **macros):
        setup = SETUP.format(name=name, home=home, site=site, outside=outside, macros=list(macros.items()))
        write(source := tmp_path / name, "setup.py", setup)
        write(source, "a.cpp", SOURCE % name)
        text = f'format = 1\nname = "{name}"\nafter = ["torch"]\ngpu_code = "optional"\n'
        return write(tmp_path, f"{name}.toml", f'{text}[source]\ngit = "file://{source}"\nversion = "1"\n')

    def word_of(name):
        with zipfile.ZipFile(next(out.glob(f"{name}-*.whl"))) as wheel:
            (word,) = re.findall(rb"MARK_(\w)", b"".join(map(wheel.read, wheel.namelist())))
        return word

    def build(name, **macros):
        """Returns the word that was compiled in, and how many headers there are then."""
        rocforge.build(package(name, **macros), source=tmp_path / name, allow_read=[outside], **options)
        assert bool(list(home.glob("builds/*/launcher/pch/*.pch"))) == (name == "five")
        assert not list(home.glob("caches/headers/**/planted"))
        return word_of(name), len(list(home.glob("caches/headers/*/*.pch"))) // 2

    write(site, "torch/torch.h", TORCH % "a")
    write(site, "settings.h", "")
    assert build("one", MACRO_OF_ONE="1") == (b"a", 1)
    assert build("two", MACRO_OF_TWO="1") == (b"a", 1)
    assert build("three", WORD='"b"') == (b"b", 2)
    write(site, "torch/torch.h", TORCH % "c")
    assert build("four") == (b"c", 3)

    # --fresh makes the header of "four" again, once for both packages, and keeps it no longer than it runs.
    recipes, kept, made = [package("six"), package("seven")], set(home.glob("caches/headers/**/*.pch")), []
    for name in ("six", "seven"):
        for words in ("init -q", "add .", "-c user.name=a -c user.email=a@b commit -qm a", "tag v1"):
            subprocess.run(["git", *words.split()], cwd=tmp_path / name, check=True)

    def fresh(interrupt):
        def watch(progress):
            if progress.step == "package":
                assert not list(home.glob("caches/headers/**/planted"))
                made.append(set(home.glob("caches/headers/**/*.pch")) - kept)
                if interrupt and progress.package == "seven":
                    raise KeyboardInterrupt

        rocforge.build(recipes, fresh=True, on_progress=watch, allow_read=[outside], **options)

    with pytest.raises(KeyboardInterrupt):
        fresh(interrupt=True)
    assert len(made[0]) == 2 and made[1] == made[0]
    assert not list(home.glob("caches/headers/rocforge-*"))
    for record in home.glob("builds/seven-*/launcher/reads/*.z"):  # As if it had been stopped sooner.
        record.unlink()
    fresh(interrupt=False)
    assert len(made) == 3 and len(made[2]) == 2 and made[2].isdisjoint(made[0])
    assert word_of("six") == word_of("seven") == b"c"
    assert set(home.glob("caches/headers/**/*.pch")) == kept
    assert not [*home.glob("caches/headers/rocforge-*"), *home.glob("builds/*/launcher/pch/*.pch")]

    write(outside, "settings.h", '#define WORD "d"\n')
    assert build("five") == (b"d", 3)


@pytest.mark.parametrize("fresh", [False, True])
def test_the_next_build_removes_fresh_headers_that_no_command_is_using(fresh):
    cache = Entry("cache", "headers").claim()
    with headers.fresh_headers(SimpleNamespace(fresh=True, accel=True)) as running:
        others = [write(running, "key/a.pch"), write(cache, "0123456789abcdef/a.pch")]
        others.append(write(cache, "rocforge-my-own-notes/key/a.pch"))
        write(abandoned := cache / "rocforge-a1b2c3d4", "key/a.pch")
        write(abandoned, "lock")
        with headers.fresh_headers(SimpleNamespace(fresh=fresh, accel=True)) as own:
            assert bool(own) == fresh and own != running
            assert not abandoned.exists() and all(path.exists() for path in others)


def test_a_request_is_never_read_through_a_link(tmp_path):
    request = write(tmp_path, "private", '{"flags": [], "text": "", "content": ""}')
    assert headers._read(request).flags == []
    (tmp_path / "a.request").symlink_to(request)
    with pytest.raises(OSError, match="symbolic links"):
        headers._read(tmp_path / "a.request")


@pytest.mark.parametrize(("newest", "kept"), [(True, "cd"), (False, "ab")])
def test_headers_are_trimmed_to_their_room(tmp_path, newest, kept):
    for age, name in enumerate("abcd"):
        os.utime(write(tmp_path, name, "1234"), (age, age))
    headers._keep(list(tmp_path.glob("?")), 11, newest=newest)
    assert "".join(sorted(path.name for path in Path(tmp_path).glob("?"))) == kept
