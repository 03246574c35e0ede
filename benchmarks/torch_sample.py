"""Time a seeded sample of an optimised torch's compiles against upstream's own way.

    python benchmarks/torch_sample.py [--files 100] [--seed 1] [--gpu GPU] [--second GPU] [--whole FOLDER]
                                      [--compare DIR]

Three new build folders are configured, and their headers generated. ninja then compiles the sample in each:
with --no-accel; cold with all acceleration, which pays for every precompiled header that it needs; and for a
second target from the cache. Run it on a quiet machine.

A sample needs many of the precompiled headers that a whole build does, so ours is compiled again with those
ready, and with no more from the cache than before. The difference is what they cost. --whole is the folder of
a whole build with an empty cache. With it, each way gets the sample's share of all fixed costs but the gate:
its own configuring, that build's links and packing, and as many more headers as that build made.

--compare also compiles the sample without precompiled headers, keeps both objects in DIR, and exits 1 if
their machine code differs.
"""

import argparse
import json
import random
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from headers import header_seconds
from object_code import differences

import rocforge
from rocforge._build import cmake, steps
from rocforge._build.context import BuildContext
from rocforge._build.records import Records
from rocforge._env import compiler_cache
from rocforge._journal import read_journal
from rocforge._plan.folder import BuildFolder
from rocforge._plan.report import graph_for_stack
from rocforge._plan.request import Request


class Configured(Exception):
    pass


class Times(NamedTuple):
    start: float
    making_headers: float
    headers_ready: float


@contextmanager
def configured(**options: Any) -> Iterator[BuildContext]:
    def stop(progress: rocforge.Progress) -> None:
        if progress.step in ("canaries", "compile"):
            raise Configured

    with suppress(Configured):
        rocforge.build("torch", rebuild=True, yes=True, on_progress=stop, **options)
    graph, _ = graph_for_stack(Request("torch", rebuild=True, **options))
    folder = BuildFolder(graph.nodes[0], graph)
    try:
        with (
            compiler_cache(folder.node.copy.origin) as cache,
            (folder.path / "sample.log").open("a", buffering=1) as log,
        ):
            steps.tools(context := BuildContext(folder, {}, cache, log))
            yield context
    finally:
        shutil.rmtree(folder.path)


def setting_up(context: BuildContext) -> float:
    """The seconds that pass before a folder's first compile."""
    start = time.monotonic()
    cmake.out_of_order(context, [])
    return time.monotonic() - start + sum(context.journal.seconds.values())


def linking_and_packing(whole: Path) -> float:
    links = sum(each.seconds for each in Records(whole / "launcher").news() if each.kind == "link")
    return links + read_journal(whole).seconds["package"]


def compile_sample(context: BuildContext, sample: list[str], *variables: str) -> float:
    ninja = ["env", *variables, *cmake.out_of_order(context, sample)]
    for name in sample:
        (context.cmake_build / name).unlink(missing_ok=True)
    (context.launcher / "jobs.jsonl").write_text("")
    start = time.monotonic()
    context.run(ninja, cwd=context.cmake_build)
    return time.monotonic() - start


def tally(context: BuildContext) -> str:
    records = Records(context.launcher).news()
    counts, seconds = Counter[str](), Counter[str]()
    for each in records:
        counts[f"{each.kind} {each.how}"] += 1
        seconds[f"{each.kind} {each.how}"] += each.seconds
    return ", ".join(f"{count} {kind} in {seconds[kind]:.0f} s" for kind, count in sorted(counts.items()))


def compare_without_headers(context: BuildContext, sample: list[str], keep: Path) -> bool:
    keep.mkdir(parents=True, exist_ok=True)
    pairs = []
    for number, name in enumerate(sample):
        stem = f"{number}-{Path(name).name}"
        pairs.append(
            (shutil.move(context.cmake_build / name, keep / f"{stem}.with"), keep / f"{stem}.without")
        )
    config = context.launcher / "config.json"
    # The cache stays on, since it adds flags. A fresh build takes nothing from it.
    config.write_text(json.dumps(json.loads(config.read_text()) | {"precompile": []}))
    print(f"Without precompiled headers: {compile_sample(context, sample):.0f} s ({tally(context)})")
    kinds = Counter[str]()
    for name, (one, other) in zip(sample, pairs, strict=True):
        shutil.move(context.cmake_build / name, other)
        kinds[kind := differences(one, other)] += 1
        if kind.startswith("other code"):
            print(f"{name}: {kind}")
    print("With against without:", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()))
    return not any(kind.startswith("other code") for kind in kinds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--gpu", default="gfx1010")
    parser.add_argument("--second", default="gfx1030")
    parser.add_argument("--whole", type=Path, metavar="FOLDER")
    parser.add_argument("--compare", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)

    with configured(gpus=arguments.gpu, fresh=True, accel=False) as plain:
        everything = sorted(m[2] for m in map(cmake.OBJECT.fullmatch, cmake.pending(plain)) if m)
        sample = random.Random(arguments.seed).sample(everything, arguments.files)
        start, upstream = setting_up(plain), compile_sample(plain, sample)
        print(f"{len(sample)} of {len(everything)} compiles, plain: {upstream:.0f} s ({tally(plain)})")
    ways = {"upstream's way": Times(start, upstream, upstream)}

    def measure(way: str, context: BuildContext, *variables: str) -> None:
        taken = [setting_up(context)]
        for headers in ("making its headers", "headers ready"):
            taken.append(seconds := compile_sample(context, sample, *variables))
            print(f"{way}, {headers}: {seconds:.0f} s, {upstream / seconds:.2f}x ({tally(context)})")
        ways[way] = Times(*taken)

    with configured(gpus=arguments.gpu, fresh=True) as fast:
        measure("cold", fast)
        print(f"It made {(layers := len(header_seconds(fast.launcher)))} layers of headers")
        same = not arguments.compare or compare_without_headers(fast, sample, arguments.compare)
    with configured(gpus=arguments.second) as other:
        measure("second target", other, "CCACHE_READONLY=1")
    if whole := arguments.whole:
        share, end = len(sample) / len(everything), linking_and_packing(whole)
        more, totals = len(header_seconds(whole / "launcher")) / layers, []
        for way, times in ways.items():
            fixed = times.start + more * (times.making_headers - times.headers_ready) + end
            totals.append(seconds := times.headers_ready + share * fixed)
            ratio, forecast = totals[0] / seconds, f"{seconds / share / 60:.0f} minutes for all files"
            print(f"{way}, with its share of {fixed:.0f} s: {seconds:.0f} s, {ratio:.2f}x, {forecast}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
