"""The record that goes with each wheel: what it was made from, and what was and was not checked."""

import datetime
import re
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import msgspec

from rocforge._build.gate import Proof
from rocforge._build.workshop import Workshop
from rocforge._files import read_json, sha256_file, write_json
from rocforge._gpus import Setting
from rocforge._journal import Journal

_TOOLCHAIN = re.compile(
    r"(?i)roc[mbfprst]|hip|miopen|rccl|hsa|comgr|llvm|clang|gcc|g\+\+|stdc\+\+|cmake|ninja|libc6|glibc"
)


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    wheel: str
    sha256: str
    name: str
    version: str
    created: str
    rocforge: str
    command: str
    targets: list[str]
    build_targets: list[str]
    runtime: list[Setting]
    quick: bool
    torch: str
    source: dict[str, str]
    patches: list[dict[str, str]]
    edits: list[str]
    notes: list[str] = []
    settings: list[Setting]
    toolchain: dict[str, str]
    system_packages: dict[str, str]
    python_packages: dict[str, str]
    seconds: dict[str, float]
    peak_memory: int
    code_objects: dict[str, int]
    glibc: str | None
    glibcxx: str | None = None
    needs: dict[str, list[str]]
    checked: list[str]
    not_checked: list[str]


def read_manifest(wheel: Path) -> Manifest:
    fix = "Delete that file and run the same command: compiled files are kept."
    return read_json(wheel.with_suffix(".manifest.json"), Manifest, fix)


def write_manifest(shop: Workshop, wheel: Path, journal: Journal, proof: Proof) -> None:
    job, sdk, tools = shop.job, shop.sdk, shop.tools
    fetched, packages = job.copy.fetched(), shop.env.packages()
    if shop.env.kind == "host":
        # The rest of a person's own machine is nobody's business.
        packages = {name: number for name, number in packages.items() if _TOOLCHAIN.search(name)}
    sites = [venv.site for venv in (*reversed(shop.kept), shop.venv)]
    installed = (path.stem.rpartition("-") for site in sites for path in sorted(site.glob("*.dist-info")))
    manifest = Manifest(
        wheel=wheel.name,
        sha256=sha256_file(wheel),
        name=job.name,
        version=wheel.name.split("-")[1],
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        rocforge=version("rocforge"),
        command=journal.command,
        targets=shop.route.targets,
        build_targets=shop.route.build_targets,
        runtime=shop.route.runtime,
        quick=shop.request.quick,
        torch=job.torch,
        source={
            "kind": job.copy.source.kind,
            "from": job.copy.source.describe(),
            **(fetched.facts if fetched else {}),
        },
        patches=[{"name": path.name, "sha256": sha256_file(path)} for path in job.patches],
        edits=[edit.why for edit in job.edits],
        notes=job.notes,
        settings=job.settings,
        toolchain={
            "env": shop.env.name,
            "rocm": sdk.version,
            "rocm_prefix": str(sdk.prefix),
            "hip": sdk.hip_version,
            "clang": tools.clang,
            "gcc": tools.gcc,
            "python": shop.python.version,
        },
        system_packages=packages,
        python_packages={name: number for name, _, number in installed},
        seconds={step: round(seconds, 1) for step, seconds in journal.seconds.items()},
        peak_memory=journal.peak_memory,
        **msgspec.structs.asdict(proof),
    )
    write_json(wheel.with_suffix(".manifest.json"), manifest)
