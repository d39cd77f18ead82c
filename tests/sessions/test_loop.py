import asyncio

import pytest

from mdagent.ports.log import Started
from mdagent.ports.messages import ToolCall
from mdagent.ports.model import Completion
from mdagent.ports.signature import function_tool
from support.model_server import OUTPUT_TOKENS, Say, call, chunk
from support.rig import summarising

PRICED = "anthropic/claude-opus-4-8"


async def test_reads_run_side_by_side_and_changes_in_the_models_order(rig, server):
    happened, pair = [], asyncio.Barrier(2)

    async def peek(name: str):
        await asyncio.wait_for(pair.wait(), 30)
        happened.append("read")
        return name

    async def put(name: str, seconds: float):
        happened.append(f"begin {name}")
        await asyncio.sleep(seconds)
        happened.append(f"end {name}")
        return name

    rig.tools |= {"peek": function_tool(peek, read_only=True), "put": function_tool(put)}
    reads = [("peek", {"name": name}) for name in "abef"]
    puts = [("put", {"name": "c", "seconds": 0.02}), ("put", {"name": "d", "seconds": 0})]
    server.script = [Say(calls=[*reads[:2], *puts, *reads[2:]])]
    await rig.say("Work.")
    assert happened == ["read", "read", "begin c", "end c", "begin d", "end d", "read", "read"]
    assert server.last.results == list("abcdef")


async def test_a_change_is_in_the_store_before_it_runs(rig, server):
    async def audit():
        return str((await rig.log())[-1])

    rig.tools["audit"], server.script = function_tool(audit), [call("audit")]
    await rig.say("Work.")
    assert server.last.results == [str(Started("c00000001"))]


async def test_an_ordinary_turn_has_no_notice(rig, server, model):
    await rig.open(model)
    server.script = [Say("Looking.", [("look", {})], "Hm."), Say("")]
    events = await rig.say("Work.")
    assert (events.reason, events.codes) == ("completed", [])


async def test_a_turn_with_no_answer_at_all_says_so(rig, server):
    server.script = [Say("\n")]
    assert (await rig.say("Work.")).notices("empty_reply") == ["openai/house sent an empty reply."]


async def test_a_broken_call_is_explained_and_never_runs(rig, server, model):
    await rig.open(model)
    broken = [("fs.change", {"name": "a"}), ("change", '{"name": "b'), ("change", {}), ("change", {"name": "cut"})]
    server.script = [Say(calls=broken, truncated=True)]
    assert (await rig.say("Work.")).reason == "completed"
    unknown, malformed, incomplete, cut = server.last.results
    assert unknown == "There is no tool called 'fs.change'. The tools are: look, change."
    assert "cut off inside the arguments" in malformed
    assert "name: Field required" in incomplete
    assert "smaller parts" in cut
    assert rig.changes == []


async def test_a_reply_cut_by_the_output_limit_is_reported_as_such(rig, server, model):
    await rig.open(model)
    server.script = [Say("Half a", truncated=True)]
    events = await rig.say("Talk.")
    assert (events.reason, events.codes, events.text) == ("max_tokens", ["max_tokens"], "Half a")


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (Say(events=[chunk("content_filter", content="No."), b"data: [DONE]\n\n"]), "refusal"),
        (Say(status=400, error={"error": {"code": "content_filter", "message": "Filtered."}}), "error"),
    ],
)
async def test_a_refused_turn_is_not_sent_again(rig, server, refusal, reason):
    server.script = [Say("Hello."), call("look", text="forbidden"), refusal]
    await rig.say("Hi.")
    assert (await rig.say("Something forbidden.")).reason == reason
    await rig.open()
    await rig.say("Something else.")
    assert "forbidden" not in server.last.raw.decode()
    assert (server.last.user[0], server.last.assistant) == ("Hi.", ["Hello."])


async def test_the_step_limit_ends_the_turn_cleanly_and_starts_anew(rig, server):
    await rig.open(limits={"max_steps": 3})
    server.respond = lambda seen: call("change", name=str(len(seen.results)))
    for done in (3, 6):
        events = await rig.say("Work.")
        assert (events.reason, events.notices("limit")) == ("max_turns", ["Stopped: a turn may make 3 model calls."])
        assert len(rig.changes) == len(server.requests) == done


