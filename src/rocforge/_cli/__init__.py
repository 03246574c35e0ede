"""The command line: each module parses, calls the library and renders."""

import errno
import importlib
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from rocforge._cli import output
from rocforge._errors import InputError, RocforgeError

# Each is a module of this package with a function called `command`.
COMMANDS = (
    "build",
    "plan",
    "run",
    "verify",
    "install",
    "kernel",
    "status",
    "clean",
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
    """Build PyTorch and its native extensions for any AMD GPU, and prove what was built."""


def _app(first_argument: str) -> typer.Typer:
    app = typer.Typer(
        add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        app.command(name, context_settings=getattr(module, "CONTEXT", None))(module.command)
    return app


def _expected(error: RocforgeError | OSError) -> RocforgeError:
    if isinstance(error, RocforgeError):
        return error
    message = f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RocforgeError(message, "Free some space (see `rocforge status`), then run the same command.")
    return InputError(message, "Check that path and its permissions, then run the same command.")


def main() -> None:
    logger = logging.getLogger("rocforge")
    logger.handlers = [output.Messages()]
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = sys.argv[1:]
    try:
        _app(arguments[0] if arguments else "")(arguments, prog_name="rocforge")
    except (RocforgeError, OSError) as raised:
        error = _expected(raised)
        output.note(f"error: {error.message}", "red")
        if error.fix:
            output.note(error.fix)
        if "--json" in arguments and arguments[0] != "run":
            output.emit_json({"error": {"message": error.message, "fix": error.fix}})
        sys.exit(error.exit_code)
