"""Keeping a conversation inside the model's window. Nothing is deleted: a Summary only moves the horizon."""

from collections.abc import Sequence

from mdagent.domain import tokens
from mdagent.domain.history import History, Horizon, clip, derive, say
from mdagent.domain.model_call import ModelCall
from mdagent.domain.run import Run
from mdagent.domain.transcript import Transcript
from mdagent.ports.errors import ContextOverflowError, ModelError
from mdagent.ports.events import Call, Notice
from mdagent.ports.log import Learned, Prompt, Reply, Result, Spent, Summary
from mdagent.ports.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage, UserMessage

# Shares of the window.
FULL = 0.8
RECENT = 0.2  # kept whole
LAST_STEP = 0.4  # kept whatever it takes, its results cut if need be
SUMMARY = 0.15
WORTH_IT = 0.1  # a compaction that frees less would soon be needed again

OVERFLOWS = 3  # each one keeps half as much, and the last keeps no step at all
_ASSUMED_WINDOW = 128_000
_ASK = (
    "The conversation is about to be cut short. Write a summary from which you could carry on: what the user wants "
    "and has ruled out, what was done and found, the files involved, and what is left. Call no tool."
)


async def make_room(run: Run) -> None:
    """Compact if the next request would come near the window."""
    transcript = run.journal.transcript
    if len(transcript.story) == 1 or not (window := await run.window()):
        return  # before the first reply there is nothing to cut, and no need to look the window up
    size = tokens.of_next_request(transcript, run.horizon, run.model.id)
    if size > FULL * window:
        cut, freed = _plan(transcript, run.horizon, window)
        if freed > WORTH_IT * window and tokens.of_entry(transcript.prompt_of(transcript.index.turns[-1])) < window:
            await _compact(run, cut, window)


async def recover(run: Run, error: ContextOverflowError, overflows: int) -> None:
    """Learn from an overflow and shrink the request, or raise it when nothing is left to shrink."""
    transcript = run.journal.transcript
    size = tokens.of_next_request(transcript, run.horizon, run.model.id)
    if error.window and error.window != await run.window():
        await run.journal.append(Learned(run.model.id, "window", error.window))
    # In the estimate's own units, which may be off by much for this text and this tokenizer.
    window = min(error.window or size, size * (error.window or 1) // error.tokens if error.tokens else size) or size
    fixed = tokens.of_prefix(transcript) + tokens.of_entry(transcript.prompt_of(transcript.index.turns[-1]))
    for attempt in range(overflows, OVERFLOWS + 1):
        cut, freed = _plan(transcript, run.horizon, 0 if attempt == OVERFLOWS else window >> (attempt - 1))
        if freed and fixed < window:
            if not error.window and size < (await run.window() or size + 1):
                await run.journal.append(Learned(run.model.id, "window", size))
            return await _compact(run, cut, window)
    advice = "Nothing more can be summarised: send less, or choose a model with a larger window."
    raise ContextOverflowError(f"{error} {advice}") from error


async def compact_all(run: Run) -> bool:
    transcript = run.journal.transcript
    if not any(isinstance(entry, Prompt | Reply) for _, entry in transcript.since(run.horizon.start)):
        return False
    await _compact(run, Summary("", transcript.length), await run.window() or _ASSUMED_WINDOW)
    return True


def _plan(transcript: Transcript, horizon: Horizon, window: int) -> tuple[Summary, int]:
    """Where to cut, and about how many tokens that frees. Only the current turn's steps are kept."""
    task = transcript.index.turns[-1]
    story = [one for one in transcript.since(horizon.start) if one[0] != task]
    kept_from, kept, size, results, limit = transcript.length, 0, 0, 0, None
    for position, entry in reversed(story):
        if position < task:
            break
        size += tokens.of_entry(entry)
        results += isinstance(entry, Result)
        if not isinstance(entry, Reply):
            continue
        if size <= (RECENT if kept else LAST_STEP) * window:
            kept_from, kept = position, size
            continue
        if not kept and results and (room := LAST_STEP * window / 2 - tokens.of_entry(entry)) > 0:
            kept_from, kept = position, int(LAST_STEP * window / 2)
            limit = int(room / results * tokens.BYTES_PER_TOKEN)
        break
    before = tokens.of_story(story, horizon)
    return Summary("", kept_from, task, limit), max(0, before - kept)


async def _compact(run: Run, cut: Summary, window: int) -> None:
    transcript, horizon = run.journal.transcript, run.horizon
    room = int(SUMMARY * window * tokens.BYTES_PER_TOKEN)
    call = ModelCall(run, lambda model: _summary_request(transcript, horizon, model, cut, window), shown=False)
    try:
        completion = await call.complete()
        await run.spend(completion.usage, Spent(completion.usage))
        called = any(isinstance(part, ToolCall) for part in completion.parts)
        text = "" if called else "".join(part.text for part in completion.parts if isinstance(part, Text)).strip()
    except ModelError:
        text = ""
    how = "summarised" if text else "cut to an outline, since the model gave no summary"
    text = text or _outline(derive(transcript, horizon, run.model.id, until=cut.kept_from).messages)
    await run.journal.append(Summary(clip(text, room), cut.kept_from, cut.task, cut.clip))
    run.emit(Notice("compacted", f"The earlier conversation was {how}."))


def _summary_request(transcript: Transcript, horizon: Horizon, model: str, cut: Summary, window: int) -> History:
    """The start of the last request, which the provider has cached; or an outline, if even that cannot fit."""
    history = derive(transcript, horizon, model, until=cut.kept_from)
    room = (1 - WORTH_IT) * window - tokens.of_prefix(transcript)
    if sum(map(tokens.of_message, history.messages)) > room:
        outline = clip(_outline(history.messages), int(max(room, 0) * FULL * tokens.BYTES_PER_TOKEN))
        history = history._replace(messages=[UserMessage((Text(outline),))])
    say(history.messages, Text(_ASK))
    return history


def _outline(messages: Sequence[Message]) -> str:
    lines = []
    for message in messages:
        if isinstance(message, ToolMessage):
            lines.append(f"  {'Failed' if message.is_error else 'Result'}: {clip(message.text, 200)}")
            continue
        speaker = "You" if isinstance(message, AssistantMessage) else "User"
        for part in message.parts:
            if isinstance(part, ToolCall):
                lines.append(f"You called {clip(Call(part.id, part.name, part.arguments, 'other').title, 200)}")
            elif isinstance(part, Text):
                lines.append(f"{speaker}: {clip(part.text, 1000 if speaker == 'You' else 8000)}")
    return "\n".join(lines) or "(nothing)"
