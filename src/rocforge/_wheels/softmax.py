"""Recognising a torch that rocforge built before its recipe corrected softmax for 32-wide GPUs."""

import re
from pathlib import Path

from rocforge._rootfs import Rootfs
from rocforge._text import version_tuple
from rocforge._wheels.manifest import Member

_OURS_FOR_32_WIDE = re.compile(r"\+rocm\d.*\.(gfx1\d|\d+gpus)")
_RIGHT_FROM = (2, 9)
# Only machine code shows the correction itself. The recipe has edited this line of 2.6 for just as long.
_FILE = "torch/_library/infer_schema.py"
_UNEDITED, _EDITED = "typing.List[typ],  # type: ignore[valid-type]\n", "typing.List[typ], list[typ],"


def has_old_softmax(site: Path, version: str, member: Member | None = None) -> bool:
    """Of the torch that is installed in ``site``. Where nothing tells, it is taken to have the fault."""
    if not _OURS_FOR_32_WIDE.search(version) or version_tuple(version)[:2] >= _RIGHT_FROM:
        return False
    if not (site / "torch/lib/libtorch_hip.so").exists():
        return False
    # Version 0.1 recorded no key, and a downloaded wheel has no source.
    built_since, text = member and member.key and member.source, Rootfs().read(site / _FILE)
    return _UNEDITED in text or not (built_since or _EDITED in text)
