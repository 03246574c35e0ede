"""Run by an image's own Python, 3.6 or newer: copies the outline of its system into a folder.

The outline has the names and links of the files, and the text of the few that say what is installed. So an
image can be planned for like any other system, without starting it and without unpacking its many gigabytes.
"""

import glob
import importlib.util
import json
import os
import re
import shutil
import sys

_TREES = ("/opt/rocm*", "/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/share/hip")
_MORE = (
    "/usr/share/cmake",
    "/usr/share/roc*",
    "/etc/alternatives",
    "/etc/os-release",
    "/var/lib/dpkg/status",
)
_SKIPPED = re.compile(r"python\d.*|__pycache__|firmware|modules|locale|doc")
_READ = re.compile(r".*\.cmake|.*version.*|os-release|status|libc[.-].*so.*|libstdc\+\+\.so.*")


def _copy(path: str, outline: str) -> None:
    copy = outline + os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    if os.path.lexists(copy) and not os.path.isdir(path):
        return
    os.makedirs(os.path.dirname(copy), exist_ok=True)
    if os.path.islink(path):
        if not os.path.lexists(copy):
            os.symlink(os.readlink(path), copy)
    elif os.path.isdir(path):
        os.makedirs(copy, exist_ok=True)
        for name in os.listdir(path) if os.access(path, os.R_OK | os.X_OK) else []:
            if not (_SKIPPED.fullmatch(name) and os.path.isdir(os.path.join(path, name))):
                _copy(os.path.join(path, name), outline)
    elif _READ.fullmatch(os.path.basename(path)) and os.path.isfile(path) and os.access(path, os.R_OK):
        shutil.copyfile(path, copy)
    else:
        open(copy, "x").close()


def main(outline: str) -> None:
    search_path = os.environ["PATH"]
    torch, sdk = (importlib.util.find_spec(name) for name in ("torch", "_rocm_sdk_devel"))
    torch_folder = os.path.dirname(torch.origin) if torch and torch.origin else ""
    rocm = [os.environ[name] for name in ("ROCM_PATH", "ROCM_HOME") if os.environ.get(name)]
    rocm += list(sdk.submodule_search_locations or []) if sdk else []
    paths = [path for path in glob.glob("/*") if os.path.islink(path)]
    paths += [path for pattern in (*_TREES, *_MORE) for path in glob.glob(pattern)]
    paths += [path for folder in search_path.split(":") for path in glob.glob(folder + "/python3*")]
    for ending in ("/version.py", "/lib/rocblas", "-*.dist-info/WHEEL") if torch_folder else ():
        paths += glob.glob(glob.escape(torch_folder) + ending)
    for path in paths + rocm:
        if os.path.isabs(path) and os.path.lexists(path):
            _copy(path, outline)
    print(json.dumps({"path": search_path, "python": sys.executable, "torch": torch_folder, "rocm": rocm}))


if __name__ == "__main__":
    main(sys.argv[1])
