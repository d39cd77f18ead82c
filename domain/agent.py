"""The live agent that the builder gives."""

import asyncio
import json
import random
import re
from collections.abc import MutableMapping, Sequence
from typing import NamedTuple, TypeVar, overload
from weakref import WeakValueDictionary

from pydantic import TypeAdapter, ValidationError

from mdagent.domain.conversation import Conversation
from mdagent.domain.journal import Journal
from mdagent.domain.opening import Said, checked
from mdagent.domain.permissions import starting_mode
from mdagent.domain.run import Definition, Host
from mdagent.domain.stream_events import EventStream
from mdagent.domain.turn import Turn
from mdagent.ports.errors import MdagentError, ModelError
from mdagent.ports.events import Failed, HookFailed, ModelEnded, ModelStarted, Notice, TurnEnded, UsageUpdated
from mdagent.ports.log import Ending, Setup
from mdagent.ports.messages import Text
from mdagent.ports.model import NO_USAGE, TextDelta, Usage
from mdagent.ports.signature import describe_errors
from mdagent.ports.store import Store

Shape = TypeVar("Shape")
OUTPUT_ATTEMPTS = 3


class Reply(NamedTuple):
    text: str  # of the model's last message that had any
    usage: Usage
    reason: Ending = "completed"
    notices: tuple[str, ...] = ()  # such as a hook that failed


class Agent:
    """Calls with the same `thread_id` are one conversation. Without one, each stands alone."""

    def __init__(self, definition: Definition, host: Host, store: Store | None, voice: object) -> None:
        self.name, self.voice = definition.handle.name, voice
        self._definition, self._host, self._store = definition, host, store
        self._setup = Setup(model=definition.model.id, mode=starting_mode(definition.handle.autonomy))
        # An idle thread can be let go if it is stored, and no hook waits for its end.
        held = store is None or "conversation-end" in definition.hooks
        self._threads: MutableMapping[str, Conversation] = {} if held else WeakValueDictionary()

    def stream(
        self, prompt: str | Sequence[Said], thread_id: str | None = None, *, interactive: bool = False
    ) -> EventStream:
        """With `interactive`, answer each `agent-prompt` event through the stream's `respond_permission`."""
        thread = self._thread(thread_id)
        return EventStream(thread.send(prompt, interactive=interactive), thread.close if thread_id is None else None)

    @overload
    async def generate(self, prompt: str | Sequence[Said], thread_id: str | None = None) -> Reply: ...

    @overload
    async def generate(
        self, prompt: str | Sequence[Said], thread_id: str | None = None, *, output: type[Shape]
    ) -> Shape: ...

    async def generate(
        self, prompt: str | Sequence[Said], thread_id: str | None = None, *, output: type[Shape] | None = None
    ) -> Reply | Shape:
        """Raises the MdagentError that ended the turn, if one did."""
        thread = self._thread(thread_id)
        try:
            return await (self._fitting(thread, prompt, output) if output else _reply_of(thread.send(prompt)))
        finally:
            if thread_id is None:
                await thread.close()

    async def end(self, thread_id: str) -> None:
        """Stop the thread's turn, fire its `conversation-end` hooks, and let its memory go."""
        if thread := self._threads.pop(thread_id, None):
            await thread.close()

    async def close(self) -> None:
        """End every thread, and close the store."""
        await asyncio.gather(*map(self.end, list(self._threads)))
        if self._store:
            await self._store.close()

    async def _fitting(self, thread: Conversation, prompt: str | Sequence[Said], output: type[Shape]) -> Shape:
        shape = TypeAdapter(output)
        wanted = f"Answer with JSON alone, which fits this schema: {json.dumps(shape.json_schema())}"
        task = said = [*checked(prompt), Text(wanted)]
        for _ in range(OUTPUT_ATTEMPTS):
            reply = await _reply_of(thread.send(said))
            if reply.reason in ("max_turns", "refusal", "cancelled"):
                raise MdagentError(f"{self.name} gave no {output.__name__}: {reply.reason}.", code=reply.reason)
            try:
                return shape.validate_json(_unfenced(reply.text))
            except ValidationError as error:
                why = describe_errors(error)
            forgets = self._definition.retention is not None
            said = [
                *(task if forgets else ()),
                Text(f"That did not fit the schema. {why} Answer again, with JSON alone."),
            ]
        raise ModelError(f"{self.name}'s answer is not a valid {output.__name__}. {why}", code="bad_output")

    def _thread(self, thread_id: str | None) -> Conversation:
        if thread_id is not None and (thread := self._threads.get(thread_id)):
            return thread
        handle = self._definition.handle
        store = self._store if thread_id is not None or handle.memory.scope == "per-workspace" else None
        name = f"{random.SystemRandom().getrandbits(96):024x}" if thread_id is None else thread_id
        journal = Journal(f"{handle.id}:{name}", handle.id, store)  # agents that share a store share no thread
        thread = Conversation(self._definition, self._host, journal, self._setup)
        if thread_id is not None:
            self._threads[thread_id] = thread
        return thread


async def _reply_of(turn: Turn) -> Reply:
    said: list[str] = []
    notices: list[str] = []
    text, usage, failure = "", NO_USAGE, None
    try:
        async for event in turn:
            match event:
                case TextDelta():
                    said.append(event.text)
                case ModelStarted() | Notice(code="retry"):
                    said = []
                case Notice() | HookFailed():
                    notices.append(event.text)
                case ModelEnded() if event.stop and said:
                    text = "".join(said)
                case UsageUpdated():
                    usage = event.turn
                case Failed():
                    failure = event.error
                case TurnEnded():
                    reason = event.reason
    finally:  # a caller that gives up, as on a timeout, must leave nothing running
        turn.cancel()
        await turn.wait()
    if failure:
        raise failure
    return Reply(text, usage, reason, tuple(notices))


def _unfenced(text: str) -> str:
    """Models like to put their JSON in a code block."""
    fenced = None if text.lstrip().startswith(("{", "[")) else re.search(r"```\w*\n(.*)```", text, re.DOTALL)
    return fenced[1] if fenced else text