async def test_the_cost_limit_stops_the_next_call(rig, server):
    await rig.open(PRICED, limits={"max_cost": 0.1})
    server.respond = lambda seen: call("look", text=str(len(seen.results)), times=20_000)
    events = await rig.say("Work.")
    inputs = [len(seen.raw) // 4 for seen in server.requests]
    assert (events.reason, len(inputs)) == ("max_turns", 4)
    assert events.usage.turn.cost == pytest.approx((5 * sum(inputs) + 25 * 4 * OUTPUT_TOKENS) / 1e6)
    assert "may cost $0.1" in events.notices("limit")[0]


async def test_the_cost_limit_holds_when_the_server_sends_no_counts(rig):
    class Silent:
        id, calls = PRICED, 0

        async def stream(self, request):
            self.calls += 1
            yield Completion((ToolCall("", "look", {"text": str(self.calls), "times": 20_000}),))

    await rig.open(model := Silent(), limits={"max_cost": 0.1})
    assert ((await rig.say("Work.")).reason, model.calls) == ("max_turns", 4)


async def test_a_cost_limit_that_cannot_be_kept_spends_nothing(rig, server):
    await rig.open(limits={"max_cost": 1})
    assert "The price of openai/house is not known" in str((await rig.say("Work.")).error)
    assert server.requests == []


async def test_a_repeated_call_is_warned_of_at_three_and_stopped_at_eight(rig, server, model):
    await rig.open(model)
    server.respond = lambda seen: call("look")
    assert (await rig.say("Work.")).reason == "max_turns"
    assert ["Warning" in result for result in server.last.results] == [False] * 2 + [True] * 5
    server.respond = None
    assert (await rig.say("Stop that.")).reason == "completed"


async def test_a_repeated_call_whose_result_changes_is_progress(rig, server):
    ticks = iter(range(99))
    rig.tools["poll"] = function_tool(lambda: next(ticks), name="poll", read_only=True)
    server.script = [call("poll")] * 10
    assert (await rig.say("Wait.")).reason == "completed"
    assert server.last.results == [str(tick) for tick in range(10)]


async def test_usage_is_counted_for_the_turn_and_for_the_session_across_restarts(rig, server, model):
    rig.windows[model] = 50_000
    server.script = [Say("One."), call("look"), Say("Two.", cached=20)]
    for prompt in ("One?", "Two?"):
        await rig.open(model)
        usage = (await rig.say(prompt)).usage
    first, *rest = [len(seen.raw) // 4 for seen in server.requests]
    assert (usage.used, usage.size) == (rest[-1] + OUTPUT_TOKENS, 50_000)
    assert (usage.turn.input, usage.turn.cache_read, usage.session.input) == (sum(rest), 20, first + sum(rest))


async def test_used_follows_undo_and_compact_and_survives_a_restart(rig, server):
    server.respond = summarising()
    first = (await rig.say("One.")).usage.used
    second = (await rig.say("long " * 4000)).usage.used
    compacted = (await rig.say("/compact")).usage.used
    assert first / 2 < compacted < 2 * first < second
    await rig.open()
    assert rig.conversation.journal.transcript.used == compacted
    assert (await rig.say("/undo")).usage.used == first
    assert (await rig.say("/undo")).usage.used == 0


async def test_retention_moves_in_steps_and_cuts_only_between_turns(rig, server):
    await rig.open(memory={"retention_turns": 8})
    oldest = []
    for number in range(14):
        server.script = [call("look")]
        await rig.say(f"Turn {number}")
        oldest.append(server.last.items[0][1])
    assert oldest == ["Turn 0"] * 10 + ["Turn 2"] * 2 + ["Turn 4"] * 2


async def test_reasoning_goes_back_only_to_the_model_and_prefix_that_made_it(rig, server, model):
    await rig.open(model)
    server.script = [Say("One.", thinking="Mine."), Say("Two.", thinking="Another's.")]
    await rig.say("One?")
    await rig.choose("anthropic/claude-haiku-4-5")
    await rig.say("Two?")
    assert server.last.thoughts == []
    await rig.open(model, body="Edited since.")
    await rig.say("Three?")
    assert server.last.thoughts == ["Mine."]
    del rig.tools["change"]
    await rig.say("Four?")
    assert (server.last.thoughts, server.last.system) == ([], "Edited since.")


async def test_the_log_grows_with_the_content_and_not_with_the_deltas(rig, server):
    server.script = [Say(["a"] * 10_000)]
    assert (await rig.say("Talk.")).text == "a" * 10_000
    assert len(repr(await rig.log())) < 12_000
