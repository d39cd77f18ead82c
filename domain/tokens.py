"""How much of a window things take, without a tokenizer. The provider's own count corrects it at each reply."""

from collections.abc import Iterable

from mdagent.domain.history import Horizon, binding_of
from mdagent.domain.transcript import Transcript
from mdagent.ports.log import Entry, Prompt, Remark, Reply, Result
from mdagent.ports.messages import Image, Message, ReplyPart, ToolCall, ToolMessage, UserPart

BYTES_PER_TOKEN = 3.5
_IMAGE = 1600
_FRAMING = 12  # a role, an id, brackets


def of_text(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return int(size / BYTES_PER_TOKEN) + _FRAMING


def of_parts(parts: Iterable[UserPart | ReplyPart]) -> int:
    return sum(
        _IMAGE if isinstance(part, Image) else of_text(str(part.arguments) if isinstance(part, ToolCall) else part.text)
        for part in parts
    )


def of_message(message: Message) -> int:
    return of_text(message.text) if isinstance(message, ToolMessage) else of_parts(message.parts)


def of_entry(entry: Entry) -> int:
    match entry:
        case Prompt():
            return of_parts(entry.parts) + of_text(entry.context + entry.instructions)
        case Reply():
            return of_parts(entry.parts)
        case Result():
            return of_text(entry.output.text)
        case Remark():
            return of_text(entry.text)
    return 0


def of_prefix(transcript: Transcript) -> int:
    tools = sum(of_text(f"{tool.name}{tool.description}{tool.parameters}") for tool in transcript.prefix.tools)
    return of_text(transcript.instructions()) + tools


def of_story(story: Iterable[tuple[int, Entry]], horizon: Horizon) -> int:
    limit = horizon.summary.clip if horizon.summary else None
    return sum(
        min(of_entry(entry), int(limit / BYTES_PER_TOKEN))
        if limit is not None and isinstance(entry, Result) and position < horizon.summary_at
        else of_entry(entry)
        for position, entry in story
    )


def of_next_request(transcript: Transcript, horizon: Horizon, model: str) -> int:
    """The provider's count at the last reply on this prefix, and an estimate for what came after."""
    binding, story = binding_of(transcript, horizon, model), transcript.since(horizon.start)
    for position, entry in reversed(story):
        if isinstance(entry, Reply) and entry.binding == binding and entry.usage.input:
            return entry.usage.input + entry.usage.output + of_story(transcript.since(position + 1), horizon)
    total = of_prefix(transcript) + of_story(story, horizon)
    if summary := horizon.summary:
        total += of_text(summary.text) + (0 if summary.task is None else of_entry(transcript.prompt_of(summary.task)))
    return total
