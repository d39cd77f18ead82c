"""What an arm gives the runtime. An `adapter` module's `create_agent_cli_client(definition)` returns one."""

from collections.abc import AsyncIterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from mdagent.domain.stream_events import StreamEvent
from mdagent.entrypoints.settings import ServerSettings


class ConnectOptions(NamedTuple):
    """The mode and the options have been checked against the definition."""

    cwd: str | None
    env: Mapping[str, str]
    mode: str | None
    options: Mapping[str, object]
    mcp_servers: Mapping[str, ServerSettings]
    resume_session_id: str | None
    interactive: bool  # the host will answer each `agent-prompt`
    allow: Sequence[str]


class AgentCliClient(Protocol):
    """One session. It may also have `configure(mode, options)` and `respond_permission(tool_call_id, option_id)`."""

    async def connect(self, options: ConnectOptions) -> str:
        """Gives the session's id."""

    async def send(self, prompt: str) -> None:
        """Start a turn."""

    def events(self) -> AsyncIterable[StreamEvent]:
        """Those of the turn just started, up to its `turn-end`."""

    async def cancel(self) -> None:
        """Does not wait for the turn's end."""

    async def close(self) -> None: ...
