"""Whether binaries will load on the machine that a record describes."""

from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import compatible_tags, cpython_tags

from rocforge._audit.checks import promised_glibc, valid_tags
from rocforge._audit.records import Audit, Problem, some
from rocforge._machine import Machine
from rocforge._text import version_tuple

# These can be put right on that machine, without another build.
REPAIRABLE_THERE = ("missing-library", "not-recorded", "no-gpu")

_REBUILD = "Build it for that machine, with `rocforge build --for`."


def problems(audit: Audit, machine: Machine) -> Iterator[Problem]:
    other = [each for each in audit.libraries if each.machine and each.machine != machine.arch]
    if machine.arch and other:
        summary = f"{other[0].name} is built for {other[0].machine}, and that machine is {machine.arch}."
        yield Problem("wrong-cpu", "fail", summary, "Build it on a machine of that kind.")
    yield from _floors(audit, machine)
    if machine.python:
        yield from _python(audit, machine.python)
    yield from _libraries(audit, machine)
    if audit.targets and not audit.gpus and not machine.gpus:
        summary = "That machine has no AMD GPU, so the GPU code cannot run there."
        yield Problem("no-gpu", "warn", summary, "If it is going to get one, name that with --gpu.")
    facts = {
        "glibc": audit.glibc and not machine.glibc,
        "libstdc++": audit.glibcxx and not machine.glibcxx,
        "Python": audit.tags and not machine.python,
        "libraries": any(audit.needs.values()) and machine.libraries is None,
    }
    if unknown := [name for name, lacking in facts.items() if lacking]:
        summary = f"Not checked, since the --for file says nothing of that machine's {', '.join(unknown)}."
        yield Problem(
            "not-recorded", "warn", summary, "Run `rocforge doctor --save FILE` on that machine again."
        )


def _floors(audit: Audit, machine: Machine) -> Iterator[Problem]:
    def newer(needed: str | None, there: str | None) -> bool:
        return bool(needed and there) and version_tuple(needed or "") > version_tuple(there or "")

    fix = f"{_REBUILD} Never replace the system's own libraries."
    tags = valid_tags(audit.tags)
    if newer(audit.glibc, machine.glibc):
        names = [each.name for each in audit.libraries if newer(each.glibc, machine.glibc)]
        summary = f"It needs glibc {audit.glibc} ({some(names)}), and that machine has {machine.glibc}."
        yield Problem("glibc-too-new", "fail", summary, fix)
    elif tags and all(newer(promised_glibc(tag.platform), machine.glibc) for tag in tags):
        summary = f"It is tagged {some(audit.tags)}, which pip refuses with glibc {machine.glibc}."
        yield Problem("glibc-too-new", "fail", summary, fix)
    for prefix, needed, there in (
        ("GLIBCXX", audit.glibcxx, machine.glibcxx),
        ("CXXABI", audit.cxxabi, machine.cxxabi),
    ):
        if newer(needed, there):
            summary = f"It needs {prefix}_{needed}, and that machine's libstdc++ ends at {prefix}_{there}."
            yield Problem("libstdcxx-too-new", "fail", summary, fix)


def runs_on(tag: str, python: str) -> bool:
    """On an ordinary CPython of that version: no record tells of a free-threaded one."""
    version = version_tuple(python)[:2]
    name = "cp" + "".join(map(str, version))
    abi = f"{name}m" if version < (3, 8) else name
    accepted = [*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, name, ["any"])]
    pairs = {(each.interpreter, each.abi) for each in accepted}
    return any((each.interpreter, each.abi) in pairs for each in valid_tags([tag]))


def _python(audit: Audit, python: str) -> Iterator[Problem]:
    if audit.tags and not any(runs_on(tag, python) for tag in audit.tags):
        summary = f"It is tagged {some(audit.tags)}, and that machine's Python is {python}."
        yield Problem("wrong-python", "fail", summary, _REBUILD)
    try:
        allowed = SpecifierSet(audit.requires_python or "")
    except InvalidSpecifier:
        return  # pip installs such a wheel too.
    # A record may name only the series, which stands for any of its releases.
    releases = [python] if python.count(".") > 1 else [f"{python}.{patch}" for patch in range(100)]
    if not any(map(allowed.contains, releases)):
        summary = f"It requires Python {allowed}, and that machine's Python is {python}."
        yield Problem("wrong-python", "fail", summary, "Use another Python there, or another release of it.")


def unjudged_gpus(machine: Machine) -> Iterator[Problem]:
    """The cards that a build would be for, but whose target the record does not name."""
    cards = [card for card in machine.gpus if not card.integrated] or machine.gpus
    if names := [card.name for card in cards if not card.target]:
        summary = (
            f"The --for file does not say which kind of GPU this is, so it was not checked: {some(names)}."
        )
        yield Problem("unknown-gpu", "fail", summary, "Name it with --gpu. `rocminfo` shows its target.")


def _libraries(audit: Audit, machine: Machine) -> Iterator[Problem]:
    rocm = audit.needs["rocm"]
    hip = next((name.rpartition(".")[2] for name in rocm if name.startswith("libamdhip64.so.")), None)
    there = set(machine.libraries or ())
    if hip and machine.hip and machine.hip.partition(".")[0] != hip and f"libamdhip64.so.{hip}" not in there:
        summary = f"It needs libamdhip64.so.{hip}, of ROCm {hip}, and that machine has HIP {machine.hip}."
        yield Problem("wrong-rocm", "fail", summary, _REBUILD)
        rocm = []
    # torch's own libraries come with torch, and the loader with every system.
    wanted = [*rocm, *audit.needs["cuda"], *audit.needs["other"]]
    missing = [name for name in wanted if name not in there and not name.startswith("ld-linux")]
    if missing and machine.libraries is not None:
        fix = (
            "Install those libraries on that machine, or move the build as a container with `rocforge image`."
        )
        yield Problem("missing-library", "fail", f"That machine lacks {some(missing, 12)}.", fix)
