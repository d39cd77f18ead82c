"""The server counts a token for four bytes of the request, and refuses one that is over its window."""

import pytest

from mdagent.ports.log import Result, Summary
from support.model_server import Say, call
from support.rig import MODEL, asks_for_summary, summarising

TASK = "Audit every file for herons."
UNNAMED = Say(status=400, error="Your input exceeds the context window of this model.")


def reads(count, text="word ", times=600):
    return [
        Say(calls=[("look", {"text": f"{number}{text}", "times": times})], thinking="Hm.") for number in range(count)
    ]


def summaries(server):
    return [seen for seen in server.requests if asks_for_summary(seen)]


def limit(server, window, respond, tokens=lambda seen: len(seen.raw) // 4, words=""):
    """A window with another tokenizer or other words."""

    def limited(seen):
        if (count := tokens(seen)) <= window:
            return respond(seen)
        server.overflows += 1
        return Say(status=400, error=words.format(count, window)) if words else UNNAMED

    server.respond = limited


async def chat(rig, turns, words=400):
    for number in range(turns):
        assert (await rig.say(f"Fact {number}. " + "word " * words)).reason == "completed"


async def test_a_known_window_is_never_overrun_in_a_long_turn(rig, server, model):
    await rig.open(model)
    server.window = rig.windows[model] = 10_000
    server.respond = summarising(*reads(25))
    events = await rig.say(TASK)
    assert (events.reason, events.text, server.overflows) == ("completed", "ok", 0)
    assert len(events.notices("compacted")) == len(summaries(server)) == 3
    assert len(await rig.log(Result)) == 25, "nothing is deleted"

    at = server.requests.index(asked := summaries(server)[0])
    before, after = server.requests[at - 1], server.requests[at + 1]
    assert (asked.system, asked.tools, asked.items[:12]) == (before.system, before.tools, before.items[:12])
    said = "".join(after.user)
    assert said.index("The gist.") < said.index(TASK) == len(said) - len(TASK)
    assert after.items[-1][0] == "result"
    assert all("left out" not in result for result in after.results)


async def test_an_unknown_window_is_learned_from_one_refusal(rig, server):
    server.window, server.respond = 10_000, summarising(*reads(30))
    events = await rig.say(TASK)
    assert (events.reason, events.usage.size, server.overflows) == ("completed", 10_000, 1)
    await rig.open()
    assert (await rig.say("Again.")).usage.size == 10_000
    rig.windows[MODEL] = 64_000
    assert (await rig.say("I have set a larger one.")).usage.size == 64_000


@pytest.mark.parametrize("words", ["", "context_length_exceeded: your messages resulted in {0} tokens"])
async def test_a_provider_that_names_no_window_is_soon_understood(rig, server, words):
    limit(server, 10_000, summarising(*reads(40)), words=words)
    assert (await rig.say(TASK)).reason == "completed"
    assert 1 <= server.overflows <= 2
    assert len(summaries(server)) <= 6


async def test_a_stray_overflow_in_a_short_session_teaches_no_window(rig, server):
    server.respond = summarising(Say("Hello."), UNNAMED, *reads(5))
    await rig.say("Hi. " * 40)
    events = await rig.say(TASK)
    assert (events.reason, events.usage.size, len(server.last.results)) == ("completed", None, 5)
    assert "The gist." in server.last.text


@pytest.mark.parametrize("text", ["word ", "鷺が飛ぶ。"])
async def test_a_huge_result_is_shortened_with_no_summary(rig, server, text):
    server.window = rig.windows[MODEL] = 8000
    server.script = [Say(calls=[("look", {"text": text, "times": 30_000}), ("look", {"text": "small"})])]
    assert (await rig.say(TASK)).reason == "completed"
    huge, small = server.last.results
    assert (server.overflows, len(server.requests), server.last.user, small) == (0, 2, [TASK], "small")
    assert huge.startswith(text * 100)
    assert "characters left out" in huge


async def test_text_that_takes_three_times_the_estimate_still_fits(rig, server):
    def dense(seen):
        seen.raw *= 3  # which the server counts
        return len(seen.raw) // 4

    script = summarising(*reads(12, "鷺", 400), *reads(1, "鷺", 20_000), *reads(12, "鷺", 400))
    limit(server, 12_000, script, dense, "prompt is too long: {0} tokens > {1} maximum")
    events = await rig.say(TASK)
    assert (events.reason, server.overflows) == ("completed", 1)
    assert "outline" not in str(events.notices("compacted"))
    assert len(await rig.log(Result)) == 25


async def test_a_huge_prompt_fails_once_and_costs_the_conversation_nothing(rig, server):
    server.window = 8000
    await chat(rig, 3)
    events = await rig.say("Start. " + "paste " * 20_000)
    assert (events.error.code, server.overflows) == ("context_overflow", 1)
    assert "send less" in str(events.error)
    assert (await rig.say("Never mind.")).codes == []
    assert (len(server.last.assistant), server.last.user[0]) == (3, "Fact 0. " + "word " * 400)

    server.window = 10**6
    await rig.choose("mistral/large")
    await rig.say("You read it.")
    assert server.last.text.count("paste ") == 20_000


async def test_a_large_prompt_that_fits_is_kept_whole_through_a_long_turn(rig, server):
    server.window = rig.windows[MODEL] = 10_000
    server.respond, task = summarising(*reads(12, times=300)), "spec " * 4500
    assert (await rig.say(task)).reason == "completed"
    assert (server.overflows, task in server.last.text) == (0, True)
    assert len(summaries(server)) <= 4


@pytest.mark.parametrize("told", ["by the catalog", "by a refusal", "never"])
async def test_a_history_far_over_the_window_after_a_switch(rig, server, told):
    await chat(rig, 30, words=3000)
    await rig.choose("mistral/small")
    server.respond = summarising()
    if told == "never":
        limit(server, 6000, summarising())
    else:
        server.window = 6000
        rig.windows["mistral"] = 6000 if told == "by the catalog" else None
    assert (await rig.say(TASK)).reason == "completed"
    assert server.last.user[-1].endswith(TASK)
    assert "The gist." in server.last.text
    assert told == "never" or server.overflows == (told == "by a refusal")


async def test_a_summary_written_for_a_larger_window_is_itself_summarised(rig, server):
    server.respond = summarising(summary="wordy " * 9000)
    await chat(rig, 1)
    await rig.say("/compact")
    await rig.choose("mistral/small")
    server.window, server.respond = 4000, summarising()
    assert (await rig.say(TASK)).reason == "completed"
    assert "The gist." in server.last.text


@pytest.mark.parametrize(
    "summary", [Say(status=400, error="No."), Say(status=500), Say(" "), call("change", name="a"), UNNAMED]
)
async def test_with_no_summary_an_outline_stands_in(rig, server, summary):
    server.window = rig.windows[MODEL] = 10_000
    server.respond = summarising(Say("Noted."), *reads(12), summary=summary)
    await rig.say("Never touch main.")
    events = await rig.say(TASK)
    assert (events.reason, events.text, rig.changes) == ("completed", "ok", [])
    assert "outline" in events.notices("compacted")[0]
    assert "retry" not in events.codes, "the summariser's failures void none of the user's text"
    assert "User: Never touch main.\nYou: Noted." in server.last.text


async def test_a_summary_that_runs_on_is_cut_to_its_share(rig, server):
    server.window = rig.windows[MODEL] = 10_000
    server.respond = summarising(*reads(25), summary="鷺" * 50_000)
    assert ((await rig.say(TASK)).reason, server.overflows) == ("completed", 0)
    assert len(summaries(server)) <= 4


async def test_a_provider_that_refuses_everything_cannot_make_it_loop(rig, server):
    await chat(rig, 10)
    server.requests, server.respond = [], lambda seen: UNNAMED
    assert (await rig.say(TASK)).error.code == "context_overflow"
    assert len(server.requests) <= 4 + 3 * 3
    server.respond = None
    assert (await rig.say("Back again?")).reason == "completed"


async def test_instructions_that_fill_the_window_are_not_summarised_at_every_step(rig, server):
    await rig.open(body="rule " * 6500)
    rig.windows[MODEL], server.script = 10_000, reads(6, times=20)
    assert (await rig.say(TASK)).codes == []


async def test_compact_on_demand(rig, server, model):
    await rig.open(model)
    server.respond = summarising()
    assert (await rig.say("/compact")).text == "There is nothing to compact."
    await chat(rig, 3)
    assert (await rig.say("/compact")).text.startswith("Compacted to about")
    assert (await rig.say("/compact")).text == "There is nothing to compact."
    await rig.open(model)
    await rig.say("Next.")
    assert ("The gist." in server.last.text, "Fact" in server.last.text) == (True, False)


@pytest.mark.parametrize("status", [401, 503])
async def test_compact_on_demand_changes_nothing_while_the_model_is_out_of_reach(rig, server, status):
    await chat(rig, 2)
    server.respond = lambda seen: Say(status=status)
    assert ((await rig.say("/compact")).reason, await rig.log(Summary)) == ("error", [])


async def test_gemini_through_openrouter_goes_on_with_steps_that_have_lost_their_reasoning(rig, server):
    script = summarising(*reads(12))

    def gemini(seen):
        if all("reasoning_details" in message for message in seen.body["messages"] if "tool_calls" in message):
            return script(seen)
        return Say(status=400, error="Gemini models require OpenRouter reasoning details to be preserved.")

    await rig.open("openrouter/google/gemini-3-pro")
    rig.windows["openrouter"], server.respond = 10_000, gemini
    events = await rig.say(TASK)
    assert (events.reason, events.codes) == ("completed", ["compacted", "setting_dropped"])


async def test_words_after_compact_reach_the_summariser(rig, server):
    server.respond = summarising()
    await chat(rig, 2)
    await rig.say("/compact keep the failing test's name")
    assert server.last.user[-1].endswith("The user adds: keep the failing test's name")
