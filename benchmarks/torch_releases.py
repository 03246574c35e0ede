"""Try torch's recipe and the view of ROCm on each release's own CMake files and headers.

    python benchmarks/torch_releases.py [--env NAME]... [--gpu TARGET] [--wheels DIR] [--triton] [RELEASE...]

PyTorch publishes no source archive, but each wheel holds the release's LoadHIP.cmake, its headers and its
hipify. pip fetches the smallest, which is that for macOS (64 to 140 MB), and only the files in use are
unpacked. For each release, this compares the recipes' oldest Python, torchvision and torchaudio with the
wheels' metadata, and its Triton with what the wheel for Linux requires. That one is large, so only its list
of files and its metadata are fetched, by range requests. --triton checks nothing else. Then, in each Debian
root, it

1. makes the recipe's edits to those files, and runs that release's hipify;
2. configures a project with LoadHIP.cmake through a view, and checks ROCM_VERSION as a build does;
3. checks that the recipe asks for each part of ROCm that CMake required, and for none that is absent;
4. compiles the GPU code of a kernel on those headers.

The roots must be in ROCFORGE_HOME. Exits 1 if anything fails.
"""

import argparse
import email
import io
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from email.message import Message
from pathlib import Path
from typing import IO, Any

import httpx2
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from unearth import Link

from rocforge import RocforgeError, _sdk
from rocforge._env import Sandbox, open_env
from rocforge._gpus import gpu_for
from rocforge._plan.packages import Package, default_source
from rocforge._recipes import Facts, Tree, apply_edit, holds, known_recipe
from rocforge._sources.index import Indexes
from rocforge._text import MIB, version_tuple
from rocforge._triton import TRITON, paired_triton

TORCH = known_recipe("torch")
KERNEL = """
#include <ATen/cuda/Atomic.cuh>
#include <ATen/native/cuda/block_reduce.cuh>

template <typename T>
__global__ void sum(const T* in, T* out) {
  static_assert(C10_WARP_SIZE == WAVEFRONT);
  __shared__ float partial[WAVEFRONT];
  float total = at::native::cuda_utils::BlockReduceSum(float(in[threadIdx.x]), partial);
  if (threadIdx.x == 0) gpuAtomicAdd(out, T(total));
}
template __global__ void sum(const float*, float*);
template __global__ void sum(const c10::Half*, c10::Half*);
template __global__ void sum(const c10::BFloat16*, c10::BFloat16*);
"""
PROJECT = """
cmake_minimum_required(VERSION 3.27)
project(release CXX)
include(cmake/public/utils.cmake)
macro(find_package name)
  if("${ARGN}" MATCHES REQUIRED AND CMAKE_CURRENT_LIST_FILE MATCHES "LoadHIP.cmake$")
    file(APPEND ${CMAKE_BINARY_DIR}/required "${name}\\n")
  endif()
  _find_package(${name} ${ARGN})
endmacro()
include(cmake/public/LoadHIP.cmake)
if(NOT PYTORCH_FOUND_HIP)
  message(FATAL_ERROR "LoadHIP.cmake found no HIP")
endif()
# What Dependencies.cmake, which no wheel has, makes of these.
file(WRITE ${CMAKE_BINARY_DIR}/flags
     "-DROCM_VERSION=${ROCM_VERSION_DEV_INT} -DTORCH_HIP_VERSION=${TORCH_HIP_VERSION}")
"""
FLAGS = [
    "-DUSE_ROCM",
    "-D__HIP_NO_HALF_OPERATORS__=1",
    "-D__HIP_NO_HALF_CONVERSIONS__=1",
    "-Iaten/src",
    "-I.",
]
HIPIFY = """
import sys
sys.path.append("torch/utils")
from hipify.hipify_python import hipify
folders = ["aten/src/ATen/cuda", "aten/src/ATen/native/cuda", "c10/cuda", "torch/headeronly/cuda"]
hipify(".", output_directory=".", includes=[f"./{each}/*" for each in folders], hip_clang_launch=True)
"""


def download(name: str, version: str, folder: Path) -> Path:
    """``version`` may end in ``.*``. A wheel that is in ``folder`` is not fetched again."""
    pattern = f"{name}-{version}-*.whl"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-cache-dir", "--no-deps"]
        kind = ["--only-binary=:all:", "--platform=macosx_15_0_arm64", "--python-version=3.12"]
        subprocess.run([*pip, *kind, f"--dest={folder}", f"{name}=={version}"], check=True)
    return max(folder.glob(pattern), key=lambda path: version_tuple(path.name))


