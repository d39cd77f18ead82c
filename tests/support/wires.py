"""Ways to talk to a model port in a test."""

from dataclasses import replace

from mdagent.ports.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from mdagent.ports.model import Request, ToolSpec

LOOKUP = ToolSpec("lookup", "Look a key up.", {"type": "object", "properties": {"key": {"type": "string"}}})


def user(text):
    return UserMessage((Text(text),))


def request(*messages, **settings):
    return Request("Be brief.", messages or [user("hi")], [LOOKUP], **settings)


async def chunks(model, *messages, **settings):
    return [chunk async for chunk in model.stream(request(*messages, **settings))]


async def ask(model, *messages, **settings):
    return (await chunks(model, *messages, **settings))[-1]


def answered(parts, step=0):
    """A reply as it goes into the next request: its calls have ids, and each has a result."""
    parts = [replace(p, id=f"call{step}{at:04}") if isinstance(p, ToolCall) else p for at, p in enumerate(parts)]
    results = [ToolMessage(p.id, p.name, f"result {p.id}") for p in parts if isinstance(p, ToolCall)]
    return [AssistantMessage(tuple(parts)), *results]
