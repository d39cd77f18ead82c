"""The policy as bubblewrap's mounts and namespaces, with the supervisor as the first process inside."""

import os
import shutil

from landlockpy import AccessFS

from mdagent.adapters.shell import kernel
from mdagent.adapters.shell.paths import inode, inside
from mdagent.adapters.shell.policy import Confiner, Launch, Policy

# Not the user's PATH, which may lead through a folder that commands can write.
_PROGRAMS = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin"


def _compile(policy: Policy) -> Launch:
    program = shutil.which("bwrap", path=_PROGRAMS)
    if not program:
        raise OSError("bwrap is not installed")
    words = [program, "--unshare-all", *["--share-net"] * policy.network, "--as-pid-1", "--cap-drop", "ALL"]
    words += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", *_mounts(policy), "--"]
    # A read-only mount does not stop a connection to a socket on it.
    scoped = kernel.landlock_version() >= kernel.SCOPES_SOCKETS
    seccomp = kernel.call_filter(internet=True, unix=scoped)
    ruleset = kernel.ruleset(AccessFS.RESOLVE_UNIX | AccessFS.REFER, [("/", AccessFS.REFER)]) if scoped else None
    return Launch(around_supervisor=tuple(words), ruleset=ruleset, seccomp=seccomp)


def _mounts(policy: Policy) -> list[str]:
    # /tmp is the session's own, but for the folders in the real one that the work needs.
    lent = {"/".join(path.split("/")[:3]) for path in policy.needed if inside(path, ["/tmp"])}
    mounts = {"/tmp": ["--bind", policy.temp]}
    mounts |= {path: ["--ro-bind", path] for path in lent}
    mounts |= {path: ["--bind", path] for path in (*policy.writable, *policy.pinned)}
    mounts |= {path: ["--ro-bind", path] for path in policy.frozen if not inside(path, policy.hidden)}
    in_sight = [*lent, *policy.writable]
    hidden = [path for path in policy.hidden if inside(path, in_sight) or not inside(path, ["/tmp"])]
    covers = {path: ["--tmpfs"] if os.path.isdir(path) else ["--dev-bind", "/dev/null"] for path in hidden}
    mounts = mounts | covers
    words = [word for path in sorted(mounts) for word in (*mounts[path], path)]  # a folder before what is in it
    return words + [word for path in covers if os.path.isdir(path) for word in ("--remount-ro", path)]


def _stamp(policy: Policy) -> object:
    """A mount is lost when the file under it is replaced from outside."""
    return [inode(path) for path in (*policy.writable, *policy.pinned, *policy.frozen, *policy.hidden)]


BUBBLEWRAP = Confiner("bubblewrap", _compile, _stamp)
