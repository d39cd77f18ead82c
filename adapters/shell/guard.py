"""Puts back what a command changed among the files that later run with more rights."""

import fcntl
import marshal
import math
import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from mdagent.adapters.shell.paths import inside, listing
from mdagent.adapters.shell.snapshot import Entries, Restorer, record

# Each guarded path, in order, with the path that it matters only as long as: a nested repository may be deleted whole.
Guarded: TypeAlias = dict[str, str]


class Watch:
    """One command's hold on the record of some guarded paths. Its methods block.

    Commands that overlap, in any session or process, share the record that the first of them made. With one each, a
    later command would record an earlier one's change, and bring it back after it had been undone.
    """

    def __init__(self, folder: str, reach: Sequence[str]) -> None:
        self.folder, self._reach = folder, reach
        self._running = -1

    def begin(self, guarded: Guarded, seconds: float) -> list[str]:
        """Gives notes on what was left to undo by a process that died during a command."""
        if not os.path.isdir(f"{self.folder}/copies"):
            os.makedirs(f"{self.folder}/copies", 0o700, exist_ok=True)
        with self._turn():
            self._running = os.open(f"{self.folder}/running", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                notes, deadline = [], float(os.pread(self._running, 32, 0) or 0)
                if self._alone():
                    notes = self._put_back(until=deadline) if deadline else self._untold()
                    self._record(guarded)
                    deadline = 0
                self._mark(max(deadline, time.time() + seconds))
                fcntl.flock(self._running, fcntl.LOCK_SH)
            except BaseException:
                os.close(self._running)
                raise
        return notes

    def end(self) -> list[str]:
        with self._turn():
            try:
                notes = self._put_back(until=math.inf)
                if self._alone():
                    self._mark(0)
                return notes
            finally:
                os.close(self._running)

    def settle(self) -> None:
        """In place of `end`, for a process that was killed. The next command is given the notes."""
        with self._turn(), open(f"{self.folder}/running", "r+b") as running:
            self._running = running.fileno()
            if self._alone() and float(running.read(32) or 0):
                Path(self.folder, "untold").write_bytes(marshal.dumps(self._put_back(until=math.inf)))
                self._mark(0)

    def _untold(self) -> list[str]:
        if not os.path.exists(path := f"{self.folder}/untold"):
            return []
        data = Path(path).read_bytes()
        os.unlink(path)
        return list(marshal.loads(data)) if data else []

    @contextmanager
    def _turn(self) -> Iterator[None]:
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _alone(self) -> bool:
        try:
            fcntl.flock(self._running, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def _mark(self, deadline: float) -> None:
        os.pwrite(self._running, b"%32.3f" % deadline, 0)

    def _load(self) -> tuple[Guarded, Entries]:
        try:
            with open(f"{self.folder}/record", "rb", buffering=0) as file:
                return _parse(file.readall())
        except (FileNotFoundError, EOFError, ValueError):
            return {}, {}

    def _record(self, wanted: Guarded) -> None:
        before = self._load()
        guarded: Guarded = {}
        entries: Entries = {}
        queue = list(wanted.items())
        for path, anchor in queue:
            if path in guarded or path in entries:
                continue
            guarded[path] = anchor
            for name, entry in record(path, f"{self.folder}/copies", before[1]):
                entries[name] = entry
                if stat.S_ISLNK(entry[0]) and not name.endswith("/.git"):
                    queue += [(target, anchor) for target in guardable(os.path.realpath(name), self._reach)]
        if (guarded, entries) != before:
            with open(f"{self.folder}/partial", "wb") as file:
                file.write(marshal.dumps((guarded, entries)))
            os.replace(file.name, f"{self.folder}/record")
            used = {entry[1] for entry in entries.values()}
            for copy in listing(f"{self.folder}/copies"):
                if copy.name not in used:
                    os.unlink(copy.path)

    def _put_back(self, until: float) -> list[str]:
        guarded, entries = self._load()
        restorer = Restorer(entries, f"{self.folder}/copies", f"{self.folder}/rejected", self._reach, until)
        notes = []
        for path, anchor in guarded.items():
            try:
                if not anchor or not _is_gone(anchor):
                    restorer.restore(path)
            except OSError as error:
                notes.append(f"{path} was changed and could not be put back ({error.strerror}). Tell the user now.")
        if changed := [path for path in restorer.changed if path not in restorer.lost]:
            names = ", ".join(changed[:8]) + (f" and {len(changed) - 8} more" if len(changed) > 8 else "")
            kept = f" The rejected version is kept in {', '.join(sorted(restorer.kept))}." if restorer.kept else ""
            notes.append(f"Put back, as only an unsandboxed command may change them: {names}.{kept}")
        return notes + [f"{path} was deleted. Tell the user." for path in restorer.lost]


def guardable(path: str, reach: Sequence[str]) -> list[str]:
    """The path, if commands can write it and it is not a whole workspace."""
    return [path] if inside(path, reach) and not any(inside(place, [path]) for place in reach) else []


def _is_gone(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


@lru_cache(maxsize=8)
def _parse(data: bytes) -> tuple[Guarded, Entries]:
    guarded, entries = marshal.loads(data)
    return guarded, entries
