"""The tool port: what a tool is, what it may ask for, and what it gives back."""

import re
import zlib
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from mdagent.ports.messages import Json
from mdagent.ports.model import ToolSpec

ToolKind: TypeAlias = Literal["read", "edit", "execute", "search", "think", "fetch", "other"]
Confinement: TypeAlias = Literal["sandbox", "waived", "missing"]  # waived: the user chose to have none


@dataclass(frozen=True, slots=True)
class Need:
    """Something that a call is about to do. The domain allows it, refuses it, or asks the user.

    edit, secret, protected: change a file; touch one that holds secrets; change one that later runs with more rights.
    command: run one in the sandbox. `bare-command` where the user has waived it, `unconfined` where none works.
    network, unsandboxed: what a command asks for on top of that.
    fetch: contact a host.
    effect: call a tool of the user's own that may change things. `external` if it is a server's.
    """

    kind: Literal[
        "edit", "secret", "protected", "command", "bare-command", "unconfined", "network", "unsandboxed", "fetch",
        "effect", "external",
    ]  # fmt: skip
    subject: str  # the path, the command, the host or the tool


@dataclass(frozen=True, slots=True)
class Diff:
    """The changed lines of a file with a few around them, for people to read."""

    path: str  # absolute
    old: str | None  # None for a new file
    new: str
    line: int = 1  # where the excerpt starts


@dataclass(frozen=True, slots=True)
class Splice:
    """A change to a file, in as few bytes as it takes to put it back."""

    path: str
    offset: int
    removed: bytes
    added: int  # how many bytes took their place
    digest: str  # of the file after the change
    created: bool = False


@dataclass(frozen=True, slots=True)
class Seen:
    """Lines of one version of a file that the model has been shown."""

    path: str
    digest: str
    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Output:
    text: str  # all that the model gets
    diffs: tuple[Diff, ...] = ()
    splices: tuple[Splice, ...] = ()
    seen: tuple[Seen, ...] = ()


class ToolContext(Protocol):
    """The session, as one call sees it."""

    @property
    def read_only(self) -> bool:
        """The mode allows no change."""

    @property
    def offline(self) -> bool:
        """The agent's policy allows no network, whatever the config says."""

    async def begin(self, *needs: Need, paths: Sequence[str] = (), diffs: Sequence[Diff] = ()) -> None:
        """Say what the call is about to do; raises ToolError if it may not. It can wait long for the user."""

    def progress(self, text: str) -> None:
        """Show the output so far, in place of the last. It is what the model gets if the call is interrupted."""

    def seen(self, path: str) -> Sequence[Seen]: ...


@dataclass(frozen=True, slots=True)
class Tool:
    spec: ToolSpec
    run: Callable[[Json, ToolContext], Awaitable[Output]]  # raises ToolError
    kind: ToolKind = "other"
    read_only: bool = False  # changes nothing, so it can run beside others
    begins: bool = False  # calls `begin` itself before it acts; for other tools the domain does
    actions: tuple[str, ...] = ()  # the AIP-39 actions that it implements
    secrets: Callable[[], Collection[str]] = tuple  # values to mask in all that it shows


class Buffers(Protocol):
    """An editor's view of files, unsaved changes included. Both methods raise OSError when the editor refuses."""

    @property
    def can_read(self) -> bool: ...

    @property
    def can_write(self) -> bool: ...

    async def read(self, path: str) -> str: ...

    async def write(self, path: str, text: str) -> None: ...


# Puts back the splices, given oldest first, and returns the paths that it left alone because they have changed since.
Restore: TypeAlias = Callable[[Sequence[Splice]], Awaitable[list[str]]]


def legal_name(name: str) -> str:
    """A tool name that every provider takes."""
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", name) or "unnamed"
    return legal if len(legal) <= 64 else f"{legal[:55]}_{zlib.crc32(legal.encode()):08x}"
