"""A small process that runs commands one at a time, and leaves none of their processes behind.

It is run as a program, with only the standard library, and imports little because sessions wait for it to start.
Requests and replies cross the socket on its stdin; commands write to its stdout. The end of its input means
"stop and exit", so a timeout, a cancel and the agent's death all take the same path.
"""

import ctypes
import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` imports enum, which would add a third to the start

_DRAIN, _GRACE = 0.05, 0.25  # seconds for stragglers to end by themselves, and then after SIGTERM
_PR_PDEATHSIG, _PR_DUMPABLE, _PR_SECCOMP, _PR_SUBREAPER, _PR_NO_NEW_PRIVS = 1, 4, 22, 36, 38
_LANDLOCK_RESTRICT_SELF = 446
_LINUX = sys.platform == "linux"


class Supervisor:
    def __init__(self, ruleset: int | None, seccomp: bytes, own_network: bool) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._ruleset = ruleset
        self._shell = 0
        self._status: int | None = None
        if own_network:
            self._leave_the_network()
        if seccomp:
            self._give_up_rights(seccomp)
        if ruleset is not None:
            os.set_inheritable(ruleset, False)
        if _LINUX:
            self._call("prctl", _PR_SUBREAPER, 1, 0, 0, 0)
            self._call("prctl", _PR_DUMPABLE, 0, 0, 0, 0)  # or a command could trace this process
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, stdin: bytes) -> tuple[int, bool]:
        """The exit code, and whether the command left processes that had to be stopped."""
        os.set_blocking(1, True)  # the pipe is shared with earlier commands, which may have changed that
        self._status, self._shell = None, os.fork()
        if not self._shell:
            try:
                self._become(argv, env, cwd, stdin)
            except BaseException as error:
                os.write(2, f"The command could not be started: {error}\n".encode(errors="replace"))
            finally:
                os._exit(126)
        while self._reap() and self._status is None and 0 not in select.select([0, self._woken], [], [])[0]:
            os.read(self._woken, 4096)
        left = self._status is None or not self._all_end_within(_DRAIN)
        if left or not _LINUX:  # elsewhere orphans are not ours to see, and only their group can be reached
            self._signal_all(signal.SIGTERM)
            self._all_end_within(_GRACE)
            while self._signal_all(signal.SIGKILL) and not self._all_end_within(0.01):
                pass
            self._reap()
        code = os.waitstatus_to_exitcode(self._status or 0)
        return (code if code >= 0 else 128 - code), left

    def _become(self, argv: list[bytes], env: dict[bytes, bytes], cwd: bytes, stdin: bytes) -> None:
        os.setsid()
        source = os.open(os.devnull, os.O_RDONLY)
        os.dup2(source, 0)
        if _LINUX:
            self._call("prctl", _PR_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if self._ruleset is not None:
            self._call("syscall", _LANDLOCK_RESTRICT_SELF, self._ruleset, 0)
        if stdin:
            source, sink = os.pipe()
            if not os.fork():
                os.close(source)
                os.write(sink, stdin)
                os._exit(0)
            os.dup2(source, 0)
        os.chdir(cwd)
        os.execve(argv[0], argv, env)

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._shell:
                    self._status = ended[1]
        except ChildProcessError:
            return False
        return True

    def _all_end_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._reap():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            if select.select([self._woken], [], [], left)[0]:
                os.read(self._woken, 4096)
        return True

    def _signal_all(self, number: int) -> bool:
        """Whether any could be reached: what an unsandboxed `sudo` leaves cannot."""
        reached = False
        for target in _descendants() if _LINUX else [-self._shell]:
            try:
                os.kill(target, number)
            except OSError:
                continue
            reached = True
        return reached

    def _leave_the_network(self) -> None:
        """Move to a network that has only a loopback of its own, so that a command can still run a test server."""
        user, group = os.geteuid(), os.getegid()
        self._call("unshare", 0x10000000 | 0x40000000)  # CLONE_NEWUSER | CLONE_NEWNET
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
        handle = self._call("socket", 2, 2, 0)  # AF_INET, SOCK_DGRAM
        interface_up = b"lo".ljust(16, b"\0") + (1).to_bytes(2, sys.byteorder).ljust(24, b"\0")
        self._call("ioctl", handle, 0x8914, interface_up)  # SIOCSIFFLAGS
        os.close(handle)

    def _give_up_rights(self, seccomp: bytes) -> None:
        self._call("prctl", _PR_NO_NEW_PRIVS, 1, 0, 0, 0)
        self._call("capset", (ctypes.c_uint32 * 2)(0x20080522, 0), bytes(24))  # version 3, every set empty
        program = ctypes.create_string_buffer(seccomp)
        self._call("prctl", _PR_SECCOMP, 2, (ctypes.c_size_t * 2)(len(seccomp) // 8, ctypes.addressof(program)), 0, 0)

    def _call(self, name: str, *arguments: object) -> int:
        result: int = getattr(self._libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
        if result < 0:
            raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")
        return result


def _descendants() -> list[int]:
    """Our children's process groups, which a fork cannot outrun, and every process beneath us outside those."""
    children: dict[int, list[tuple[int, int]]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                _, parent, group = file.read().rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append((int(name), int(group)))
    family = children.pop(os.getpid(), [])
    groups = {group for _, group in family if group > 1} - {os.getpgrp()}
    for pid, _ in family:
        family += children.pop(pid, [])
    return [-group for group in groups] + [pid for pid, group in family if group not in groups]


def main() -> None:
    requests = sys.stdin.buffer
    supervisor = Supervisor(*marshal.load(requests))
    os.write(0, bytes(2))
    try:
        while True:
            os.write(0, bytes(supervisor.run(*marshal.loads(marshal.load(requests)))))
    except EOFError:
        os._exit(0)


if __name__ == "__main__":
    main()
