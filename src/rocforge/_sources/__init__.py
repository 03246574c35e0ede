"""Source code: naming it, getting our own copy, patching it, and handing it to a build."""

from collections.abc import Callable, Mapping

from rocforge._env import Env
from rocforge._process import Argv, Result
from rocforge._sources.archive import extract_archive
from rocforge._sources.kinds import fetch, missing_tools
from rocforge._sources.patches import apply_patch, check_patch, read_patch
from rocforge._sources.source import APPLICATION_FIX, NoSdist, Places, Source, looks_like_source, parse_source
from rocforge._sources.source_copy import Fetched, SourceCopy
from rocforge._sources.submodules import empty_submodules
from rocforge._sources.trees import sync_tree

__all__ = [
    "APPLICATION_FIX",
    "Fetched",
    "NoSdist",
    "Places",
    "Source",
    "SourceCopy",
    "apply_patch",
    "check_patch",
    "empty_submodules",
    "extract_archive",
    "fetch",
    "looks_like_source",
    "missing_tools",
    "parse_source",
    "read_patch",
    "run_pip",
    "sync_tree",
]


def _addresses(places: Places) -> dict[str, str]:
    """With pip's own values. A token may be anywhere in one, and every user can read pip's arguments."""
    if not (names := {name for name, value in places if "://" in value}):
        return {}
    from rocforge._sources.index import Indexes  # Its HTTP client is slow to import.

    with Indexes(lambda _: None, places=places) as indexes:
        return {name: indexes.settings[name] for name in names}


def run_pip(
    env: Env,
    argv: Argv,
    *,
    variables: Mapping[str, str] | None = None,
    on_line: Callable[[str], None] | None = None,
    places: Places = (),
) -> Result:
    """``argv`` starts with a Python. On an env that is not confined, pip runs as the user's own would."""
    if not env.sandbox or "--no-index" in argv:
        private = _addresses(places)
        options = [
            f"--{name}={value}" if value else f"--{name}" for name, value in places if name not in private
        ]
        settings = {f"PIP_{name.upper().replace('-', '_')}": value for name, value in private.items()}
        return env.run([*argv, *options], variables={**(variables or {}), **settings}, on_line=on_line)
    from rocforge._sources.index_relay import run_with_relay  # Its HTTP client is slow to import.

    return run_with_relay(env, argv, variables or {}, on_line, places)
