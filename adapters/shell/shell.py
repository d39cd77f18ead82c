"""One session's shell: the steps around each command, whichever sandbox confines it."""

import asyncio
import shutil
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from mdagent.adapters.shell.environment import cache_variables, command_environment
from mdagent.adapters.shell.guard import Guarded, Watch
from mdagent.adapters.shell.history import History
from mdagent.adapters.shell.policy import UNCONFINED, Confiner, Policy
from mdagent.adapters.shell.runner import Runner, Spares
from mdagent.adapters.shell.scratch import Scratch
from mdagent.adapters.shell.warden import warded
from mdagent.adapters.shell.workspace import Workspace
from mdagent.ports.errors import ToolError
from mdagent.ports.shell import Command, Exit, Protection, Site

_T = TypeVar("_T")
_LEFT_RUNNING = "Its background processes were stopped. Start a server and use it within one command."


@dataclass(eq=False)
class LocalSandbox:
    """`use` names the sandbox; `confiners` gives those to try, best first."""

    use: str
    confiners: Callable[[], Sequence[Confiner]]
    network: bool
    pass_env: Sequence[str]
    writable: Sequence[str]
    readable: Sequence[str]
    proven: Confiner | None = None
    spares: Spares = field(default_factory=Spares)
    shells: set["LocalShell"] = field(default_factory=set)

    @cached_property
    def scratch(self) -> Scratch:
        return Scratch()

    def open(self, site: Site) -> "LocalShell":
        shell = LocalShell(self, site)
        self.shells.add(shell)
        return shell

    async def close(self) -> None:
        await asyncio.gather(*(shell.close() for shell in list(self.shells)))


