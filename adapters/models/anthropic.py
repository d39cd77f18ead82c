"""Anthropic's Messages API."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from mdagent.adapters.models.wire import (
    CACHE_MARK,
    DRAIN_SECONDS,
    NO_OUTPUT,
    Draft,
    Reader,
    Send,
    StreamedError,
    Wire,
    encode,
    joined,
    raw_sender,
)
from mdagent.ports.errors import FeatureRefusedError
from mdagent.ports.messages import Image, Json, Reasoning, ReplyPart, Text, ToolCall, ToolMessage, UserMessage, UserPart
from mdagent.ports.model import Stop, TextDelta, ThoughtDelta, Usage

if TYPE_CHECKING:
    import httpx2

DEFAULT_CAP = 32_000
SMALLEST_BUDGET = 1024
LARGEST_IMAGE = 5 * 2**20  # in base64
BUDGETS = {"low": 2048, "medium": 8192, "high": 16_000, "xhigh": 32_000}
# The list of models that take a budget is closed, so every id that is new to us counts as adaptive.
TAKES_A_BUDGET = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8}|-latest)?$)")
THINKS_UNASKED = re.compile(r"claude-(?!haiku)[a-z]+-[5-9]")
THINKING_BLOCKS = ("thinking", "redacted_thinking")
STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


def _connect(url: str, transport: "httpx2.AsyncBaseTransport") -> Send:
    import anthropic

    return raw_sender(anthropic, anthropic.AsyncAnthropic, url.removesuffix("/v1"), transport, open_telemetry=False)


def _write(draft: Draft) -> None:
    request, body = draft.request, draft.body
    body["max_tokens"] = draft.cap = request.max_tokens or DEFAULT_CAP * (2 if request.effort == "xhigh" else 1)
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    if request.system.strip():
        body["system"] = [{"type": "text", "text": request.system}]
    body["messages"] = messages = _messages(draft)
    if draft.use("cache_control"):
        # The cache is searched only twenty blocks back from a mark, so the last request's end is marked again.
        for blocks in [body.get("system"), *(message["content"] for message in messages[-1:-4:-2])]:
            if blocks:
                blocks[-1]["cache_control"] = CACHE_MARK
    draft.offer_sampling()
    _ask_to_think(draft)


def _messages(draft: Draft) -> list[Json]:
    messages: list[Json] = []
    for message in draft.request.messages:
        if isinstance(message, ToolMessage):
            role, call_id = "user", draft.result_id(message.call_id)
            text = message.text if message.text.strip() else NO_OUTPUT
            blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": message.is_error}]
        else:
            role = "user" if isinstance(message, UserMessage) else "assistant"
            blocks = [block for part in message.parts if (block := _block(draft, part))]
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return messages


def _block(draft: Draft, part: UserPart | ReplyPart) -> Json | None:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case ToolCall():
            call_id = draft.call_id(part, draft.native(part).get("id"))
            return {"type": "tool_use", "id": call_id, "name": part.name, "input": part.arguments}
        case Image():
            if len(data := draft.image_data(part)) > LARGEST_IMAGE:
                why = f"An image takes {len(data) / 2**20:.1f} MB in base64, and {draft.model} takes at most 5."
                raise FeatureRefusedError(why, feature="large_image")
            return {"type": "image", "source": {"type": "base64", "media_type": part.media_type, "data": data}}
        case Reasoning():
            native = draft.native(part)
            if "data" in native:
                return {"type": "redacted_thinking", "data": native["data"]}
            return {"type": "thinking", "thinking": part.text, "signature": native["signature"]} if native else None


def _ask_to_think(draft: Draft) -> None:
    body, effort, refused = draft.body, draft.effort(), draft.request.without
    prefers_budget = TAKES_A_BUDGET.search(draft.model) and "budget_thinking" not in refused
    if effort == "none":
        body["thinking"] = {"type": "disabled"}
    elif not prefers_budget and (effort or THINKS_UNASKED.search(draft.model)) and draft.use("adaptive_thinking"):
        body["thinking"] = {"type": "adaptive"}
        if draft.use("thinking_display"):
            body["thinking"]["display"] = "summarized"
        if effort:
            body["output_config"] = {"effort": effort}
    elif effort:
        cap = body["max_tokens"]
        if cap <= SMALLEST_BUDGET or not draft.use("budget_thinking"):
            raise FeatureRefusedError(f"{draft.model} cannot think within max_tokens={cap}.", feature="effort")
        if _turn_may_think(body["messages"]):
            budget = max(SMALLEST_BUDGET, min(BUDGETS[effort], cap // 2))
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}


def _turn_may_think(messages: list[Json]) -> bool:
    """A budget is refused in the middle of a tool loop that did not open with thinking."""
    opener = None
    for message in reversed(messages):
        kind = message["content"][0]["type"]
        if message["role"] == "assistant":
            opener = kind
        elif kind != "tool_result":
            break
    return opener is None or opener in THINKING_BLOCKS


class _Reader(Reader):
    def __init__(self, wire: str) -> None:
        super().__init__(wire)
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        self._counts: dict[str, int] = {}

    def read(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = (event["content_block"], [])
                self._extend(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self.stop = STOPS.get(event["delta"].get("stop_reason"), "end")
                self._count(event)
            case "message_stop":
                self.linger = DRAIN_SECONDS
            case _ if event.get("error"):
                raise StreamedError(event)

    def _extend(self, index: int, delta: Json) -> None:
        block, pieces = self._blocks[index]
        if piece := delta.get("text"):
            self.show(TextDelta, piece)
        elif piece := delta.get("thinking"):
            self.show(ThoughtDelta, piece)
        elif delta.get("type") == "signature_delta":
            block["signature"] = delta["signature"]
        pieces.append(piece or delta.get("partial_json") or "")

    def _count(self, holder: Json) -> None:
        self._counts |= {name: count for name, count in (holder.get("usage") or {}).items() if count}
        fresh, output, read, written = (
            self._counts.get(f"{name}_tokens", 0)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        self.usage = Usage(fresh + read + written, output, read, written)

    def parts(self) -> Iterator[ReplyPart]:
        thought = False
        for block, pieces in self._blocks.values():
            text = joined(pieces)
            thought = thought or block["type"] in THINKING_BLOCKS
            match block["type"]:
                case "text" if text:
                    yield Text(text)
                case "thinking":
                    yield Reasoning(text, self.keep(signature=block["signature"]) if block.get("signature") else None)
                case "redacted_thinking":
                    yield Reasoning("", self.keep(data=block["data"]))
                case "tool_use":
                    arguments = text or (encode(block["input"]).decode() if block.get("input") else "")
                    native = self.keep(id=block.get("id")) if thought else None
                    yield self.call(block["name"], arguments, native, cut=self.stop != "end")


MESSAGES = Wire("anthropic", "/v1/messages", _connect, _write, _Reader, embeds=False)
