"""From a log to the messages of a request.

This is a pure function of the log and the target model. Whatever the log holds, the result is valid for every wire;
and until the horizon or the prefix moves, each result extends the last.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from mdagent.domain.transcript import FOREVER, Lessons, Transcript
from mdagent.ports.log import Entry, Prompt, Remark, Reply, Result, Started, Summary
from mdagent.ports.messages import (
    AssistantMessage,
    Image,
    Message,
    Reasoning,
    ReplyPart,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
    UserPart,
)
from mdagent.ports.tools import legal_name

NOT_STARTED = "Not run: the turn ended before this call started, and it had no effect."
INTERRUPTED = "Interrupted while it ran: it may have had effects. Check before you repeat it."
_NO_IMAGE = Text("[An image was left out here: this model refused it.]")
_REFUSED = Text("[A request that was refused is left out here, with any work that was done on it.]")
_TOO_LONG = Text("[This message was too long for the model, so most of it is left out.]")
LONG_PROMPT_KEPT = 1000  # characters


class Horizon(NamedTuple):
    """Where the model's view of the log begins, and what stands in for the rest."""

    start: int = 0
    summary: Summary | None = None
    summary_at: int = 0


class History(NamedTuple):
    system: str
    messages: list[Message]
    binding: str  # a reply's reasoning goes back only into a history with the same binding


def horizon_of(transcript: Transcript, retention: int | None) -> Horizon:
    turns, start = transcript.index.turns, 0
    if retention is not None and len(turns) - 1 > retention:
        step = max(1, retention // 4)  # moving in steps keeps the provider's cache warm between them
        dropped = (len(turns) - 1 - retention) // step * step
        start = turns[dropped] if dropped else 0
    if transcript.index.summary:
        position, summary = transcript.index.summary
        if summary.kept_from > start:
            return Horizon(summary.kept_from, summary, position)
    return Horizon(start)


def binding_of(transcript: Transcript, horizon: Horizon, model: str) -> str:
    marks = transcript.prefix_at, horizon.start, horizon.summary_at, transcript.lessons(model).rewritten_at
    return f"{model} {'.'.join(map(str, marks))}"


def derive(transcript: Transcript, horizon: Horizon, model: str, until: int = FOREVER) -> History:
    lessons, binding = transcript.lessons(model), binding_of(transcript, horizon, model)
    story = [one for one in transcript.since(horizon.start) if one[0] < until]
    outcomes = {entry.call_id: (at, entry) for at, entry in story if isinstance(entry, Started | Result)}
    messages: list[Message] = []
    standing = ""
    if summary := horizon.summary:
        if summary.text:
            say(messages, Text(f"<summary>\nThe conversation so far, in short:\n{summary.text}\n</summary>"))
        if summary.task is not None:
            story.insert(0, (summary.task, transcript.prompt_of(summary.task)))
    for position, entry in _sendable(story, transcript.index.refused, lessons):
        if isinstance(entry, Prompt):
            revised = entry.instructions if position > max(transcript.prefix_at, horizon.start - 1) else ""
            told = _preamble(entry, revised, entry.standing if entry.standing != standing else "")
            say(messages, *told, *_user_parts(entry, position, lessons))
            standing = entry.standing
        elif isinstance(entry, Reply):
            parts = _reply_parts(entry, exact=entry.binding == binding and position >= lessons.reasoning_from)
            _answer(messages, parts)
            messages += [_result(part, outcomes.get(part.id), horizon) for part in parts if isinstance(part, ToolCall)]
        elif isinstance(entry, Remark):
            _remark(messages, entry.text)
    # A revision that has passed out of view takes the system prompt's place: the prefix has changed by then anyway.
    return History(transcript.instructions(before=horizon.start), messages, binding)


def say(messages: list[Message], *parts: UserPart) -> None:
    """Add to the user's side of the conversation."""
    if messages and isinstance(messages[-1], UserMessage):
        messages[-1] = UserMessage(messages[-1].parts + parts)
    else:
        messages.append(UserMessage(parts))


def clip(text: str, limit: int) -> str:
    """Head and tail, where the whole is too long."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[len(text) - half :]}"


def checksum(image: Image) -> int:
    return zlib.crc32(image.data.encode(errors="replace"))


def _sendable(story: list[tuple[int, Entry]], refused: set[int], lessons: Lessons) -> Iterator[tuple[int, Entry]]:
    """Without what would have every later request refused as well."""
    skipping = False
    for position, entry in story:
        if isinstance(entry, Prompt):
            if skipping := position in refused:
                entry = replace(entry, parts=(_REFUSED,), context="")
            elif position in lessons.long_prompts:
                text = "\n\n".join(part.text for part in entry.parts if isinstance(part, Text))
                entry = replace(entry, parts=(_TOO_LONG, Text(clip(text, LONG_PROMPT_KEPT))), context="")
            yield position, entry
        elif not skipping:
            yield position, entry


def _preamble(prompt: Prompt, revised: str, standing: str) -> Sequence[Text]:
    if not (revised or standing or prompt.context):
        return ()
    revised = revised and f"Your instructions were edited. These replace the system prompt:\n\n{revised}"
    return [Text("<context>\n" + "\n\n".join(filter(None, (revised, standing, prompt.context))) + "\n</context>")]


def _user_parts(prompt: Prompt, position: int, lessons: Lessons) -> list[UserPart]:
    parts: list[UserPart] = []
    for part in prompt.parts:
        if isinstance(part, Image):
            parts.append(_NO_IMAGE if lessons.images and position < lessons.images.get(checksum(part), 0) else part)
        elif part.text.strip():
            parts.append(part)
    return parts or [Text("(empty)")]


def _reply_parts(reply: Reply, *, exact: bool) -> tuple[ReplyPart, ...]:
    parts: list[ReplyPart] = []
    for part in reply.parts:
        if isinstance(part, ToolCall):
            name, native = legal_name(part.name), part.native if exact else None
            parts.append(
                part if name == part.name and native is part.native else replace(part, name=name, native=native)
            )
        elif isinstance(part, Reasoning):
            parts += [part] if exact else []
        elif part.text.strip():
            parts.append(part if exact or not part.native else Text(part.text))
    while parts and isinstance(parts[-1], Reasoning):
        parts.pop()
    return tuple(parts)


def _answer(messages: list[Message], parts: tuple[ReplyPart, ...]) -> None:
    if not parts:
        return
    if not messages:
        say(messages, Text("(empty)"))
    if isinstance(messages[-1], AssistantMessage):
        messages[-1] = AssistantMessage(messages[-1].parts + parts)
    else:
        messages.append(AssistantMessage(parts))


def _result(call: ToolCall, outcome: tuple[int, Entry] | None, horizon: Horizon) -> ToolMessage:
    if outcome is None:
        return ToolMessage(call.id, call.name, NOT_STARTED, is_error=True)
    position, result = outcome
    if not isinstance(result, Result):
        return ToolMessage(call.id, call.name, INTERRUPTED, is_error=True)
    text = result.output.text
    if horizon.summary and horizon.summary.clip is not None and position < horizon.summary_at:
        text = clip(text, horizon.summary.clip)
    return ToolMessage(call.id, call.name, text if text.strip() else "(no output)", result.is_error)


def _remark(messages: list[Message], text: str) -> None:
    if messages and isinstance(messages[-1], ToolMessage):
        messages[-1] = replace(messages[-1], text=f"{messages[-1].text}\n\n{text}")
    else:
        say(messages, Text(text))