class RemoteFile(io.RawIOBase):
    """Fetches only the parts that are read. It stops at a server that would send the whole."""

    def __init__(self, client: httpx2.Client, url: str) -> None:
        self.client, self.url, self.place = client, url, 0
        self.size = self._part(0, 0)[1]

    def _part(self, first: int, last: int) -> tuple[bytes, int]:
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        with self.client.stream("GET", self.url, headers=headers) as response:
            if response.status_code != 206:
                raise RocforgeError(f"the index answers a range request with status {response.status_code}")
            return response.read(), int(response.headers["Content-Range"].rpartition("/")[2])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.place = offset + (0, self.place, self.size)[whence]
        return self.place

    def readinto(self, buffer: Any) -> int:
        end = min(self.place + len(buffer), self.size)
        data = self._part(self.place, end - 1)[0] if end > self.place else b""
        buffer[: len(data)] = data
        self.place += len(data)
        return len(data)


def metadata(wheel: Path | IO[bytes]) -> Message:
    with zipfile.ZipFile(wheel) as archive:
        name = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        return email.message_from_bytes(archive.read(name))


def table_faults(wheel: Path, release: str) -> Iterator[str]:
    stated = metadata(wheel)
    version, pythons = stated["Version"], SpecifierSet(stated["Requires-Python"])
    if release not in TORCH.pythons or TORCH.pythons[release][0] not in pythons:
        yield f"the recipe has Python {TORCH.pythons.get(release)}, and the wheel {pythons}"
    for name in ("torchvision", "torchaudio"):
        paired = default_source(Package(known_recipe(name)), debian=False, rocm="", torch=version)[1]
        needs = map(Requirement, metadata(download(name, paired, wheel.parent)).get_all("Requires-Dist", []))
        yield from (
            f"{name} {paired} needs {n}" for n in needs if n.name == "torch" and version not in n.specifier
        )


