"""One contract, for the in-process arm and for the ACP arm."""

import asyncio
import os
import threading
import time
from pathlib import Path

import pytest

from mdagent import MANIFESTS, MdagentError, create_agent_cli_runtime
from support.hosting import of, said, turn
from support.model_server import KEY, ModelServer, Say, call
from support.user import MODEL


@pytest.fixture(params=["mdagent-inprocess", "mdagent"])
def start(request, host):
    def start(**options):
        runtime = create_agent_cli_runtime(MANIFESTS / request.param / "AGENT-CLI.md")
        return runtime.start(**{"cwd": host.project, "model": MODEL, **options})

    return start


async def code_of(awaitable):
    with pytest.raises(MdagentError) as raised:
        await awaitable
    return raised.value.code


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


async def test_a_turn_gives_its_events_in_order_and_a_failure_spoils_no_later_one(start, host):
    host.write("a.txt", "heron")
    plan = [{"content": "Read", "status": "pending"}]
    long = "é" * 200_000
    host.server.script = [
        call("update_plan", entries=plan),
        call("read_file", path="a.txt"),
        Say("Read."),
        Say(status=400, error="no such model"),
        Say(long),
    ]
    async with await start() as session:
        events, failed, after = [await turn(session) for _ in range(3)]
    kinds = ["tool-call", "plan", "tool-result", "tool-call", "tool-result", "text-delta", "usage_update", "turn-end"]
    assert [event.kind for event in events] == kinds
    about = {"sessionId": session.session_id, "toolCallId": events[3].tool_call_id}
    assert events[1].entries == plan
    assert events[3].to_wire() == {
        "kind": "tool-call",
        **about,
        "toolName": "read_file",
        "arguments": {"path": "a.txt"},
    }
    assert events[4].to_wire() == {"kind": "tool-result", **about, "result": "1|heron", "isError": False}
    assert (said(events), events[-1].reason) == ("Read.", "completed")
    assert [event.kind for event in failed] == ["error", "turn-end"]
    assert (failed[0].error["code"], failed[1].reason) == ("model_error", "error")
    assert "no such model" in failed[0].error["message"]
    assert said(after) == long


async def test_cancel_and_leaving_the_loop_stop_the_model_and_a_second_send_is_refused(start, host):
    host.server.script = [Say("Half", then="hang"), Say("Half", then="hang"), Say("Whole")]
    async with await start() as session:
        async for event in session.send("go"):
            if event.kind == "text-delta":
                with pytest.raises(MdagentError) as busy:
                    session.send("again")
                await session.cancel()
        assert (event.reason, busy.value.code) == ("cancelled", "session_busy")
        assert await asyncio.to_thread(host.server.hung_up.wait, 10)
        async for _ in session.send("go"):
            break
        assert said(await turn(session)) == "Whole"
        early = session.send("never mind")
        await session.cancel()
        assert [event async for event in early][-1].reason == "cancelled"
    with pytest.raises(MdagentError) as closed:
        session.send("more")
    assert closed.value.code == "session_closed"


async def test_mode_model_and_effort_change_between_turns(start, host):
    host.server.script = [call("write_file", path="a", content="1"), Say("No.")] * 2
    async with await start(mode="plan", effort="high") as session:
        assert of(await turn(session), "tool-result")[0].is_error
        assert not (host.project / "a").exists()
        assert host.server.last.body["reasoning_effort"] == "high"
        assert await code_of(session.configure(mode="turbo")) == "unknown_mode"
        assert await code_of(session.configure(mode="build", model="nobody/x")) == "unknown_model"
        await session.configure(mode="build", model="openai/gpt-4.1", effort="default")
        await turn(session)
    assert (host.project / "a").read_text() == "1"
    assert host.server.last.body["model"] == "gpt-4.1"
    assert "reasoning_effort" not in host.server.last.body


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"mode": "turbo"}, "unknown_mode"),
        ({"colour": "red"}, "unknown_option"),
        ({"model": 5}, "option_type_mismatch"),
        ({"effort": "huge"}, "option_enum_violation"),
        ({"cwd": "nowhere"}, "bad_cwd"),
        ({"env": {"PORT": 80}}, "bad_env"),
        ({"mcp_servers": {"docs": {}}}, "bad_usage"),
        ({"resume_session_id": "no:such"}, "unknown_session"),
    ],
)
async def test_a_bad_start_is_refused_by_code_and_leaves_no_process(start, options, code):
    before = children()
    assert await code_of(start(**options)) == code
    assert children() <= before


