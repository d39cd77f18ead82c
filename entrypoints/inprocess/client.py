"""The proprietary arm: mdagent itself, in the host's process."""

import asyncio
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mdagent.domain.manifest.values import is_path
from mdagent.domain.stream_events import EventStream
from mdagent.entrypoints.container import Container
from mdagent.entrypoints.inprocess.contract import ConnectOptions
from mdagent.entrypoints.inprocess.definition import AgentCliDefinition
from mdagent.entrypoints.service import new_id, preload
from mdagent.entrypoints.session import NO_EFFORT, Options, Session
from mdagent.entrypoints.settings import as_effort, as_mode, isolated_settings
from mdagent.ports.errors import UsageError


class Home:
    """What a runtime's sessions share. Its connections are open only while one of them is."""

    def __init__(self, agent: str | Path | None = None, config: str | Path | Mapping[str, Any] | None = None) -> None:
        here = agent and (isinstance(agent, Path) or is_path(agent) or os.path.isfile(agent)) and os.path.exists(agent)
        self.agent = None if agent is None else os.path.abspath(agent) if here else str(agent)
        self.container = Container(settings=isolated_settings(os.environ, config))
        self.sessions = 0
        self.closing: asyncio.Task[None] | None = None


class InProcessClient:
    _session: Session
    _stream: EventStream

    def __init__(self, home: Home) -> None:
        self._home, self._interactive = home, False
        self._loading: asyncio.Future[None] | None = None
        self._counted = False

    async def connect(self, options: ConnectOptions) -> str:
        home, effort, model = self._home, options.options.get("effort", NO_EFFORT), options.options.get("model")
        service = home.container.service()
        home.sessions += 1
        self._counted, self._interactive = True, options.interactive
        if home.closing and not home.closing.done():
            await asyncio.wait([home.closing])
        wanted = Options(
            options.cwd,
            agent=home.agent,
            model=None if model is None else str(model),
            mode=as_mode(options.mode) if options.mode else None,
            effort=None if effort == NO_EFFORT else as_effort(effort),
            env=options.env,
            servers=options.mcp_servers,
            allow=options.allow,
        )
        if options.resume_session_id is not None:
            self._session = await service.resume(options.resume_session_id, wanted)
        else:
            resource = zlib.crc32(os.fsencode(options.cwd or os.getcwd()))
            self._session = await service.start(wanted, f"{resource:08x}:{new_id()}")
        self._loading = preload(self._session)
        if options.options.get("effort") == NO_EFFORT:  # in place of the stored one, or the config's
            await self._session.configure(effort=NO_EFFORT)
        return self._session.id

    async def send(self, prompt: str) -> None:
        self._stream = EventStream(self._session.send(prompt, interactive=self._interactive))

    def events(self) -> EventStream:
        return self._stream

    async def cancel(self) -> None:
        self._session.conversation.cancel()

    async def configure(self, mode: str | None, options: Mapping[str, Any]) -> None:
        await self._session.configure(mode=mode, model=options.get("model"), effort=options.get("effort"))

    async def respond_permission(self, tool_call_id: str, option_id: str) -> None:
        if not (turn := self._session.conversation.turn):
            raise UsageError(f"No question is open for the call '{tool_call_id}'.", code="unknown_question")
        turn.answer(tool_call_id, option_id)

    async def close(self) -> None:
        home, counted, self._counted = self._home, self._counted, False
        if not counted:
            return
        try:
            if self._loading:
                await asyncio.gather(self._loading, self._session.close())
        finally:
            home.sessions -= 1
            if not home.sessions:
                home.closing = asyncio.create_task(home.container.service().close())
                await asyncio.shield(home.closing)


def create_agent_cli_client(definition: AgentCliDefinition) -> InProcessClient:
    return InProcessClient(Home())
