"""How a SQLite file is opened, shared and cleaned."""

import os
import re
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import peewee

from mdagent.adapters.store.database import Database
from mdagent.ports.errors import StoreError

# Rewriting the file keeps other writers waiting, so it is done once for many deletes, and never for long.
REWRITE_AT_ONCE, REWRITE_AT_CLOSE = 4 << 20, 256 << 20

MOUNTS = Path("/proc/self/mounts")
_REMOTE = re.compile(r"nfs\d?|cifs|smb.*|9p|afs|ceph|lustre|gpfs|beegfs|gfs2|ocfs2|virtiofs|vboxsf|fuse(\..*)?")
_OTHERS_TABLES = "SELECT 1 FROM sqlite_master WHERE tbl_name NOT GLOB 'mdagent_*' AND tbl_name NOT GLOB 'sqlite_*'"

# Closing a descriptor drops the whole process's locks on a file, so none may be connected to it while it is created.
_creating = threading.Lock()


class SqliteDatabase(Database):
    BEGIN = "BEGIN IMMEDIATE"
    HAS_VERSIONS = "SELECT 1 FROM sqlite_master WHERE name = 'mdagent_versions'"
    ERRORS = (sqlite3.Error,)

    def __init__(self, path: str) -> None:
        self._path = os.path.realpath(path)
        self._residue = False
        super().__init__(path, peewee.SqliteDatabase(self._path, timeout=1, autoconnect=False), ":{}")

    def delete(self, session_id: str, token: bytes) -> None:
        super().delete(session_id, token)
        self._residue = True
        self._scrub(REWRITE_AT_ONCE)

    def close(self) -> None:
        if self._residue:
            self._scrub(REWRITE_AT_CLOSE)
        super().close()

    def _scrub(self, most: int) -> None:
        """A delete zeroes its rows, but not the stale copies that SQLite left behind whenever it had moved them."""
        if self._database.is_closed():
            return
        with suppress(sqlite3.Error):  # the session is gone, even if the disk is too full for this
            if self._pragma("page_count") * self._pragma("page_size") <= most and self._is_ours():
                self._execute("VACUUM")
                self._residue = False
        with suppress(sqlite3.Error):
            self._pragma("wal_checkpoint(TRUNCATE)")  # the write-ahead log has the text too

    def _connect(self) -> None:
        with _creating, suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))  # SQLite gives side files the same mode
        size = os.path.getsize(self._path)
        if size == 1:  # SQLite would take it for empty, and write over it
            raise StoreError(self._damaged("file is not a database"))
        self._database.connect()
        if not size:
            os.chmod(self._path, 0o600)
            self._pragma("auto_vacuum = FULL")
        # The journal mode is kept in the file, so that of another program's database is not ours to choose.
        if self._is_ours():
            self._pragma(f"journal_mode = {'DELETE' if _is_remote(self._path) else 'WAL'}")
        # Without a write-ahead log, anything less than FULL can let a power cut corrupt the file.
        self._pragma(f"synchronous = {'NORMAL' if self._pragma('journal_mode') == 'wal' else 'FULL'}")
        self._pragma("secure_delete = ON")
        self._pragma(f"journal_size_limit = {8 << 20}")

    def _pragma(self, setting: str) -> Any:
        rows = self._execute(f"PRAGMA {setting}").fetchall()
        return rows[0][0] if rows else None

    def _is_ours(self) -> bool:
        return not self._execute(_OTHERS_TABLES).fetchall()

    def _exists(self) -> bool:
        try:
            os.stat(self._path)
        except FileNotFoundError:
            return False
        return True

    def _holds(self, key: bytes, token: bytes) -> bool:
        return True

    def _exclude_migrators(self) -> None:
        """An immediate transaction already does."""

    def _passing(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)

    def _explain(self, error: Exception) -> str:
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged(str(error))
        if self._passing(error):
            return f"Another program keeps {self._name} locked. Close it, then try again."
        return f"Cannot use {self._name}: {error}. Fix that, or set MDAGENT_MEMORY_DB to another path."

    def _damaged(self, cause: str) -> str:
        return (
            f"{self._name} is damaged ({cause}), and has been left as it is. Restore it from a backup, move it aside, "
            "or set MDAGENT_MEMORY_DB to another path."
        )


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_remote(path: str) -> bool:
    """A write-ahead log needs memory that all its users share, which two machines cannot have."""
    try:
        lines = os.fsdecode(MOUNTS.read_bytes()).strip().split("\n")
    except OSError:
        return False
    kinds = {
        Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), point)): kind
        for _, point, kind, *_ in (line.split(" ") for line in lines)
    }
    return bool(_REMOTE.fullmatch(next((kinds[one] for one in (Path(path), *Path(path).parents) if one in kinds), "")))
