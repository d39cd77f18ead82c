"""Reading and replacing a file, so that it stays the file that it was."""

import asyncio
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

from mdagent.ports.errors import ToolError

MAX_FILE = 32_000_000
_SMALL = 256_000

_T = TypeVar("_T")


async def sized(size: int, work: Callable[[], _T]) -> _T:
    """Work on few bytes is quicker done than handed to a thread."""
    return work() if size <= _SMALL else await asyncio.to_thread(work)


def size_of(path: Path) -> int | None:
    """None if there is no such file. Raises ToolError for anything but a regular file."""
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise ToolError(f"{path} is a directory. Use list_dir, or name a file in it.")
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{path} is a FIFO, a socket, a device or a broken link. File tools take only regular files.")
    return status.st_size


def open_file(path: Path, mode: str = "rb") -> BinaryIO:
    """Safe against a link or a FIFO that has just taken the file's place."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    return open(path, mode, opener=lambda name, usual: os.open(name, usual | flags, 0o666))  # type: ignore[return-value]


async def read(path: Path) -> bytes | None:
    size = size_of(path)
    if size is None:
        return None
    if size > MAX_FILE:
        raise ToolError(f"{path} is over the {MAX_FILE // 10**6} MB that file tools can change. Use a command.")

    def whole() -> bytes:
        with open_file(path) as file:
            return file.read()

    return await sized(size, whole)


def check_writable(path: Path) -> None:
    # The mode is looked at too, since root may write anything.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ToolError(f"{path} is read-only. Ask the user whether it should be changed.")


async def write(path: Path, data: bytes) -> None:
    """All or nothing. The file changes after the last `await`, so a cancelled write has changed nothing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    status = path.lstat() if os.path.lexists(path) else None
    if status and status.st_nlink > 1:
        return _overwrite(path, data, status.st_size)
    draft = path.with_name(f".mdagent-{os.urandom(6).hex()}.tmp")
    try:
        try:
            draft.touch(0o600 if status else 0o666, exist_ok=False)
            if status:
                os.chown(draft, status.st_uid, status.st_gid, follow_symlinks=False)
                shutil.copystat(path, draft)
        except PermissionError:
            if not status:
                raise
            return _overwrite(path, data, status.st_size)  # the folder or the file's owner is not ours to set
        await asyncio.to_thread(_fill, draft, data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _fill(draft: Path, data: bytes) -> None:
    with open_file(draft, "r+b") as file:
        os.utime(file.fileno())  # it was given the old file's times along with its mode
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _overwrite(path: Path, data: bytes, size: int) -> None:
    """In place. The file grows first, so that a full disk is met before any of its bytes is touched."""
    try:
        with open_file(path, "ab") as file:
            file.write(data[size:])
    except OSError:
        os.truncate(path, size)
        raise
    with open_file(path, "r+b") as file:
        file.write(data[:size])
        file.truncate(len(data))