def check_triton(release: str, links: Sequence[Link]) -> str:
    """Against the last bug-fix release's wheel for Linux. Raises unless the pair is confirmed."""
    pattern = rf"torch-{re.escape(release)}\.\d+-.*manylinux.*x86_64\.whl"
    wheels = [each for each in links if re.fullmatch(pattern, each.filename) and not each.is_yanked]
    if not wheels:
        raise RocforgeError("the index has no wheel of it for Linux")
    link = max(wheels, key=lambda each: parse_wheel_filename(each.filename)[1:3])
    with httpx2.Client(follow_redirects=True, timeout=120) as client:
        stated = metadata(io.BufferedReader(RemoteFile(client, link.url_without_fragment), MIB // 4))
    needs = [each for each in map(Requirement, stated.get_all("Requires-Dist", [])) if each.name == TRITON]
    ours = paired.version if (paired := paired_triton(release)) else "none"
    asked = " and ".join(f"triton{each.specifier}" for each in needs) or "no Triton"
    outcome = f"{stated['Version']} requires {asked}, and we have {ours}"
    if not (paired and needs and all(ours in each.specifier for each in needs)):
        raise RocforgeError(outcome)
    return outcome


def triton_pairs_hold(releases: Sequence[str]) -> bool:
    with Indexes(lambda line: None) as indexes:
        links, held = list(indexes.files("torch", [])), True
    for release in releases:
        try:
            outcome = f"passed: {check_triton(release, links)}"
        except (RocforgeError, httpx2.HTTPError) as error:
            outcome, held = f"FAILED: {error}", False
        print(f"torch {release}, Triton: {outcome}", flush=True)
    return held


def unpack(wheel: Path, tree: Path) -> None:
    """To where each file lies in the source, so that the recipe's conditions and edits apply."""
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        places = {name: name for name in names if name.startswith("torch/utils/hipify/")}
        for name in ("LoadHIP.cmake", "utils.cmake"):
            places[f"torch/share/cmake/Caffe2/public/{name}"] = f"cmake/public/{name}"
        texts = [KERNEL.encode()]
        for text in texts:
            for header in map(bytes.decode, re.findall(rb'#\s*include\s*[<"]([^>"]+)', text)):
                if (name := f"torch/include/{header}") in names and name not in places:
                    places[name] = f"aten/src/{header}" if header.startswith("ATen/") else header
                    texts.append(archive.read(name))
        files = {place: archive.read(name) for name, place in places.items() if not name.endswith("/")}
    files |= {"aten/src/ATen/native/cuda/Sum.cu": KERNEL.encode(), "CMakeLists.txt": PROJECT.encode()}
    for place, content in files.items():
        (tree / place).parent.mkdir(parents=True, exist_ok=True)
        (tree / place).write_bytes(content)


class Root:
    def __init__(self, name: str, scratch: Path) -> None:
        self.env, self.view = open_env(name), scratch / f"view-{name}"
        if not self.env.enterable:
            raise RocforgeError(
                f"There is no env called {name} in ROCFORGE_HOME.", "Build something in it first."
            )
        self.sdk = _sdk.find_sdks(self.env.files)[0]
        self.flags = _sdk.probe_toolchain(self.env, self.sdk).hipcc_flags
        _sdk.make_view(self.env.files, self.sdk, self.view, self.flags)

    def attempt(self, tree: Path, release: str, gpu: str) -> str:
        """Returns ROCM_VERSION, or raises."""
        env = self.env.confined(Sandbox(read=(self.view,), write=(tree,)))
        variables = _sdk.view_variables(self.sdk, self.view) | {"PYTORCH_ROCM_ARCH": gpu}
        variables |= {"HIPCXX": f"{self.sdk.llvm}/bin/clang++", "HIPFLAGS": " ".join(self.flags)}

        def run(what: str, *argv: str) -> None:
            env.run(argv, cwd=tree, variables=variables).check(what)

        facts = Facts(
            tree=Tree(tree),
            debian=False,
            lean=False,
            quick=False,
            uses_torch=False,
            gpus=[gpu_for(gpu)],
            version=release,
            rocm=self.sdk.release,
            rocm_lacks=lambda part: part in _sdk.missing_parts(env.files, self.sdk, [part]),
        )
        parts = [part for needs in TORCH.needs if holds(needs.when, facts) for part in needs.rocm]
        for edit in [each for each in TORCH.edits if each.find and holds(each.when, facts)]:
            apply_edit(tree, edit)
        run("Hipify", "python3", "-c", HIPIFY)
        run("Configuring", "cmake", "-GNinja", "-Bbuild")
        _sdk.check_version_macro(self.sdk, [macros := (tree / "build/flags").read_text()])
        if unasked := set((tree / "build/required").read_text().split()).difference(parts):
            raise RocforgeError(f"CMake requires {sorted(unasked)}, and the recipe does not.")
        if absent := _sdk.missing_parts(env.files, self.sdk, parts):
            raise RocforgeError(f"The recipe requires {absent}, and CMake did without.")
        flags = [*FLAGS, *macros.split(), f"-DWAVEFRONT={gpu_for(gpu).wavefront}", f"--offload-arch={gpu}"]
        flags += ["-std=c++20" if version_tuple(release) >= (2, 12) else "-std=c++17", "--cuda-device-only"]
        run("Compiling", f"{self.view}/bin/hipcc", *flags, "-O1", "-c", "aten/src/ATen/native/hip/Sum.hip")
        return macros.split()[0].removeprefix("-D")


def main() -> int:
    first, last = (version_tuple(each or "")[1] for each in (TORCH.supported_from, TORCH.supported_to))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("releases", nargs="*", default=[f"2.{minor}" for minor in range(first, last + 1)])
    parser.add_argument("--env", action="append", help="default: debian")
    parser.add_argument("--gpu", default="gfx1100")
    parser.add_argument("--wheels", type=Path, help="keep the downloads here")
    parser.add_argument("--triton", action="store_true", help="check only the pairs with Triton")
    options = parser.parse_args()
    failed = not triton_pairs_hold(options.releases)
    if options.triton:
        return int(failed)
    with tempfile.TemporaryDirectory() as views:
        roots = [Root(name, Path(views)) for name in options.env or ["debian"]]
        for release in options.releases:
            with tempfile.TemporaryDirectory() as scratch:
                wheel = download("torch", f"{release}.*", options.wheels or Path(scratch))
                for fault in table_faults(wheel, release):
                    print(f"torch {release}: FAILED: {fault}")
                    failed = True
                for root in roots:
                    unpack(wheel, tree := Path(scratch, root.env.name))
                    try:
                        outcome = f"passed, with {root.attempt(tree, release, options.gpu)}"
                    except RocforgeError as error:
                        outcome, failed = f"FAILED: {error.message}", True
                    print(f"torch {wheel.name.split('-')[1]}, ROCm {root.sdk.version}: {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
