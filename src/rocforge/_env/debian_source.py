"""Debian's source packages, fetched and checked by the root's apt."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

from rocforge._env.debian import DebianEnv, root_spec
from rocforge._errors import RocforgeError
from rocforge._files import remove_tree, sha256_file
from rocforge._text import version_tuple

logger = logging.getLogger(__name__)

_TARBALL = re.compile(
    r"(?m)^'(?P<url>\S+)' (?P<name>[^\s/]+\.orig(-(?P<component>[\w-]+))?\.tar\.\w+) "
    r"\d+ (?P<checksum>SHA\d+:\w+)"
)
_FIX = "Check the network and run the same command again, or name another source with --source."


def fetch_debian_source(
    env: DebianEnv, package: str, dest: Path, log: Callable[[str], None], upstream: str = ""
) -> dict[str, str]:
    """Unpack a source package as ``dest``, with Debian's patches applied unless ``upstream`` is given.

    If that is a version, the package is a part of ROCm, and the mirror must still have that version.
    """
    of_rocm = upstream[:1].isdigit()
    work = dest.with_name(f"{dest.name}.download")

    def run(*argv: str | Path) -> str:
        return env.run(argv, cwd=work, on_line=log).check(f"Fetching Debian's source of {package}", _FIX)

    remove_tree(dest)
    remove_tree(work)
    options = _own_lists(env, work, root_spec().rocm_suite if of_rocm else root_spec().suite)
    run("apt-get", *options, "update", "--error-on=any")
    if upstream:
        # File by file, since a mirror may lack Debian's own files.
        listed = run("apt-get", *options, "source", "--print-uris", "--only-source", package)
        tarballs = {found["component"] or "": found for found in _TARBALL.finditer(listed)}
        if "" not in tarballs:
            raise RocforgeError(f"Debian's {package} has no upstream tarball with a hash.", _FIX)
        version = tarballs[""]["name"].partition(".orig.")[0]
        if of_rocm and version_tuple(version.partition("_")[2]) != version_tuple(upstream):
            fix = "Build with the --mirror of a snapshot that has it, or give its git tag with --source."
            raise RocforgeError(f"The root has {package} {upstream}, but the mirror now has {version}.", fix)
        for component, found in sorted(tarballs.items()):
            download = ["/usr/lib/apt/apt-helper", "download-file", found["url"], work / found["name"]]
            if not component:
                run(*download, found["checksum"])
            elif not env.run([*download, found["checksum"]], cwd=work, on_line=log).ok:
                logger.warning("The mirror did not supply %s. Going on without it.", found["name"])
                (work / found["name"]).unlink(missing_ok=True)
                continue
            (folder := dest / component).mkdir(exist_ok=True)
            run("tar", "-x", "--no-same-owner", "--strip-components=1", "-f", found["name"], "-C", folder)
    else:
        run("apt-get", *options, "source", "--download-only", "--only-source", package)
        (description,) = work.glob("*.dsc")
        run("dpkg-source", "--no-copy", "--extract", description, dest)
        remove_tree(dest / ".pc")
        version = description.stem
    hashes = {f"sha256:{path.name}": sha256_file(path) for path in sorted(work.glob("*.tar.*"))}
    remove_tree(work)
    return {"debian_package": version} | hashes


def _own_lists(env: DebianEnv, work: Path, suite: str) -> list[str]:
    """The root's lists are as old as the root, and may name files that have left the mirror."""
    (work / "lists/partial").mkdir(parents=True)
    lines = re.findall(rf"(?m)^deb-src \S+ {suite} .*\n", env.files.read("/etc/apt/sources.list"))
    (work / "sources.list").write_text("".join(lines))
    places = {
        "Dir::State": work,
        "Dir::State::status": "/dev/null",
        "Dir::Cache": work,
        "Dir::Etc::SourceList": work / "sources.list",
    }
    return [f"-o{name}={place}" for name, place in places.items()]
