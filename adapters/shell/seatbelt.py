"""The policy as a profile for macOS's sandbox-exec."""

import os

from mdagent.adapters.shell.policy import Confiner, Launch, Policy

_PROGRAM = "/usr/bin/sandbox-exec"
_BASE = """(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm user-preference-read)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo" "com.apple.bsd.dirhelper"))
(allow file-write-data file-ioctl (literal "/dev/null" "/dev/zero" "/dev/dtracehelper") (subpath "/dev/fd"))
(allow system-socket (socket-domain AF_UNIX))"""
_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent" "com.apple.networkd" "com.apple.SystemConfiguration.configd"
  "com.apple.SystemConfiguration.DNSConfiguration"))"""


def arguments(policy: Policy) -> tuple[str, ...]:
    """The last rule that matches wins. Paths go as parameters, so that none can be read as a rule."""
    rules = [
        ("allow file-write*", "subpath", policy.writable),
        ("allow network-bind network-inbound network-outbound", "subpath", (policy.temp,)),
        ("deny file-write*", "subpath", policy.frozen),
        ("deny file-write-unlink", "literal", policy.pinned),
        ("deny file-read* file-write*", "subpath", policy.hidden),
    ]
    lines = [_BASE, *[_NETWORK] * policy.network]
    parameters: list[str] = []
    for rule, match, paths in rules:
        for path in paths:
            lines.append(f'({rule} ({match} (param "P{len(parameters)}")))')
            parameters.append(f"-DP{len(parameters)}={path}")
    return (*parameters, "-p", "\n".join(lines))


def _compile(policy: Policy) -> Launch:
    if not os.path.exists(_PROGRAM):
        raise OSError("it needs macOS")
    return Launch(around_command=(_PROGRAM, *arguments(policy), "--"))


SEATBELT = Confiner("seatbelt", _compile)
