"""The policy as Landlock rules: nothing to install, and no need for namespaces."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from landlockpy import AccessFS, fs_for_abi

from mdagent.adapters.shell import kernel
from mdagent.adapters.shell.paths import inode, inside, listing, parents
from mdagent.adapters.shell.policy import Confiner, Launch, Policy

_READ = AccessFS.READ_FILE | AccessFS.EXECUTE
_FILE = _READ | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_ALL = fs_for_abi(kernel.SCOPES_SOCKETS)
_FOLDER = _ALL & ~(AccessFS.RESOLVE_UNIX | AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR | AccessFS.IOCTL_DEV)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def _compile(policy: Policy, *, namespaces: bool) -> Launch:
    version = kernel.landlock_version()
    if not version:
        raise OSError("this kernel has no Landlock")
    own_network = namespaces and not policy.network
    seccomp = kernel.call_filter(internet=namespaces or policy.network, unix=version >= kernel.SCOPES_SOCKETS)
    return Launch(ruleset=kernel.ruleset(_ALL, _rules(policy)), seccomp=seccomp, own_network=own_network)


def _rules(policy: Policy) -> Iterator[tuple[str, AccessFS]]:
    # A rule can only allow, so a path is hidden by allowing everything beside the way to it.
    yield "/", AccessFS.READ_DIR
    ways = _ways_to(policy.hidden)
    for folder in ways:
        for one in listing(folder):
            if one.path not in ways and one.path not in (*policy.hidden, "/dev") and not one.is_symlink():
                yield one.path, _READ
    for path in policy.needed:  # a folder on the way may be one that cannot be listed
        if path not in ways and not inside(path, (*policy.hidden, "/dev")):
            yield path, _READ
    for path in (*policy.writable, *_DEVICES, "/dev/shm"):
        yield path, _FOLDER if os.path.isdir(path) else _FILE


@lru_cache(maxsize=16)
def _ways_to(hidden: tuple[str, ...]) -> frozenset[str]:
    return frozenset(folder for path in (*hidden, "/dev") for folder in parents(path) if not inside(folder, hidden))


def _stamp(policy: Policy) -> object:
    return [os.stat(one).st_mtime_ns for one in _ways_to(policy.hidden)], [inode(one) for one in policy.writable]


def _shortfall() -> str | None:
    if kernel.landlock_version() < kernel.SCOPES_SIGNALS:
        return "this kernel's Landlock is too old (it takes Linux 6.12)"
    return None


LANDLOCK = Confiner("landlock", partial(_compile, namespaces=True), _stamp, _shortfall, hides_anywhere=False)
PLAIN_LANDLOCK = replace(LANDLOCK, name="landlock, with no loopback", compile=partial(_compile, namespaces=False))
