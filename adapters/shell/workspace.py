"""What one session's commands may touch, worked out afresh for each command. Everything here blocks."""

import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from mdagent.adapters.shell.credentials import credential_paths
from mdagent.adapters.shell.guard import Guarded, Watch, guardable
from mdagent.adapters.shell.history import History
from mdagent.adapters.shell.paths import folders, inode, inside, parents
from mdagent.adapters.shell.policy import Policy
from mdagent.adapters.shell.repository import (
    Repository,
    configured_paths,
    is_genuine,
    repository_around,
    repository_at,
    trusted_files,
)
from mdagent.adapters.shell.scratch import Scratch
from mdagent.ports.shell import ConfigPath, Site

_SMALL, _MOST_FOLDERS = 500, 20_000  # entries that can be searched for every command; folders that are ever searched


class Workspace:
    def __init__(self, site: Site, temp: str, writable: Sequence[str], readable: Sequence[str]) -> None:
        self._env, self._temp = site.env, temp
        self._home = os.path.realpath(site.env.get("HOME") or os.path.expanduser("~"))
        self._roots = [str(root) for root in site.roots]
        self._granted = [*self._roots, *map(self._expand, writable)]
        configs = [str(path) for path in site.private if isinstance(path, ConfigPath)]
        state = [os.path.realpath(path) for path in site.private if not isinstance(path, ConfigPath)]
        ways = [_located(one) for path in configs for one in parents(path) if os.path.islink(one)]
        ways += [one for path in configs for one in (_located(path), os.path.realpath(path))]
        self._configs = [path for path in ways if inside(path, self._granted) and not inside(path, state)]
        self._private = [*state, *(path for path in map(os.path.realpath, configs) if path not in self._configs)]
        self._state_within = [path for path in state if inside(path, self._granted) and path not in self._granted]
        self._readable = [self._expand(path) for path in readable]
        self._state = self._own_folder("XDG_STATE_HOME", ".local/state", "mdagent/sandbox")
        self.cache = f"{self._own_folder('XDG_CACHE_HOME', '.cache', 'mdagent/workspaces')}/{_name(self._roots[0])}"
        self._credentials = credential_paths(site.env, self._home)
        programs = (sys.executable, sys.prefix, sys.base_prefix, *site.env.get("PATH", "").split(os.pathsep))
        self._needed = _real([self._home, *self._roots, *self._readable, *filter(os.path.isabs, programs)])
        self._hidden: tuple[object, tuple[str, ...]] = None, ()
        self._nested: dict[str, tuple[float, list[str]]] = {}
        self._spares = Scratch(self._state)
        self._histories: dict[str, History] = {}

    def exposure(self, *, hides_anywhere: bool) -> str | None:
        """Why a sandbox cannot keep its promise here, if it cannot."""
        for path in (self._home, *self._private, *self._hidden_now()):
            if inside(path, self._state_within):
                if hides_anywhere:
                    continue
                return f"Landlock cannot hide {path} where commands can write: move it, or install bubblewrap"
            for place in self._granted:
                if inside(path, [place]) or (path != self._home and inside(place, [path])):
                    return f"commands can write in {place}, and {path} holds credentials or mdagent's own state"
        return None

    def policy(self, *, read_only: bool, network: bool) -> tuple[Policy, dict[str, Guarded]]:
        """The policy, and the paths to put back, grouped by the folder that other sessions would know them by."""
        if not os.path.isdir(self.cache):
            os.makedirs(self.cache, 0o700, exist_ok=True)
        found = {root: repository_around(root, self._home) for root in self._roots}
        repositories = [one for one in found.values() if one]
        own = [self._temp, self.cache]
        hidden = self._hidden_now()
        outside = [one.common for one in repositories if is_genuine(one, [*self._granted, *own])]
        # A command can swap a granted folder for a link, where one lies inside another.
        granted = [path for path in self._granted if os.path.exists(path) and os.path.realpath(path) == path]
        reach = [*granted, *(one for one in outside if not inside(one, hidden))]
        guarded = {root: self._guarded_in(root, repository, reach) for root, repository in found.items()}
        for one in repositories:
            if inside(one.common, reach):
                files = trusted_files(one.common)
                guarded[one.common] = {
                    path: "" if folder in (one.common, one.own) else folder for path, folder in files
                }
        # What is not there cannot be hidden, and a planted journal would be played into the database.
        absent = [path for path in self._state_within if not os.path.lexists(path)]
        guarded[self._roots[0]] |= dict.fromkeys((*self._configs, *absent), "")
        # Git rewrites its config in everyday commands, and fails them if it cannot, so that is left to be put back.
        lasting = [path for group in guarded.values() for path, anchor in group.items() if not anchor]
        present = [path for path in lasting if _is_plain(path) and not path.endswith("/config")]
        pinned = [path for path in present if path.endswith("/.git") and os.path.isdir(path)]
        ways = {folder for path in self._state_within for folder in parents(path) if inside(folder, reach)}
        pinned += sorted(filter(os.path.isdir, ways))  # or what is hidden could be moved, and another put in its place
        policy = Policy(
            writable=(*own, *([] if read_only else reach)),
            needed=(*self._needed, *outside, *(one.top for one in repositories)),
            hidden=hidden,
            frozen=() if read_only else tuple(path for path in present if path not in pinned),
            pinned=() if read_only else tuple(pinned),
            temp=self._temp,
            network=network,
        )
        return policy, guarded

    def watch(self, folder: str, policy: Policy) -> Watch:
        return Watch(f"{self._state}/{_name(folder)}", policy.writable)

    def histories(self, guarded: Iterable[str]) -> list[History]:
        """One for each git folder among them."""
        gits = [folder for folder in guarded if folder not in self._roots]
        for git in gits:
            if git not in self._histories:
                self._spares.make(spare := self._spares.name())
                self._histories[git] = History(git, spare)
        return [self._histories[git] for git in gits]

    def close(self) -> None:
        while self._histories:
            history = self._histories.popitem()[1]
            history.close()
            self._spares.remove(history.spare)

    def _guarded_in(self, root: str, repository: Repository | None, reach: Sequence[str]) -> Guarded:
        guarded = {f"{root}/.agents": ""}
        if repository:
            guarded[f"{root}/.git"] = ""  # in a subfolder, a new one would take the place of the repository's
            guarded |= dict.fromkeys(self._configured(repository, reach), "")
            if not os.path.lexists(f"{root}/HEAD"):  # with one, git may take the root itself for a git folder
                guarded[f"{root}/HEAD"] = ""
        for nested in filter(None, map(repository_at, self._nested_in(root))):
            entry = f"{nested.top}/.git"
            paths = [entry, *self._configured(nested, reach)]
            if inside(nested.common, reach) and not (repository and inside(nested.common, [repository.common])):
                paths += [path for path, folder in trusted_files(nested.common) if folder == nested.common]
            guarded |= dict.fromkeys(paths, entry)
        return guarded

    def _configured(self, repository: Repository, reach: Sequence[str]) -> list[str]:
        real = map(_located, configured_paths(repository, self._home))
        return [one for path in real for one in guardable(path, reach)]

    def _nested_in(self, root: str) -> list[str]:
        """A large workspace is searched again only when that would take a hundredth of the time since the last."""
        due, tops = self._nested.get(root, (0, []))
        if (started := time.monotonic()) >= due:
            tops, seen = [], 0
            for folder, entries in islice(folders(root), _MOST_FOLDERS):
                seen += len(entries)
                if folder != root and any(one.name == ".git" for one in entries):
                    tops.append(folder)
            self._nested[root] = 0 if seen < _SMALL else started + 100 * (time.monotonic() - started), tops
        return tops

    def _hidden_now(self) -> tuple[str, ...]:
        paths = [path for path in (*self._credentials, *self._private, self._state) if os.access(path, os.F_OK)]
        stamp = [(path, inode(path)) for path in paths]
        if stamp != self._hidden[0]:
            ours = (*self._private, self._state)
            real = [path for path in _real(paths) if path in ours or not inside(path, self._readable)]
            real = [path for path in real if not inside(path, ["/dev"])]  # such as KUBECONFIG=/dev/null
            self._hidden = stamp, tuple(path for path in real if not inside(os.path.dirname(path), real))
        return self._hidden[1]

    def _own_folder(self, variable: str, default: str, name: str) -> str:
        """A lasting folder of ours that is out of every command's reach."""
        spare = f"{tempfile.gettempdir()}/mdagent-{os.geteuid()}"
        for base in filter(os.path.isabs, (self._env.get(variable, ""), f"{self._home}/{default}", spare)):
            folder = os.path.realpath(f"{base}/{name}")
            if base == spare or not inside(folder, [*self._granted, *self._private]):
                with suppress(OSError):
                    os.makedirs(base, 0o700, exist_ok=True)
                    if base != spare or os.lstat(base).st_uid == os.geteuid():
                        os.makedirs(folder, 0o700, exist_ok=True)
                        return folder
        raise OSError(f"there is no folder to keep its files in; set {variable} to one outside the workspace")

    def _expand(self, path: str) -> str:
        expanded = self._home + path[1:] if path == "~" or path.startswith("~/") else path
        return os.path.realpath(expanded)


def _real(paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({os.path.realpath(path) for path in paths if os.path.exists(path)}))


def _located(path: str) -> str:
    """Where the entry itself is, even if it is a link."""
    folder, name = os.path.split(path)
    return os.path.join(os.path.realpath(folder), name)


def _is_plain(path: str) -> bool:
    return os.access(path, os.F_OK) and not os.path.islink(path)


def _name(folder: str) -> str:
    return (
        f"{os.path.basename(folder.removesuffix('/.git'))[:24]}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]}"
    )
