"""A host's session. It is the same on every arm."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self

from mdagent.domain.opening import checked
from mdagent.domain.stream import Stream
from mdagent.domain.stream_events import Error, StreamEvent, TurnEnd
from mdagent.domain.turn import as_mdagent_error
from mdagent.entrypoints.inprocess.contract import AgentCliClient
from mdagent.entrypoints.inprocess.definition import AgentCliDefinition
from mdagent.ports.errors import SessionBusyError, UsageError

_SECONDS_TO_END = 5  # for a cancelled turn, before its client is closed under it


class AgentCliSession:
    def __init__(self, session_id: str, client: AgentCliClient, definition: AgentCliDefinition) -> None:
        self.session_id, self._client, self._definition = session_id, client, definition
        self._turn: _Relay | None = None
        self._closing: asyncio.Task[None] | None = None

    def send(self, prompt: str) -> Stream[StreamEvent]:
        """Start a turn. Its events end with one `turn-end`. Leaving the loop early cancels it."""
        self._require_idle()
        checked(prompt)
        self._turn = _Relay(self.session_id, self._client, prompt, self._turn)
        return Stream(self._turn.take, self._turn.cancel)

    async def cancel(self) -> None:
        """Does not wait for the turn's end, so it is safe inside the loop."""
        if self._turn:
            self._turn.cancel()

    async def configure(
        self, *, mode: str | None = None, options: Mapping[str, object] | None = None, **more_options: object
    ) -> None:
        """Change the mode, or options such as `model` and `effort`, between turns."""
        self._require_idle()
        given = chosen(self._definition, mode, options, more_options)
        if self._turn:
            await asyncio.wait([self._turn.task])
        await self._optional("configure")(mode, given)

    async def respond_permission(self, tool_call_id: str, option_id: str) -> None:
        await self._optional("respond_permission")(tool_call_id, option_id)

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _close(self) -> None:
        if self._turn:
            self._turn.cancel()
            await asyncio.wait([self._turn.task], timeout=_SECONDS_TO_END)
            self._turn.task.cancel()
            await asyncio.wait([self._turn.task])
        await self._client.close()

    def _require_idle(self) -> None:
        if self._closing:
            raise UsageError("The session is closed. Start another, or resume it.", code="session_closed")
        if self._turn and not (self._turn.ended or self._turn.cancelled.is_set()):
            raise SessionBusyError("A turn is running in this session. Read it to its end, or cancel it.")

    def _optional(self, method: str) -> Any:
        if not hasattr(self._client, method):
            raise UsageError(f"The adapter of {self._definition.id} has no `{method}`.", code="unsupported")
        return getattr(self._client, method)


def chosen(
    definition: AgentCliDefinition, mode: str | None, options: Mapping[str, object] | None, more: Mapping[str, object]
) -> dict[str, object]:
    given = {name: value for name, value in {**(options or {}), **more}.items() if value is not None}
    definition.check(mode, given)
    return given


class _Relay:
    """Reads one turn from the client to its end, whether or not the host does."""

    def __init__(self, session_id: str, client: AgentCliClient, prompt: str, earlier: "_Relay | None") -> None:
        self._session_id, self._client = session_id, client
        self._events: asyncio.Queue[StreamEvent] = asyncio.Queue()
        self.cancelled, self.ended = asyncio.Event(), False
        self.task: asyncio.Task[None] = asyncio.create_task(self._run(prompt, earlier.task if earlier else None))

    def cancel(self) -> None:
        if not self.ended and not self.task.get_loop().is_closed():
            self.cancelled.set()

    async def take(self) -> StreamEvent | None:
        return None if self.ended and self._events.empty() else await self._events.get()

    async def _run(self, prompt: str, earlier: asyncio.Task[None] | None) -> None:
        end = TurnEnd(self._session_id, "cancelled")
        try:
            if earlier and not earlier.done():
                await asyncio.wait([earlier])
            await self._client.send(prompt)
            end = await self._read()
        except Exception as error:
            failure = as_mdagent_error(error)
            self._events.put_nowait(Error(self._session_id, {"message": str(failure), "code": failure.code}))
            end = TurnEnd(self._session_id, "error")
        finally:
            self._events.put_nowait(end)
            self.ended = True

    async def _read(self) -> TurnEnd:
        async def pass_on_cancel() -> None:
            await self.cancelled.wait()
            await self._client.cancel()

        watching = asyncio.create_task(pass_on_cancel())
        try:
            async for event in self._client.events():
                if event.kind == "turn-end":
                    return event
                self._events.put_nowait(event)
            raise ConnectionError("the agent's events stopped before the turn's end")
        finally:
            watching.cancel()
            await asyncio.wait([watching])
