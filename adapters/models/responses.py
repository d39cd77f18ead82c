"""OpenAI's Responses API, used without storage: each request carries the whole conversation."""

import re
from collections.abc import Iterator

from mdagent.adapters.models.chat import connect
from mdagent.adapters.models.wire import DRAIN_SECONDS, NO_OUTPUT, Draft, Reader, StreamedError, Wire, encode, joined
from mdagent.ports.messages import (
    AssistantMessage,
    Json,
    Reasoning,
    ReplyPart,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from mdagent.ports.model import TextDelta, ThoughtDelta, Usage

SMALLEST_CAP = 16
NEVER_REASONS = re.compile(r"(chat)?gpt-[34]")
REASONING_INPUT = ("type", "id", "summary", "content", "encrypted_content")  # the API refuses its own other fields


def _write(draft: Draft) -> None:
    request, body = draft.request, draft.body
    body["store"] = False
    if request.system.strip():
        body["instructions"] = request.system
    if request.tools:
        # Left unsaid, `strict` is on, and the model then fills every optional argument with a blank.
        body["tools"] = [
            {
                "type": "function",
                "name": t.name,
                "description": t.description,
                "parameters": t.parameters,
                "strict": False,
            }
            for t in request.tools
        ]
    body["input"] = list(_items(draft))
    if not NEVER_REASONS.match(draft.model):
        draft.offer("include", ["reasoning.encrypted_content"])
    draft.offer_sampling()
    draft.offer_cache_key()
    draft.offer_cap("max_output_tokens", request.max_tokens and max(request.max_tokens, SMALLEST_CAP))
    if effort := draft.effort():
        body["reasoning"] = {"effort": effort}
        if effort != "none" and draft.use("reasoning_summary"):
            body["reasoning"]["summary"] = "auto"


def _items(draft: Draft) -> Iterator[Json]:
    for message in draft.request.messages:
        match message:
            case ToolMessage():
                call_id = draft.result_id(message.call_id)
                yield {"type": "function_call_output", "call_id": call_id, "output": message.text or NO_OUTPUT}
            case AssistantMessage():
                yield from _reply_items(draft, message)
            case UserMessage():
                content = [
                    {"type": "input_text", "text": part.text}
                    if isinstance(part, Text)
                    else {"type": "input_image", "image_url": draft.data_url(part), "detail": "auto"}
                    for part in message.parts
                ]
                yield {"type": "message", "role": "user", "content": content}


def _reply_items(draft: Draft, message: AssistantMessage) -> Iterator[Json]:
    reasoned = False  # an item's id ties it to the reasoning before it, and is refused without that
    for part in message.parts:
        native = draft.native(part)
        item: Json = {"id": native["id"]} if reasoned and native.get("id") else {}
        match part:
            case Text():
                if native.get("phase"):
                    item["phase"] = native["phase"]
                content = [{"type": "output_text", "text": part.text, "annotations": []}]
                yield {"type": "message", "role": "assistant", "content": content, **item}
            case ToolCall():
                item["call_id"] = draft.call_id(part, native.get("call_id") if reasoned else None)
                yield {"type": "function_call", "name": part.name, "arguments": encode(part.arguments).decode(), **item}
            case Reasoning() if native:
                reasoned = True
                yield native["item"]


class _Reader(Reader):
    def __init__(self, wire: str) -> None:
        super().__init__(wire)
        self._items: list[Json] = []
        self._streamed: list[str] = []

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed.append(event["delta"])
                self.show(TextDelta, event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.show(ThoughtDelta, event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                self.show(ThoughtDelta, "\n\n")
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete":
                self._finish(event["response"], whole=event["type"] == "response.completed")
            case "response.failed":
                raise StreamedError({"error": event["response"].get("error") or "The response failed."})
            case kind if kind == "error" or event.get("error"):
                raise StreamedError(event)

    def _finish(self, response: Json, *, whole: bool) -> None:
        self.linger = DRAIN_SECONDS
        self._items = max(self._items, response.get("output") or [], key=len)
        content = [part for item in self._items if item["type"] == "message" for part in item.get("content") or ()]
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(part.get("type") == "refusal" for part in content):
            self.stop = "refusal"
        elif reason or not whole:
            self.stop = "max_tokens"
        # Compatible servers may give the text only as deltas, or only whole.
        if not content:
            self._items.append({"type": "message", "content": [{"text": joined(self._streamed)}]})
        elif not self._streamed:
            self.show(TextDelta, _text(content))
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = usage.get("input_tokens"), usage.get("output_tokens")
        self.usage = Usage(
            *(n or 0 for n in (*counts, details.get("cached_tokens"), details.get("cache_write_tokens")))
        )

    def parts(self) -> Iterator[ReplyPart]:
        reasoned = False
        for item in self._items:
            match item["type"]:
                case "reasoning":
                    kept: Json = {"summary": []} | {name: item[name] for name in REASONING_INPUT if item.get(name)}
                    native = self.keep(item=kept) if "encrypted_content" in kept else None
                    reasoned = reasoned or native is not None
                    yield Reasoning(_text(item.get("summary") or item.get("content") or [], "\n\n"), native)
                case "message" if text := _text(item.get("content") or []):
                    phase = item.get("phase")
                    yield Text(text, self.keep(id=item.get("id"), phase=phase) if reasoned or phase else None)
                case "function_call":
                    native = self.keep(id=item.get("id"), call_id=item.get("call_id")) if reasoned else None
                    yield self.call(item["name"], item.get("arguments") or "", native, cut=self.stop != "end")


def _text(parts: list[Json], between: str = "") -> str:
    return joined([between.join(part.get("text") or part.get("refusal") or "" for part in parts)])


RESPONSES = Wire("openai-responses", "/responses", connect, _write, _Reader)
