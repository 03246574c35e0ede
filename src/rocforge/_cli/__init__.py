"""The command line: each module parses, calls the library and renders."""

import gc
import importlib
import logging
import os
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from rocforge._cli import output
from rocforge._errors import InputError, RocforgeError
from rocforge._files import DISK_FULL
from rocforge._home import real_home
from rocforge._secrets import add_address, add_environment, add_setting

# Each is a module of this package with a function, or a group of them, called `command`.
COMMANDS = (
    "get",
    "build",
    "plan",
    "run",
    "verify",
    "install",
    "kernel",
    "status",
    "clean",
    "system",
    "doctor",
    "explain",
    "audit",
    "index",
    "matrix",
    "image",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        output.say(f"rocforge {version('rocforge')}")
        raise typer.Exit


def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build PyTorch and its native extensions for any AMD GPU, and check the results."""


def _app(first_argument: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name)
        else:
            app.command(name, context_settings=getattr(module, "CONTEXT", None))(module.command)
    return app


def _expected(error: RocforgeError | OSError) -> RocforgeError:
    if isinstance(error, RocforgeError):
        return error
    if error.errno in DISK_FULL:
        # Of a copy's two files, the second is the one that was written.
        path = error.filename2 or error.filename
        hint = " (see `rocforge status`)" if not path or _on_the_homes_disk(Path(os.fsdecode(path))) else ""
        return RocforgeError(
            f"{error.strerror}{f': {path}' if path else ''}.",
            f"Free some space{' on that disk' if path else ''}{hint}, then run the same command.",
        )
    message = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    return InputError(message, "Check that path and its permissions, then run the same command.")


def _on_the_homes_disk(path: Path) -> bool:
    def disk(place: Path) -> int:
        return next(each for each in (place, *place.parents) if os.path.exists(each)).stat().st_dev

    return disk(path.absolute()) == disk(real_home())


def _note_secrets(arguments: list[str]) -> None:
    """Before anything is parsed, since a complaint about the command line quotes it."""
    add_environment(os.environ)
    for before, word in zip(["", *arguments], arguments, strict=False):
        add_address(word)
        setting = word.removeprefix("--set=")
        name, _, value = setting.partition("=")
        if before == "--set" or setting != word or (name.isupper() and arguments[0] != "run"):
            add_setting(name, value)


def main() -> None:
    logger = logging.getLogger("rocforge")
    logger.handlers = [output.Messages()]
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = sys.argv[1:]
    _note_secrets(arguments)
    output.guard_streams()
    try:
        if any((real_home() / "caches/installs").glob("*.json")):
            from rocforge._install.transaction import undo_interrupted  # slow to import, and seldom needed

            undo_interrupted()
        # What is imported stays, so the garbage collector need not look at it, now or at exit.
        gc.disable()
        app = _app(arguments[0] if arguments else "")
        gc.freeze()
        gc.enable()
        app(arguments, prog_name="rocforge")
    except (RocforgeError, OSError) as raised:
        error = _expected(raised)
        output.note(f"error: {error.message}", "red")
        if error.fix:
            output.note(error.fix)
        if "--json" in arguments and arguments[0] != "run":
            output.emit_json({"error": {"message": error.message, "fix": error.fix}})
        sys.exit(error.exit_code)
