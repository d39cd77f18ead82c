"""A delegate has its own context, and its parent's rights, limits and cancel."""

import asyncio
from contextlib import nullcontext

import pytest

from mdagent import ScriptedModel, build_agent, define_agent, inprocess_runtime
from support.hosting import ask, notices, of, said
from support.model_server import OUTPUT_TOKENS, Say, call

DELEGATE = call("delegate", agent="helper", task="Look.")


def team(host, lead=(), **helper):
    host.agent("helper", body="You help.", **helper)
    return host.agent("lead", body="You lead.", delegates_to=["helper"], **dict(lead))


async def test_it_sees_only_the_task_and_its_calls_and_usage_show(host):
    host.write("a.txt", "heron")
    host.server.script = [DELEGATE, call("read_file", path="a.txt"), Say("A heron."), Say("Done.")]
    events = await ask(host, "private words", agent=team(host, {"tools": ["list_dir"]}, tools=["read_file"]))
    helper = host.server.requests[2]
    assert helper.system.startswith("You help.") and "private words" not in helper.text
    assert [one.result for one in of(events, "tool-result")] == ["1|heron", "A heron."]
    assert (host.server.last.results, said(events)) == (["A heron."], "Done.")
    assert of(events, "usage_update")[-1].tokens_out == 4 * OUTPUT_TOKENS


async def test_it_has_no_tool_beyond_its_parent(host):
    host.server.script = [DELEGATE]
    agent = team(host, {"tools": ["read_file"]}, tools=["read_file", "write_file", "run_command", "update_plan"])
    events = await ask(host, agent=agent)
    assert host.server.requests[1].tools == ["read_file", "update_plan"]
    assert "'run_command' is withheld" in notices(events)


@pytest.mark.parametrize(("ref", "tools"), [("@other/search", []), ("@own/search", ["search"]), ("alias", ["search"])])
async def test_a_function_must_be_the_very_one_that_its_parent_has(ref, tools):
    def make():
        def search(): ...

        return search

    own = make()
    model = ScriptedModel([{"calls": [{"name": "delegate", "arguments": {"agent": "helper", "task": "x"}}]}, "a", "b"])
    about = {"description": "Works.", "model": "a/b"}
    helper = {"inline": {"id": "helper", **about, "tools": [ref]}}
    with nullcontext() if tools else pytest.warns(UserWarning, match="withheld"):
        built = build_agent(
            define_agent(id="lead", **about, tools=["@own/search"], delegates_to=[helper]),
            resolve_model=lambda ref: model,
            resolve_tool=lambda ref: make() if ref.id == "@other/search" else own,
        )
    await built.agent.generate("go")
    assert [tool.name for tool in model.requests[1].tools] == tools


@pytest.mark.parametrize(("mode", "autonomy", "why"), [("plan", 9, "plan mode"), ("build", 1, "nobody can be asked")])
async def test_the_stricter_of_the_two_modes_holds(host, mode, autonomy, why):
    host.server.script = [DELEGATE, call("write_file", path="a", content="1")]
    agent = team(host, {"tools": ["write_file"]}, tools=["write_file"], autonomy=autonomy)
    assert why in of(await ask(host, agent=agent, mode=mode), "tool-result")[0].result
    assert not (host.project / "a").exists()


async def test_the_policy_of_its_parent_holds_for_its_commands(host):
    policy = {"inline": {"grants": [{"principal": "*", "actions": ["sandbox:execute"]}]}}
    host.server.script = [DELEGATE, call("run_command", command="touch a")]
    events = await ask(host, agent=team(host, {"tools": ["run_command"], "policy": policy}, tools=["run_command"]))
    assert "Exit code 1" in of(events, "tool-result")[0].result
    assert not (host.project / "a").exists()


@pytest.mark.parametrize(("limits", "requests"), [({"max_steps": 3}, 3), ({"max_cost": 1e-9}, 1)])
async def test_its_calls_count_against_the_limits_of_the_turn(host, limits, requests):
    host.server.script = [DELEGATE, *(call("absent", n=n) for n in range(9))]
    events = await ask(host, agent=team(host), config={"limits": limits})
    assert (events[-1].reason, len(host.server.requests)) == ("max_turns", requests)


async def test_its_failure_is_a_result_and_a_model_it_cannot_use_is_told_at_the_start(host):
    host.server.script = [DELEGATE, call("delegate", agent="nobody", task="x")]
    events = await ask(host, agent=team(host, model="opnai/x"))
    assert "a delegate's model cannot be used" in notices(events)
    assert [one.result[:14] for one in of(events, "tool-result")] == ["helper failed:", "There is no ag"]
    assert events[-1].reason == "completed"


async def test_a_cancel_reaches_it(host):
    host.server.script = [DELEGATE, Say("Half", then="hang")]
    async with await inprocess_runtime(agent=team(host)).start(host.project) as session:
        stream = session.send("go")
        while len(host.server.requests) < 2:
            await asyncio.sleep(0.01)
        await session.cancel()
        events = [event async for event in stream]
    assert (of(events, "tool-result")[0].is_error, events[-1].reason) == (True, "cancelled")
    assert await asyncio.to_thread(host.server.hung_up.wait, 10)


async def test_an_agent_that_names_itself_stops_at_three_levels(host):
    def respond(seen):
        return call("delegate", agent="aide", task="x") if seen.tools and not seen.results else Say("end")

    host.server.respond = respond
    assert len(of(await ask(host, agent=host.agent(delegates_to=["aide"])), "tool-call")) == 3
