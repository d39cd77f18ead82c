"""Sessions in PostgreSQL, for several machines at once."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from mdagent.adapters.store import refusals
from mdagent.adapters.store.sql import Pool, SqlStore
from mdagent.ports.errors import ConfigError, MdagentError, StoreError

if TYPE_CHECKING:
    from mdagent.adapters.store.postgres_database import PostgresDatabase

# With any other "@", a piece of the password would be taken for the host or the database, and shown in errors.
_URL = re.compile(r"postgres(ql)?://([^@/?\0]*@)?[^@\0]*")
_NO_DRIVER = "PostgreSQL needs psycopg. Install it with: pip install 'mdagent[postgres]'"
BAD_URL = (
    "memory.url is not a valid PostgreSQL URL. Write it as postgresql://user:password@host:5432/database, "
    "and percent-encode any of @ / ? % & or a space in the user and the password."
)


class PostgresStore(SqlStore["PostgresDatabase"]):
    """`connections` is the size of the pool. A claim outlives its holder by `claim_seconds` at most."""

    def __init__(self, *, url: str, connections: int = 4, claim_seconds: float = 5.0) -> None:
        if not find_spec("psycopg"):
            raise ConfigError(_NO_DRIVER)
        if not _URL.fullmatch(url):
            raise ConfigError(BAD_URL)
        if connections < 1:
            raise ConfigError("memory.connections must be 1 or more.")
        if not 0.5 <= claim_seconds <= 3600:
            raise ConfigError("memory.claim_seconds must be between 0.5 and 3600.")
        super().__init__(partial(_database, url, claim_seconds), connections)
        self._heartbeat = _Heartbeat(self._pool, claim_seconds / 5)

    @asynccontextmanager
    async def _hold(self, session_id: str) -> AsyncIterator[bytes]:
        token = os.urandom(16)
        self._heartbeat.add(token)
        taking = self._pool.run(session_id, lambda database: database.take(session_id, token), settle=True)
        try:
            if not await taking:
                raise refusals.busy(session_id)
            yield token
        finally:
            self._heartbeat.discard(token)
            if taking.done() and not taking.exception() and taking.result():
                with suppress(StoreError):  # no longer renewed, it runs out by itself
                    await self._pool.run(
                        session_id, lambda one: one.give_up(session_id, token), settle=True, patience=1
                    )

    async def close(self) -> None:
        await asyncio.gather(self._heartbeat.stop(), super().close())


class _Heartbeat:
    """Renews all of a store's claims in one statement. Its thread runs only while there are some.

    It is not a task, so that a host which blocks its event loop keeps its claims.
    """

    def __init__(self, pool: Pool["PostgresDatabase"], interval: float) -> None:
        self._pool, self._interval = pool, interval
        self._guard = threading.RLock()
        self._tokens: dict[bytes, int] = {}  # with the process that holds each, as a forked child must not renew them
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def add(self, token: bytes) -> None:
        with self._guard:
            self._tokens[token] = os.getpid()
            if self._stopping.is_set() or not (self._thread and self._thread.is_alive()):
                self._stopping = threading.Event()
                self._thread = threading.Thread(
                    target=self._beat, args=(self._stopping,), name="mdagent-store-claims", daemon=True
                )
                self._thread.start()

    def discard(self, token: bytes) -> None:
        with self._guard:
            self._tokens.pop(token, None)

    async def stop(self) -> None:
        self._stopping.set()
        while self._thread and self._thread.is_alive():
            await asyncio.sleep(0.005)

    def _beat(self, stopping: threading.Event) -> None:
        while not stopping.wait(self._interval):
            with self._guard:
                tokens = [token for token, pid in list(self._tokens.items()) if pid == os.getpid()]
                if not tokens:
                    stopping.set()
                    break
            with suppress(MdagentError):  # the next beat tries again, and a holder learns of a loss when it writes
                database = self._pool.database()
                database.attempt(partial(database.renew, tokens), lambda: False)
        self._pool.disconnect()


def _database(url: str, claim_seconds: float) -> "PostgresDatabase":
    try:
        from mdagent.adapters.store.postgres_database import PostgresDatabase
    except ImportError as error:  # psycopg is there, but has no libpq
        raise ConfigError(_NO_DRIVER) from error
    return PostgresDatabase(url, claim_seconds)
