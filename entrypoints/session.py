"""An open session, as ACP, the in-process arm and the command line all hold it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import NamedTuple

from mdagent.domain import commands
from mdagent.domain.conversation import Conversation
from mdagent.domain.opening import Said
from mdagent.domain.turn import Turn
from mdagent.entrypoints.assembly import ModelSource, usable_model
from mdagent.entrypoints.settings import ServerSettings, as_effort, as_mode
from mdagent.ports.events import Event
from mdagent.ports.log import Mode, Setup
from mdagent.ports.model import Effort
from mdagent.ports.tools import Buffers

NO_EFFORT = "default"


class Options(NamedTuple):
    """What a caller asks for. What it leaves out comes from the stored session, the agent or the settings."""

    cwd: str | None = None
    directories: Sequence[str] | None = None
    agent: str | None = None
    model: str | None = None
    mode: Mode | None = None
    effort: Effort | None = None
    env: Mapping[str, str] | None = None  # this session's own variables
    servers: Mapping[str, ServerSettings] = {}
    buffers: Buffers | None = None
    allow: Sequence[str] = ()
    barred: Mapping[str, str] = {}


class Session:
    def __init__(self, conversation: Conversation, models: ModelSource, resources: AsyncExitStack) -> None:
        self.conversation, self.models, self._resources = conversation, models, resources

    @property
    def id(self) -> str:
        return self.conversation.id

    @property
    def setup(self) -> Setup:
        return self.conversation.setup

    @property
    def commands(self) -> dict[str, str]:
        return commands.available(self.conversation)

    def send(self, prompt: str | Sequence[Said], *, interactive: bool = False) -> Turn:
        """A prompt, or a slash command."""
        return commands.submit(self.conversation, prompt, interactive=interactive)

    def replay(self) -> Iterator[Event]:
        from mdagent.domain.replay import replay

        return replay(self.conversation.journal.transcript)

    async def configure(
        self, *, mode: object = None, model: str | None = None, effort: object = None, scripts: bool = True
    ) -> None:
        """Nothing changes unless every value is good."""
        setup = self.setup
        chosen = None if model in (None, setup.model) else usable_model(self.models, str(model), scripts=scripts)
        setup = replace(
            setup, mode=setup.mode if mode is None else as_mode(mode), model=chosen.id if chosen else setup.model
        )
        if effort is not None:
            setup = replace(setup, effort=None if effort == NO_EFFORT else as_effort(effort))
        await self.conversation.configure(setup, chosen)

    async def close(self) -> None:
        try:
            await self.conversation.close()
        finally:
            await self._resources.aclose()
