"""Chat Completions, in the dialects of the services and servers that speak it."""

import re
from typing import TYPE_CHECKING

from mdagent.adapters.models.chat_reader import ChatReader
from mdagent.adapters.models.wire import CACHE_MARK, NO_OUTPUT, Draft, Send, Wire, encode, raw_sender
from mdagent.ports.messages import AssistantMessage, Json, Reasoning, Text, ToolCall, ToolMessage, UserMessage

if TYPE_CHECKING:
    import httpx2

# OpenRouter reserves credit for the whole cap, and for the model's maximum when there is none.
OPENROUTER_CAP = 16_384
MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
OPENAI_REASONER = re.compile(r"gpt-[5-9]|o\d")
# Gemini 3 refuses a call that has no signature, and takes this one for calls that it did not make.
NO_SIGNATURE = "skip_thought_signature_validator"
UNSIGNED = {"google": {"thought_signature": NO_SIGNATURE}}
UNSIGNED_DETAIL = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0, "data": NO_SIGNATURE}
REASONING_FIELDS = {"reasoning", "reasoning_content", "reasoning_details"}
# These dialects may have any vendor's model behind them.
GATEWAYS = ("openai", "openrouter")


def connect(url: str, transport: "httpx2.AsyncBaseTransport") -> Send:
    import openai

    return raw_sender(openai, openai.AsyncOpenAI, url, transport)


def write_conversation(draft: Draft) -> None:
    """The part of a request that every dialect shares, Mistral's included."""
    request = draft.request
    if request.tools:
        functions = ({"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools)
        draft.body["tools"] = [{"type": "function", "function": function} for function in functions]
    messages: list[Json] = [{"role": "system", "content": request.system}] if request.system.strip() else []
    strict_order = draft.wire == "mistral" or MISTRAL_MODEL.search(draft.model)
    for message in request.messages:
        match message:
            case ToolMessage():
                call_id = draft.result_id(message.call_id)
                messages.append({"role": "tool", "tool_call_id": call_id, "content": message.text or NO_OUTPUT})
            case AssistantMessage():
                messages.append(_assistant(draft, message))
            case UserMessage():
                if strict_order and messages and messages[-1]["role"] == "tool":
                    messages.append({"role": "assistant", "content": "Understood."})
                messages.append({"role": "user", "content": _user_content(draft, message)})
    draft.body["messages"] = messages
    draft.offer_sampling()


def _user_content(draft: Draft, message: UserMessage) -> str | list[Json]:
    texts = [part.text for part in message.parts if isinstance(part, Text)]
    if len(texts) == len(message.parts):
        return "\n\n".join(texts)  # not every server takes a list
    return [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image_url", "image_url": {"url": draft.data_url(part)}}
        for part in message.parts
    ]


def _assistant(draft: Draft, message: AssistantMessage) -> Json:
    written: Json = {"role": "assistant"}
    texts, chunks, calls = [], [], []
    for part in message.parts:
        native = draft.native(part)
        match part:
            case Text():
                texts.append(part.text)
            case ToolCall():
                function = {"name": part.name, "arguments": encode(part.arguments).decode()}
                call: Json = {"id": draft.call_id(part, native.get("id")), "type": "function", "function": function}
                if extra := native.get("extra_content"):
                    call["extra_content"] = extra
                calls.append(call)
            case Reasoning() if "details" in native:
                written["reasoning_details"] = native["details"]
            case Reasoning() if "chunk" in native:
                chunks.append(
                    {"type": "thinking", "thinking": [{"type": "text", "text": part.text}], **native["chunk"]}
                )
            case Reasoning() if native:
                written[native["field"]] = part.text
    text = "\n\n".join(texts)
    written["content"] = [*chunks, *([{"type": "text", "text": text}] if text else [])] if chunks else text or None
    if calls:
        written["tool_calls"] = calls
        if draft.dialect == "google":
            calls[0].setdefault("extra_content", UNSIGNED)
        elif draft.dialect == "openrouter" and _serves(draft, "gemini"):
            if "reasoning_details" not in written and not draft.use("unsigned_calls"):
                written["reasoning_details"] = [{**UNSIGNED_DETAIL, "id": calls[0]["id"]}]
        elif draft.wire == CHAT.name and not written.keys() & REASONING_FIELDS and _demands_reasoning(draft):
            written["reasoning_content"] = ""
    return written


def _demands_reasoning(draft: Draft) -> bool:
    """DeepSeek refuses a call that comes back with no reasoning. Of other models, a refusal tells us."""
    return draft.use("empty_reasoning") if _serves(draft, "deepseek") else not draft.use("calls_without_reasoning")


def _serves(draft: Draft, family: str) -> bool:
    return draft.dialect == family or (draft.dialect in GATEWAYS and family in draft.model.lower())


def _write(draft: Draft) -> None:
    write_conversation(draft)
    body, dialect = draft.body, draft.dialect
    draft.offer("stream_options", {"include_usage": True})
    if dialect in GATEWAYS:
        draft.offer_cache_key()
    if _serves(draft, "claude") and draft.use("cache_control"):
        first, last = body["messages"][0], body["messages"][-1]
        for message in (first, last):
            if isinstance(message["content"], str):
                message["content"] = [{"type": "text", "text": message["content"]}]
            message["content"][-1]["cache_control"] = CACHE_MARK
    if cap := draft.request.max_tokens or (OPENROUTER_CAP if dialect == "openrouter" else None):
        names = ["max_tokens", "max_completion_tokens"]
        if dialect == "openai" and OPENAI_REASONER.match(draft.model):
            names.reverse()
        draft.offer_cap(names[0] if draft.use("max_tokens_name") else names[1], cap)
    if effort := draft.effort():
        if dialect == "openrouter":
            body["reasoning"] = {"effort": effort}
        elif dialect == "deepseek" and effort == "none":
            body["thinking"] = {"type": "disabled"}
        else:
            body["reasoning_effort"] = effort


CHAT = Wire("openai-chat", "/chat/completions", connect, _write, ChatReader)
