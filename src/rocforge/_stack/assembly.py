"""Adding wheels to a stack. Until ``commit``, those who run in it see no change."""

import datetime
import functools
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rocforge import _store
from rocforge._env import Env
from rocforge._errors import RocforgeError
from rocforge._files import link_or_copy, remove_tree, update_file, write_atomic, write_json
from rocforge._sdk import Sdk, make_view, view_variables
from rocforge._stack.record import TORCH, SetAside, Stack, load_stack
from rocforge._stack.startup_files import backport_files
from rocforge._stack.torch_abi import torch_abi
from rocforge._store import Entry
from rocforge._store.marks import MARK
from rocforge._triton import TRITON, installed_triton
from rocforge._venv import Venv, constraints
from rocforge._wheels.manifest import Dependency, Member
from rocforge._wheels.metadata import requirement_name, wheel_requirements

logger = logging.getLogger(__name__)


class Assembly:
    def __init__(self, stack: Stack, env: Env, installer: Venv | None = None) -> None:
        """``installer`` unpacks the wheels. Other stacks borrow them, so it must hold nothing but pip."""
        self.stack, self.added = stack, dict[str, Member]()
        self.venv = Venv(env, stack.folder / "venv", logger.debug)
        self.installer = installer or self.venv
        # pip is slow to say that all is there, so what it has been given is noted.
        self._given = self.venv.folder / "requirements.txt"

    @property
    def in_service(self) -> bool:
        """Whether the stack was ever finished, and so may hold what the user has installed."""
        return any((self.stack.folder / name).exists() for name in ("stack.json", "constraints.txt"))

    def make_venv(self) -> None:
        """Make or mend it. What a failed first command left may be for another env or Python."""
        stack, note = self.stack, self.venv.folder / "made-for"
        setup = f"{stack.env} {stack.python}\n"
        if recorded := load_stack(stack.name):
            if (recorded.env, recorded.python) != (stack.env, stack.python):
                raise RocforgeError(
                    f"Another rocforge has made the stack {stack.name}, with another "
                    "build environment or Python.",
                    "Run this command again, or give it another --name.",
                )
        else:
            made_for = note.read_bytes() if note.is_file() else None
            if self.in_service:  # The user has deleted a damaged record. Version 0.1 wrote no note.
                fits = made_for in (None, os.fsencode(setup))
            else:
                fits = made_for == os.fsencode(setup) and not self._given.exists()
            if not fits:
                (self.venv.folder / MARK).unlink(missing_ok=True)  # Half of it must not count as made.
                remove_tree(self.venv.folder)
        self.venv.create(stack.python)
        if not self.venv.whole:
            self._given.unlink(missing_ok=True)
            self.venv.fill(stack.python)
        update_file(note, setup)

    def add(self, name: str, wheel: Path, member: Member) -> Dependency:
        added = Dependency(member, self.stack.wheel(member), self.stack.installed(member))
        with Entry("stack", self.stack.name).hold():
            if not added.wheel.exists():
                link_or_copy(wheel, added.wheel)
            if not added.site.exists():
                self.make_venv()
                if not self._borrow(member, partial := added.site.with_suffix(".partial")):
                    remove_tree(partial)
                    self.installer.unpack(added.wheel, partial)
                    self._adopt_scripts(partial, self.installer.folder)
                partial.rename(added.site)
        self.added[name] = member
        return added

    def _borrow(self, member: Member, folder: Path) -> bool:
        """Link the files from another stack that has this wheel. For torch, pip takes many times as long."""
        for name in _store.names("stack"):
            with suppress(RocforgeError, OSError):
                other = load_stack(name)
                if not (other and other.python == self.stack.python and other.installed(member).exists()):
                    continue
                # Without waiting, since that stack's build may be waiting for this one.
                with Entry("stack", name).lock(wait=False):
                    remove_tree(folder)
                    shutil.copytree(other.installed(member), folder, symlinks=True, copy_function=os.link)
                self._adopt_scripts(folder, other.folder / "venv")
                return True
        return False

    def _adopt_scripts(self, folder: Path, made_by: Path) -> None:
        for script in filter(Path.is_file, folder.glob("bin/*")):  # pip may put a __pycache__ there.
            if not script.is_symlink() and (text := script.read_bytes()).startswith(b"#!"):
                write_atomic(script, text.replace(bytes(made_by), bytes(self.venv.folder)))
                script.chmod(0o755)

    def commit(self, sdk: Sdk, hipcc_flags: Sequence[str], also_needs: Sequence[str] = ()) -> Stack:
        """Install what the wheels need, and only then switch over to them."""
        with Entry("stack", self.stack.name).hold() as folder:
            # Another build may have added to the stack since this one was planned.
            before = load_stack(self.stack.name) or self.stack
            members, set_aside = self._sort_by_fit(before)
            variables = view_variables(sdk, folder / "rocm")
            stack = msgspec.structs.replace(
                self.stack,
                members=members,
                set_aside=set_aside,
                variables={name: value for name, value in variables.items() if "CMAKE" not in name},
                built=datetime.datetime.now(datetime.UTC).isoformat(),
            )
            self.make_venv()
            self.install_requirements(stack, also_needs)
            make_view(self.venv.env.files, sdk, folder / "rocm", hipcc_flags)
            write_json(folder / "stack.json", stack)
            activate(stack, self.venv)
            remove_unused(stack, before.members)
        _report_changes(stack, before)
        return stack

    def _sort_by_fit(self, before: Stack) -> tuple[dict[str, Member], dict[str, SetAside]]:
        """With another torch than it was compiled against, an extension can crash or compute wrongly."""

        @functools.cache
        def abi(file: str, sha256: str) -> str:
            torch = Member(file=file, version="", sha256=sha256)
            return torch_abi(Dependency(torch, self.stack.wheel(torch), self.stack.installed(torch)))

        def abi_among(member: Member, others: Mapping[str, Member], outside: str) -> str:
            if not (member.torch and TORCH in member.needs):
                return ""
            # Of the user's own torch, only the version is known once it has been replaced.
            return abi(torch.file, torch.sha256) if (torch := others.get(TORCH)) else outside

        def fits_version(member: Member) -> bool:
            return member.torch.partition("+")[0] in ("", after.torch.partition("+")[0])

        def built_among(member: Member, others: Mapping[str, Member], outside: str) -> SetAside:
            if fits_version(member) and TORCH in others and others[TORCH] == after.members.get(TORCH):
                return SetAside(member, "")  # It stays with its own torch, whose wheel is slow to read.
            return SetAside(member, abi_among(member, others, outside))

        after = msgspec.structs.replace(self.stack, members=before.members | self.added)
        wheels = {
            name: each
            for name, each in before.set_aside.items()
            if self.stack.installed(each.member).exists()
        }
        wheels |= {
            name: built_among(each, before.members, before.outside_torch)
            for name, each in before.members.items()
        }
        wheels |= {
            name: built_among(each, self.stack.members | self.added, self.stack.outside_torch)
            for name, each in self.added.items()
        }
        unfit = {
            name: each
            for name, each in wheels.items()
            if not fits_version(each.member)
            or (
                each.torch_abi
                and each.torch_abi != abi_among(each.member, after.members, after.outside_torch)
            )
        }
        return {name: each.member for name, each in wheels.items() if name not in unfit}, unfit

    def missing_requirements(self, stack: Stack, also_needs: Sequence[str]) -> list[str]:
        given = self._given.read_text("utf-8").splitlines() if self._given.exists() else []
        return [each for each in _requirements(stack, also_needs) if each not in given]

    def install_requirements(
        self, stack: Stack, also_needs: Sequence[str], versions: Mapping[str, str] | None = None
    ) -> None:
        """``versions`` are those to take, by name."""
        if new := self.missing_requirements(stack, also_needs):
            self.venv.link(self.stack.sites, stack.outside)
            install_for(stack, self.venv, new, versions)
        update_file(self._given, "\n".join(_requirements(stack, also_needs)))


