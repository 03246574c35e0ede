"""Triton's published wheel, which has the AMD back end. It joins a stack as a built one does."""

import logging
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from rocforge._build.setup import agrees, require_consent
from rocforge._errors import RocforgeError
from rocforge._files import sha256_file
from rocforge._plan.graph import BuildGraph
from rocforge._plan.triton import TritonPlan
from rocforge._python import Python
from rocforge._store import Entry
from rocforge._triton import TRITON
from rocforge._wheels.manifest import Member

logger = logging.getLogger(__name__)


def obtain_triton(graph: BuildGraph, plan: TritonPlan) -> tuple[Path, Member] | None:
    """Unless Triton was asked for or a package needs it, a build goes on without it."""
    request, python = graph.request, graph.platform.python
    if not (plan.release and python):
        require_consent(request, [plan.download] if plan.download else [])
        return None
    if not plan.download:
        return graph.wheels[TRITON].wheel, replace(graph.wheels[TRITON].member, torch=plan.torch)
    version, later = plan.release.version, "To add it later: rocforge build triton"
    entry = Entry("cache", f"triton/{version}-{python.minor}-{python.machine}")
    if not entry.is_made():
        if plan.required:
            require_consent(request, [plan.download])
        elif not agrees(request, [plan.download]):
            logger.warning("The stack gets no Triton, which torch.compile needs. %s --yes", later)
            return None
    try:
        (wheel,) = entry.make_once(lambda folder: _download(version, python, folder)).glob("*.whl")
    except RocforgeError as error:
        if plan.required:
            raise
        logger.warning("%s torch.compile needs it. %s", error.message, later)
        return None
    # With `torch`, it leaves the stack when that release does.
    return wheel, Member(file=wheel.name, version=version, sha256=sha256_file(wheel), torch=plan.torch)


def _download(version: str, python: Python, folder: Path) -> None:
    from rocforge._sources.index import NETWORK_FIX, Indexes  # Its HTTP client is slow to import.

    failures: list[str] = []
    with Indexes(logger.debug, as_pip=True) as indexes:
        for link in indexes.files(TRITON, failures):
            if _fits(link.filename, version, python):
                logger.info("Downloading Triton %s", version)
                indexes.download(link, folder / link.filename)
                return
    message = f"pip's index has no Triton {version} for Python {python.minor} on {python.machine}."
    raise RocforgeError(" ".join([message, *failures]), NETWORK_FIX)


def _fits(file: str, version: str, python: Python) -> bool:
    try:
        name, found, _, tags = parse_wheel_filename(file)
    except InvalidWheelFilename:
        return False
    abi = f"cp{python.minor.replace('.', '')}"
    return (name, str(found), Path(file).name) == (TRITON, version, file) and any(
        tag.abi == abi and tag.platform.startswith("manylinux") and tag.platform.endswith(python.machine)
        for tag in tags
    )
