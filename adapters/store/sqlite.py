"""Sessions in a SQLite file."""

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

from mdagent.adapters.store.locks import locked
from mdagent.adapters.store.sql import SqlStore
from mdagent.ports.errors import ConfigError, StoreError

if TYPE_CHECKING:
    from mdagent.adapters.store.sqlite_database import SqliteDatabase


class SqliteStore(SqlStore["SqliteDatabase"]):
    def __init__(self, *, path: str) -> None:
        if path in ("", ":memory:") or "\0" in path:
            raise ConfigError("memory.path must name a file. To keep nothing on disk, use `memory: {use: in-memory}`.")
        self._path = os.path.abspath(os.path.expanduser(path))
        super().__init__(partial(_database, self._path), connections=1)

    @cached_property
    def _claims(self) -> str:
        return f"{os.path.realpath(self._path)}-claims"

    @asynccontextmanager
    async def _hold(self, session_id: str) -> AsyncIterator[bytes]:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self._claims, session_id))
            except OSError as error:
                raise StoreError(
                    f"Cannot write to {self._path}: {error}. Fix that, or set MDAGENT_MEMORY_DB to another path."
                ) from error
            yield b""  # a living process cannot lose its lock, so there is nothing to prove


def _database(path: str) -> "SqliteDatabase":
    from mdagent.adapters.store.sqlite_database import SqliteDatabase

    return SqliteDatabase(path)
