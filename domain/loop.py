"""The agent loop: ask the model, run its calls, repeat."""

import asyncio
from dataclasses import replace
from itertools import count
from typing import Any

from mdagent.domain import compaction
from mdagent.domain.history import derive
from mdagent.domain.hooks import fire
from mdagent.domain.model_call import ModelCall
from mdagent.domain.run import Run
from mdagent.domain.tool_calls import run_calls
from mdagent.ports.errors import ConfigError, ContentRefusedError, ContextOverflowError
from mdagent.ports.events import Notice
from mdagent.ports.log import Ended, Ending, Entry, Remark, Reply, Result
from mdagent.ports.messages import ReplyPart, Text, ToolCall, well_formed
from mdagent.ports.model import NO_USAGE, Completion, Stop

WARN_AT, STOP_AT = 3, 8  # the same calls with the same results, running
_WARNING = "Warning: you have made this call {} times running, with the same result. Try something else, or stop."
_CUT = "The reply hit the output limit before this call was complete. Do the work in smaller parts."
_STOPS: dict[Stop, tuple[Ending, str]] = {
    "end": ("completed", ""),
    "max_tokens": ("max_tokens", "The reply was cut off at the model's output limit."),
    "refusal": ("refusal", ""),
}


async def take_turn(run: Run, *opening: Entry) -> Ending:
    """Commit the opening, which ends with the Prompt, and work until the turn is over. It is always given an end."""
    reason: Ending = "error"
    failure: Exception | None = None
    first = not run.journal.transcript.title
    try:
        await run.journal.append(*opening)
        if first:
            await fire(run, "conversation-start")
        await fire(run, "turn-start")
        reason = await _work(run)
    except asyncio.CancelledError:
        reason = "cancelled"
        raise
    except Exception as error:
        failure = error
        raise
    finally:
        if not run.parent:
            run.turn.outcome = failure or reason
        try:
            await run.journal.append(Ended("refusal" if isinstance(failure, ContentRefusedError) else reason))
        finally:
            await _fire_last(run, reason, failure)
    return reason


async def _fire_last(run: Run, reason: Ending, failure: Exception | None) -> None:
    try:
        if failure:
            await fire(run, "turn-error", error=str(failure))
    finally:
        await fire(run, "turn-end", reason=reason)


async def _work(run: Run) -> Ending:
    repeats = _Repeats()
    while not (limit := await _limit_reached(run)):
        await run.turn.keep_pace()
        run.turn.check()
        run.root.steps += 1
        reply, stop = await _ask_model(run)
        calls = [part for part in reply.parts if isinstance(part, ToolCall)]
        results = await run_calls(run, calls) if calls else []
        if not calls or stop == "refusal":
            reason, notice = _STOPS[stop]
            if notice:
                run.emit(Notice(reason, notice))
            elif reason == "completed" and run.root.steps == 1 and not _has_text(reply):
                run.emit(Notice("empty_reply", f"{run.model.id} sent an empty reply."))
            return reason
        times = repeats.count(calls, results)
        if times >= STOP_AT:
            limit = f"the model made the same call {times} times running, with the same result"
            break
        if times >= WARN_AT:
            await run.journal.append(Remark(_WARNING.format(times)))
    run.emit(Notice("limit", f"Stopped: {limit}."))
    return "max_turns"


def _has_text(reply: Reply) -> bool:
    return any(isinstance(part, Text) and part.text.strip() for part in reply.parts)


async def _limit_reached(run: Run) -> str:
    limits, catalog, spent = run.host.limits, run.host.catalog, run.root.usage.cost
    if run.root.steps >= limits.max_steps:
        return f"a turn may make {limits.max_steps} model calls"
    if limits.max_cost is None:
        return ""
    if not catalog or await catalog.cost(run.model.id, NO_USAGE) is None:
        raise ConfigError(f"The price of {run.model.id} is not known, so `limits.max_cost` cannot be kept. Remove it.")
    return (
        f"this turn has cost ${spent:.2f}, and may cost ${limits.max_cost:g}"
        if spent and spent >= limits.max_cost
        else ""
    )


async def _ask_model(run: Run) -> tuple[Reply, Stop]:
    await compaction.make_room(run)
    call = ModelCall(run, lambda model: derive(run.journal.transcript, run.horizon, model))
    for overflows in count(1):
        try:
            completion = await call.complete()
            break
        except ContextOverflowError as error:
            await compaction.recover(run, error, overflows)
        except asyncio.CancelledError:
            if call.said:  # the user has read it
                await run.journal.append(Reply((Text("".join(call.said)),), run.model.id, call.binding))
            raise
    reply = Reply(_storable(completion, run.journal.transcript.calls), run.model.id, call.binding, completion.usage)
    await run.spend(reply.usage, reply)
    return reply, completion.stop


def _storable(completion: Completion, calls_so_far: int) -> tuple[ReplyPart, ...]:
    """With ids that are unique in the session and legal on every wire, and with unfinished calls marked."""
    numbers, parts = count(calls_so_far + 1), []
    for part in completion.parts:
        if isinstance(part, ToolCall):
            cut = completion.stop == "max_tokens" and part is completion.parts[-1]
            problem = _CUT if cut else "The reply ended in a refusal." if completion.stop == "refusal" else part.problem
            part = ToolCall(
                f"c{next(numbers):08d}", well_formed(part.name), _clean(part.arguments), problem, part.native
            )
        elif isinstance(part, Text) and not part.text.isascii():
            part = replace(part, text=well_formed(part.text))
        parts.append(part)
    return tuple(parts)


def _clean(value: Any) -> Any:
    match value:
        case str():
            return well_formed(value)
        case dict():
            return {_clean(key): _clean(item) for key, item in value.items()}
        case list():
            return [_clean(item) for item in value]
    return value


class _Repeats:
    def __init__(self) -> None:
        self._last: list[object] = []
        self._times = 0

    def count(self, calls: list[ToolCall], results: list[Result]) -> int:
        """How many times running this step has now been taken."""
        step: list[object] = [(c.name, c.arguments, r.output.text) for c, r in zip(calls, results, strict=True)]
        times = len(step) if all(one == step[0] for one in step) else 1
        step = step[: len(step) // times]
        self._last, self._times = step, times + (self._times if step == self._last else 0)
        return self._times
