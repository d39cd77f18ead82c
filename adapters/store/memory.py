"""Sessions that last as long as the process."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from heapq import nlargest

from mdagent.adapters.store import refusals
from mdagent.ports.log import Entry, Note, Undone
from mdagent.ports.store import SessionInfo, Writer


@dataclass(slots=True)
class _Session:
    info: SessionInfo
    entries: list[Entry] = field(default_factory=list)
    notes: list[tuple[float, int, Note]] = field(default_factory=list)  # each after its time and position
    undone: set[int] = field(default_factory=set)


@dataclass(slots=True)
class _Writer:
    sessions: dict[str, _Session]
    id: str
    held: bool = True

    async def append(self, info: SessionInfo, position: int, entries: Sequence[Entry]) -> None:
        self._check()
        if info.id != self.id:
            raise refusals.other_session(self.id, info.id)
        session = self.sessions.get(self.id) or _Session(info)
        if len(session.entries) != position:
            raise refusals.out_of_step(self.id, position)
        session.info = info
        session.entries += entries
        session.notes += [(info.updated, at, one) for at, one in enumerate(entries, position) if isinstance(one, Note)]
        session.undone.update(one.turn for one in entries if isinstance(one, Undone))
        self.sessions[self.id] = session

    async def delete(self) -> None:
        self._check()
        self.sessions.pop(self.id, None)

    def _check(self) -> None:
        if not self.held:
            raise refusals.claim_lost(self.id)


class InMemoryStore:
    def __init__(self) -> None:
        self._sessions: dict[str, _Session] = {}
        self._writers: dict[str, _Writer] = {}

    @asynccontextmanager
    async def claim(self, session_id: str) -> AsyncIterator[Writer]:
        writer = _Writer(self._sessions, session_id)
        if self._writers.setdefault(session_id, writer) is not writer:
            raise refusals.busy(session_id)
        try:
            yield writer
        finally:
            writer.held = False
            del self._writers[session_id]

    async def info(self, session_id: str) -> SessionInfo | None:
        session = self._sessions.get(session_id)
        return session.info if session else None

    async def read(self, session_id: str, start: int = 0) -> list[Entry]:
        session = self._sessions.get(session_id)
        return session.entries[start:] if session else []

    async def sessions(
        self, *, cwd: str | None = None, before: tuple[float, str] | None = None, limit: int = 50
    ) -> list[SessionInfo]:
        found = [
            info
            for info in (session.info for session in list(self._sessions.values()))
            if info.title and cwd in (None, info.cwd) and (before is None or (info.updated, info.id) < before)
        ]
        return nlargest(limit, found, key=lambda info: (info.updated, info.id))

    async def notes(self, cwd: str, agent: str, limit: int) -> list[tuple[str, Note]]:
        found = [
            (written, position, session.info.id, note)
            for session in list(self._sessions.values())
            if (session.info.cwd, session.info.agent) == (cwd, agent)
            for written, position, note in session.notes
            if note.turn not in session.undone
        ]
        return [(session_id, note) for _, _, session_id, note in nlargest(limit, found)]

    async def close(self) -> None:
        pass
