"""The platform tag that measurement supports, by auditwheel's policy."""

from importlib.metadata import distribution
from pathlib import Path

import msgspec

from rocforge._audit.records import Audit
from rocforge._text import version_tuple

_POLICY = "auditwheel/policy/manylinux-policy.json"


class _Policy(msgspec.Struct):
    name: str
    priority: int
    symbol_versions: dict[str, dict[str, list[str]]]
    lib_whitelist: list[str]
    blacklist: dict[str, list[str]]


def true_platform(audit: Audit, newest_glibc: str | None) -> str | None:
    """ROCm's and torch's libraries count as external. None unless the binaries are for one CPU."""
    native = [each for each in audit.libraries if each.machine and each.kind != "object"]
    if len(machines := {each.machine or "" for each in native}) != 1:
        return None
    (machine,) = machines
    needed = {name for name in audit.needs["other"] + audit.needs["cuda"] if not name.startswith("ld-linux")}
    versions = [name.partition("_") for each in native for name in each.symbol_versions]
    text = Path(str(distribution("auditwheel").locate_file(_POLICY))).read_bytes()
    for policy in sorted(msgspec.json.decode(text, type=list[_Policy]), key=lambda each: -each.priority):
        allowed = policy.symbol_versions.get(machine)
        # Symbols are not read, so a library of which the policy forbids some counts as forbidden.
        if (
            allowed
            and version_tuple(policy.name.replace("_", ".")) <= version_tuple(newest_glibc or "")
            and needed <= set(policy.lib_whitelist).difference(policy.blacklist)
            and all(number in allowed.get(family, [number]) for family, _, number in versions)
        ):
            return f"{policy.name}_{machine}"
    return f"linux_{machine}"
