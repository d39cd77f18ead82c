"""The store port. Every method raises StoreError when the store cannot be used."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from mdagent.ports.log import Entry, Note


@dataclass(frozen=True, slots=True)
class SessionInfo:
    id: str
    cwd: str
    agent: str  # the agent's id
    title: str  # empty until the first prompt
    updated: float  # seconds since the epoch


class Writer(Protocol):
    """The right to write one session."""

    async def append(self, info: SessionInfo, position: int, entries: Sequence[Entry]) -> None:
        """Commit the entries, from `position` on, together with `info`. Position 0 creates the session.

        Raises StoreError, and writes nothing, if the claim is lost or the log is not `position` entries long.
        """

    async def delete(self) -> None:
        """Remove the session and give its space back."""


class Store(Protocol):
    """What `memory.use` builds. It touches nothing until it is used."""

    def claim(self, session_id: str) -> AbstractAsyncContextManager[Writer]:
        """Raises SessionBusyError at once if anyone else holds it. A claim ends with its process."""

    async def info(self, session_id: str) -> SessionInfo | None: ...

    async def read(self, session_id: str, start: int = 0) -> list[Entry]:
        """The entries from position `start` on; none for an unknown session."""

    async def sessions(
        self, *, cwd: str | None = None, before: tuple[float, str] | None = None, limit: int = 50
    ) -> list[SessionInfo]:
        """Those with a title, newest first. `before` is the `(updated, id)` that ended the last page."""

    async def notes(self, cwd: str, agent: str, limit: int) -> list[tuple[str, Note]]:
        """The newest notes of that agent's sessions there, each with its session's id. None is of an undone turn."""

    async def close(self) -> None: ...
