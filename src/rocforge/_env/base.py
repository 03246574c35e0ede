"""What every env can do, and the plainest one: the host."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from rocforge import _process
from rocforge._env.foreground import run_on_host
from rocforge._process import Argv, Result
from rocforge._rootfs import Rootfs

# Builds start from a clean environment, so that nothing changes them which the plan does not show.
_PASSED: tuple[str, ...] = ("HOME", "USER", "LOGNAME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "NETRC")
_PASSED += ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")
_PIP_PLACES = ("PIP_USER", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_REQUIRE_VIRTUALENV")


class Env(ABC):
    """A place to run commands. The user's files have the same paths in every env."""

    name: str
    kind: str
    files: Rootfs

    @property
    def ready(self) -> bool:
        return True

    @property
    def enterable(self) -> bool:
        """Whether the host has what it takes to run a command here."""
        return True

    @abstractmethod
    def search_path(self) -> str:
        """The PATH of a build."""

    @abstractmethod
    def execute(
        self,
        argv: Argv,
        cwd: Path,
        variables: Mapping[str, str],
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Run a command with these variables and no others."""

    @abstractmethod
    def packages(self) -> dict[str, str]:
        """The installed system packages with their versions."""

    @abstractmethod
    def take_over(self, argv: Argv, variables: Mapping[str, str], *, replace: bool) -> int:
        """Run in the foreground as the user's shell would. ``replace`` allows not returning."""

    def variables(self) -> dict[str, str]:
        kept = {
            name: value
            for name, value in os.environ.items()
            if name in _PASSED
            or name.lower().endswith("_proxy")
            or (name.startswith("PIP_") and name not in _PIP_PLACES)
        }
        return kept | {"PATH": self.search_path(), "LC_ALL": "C.UTF-8", "PYTHONNOUSERSITE": "1"}

    def run(
        self,
        argv: Argv,
        *,
        cwd: Path = Path("/"),
        variables: Mapping[str, str] | None = None,
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Run a command in a clean environment, with ``variables`` added to it."""
        return self.execute(argv, cwd, self.variables() | dict(variables or {}), on_line, timeout)


class LocalEnv(Env):
    """Its commands are children of this process, and inherit their variables."""

    @abstractmethod
    def command(self, argv: Argv, cwd: Path) -> list[str]:
        """The host's command that runs ``argv`` in this env."""

    def execute(
        self,
        argv: Argv,
        cwd: Path,
        variables: Mapping[str, str],
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> Result:
        command = self.command(argv, cwd)
        return _process.run(command, cwd=cwd, variables=variables, on_line=on_line, timeout=timeout)


class HostEnv(LocalEnv):
    name = kind = "host"
    files = Rootfs()

    def search_path(self) -> str:
        return os.environ.get("PATH", os.defpath)

    def command(self, argv: Argv, cwd: Path) -> list[str]:
        return [str(argument) for argument in argv]

    def packages(self) -> dict[str, str]:
        if found := dpkg_packages(self.files):
            return found
        for query in (["rpm", "-qa", "--qf", r"%{NAME} %{VERSION}-%{RELEASE}\n"], ["pacman", "-Q"]):
            if shutil.which(query[0]) and (result := _process.run(query, timeout=60)).ok:
                return dict(line.split() for line in result.output.splitlines() if len(line.split()) == 2)
        return {}

    def take_over(self, argv: Argv, variables: Mapping[str, str], *, replace: bool) -> int:
        return run_on_host(argv, variables, replace=replace)


def dpkg_packages(files: Rootfs) -> dict[str, str]:
    installed = {}
    for stanza in files.read("/var/lib/dpkg/status").split("\n\n"):
        fields = dict(line.split(": ", 1) for line in stanza.splitlines() if ": " in line and line[0] != " ")
        if fields.get("Status", "").endswith(" installed"):
            installed[fields["Package"]] = fields["Version"]
    return installed
