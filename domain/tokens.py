"""How much of a window things take, without a tokenizer. The provider's own count corrects it at each reply."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from mdagent.domain.history import History, Horizon, binding_of, clip, derive
from mdagent.domain.transcript import Transcript
from mdagent.ports.log import Entry, Prompt, Remark, Reply, Result
from mdagent.ports.messages import Image, Message, ReplyPart, ToolCall, ToolMessage, UserPart
from mdagent.ports.model import ToolSpec

_BYTES_PER_TOKEN = 3.5
_IMAGE = 1600
_FRAMING = 12  # a role, an id, brackets


def of_text(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return int(size / _BYTES_PER_TOKEN) + _FRAMING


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


def of_history(history: History, tools: Iterable[ToolSpec]) -> int:
    specs = sum(of_text(f"{tool.name}{tool.description}{tool.parameters}") for tool in tools)
    return of_text(history.system) + specs + sum(map(of_message, history.messages))


def estimate(transcript: Transcript, horizon: Horizon, model: str) -> int:
    return of_history(derive(transcript, horizon, model), transcript.prefix.tools)


def of_next_request(transcript: Transcript, horizon: Horizon, model: str) -> int:
    """The provider's count at the last reply on this prefix, and an estimate for what came after."""
    binding, after = binding_of(transcript, horizon, model), 0
    for position, entry in reversed(transcript.since(horizon.start)):
        if isinstance(entry, Reply) and entry.binding == binding and entry.usage.input:
            if transcript.turn_of(position) in transcript.index.refused:
                break
            return entry.usage.input + entry.usage.output + after
        after += of_entry(entry)
    return estimate(transcript, horizon, model)


def clip_limit(texts: Sequence[str], room: float) -> int:
    """The most characters that each text may keep, for all to fit in so many tokens."""
    limits = range(max(map(len, texts), default=0) + 1)
    return max(0, bisect_right(limits, room, key=lambda limit: sum(of_text(clip(one, limit)) for one in texts)) - 1)


def fitted(text: str, room: float) -> str:
    return text if of_text(text) <= room else clip(text, clip_limit([text], room))
