"""The options that build and plan share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from rocforge._cli import output
from rocforge._errors import InputError
from rocforge._plan import Options

Packages = Annotated[
    list[str],
    typer.Argument(metavar="PKG...", help="A recipe (torch, torch==2.5.1), folder, archive or git URL."),
]
Gpus = Annotated[
    list[str] | None,
    typer.Option("--gpu", help="A target or product name; repeatable. Default: this machine's."),
]
EnvName = Annotated[str, typer.Option("--env", help="auto, host, debian or container:IMAGE.")]
SourceText = Annotated[
    str | None, typer.Option("--source", help="A folder, archive, git URL[@REF], or debian.")
]
PythonPath = Annotated[str | None, typer.Option("--python", help="The Python to build for.")]
RocmPath = Annotated[str | None, typer.Option("--rocm", help="The ROCm install on the host.")]
Mirror = Annotated[
    str | None, typer.Option("--mirror", help="A Debian mirror or dated snapshot for the env.")
]
For = Annotated[
    str | None, typer.Option("--for", metavar="FILE", help="Build for the machine of `doctor --save`.")
]
TorchStack = Annotated[str | None, typer.Option("--torch", metavar="STACK", help="Build against its torch.")]
Lean = Annotated[bool, typer.Option("--lean", help="Leave out distributed, profiler and CPU back ends.")]
Quick = Annotated[bool, typer.Option("--quick", help="Low optimisation, to try a set-up.")]
Sets = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A switch; repeatable.")]
Patches = Annotated[list[str] | None, typer.Option("--patch", metavar="FILE", help="A patch; repeatable.")]
Jobs = Annotated[int | None, typer.Option("--jobs", "-j", help="At most this many compilers at once.")]
Memory = Annotated[str | None, typer.Option("--memory", metavar="SIZE", help="The memory to plan for: 8G.")]
Rebuild = Annotated[bool, typer.Option("--rebuild", help="Build the named packages again, with the cache.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="The same, with nothing cached.")]
NoAccel = Annotated[bool, typer.Option("--no-accel", help="Compile as upstream's own build would.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Consent to downloads and to installing host tools.")]
Out = Annotated[str, typer.Option("--out", metavar="DIR", help="Where the wheels go.")]
StackName = Annotated[str | None, typer.Option("--name", help="The stack. Default: named after the targets.")]


@dataclass(frozen=True)
class Given:
    packages: list[str]
    options: Options
    yes: bool
    out: str
    as_json: bool


def with_build_options(action: Callable[[Given], None]) -> Callable[..., None]:
    def command(
        packages: Packages,
        gpu: Gpus = None,
        env: EnvName = "auto",
        source: SourceText = None,
        python: PythonPath = None,
        rocm: RocmPath = None,
        mirror: Mirror = None,
        machine: For = None,
        torch: TorchStack = None,
        lean: Lean = False,
        quick: Quick = False,
        sets: Sets = None,
        patch: Patches = None,
        jobs: Jobs = None,
        memory: Memory = None,
        rebuild: Rebuild = False,
        fresh: Fresh = False,
        no_accel: NoAccel = False,
        yes: Yes = False,
        out: Out = "wheelhouse",
        name: StackName = None,
        as_json: output.JsonFlag = False,
    ) -> None:
        options = Options(
            gpus=gpu or [],
            env=env,
            source=source,
            python=python,
            rocm=rocm,
            mirror=mirror,
            machine=machine,
            torch=torch,
            lean=lean,
            quick=quick,
            settings=dict(map(_name_and_value, sets or [])),
            patches=patch or [],
            jobs=jobs,
            memory=memory,
            rebuild=rebuild,
            fresh=fresh,
            accel=not no_accel,
            name=name,
        )
        action(Given(packages, options, yes, out, as_json))

    command.__doc__ = action.__doc__
    return command


def _name_and_value(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value.", f"Write it like --set {name or 'USE_OPENCV'}=1.")
    return name, value
