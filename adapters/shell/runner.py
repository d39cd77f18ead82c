"""Our end of a supervisor, and the few that are kept warm."""

import asyncio
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.machinery import SourceFileLoader

from mdagent.adapters.shell.policy import Launch

_BOOT = "import marshal, sys; exec(marshal.load(sys.stdin.buffer))  # mdagent's command supervisor"
_START_SECONDS, _STOP_SECONDS = 60, 5
_NEWEST_IDLE_SECONDS, _IDLE_SECONDS = 10, 0.2


@cache
def _supervisor_code() -> bytes:
    # Sent down the socket, because a sandbox may hide the file, or a command may be able to change it.
    loader = SourceFileLoader("supervisor", os.path.join(os.path.dirname(__file__), "supervisor.py"))
    return marshal.dumps(loader.get_code("supervisor"))


class Runner:
    """Making one blocks; `ready` comes next, and `close` last. Failures are OSErrors."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._greeting = _supervisor_code() + marshal.dumps((launch.ruleset, launch.seccomp, launch.own_network))
        self.spent = False
        inherited = [] if launch.ruleset is None else [launch.ruleset]
        try:
            self._control, theirs = socket.socketpair()
            with theirs:
                self._process = subprocess.Popen(
                    [*launch.around_supervisor, os.path.realpath(sys.executable), "-I", "-S", "-c", _BOOT],
                    bufsize=0,
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd="/",
                    env={name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
                    pass_fds=inherited,
                    start_new_session=True,
                )
        finally:
            for descriptor in inherited:
                os.close(descriptor)
        assert self._process.stdout
        self._output = self._process.stdout
        self._control.setblocking(False)
        os.set_blocking(self._output.fileno(), False)

    @property
    def alive(self) -> bool:
        return not self.spent and self._process.poll() is None

    async def ready(self) -> None:
        said = bytearray()
        try:
            await asyncio.wait_for(self._exchange(self._greeting, said.extend), _START_SECONDS)
        except OSError as error:
            await self.close()
            raise OSError(said.decode(errors="replace").strip().rpartition("\n")[2] or repr(error)) from None

    async def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        stdin: bytes,
        on_output: Callable[[bytes], None],
        stop: asyncio.Future[None],
        timeout: float,
    ) -> tuple[int | None, bool]:
        """The exit code, or None if it was stopped; and whether it left processes behind, which are gone now."""
        encode = os.fsencode
        words = [encode(word) for word in (*self._launch.around_command, *argv)]
        request = marshal.dumps((words, {encode(k): encode(v) for k, v in env.items()}, encode(cwd), stdin))
        reply = asyncio.create_task(self._exchange(marshal.dumps(request), on_output))
        self.spent = True
        try:
            either: list[asyncio.Future[bytes] | asyncio.Future[None]] = [reply, stop]
            await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if stopped := not reply.done():
                self._hang_up()
                await asyncio.wait([reply], timeout=_STOP_SECONDS)
                reply.cancel()
                await asyncio.gather(reply, return_exceptions=True)
        if stopped:
            return None, False
        code, left = reply.result()
        self.spent = False
        return code, bool(left)

    async def close(self) -> None:
        self._hang_up()
        await asyncio.to_thread(self._wait)
        self._control.close()
        self._output.close()

    async def _exchange(self, message: bytes, on_output: Callable[[bytes], None]) -> bytes:
        def relay() -> None:
            with suppress(BlockingIOError):
                if chunk := os.read(self._output.fileno(), 1 << 16):
                    on_output(chunk)

        loop = asyncio.get_running_loop()
        loop.add_reader(self._output, relay)
        try:
            await loop.sock_sendall(self._control, message)
            reply = await loop.sock_recv(self._control, 2)
        finally:
            loop.remove_reader(self._output)
            if rest := self._output.read(1 << 20):  # no pipe holds more
                on_output(rest)
        if not reply:
            raise OSError("its supervisor was killed")
        return reply

    def _hang_up(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def _wait(self) -> None:
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@dataclass(slots=True)
class _Spare:
    key: object
    runner: Runner
    expiry: asyncio.TimerHandle


class Spares:
    """Idle supervisors, at most one for each owner. Each holds a few megabytes, so only the newest stays for long."""

    def __init__(self) -> None:
        self._idle: dict[object, _Spare] = {}
        self._newest: object = None
        self._closing: dict[asyncio.Task[None], object] = {}

    def take(self, owner: object, key: object) -> Runner | None:
        """The owner's supervisor, if it was started for the same key."""
        spare = self._idle.get(owner)
        if spare and spare.key == key and spare.runner.alive:
            self._idle.pop(owner).expiry.cancel()
            return spare.runner
        self._retire(owner)
        return None

    def keep(self, owner: object, key: object, runner: Runner) -> None:
        self._retire(owner)
        later = asyncio.get_running_loop().call_later
        if older := self._idle.get(self._newest):
            older.expiry.cancel()
            older.expiry = later(_IDLE_SECONDS, self._retire, self._newest)
        self._idle[owner] = _Spare(key, runner, later(_NEWEST_IDLE_SECONDS, self._retire, owner))
        self._newest = owner

    async def release(self, owner: object) -> None:
        self._retire(owner)
        await asyncio.gather(*(task for task, whose in self._closing.items() if whose is owner))

    def _retire(self, owner: object) -> None:
        if spare := self._idle.pop(owner, None):
            spare.expiry.cancel()
            task = asyncio.create_task(spare.runner.close())
            self._closing[task] = owner
            task.add_done_callback(self._closing.pop)
