"""AIP-45's stream events, and the mapping to them."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, TypeAlias

from mdagent.domain.acp_updates import permission_options
from mdagent.domain.stream import Stream
from mdagent.domain.turn import Turn
from mdagent.ports import events, model
from mdagent.ports.log import Ending
from mdagent.ports.messages import Json

Reason: TypeAlias = Literal["completed", "cancelled", "max_turns", "error"]
REASONS: dict[Ending, Reason] = {
    "completed": "completed",
    "cancelled": "cancelled",
    "max_turns": "max_turns",
    "max_tokens": "max_turns",  # AIP-45 has one reason for every limit; a notice says which
    "refusal": "error",
    "error": "error",
}


@dataclass(frozen=True)
class _Event:
    kind: ClassVar[str]
    session_id: str

    def to_wire(self) -> Json:
        wire = {"kind": self.kind}
        for field in fields(self):
            first, *rest = field.name.split("_")
            wire[first + "".join(map(str.title, rest))] = getattr(self, field.name)
        return wire


@dataclass(frozen=True)
class TextDelta(_Event):
    kind: ClassVar[Literal["text-delta"]] = "text-delta"
    text: str


@dataclass(frozen=True)
class Thought(_Event):
    kind: ClassVar[Literal["thought"]] = "thought"
    text: str


@dataclass(frozen=True)
class ToolCall(_Event):
    kind: ClassVar[Literal["tool-call"]] = "tool-call"
    tool_call_id: str
    tool_name: str
    arguments: Json


@dataclass(frozen=True)
class ToolResult(_Event):
    kind: ClassVar[Literal["tool-result"]] = "tool-result"
    tool_call_id: str
    result: Any
    is_error: bool


@dataclass(frozen=True)
class AgentPrompt(_Event):
    kind: ClassVar[Literal["agent-prompt"]] = "agent-prompt"
    tool_call_id: str
    tool_name: str
    text: str
    options: list[Json]  # each has an `optionId` to answer with, a `name` and a `kind`


@dataclass(frozen=True)
class Plan(_Event):
    kind: ClassVar[Literal["plan"]] = "plan"
    entries: list[Json]


@dataclass(frozen=True)
class UsageUpdate(_Event):
    """The tokens and the cost, in US dollars, are the session's so far."""

    kind: ClassVar[Literal["usage_update"]] = "usage_update"
    size: int | None
    used: int
    tokens_in: int | None
    tokens_out: int | None
    cost: float | None


@dataclass(frozen=True)
class Notice(_Event):
    kind: ClassVar[Literal["notice"]] = "notice"
    code: str
    text: str


@dataclass(frozen=True)
class Error(_Event):
    kind: ClassVar[Literal["error"]] = "error"
    error: Json  # its `message` and `code`


@dataclass(frozen=True)
class TurnEnd(_Event):
    kind: ClassVar[Literal["turn-end"]] = "turn-end"
    reason: Reason


StreamEvent: TypeAlias = (
    TextDelta | Thought | ToolCall | ToolResult | AgentPrompt | Plan | UsageUpdate | Notice | Error | TurnEnd
)


def to_stream(session: str, event: events.Event) -> Sequence[StreamEvent]:
    match event:
        case model.TextDelta(text):
            return [TextDelta(session, text)]
        case model.ThoughtDelta(text):
            return [Thought(session, text)]
        case events.ToolStarted(call):
            return [ToolCall(session, call.id, call.name, call.arguments)]
        case events.ToolEnded(call, output, is_error):
            return [ToolResult(session, call.id, output.text, is_error)]
        case events.Question(call, text):
            return [AgentPrompt(session, call.id, call.name, text, permission_options(event))]
        case events.PlanUpdated(entries):
            return [Plan(session, list(entries))]
        case events.UsageUpdated(used, size, _, total):
            return [UsageUpdate(session, size, used, total.input, total.output, total.cost)]
        case events.Notice(code, text):
            return [Notice(session, code, text)]
        case events.HookFailed(text):
            return [Notice(session, "hook_failed", text)]
        case events.Failed(error):
            return [Error(session, {"message": str(error), "code": error.code})]
        case events.TurnEnded("refusal"):
            return [Error(session, {"message": "The model refused.", "code": "refusal"}), TurnEnd(session, "error")]
        case events.TurnEnded(reason):
            return [TurnEnd(session, REASONS[reason])]
    return ()


class EventStream(Stream[StreamEvent]):
    """A turn's stream events. `before_end` is awaited when only the `turn-end` is left."""

    def __init__(self, turn: Turn, before_end: Callable[[], Awaitable[None]] | None = None) -> None:
        waiting: list[StreamEvent] = []

        async def take() -> StreamEvent | None:
            while not waiting and (event := await turn.take()):
                waiting.extend(to_stream(turn.session_id, event))
                if before_end and isinstance(event, events.TurnEnded):
                    await before_end()
            return waiting.pop(0) if waiting else None

        super().__init__(take, turn.cancel)
        self._turn = turn

    async def cancel(self) -> None:
        """The stream goes on to its `turn-end`."""
        self._turn.cancel()

    async def respond_permission(self, tool_call_id: str, option_id: str) -> None:
        self._turn.answer(tool_call_id, option_id)
