"""How manifests reach the domain."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Protocol


class Files(Protocol):
    def real(self, path: PurePath) -> PurePath:
        """The absolute path, with every link followed. It need not exist."""

    def is_file(self, path: PurePath) -> bool: ...

    def read(self, path: PurePath, limit: int) -> bytes:
        """At most `limit` bytes of a regular file. Raises OSError."""

    def find(self, folder: PurePath, name: str) -> Sequence[PurePath]:
        """The files of that name at any depth, sorted; none if the folder is absent."""
