"""The compilers here are small programs that really take the memory."""

import contextlib
import subprocess
import sys
import time

import psutil
from launcher.launching import launcher, records
from synthetic_rocm import script

MB = 1 << 20
GREEDY = """
import sys, time
held = []
for _ in range(int(sys.argv[1]) // 8):
    held.append(b"x" * (8 << 20))
    time.sleep(0.02)
time.sleep(0.3)
"""


def peak_of(processes):
    """Of the compilers together."""
    peak = 0
    while any(process.poll() is None for process in processes):
        with contextlib.suppress(psutil.Error):
            running = [psutil.Process(process.pid) for process in processes if process.poll() is None]
            peak = max(peak, sum(child.memory_info().rss for each in running for child in each.children()))
        time.sleep(0.05)
    return peak


def test_files_that_outgrow_their_share_take_turns_and_are_remembered(tmp_path):
    start = [*launcher(tmp_path, jobs=8, memory=1500 * MB), sys.executable, "-IS", "-c", GREEDY]

    def compile_all():
        processes = [subprocess.Popen([*start, "1000", "-c", f"{name}.cpp"], cwd=tmp_path) for name in "ac"]
        assert 900 * MB < peak_of(processes) < 1500 * MB
        assert [process.returncode for process in processes] == [0, 0]
        return [each["how"] for each in records(tmp_path)]

    assert compile_all() == ["stopped", "plain", "plain"]
    assert compile_all()[3:] == ["plain", "plain"]


def test_small_files_run_together_and_one_file_always_runs(tmp_path):
    meet = script(tmp_path, "cc", '#!/bin/sh\ntouch "$2"; until [ -e a.c -a -e b.c ]; do sleep 0.05; done\n')
    start = launcher(tmp_path, memory=1500 * MB)
    both = [subprocess.Popen([*start, meet, "-c", name], cwd=tmp_path) for name in ("a.c", "b.c")]
    assert [process.wait(60) for process in both] == [0, 0]
    subprocess.run(
        [*launcher(tmp_path, memory=MB), sys.executable, "-c", GREEDY, "200", "-c", "a.c"], check=True
    )


def test_a_killed_compiler_is_run_again_alone_but_only_once(tmp_path):
    start = launcher(tmp_path, memory=4000 * MB)
    once = script(tmp_path, "once", "#!/bin/sh\n[ -e was ] && exit 0; touch was; kill -9 $$\n")
    done = subprocess.run([*start, once, "-c", "a.cpp"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, [each["how"] for each in records(tmp_path)]) == (0, ["stopped", "plain"])
    said = "g++: fatal error: Killed signal terminated program cc1plus"
    driver = script(
        tmp_path, "g++", f"#!/bin/sh\n[ -e said ] && exit 0; touch said; echo {said} >&2; exit 1\n"
    )
    done = subprocess.run([*start, driver, "-c", "a.cpp"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    done = subprocess.run([*start, "sh", "-c", "kill -9 $$", "-c", "a.cpp"], capture_output=True, text=True)
    assert done.returncode == 137 and "killed by signal 9" in done.stderr
