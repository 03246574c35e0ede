"""Making one node's wheel. Nothing here knows a stack, a matrix, or a package by its name."""

import datetime
import logging
import re
import shutil
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from rocforge._build import cmake, steps
from rocforge._build.account import account
from rocforge._build.context import BuildContext, CommandFailed
from rocforge._build.gate import pass_gate
from rocforge._build.headers import sharing_headers, trim_headers
from rocforge._build.launcher import write_launcher
from rocforge._build.proof import try_rocm
from rocforge._build.usage import watching
from rocforge._env import compiler_cache
from rocforge._errors import RocforgeError
from rocforge._explain import describe, explain
from rocforge._files import remove_tree, sha256_file, write_json
from rocforge._journal import read_journal, write_journal
from rocforge._plan.folder import BuildFolder, Result, snapshot
from rocforge._wheels.manifest import Dependency, Manifest, Member, read_manifest, write_manifest
from rocforge._wheels.metadata import required_names, requirement_name

logger = logging.getLogger(__name__)

_TOOLCHAIN = re.compile(
    r"(?i)roc[mbfprst]|hip|miopen|rccl|hsa|comgr|llvm|clang|gcc|g\+\+|stdc\+\+|cmake|ninja|libc6|glibc"
)


def build_node(
    folder: BuildFolder, wheels: Mapping[str, Dependency], fresh_headers: Path | None = None
) -> tuple[Path, Member]:
    """Returns the wheel, which has passed the gate. The caller holds the folder."""
    node, todo = folder.node, folder.steps_left({name: each.member.sha256 for name, each in wheels.items()})
    folder.journal, earlier = read_journal(folder.path), folder.result() if todo == ["gate"] else None
    if earlier:
        folder.log = (folder.dist / earlier.member.file).with_suffix(".log")
    elif todo and folder.journal and folder.journal.state != "started" and folder.log.exists():
        folder.log.replace(folder.path / "previous.log")
    logger.info("%s: %s", node.name, f"the log is {folder.log}" if todo else "built already")
    if todo:
        with compiler_cache(node.copy.origin) as cache, folder.log.open("a", 1, "utf-8", "replace") as log:
            context = BuildContext(folder, wheels, cache, log, fresh_headers)
            try:
                if earlier:
                    _gate_again(context, earlier)
                else:
                    _run(context)
            except RocforgeError as error:
                where = f"The log is {folder.log}. Once the cause is fixed, run the same command to resume."
                error.fix = f"{error.fix}\n{where}".strip()
                raise
    result = folder.result()
    assert result
    # No key holds this, so it comes from the recipe as that is now.
    member = replace(result.member, decides_targets=node.recipe.decides_targets)
    return folder.dist / member.file, member


def _run(context: BuildContext) -> None:
    folder, node, journal = context.folder, context.node, context.journal
    if folder.anew:
        folder.rebuilding.touch()
    if journal.state == "done":
        journal.seconds, journal.peak_memory = {}, 0
        (context.launcher / "jobs.jsonl").unlink(missing_ok=True)
    journal.state, journal.version = "started", f"{node.version}+{node.local_version}".lstrip("+")
    journal.command = context.request.command(gpus=context.platform.route.targets)
    journal.runs += 1
    context.log(f"rocforge: run {journal.runs} of: {journal.command}")
    for setting in folder.shown_settings:
        context.log(f"rocforge: {setting.name}={setting.value}")
    try:
        write_launcher(context)
        with sharing_headers(context):
            for name in node.steps:
                _step(context, name)
    except RocforgeError:
        journal.state = "failed"
        write_journal(folder.path, journal)
        raise
    trim_headers(context)
    # What brings the next build about may lie outside the key, and may have been read by any of these.
    for name in ("configure", "canaries"):
        journal.done.pop(name, None)
    if node.backend == "pep517":
        journal.done.pop("prepare", None)
    journal.state, journal.step, journal.progress = "done", "", ""
    write_journal(folder.path, journal)


def _step(context: BuildContext, name: str) -> None:
    while True:
        context.begin(name)
        start = context.folder.log.stat().st_size
        try:
            with watching(context.folder.path, context.journal, name):
                return _STEPS[name](context)
        except CommandFailed as failure:
            # Only this attempt's part of the log, but with the whole log's line numbers.
            with context.folder.log.open("rb") as file:
                before, found = file.read(start).count(b"\n"), explain(file, building=context.node.name)
            found = replace(
                found, findings=[replace(each, line=each.line + before) for each in found.findings]
            )
            if context.jobs == 1 or not any(each.id == "compiler-oom-killed" for each in found.findings):
                message = f"{context.node.name} failed in the step {name}: {failure.args[0]}."
                message += f"\n\n{describe(found)}\n"
                denial = context.steps_env.denial(failure.args[1])
                raise RocforgeError(message, f"{denial.message} {denial.fix}" if denial else "") from None
        context.jobs //= 2
        logger.warning(
            "A compiler was killed, most likely for memory. Carrying on with --jobs %d.", context.jobs
        )
        write_launcher(context)


