"""What the SQL stores share on the event loop's side. All that blocks, importing peewee included, is on workers."""

import asyncio
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Generic, TypeVar

from mdagent.adapters.store import refusals
from mdagent.adapters.store.worker import Wanted, Worker
from mdagent.ports.log import Entry, Note
from mdagent.ports.store import SessionInfo, Writer

if TYPE_CHECKING:
    from mdagent.adapters.store.database import Database

T = TypeVar("T")
D = TypeVar("D", bound="Database")

PATIENCE = 15.0  # seconds for which a locked or restarting database is tried again


class Pool(Generic[D]):
    """Workers with a connection each. A session always gets the same one, so its jobs happen in the order given."""

    def __init__(self, make: Callable[[], D], size: int) -> None:
        self._make, self._size = make, size
        self._database: D | None = None
        self._making = threading.Lock()
        self._workers: dict[tuple[int, int], Worker] = {}

    def database(self) -> D:
        with self._making:
            self._database = self._database or self._make()
            return self._database

    def run(
        self, subject: str, job: Callable[[D], T], *, settle: bool = False, patience: float | None = None
    ) -> asyncio.Future[T]:
        deadline = time.monotonic() + (PATIENCE if patience is None else patience)

        def work(wanted: Wanted) -> T:
            database = self.database()
            return database.attempt(lambda: job(database), lambda: wanted() and time.monotonic() < deadline)

        # A forked child has none of its parent's threads, so it starts its own.
        lane = os.getpid(), hash(subject) % self._size
        return (self._workers.get(lane) or self._workers.setdefault(lane, Worker())).run(work, settle=settle)

    async def close(self) -> None:
        workers, self._workers = self._workers, {}
        await asyncio.gather(*(one.stop(self.disconnect) for (pid, _), one in workers.items() if pid == os.getpid()))

    def disconnect(self) -> None:
        """End the calling thread's connection."""
        if self._database:
            self._database.close()


class _Writer(Generic[D]):
    def __init__(self, pool: Pool[D], session_id: str, token: bytes) -> None:
        self._pool, self._id, self._token = pool, session_id, token
        self._held = True
        self._last: asyncio.Future[None] | None = None

    async def append(self, info: SessionInfo, position: int, entries: Sequence[Entry]) -> None:
        if info.id != self._id:
            raise refusals.other_session(self._id, info.id)
        batch = Batch(info, position, entries, self._token)
        await self._write(lambda database: database.append(batch))

    async def delete(self) -> None:
        await self._write(lambda database: database.delete(self._id, self._token))

    async def end(self) -> None:
        self._held = False
        if self._last and not self._last.done():
            await self._pool.run(self._id, lambda _: None, settle=True)

    async def _write(self, job: Callable[[D], None]) -> None:
        if not self._held:
            raise refusals.claim_lost(self._id)
        self._last = self._pool.run(self._id, job, settle=True)
        await self._last


class Batch:
    """One append, across all of its attempts."""

    def __init__(self, info: SessionInfo, position: int, entries: Sequence[Entry], token: bytes) -> None:
        self.info, self.position, self.entries, self.token = info, position, tuple(entries), token
        self.may_be_stored = False  # an attempt got as far as its commit


class SqlStore(ABC, Generic[D]):
    def __init__(self, make: Callable[[], D], connections: int) -> None:
        self._pool = Pool(make, connections)

    @abstractmethod
    def _hold(self, session_id: str) -> AbstractAsyncContextManager[bytes]:
        """Keep other writers out. Gives the token that the database asks of each write."""

    @asynccontextmanager
    async def claim(self, session_id: str) -> AsyncIterator[Writer]:
        async with self._hold(session_id) as token:
            writer = _Writer(self._pool, session_id, token)
            try:
                yield writer
            finally:
                await writer.end()

    async def info(self, session_id: str) -> SessionInfo | None:
        return await self._pool.run(session_id, lambda database: database.info(session_id))

    async def read(self, session_id: str, start: int = 0) -> list[Entry]:
        return await self._pool.run(session_id, lambda database: database.read(session_id, start))

    async def sessions(
        self, *, cwd: str | None = None, before: tuple[float, str] | None = None, limit: int = 50
    ) -> list[SessionInfo]:
        return await self._pool.run(cwd or "", lambda database: database.sessions(cwd, before, limit))

    async def notes(self, cwd: str, agent: str, limit: int) -> list[tuple[str, Note]]:
        return await self._pool.run(cwd, lambda database: database.notes(cwd, agent, limit))

    async def close(self) -> None:
        await self._pool.close()
