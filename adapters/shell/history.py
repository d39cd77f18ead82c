"""A second name for each file of a git folder, out of commands' reach, so that deleting the folder loses nothing.

No sandbox can refuse that deletion and still let git commit. Git replaces its files and never rewrites them, so hard
links keep them at no cost in space. Everything here blocks.
"""

import os
import shutil
from contextlib import suppress

from mdagent.adapters.shell.paths import folders, inode, listing
from mdagent.adapters.shell.repository import TRUSTED

_BUSY = ("", "/refs/heads", "/refs/tags", "/objects/pack")  # whatever git does, it touches one of these


class History:
    def __init__(self, git: str, spare: str) -> None:
        self.git, self.spare = git, spare
        self._stamp: list[int] = []
        self._kept: dict[str, int] = {}  # the inode of each file, by its path in the git folder
        self._objects: int | None = None  # held open, or a new folder could be given the same inode
        self._whole = False

    def keep(self) -> None:
        """Before a command."""
        stamp = [os.stat(self.git + one).st_mtime_ns if os.path.isdir(self.git + one) else 0 for one in _BUSY]
        if stamp == self._stamp:
            return
        self.close()
        self._stamp, self._whole = stamp, False
        with suppress(OSError):  # such as a workspace on another file system
            self._objects = os.open(f"{self.git}/objects", os.O_RDONLY | os.O_DIRECTORY)
            self._link_all()
            self._whole = True

    def put_back(self) -> list[str]:
        """After a command, and after the git folder's own entry has been seen to. Gives notes."""
        if self._objects is None or inode(f"{self.git}/objects") == os.fstat(self._objects).st_ino:
            return []
        self.close()
        self._stamp = []
        if self._whole and restore(self.git, self.spare):
            self._kept = {}
            return [f"The history in {self.git} was deleted and is put back: that takes an unsandboxed command."]
        return [f"The history in {self.git} was deleted, and cannot be put back. Tell the user."]

    def close(self) -> None:
        if self._objects is not None:
            os.close(self._objects)
            self._objects = None

    def _link_all(self) -> None:
        present = set()
        for folder, entries in folders(self.git, skip=("hooks",)):
            inner = folder.removeprefix(self.git)
            if not os.path.isdir(self.spare + inner):
                with suppress(FileNotFoundError):
                    os.unlink(self.spare + inner)
                os.makedirs(self.spare + inner)
            for one in entries:
                is_passing = one.name.endswith(".lock") or (not inner and one.name in TRUSTED)
                if one.is_file(follow_symlinks=False) and not is_passing:
                    present.add(name := f"{inner}/{one.name}")
                    if self._kept.get(name) != one.inode():
                        self._link(name, one)
        for name in self._kept.keys() - present:
            self._forget(name)

    def _link(self, name: str, file: os.DirEntry[str]) -> None:
        self._forget(name)
        if os.path.isdir(self.spare + name):  # the branch `a` can take the place of `a/b`
            shutil.rmtree(self.spare + name)
        with suppress(FileNotFoundError):
            # Through a link, a command's change to a submodule's config would come back with the rest.
            keep = shutil.copy if file.name in TRUSTED else os.link
            keep(file.path, self.spare + name)
            self._kept[name] = file.inode()

    def _forget(self, name: str) -> None:
        if self._kept.pop(name, None):
            with suppress(OSError):
                os.unlink(self.spare + name)


def restore(git: str, spare: str) -> bool:
    """Whatever is in the way moves aside, within the git folder."""
    if os.path.realpath(git) != git or not os.path.isdir(f"{spare}/objects"):
        return False
    aside = f"{git}/rejected-{os.urandom(4).hex()}"
    try:
        for one in listing(spare):
            if os.path.lexists(target := f"{git}/{one.name}"):
                os.makedirs(aside, exist_ok=True)
                os.rename(target, f"{aside}/{one.name}")
            os.makedirs(git, exist_ok=True)
            os.rename(one.path, target)
    except OSError:
        return False
    return True
