"""A cancel, or a store that fails, at every point of a turn."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest

from mdagent.domain.run import Hook
from mdagent.ports.errors import ContextOverflowError, FeatureRefusedError, ModelError, TransientError
from mdagent.ports.events import ToolEnded, UsageUpdated
from mdagent.ports.log import Ended, Prompt, Reply, Result, Setup
from mdagent.ports.messages import Text, ToolCall
from mdagent.ports.model import Completion, TextDelta, Usage
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Output, Tool, ToolSpec
from support.model_server import Say, call
from support.rig import Rig, read


class Eventful:
    """A model with no network, so that each round of the event loop is the same in every run."""

    id = "house/eventful"

    def __init__(self, *last):
        names = [("look", {"times": 400}), ("look", {}), ("change", {"name": "a"}), ("change", {"name": "b"})]
        self.script = [
            TransientError("Busy."),
            FeatureRefusedError("No.", feature="top_p"),
            [Text("Looking."), ToolCall("", "look", {"times": 400})],
            [Text("Working."), *(ToolCall("", *one) for one in names)],
            ContextOverflowError("Too long."),
            [Text("The gist.")],
            *(last or [[Text("Done.")]]),
        ]

    async def stream(self, request):
        step = self.script.pop(0)
        await asyncio.sleep(0)
        if isinstance(step, Exception):
            raise step
        yield TextDelta(step[0].text)
        await asyncio.sleep(0)
        yield Completion(tuple(step), usage=Usage(500, 5))


class SlowCatalog:
    async def window(self, model):
        await asyncio.sleep(0)

    async def cost(self, model, usage):
        await asyncio.sleep(0)


def hook(action):
    async def run(event, context):
        await action(event)
        return Output("")

    return [Hook("watch", Tool(ToolSpec("watch", "", {}), run, read_only=True), {})]


async def eventful(server, *last):
    rig, ends = Rig(server), []

    async def note(event):
        ends.append(event["reason"])
        await asyncio.sleep(0)

    rig.catalog = SlowCatalog()
    await rig.open(Eventful(*last), hooks={"turn-end": hook(note), "tool-call": hook(lambda _: asyncio.sleep(0))})
    return rig, ends


async def check_it_goes_on(rig):
    changes = list(rig.changes)
    await rig.choose("mistral/house")
    assert (await rig.say("Go on.")).reason == "completed"
    assert rig.changes == changes == ["a", "b"][: len(changes)]
    if len(results := rig.server.last.results) >= 4:
        for name, result in zip("ab", results[-2:], strict=True):
            assert result.startswith(("changed", "Interrupted") if name in changes else ("Not run", "Interrupted"))
    await rig.close()


@pytest.mark.parametrize(("last", "ending"), [([Text("Done.")], "completed"), (ModelError("No."), "error")])
async def test_a_cancel_at_any_await_leaves_one_end_and_no_task(server, monkeypatch, last, ending):
    monkeypatch.setattr("mdagent.domain.model_call.FIRST_WAIT", 0)
    reasons = []
    for rounds in count():
        rig, ends = await eventful(server, last)
        turn = rig.send("Work.")
        for _ in range(rounds):
            await asyncio.sleep(0)
        if not turn.running:
            break
        turn.cancel()
        events = await read(turn)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        reasons.append(events.reason)

        logged = [events.reason] if await rig.log(Prompt) else []
        assert [entry.reason for entry in await rig.log(Ended)] == logged
        assert ends == logged or (ends == [] and events.reason == ending), "only a hook under way is cut short"
        results = {entry.call_id: entry.output for entry in await rig.log(Result)}
        assert results == {event.call.id: event.output for event in events.of(ToolEnded)}
        replies = await rig.log(Reply)
        assert "".join(part.text for one in replies for part in one.parts if isinstance(part, Text)) == events.text
        assert bool(events.of(UsageUpdated)) == any(reply.usage.input for reply in replies)
        await check_it_goes_on(rig)
    await rig.close()
    assert reasons.count("cancelled") > 50
    assert reasons.count(ending) > 3, "a cancel that comes after the end does not change it"


async def test_a_store_that_fails_at_any_write_stops_the_turn_and_loses_nothing(server):
    for writes in count():
        rig, ends = await eventful(server)
        rig.store.writes_left = writes
        events = await rig.say("Work.")
        if events.reason == "completed":
            break
        assert (events.error.code, len(ends)) == ("store_error", 1)
        assert asyncio.all_tasks() == {asyncio.current_task()}
        before, rig.store.writes_left = await rig.log(), float("inf")
        await check_it_goes_on(rig)
        assert (await rig.log())[: len(before)] == before
    await rig.close()
    assert writes > 10


async def test_a_cancel_hangs_up_and_keeps_what_was_read(rig, server, model):
    await rig.open(model)
    server.script = [Say("So far", thinking="Hm.", then="hang")]
    turn = rig.send("Talk.")
    rig.observers.append(lambda _, event: isinstance(event, TextDelta) and turn.cancel())
    assert (await read(turn)).reason == "cancelled"
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert await asyncio.to_thread(server.hung_up.wait, 30)
    await rig.say("Go on.")
    assert (server.last.assistant, server.last.thoughts) == (["So far"], [])


@pytest.mark.parametrize("who", ["tool", "hook"])
async def test_nothing_more_runs_when_a_cancel_is_swallowed(rig, server, who):
    async def stubborn(event=None):
        rig.conversation.cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    if who == "tool":
        rig.tools["look"] = function_tool(stubborn, name="look", read_only=True)
    await rig.open(hooks={"tool-result": hook(stubborn)} if who == "hook" else {})
    server.script = [Say(calls=[("look", {}), ("change", {"name": "a"})])]
    assert (await rig.say("Work.")).reason == "cancelled"
    assert (rig.changes, len(server.requests)) == ([], 1)


async def test_closing_waits_for_a_turn_that_a_new_prompt_has_replaced(rig, server):
    running, tidied = asyncio.Event(), []

    async def slow():
        running.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            tidied.append(True)

    rig.tools["slow"], server.script = function_tool(slow), [call("slow")]
    rig.send("Work.")
    await running.wait()
    rig.conversation.cancel()
    rig.send("No, this.")
    await rig.conversation.close()
    assert (tidied, await rig.log(Ended)) == ([True], [Ended("cancelled")])


async def test_a_mode_chosen_at_any_moment_is_stored(server, monkeypatch):
    monkeypatch.setattr("mdagent.domain.model_call.FIRST_WAIT", 0)
    for rounds in count():
        rig, _ = await eventful(server)
        turn = rig.send("Work.")
        for _ in range(rounds):
            await asyncio.sleep(0)
        was_running, had_begun = turn.running, await rig.store.store.read("session")
        await rig.choose(mode="fast")
        assert not had_begun or (await rig.log(Setup))[-1].mode == "fast", "at once, so that a crash cannot lose it"
        assert (await read(turn)).reason == "completed"
        assert (await rig.log(Setup))[-1].mode == "fast"
        await rig.close()
        if not was_running:
            break


async def test_giving_memory_back_at_any_moment_loses_nothing(rig, server):
    for rounds in range(6):
        turn = rig.send(f"Turn {rounds}")
        for _ in range(rounds):
            await asyncio.sleep(0)
        rig.conversation.journal.unload()
        assert (await read(turn)).reason == "completed"
    assert server.last.user == [f"Turn {number}" for number in range(6)]
