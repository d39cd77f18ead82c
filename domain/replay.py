"""A stored session as the events that it was, for loading and showing."""

from collections.abc import Iterator

from mdagent.domain.conversation import Conversation
from mdagent.domain.history import INTERRUPTED, NOT_STARTED
from mdagent.domain.transcript import Transcript
from mdagent.ports.events import Call, Event, PlanUpdated, ToolEnded, ToolStarted, TurnStarted, UsageUpdated
from mdagent.ports.log import Prompt, Reply, Result, Started
from mdagent.ports.messages import Reasoning, Text, ToolCall, well_formed
from mdagent.ports.model import NO_USAGE, TextDelta, ThoughtDelta
from mdagent.ports.tools import Output


def replay(transcript: Transcript) -> Iterator[Event]:
    entries = [entry for _, entry in transcript.story]
    outcomes = {entry.call_id: entry for entry in entries if isinstance(entry, Started | Result)}
    for entry in entries:
        if isinstance(entry, Prompt):
            yield TurnStarted("", entry.parts)
        for part in entry.parts if isinstance(entry, Reply) else ():
            match part:
                case Text() if part.text:
                    yield TextDelta(part.text)
                case Reasoning() if part.text:
                    yield ThoughtDelta(well_formed(part.text))
                case ToolCall():
                    yield from _call(part, outcomes.get(part.id))


async def last_usage(conversation: Conversation) -> UsageUpdated | None:
    transcript, catalog, model = conversation.journal.transcript, conversation.host.catalog, conversation.setup.model
    if not transcript.used:
        return None
    size = transcript.lessons(model).window or (await catalog.window(model) if catalog else None)
    return UsageUpdated(transcript.used, size, NO_USAGE, transcript.usage)


def _call(part: ToolCall, outcome: Started | Result | None) -> Iterator[Event]:
    if not isinstance(outcome, Result):
        outcome = Result(part.id, Output(INTERRUPTED if outcome else NOT_STARTED), is_error=True)
    call, output = Call(part.id, part.name, part.arguments, outcome.kind), outcome.output
    paths = [diff.path for diff in output.diffs] or [seen.path for seen in output.seen]
    yield ToolStarted(call, paths=tuple(map(well_formed, dict.fromkeys(paths))))
    if outcome.kind == "think" and part.name == "update_plan" and not outcome.is_error:
        yield PlanUpdated(tuple(part.arguments["entries"]))
    yield ToolEnded(call, output, outcome.is_error)
