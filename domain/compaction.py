"""Keeping a conversation inside the model's window. Nothing is deleted: a Summary only moves the horizon.

Sizes here are estimates, which can be off severalfold for some texts and tokenizers. So the window is first put into
the same units, by how the estimate of the whole request compares with the provider's count.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mdagent.domain import tokens
from mdagent.domain.history import LONG_PROMPT_KEPT, History, Horizon, clip, derive, say
from mdagent.domain.model_call import ModelCall
from mdagent.domain.run import Run
from mdagent.ports.errors import ContextOverflowError, ModelError, RejectedKeyError, TransientError
from mdagent.ports.events import Call, Notice
from mdagent.ports.log import Learned, Prompt, Reply, Result, Spent, Summary
from mdagent.ports.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage, UserMessage

# Shares of the window.
FULL = 0.8
WORTH_IT = 0.1  # a compaction that frees less would soon be needed again
SUMMARISER_INPUTS = (0.9, 0.45, 0.1)  # the next is tried after an overflow

# Shares of the room: the window, less the system prompt, the tools and the task.
RECENT = 0.2  # kept whole
LAST_STEP = 0.4  # kept whatever it takes, its results cut if need be
SUMMARY = 0.15

OVERFLOWS = 3  # each one keeps half as much, and the last keeps no step at all
_SHORTEST_SUMMARY = 200  # tokens
_SHORTEST_RESULT = 100  # characters
_DENSEST = 4  # tokens for each one estimated; what a provider counts beyond that is not in the text
_ASSUMED_WINDOW = 128_000
_ASK = (
    "The conversation is about to be cut short. Write a summary from which you could carry on: what the user wants "
    "and has ruled out, what was done and found, the files involved, and what is left. Call no tool."
)


class _Plan(NamedTuple):
    cut: Summary  # with the text of the last summary, if there is one
    window: float
    summary_room: float
    focus: str = ""  # what the user wants the summary to keep


async def make_room(run: Run) -> None:
    """Compact if the next request would come near the window."""
    transcript = run.journal.transcript
    if len(transcript.story) == 1 or not (real_window := await run.window()):
        return  # before the first reply there is nothing to cut, and no need to look the window up
    counted = tokens.of_next_request(transcript, run.horizon, run.model.id)
    if counted <= FULL * real_window:
        return
    size, fixed = tokens.estimate(transcript, run.horizon, run.model.id), _fixed(run)
    window = real_window / min(counted / size, _DENSEST)
    if fixed < FULL * window:  # if not, the provider will say whether it fits
        plan = _plan(run, window, window - fixed)
        if size - _size_after(run, plan.cut) > WORTH_IT * window:
            await _compact(run, plan)


async def recover(run: Run, error: ContextOverflowError, overflows: int) -> None:
    """Learn from an overflow and shrink the request, or raise it when nothing is left to shrink."""
    transcript, model = run.journal.transcript, run.model.id
    size, fixed = tokens.estimate(transcript, run.horizon, model), _fixed(run)
    counted = error.tokens or tokens.of_next_request(transcript, run.horizon, model)
    known = await run.window()
    real_window = error.window or min(counted, known or counted)
    # A guess that left no room to work in would cripple the session, and could never be found wrong.
    if real_window != known and (error.window or size > 2 * fixed):
        await run.journal.append(Learned(model, "window", real_window, await run.listed_window()))
    window = real_window / min(counted / size, _DENSEST)
    room = min(window, size) - fixed
    for attempt in range(overflows, OVERFLOWS + 1) if room > 0 else ():
        plan = _plan(run, window, room / 2 ** (attempt - 1), steps=attempt < OVERFLOWS)
        if _size_after(run, plan.cut) < size:
            return await _compact(run, plan)
    task = transcript.index.turns[-1]
    if tokens.of_entry(transcript.prompt_of(task)) > LONG_PROMPT_KEPT / 2:
        await run.journal.append(Learned(model, "prompt", task))  # so that it does not crowd out the earlier turns
    advice = "The instructions, the tools and this prompt alone do not fit: send less, or choose a larger model."
    raise ContextOverflowError(f"{error} {advice}") from error


async def compact_all(run: Run, focus: str) -> bool:
    transcript = run.journal.transcript
    if not any(isinstance(entry, Prompt | Reply) for _, entry in transcript.since(run.horizon.start)):
        return False
    window = await run.window() or _ASSUMED_WINDOW
    await _compact(run, _Plan(Summary("", transcript.length), window, SUMMARY * window, focus), on_demand=True)
    return True


def _fixed(run: Run) -> int:
    transcript = run.journal.transcript
    return _size_after(run, Summary("", transcript.length, transcript.index.turns[-1]))


def _size_after(run: Run, cut: Summary) -> int:
    transcript = run.journal.transcript
    return tokens.estimate(transcript, Horizon(cut.kept_from, cut, transcript.length), run.model.id)


def _plan(run: Run, window: float, room: float, *, steps: bool = True) -> _Plan:
    """Only steps of the current turn are kept."""
    transcript, horizon = run.journal.transcript, run.horizon
    task, summary_room = transcript.index.turns[-1], max(SUMMARY * room, _SHORTEST_SUMMARY)
    cut = Summary(tokens.fitted(horizon.summary.text, summary_room) if horizon.summary else "", transcript.length, task)
    size, results = 0, []
    for position, entry in reversed(transcript.since(max(horizon.start, task)) if steps else []):
        size += tokens.of_entry(entry)
        if isinstance(entry, Result):
            results.append(entry.output.text)
        elif isinstance(entry, Reply):
            is_last = cut.kept_from == transcript.length
            if size <= (LAST_STEP if is_last else RECENT) * room:
                cut = replace(cut, kept_from=position)
                continue
            limit = tokens.clip_limit(results, LAST_STEP * room - tokens.of_entry(entry)) if is_last else 0
            if limit >= _SHORTEST_RESULT:
                cut = replace(cut, kept_from=position, clip=limit)
            break
    return _Plan(cut, window, summary_room)


async def _compact(run: Run, plan: _Plan, *, on_demand: bool = False) -> None:
    transcript, horizon, cut = run.journal.transcript, run.horizon, plan.cut
    passed = (one for at, one in transcript.since(horizon.start) if at < cut.kept_from and at != cut.task)
    same_summary = not horizon.summary or (horizon.summary.text, horizon.summary.task or cut.task) == (
        cut.text,
        cut.task,
    )
    if same_summary and not any(isinstance(entry, Prompt | Reply) for entry in passed):
        text, notice = cut.text, "The latest results were shortened, to fit the model's window."
    else:
        try:
            text, notice = await _summarise(run, plan), "The earlier conversation was summarised."
        except ModelError as error:
            if isinstance(error, RejectedKeyError) or (on_demand and isinstance(error, TransientError)):
                raise  # an outline would lose detail, and gain nothing
            text = _outline(derive(transcript, horizon, run.model.id, until=cut.kept_from).messages)
            notice = f"The earlier conversation was cut to an outline, since no summary could be had. {error}"
    cut = replace(cut, text=tokens.fitted(text, plan.summary_room))
    await run.journal.append(replace(cut, used=_size_after(run, cut)))
    run.emit(Notice("compacted", notice))


async def _summarise(run: Run, plan: _Plan) -> str:
    for share in SUMMARISER_INPUTS:
        request = partial(_summary_request, run, plan, share * plan.window)
        try:
            completion = await ModelCall(run, request, shown=False).complete()
            break
        except ContextOverflowError:
            if share == SUMMARISER_INPUTS[-1]:
                raise
    await run.spend(completion.usage, Spent(completion.usage))
    text = "".join(part.text for part in completion.parts if isinstance(part, Text)).strip()
    if not text or completion.stop == "refusal" or any(isinstance(part, ToolCall) for part in completion.parts):
        raise ModelError("The model did not write one.")
    return text


def _summary_request(run: Run, plan: _Plan, size: float, model: str) -> History:
    """The start of the last request, which the provider has cached; or an outline, if that is larger than `size`."""
    transcript = run.journal.transcript
    history, tools = derive(transcript, run.horizon, model, plan.cut.kept_from), transcript.prefix.tools
    if tokens.of_history(history, tools) > size:
        room = max(size - tokens.of_history(history._replace(messages=[]), tools), _SHORTEST_SUMMARY)
        outline = tokens.fitted(_outline(history.messages), FULL * room)
        history = history._replace(messages=[UserMessage((Text(outline),))])
    say(history.messages, Text(f"{_ASK}\n\nThe user adds: {plan.focus}" if plan.focus else _ASK))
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
