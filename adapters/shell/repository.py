"""Where git keeps the things that it runs. Everything read here may have been written by a command."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mdagent.adapters.shell.paths import inside, listing, parents

TRUSTED = ("config", "config.worktree", "commondir", "hooks")
_SETTING = r'(?im)^[ \t]*(?:\[[^]\n]*\][ \t]*)?(hookspath|path|worktree)[ \t]*=[ \t]*(?:"(.*?)"|([^#;\n]*))'


@dataclass(frozen=True, slots=True)
class Repository:
    top: str  # the working tree
    own: str  # its git folder
    common: str  # the same, except in a linked worktree


def repository_at(top: str) -> Repository | None:
    entry = f"{top}/.git"
    if os.path.isdir(entry):
        own = os.path.realpath(entry) if os.path.islink(entry) else entry
    elif (text := _read(entry)).startswith("gitdir:"):
        own = _resolve(top, text.removeprefix("gitdir:"))
    else:
        return None
    holder, name = os.path.split(os.path.dirname(own))
    return Repository(top, own, holder if name == "worktrees" and os.path.exists(f"{own}/commondir") else own)


def repository_around(root: str, home: str) -> Repository | None:
    """The one that git would use in the root, unless that is a repository of the whole home folder."""
    tops = (root, *(top for top in parents(root) if not inside(home, [top])))
    return next(filter(None, map(repository_at, tops)), None)


def is_genuine(repository: Repository, writable: Sequence[str]) -> bool:
    """Whether an outside git folder really is this tree's: a command can write a `.git` that points anywhere."""
    top, own = repository.top, repository.own
    if inside(own, writable) or not os.path.isdir(f"{repository.common}/objects"):
        return False
    if own != repository.common:
        return _resolve(own, _read(f"{own}/gitdir")) == f"{top}/.git"
    trees = [_resolve(own, value) for name, value in _settings(f"{own}/config") if name == "worktree"]
    return own == f"{top}/.git" or top in trees


def trusted_files(folder: str) -> Iterator[tuple[str, str]]:
    """What git obeys in a git folder and in those of its worktrees and submodules, each with the folder it is in."""
    yield from ((f"{folder}/{name}", folder) for name in TRUSTED)
    below = listing(f"{folder}/worktrees") + listing(f"{folder}/modules")
    for one in below:
        if one.is_dir(follow_symlinks=False):
            if any(os.path.isfile(f"{one.path}/{name}") for name in ("config", "commondir")):
                yield from trusted_files(one.path)
            else:
                below += listing(one.path)  # a submodule's name may have slashes


def configured_paths(repository: Repository, home: str) -> Iterator[str]:
    """The folders of hooks and the included files that the repository's config, or the user's, names."""
    files = [f"{repository.common}/config", f"{repository.own}/config.worktree"]
    files += [f"{home}/.gitconfig", f"{home}/.config/git/config"]
    for file in files:
        for name, written in _settings(file):
            value = home + written[1:] if written.startswith("~/") else written
            if name == "hookspath":
                yield os.path.normpath(os.path.join(repository.top, value)).removesuffix("/_")  # husky's run ../NAME
            elif name == "path" and (included := _resolve(os.path.dirname(file), value)) not in files:
                files.append(included)
                yield included


def _settings(file: str) -> list[tuple[str, str]]:
    text = _read(file)
    return [(name.lower(), quoted or bare.strip()) for name, quoted, bare in re.findall(_SETTING, text)]


def _resolve(base: str, written: str) -> str:
    return os.path.realpath(os.path.join(base, written.strip()))


def _read(file: str) -> str:
    if not os.path.isfile(file) or not os.access(file, os.R_OK):
        return ""
    with open(file, "rb") as opened:
        return os.fsdecode(opened.read(min(os.path.getsize(file), 1 << 20))).replace("\0", "")
