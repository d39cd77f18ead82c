"""Paths as plain strings: these run around every command, where pathlib would cost more than the command."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator

_NOT_THE_PROJECTS = frozenset({".git", "node_modules", ".venv", "venv", "__pycache__", ".tox", ".mypy_cache"})


def inside(path: str, places: Iterable[str]) -> bool:
    """Whether the path is one of the places, or beneath one."""
    return any(path == one or path.startswith(one.rstrip("/") + "/") for one in places)


def parents(path: str) -> Iterator[str]:
    while (parent := os.path.dirname(path)) != path:
        yield (path := parent)


def listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def folders(root: str, skip: Collection[str] = _NOT_THE_PROJECTS) -> Iterator[tuple[str, list[os.DirEntry[str]]]]:
    """Each folder with its entries, nearest first. Links are not followed."""
    queue = deque([root])
    while queue:
        folder = queue.popleft()
        entries = listing(folder)
        yield folder, entries
        queue.extend(one.path for one in entries if one.name not in skip and one.is_dir(follow_symlinks=False))


def inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
