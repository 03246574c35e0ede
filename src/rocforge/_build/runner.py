"""One package's steps in order, each skipped if the journal has it done with the same inputs."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from rocforge._build import backends, compiling, preparing
from rocforge._build.account import account, read_records, write_trace
from rocforge._build.gate import pass_gate
from rocforge._build.launcher import hook_setuptools, write_launcher
from rocforge._build.manifest import write_manifest
from rocforge._build.progress import Progress
from rocforge._build.watching import watching
from rocforge._build.workshop import CommandFailed, Workshop
from rocforge._errors import RocforgeError
from rocforge._explain import Explanation, describe, explain
from rocforge._files import fingerprint, remove_tree
from rocforge._journal import Journal, read_journal, write_journal
from rocforge._plan import Draft, Job
from rocforge._plan.measured import remember
from rocforge._stack import Assembly

logger = logging.getLogger(__name__)

T = TypeVar("T")


def build_package(job: Job, current: Draft, assembly: Assembly, report: Callable[[Progress], None]) -> Path:
    """The caller holds the build's lock. Returns the wheel, which has passed the gate."""
    job.folder.mkdir(parents=True, exist_ok=True)
    if current.request.rebuild and job.named:
        job.rebuilding.touch()
    journal = read_journal(job.folder) or Journal(package=job.name)
    log_path = job.folder / "build.log"
    if journal.state != "started" and log_path.exists():
        log_path.replace(job.folder / "previous.log")
    if journal.state == "done":
        journal.seconds, journal.peak_memory = {}, 0
        (job.folder / "launcher/jobs.jsonl").unlink(missing_ok=True)
    journal.state, journal.version = "started", f"{job.version}+{job.local_version}".lstrip("+")
    journal.command = current.request.command(current.plan.targets, quick=current.request.quick)
    journal.runs += 1
    logger.info("%s: the log is %s", job.name, log_path)

    def on_progress(progress: Progress) -> None:
        journal.progress = f"{progress.done}/{progress.total}" if progress.total else ""
        report(progress)

    others = {name: member for name, member in assembly.members.items() if name != job.name}
    with log_path.open("a", buffering=1, errors="replace") as log:
        shop = Workshop(job, current, {} if job.name == "torch" else others, log, on_progress)
        run = _Run(shop, journal, log_path)
        try:
            wheel = run.all_steps()
        except RocforgeError as error:
            journal.state = "failed"
            write_journal(job.folder, journal)
            error.fix = f"{error.fix}\nThe log is {log_path}. The same command carries on from here.".strip()
            raise
    journal.state, journal.step, journal.progress = "done", "", ""
    write_journal(job.folder, journal)
    return wheel


class _Run:
    def __init__(self, shop: Workshop, journal: Journal, log_path: Path) -> None:
        self.shop, self.journal, self.log_path = shop, journal, log_path

    def all_steps(self) -> Path:
        shop, job = self.shop, self.shop.job
        shop.log(f"rocforge: run {self.journal.runs} of: {self.journal.command}")
        for setting in job.settings:
            shop.log(f"rocforge: {setting.name}={setting.value}")
        write_launcher(shop)
        self.step("tools", lambda: preparing.install_tools(shop))
        preparing.link_needed(shop)
        hook_setuptools(shop)
        self.once("prepare", lambda: preparing.prepare_tree(shop), job.source_digest, shop.tree)
        if job.backend != "pep517":
            cache = shop.cmake_build / "CMakeCache.txt"
            self.once("configure", lambda: backends.configure(shop), job.digest, cache)
            if shop.request.accel:
                self.once("canaries", lambda: compiling.compile_canaries(shop), job.digest, cache)
            self.step("compile", lambda: compiling.compile_all(shop))
        made = self.step(
            "compile" if job.backend == "pep517" else "package", lambda: backends.make_wheel(shop)
        )
        wheel, proof = self.step("gate", lambda: pass_gate(shop, made))
        self._account(whole=not job.dist.parent.exists())
        remove_tree(job.dist)
        job.dist.mkdir(parents=True)
        wheel = wheel.rename(job.dist / wheel.name)
        shutil.copyfile(self.log_path, wheel.with_suffix(".log"))
        write_manifest(shop, wheel, self.journal, proof)
        logger.info("%s: %s", job.name, proof.checked[0])
        return wheel

    def _account(self, *, whole: bool) -> None:
        """``whole`` says that no earlier build in this folder has done part of the work."""
        shop, job = self.shop, self.shop.job
        records = read_records(shop.launcher / "jobs.jsonl")
        write_trace(trace := job.folder / "trace.json", records)
        for line in [*account(self.journal, records), *([f"Perfetto opens {trace}"] if records else [])]:
            logger.info("%s: %s", job.name, line)
        if whole and all(each.how != "cache" for each in records):
            minutes = sum(self.journal.seconds.values()) / 60
            remember(
                job,
                shop.request,
                len(shop.route.build_targets),
                minutes * min(shop.jobs, os.cpu_count() or 1),
            )

    def once(self, name: str, action: Callable[[], None], inputs: object, result: Path) -> None:
        digest = fingerprint(inputs)
        if self.journal.done.get(name) == digest and result.exists():
            return
        self.journal.done.pop(name, None)
        write_journal(self.shop.job.folder, self.journal)
        self.step(name, action)
        self.journal.done[name] = digest
        write_journal(self.shop.job.folder, self.journal)

    def step(self, name: str, action: Callable[[], T]) -> T:
        shop = self.shop
        shop.step = name
        while True:
            shop.log(f"rocforge: step {name}")
            shop.report(Progress(package=shop.job.name, step=name))
            start = self.log_path.stat().st_size
            try:
                with watching(shop.job.folder, self.journal, name):
                    return action()
            except CommandFailed as failure:
                found = self._explain(start)
                if shop.jobs == 1 or not any(each.id == "compiler-oom-killed" for each in found.findings):
                    message = f"{shop.job.name} failed in the step {name}: {failure}.\n\n{describe(found)}\n"
                    raise RocforgeError(message) from None
            shop.jobs //= 2
            logger.warning(
                "A compiler was killed, most likely for memory. Carrying on with --jobs %d.", shop.jobs
            )
            write_launcher(shop)

    def _explain(self, start: int) -> Explanation:
        """Only this attempt's part of the log, but with the whole log's line numbers."""
        with self.log_path.open("rb") as file:
            before = file.read(start).count(b"\n")
            found = explain(file)
        moved = [msgspec.structs.replace(each, line=each.line + before) for each in found.findings]
        return msgspec.structs.replace(found, findings=moved)
