"""What both Linux sandboxes ask of the kernel: Landlock rules and a system call filter."""

import errno
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import landlockpy
import seccompy
from landlockpy import AccessFS, AccessNet, Ruleset, Scope
from seccompy import CmpOp

SCOPES_SIGNALS, SCOPES_SOCKETS = 6, 9  # the Landlock versions that do
_X32 = 0x40000000  # the same calls under other numbers


def landlock_version() -> int:
    try:
        return landlockpy.abi_version()
    except OSError:  # a container's own filter
        return 0


def ruleset(handled: AccessFS, rules: Iterable[tuple[str, AccessFS]]) -> int:
    """A descriptor that refuses the handled rights but for the rules, and outbound signals and abstract sockets."""
    with Ruleset(
        handled_fs=handled, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
    ) as built:
        for path, access in rules:
            with suppress(FileNotFoundError, PermissionError):
                built.allow_path(path, access)
        return os.dup(built.fileno())


@cache
def call_filter(*, internet: bool, unix: bool) -> bytes:
    """`unix` is for kernels where Landlock can tell a command's own sockets from those outside."""
    program = seccompy.Filter()
    families = [socket.AF_NETLINK, *[socket.AF_INET, socket.AF_INET6] * internet, *[socket.AF_UNIX] * unix]
    for family in families:
        program.allow("socket", args={0: family})
    for kind in [socket.SOCK_STREAM, socket.SOCK_SEQPACKET, *[socket.SOCK_DGRAM] * unix]:
        program.allow("socketpair", args=[(1, CmpOp.MASKED_EQ, kind, 0xF)])  # a datagram pair can send to any path
    program.allow("prlimit64", args={0: 0})  # a limit on another process is a way to kill it
    for name in ("socket", "socketpair", "prlimit64", "io_uring_setup", "keyctl", "add_key", "request_key"):
        program.errno(name, errno.EPERM)
        program.errno(seccompy.syscall_nr(name) | _X32, errno.EPERM)
    return program.program
