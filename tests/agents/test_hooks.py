import asyncio
import json

import pytest

from mdagent import Limits, MdagentError, ScriptedModel, build_agent, define_agent
from mdagent.domain.manifest.support import HOOK_EVENTS
from support.hosting import ask, notices

ABOUT = {"description": "Works.", "model": "a/b"}
EVERY = {event: ["note"] for event in HOOK_EVENTS}


def calls(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def hooked(*replies, on=EVERY, actions=(), limits=(), **fields):
    """An agent, and the events that its `note` action was given."""
    fired, model = [], ScriptedModel(replies)

    async def echo(words: list[str]):
        return words

    async def hang():
        await asyncio.Future()

    built = build_agent(
        define_agent(id="aide", **ABOUT, tools=["echo", "hang"], on=on, **fields),
        resolve_model=lambda ref: model,
        resolve_tool=lambda ref: {"echo": echo, "hang": hang}[ref.id],
        resolve_action=lambda ref: {"note": fired.append, **dict(actions)}[ref.id],
        limits=Limits(**dict(limits)),
    )
    return built.agent, fired


def names(fired):
    return " ".join(one["event"] for one in fired)


async def cancel_at_hang(stream):
    events = []
    async for event in stream:
        events.append(event)
        if event.kind == "tool-call" and event.tool_name == "hang":
            await stream.cancel()
    return events


async def test_each_event_fires_in_order_with_its_details():
    agent, fired = hooked(calls("echo", words=["a"]), calls("echo"), "Done.", "Again.")
    await agent.generate("one", "t")
    assert names(fired) == "conversation-start turn-start tool-call tool-result tool-call tool-error turn-end"
    about = {"agent": "aide", "sessionId": "aide:t", "toolCallId": "c00000001", "toolName": "echo", "inputs": {}}
    assert fired[3] == {"event": "tool-result", **about, "arguments": {"words": ["a"]}, "result": '["a"]'}
    await agent.generate("two", "t")
    await agent.close()
    assert names(fired[7:]) == "turn-start turn-end conversation-end"


async def test_a_call_with_no_thread_is_a_whole_conversation():
    agent, fired = hooked("One.", "Two.")
    await agent.generate("go")
    async for _ in agent.stream("go"):
        pass
    assert names(fired) == " ".join(["conversation-start turn-start turn-end conversation-end"] * 2)


async def test_a_failed_turn_fires_its_error_and_its_end():
    agent, fired = hooked()
    with pytest.raises(MdagentError):
        await agent.generate("go", "t")
    assert (names(fired[2:]), fired[3]["reason"]) == ("turn-error turn-end", "error")
    assert "has no reply" in fired[2]["error"]


async def test_a_hook_that_fails_hangs_or_changes_its_event_harms_nothing():
    async def hang(event):
        await asyncio.Future()

    actions = {"meddle": lambda event: event["arguments"]["words"].clear(), "fail": lambda event: 1 / 0, "hang": hang}
    on = {"tool-call": list(actions), "tool-result": [{"action": "note", "inputs": {"to": ["x"]}}]}
    agent, fired = hooked(calls("echo", words=["a"]), "Done.", on=on, actions=actions, limits={"hook_seconds": 0.3})
    reply = await agent.generate("go")
    assert (reply.text, fired[0]["result"], fired[0]["inputs"]) == ("Done.", '["a"]', {"to": ["x"]})
    assert reply.notices == (
        "The tool-call hook 'fail' failed. ZeroDivisionError: division by zero",
        "The tool-call hook 'hang' failed. It did not finish within 0.3 s.",
    )


async def test_after_a_cancel_one_failing_hook_does_not_stop_the_next():
    agent, fired = hooked(calls("hang"), on={"turn-end": ["fail", "note"]}, actions={"fail": lambda event: 1 / 0})
    events = await cancel_at_hang(agent.stream("go"))
    assert [one["reason"] for one in fired] == [events[-1].reason] == ["cancelled"]
    assert "ZeroDivisionError" in notices(events)


async def test_a_cancelled_delegate_still_ends_its_conversation():
    fired = []

    async def note(event):
        fired.append(event)

    helper = {"inline": {"id": "helper", **ABOUT, "tools": ["hang"], "on": EVERY}}
    replies = calls("delegate", agent="helper", task="x"), calls("hang")
    agent, _ = hooked(*replies, on={}, actions={"note": note}, delegates_to=[helper])
    await cancel_at_hang(agent.stream("go"))
    assert names(fired) == "conversation-start turn-start tool-call turn-end conversation-end"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({}, ""),
        ({"mode": "plan"}, "hook '@acme/actions/record' failed"),
        ({"mode": "ask"}, "nobody can be asked"),
        ({"env": {"MDAGENT_NO_EXEC": "1"}}, "is not available, so it never runs"),
    ],
)
async def test_a_command_gets_the_event_on_stdin_under_the_rules_of_any_command(host, options, told):
    agent = host.agent(on={"per-turn": ["@acme/actions/record"]})
    events = await ask(host, agent=agent, config={"actions": {"record": {"run": "cat > event.json"}}}, **options)
    written = host.project / "event.json"
    assert (events[-1].reason, told in notices(events), written.exists()) == ("completed", True, not told)
    assert told or json.loads(written.read_text())["event"] == "turn-end"
