"""A scripted reply, and how each wire spells it.

A writer gives three things: the events up to the end of the text, the events that finish the reply, and the event that
reports an error in their place.
"""

import json
from dataclasses import dataclass, field
from uuid import uuid4

OUTPUT_TOKENS = 7


@dataclass
class Say:
    text: str | list = ""  # a list is one delta an item
    calls: list = field(default_factory=list)  # (name, arguments); arguments given as a string go out unchanged
    thinking: str = ""
    status: int = 200
    error: str | dict = ""  # a refusal's message or whole body; with status 200, an error inside the stream
    retry_after: float | None = None
    truncated: bool = False  # stops at the output limit
    then: str = "end"  # what follows the text: end, hang, drop (a broken connection) or close (a clean, early end)
    cached: int = 0  # how many of the input tokens came from the cache
    events: list | None = None  # sent in place of all the above: dicts as events, bytes unchanged
    pause: float = 0  # seconds between events; with none, they are written together
    headers: dict = field(default_factory=dict)

    @property
    def deltas(self):
        return [self.text] if self.text and isinstance(self.text, str) else list(self.text)

    @property
    def spelled_calls(self):
        return [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in self.calls]


def call(name, /, **arguments):
    return Say(calls=[(name, arguments)])


def spell(seen, say):
    if say.events is not None:
        return say.events, [], None
    writer = {"anthropic": _messages, "openai-responses": _responses}.get(seen.wire, _chat)
    return writer(seen, say, len(seen.raw) // 4)


def _in_two(text):
    return text[:3], text[3:]


def _messages(seen, say, tokens):
    def block(index, opening, kind, key, pieces, *more):
        deltas = [*({"type": kind, key: piece} for piece in pieces), *more]
        return [
            {"type": "content_block_start", "index": index, "content_block": opening},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]

    usage = {"input_tokens": tokens - say.cached, "cache_read_input_tokens": say.cached, "output_tokens": 1}
    head = [{"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}]
    if say.thinking:
        signature = {"type": "signature_delta", "signature": seen.seal(say.thinking)}
        opening = {"type": "thinking", "thinking": "", "signature": ""}
        head += block(0, opening, "thinking_delta", "thinking", _in_two(say.thinking), signature)
    first = bool(say.thinking)
    if say.deltas:
        head += block(int(first), {"type": "text", "text": ""}, "text_delta", "text", say.deltas)
    tail = []
    for index, (name, arguments) in enumerate(say.spelled_calls, first + bool(say.deltas)):
        opening = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
        tail += block(index, opening, "input_json_delta", "partial_json", _in_two(arguments))
    reason = "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"
    tail.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}})
    error = {"type": "error", "error": {"type": "overloaded_error", "message": say.error}}
    return head, [*tail, {"type": "message_stop"}], error


def chunk(finish=None, **delta):
    """One Chat Completions event."""
    return {"id": "c", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def _chat(seen, say, tokens):
    head = [chunk(role="assistant", content="")]
    for piece in _in_two(say.thinking) if say.thinking else ():
        if seen.wire == "mistral":
            head.append(chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]))
        elif seen.wire == "openrouter":
            detail = {"type": "reasoning.text", "index": 0, "text": piece}
            head.append(chunk(reasoning=piece, reasoning_details=[detail]))
        else:
            head.append(chunk(reasoning_content=piece))
    if say.thinking and seen.wire == "openrouter":
        detail = {"type": "reasoning.text", "index": 0, "signature": seen.seal(say.thinking)}
        head += [b": OPENROUTER PROCESSING\n\n", chunk(reasoning_details=[detail])]
    head += [chunk(content=text) for text in say.deltas]
    tail = []
    for index, (name, arguments) in enumerate(say.spelled_calls):
        start, rest = _in_two(arguments)
        opening = {"index": index, "id": uuid4().hex[:9], "function": {"name": name, "arguments": start}}
        tail += [chunk(tool_calls=[opening]), chunk(tool_calls=[{"index": index, "function": {"arguments": rest}}])]
    usage = {"prompt_tokens": tokens, "completion_tokens": OUTPUT_TOKENS}
    usage["prompt_tokens_details"] = {"cached_tokens": say.cached}
    tail.append(chunk("length" if say.truncated else "tool_calls" if say.calls else "stop"))
    tail += [{"id": "c", "model": "m", "choices": [], "usage": usage}, b"data: [DONE]\n\n"]
    return head, tail, {"error": {"code": 502, "message": say.error}}


def _responses(seen, say, tokens):
    output = []

    def item(kind, pieces, opening, **ending):
        at, opening = {"output_index": len(output)}, {**opening, "id": f"item_{uuid4().hex}"}
        output.append({**opening, **ending, "status": "completed"})
        return [
            {"type": "response.output_item.added", "item": opening, **at},
            *({"type": f"response.{kind}.delta", "delta": piece, **at} for piece in pieces),
            {"type": "response.output_item.done", "item": output[-1], **at},
        ]

    head, tail = [{"type": "response.created", "response": {"status": "in_progress"}}], []
    if say.thinking:
        summary = [{"type": "summary_text", "text": say.thinking}]
        ending = {"summary": summary, "encrypted_content": seen.seal(say.thinking)}
        head += item("reasoning_summary_text", _in_two(say.thinking), {"type": "reasoning"}, **ending)
    if say.deltas:
        content = [{"type": "output_text", "text": "".join(say.deltas)}]
        head += item("output_text", say.deltas, {"type": "message", "role": "assistant"}, content=content)
    for name, arguments in say.spelled_calls:
        opening = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "name": name}
        tail += item("function_call_arguments", _in_two(arguments), opening, arguments=arguments)
    usage = {"input_tokens": tokens, "output_tokens": OUTPUT_TOKENS}
    usage["input_tokens_details"] = {"cached_tokens": say.cached}
    status, why = ("incomplete", {"reason": "max_output_tokens"}) if say.truncated else ("completed", None)
    response = {"status": status, "incomplete_details": why, "output": output, "usage": usage}
    failed = {"status": "failed", "error": {"code": "server_error", "message": say.error}}
    tail.append({"type": f"response.{status}", "response": response})
    return head, tail, {"type": "response.failed", "response": failed}
