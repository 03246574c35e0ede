"""A view: a folder of links and small files that gives any install the shape PyTorch expects."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from rocforge._files import update_file
from rocforge._rootfs import Rootfs
from rocforge._sdk.find import Sdk

# A path in the view, and either the file it links to or its text.
_Entries = dict[str, Path | str]

_SYSTEM_TOOLS = ("hipconfig", "hipify-perl", "rocminfo", "rocm_agent_enumerator")
_VERSION_HEADER = "include/rocm-core/rocm_version.h"
_LOWER_CASE_HIP = re.compile(r"(find_dependency\s*\(\s*)hip\b(?=[\s)])")


def make_view(
    files: Rootfs, sdk: Sdk, view: Path, flags: Sequence[str] = (), hipcc: str = "", *, synced: bool = True
) -> None:
    """Make or mend the view; what is already right keeps its time stamp.

    Its ``bin/hipcc`` adds ``flags``, unless ``hipcc`` is the text of a script to put there.
    """
    entries = _mirror(files, sdk) | _compiler(files, sdk, flags) | _headers(sdk) | _cmake(files, sdk, view)
    entries |= _stray_headers(files, sdk)
    if hipcc:
        entries["bin/hipcc"] = hipcc
    _open_up(files, entries)
    for name, content in sorted(entries.items()):
        path = view / name
        # Never write through a link: it leads into the install.
        for parent in reversed(Path(name).parents[:-1]):
            if (view / parent).is_symlink():
                (view / parent).unlink()
        if isinstance(content, str):
            update_file(path, content, executable=content.startswith("#!"), synced=synced)
        elif not path.is_symlink() or Path(os.readlink(path)) != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            path.symlink_to(content)


def view_variables(sdk: Sdk, view: Path) -> dict[str, str]:
    variables = {"ROCM_PATH": str(view), "ROCM_HOME": str(view), "CMAKE_PREFIX_PATH": str(view)}
    variables["ROCM_SOURCE_DIR"] = str(view)
    if sdk.llvm:
        variables["HIP_CLANG_PATH"] = str(sdk.llvm / "bin")
    if sdk.layout == "component" and "rccl" in sdk.cmake:
        variables["RCCL_DIR"] = str(view / "lib/cmake/rccl")
    return variables


def _mirror(files: Rootfs, sdk: Sdk) -> _Entries:
    """All of an install that has a folder to itself; of a distribution's, what belongs to ROCm."""
    if sdk.layout != "system":
        return {name: sdk.prefix / name for name in files.names(sdk.prefix)}
    tools = files.glob(
        sdk.prefix, *(f"bin/{tool}" for tool in _SYSTEM_TOOLS), "share/hip", "include/roctracer"
    )
    libraries = (
        files.glob(sdk.lib, "lib*hip*.so", "libroc*.so", "libMIOpen.so", "librccl.so") if sdk.lib else []
    )
    entries: _Entries = {str(path.relative_to(sdk.prefix)): path for path in tools}
    return entries | {f"lib/{path.name}": path for path in libraries}


def _compiler(files: Rootfs, sdk: Sdk, flags: Sequence[str]) -> _Entries:
    hipcc = shlex.join([str(sdk.hipcc), *flags])
    entries: _Entries = {"bin/hipcc": f'#!/bin/sh\nexec {hipcc} "$@"\n'}
    if not (sdk.layout != "system" and files.exists(sdk.prefix / "bin/hipcc_cmake_linker_helper")):
        # FindHIP passes clang's folder as the first argument.
        entries["bin/hipcc_cmake_linker_helper"] = f'#!/bin/sh\nshift\nexec {hipcc} "$@"\n'
    if sdk.llvm:
        entries["llvm"] = sdk.llvm
    if sdk.bitcode and sdk.bitcode.name == "bitcode":
        entries["amdgcn"] = sdk.bitcode.parent
    return entries


def _headers(sdk: Sdk) -> _Entries:
    entries: _Entries = {"include/hip": sdk.include / "hip"} if sdk.include else {}
    # Without this header PyTorch takes HIP's build number for ROCm's patch level.
    major, minor, patch = sdk.version.split(".")
    entries[_VERSION_HEADER] = sdk.version_header or (
        "#pragma once\n"
        f"#define ROCM_VERSION_MAJOR {major}\n"
        f"#define ROCM_VERSION_MINOR {minor}\n"
        f"#define ROCM_VERSION_PATCH {patch}\n"
        f'#define ROCM_BUILD_INFO "{sdk.version}"\n'
    )
    return entries


def _stray_headers(files: Rootfs, sdk: Sdk) -> _Entries:
    """Those that PyTorch's sources, or ROCm's own, include from folders that nothing puts on the path."""
    # ROCm 7 has dropped the wrappers that stood directly in include/.
    names = [path.name for path in files.glob(sdk.prefix, "include/roctracer/roc*.h")]
    entries: _Entries = {
        f"include/{name}": f'#include "roctracer/{name}"\n'
        for name in names
        if not files.exists(sdk.prefix / "include" / name)
    }
    # TheRock brings its own libdrm, which rocm_smi's headers include.
    if drm := files.first(sdk.prefix, "lib/rocm_sysdeps/include/libdrm"):
        entries["include/libdrm"] = drm
    return entries


def _cmake(files: Rootfs, sdk: Sdk, view: Path) -> _Entries:
    """A config finds its prefix from its own path, so it is included where it lies, never linked."""
    entries: _Entries = {}
    if sdk.find_hip:
        entries |= {
            f"lib/cmake/hip/{path.name}": path for path in files.glob(sdk.find_hip.parent, "FindHIP*")
        }
    for config in sdk.cmake.values():
        folder, text = config.parent, files.read(config)
        mended = _LOWER_CASE_HIP.sub(r"\1HIP", text)
        if sdk.layout == "component" and mended != text and config.is_relative_to(sdk.prefix):
            # Those releases had no package called hip that went together with FindHIP.
            entries[str(config.relative_to(sdk.prefix))] = mended
            folder = view / folder.relative_to(sdk.prefix)
        stem = config.name.removesuffix(".cmake")
        package = re.sub("(-config|Config)$", "", stem)
        for path in files.glob(config.parent, f"{stem}-version.cmake", f"{stem}Version.cmake"):
            entries[f"lib/cmake/{package}/{path.name}"] = f'include("{folder / path.name}")\n'
        ours = _hip_settings(view) if package == "hip" else ""
        entries.setdefault(f"lib/cmake/{package}/{config.name}", f'include("{folder / config.name}")\n{ours}')
    return entries


def _hip_settings(view: Path) -> str:
    return (
        # HIP's config names the real hipcc, which FindHIP would then run in place of the view's.
        f'set(HIP_HIPCC_EXECUTABLE "{view}/bin/hipcc")\n'
        # From 2.8 on, PyTorch looks for this header only beside HIP's own, and not in ROCM_PATH.
        f'set(ROCM_VERSION_HEADER_PATH "{view}/{_VERSION_HEADER}")\n'
    )


def _open_up(files: Rootfs, entries: _Entries) -> None:
    """Turn each linked folder that has entries of ours below it into a folder of links."""
    for name in list(entries):
        for parent in map(str, reversed(Path(name).parents[:-1])):
            if isinstance(real := entries.pop(parent, None), Path):
                for child in files.names(real):
                    entries.setdefault(f"{parent}/{child}", real / child)
