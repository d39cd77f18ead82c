"""What a client may do. On stdio it is the user's own editor, and may do all."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mdagent.entrypoints.session import Options
from mdagent.ports.errors import MdagentError, UsageError
from mdagent.ports.log import Setup

SESSIONS_PER_CONNECTION = 1000
_NOT_REMOTELY = dict.fromkeys(("unsandboxed", "unconfined"), "this server runs no command outside its sandbox.")


class Gate:
    def reaches(self, folder: str) -> bool:
        return True

    def admit(self, options: Options, open_sessions: int) -> Options:
        return options

    @contextmanager
    def turn(self, setup: Setup) -> Iterator[None]:
        yield


class RemoteGate(Gate):
    """Shared by all of a server's connections."""

    def __init__(self, root: Path, max_turns: int) -> None:
        self._root, self._max_turns = root.resolve(), max_turns
        self._turns = 0
        self._quiet = asyncio.Event()
        self.draining = False

    def reaches(self, folder: str) -> bool:
        return bool(folder) and Path(os.path.realpath(folder)).is_relative_to(self._root)

    def admit(self, options: Options, open_sessions: int) -> Options:
        self._check(options.cwd or "", *(options.directories or ()))
        if programs := [name for name, server in options.servers.items() if server.command is not None]:
            raise UsageError(f"A remote client cannot start the MCP server '{programs[0]}'. Give one with a URL.")
        if open_sessions >= SESSIONS_PER_CONNECTION:
            raise MdagentError(
                f"A connection can hold {SESSIONS_PER_CONNECTION} sessions. Close one.", code="too_many_sessions"
            )
        return options._replace(barred=_NOT_REMOTELY)

    @contextmanager
    def turn(self, setup: Setup) -> Iterator[None]:
        self._check(setup.cwd, *setup.directories)  # a folder may have become a link since it was admitted
        if self.draining:
            raise MdagentError("This server is shutting down. Load the session on another.", code="shutting_down")
        if self._turns >= self._max_turns:
            raise MdagentError(f"This server is at its limit of {self._turns} running turns.", code="too_many_turns")
        self._turns += 1
        try:
            yield
        finally:
            self._turns -= 1
            self._quiet.set()

    async def drain(self) -> None:
        """Take no new turn, and wait for those that are running."""
        self.draining = True
        while self._turns:
            self._quiet.clear()
            await self._quiet.wait()

    def _check(self, *folders: str) -> None:
        for folder in folders:
            real = Path(os.path.realpath(folder))
            if not real.is_relative_to(self._root):
                raise UsageError(f"{folder} is not under this server's root, {self._root}.", code="bad_cwd")
            # As a workspace of its own, such a folder would lose the protection that it has within one.
            if {".git", ".agents"} & {part.lower() for part in real.relative_to(self._root).parts}:
                raise UsageError(f"{folder} is protected, and cannot be a workspace.", code="bad_cwd")
