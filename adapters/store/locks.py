"""Claims among the processes that share a file system: each is a lock on one byte of an empty file.

The kernel drops such a lock when its process dies, and no child inherits it. But it belongs to the whole process, and
closing any descriptor of the file drops them all. So a process opens the file once, and keeps its own list.
"""

import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import blake2b

from mdagent.adapters.store import refusals
from mdagent.adapters.store.codec import to_bytes


@dataclass(slots=True)
class _LockFile:
    identity: tuple[int, int, int]
    descriptor: int
    held: set[int] = field(default_factory=set)


_files: dict[tuple[int, int, int], _LockFile] = {}
_guard = threading.RLock()  # the garbage collector can end an abandoned claim in the middle of another


@contextmanager
def locked(path: str, session_id: str) -> Iterator[None]:
    """Never waits. Raises SessionBusyError or OSError."""
    offset = int.from_bytes(blake2b(to_bytes(session_id), digest_size=7).digest())
    with _guard:
        file = _open(path)
        if offset in file.held:
            raise refusals.busy(session_id)
        file.held.add(offset)
    try:
        try:
            fcntl.lockf(file.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                raise refusals.busy(session_id) from None
            raise
        yield
    finally:
        with _guard:
            with suppress(OSError):
                fcntl.lockf(file.descriptor, fcntl.LOCK_UN, 1, offset)
            file.held.remove(offset)
            if not file.held:
                del _files[file.identity]
                os.close(file.descriptor)


def _open(path: str) -> _LockFile:
    try:
        if known := _files.get(_identity(path)):
            return known
    except FileNotFoundError:
        _make_folder(os.path.dirname(path))
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    identity = _identity(descriptor)
    return _files.setdefault(identity, _LockFile(identity, descriptor))


def _identity(file: str | int) -> tuple[int, int, int]:
    status = os.stat(file)
    return os.getpid(), status.st_dev, status.st_ino  # a forked child has the list, but not the locks


def _make_folder(path: str) -> None:
    """Unlike `os.makedirs`, this keeps the parents private too."""
    if not os.path.isdir(path):
        _make_folder(os.path.dirname(path))
        with suppress(FileExistsError):
            os.mkdir(path, 0o700)