def _report_changes(stack: Stack, before: Stack) -> None:
    if back := [name for name, each in before.set_aside.items() if stack.members.get(name) == each.member]:
        logger.info("Back in the stack, since they fit this torch: %s.", ", ".join(back))
    if aside := [name for name, each in stack.set_aside.items() if before.set_aside.get(name) != each]:
        logger.warning(
            "Set aside, since they were built for another torch and could crash or give wrong results with "
            "this one: %s. Build them again to use them.",
            ", ".join(aside),
        )


def _requirements(stack: Stack, also_needs: Sequence[str]) -> list[str]:
    wheels = map(stack.wheel, stack.members.values())
    # An index's build of a wheel that is set aside would not be for AMD.
    ours = [*stack.provided, *stack.set_aside]
    # pip may not know the user's own Triton by that name.
    ours += [TRITON] if stack.outside and installed_triton(Path(stack.outside)) else []
    also_needs = [line for line in also_needs if requirement_name(line) not in ours]
    return list(dict.fromkeys([*wheel_requirements(wheels, without=ours), *also_needs]))


def install_for(
    stack: Stack, venv: Venv, requirements: Sequence[str], versions: Mapping[str, str] | None = None
) -> None:
    update_file(pins := stack.folder / "constraints.next", _constraints(stack) + constraints(versions or {}))
    # pip has to see the new wheels as installed, or a requirement could bring another torch.
    venv.install(
        "--constraint", pins, *requirements, seen=[each.site for each in stack.dependencies.values()]
    )
    pins.unlink()


def activate(stack: Stack, venv: Venv) -> None:
    """Make the virtual environment follow ``stack.json``. Safe to repeat."""
    venv.link(stack.sites, stack.outside)
    update_file(stack.folder / "constraints.txt", _constraints(stack))
    for name, text in backport_files(stack.torch).items():
        update_file(venv.site / name, text) if text else (venv.site / name).unlink(missing_ok=True)
    if not (settings := venv.folder / "pip.conf").exists():  # `pip config set` writes here too.
        update_file(settings, f"[install]\nconstraint = {stack.folder / 'constraints.txt'}\n")


def lost_part(stack: Stack, env: Env) -> Path | None:
    """One that it cannot run without."""
    if not (venv := Venv(env, stack.folder / "venv", logger.debug)).whole:
        return venv.folder
    return next((path for path in stack.sites if not path.exists()), None)


def require_whole(stack: Stack, env: Env) -> None:
    if lost := lost_part(stack, env):
        raise RocforgeError(f"The stack {stack.name} has lost {lost}.", "Run its build or get command again.")


def _constraints(stack: Stack) -> str:
    return constraints({TORCH: ""} | stack.pins)


def remove_unused(stack: Stack, before: Mapping[str, Member]) -> None:
    """The wheels just replaced stay until the next change, for programs that are still running."""
    # Another build may have put wheels here that it has not committed yet.
    if before == stack.members or any(Entry("build", name).in_use for name in _store.names("build")):
        return
    aside = [each.member for each in stack.set_aside.values()]
    used = {member.sha256[:16] for member in (*stack.members.values(), *before.values(), *aside)}
    digest = "[0-9a-f]" * 16
    for path in (*stack.folder.glob(f"packages/{digest}*"), *stack.folder.glob(f"wheels/{digest}")):
        if path.name not in used:
            remove_tree(path)
