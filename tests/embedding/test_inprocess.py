"""What only the in-process arm promises."""

import asyncio

import pytest

from mdagent import MdagentError, ScriptedModel, function_tool, inprocess_runtime
from mdagent.adapters.store.memory import InMemoryStore
from support.hosting import ask, of, said, turn
from support.model_server import KEY, Say, call
from support.user import MODEL


async def test_two_hundred_sessions_in_one_loop_stay_apart(host):
    host.server.respond = lambda seen: Say(f"{seen.headers['authorization']} {seen.text.count('I am')}")
    runtime, tasks = inprocess_runtime(), asyncio.all_tasks()
    starts = (runtime.start(host.project, model=MODEL, env={"OPENAI_API_KEY": f"sk-{n}"}) for n in range(200))
    sessions = await asyncio.gather(*starts)
    turns = await asyncio.gather(*(turn(session, f"I am {n}") for n, session in enumerate(sessions)))
    await asyncio.gather(*(session.close() for session in sessions))
    assert [said(events) for events in turns] == [f"Bearer sk-{n} 1" for n in range(200)]
    assert len({session.session_id for session in sessions}) == 200
    assert asyncio.all_tasks() == tasks


async def test_personal_settings_do_not_count_and_the_project_does(host, monkeypatch):
    host.configure(mode="nonsense")
    host.write("AGENTS.md", "Use tabs.")
    for name in ("MODEL", "AGENT_FILE", "MEMORY_DB", "CONFIG"):
        monkeypatch.setenv(f"MDAGENT_{name}", str(host.root / "personal"))
    await ask(host, model=None, env={"HOME": str(host.root / "elsewhere")})
    assert host.server.last.wire == "openrouter"
    assert "Use tabs." in host.server.last.system
    assert [path.parent.name for path in host.root.rglob("memory.db")] == ["mdagent-inprocess"]


async def test_a_session_cannot_lift_the_no_exec_of_its_process(host, monkeypatch):
    monkeypatch.setenv("AGENTPROTO_MASTRA_NO_EXEC", "1")
    await ask(host, env={"AGENTPROTO_MASTRA_NO_EXEC": "0"})
    assert "run_command" not in host.server.last.tools


async def test_the_key_of_the_process_is_masked_where_a_session_has_its_own(host, monkeypatch):
    for name in ("ANTHROPIC", "MISTRAL", "OPENROUTER"):
        monkeypatch.delenv(f"{name}_API_KEY")
    host.write("notes.txt", f"{KEY} and sk-own-7c41d9e0b2")
    host.server.script = [call("read_file", path="notes.txt")]
    events = await ask(host, env={"OPENAI_API_KEY": "sk-own-7c41d9e0b2"})
    assert of(events, "tool-result")[0].result == "1|<secret masked by mdagent> and <secret masked by mdagent>"


async def test_a_host_overrides_the_store_a_provider_and_the_tools(host, mocker):
    def shout(word: str) -> str:
        return word.upper()

    model = ScriptedModel([{"calls": [{"name": "shout", "arguments": {"word": "hi"}}]}, "Done."], id="own/model")
    provider = mocker.Mock(model=mocker.Mock(return_value=model), close=mocker.AsyncMock())
    runtime, store = inprocess_runtime(), InMemoryStore()
    claim = mocker.spy(store, "claim")
    runtime.container.store.override(store)
    runtime.container.tools.override({"shout": function_tool(shout)})
    runtime.container.model_providers.override({"own": lambda models: provider})
    async with await runtime.start(host.project, model="own/model") as session:
        assert of(await turn(session), "tool-result")[0].result == "HI"
    claim.assert_called_with(session.session_id)
    provider.model.assert_called_with("model")
    provider.close.assert_awaited()
    assert not list(host.root.rglob("*.db"))


def test_a_runtime_outlives_an_event_loop(host):
    runtime = inprocess_runtime(config={"memory": {"path": host.root / "own.db"}, "model": MODEL})

    async def talk(prompt, session_id=None):
        async with await runtime.start(host.project, resume_session_id=session_id) as session:
            await turn(session, prompt)
        return session.session_id

    asyncio.run(talk("two", asyncio.run(talk("one"))))
    assert host.server.last.assistant == ["ok"]
    assert (host.root / "own.db").exists()


async def test_one_session_cannot_be_written_by_two_hosts_at_once(host):
    host.server.script = [Say("Half", then="hang")]
    async with await inprocess_runtime().start(host.project, model=MODEL) as first:
        running = first.send("go")
        await anext(running)
        events = await ask(host, resume_session_id=first.session_id)
    assert of(events, "error")[0].error["code"] == "session_busy"


async def test_cancelling_the_task_that_reads_a_turn_cancels_the_turn(host):
    host.server.script = [Say("Half", then="hang")]
    async with await inprocess_runtime().start(host.project, model=MODEL) as session:
        reading = asyncio.create_task(turn(session))
        while not host.server.requests:
            await asyncio.sleep(0.01)
        reading.cancel()
        await asyncio.wait([reading])
        assert said(await turn(session)) == "ok"


async def test_an_unknown_model_or_agent_stops_the_start(host):
    with pytest.raises(MdagentError, match="Did you mean 'openai'"):
        await ask(host, model="opnai/gpt-5")
    host.agent("aide")
    with pytest.raises(MdagentError, match="Did you mean 'aide'"):
        await ask(host, agent="aid")


async def test_a_setting_alone_does_not_change_a_providers_wire(host):
    await ask(host, config={"providers": {"openai": {"stall_seconds": 60}}})
    assert host.server.last.wire == "openai"


async def test_a_change_that_is_refused_changes_nothing(host):
    runtime = inprocess_runtime()
    async with await runtime.start(host.project, model=MODEL, mode="plan") as session:
        async with runtime.container.store().claim(session.session_id):
            with pytest.raises(MdagentError) as refused:
                await session.configure(mode="build")
        host.server.script[:] = [call("write_file", path="a", content="a")]
        await turn(session)
    assert refused.value.code == "session_busy" and not (host.project / "a").exists()