def _gate(context: BuildContext) -> None:
    folder, journal = context.folder, context.journal
    (wheel,), files = context.unchecked.glob("*.whl"), snapshot(context.files_read)
    began = time.monotonic() - journal.seconds["gate"]
    manifest = pass_gate(context, wheel, _manifest(context, wheel))
    journal.seconds["gate"] = time.monotonic() - began  # The step is not over, so it is not counted yet.
    account(context)
    seconds = {step: round(seconds, 1) for step, seconds in journal.seconds.items()}
    remove_tree(folder.dist)
    folder.dist.mkdir(parents=True)
    wheel = wheel.rename(folder.dist / wheel.name)
    shutil.copyfile(folder.log, wheel.with_suffix(".log"))
    read = {path.removeprefix(f"{context.env.files.base}/"): digest for path, (_, digest) in files.items()}
    _record(
        context, replace(manifest, seconds=seconds, peak_memory=journal.peak_memory, files_read=read), files
    )


def _gate_again(context: BuildContext, earlier: Result) -> None:
    """Its checks have changed. The journal, the launcher and the tree may be another key's by now."""
    wheel, route = context.folder.dist / earlier.member.file, context.platform.route
    context.begin("gate")
    manifest = replace(read_manifest(wheel), targets=route.targets, runtime=route.runtime)
    _record(context, pass_gate(context, wheel, manifest), earlier.files)


def _record(context: BuildContext, manifest: Manifest, files: dict[str, tuple[str, str]]) -> None:
    folder, node = context.folder, context.node
    write_manifest(wheel := folder.dist / manifest.wheel, manifest)
    compiled, known = node.recipe.gpu_code != "none", [*context.wheels, *node.package.after]
    slow = context.request.command(gpus=manifest.targets, quick=False) if compiled and manifest.quick else ""
    needs = [*node.package.after, *required_names(wheel), *map(requirement_name, node.recipe.also_needs)]
    member = Member(
        file=wheel.name,
        version=manifest.version,
        sha256=manifest.sha256,
        key=node.key.digest,
        source=node.copy.name,
        needs=[name for name in dict.fromkeys(needs) if name in known],
        torch=node.torch if compiled else "",
        optimised_by=slow,
        proof=manifest.proof,
    )
    against = {name: each.member.sha256 for name, each in context.used_wheels().items()}
    result = Result(
        member=member, compilers=folder.compilers(), against=against, files=files, gate=folder.gate_key
    )
    write_json(folder.dist / "result.json", result)


def _manifest(context: BuildContext, wheel: Path) -> Manifest:
    node, sdk, route, source = context.node, context.sdk, context.platform.route, context.node.copy.source
    fetched, packages = node.copy.fetched(), context.platform.system_packages
    if context.env.is_users_system:  # The rest of a person's own machine is nobody's business.
        packages = {name: number for name, number in packages.items() if _TOOLCHAIN.search(name)}
    sites = [venv.site for venv in reversed(context.venv.chain)]
    installed = (path.stem.rpartition("-") for site in sites for path in sorted(site.glob("*.dist-info")))
    rocm = {"rocm": sdk.version, "rocm_prefix": str(sdk.prefix), "hip": sdk.hip_version}
    tools = {"clang": context.tools.clang, "gcc": context.tools.gcc, "python": context.python.version}
    return Manifest(
        wheel=wheel.name,
        sha256=sha256_file(wheel),
        name=node.name,
        version=wheel.name.split("-")[1],
        created=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        rocforge=version("rocforge"),
        command=context.journal.command,
        targets=route.targets,
        build_targets=route.build_targets,
        runtime=route.runtime,
        quick=context.request.quick,
        torch=node.torch,
        source={"kind": source.kind, "from": source.describe(), **(fetched.facts if fetched else {})},
        patches=[{"name": path.name, "sha256": node.patch_hashes[path]} for path in node.patches],
        edits=[edit.why for edit in node.edits],
        notes=node.notes,
        settings=context.folder.shown_settings,
        toolchain={"env": context.env.name, **rocm, **tools},
        system_packages=packages,
        python_packages={name: number for name, _, number in installed},
    )


_STEPS: dict[str, Callable[[BuildContext], None]] = {
    "trials": try_rocm,
    "tools": steps.tools,
    "prepare": steps.prepare,
    "configure": steps.configure,
    "canaries": cmake.canaries,
    "compile": steps.compile_all,
    "package": steps.package,
    "gate": _gate,
}
