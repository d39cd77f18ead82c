"""The log in any SQL database. Every method blocks, and each thread has a connection of its own."""

import math
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import blake2b
from typing import Any, TypeVar

import peewee

from mdagent.adapters.store import refusals, schema
from mdagent.adapters.store.codec import BadEntryError, dump, load, to_bytes, to_text
from mdagent.adapters.store.sql import Batch
from mdagent.adapters.store.statements import Statements
from mdagent.ports.errors import StoreError
from mdagent.ports.log import Entry, Note, Undone
from mdagent.ports.store import SessionInfo

T = TypeVar("T")


def digest(text: str) -> bytes:
    return blake2b(to_bytes(text), digest_size=16).digest()


def _scope(cwd: str, agent: str) -> bytes:
    return digest(f"{len(cwd)}:{cwd}{agent}")


class Database(ABC):
    BEGIN: str
    HAS_VERSIONS: str  # gives a row if the table of versions exists
    ERRORS: tuple[type[Exception], ...]  # the driver's

    def __init__(self, name: str, database: peewee.Database, style: str) -> None:
        self._name = name
        self._database: Any = database  # most of it has no types
        self._failures: tuple[type[Exception], ...] = (*self.ERRORS, peewee.PeeweeException, OSError)
        self._sql = Statements(database, style)

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _passing(self, error: Exception) -> bool:
        """Whether trying again can help."""

    @abstractmethod
    def _explain(self, error: Exception) -> str: ...

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _holds(self, key: bytes, token: bytes) -> bool:
        """Whether the claim stands. If so, it does until the transaction ends."""

    @abstractmethod
    def _exclude_migrators(self) -> None:
        """Until the transaction ends."""

    def attempt(self, job: Callable[[], T], patient: Callable[[], bool]) -> T:
        pause = 0.0  # a connection that broke while idle is replaced at once
        while True:
            try:
                return job()
            except self._failures as error:
                cause = getattr(error, "orig", error)
                if not (self._passing(cause) and patient()):
                    failure = StoreError(self._explain(cause))
                    break
            time.sleep(random.uniform(0, pause))
            pause = min(pause * 2 + 0.01, 0.5)
        raise failure  # out here, so that it does not carry the driver's error, which can hold a password

    def close(self) -> None:
        """End the calling thread's connection."""
        self._disconnect()

    def append(self, batch: Batch) -> None:
        info, key = batch.info, digest(batch.info.id)
        try:
            bodies = [dump(entry) for entry in batch.entries]
        except BadEntryError as error:
            raise StoreError(f"Nothing was written to session {info.id!r}: {error}") from None
        self._open()
        try:
            with self._writing(info.id, batch.token):
                self._advance(batch, key)
                for position, (entry, body) in enumerate(zip(batch.entries, bodies, strict=True), batch.position):
                    self._add(info, {"key": key, "position": position, "body": body}, entry)
                batch.may_be_stored = True
        except StoreError:
            # The connection broke during a commit. If that went through, this refusal is of a second copy.
            if not batch.may_be_stored:
                raise
            stored = self._rows(self._sql.read, key=key, position=batch.position)
            if [body for _, body in stored[: len(bodies)]] != bodies:
                raise

    def delete(self, session_id: str, token: bytes) -> None:
        if self._open(create=False):
            with self._writing(session_id, token):
                for statement in self._sql.delete:
                    self._execute(statement, {"key": digest(session_id)})

    def info(self, session_id: str) -> SessionInfo | None:
        rows = self._rows(self._sql.info, key=digest(session_id))
        return self._info(*rows[0]) if rows else None

    def read(self, session_id: str, start: int) -> list[Entry]:
        entries: list[Entry] = []
        try:
            for position, body in self._rows(self._sql.read, key=digest(session_id), position=start):
                if position != start + len(entries):
                    raise BadEntryError("is missing.")
                entries.append(load(body))
        except BadEntryError as error:
            raise StoreError(
                f"Entry {start + len(entries)} of session {session_id!r} in {self._name} cannot be read: {error} "
                "It has been left as it is, and other sessions are not affected."
            ) from None
        return entries

    def sessions(self, cwd: str | None, before: tuple[float, str] | None, limit: int) -> list[SessionInfo]:
        updated, last = before or (math.inf, "")
        statement = self._sql.sessions if cwd is None else self._sql.sessions_in
        page = {"updated": float(updated), "id": to_bytes(last), "limit": max(limit, 0)}
        return [self._info(*row) for row in self._rows(statement, listed=True, folder=digest(cwd or ""), **page)]

    def notes(self, cwd: str, agent: str, limit: int) -> list[tuple[str, Note]]:
        found = []
        for session_id, body in self._rows(self._sql.notes, scope=_scope(cwd, agent), limit=max(limit, 0)):
            # Reading its own session reports a damaged note. It must not stop every other session in the folder.
            with suppress(BadEntryError):
                if isinstance(note := load(body), Note):
                    found.append((to_text(session_id), note))
        return found

    def _advance(self, batch: Batch, key: bytes) -> None:
        info = batch.info
        row = {
            "key": key,
            "id": to_bytes(info.id),
            "cwd": to_bytes(info.cwd),
            "agent": to_bytes(info.agent),
            "title": to_bytes(info.title),
            "updated": info.updated,
            "listed": bool(info.title),
            "folder": digest(info.cwd),
            "scope": _scope(info.cwd, info.agent),
            "position": batch.position,
            "length": batch.position + len(batch.entries),
        }
        if self._execute(self._sql.advance, row).rowcount:
            return
        # The session is new, has changed its folder or agent, or is of another length.
        if batch.position or not self._execute(self._sql.create, row).rowcount:
            self._execute(self._sql.move, row)
            self._execute(self._sql.move_notes, row)
        if not self._execute(self._sql.advance, row).rowcount:
            raise refusals.out_of_step(info.id, batch.position)

    def _add(self, info: SessionInfo, row: dict[str, object], entry: Entry) -> None:
        self._execute(self._sql.add_entry, row)
        match entry:
            case Note(turn=turn):
                mark = {"turn": turn, "scope": _scope(info.cwd, info.agent), "written": info.updated}
                self._execute(self._sql.add_note, row | mark)
            case Undone(turn=turn):
                self._execute(self._sql.add_undone, row | {"turn": turn})

    def _info(self, session_id: bytes, cwd: bytes, agent: bytes, title: bytes, updated: float) -> SessionInfo:
        try:
            return SessionInfo(to_text(session_id), to_text(cwd), to_text(agent), to_text(title), updated)
        except (TypeError, ValueError):
            raise StoreError(f"Session {session_id!r} in {self._name} is damaged. It has been left as it is.") from None

    def _open(self, *, create: bool = True) -> bool:
        if not self._database.is_closed():
            return True
        if not (create or self._exists()):
            return False
        try:
            self._connect()
            self._migrate()
        except BaseException:
            self._disconnect()
            raise
        return True

    def _disconnect(self) -> None:
        with suppress(peewee.PeeweeException):
            self._database.close()

    def _migrate(self) -> None:
        if self._execute(self.HAS_VERSIONS).fetchall() and self._version() == len(schema.MIGRATIONS):
            return
        with self._transaction():
            self._exclude_migrators()
            peewee.SchemaManager(schema.Version, self._database).create_table(safe=True)
            done = self._version()
            for version, migration in enumerate(schema.MIGRATIONS[done:], done + 1):
                migration(self._database)
                self._execute(self._sql.stamp, {"version": version})

    def _version(self) -> int:
        version: int = self._execute(self._sql.version).fetchall()[0][0] or 0
        if version > len(schema.MIGRATIONS):
            raise StoreError(
                f"A newer mdagent wrote {self._name}: its schema is version {version}, and this one knows "
                f"{len(schema.MIGRATIONS)}. Upgrade mdagent, or use another database."
            )
        return version

    @contextmanager
    def _writing(self, session_id: str, token: bytes) -> Iterator[None]:
        with self._transaction():
            if not self._holds(digest(session_id), token):
                raise refusals.claim_lost(session_id)
            yield

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._execute(self.BEGIN)
        try:
            yield
            self._execute("COMMIT")
        except BaseException:
            try:
                self._execute("ROLLBACK")
            except self.ERRORS:  # it must not hide the cause, as peewee's `atomic` would let it
                self._disconnect()
            raise

    def _rows(self, statement: str, **values: object) -> list[Any]:
        return self._execute(statement, values).fetchall() if self._open(create=False) else []

    def _execute(self, statement: str, values: Mapping[str, object] | None = None) -> Any:
        # Not by `execute_sql`, which would put the conversation into a host's debug log.
        return self._database.cursor().execute(statement, values or ())
