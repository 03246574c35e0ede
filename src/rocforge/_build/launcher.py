"""Putting the launcher in front of every compiler of a build."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from rocforge import _compile, _home
from rocforge._build.context import LAUNCHER_FOLDERS, BuildContext
from rocforge._compile.cache import KEEP_SCRIPT, READ_BY_COMPILERS
from rocforge._env import program_paths
from rocforge._files import fingerprint, remove_tree, update_file
from rocforge._gpus import all_gpus
from rocforge._plan.node import target_flags
from rocforge._recipes import project_recipe
from rocforge._sdk import make_view
from rocforge._store import Entry
from rocforge._text import MIB, version_tuple

logger = logging.getLogger(__name__)

# For rocforge itself, ninja, and a setup.py that has imported torch.
_BESIDE_COMPILERS = 500 * MIB
_BESIDE_EACH = 100 * MIB
_COMPILE = """\
first = {linking!r} if "-o" in sys.argv and "-c" not in sys.argv else []
last = {compiling!r} if "-c" in sys.argv else []
sys.exit(launch.main(folder, {command!r} + first + sys.argv[1:] + last))"""
# Libraries that torch vendors were written for older compilers, and make these errors with -Werror.
_NEW_WARNINGS = ("unknown-warning-option", "vla-cxx-extension", "missing-template-arg-list-after-template-kw")


def write_launcher(context: BuildContext) -> None:
    """Write the launcher and make the view. Cheap, so done on each run."""
    folder, accel, recipe, sdk = context.launcher, context.request.accel, context.node.recipe, context.sdk
    compilers = context.folder.compilers()
    commands = [_host_command(context, name) for name in ("CC", "CXX")]
    settings = {
        name: each.value for name, each in context.node.settings.items() if READ_BY_COMPILERS.fullmatch(name)
    }

    def start_over() -> None:
        if context.tree.exists():
            logger.info(
                "%s: the compilers or their variables have changed, so everything is compiled again.",
                context.node.name,
            )
        for stale in (context.tree, folder):
            remove_tree(stale)

    # Debian's comgr 7.0 mixes up compressed GPU code, and a wheel may be run without the repair for that.
    dropped = ["--offload-compress"] if context.env.has_debian_sources else []
    # ninja sees none of these in a command.
    unseen = [compilers, commands, settings, recipe.always_optimised, target_flags(all_gpus()), dropped]
    context.once("launcher", fingerprint(unseen), folder, start_over)
    for path in Path(_compile.__file__).parent.glob("*.py"):
        update_file(folder / "compile_launcher" / path.name, path.read_text("utf-8"), synced=False)
    for leftovers in (folder / "pch/tmp", folder / "twins", context.scratch):
        remove_tree(leftovers)
    Entry("cache", "measured").claim()
    for each in (*(folder / name for name in LAUNCHER_FOLDERS), context.scratch, context.peaks):
        each.mkdir(parents=True, exist_ok=True)
    (folder / "jobs.jsonl").touch()
    (folder / "reads/opened").unlink(missing_ok=True)
    # The launcher starts thousands of times, and may not write there itself.
    compileall = ["-m", "compileall", "-q", "--invalidation-mode=checked-hash"]
    context.platform.env.run([context.python.executable, "-IS", *compileall, folder / "compile_launcher"])
    memory = max(context.folder.graph.memory - _BESIDE_COMPILERS - _BESIDE_EACH * context.jobs, MIB)
    system = [Path("/usr"), sdk.prefix, *program_paths(context.python.executable)]
    config = {
        "jobs": context.jobs,
        "memory": memory if accel else 0,
        "peaks": str(context.peaks),
        "cache": compilers if accel and recipe.gpu_code != "none" and _has_ccache(context) else "",
        "quick": context.request.quick,
        "target_flags": target_flags(all_gpus()),
        # torch compiles some files for a few GPUs of its own choice, and its configuration is checked.
        "targets": [] if recipe.standalone else context.platform.route.build_targets,
        "dropped": dropped,
        "always_optimised": recipe.always_optimised,
        "precompile": (recipe.precompile or project_recipe().precompile) if accel else [],
        "shared_headers": str(context.shared_headers or ""),
        "shared_folders": _folders(context.shared_headers, context.users_site, *system),
        "private_folders": _folders(*context.granted),
        "shared_compiler": f"{sdk.llvm}/bin/clang",
        "shared_links": [context.view.name, *context.foundation_links],
        "reads": "keep" if context.node.backend == "pep517" else "note",
    }
    update_file(folder / "config.json", json.dumps(config), synced=False)

    def script(body: str) -> str:
        start = (
            f"import sys\nsys.path.insert(0, folder := {str(folder)!r})\nfrom compile_launcher import launch"
        )
        return f"#!{context.python.executable} -IS\n{start}\n{body}\n"

    def wrapper(command: list[str], linking: Sequence[str] = (), compiling: Sequence[str] = ()) -> str:
        return script(_COMPILE.format(command=command, linking=list(linking), compiling=list(compiling)))

    # ld.so may not know of this install. Only with an output, or `c++ -v` would try to link.
    run_path = [f"-Wl,-rpath,{sdk.lib}"] if sdk.layout != "system" and sdk.lib else []
    scripts = {"launch": wrapper([]), "miss": script("sys.exit(launch.miss(folder))"), "keep": KEEP_SCRIPT}
    # FindHIP takes a compiler called clang++ or hipcc for the HIP compiler, hence these names.
    for name, command in zip(("cc", "c++"), commands, strict=True):
        warnings = [f"-Wno-{each}" for each in _NEW_WARNINGS if "clang" in Path(command[0]).name]
        scripts[name] = wrapper(command, run_path, warnings)
    for name, text in scripts.items():
        update_file(folder / name, text, executable=True, synced=False)
    flags = context.tools.hipcc_flags
    hipcc = wrapper([str(sdk.hipcc), *flags], run_path)
    make_view(context.env.files, sdk, context.view, flags, hipcc, synced=False)


def _folders(*paths: str | Path | None) -> list[str]:
    return [f"{path}/" for path in paths if path]


def hook_backend(context: BuildContext) -> None:
    """In the process that runs the build backend, and in no other."""
    folder, together = str(context.launcher), context.request.accel and context.node.backend == "pep517"
    modules = f"(sys.path.append({folder!r}), __import__('compile_launcher.modules'))[1].modules"
    load = f"{modules}.install({folder!r}, {together})"
    line = f"import sys; b'_in_process.py' in open('/proc/self/cmdline', 'rb').read() and {load}\n"
    update_file(context.venv.site / "zzz-rocforge-modules.pth", line)


def sweep_command(context: BuildContext, answer: Path) -> list[str]:
    code = "import sys; sys.path.append(sys.argv[1]); from compile_launcher import reads; "
    code += "reads.sweep(*sys.argv[1:])"
    ours = ["/usr/include/", "/usr/lib/", "/usr/share/", "/lib/"] if context.env.own_root else []
    arguments = map(str, (context.launcher, _home.home(), answer, *ours))
    return [context.python.executable, "-IS", "-c", code, *arguments]


def _has_ccache(context: BuildContext) -> bool:
    found = context.steps_env.run(["ccache", "--version"], variables=context.variables())
    if not (usable := found.ok and version_tuple(found.output) >= (4, 1)):
        logger.info(
            "The build environment (%s) has no ccache 4.1 or newer, so compiled files are not cached.",
            context.env.name,
        )
    return usable


def _host_command(context: BuildContext, variable: str) -> list[str]:
    value, tools = context.node.settings[variable].value, context.tools
    command = value.split() or ["false"]
    if Path(value).parent == Path(f"{context.sdk.llvm}/bin") and tools.host_flags is not None:
        command += [*tools.clang_flags, *tools.host_flags]
    # Last on the path, since ROCm has its own copies of libraries that torch vendors.
    return [*command, "-idirafter", str(context.view / "include")]
