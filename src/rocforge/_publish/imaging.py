"""A Containerfile and its context, for an image in which a stack is ready to use."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocforge import _home, _store
from rocforge._env import Env
from rocforge._env.container import check_image
from rocforge._errors import InputError
from rocforge._files import decode_text, remove_tree
from rocforge._publish.seal import put_in_place, require_ours
from rocforge._python import pip_command
from rocforge._repairs import Repairs
from rocforge._secrets import add_address, redact
from rocforge._stack import Stack, find_stack
from rocforge._stack.rebuilds import warn_of_rebuilds
from rocforge._stack.running import enter, stack_repairs
from rocforge._triton import TRITON, triton_variables
from rocforge._venv import Venv
from rocforge._wheels.installed import pack_installed
from rocforge._wheels.metadata import wheel_modules

logger = logging.getLogger(__name__)

_HOME = "/opt/rocforge"
_EMPTIED = ("dev", "proc", "sys", "run", "tmp", "var/cache/apt", "var/lib/apt/lists", "var/log")


class ImageContext(msgspec.Struct, frozen=True, kw_only=True):
    """``path`` is the folder to give to a builder, and ``base`` the image that it starts from."""

    path: Path
    stack: str
    base: str


def image(out: str | Path = "image", *, name: str | None = None, base: str | None = None) -> ImageContext:
    """Write a Containerfile and its context into ``out``. A builder then fetches nothing but ``base``."""
    stack, folder = find_stack(name), Path(out).expanduser().resolve()
    env = enter(stack)
    if stack.portable:
        raise InputError(
            f"The stack {stack.name} has portable wheels, so it needs no image of rocforge's.",
            "In a Containerfile of your own, install them with the pip line on their index's page.",
        )
    start = _base(env, stack, base)
    require_ours(folder)
    repairs = stack_repairs(stack)
    if warning := stack.quick_warning():
        logger.warning("%s", warning)
    warn_of_rebuilds(stack, stack.members)
    # The env may not see `out`, so pip works in the stack's folder.
    wheels = stack.folder / "image-wheels"
    with _store.Entry("stack", stack.name).hold(), _store.scratch_folder(folder.parent) as scratch:
        staging = scratch / "new"
        try:
            _gather_wheels(stack, env, wheels)
            shutil.copytree(wheels, staging / "wheels", copy_function=_link)
            if env.own_root and not base:
                _copy_root(env.own_root, staging / "root")
            if tool := _tool(stack):
                # conda's records name the mirror that each package came from, with its login.
                private = shutil.ignore_patterns("conda-meta")
                shutil.copytree(tool, staging / "python", symlinks=True, ignore=private, copy_function=_link)
            _copy_view(stack.folder / "rocm", staging / "rocm")
            if repairs.folder:
                shutil.copytree(repairs.folder, staging / "repairs", symlinks=True, copy_function=_link)
            lines = _instructions(stack, start, repairs, sorted(path.name for path in wheels.glob("*.whl")))
            (staging / "Containerfile").write_text("".join(f"{line}\n" for line in lines), "utf-8")
            put_in_place(staging, folder, scratch)
        finally:
            remove_tree(wheels)
    return ImageContext(path=folder, stack=stack.name, base=start)


def _base(env: Env, stack: Stack, asked: str | None) -> str:
    if asked:
        return check_image(asked)
    if env.base_image:
        return env.base_image
    if stack.outside:
        raise InputError(
            f"The stack {stack.name} uses the torch in {stack.outside}, which the image would lack.",
            "Give --base an image that has that torch at the same path, or build torch into a stack.",
        )
    if env.own_root:
        return "scratch"
    raise InputError(
        f"The stack {stack.name} was built on the host, which cannot be copied into an image.",
        f"Give --base an image that has the same ROCm ({stack.rocm}) and Python ({stack.python}).",
    )


def _tool(stack: Stack) -> Path | None:
    """The prefix of a Python that rocforge fetched. It works only at that path."""
    python = Path(stack.python)
    return python.parents[1] if python.is_relative_to(_home.folder("tool", "")) else None


def _gather_wheels(stack: Stack, env: Env, wheels: Path) -> None:
    """The stack's own, the very versions that pip has put beside them, and ninja."""
    venv, pins = Venv(env, stack.folder / "venv", logger.debug), {"ninja": "ninja"}
    remove_tree(wheels)
    wheels.mkdir()
    for info in venv.site.glob("*.dist-info"):
        package, _, version = info.stem.partition("-")
        if not (origin := info / "direct_url.json").exists():
            if package != "pip":
                pins[package.lower()] = f"{package}=={version}"
        elif json.loads(origin.read_bytes()).get("dir_info", {}).get("editable"):
            logger.warning(
                "%s is left out, since it is editable. Install it without -e to include it.", package
            )
        else:
            pack_installed(info, venv.folder, wheels)
    logger.info("Collecting wheels: %s", ", ".join(sorted(pins)))
    fetch = pip_command(venv.python, "wheel", "--no-deps", f"--wheel-dir={wheels}")
    env.run([*fetch, *pins.values()]).check("Collecting wheels", "Check the network and pip's settings.")
    for member in stack.members.values():
        _link(str(stack.wheel(member)), str(wheels / member.file))


