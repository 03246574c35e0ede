"""Keeping objects in ccache.

ccache cannot read HIP's command lines, and would key a precompiled header by its place. So it is shown a
plain command, whose "compiler" is the launcher again, and the real one goes into the compiler's identity. It
never preprocesses: the headers that it checks are those which every pass of the compile reported.

It also keeps the results of single passes, under keys of our own.
"""

from __future__ import annotations

import hashlib
import json
import os
import re

from .programs import Runner, prerequisites, remove, write

COMMAND = "ROCFORGE_COMMAND"
# Raise this when a change to the launcher can change an object. Nothing made the old way is then used again.
METHOD = 3

# These read or write files that no dependency list names, or depend on the machine.
_UNSAFE = re.compile(
    r"@.*|-v|-H|-Wp,-M.*|.*=native|--?(coverage|save-temps|analyze|config|specs).*|-gsplit-dwarf.*|-MJ.*"
    r"|-f(profile|plugin|pass-plugin|time-trace|test-coverage|modules|stack-usage|dump|syntax-only).*"
    r"|-fsanitize-(ignore|black)list.*|-mlink-.*|-include-pch|--(hip-device-lib|rocm-device-lib-path).*"
)
# The "compiler" and the source of ``exchange``.
KEEP_SCRIPT = """#!/bin/sh
case " $* " in *" -E "*) exit 1 ;; esac
[ -n "$ROCFORGE_MADE" ] && cp "$ROCFORGE_MADE" "$ROCFORGE_OUTPUT" || exit 1
echo x: /bin/sh >"$ROCFORGE_OUTPUT.keep.d"
"""
ABSENT = "rocforge-unknown-headers"
PROBE = re.compile(r"/CMake(Scratch|Tmp)/|CompilerId")
READ_BY_COMPILERS = re.compile(r"HIP.*|HCC_.*|ROCM_.*|AMD_.*|CCC_.*|\w*(CPATH|_INCLUDE_PATH|DEVICE_LIB_PATH)")


def dependency_file(argv: list[str]) -> str:
    return argv[argv.index("-o") + 1] + ".cache.d"


def compile_through(folder: str, identity: str, argv: list[str], source: str, is_hip: bool) -> int | None:
    """None if this is no command to cache. Otherwise it leaves its ``dependency_file``.

    ``identity`` is a digest of the compilers and device libraries.
    """
    words = " ".join([*argv, *(os.environ.get(name, "") for name in os.environ if "HIPCC_" in name)]).split()
    if "-o" not in argv[:-1] or any(map(_UNSAFE.fullmatch, words)) or PROBE.search(os.path.abspath(source)):
        return None
    if is_hip and not any(word.startswith(("--offload-arch", "--amdgpu-target")) for word in words):
        return None  # The compiler would ask the machine for its GPU.
    argv, asked = without_dependency_options(argv)
    if bool(asked) != ("-MF" in asked) or "-MQ" in asked:
        return None
    build, output, listing = os.path.dirname(folder), argv[argv.index("-o") + 1], dependency_file(argv)
    if output == "-" or output.startswith("/dev/"):
        return None
    # The object then does not say which build folder made it, nor in which home torch's headers lay.
    home = re.sub(r"(?<=.)/builds/[^/]+\Z", "", build)
    argv += [f"-ffile-prefix-map={home}/=ROCFORGE_HOME/"] if home != build else []
    argv.append(f"-ffile-prefix-map={build}=.")
    settings = sorted(item for item in os.environ.items() if READ_BY_COMPILERS.fullmatch(item[0]))
    key = json.dumps([identity, argv, settings, os.getcwd()]).replace(json.dumps(build)[1:-1], "")
    key = key.replace(json.dumps(f"{home}/")[1:-1], "ROCFORGE_HOME/")
    key += json.dumps([word for word in argv if word.startswith("-D")])  # A path in a macro stays as it is.
    variables = {
        COMMAND: json.dumps(argv),
        "CCACHE_COMPILERCHECK": f"string:{hashlib.sha256(key.encode()).hexdigest()}",
        "CCACHE_COMPILERTYPE": "other",
        "CCACHE_BASEDIR": home,
        "CCACHE_DEPEND": "1",
        "CCACHE_DISABLE": "",
        "CCACHE_NOHASHDIR": "1",
    }
    shown = [os.path.join(folder, "miss"), "-x", "c++", "-c", source, "-MD", "-MF", listing, "-o", output]
    code = Runner()(["ccache", *shown], variables=variables)
    if code == 0 and asked:
        names = [os.path.abspath(name) for name in prerequisites(listing) if not name.endswith(ABSENT)]
        target = asked.get("-MT") or output.replace(" ", "\\ ")
        phony = [f"{name}:\n" for name in names[1:]] if "-MP" in asked else []
        write(asked["-MF"], "".join([f"{target}: {' '.join(names)}\n", *phony]))
    return code


def exchange(folder: str, key: str, output: str, made: str = "") -> bool:
    """Keep the file ``made`` under ``key``. Without one, write what is kept to ``output``, if anything is."""
    script, listing = os.path.join(folder, "keep"), output + ".keep.d"
    variables = {
        "CCACHE_COMPILERCHECK": f"string:{key}",
        "CCACHE_DISABLE": "",
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        "ROCFORGE_MADE": made,
        "ROCFORGE_OUTPUT": output,
    }
    shown = [script, "-x", "c++", "-c", script, "-MD", "-MF", listing, "-o", output]
    code = Runner()(["ccache", *shown], os.devnull, variables)
    remove(listing)
    return code == 0


def never_again(listing: str) -> None:
    """For a compile whose headers are not all known: ccache cannot vouch for a file that is not there."""
    write(listing, f"x: {' '.join(prerequisites(listing))} {ABSENT}\n")


def without_dependency_options(argv: list[str]) -> tuple[list[str], dict[str, str]]:
    kept, asked, words = [], {}, iter(argv)
    for word in words:
        if word[:3] in ("-MF", "-MT", "-MQ"):
            asked[word[:3]] = word[3:] or next(words, "")
        elif word in ("-MD", "-MMD", "-MP"):
            asked[word] = ""
        else:
            kept.append(word)
    return kept, asked
