"""Whether binaries will load on the machine that a record describes."""

import re
from collections.abc import Iterator

from rocforge._audit.records import Audit, Problem, some
from rocforge._machine import Machine
from rocforge._text import version_tuple

# These can be put right on that machine, without another build.
REPAIRABLE_THERE = ("missing-library", "not-recorded")

_REBUILD = "Build it for that machine, with `rocforge build --for`."


def problems(audit: Audit, machine: Machine) -> Iterator[Problem]:
    other = [each for each in audit.libraries if each.machine and each.machine != machine.arch]
    if machine.arch and other:
        summary = f"{other[0].name} is built for {other[0].machine}, and that machine is {machine.arch}."
        yield Problem("wrong-cpu", "fail", summary, "Build it on a machine of that kind.")
    yield from _floors(audit, machine)
    if machine.python and audit.tags and not any(runs_on(tag, machine.python) for tag in audit.tags):
        summary = f"It is tagged {some(audit.tags)}, and that machine's Python is {machine.python}."
        yield Problem("wrong-python", "fail", summary, _REBUILD)
    yield from _libraries(audit, machine)
    facts = {
        "glibc": audit.glibc and not machine.glibc,
        "libstdc++": audit.glibcxx and not machine.glibcxx,
        "Python": audit.tags and not machine.python,
        "libraries": any(audit.needs.values()) and machine.libraries is None,
        "GPUs": audit.targets and not audit.gpus,
    }
    if unknown := [name for name, lacking in facts.items() if lacking]:
        summary = f"Not judged, since the record says nothing of that machine's {', '.join(unknown)}."
        yield Problem("not-recorded", "warn", summary, "Run `rocforge doctor --save` there.")


def _floors(audit: Audit, machine: Machine) -> Iterator[Problem]:
    def newer(needed: str | None, there: str | None) -> bool:
        return bool(needed and there) and version_tuple(needed or "") > version_tuple(there or "")

    fix = f"{_REBUILD} Never replace the system's own libraries."
    if newer(audit.glibc, machine.glibc):
        names = [each.name for each in audit.libraries if newer(each.glibc, machine.glibc)]
        summary = f"It needs glibc {audit.glibc} ({some(names)}), and that machine has {machine.glibc}."
        yield Problem("glibc-too-new", "fail", summary, fix)
    elif audit.tags and all(newer(_tagged_glibc(tag), machine.glibc) for tag in audit.tags):
        summary = f"It is tagged {some(audit.tags)}, which pip refuses with glibc {machine.glibc}."
        yield Problem("glibc-too-new", "fail", summary, fix)
    for prefix, needed, there in (
        ("GLIBCXX", audit.glibcxx, machine.glibcxx),
        ("CXXABI", audit.cxxabi, machine.cxxabi),
    ):
        if newer(needed, there):
            summary = f"It needs {prefix}_{needed}, and that machine's libstdc++ ends at {prefix}_{there}."
            yield Problem("libstdcxx-too-new", "fail", summary, fix)


def _tagged_glibc(tag: str) -> str | None:
    match = re.search(r"manylinux_(\d{1,3})_(\d{1,3})_", tag)
    return f"{match[1]}.{match[2]}" if match else None


def runs_on(tag: str, python: str) -> bool:
    interpreters, _, rest = tag.partition("-")
    if re.match(r"cp\d+t-", rest):
        return False  # A free-threaded Python is another one, of which no record tells.
    exact = rest.startswith("cp")
    for match in re.finditer(r"(?:cp|py)3(\d{0,3})", interpreters):
        wanted, there = (3, int(match[1] or 0)), version_tuple(python)[:2]
        if wanted == there or (wanted < there and not exact):
            return True
    return False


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
        fix = "Install the packages that have them there, or take the whole stack along: `rocforge image`."
        yield Problem("missing-library", "fail", f"That machine lacks {some(missing, 12)}.", fix)
