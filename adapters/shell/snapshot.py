"""A record of some files and folders, and putting them back as they were."""

import hashlib
import math
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TypeAlias

from mdagent.adapters.shell.paths import folders, inside, listing, parents

# The mode; a file's digest, a link's target or a git folder's inode; the size; and a stamp that spares rereading.
# Plain tuples, since they are shared with other processes through marshal.
Entry: TypeAlias = tuple[int, str, int, tuple[int, int] | None]
Entries: TypeAlias = dict[str, Entry]

_SAME_TICK = 100_000_000  # a file changed this few nanoseconds ago could change again and keep its time


def record(path: str, copies: str, known: Entries) -> Iterator[tuple[str, Entry]]:
    """The path and all beneath it, but for what is in a `.git` folder. Contents are saved in `copies`."""
    status = _status(path)
    if not status:
        return
    stamp = status.st_ino, status.st_ctime_ns
    if not stat.S_ISDIR(status.st_mode) and path in known and known[path][3] == stamp:
        yield path, known[path]
        return
    content = _content(path, status)
    if stat.S_ISREG(status.st_mode) and content and not os.path.exists(f"{copies}/{content}"):
        shutil.copyfile(path, f"{copies}/partial")
        os.replace(f"{copies}/partial", f"{copies}/{content}")
    settled = not stat.S_ISDIR(status.st_mode) and time.time_ns() - status.st_ctime_ns > _SAME_TICK
    yield path, (status.st_mode, content, status.st_size, stamp if settled else None)
    if stat.S_ISDIR(status.st_mode) and not content:
        for one in listing(path):
            yield from record(one.path, copies, known)


class Restorer:
    """Undoes differences from a record. It deletes nothing: what is in the way moves to a new folder in `rejected`."""

    def __init__(self, entries: Entries, copies: str, rejected: str, reach: Sequence[str], until: float) -> None:
        self._entries, self._copies = entries, copies
        self._aside = f"{rejected}/{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        self._top = ""
        self._reach = reach  # where a command can have moved a git folder to
        self._until = until  # a later change is not a command's
        self._children: dict[str, list[str]] = {}
        for path in entries:
            self._children.setdefault(path.rpartition("/")[0], []).append(path)
        self._real: set[str] = set()
        self.changed: list[str] = []
        self.lost: list[str] = []
        self.kept: set[str] = set()

    def restore(self, path: str) -> None:
        self._top = path
        if (folder := os.path.dirname(path)) not in self._real:
            if os.path.realpath(folder) != folder:
                if self._until < math.inf:
                    return  # the user may have moved things since
                self._remove_links_above(path)
            self._real.add(folder)
        self._restore(path)

    def _restore(self, path: str) -> None:
        was, now = self._entries.get(path), _status(path)
        if not was and not now:
            return
        if was and now and stat.S_ISDIR(was[0]) and stat.S_ISDIR(now.st_mode) and was[1] == _content(path, now):
            if was[0] != now.st_mode and now.st_ctime <= self._until:
                _open_up(path)
                os.chmod(path, stat.S_IMODE(was[0]))
                self.changed.append(path)
        elif was and now and _is_same(path, was, now):
            return
        elif self._is_a_commands(path, now):
            self._replace(path, was)
        else:
            return
        if was and stat.S_ISDIR(was[0]) and not was[1]:
            for child in sorted({*self._children.get(path, ()), *(one.path for one in listing(path))}):
                self._restore(child)

    def _is_a_commands(self, path: str, now: os.stat_result | None) -> bool:
        nearest = now or next(filter(None, map(_status, parents(path))))
        return nearest.st_ctime <= self._until

    def _replace(self, path: str, was: Entry | None) -> None:
        self.changed.append(path)
        self._remove_links_above(path)
        if was and stat.S_ISDIR(was[0]) and was[1]:
            self._bring_back(path, int(was[1]))
            return
        self._set_aside(path)
        if not was:
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if stat.S_ISLNK(was[0]):
            os.symlink(was[1], path)
        elif stat.S_ISDIR(was[0]):
            os.mkdir(path)
            os.chmod(path, stat.S_IMODE(was[0]))
        elif was[1]:
            with open(f"{self._copies}/{was[1]}", "rb") as copy, open(path, "xb") as file:
                os.fchmod(file.fileno(), stat.S_IMODE(was[0]))
                shutil.copyfileobj(copy, file)

    def _bring_back(self, path: str, inode: int) -> None:
        """A git folder is too large to copy, so look for where it went."""
        found = (
            folder
            for place in self._reach
            for folder, entries in islice(folders(place, skip=()), 100_000)
            if {"HEAD", "objects"} <= {one.name for one in entries} and os.stat(folder).st_ino == inode
        )
        moved = next(found, None)
        if not moved:
            self.lost.append(path)
            if os.path.islink(path) or not os.path.isdir(path):
                self._set_aside(path)
            return
        _open_up(moved)
        holder = tempfile.mkdtemp(dir=os.path.dirname(path))  # it may be inside what has taken its place
        os.rename(moved, f"{holder}/git")
        self._set_aside(path)
        os.rename(f"{holder}/git", path)
        os.rmdir(holder)

    def _remove_links_above(self, path: str) -> None:
        """Every recorded path was real. Following a link put there since would change files outside the workspace."""
        for folder in reversed(list(parents(path))):
            if (status := _status(folder)) and not stat.S_ISDIR(status.st_mode):
                self._set_aside(folder)
                self.changed.append(folder)
        _open_up(path)

    def _set_aside(self, path: str) -> None:
        if not (status := _status(path)):
            return
        _open_up(path)
        # First out of harm's way: the move may be a copy to another disk, which a command can make fail.
        harmless = f"{self._top if inside(path, [self._top]) else path}.rejected-{os.urandom(4).hex()}"
        if stat.S_ISDIR(status.st_mode) and not os.access(path, os.W_OK):
            os.chmod(path, status.st_mode | stat.S_IRWXU)
        _open_up(harmless)
        os.rename(path, harmless)
        try:
            os.makedirs(os.path.dirname(self._aside + path), 0o700, exist_ok=True)
            shutil.move(harmless, self._aside + path)
        except OSError:
            self.kept.add(harmless)
        else:
            self.kept.add(self._aside)


def _is_same(path: str, was: Entry, now: os.stat_result) -> bool:
    if was[3] == (now.st_ino, now.st_ctime_ns):
        return True
    return (was[0], was[2]) == (now.st_mode, now.st_size) and was[1] == _content(path, now)


def _content(path: str, status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(path)
    if stat.S_ISDIR(status.st_mode):
        return str(status.st_ino) if path.endswith("/.git") else ""
    if not stat.S_ISREG(status.st_mode) or not os.access(path, os.R_OK):
        return ""
    digest = hashlib.sha256()
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except PermissionError:  # a command can lock a folder, to hide what it did there
        _open_up(path)
        return os.lstat(path) if os.path.lexists(path) else None
    except OSError:
        return None


def _open_up(path: str) -> None:
    for folder in reversed(list(parents(path))):
        needed = os.X_OK | os.W_OK if folder == os.path.dirname(path) else os.X_OK
        if not os.access(folder, needed):
            with suppress(OSError):
                os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)
