"""Faults that stay in a wheel until it is built again."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from rocforge._checks.torch_install import read_torch
from rocforge._env import ContainerEnv
from rocforge._files import DATA, read_toml
from rocforge._gpus import processor
from rocforge._rootfs import Rootfs
from rocforge._stack.record import TORCH, Stack
from rocforge._wheels.manifest import Member
from rocforge._wheels.softmax import has_old_softmax

logger = logging.getLogger(__name__)


class _Rebuild(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """It applies if all the conditions hold that it has."""

    reason: str
    """It follows "Build PACKAGE again"."""
    package: str = ""
    debian: bool = False
    """Only a build in the Debian root would mend it."""
    first_version: bool = False
    """Version 0.1 of rocforge built the wheel."""
    old_softmax: bool = False
    target: str = ""
    label: str = ""
    """A pattern for one word of the version's label."""
    file: str = ""
    contains: str = ""


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    rebuilds: list[_Rebuild]


def rebuild_advice(stack: Stack, packages: Collection[str]) -> list[str]:
    """A sentence for each fault that those of its wheels have."""
    found, debian = dict[str, list[str]](), stack.open_env().has_debian_sources
    for package, member in stack.members.items():
        facts = package, member, stack.installed(member), stack.route.build_targets
        if package in packages:
            for reason in _reasons(*facts, debian=debian):
                found.setdefault(reason, []).append(package)
    return [f"Build {', '.join(names)} again {reason}" for reason, names in found.items()]


def warn_of_rebuilds(stack: Stack, packages: Collection[str]) -> None:
    for line in rebuild_advice(stack, packages):
        logger.warning("%s", line)


def replaced_torch(stack: Stack) -> str:
    """What has happened, if the user's own torch is no longer the one that the extensions were built for."""
    compiled = [name for name, member in stack.members.items() if member.torch]
    if not (stack.outside and compiled) or TORCH in stack.members:
        return ""
    env = stack.open_env()
    torch = read_torch(Path(stack.outside, TORCH), env.files if isinstance(env, ContainerEnv) else None)
    if not torch or torch.packaged == stack.outside_torch:
        return ""
    return (
        f"{stack.outside} now has torch {torch.packaged}. These were built for torch {stack.outside_torch}, "
        f"and could crash or give wrong results with it: {', '.join(compiled)}."
    )


def _reasons(package: str, member: Member, site: Path, targets: Sequence[str], *, debian: bool) -> list[str]:
    labels = member.version.partition("+")[2].split(".")

    def applies(rule: _Rebuild) -> bool:
        return (
            rule.package in ("", package)
            and (debian or not rule.debian)
            and not (rule.first_version and member.key)
            and (not rule.old_softmax or has_old_softmax(site, member.version, member))
            and rule.target in ("", *map(processor, targets))
            and (not rule.label or any(re.fullmatch(rule.label, word) for word in labels))
            and (not rule.file or rule.contains in Rootfs().read(site / rule.file))
        )

    return [rule.reason for rule in read_toml(DATA / "rebuilds.toml", _Table).rebuilds if applies(rule)]
