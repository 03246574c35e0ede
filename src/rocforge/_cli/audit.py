"""``rocforge audit``: what a wheel, a library or an installed package holds and needs."""

from pathlib import Path
from typing import Annotated

import typer

from rocforge._audit import Audit, audit
from rocforge._audit.library import newest
from rocforge._audit.locate import wheels_in
from rocforge._cli import output
from rocforge._text import counted, format_size

_BACKENDS = {
    "rocm": "built for ROCm",
    "cuda": "built for NVIDIA's CUDA, with no AMD GPU code",
    "mixed": "built for both ROCm and CUDA",
    "cpu": "CPU-only, with no GPU code",
}
_OWNERS = {"rocm": "ROCm", "torch": "torch", "cuda": "CUDA", "other": "other"}


def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Wheels, libraries, folders or installed packages.")
    ],
    gpu: Annotated[
        list[str] | None,
        typer.Option(
            "--gpu", help="Check only for code for this GPU, such as gfx1010 or 'RX 580'. Repeatable."
        ),
    ] = None,
    machine: Annotated[
        str | None,
        typer.Option(
            "--for",
            metavar="FILE",
            help="Check whether it loads on another machine, given that machine's `doctor --save` file.",
        ),
    ] = None,
    json: output.JsonFlag = False,
) -> None:
    """Show which GPUs a wheel has code for, and what it needs. Nothing in it is run."""
    subjects = [subject for path in paths for subject in _subjects(path)]
    results = [audit(subject, gpus=gpu or (), machine=machine) for subject in subjects]
    if json:
        output.emit_json(results[0] if len(results) == 1 else _together(results))
    else:
        output.say(_verdict(results), "bold green" if all(each.ok for each in results) else "bold red")
        for result in results:
            output.say()
            _show(result)
        output.say(f"\n{_next_step(results)}", "bold")
    if not all(result.ok for result in results):
        raise typer.Exit(1)


def _subjects(path: str) -> list[Path | str]:
    """A folder of wheels stands for its wheels."""
    wheels = wheels_in(Path(path)) if path else []
    return [*wheels] or [path]


def _together(results: list[Audit]) -> dict[str, object]:
    return {
        "targets": sorted({target for result in results for target in result.targets}),
        "glibc": newest(result.glibc for result in results),
        "problems": [problem for result in results for problem in result.problems],
        "audits": results,
    }


def _verdict(results: list[Audit]) -> str:
    failed = [each for each in results if not each.ok]
    if len(results) > 1:
        return f"Of the {len(results)} that were audited, {len(failed) or 'none'} failed."
    (result,) = results
    if lacking := [fit.gpu for fit in result.gpus if not fit.has_code]:
        return f"Failed: code for {', '.join(lacking)} is missing."
    if failed:
        return f"Failed: found {counted(sum(each.status == 'fail' for each in result.problems), 'problem')}."
    targets = [fit.gpu for fit in result.gpus] or result.targets
    code = f"contains GPU code for {', '.join(targets)}" if targets else "has no AMD GPU code of its own"
    return f"It {code}. " + ("See the problems below." if result.problems else "No problems were found.")


def _next_step(results: list[Audit]) -> str:
    problems = [problem for result in results for problem in result.problems]
    if problems:
        first = next((each for each in problems if each.status == "fail"), problems[0])
        return f"Start with the advice under [{first.id}] above."
    if not (results[0].gpus or results[0].machine):
        return "To check for one GPU, add --gpu NAME. To check for another machine, add --for FILE."
    return (
        "Nothing was run. To check the results on a GPU, install it and run `rocforge verify --python PATH`."
    )


def _show(result: Audit) -> None:
    empty = not result.libraries and not result.kernels
    output.say(f"{result.path}: {'holds no binaries' if empty else _BACKENDS[result.backend]}", "bold")
    floors = {"glibc ": result.glibc, "GLIBCXX_": result.glibcxx, "CXXABI_": result.cxxabi}
    facts = {
        "targets": result.targets,
        "code objects": [f"v{version}" for version in result.code_object_versions],
        "bundles": sorted({form for library in result.libraries for form in library.bundle_formats}),
        "tags": result.tags,
        "at least": [f"{name}{version}" for name, version in floors.items() if version],
        **{f"needs ({_OWNERS[owner]})": names for owner, names in result.needs.items()},
        "run paths": sorted({path for library in result.libraries for path in library.run_paths}),
    }
    for name, values in facts.items():
        if values:
            output.say(f"  {name:<14}{', '.join(values)}")

    rows = [
        [each.name, format_size(each.size), _code(each.code_objects, each.intermediate, each.kpack)]
        for each in result.libraries
        if each.code_objects or each.intermediate or each.kpack is not None
    ]
    rows += [
        [each.name, f"{each.files} files", _code(each.code_objects, [], None)]
        for each in result.kernels
        if each.code_objects
    ]
    if rows:
        output.say()
        output.table(["GPU code in", "Size", "Code objects"], rows)

    if result.problems or result.gpus or result.machine:
        output.say()
    for fit in result.gpus:
        if fit.has_code:
            output.say(f"ok: There is code for {fit.gpu}.", "green")
    if (
        result.machine
        and result.ok
        and {"not-recorded", "no-gpu"}.isdisjoint(each.id for each in result.problems)
    ):
        output.say(f"ok: Nothing in {result.machine} keeps it from loading there.", "green")
    for problem in result.problems:
        style = "red" if problem.status == "fail" else "yellow"
        output.say(f"{problem.status}: {problem.summary} [{problem.id}]", style)
        output.say(f"      {problem.fix}")


def _code(code_objects: dict[str, int], intermediate: list[str], kpack: list[str] | None) -> str:
    by_count: dict[int, list[str]] = {}
    for target, count in code_objects.items():
        by_count.setdefault(count, []).append(target)
    parts = [f"{count} for {' '.join(targets)}" for count, targets in sorted(by_count.items(), reverse=True)]
    if intermediate:
        parts.append(f"intermediate code for {' '.join(intermediate)}")
    if kpack is not None:
        parts.append(f"in kpack archives: {' '.join(kpack)}")
    return "; ".join(parts)
