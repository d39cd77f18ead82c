"""Reads a Chat Completions stream, in any dialect."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic_core import from_json

from mdagent.adapters.models.sse import DONE
from mdagent.adapters.models.wire import DRAIN_SECONDS, Reader, StreamedError, encode, joined
from mdagent.ports.messages import Json, Reasoning, ReplyPart, Text
from mdagent.ports.model import Stop, TextDelta, ThoughtDelta, Usage

USAGE_SECONDS = 5  # the token counts follow the finish reason in an event of their own
STOPS: dict[str, Stop] = {"length": "max_tokens", "model_length": "max_tokens", "content_filter": "refusal"}
DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass(slots=True)
class _Call:
    index: int | None
    id: str | None = None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json | None = None

    def is_whole(self) -> bool:
        try:
            return isinstance(from_json(joined(self.arguments)), dict)
        except ValueError:
            return False


class ChatReader(Reader):
    def __init__(self, wire: str) -> None:
        super().__init__(wire)
        self._text: list[str] = []
        self._thought: list[str] = []
        self._replay: Json = {}  # how the thought came, which is how it goes back
        self._details: list[tuple[Json, list[str]]] = []
        self._calls: list[_Call] = []
        self._finished = False

    def read(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise StreamedError(event)
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                self._read_delta(delta)
            reason = choice.get("finish_reason")
            if reason in ("error", "insufficient_system_resource") or choice.get("error"):
                raise StreamedError({"error": choice.get("error") or f"The reply ended with '{reason}'."})
            if reason:
                self.stop, self.linger, self._finished = STOPS.get(reason, self.stop), USAGE_SECONDS, True
        if usage := event.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            cost = usage.get("cost")
            self.usage = Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
                details.get("cache_write_tokens") or 0,
                cost if isinstance(cost, int | float) else None,
            )
        if event is DONE:
            self.linger = DRAIN_SECONDS

    def _read_delta(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) > (content is not None):  # most deltas hold nothing but text
            self._read_extras(delta)
        if isinstance(content, str):
            self._say(content)
            return
        for chunk in content or ():  # Mistral's
            if chunk.get("type") == "thinking":
                kept = self._replay.setdefault("chunk", {})
                if chunk.get("signature"):
                    kept["signature"] = chunk["signature"]
                self._think("".join(piece.get("text") or "" for piece in chunk.get("thinking") or ()))
            else:
                self._say(chunk.get("text") or "")

    def _read_extras(self, delta: Json) -> None:
        in_details = "".join([self._add_detail(detail) for detail in delta.get("reasoning_details") or ()])
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(name) or in_details:
            self._replay["field"] = name
            self._think(thought)
        if refusal := delta.get("refusal"):
            self.stop = "refusal"
            self._say(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._add_fragment(fragment)

    def _say(self, text: str) -> None:
        self._text.append(text)
        self.show(TextDelta, text)

    def _think(self, text: str) -> None:
        self._thought.append(text)
        self.show(ThoughtDelta, text)

    def _add_detail(self, piece: Json) -> str:
        """Join a piece of OpenRouter's `reasoning_details` to its entry, and give its text."""
        key = DETAIL_TEXT.get(piece.get("type", ""))
        text: str = (piece.get(key) or "") if key else ""
        for entry, texts in reversed(self._details if key else []):
            if (entry.get("type"), entry.get("index")) == (piece["type"], piece.get("index")):
                if text and entry.get("signature"):
                    break  # a signature closes its block, even if the next block has the same index
                entry |= {name: value for name, value in piece.items() if value}
                texts.append(text)
                return text
        self._details.append((piece, [text]))
        return text

    def _add_fragment(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, call_id, name = fragment.get("index"), fragment.get("id"), function.get("name")
        arguments = function.get("arguments") or ""
        arguments = arguments if isinstance(arguments, str) else encode(arguments).decode()
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            self._calls.append(call := _Call(index))
        call.id, call.name = call.id or call_id, call.name or name or ""
        call.extra = fragment.get("extra_content") or call.extra
        call.arguments.append(arguments)

    def _continued(self, index: int | None, call_id: str | None, name: str | None, arguments: str) -> _Call | None:
        """The call that a fragment adds to. Servers omit, repeat and drift both indexes and ids."""
        here = [call for call in self._calls if call.index == index]
        if not name:
            known = [call for call in here or self._calls if call_id and call.id == call_id]
            return next(reversed(known or here or ([] if call_id else self._calls)), None)
        call = here[-1] if here else None
        if call is None or not call.name:
            return call
        is_another = name != call.name or (call_id and call_id != call.id)
        return None if is_another or (arguments.startswith("{") and call.is_whole()) else call

    def parts(self) -> Iterator[ReplyPart]:
        details = [
            {**entry, key: joined(texts)} if (key := DETAIL_TEXT.get(entry.get("type", ""))) else entry
            for entry, texts in self._details
        ]
        if details or self._replay:
            yield Reasoning(joined(self._thought), self.keep(**({"details": details} if details else self._replay)))
        if text := joined(self._text):
            yield Text(text)
        cut = self.stop != "end" or not self._finished
        for call in self._calls:
            is_named = call.id and any(entry.get("id") == call.id for entry in details)
            native = self.keep(id=call.id, extra_content=call.extra) if is_named or call.extra else None
            yield self.call(call.name, joined(call.arguments), native, cut=cut)
