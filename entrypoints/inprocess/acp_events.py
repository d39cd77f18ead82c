"""Another agent's ACP updates as AIP-45 stream events."""

from collections.abc import Iterator

from mdagent.domain import stream_events as stream
from mdagent.domain.acp_updates import STOP_REASONS
from mdagent.ports.errors import MdagentError
from mdagent.ports.events import Failed, TurnEnded
from mdagent.ports.messages import Json

_ENDINGS = {stop: ending for ending, stop in STOP_REASONS.items()}


class Translator:
    """For one turn."""

    def __init__(self, session: str) -> None:
        self._session = session
        self._open: dict[str, Json] = {}  # calls with no result yet, their updates applied

    def update(self, update: Json) -> Iterator[stream.StreamEvent]:
        session = self._session
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}:
                yield stream.TextDelta(session, text)
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": text}}:
                yield stream.Thought(session, text)
            case {"sessionUpdate": "tool_call"}:
                yield from self._call(update)
            case {"sessionUpdate": "tool_call_update", "toolCallId": call_id} if call_id in self._open:
                yield from self._call(update)
            case {"sessionUpdate": "plan", "entries": entries}:
                yield stream.Plan(session, [{"content": one["content"], "status": one["status"]} for one in entries])
            case {"sessionUpdate": "usage_update", "size": size, "used": used}:
                cost = update.get("cost") or {}
                dollars = cost.get("amount") if cost.get("currency") == "USD" else None
                yield stream.UsageUpdate(session, size or None, used, None, None, dollars)
            case {"sessionUpdate": "notice", "title": title}:
                yield stream.Notice(session, (update.get("_meta") or {}).get("code", "notice"), title)

    def question(self, request: Json) -> Iterator[stream.StreamEvent]:
        call: Json = request["toolCall"]
        yield from self._call(call)
        call = self._open.get(call["toolCallId"], call)
        text = _text_of(call) or call.get("title", "")
        yield stream.AgentPrompt(self._session, call["toolCallId"], _name_of(call), text, request["options"])

    def end(self, stop: object, error: MdagentError | None = None) -> Iterator[stream.StreamEvent]:
        for call_id in self._open:
            yield stream.ToolResult(self._session, call_id, "The turn ended before this call did.", is_error=True)
        for event in (
            (Failed(error), TurnEnded("error")) if error else (TurnEnded(_ENDINGS.get(str(stop), "completed")),)
        ):
            yield from stream.to_stream(self._session, event)

    def _call(self, change: Json) -> Iterator[stream.StreamEvent]:
        call_id = change["toolCallId"]
        if call_id not in self._open:
            yield stream.ToolCall(self._session, call_id, _name_of(change), change.get("rawInput") or {})
        call = self._open.setdefault(call_id, {})
        call |= {key: value for key, value in change.items() if value is not None}
        if call.get("status") in ("completed", "failed"):
            del self._open[call_id]
            yield stream.ToolResult(
                self._session, call_id, call.get("rawOutput", _text_of(call)), call["status"] == "failed"
            )


def _name_of(call: Json) -> str:
    return str(call.get("name") or call.get("title") or call.get("kind") or "")


def _text_of(call: Json) -> str:
    return "\n".join(filter(None, (one.get("content", {}).get("text") for one in call.get("content") or ())))