class LocalShell:
    def __init__(self, sandbox: LocalSandbox, site: Site) -> None:
        self._sandbox, self._site = sandbox, site
        self._temp = sandbox.scratch.name()
        self._confiner = UNCONFINED
        self._protection: Protection | None = None
        self._choosing = asyncio.Lock()
        self._jobs: dict[asyncio.Task[Any], asyncio.Future[None]] = {}
        self._unreported: list[str] = []
        self._used = self._closed = False

    @property
    def temp(self) -> Path:
        return Path(self._temp)

    async def protection(self) -> Protection:
        return self._protection or await self._to_the_end(lambda _: self._choose())

    async def run(self, command: Command, on_output: Callable[[bytes], None]) -> Exit:
        notes: list[str] = []
        try:
            code = await self._to_the_end(lambda stop: self._run(command, on_output, stop, notes))
        except BaseException:
            if notes:  # there is no Exit to carry them
                on_output("\n".join(["", *notes, ""]).encode(errors="replace"))
                self._unreported += notes
            raise
        if code is None and self._closed:
            raise ToolError(" ".join(["The session was closed, which stopped the command.", *notes]))
        earlier, self._unreported = self._unreported, []
        return Exit(code, (*(f"After an earlier command: {note}" for note in earlier), *notes))

    async def close(self) -> None:
        self._closed = True
        for stop in self._jobs.values():
            stop.cancel()
        if self._jobs:
            await asyncio.wait(self._jobs)
        await self._sandbox.spares.release(self)
        if "_workspace" in vars(self):
            await asyncio.to_thread(self._workspace.close)
        if self._used:
            await asyncio.to_thread(self._sandbox.scratch.remove, self._temp)
        self._sandbox.shells.discard(self)

    async def _to_the_end(self, work: Callable[[asyncio.Future[None]], Coroutine[None, None, _T]]) -> _T:
        """Cancelling only asks the work to stop, so that it always gets to clean up."""
        if self._closed:
            raise ToolError("The session's shell is closed.")
        self._used = True
        stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        job = asyncio.create_task(work(stop))
        self._jobs[job] = stop
        try:
            return await asyncio.shield(job)
        except OSError as error:
            raise ToolError(f"The shell failed: {error}. Try again, and tell the user if it persists.") from error
        finally:
            stop.cancel()
            while not job.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([job])
            del self._jobs[job]

    async def _choose(self) -> Protection:
        async with self._choosing:
            if not self._protection:
                self._protection = await self._find_protection()
            return self._protection

    async def _find_protection(self) -> Protection:
        sandbox = self._sandbox
        if sandbox.use == "none":
            return Protection("waived", "none: commands run unconfined, as the config asks", sandbox.network)
        workspace = await asyncio.to_thread(lambda: self._workspace)
        failures: dict[str, str] = {}
        for confiner in [sandbox.proven] if sandbox.proven else await asyncio.to_thread(sandbox.confiners):
            try:
                if not sandbox.proven:
                    await self._probe(confiner)
            except OSError as error:
                failures[confiner.kind] = f"{confiner.kind} does not work here: {error}"
                continue
            self._confiner = confiner
            if sandbox.use in ("auto", confiner.kind):
                sandbox.proven = confiner
                exposure = await asyncio.to_thread(workspace.exposure, hides_anywhere=confiner.hides_anywhere)
                reason = confiner.shortfall() or exposure
                return Protection("missing" if reason else "sandbox", reason or confiner.name, sandbox.network)
            break
        reason = failures.get(sandbox.use) or "; ".join(failures.values()) or "there is no such sandbox on this system"
        return Protection("missing", reason, sandbox.network)

    async def _probe(self, confiner: Confiner) -> None:
        """Run an empty command. Its supervisor stays for the first real one."""
        said = bytearray()
        policy, _, key = await asyncio.to_thread(self._plan, confiner, Command("", 0))
        never = asyncio.get_running_loop().create_future()
        if await self._supervise(confiner, policy, key, Command("", 60), said.extend, never) != (0, False):
            raise OSError(said.decode(errors="replace").strip() or "an empty command failed")

    async def _run(
        self, command: Command, on_output: Callable[[bytes], None], stop: asyncio.Future[None], notes: list[str]
    ) -> int | None:
        protection = await self._choose()
        bare = command.unsandboxed or protection.confinement == "waived"
        confiner = UNCONFINED if bare else self._confiner
        watches: list[Watch] = []
        histories: list[History] = []

        def begin() -> tuple[Policy, object]:
            policy, guarded, key = self._plan(confiner, command, bare=bare)
            if not command.read_only or protection.confinement != "sandbox":
                for folder, paths in guarded.items():
                    watch = self._workspace.watch(folder, policy)
                    notes.extend(f"After an earlier command: {note}" for note in watch.begin(paths, command.timeout))
                    watches.append(watch)
                for history in self._workspace.histories(guarded) if guarded else ():
                    history.keep()
                    histories.append(history)
            return policy, key

        def end() -> None:
            notes.extend(note for watch in watches for note in watch.end())
            notes.extend(note for history in histories for note in history.put_back())

        try:
            policy, key = await asyncio.to_thread(begin)
            with warded(watches, histories, policy.writable):
                code, left = await self._supervise(confiner, policy, key, command, on_output, stop)
            notes += [_LEFT_RUNNING] * left
            return code
        finally:
            if watches:
                await asyncio.to_thread(end)

    def _plan(
        self, confiner: Confiner, command: Command, *, bare: bool = False
    ) -> tuple[Policy, dict[str, Guarded], object]:
        """The last item is equal for commands that can share a supervisor."""
        self._sandbox.scratch.make(self._temp)
        policy, guarded = (
            (Policy(), {}) if bare else self._workspace.policy(read_only=command.read_only, network=command.network)
        )
        return policy, guarded, (confiner, policy, confiner.stamp(policy))

    async def _supervise(
        self,
        confiner: Confiner,
        policy: Policy,
        key: object,
        command: Command,
        on_output: Callable[[bytes], None],
        stop: asyncio.Future[None],
    ) -> tuple[int | None, bool]:
        runner = self._sandbox.spares.take(self, key)
        if not runner:
            runner = await asyncio.to_thread(lambda: Runner(confiner.compile(policy)))
            await runner.ready()
        try:
            if stop.done():
                return None, False
            # An unconfined command must not run what a confined one has left in the cache.
            caches = {} if confiner is UNCONFINED else cache_variables(self._workspace.cache)
            argv, cwd = [self._bash, "--norc", "-c", "--", command.text], str(self._site.roots[0])
            return await runner.run(argv, self._env | caches, cwd, command.stdin, on_output, stop, command.timeout)
        finally:
            if runner.spent:
                await runner.close()
            else:
                self._sandbox.spares.keep(self, key, runner)

    @cached_property
    def _workspace(self) -> Workspace:
        return Workspace(self._site, self._temp, self._sandbox.writable, self._sandbox.readable)

    @cached_property
    def _env(self) -> dict[str, str]:
        site, roots = self._site, [str(root) for root in self._site.roots]
        env = command_environment(site.env, site.secret_variables, roots, self._sandbox.pass_env)
        return env | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), self._temp)

    @cached_property
    def _bash(self) -> str:
        found = shutil.which("bash", path="/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin")
        return found or "/bin/sh"
