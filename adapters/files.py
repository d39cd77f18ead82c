"""The files port, on the local disk."""

import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path, PurePath


class LocalFiles:
    def real(self, path: PurePath) -> PurePath:
        real = os.path.realpath(path)
        # After a loop of links realpath tidies the rest without following it. The path as given cannot be opened.
        return Path(real) if os.path.realpath(real) == real else Path(path).absolute()

    def is_file(self, path: PurePath) -> bool:
        return os.path.isfile(path)

    def read(self, path: PurePath, limit: int) -> bytes:
        if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
            raise OSError(errno.EINVAL, "Not a regular file", str(path))
        with open(path, "rb") as file:
            return file.read(limit)

    def find(self, folder: PurePath, name: str) -> Sequence[PurePath]:
        found = set()
        for parent, folders, _ in os.walk(folder):
            folders[:] = [one for one in folders if one not in (".git", "node_modules")]
            # A linked folder is looked into but not walked, so that no link can lead the search over the whole disk.
            found |= {Path(parent, one, name) for one in (".", *folders)}
        return sorted(filter(self.is_file, found))