async def test_a_session_resumes_from_its_start_and_keeps_its_workspace_and_model(start, host):
    host.write("a.txt", "heron")
    async with await start(effort="high") as first:
        pass
    async with await start(resume_session_id=first.session_id, model=None) as second:
        await turn(second, "one")
    assert host.server.last.body["reasoning_effort"] == "high"
    host.server.script = [call("read_file", path="a.txt")]
    async with await start(resume_session_id=first.session_id, cwd=None, model=None, effort="default") as third:
        assert said(await turn(third, "two")) == "ok"
    last = host.server.last
    assert (last.body["model"], last.results, last.assistant) == ("gpt-5", ["1|heron"], ["ok"])
    assert "reasoning_effort" not in last.body


async def test_a_host_that_opted_in_answers_questions(start, host):
    host.server.script = [call("write_file", path=name, content="1") for name in "abc"]
    answers = ["reject_once", "allow_once"]
    async with await start(mode="ask", interactive=True) as session:
        async for event in session.send("go"):
            if event.kind == "agent-prompt" and answers:
                assert event.tool_name == "write_file"
                assert await code_of(session.respond_permission(event.tool_call_id, "yes")) == "unknown_answer"
                await session.respond_permission(event.tool_call_id, answers.pop(0))
            elif event.kind == "agent-prompt":
                await session.cancel()
    assert event.reason == "cancelled"
    assert [path.name for path in host.project.iterdir()] == ["b"]


async def test_with_nobody_to_ask_the_answer_is_no_and_the_env_can_take_commands_away(start, host):
    host.server.script = [call("write_file", path="a", content="1")]
    async with await start(env={"AGENTPROTO_MASTRACODE_MODE": "ask", "MDAGENT_NO_EXEC": "1"}) as session:
        events = await turn(session)
    assert (of(events, "agent-prompt"), of(events, "tool-result")[0].is_error) == ([], True)
    assert not (host.project / "a").exists()
    assert "run_command" not in host.server.last.tools


async def test_a_url_in_the_env_never_gets_the_key_of_the_process(start, host):
    before = dict(os.environ), os.getcwd()
    with ModelServer() as other:
        url = {"OPENAI_BASE_URL": other.env["OPENAI_BASE_URL"]}
        async with await start(env=url) as session:
            assert of(await turn(session), "error")[0].error["code"] == "missing_key"
        async with await start(env=url | {"OPENAI_API_KEY": "sk-own"}) as session:
            await turn(session)
    assert [seen.headers["authorization"] for seen in other.requests] == ["Bearer sk-own"]
    assert host.server.requests == []
    assert (dict(os.environ), os.getcwd()) == before
    assert os.environ["OPENAI_API_KEY"] == KEY


async def test_close_in_a_turn_leaves_no_task_process_connection_or_thread(start, host):
    def ours():
        # The loop's own executor and child watcher, and the model server, have threads too.
        return {one for one in threading.enumerate() if not one.name.startswith(("asyncio", "Thread-"))}

    tasks, processes, threads = asyncio.all_tasks(), children(), ours()
    host.server.script = [call("run_command", command="touch started; sleep 60")]
    session = await start()
    events = session.send("go")
    while not (host.project / "started").exists():
        await asyncio.sleep(0.01)
    await asyncio.gather(session.close(), session.close())
    assert asyncio.all_tasks() == tasks
    assert children() <= processes
    assert ours() <= threads
    assert [event async for event in events][-1].reason == "cancelled"
    deadline = time.monotonic() + 10
    while host.server.open and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    assert not host.server.open
