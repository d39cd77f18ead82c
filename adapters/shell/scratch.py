"""The folder that holds the sessions' temp folders."""

import fcntl
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from glob import glob
from itertools import count

from mdagent.adapters.shell.paths import folders

_PREFIX = "mdagent-sh-"


class Scratch:
    """It exists while a session uses it, and is locked for as long, so one without a lock is a dead process's."""

    def __init__(self, base: str | None = None) -> None:
        self._base = base or os.path.realpath(tempfile.gettempdir())
        self._folder = f"{self._base}/{_PREFIX}{os.urandom(5).hex()}"  # short, as sockets' paths must be
        self._numbers = count(1)
        self._used: set[str] = set()
        self._lock: int | None = None
        self._mutex = threading.Lock()

    def name(self) -> str:
        return f"{self._folder}/{next(self._numbers)}"

    def make(self, temp: str) -> None:
        with self._mutex:
            if self._lock is None or not os.path.samestat(os.fstat(self._lock), _status(self._folder)):
                self._unlock()
                self._sweep()
                fresh = tempfile.mkdtemp(dir=self._base)  # named only once locked, or a sweep could take it
                self._lock = _lock(fresh)
                os.rename(fresh, self._folder)
            with suppress(FileExistsError):
                os.mkdir(temp, 0o700)
            self._used.add(temp)

    def remove(self, temp: str) -> None:
        _delete(temp)
        with self._mutex:
            self._used.discard(temp)
            if self._lock is not None and not self._used:
                _delete(self._folder)
                self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _sweep(self) -> None:
        for name in glob(f"{_PREFIX}*", root_dir=self._base):
            with suppress(OSError):
                if os.lstat(folder := f"{self._base}/{name}").st_uid == os.geteuid():
                    os.close(_lock(folder))
                    _delete(folder)


def _status(folder: str) -> os.stat_result:
    """The system's cleaner may have taken the folder from a long session."""
    return os.lstat(folder if os.path.lexists(folder) else "/")


def _lock(folder: str) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _delete(top: str) -> None:
    with suppress(OSError):
        os.chmod(top, 0o700)
        for _, entries in folders(top, skip=()):  # tools such as Go leave read-only folders
            for one in entries:
                if one.is_dir(follow_symlinks=False):
                    os.chmod(one.path, 0o700)
    shutil.rmtree(top, ignore_errors=True)
