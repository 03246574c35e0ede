"""Where a command runs: on the host, in the Debian root that rocforge manages, or in a container."""

from rocforge._env.base import Env, HostEnv
from rocforge._env.container import PREFIX, ContainerEnv
from rocforge._env.debian import DebianEnv

__all__ = ["ContainerEnv", "DebianEnv", "Env", "HostEnv", "open_env"]


def open_env(name: str) -> Env:
    """The env that a stack or a journal names."""
    if name.startswith(PREFIX):
        return ContainerEnv(name)
    return HostEnv() if name == HostEnv.name else DebianEnv(name)
