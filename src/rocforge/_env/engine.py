"""The command lines of docker and podman."""

import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from rocforge import _home, _process
from rocforge._env.sandbox import host_certificates
from rocforge._errors import InputError, RocforgeError

_DEVICES = ("dev/kfd", "dev/dri", "dev/dxg")
_SYSTEM = ("", "usr", "etc", "bin", "sbin", "lib", "lib64", "opt", "var", "proc", "sys", "dev", "run")
_MORE_FOLDERS = ("XDG_CACHE_HOME", "ROCFORGE_MOUNTS")
_PIP_SETTINGS = ("/etc/pip.conf", "/etc/xdg/pip")


class Engine(msgspec.Struct, frozen=True):
    """``program`` may be a docker that is really podman."""

    program: str
    podman: bool
    rootless: bool


def engine_program() -> str | None:
    chosen = os.environ.get("ROCFORGE_ENGINE")
    return next(filter(shutil.which, [chosen] if chosen else ["podman", "docker"]), None)


def probe_engine(program: str) -> Engine:
    fix = f"`{program} info` has to work for this user. ROCFORGE_ENGINE names another engine."
    if "podman" in _process.run([program, "--version"], timeout=60).output.lower():
        return Engine(program, podman=True, rootless=os.geteuid() != 0)
    options = _process.run([program, "info", "--format", "{{json .SecurityOptions}}"], timeout=60)
    return Engine(program, podman=False, rootless="name=rootless" in options.check(f"{program} info", fix))


def run_options(engine: Engine, cwd: Path, variables: Mapping[str, str], root: Path = Path("/")) -> list[str]:
    """Those of ``run`` for working as this user, with their files and the GPU. ``root`` has the devices."""
    if not shutil.which(engine.program):
        raise RocforgeError(f"{engine.program} is not installed.", "Install it again: this env is its image.")
    # The host's IPC brings its /dev/shm: an engine's own 64 MB is too little for a DataLoader.
    options = ["--rm", "--init", "--network=host", "--ipc=host", "--security-opt=label=disable"]
    devices = [path for name in _DEVICES if (path := root / name).exists()]
    options += [f"--device=/{path.relative_to(root)}" for path in devices]
    options += _user(engine, [node for path in devices for node in [*path.glob("[cr]*")] or [path]])
    options += [f"--volume={path}:{path}" for path in _folders(cwd)]
    settings = filter(None, (*_PIP_SETTINGS, host_certificates()))
    options += [f"--volume={path}:{path}:ro" for path in settings if os.path.exists(path)]
    # A name alone takes its value from the engine's own environment, which keeps secrets out of `ps`.
    for name, value in variables.items():
        options.append(f"--env={name}" if os.environ.get(name) == value else f"--env={name}={value}")
    return [*options, f"--workdir={cwd}"]


def _user(engine: Engine, nodes: list[Path]) -> list[str]:
    if engine.rootless:
        # There, 0 is the user who started the engine, and the host's other groups have no number.
        return ["--user=0:0", *(["--group-add=keep-groups"] if engine.podman and nodes else [])]
    options = [f"--user={os.getuid()}:{os.getgid()}"]
    # By number: an image's own video and render groups, if it has any, have other numbers.
    return options + [f"--group-add={group}" for group in sorted({node.stat().st_gid for node in nodes})]


def _folders(cwd: Path) -> list[Path]:
    """The user's home has pip's and other caches. None may hide one of the image's system folders."""
    wanted = {_home.home(), Path.home(), Path(tempfile.gettempdir()), cwd}
    wanted |= {Path(path) for name in _MORE_FOLDERS for path in os.environ.get(name, "").split(":")}
    wanted = {path for path in wanted if path.is_absolute() and path.is_dir()}
    wanted = {path for path in wanted if str(path).strip("/") not in _SYSTEM}
    folders = sorted(path for path in wanted if not wanted.intersection(path.parents))
    if odd := next((path for path in folders if ":" in str(path)), None):
        raise InputError(f"A container cannot mount {odd}, for the colon in it.", "Work in another folder.")
    return folders