def _link(original: str, copy: str) -> None:
    try:
        os.link(original, copy)
    except OSError:
        shutil.copy2(original, copy)


def _copy_root(root: Path, copy: Path) -> None:
    def left_out(parent: str, names: list[str]) -> list[str]:
        inside = os.path.relpath(parent, root)
        if inside.startswith("etc/apt"):  # The logins and proxies of this machine's mirror.
            return [name for name in names if _is_private(Path(parent, name))]
        return names if inside in _EMPTIED else []

    shutil.copytree(root, copy, symlinks=True, ignore=left_out, copy_function=_link)


def _is_private(path: Path) -> bool:
    text = decode_text(path.read_bytes()) if path.is_file() else ""
    add_address(text)
    return redact(text) != text or bool(re.search(r"(?i)proxy|password", text))


def _copy_view(view: Path, copy: Path) -> None:
    shutil.copytree(view, copy, symlinks=True)
    for parent, _, names in os.walk(copy):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.write_bytes(path.read_bytes().replace(bytes(view), f"{_HOME}/rocm".encode()))


def _instructions(stack: Stack, base: str, repairs: Repairs, wheels: list[str]) -> Iterator[str]:
    def run(*argv: str, mount: str = "") -> str:
        return f"RUN {mount}{json.dumps(argv)}"

    python = f"{_HOME}/venv/bin/python"
    yield f"# Written by `rocforge image`. The stack {stack.name}, for {', '.join(stack.route.targets)}."
    yield f"FROM {base}"
    if base == "scratch":
        yield "COPY root/ /"
        yield "ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin"
    if tool := _tool(stack):
        yield f"COPY {json.dumps(['python/', f'{tool}/'])}"
    yield f"COPY rocm/ {_HOME}/rocm/"
    if repairs.folder:
        yield f"COPY repairs/ {_HOME}/repairs/"
    yield run(stack.python, "-m", "venv", f"{_HOME}/venv")
    install = [python, "-m", "pip", "install", "--no-index", "--no-deps", "--no-cache-dir"]
    mount = "--mount=type=bind,source=wheels,target=/mnt "
    yield run(*install, *(f"/mnt/{name}" for name in wheels), mount=mount)
    # Later installs must not replace these. The last path is where the base's own torch lies, if any.
    settle = "import site, sys; print(*sys.argv[2:], sep='\\n', file=open(sys.argv[1], 'w')); "
    settle += f"print({stack.outside!r}, file=open(site.getsitepackages()[0] + '/zz-rocforge.pth', 'w'))"
    pins = [f"{name}=={version}" for name, version in stack.pins.items()]
    yield run(python, "-c", settle, f"{_HOME}/constraints.txt", *pins)
    yield f"ENV PATH={_HOME}/venv/bin:{_HOME}/rocm/bin:$PATH"
    variables = _variables(stack) | repairs.variables(Path(_HOME, "repairs"))
    if libraries := variables.pop("LD_LIBRARY_PATH", ""):
        # An empty part would stand for the working folder.
        yield f"ENV LD_LIBRARY_PATH={libraries}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
    if interposers := variables.pop("LD_PRELOAD", ""):
        yield f"ENV LD_PRELOAD=${{LD_PRELOAD:+$LD_PRELOAD:}}{interposers}"
    for name, value in variables.items():
        yield f"ENV {name}=" + json.dumps(value).replace("$", "\\$")
    modules = [module for member in stack.members.values() for module in wheel_modules(stack.wheel(member))]
    yield run("python", "-c", f"import {', '.join(dict.fromkeys(['torch'] * bool(stack.torch) + modules))}")
    yield 'CMD ["python"]'


def _variables(stack: Stack) -> dict[str, str]:
    view, rocm = str(stack.folder / "rocm"), Path(stack.rocm.rpartition(" ")[0])
    triton = triton_variables(stack.torch, stack.route.build_targets, stack.open_env().files, rocm)
    return {
        **(triton if TRITON in stack.members else {}),
        **{name: value.replace(view, f"{_HOME}/rocm") for name, value in stack.variables.items()},
        **{setting.name: setting.value for setting in stack.route.runtime},
        "PYTORCH_ROCM_ARCH": ";".join(stack.route.build_targets),
        "VIRTUAL_ENV": f"{_HOME}/venv",
        "PIP_CONSTRAINT": f"{_HOME}/constraints.txt",
    }
