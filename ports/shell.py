"""The shell port."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PosixPath
from typing import Protocol

from mdagent.ports.tools import Confinement


class ConfigPath(PosixPath):
    """A private path that we only read. Where it is part of the workspace, commands can read it but not change it."""


@dataclass(frozen=True, slots=True)
class Site:
    """Where one session's commands run."""

    roots: tuple[Path, ...]  # real paths; the first is the working directory
    env: Mapping[str, str]  # the user's own, secrets and all: the sandbox chooses what a command gets
    secret_variables: frozenset[str]  # known to hold a key, whatever they are called
    private: tuple[Path, ...]  # our state and config, which no command may read or change


@dataclass(frozen=True, slots=True)
class Command:
    text: str
    timeout: float
    stdin: bytes = b""
    read_only: bool = False
    network: bool = False
    unsandboxed: bool = False


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None  # None after a timeout
    notes: tuple[str, ...] = ()  # for the model: what was put back, or stopped


@dataclass(frozen=True, slots=True)
class Protection:
    confinement: Confinement
    detail: str  # the adapter in force, or why there is none
    network: bool = False  # config lets every command use it


class Shell(Protocol):
    """One session's shell. It starts and creates nothing until it is used."""

    @property
    def temp(self) -> Path:
        """The session's private temp folder, where full logs go too."""

    async def protection(self) -> Protection: ...

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> Exit:
        """When this returns, raises or is cancelled, none of the command's processes is left."""

    async def close(self) -> None: ...


class Sandbox(Protocol):
    """What `sandbox.use` builds."""

    def open(self, site: Site) -> Shell: ...

    async def close(self) -> None: ...
