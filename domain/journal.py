"""One session's log: the transcript in memory, kept in step with the store."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mdagent.domain.transcript import Transcript
from mdagent.ports.errors import UnknownSessionError
from mdagent.ports.log import Entry
from mdagent.ports.store import SessionInfo, Store, Writer


class Journal:
    """With no store, the log lives only here."""

    def __init__(self, session_id: str, agent: str, store: Store | None, transcript: Transcript | None = None) -> None:
        self.id, self.agent, self.store = session_id, agent, store
        self.transcript = transcript or Transcript()
        self._was_stored = self.transcript.length > 0
        self._writer: Writer | None = None
        self._writing: asyncio.Task[None] | None = None

    @property
    def is_claimed(self) -> bool:
        return self._writer is not None

    @asynccontextmanager
    async def claimed(self) -> AsyncIterator[None]:
        """Be the session's one writer, having caught up with what others wrote."""
        if self.store is None:
            yield
            return
        async with self.store.claim(self.id) as writer:
            transcript = self.transcript  # which may be unloaded during the read
            for entry in await self.store.read(self.id, transcript.length):
                transcript.apply(entry)
            if self._was_stored and not transcript.length:
                raise UnknownSessionError(f"Session {self.id} has been deleted.")
            self.transcript, self._writer = transcript, writer
            try:
                yield
            finally:
                self._writer = None
                await self._settle()

    async def append(self, *entries: Entry) -> None:
        """Returns once the entries are committed. A cancel does not stop the commit."""
        position = self.transcript.length
        for entry in entries:
            self.transcript.apply(entry)
        if self.store and entries:
            assert self._writer, "the session is not claimed"
            self._writing = asyncio.create_task(self._write(self._writer, self._writing, position, entries))
            await asyncio.shield(self._writing)

    def unload(self) -> None:
        """Give the memory back. The next claim reads the log again."""
        if self.store and not self._writer:
            self.transcript = Transcript()

    async def _write(
        self, writer: Writer, earlier: asyncio.Task[None] | None, position: int, entries: tuple[Entry, ...]
    ) -> None:
        if earlier:
            await earlier
        setup, title = self.transcript.setup, self.transcript.title
        info = SessionInfo(self.id, setup.cwd if setup else "", self.agent, title, time.time())
        await writer.append(info, position, entries)
        self._was_stored = True

    async def _settle(self) -> None:
        writing, self._writing = self._writing, None
        committed = False
        try:
            if writing and not writing.done():
                await asyncio.wait([writing])
            committed = not writing or not (writing.cancelled() or writing.exception())
        finally:
            if not committed:
                self.unload()  # the store knows what it holds
