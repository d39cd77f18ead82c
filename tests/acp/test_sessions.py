"""Opening, listing, replaying and ending sessions, and their controls."""

import asyncio
import json
import sys

import pytest

from support import mcp_server
from support.editor import attachment, prompt_request, refused, running, until
from support.model_server import Say, call

pytestmark = pytest.mark.asyncio(loop_scope="module")

MANY_TOOLS = """
import json, sys
for message in map(json.loads, sys.stdin):
    tools = [{"name": f"t{number:03}", "inputSchema": {"type": "object"}} for number in range(150)]
    about = {"name": "many", "version": "1"}
    hello = {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}, "serverInfo": about}
    if "id" in message:
        result = hello if message["method"] == "initialize" else {"tools": tools}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


async def working(editor, model):
    model.script = [Say("Working", then="hang")]
    turn = editor.begin(session := await editor.new())
    await until(lambda: editor.text)
    return session, turn


async def test_commands_are_announced_only_after_the_response(editor, model):
    sessions = await asyncio.gather(*(editor.new() for _ in range(10)))
    await until(lambda: len(editor.updates("available_commands_update")) == 10)
    for session in sessions:
        response, update = [message for message in editor.received if session in json.dumps(message)]
        assert response["result"]["sessionId"] == session
        assert [one["name"] for one in update["params"]["update"]["availableCommands"]] == ["compact", "undo", "usage"]
    await editor.prompt(sessions[0], "/usage")
    assert editor.text.startswith("context 0") and not model.requests


async def test_modes_and_options_are_kept_in_step_and_stored(editor):
    session = await editor.new()
    await editor.acp.set_session_mode(session_id=session, mode_id="ask")
    assert editor.updates("config_option_update")[0]["configOptions"][0]["currentValue"] == "ask"
    chosen = {"mode": "plan", "model": "mistral/any-id", "effort": "high"}
    for name, value in chosen.items():
        await editor.acp.set_config_option(session_id=session, config_id=name, value=value)
    assert editor.updates("current_mode_update")[0]["currentModeId"] == "plan"
    for name, value in [("mode", "yolo"), ("model", "nowhere/x"), ("model", "script/x"), ("effort", True), ("x", "y")]:
        error = await refused(editor.acp.set_config_option(session_id=session, config_id=name, value=value))
        assert error.code == -32602
    await editor.acp.close_session(session_id=session)
    loaded = await editor.load(session)
    assert {option.id: option.current_value for option in loaded.config_options} == chosen
    offered = {one.value.split("/")[0] for one in loaded.config_options[1].options}
    assert {"anthropic", "mistral"} <= offered and "groq" not in offered


async def test_a_load_replays_all_that_was_shown_before_it_responds(editor, model, folder):
    (folder / "a.txt").write_text("old\n")
    model.script = [
        call("update_plan", entries=[{"content": "Edit it", "status": "in_progress"}]),
        call("read_file", path="a.txt"),
        call("edit_file", path="a.txt", old_string="old", new_string="new"),
        call("read_file", path="absent"),
        Say("Done.", thinking="Easy."),
    ]
    attached = attachment("file:///my%20notes.md#L1-L2", "one\ntwo")
    await editor.prompt(session := await editor.new(), "Edit", attached)

    def shown():
        calls = [[one[key] for key in ("toolCallId", "title", "kind", "status", "content")] for one in editor.calls]
        thoughts = "".join(one["content"]["text"] for one in editor.updates("agent_thought_chunk"))
        return editor.text, thoughts, calls, editor.updates("plan"), editor.updates("usage_update")[-1]

    live = shown()
    await editor.acp.close_session(session_id=session)
    await editor.load(session)
    del editor.received[next(at for at, one in enumerate(editor.received) if "result" in one) :]
    assert shown() == live
    said = [one["content"] for one in editor.updates("user_message_chunk")]
    assert said == [{"type": "text", "text": "Edit"}, attached]

    editor.received.clear()
    await editor.acp.resume_session(session_id=session, cwd=editor.cwd)
    assert not editor.text and not editor.calls


async def test_prompts_with_no_reply_between_them_are_replayed_apart(editor, model):
    model.script = [Say(status=400, error="No.")]
    await refused(editor.prompt(session := await editor.new(), "one"))
    await editor.prompt(session, "two")
    await editor.load(session)
    assert len({one["messageId"] for one in editor.updates("user_message_chunk")}) == 2


async def test_each_session_works_in_its_own_folders(editor, model, folder):
    for name in ("one", "two", "three"):
        (folder / name).mkdir()
    first = await editor.new(folder / "one")
    second = await editor.new(folder / "two", additional_directories=[str(folder / "three")])
    for session, path in [(first, "a"), (second, "b"), (second, f"{folder}/three/c"), (first, f"{folder}/three/d")]:
        model.script = [call("write_file", path=path, content="x")]
        await editor.prompt(session)
    await editor.load(first, folder / "three")
    model.script = [call("write_file", path="e", content="x")]
    await editor.prompt(first)
    assert {str(path.relative_to(folder)) for path in folder.glob("*/*")} == {"one/a", "two/b", "three/c", "three/e"}
    assert f"Workspace: {folder}/three" in model.last.system


async def test_the_list_comes_in_pages_newest_first(editor):
    for number in range(52):
        await editor.prompt(session := await editor.new(), f"Task {number}")
        await editor.acp.close_session(session_id=session)
    first = await editor.acp.list_sessions(cwd=editor.cwd)
    last = await editor.acp.list_sessions(cwd=editor.cwd, cursor=first.next_cursor)
    assert [one.title for one in first.sessions + last.sessions] == [f"Task {n}" for n in reversed(range(52))]
    assert len(first.sessions) == 50 and last.next_cursor is None
    assert (await refused(editor.acp.list_sessions(cursor="page 2"))).code == -32602


async def test_a_fork_goes_its_own_way_and_a_failed_one_leaves_nothing(editor, model, folder):
    await editor.prompt(session := await editor.new(), "shared")
    await refused(editor.acp.fork_session(session_id=session, cwd=str(folder / "absent")))
    assert await editor.listed() == [session]
    fork = (await editor.acp.fork_session(session_id=session, cwd=editor.cwd)).session_id
    await editor.prompt(fork, "forked")
    assert "shared" in model.last.text
    await editor.prompt(session)
    assert "forked" not in model.last.text


async def test_closing_during_a_turn_answers_the_prompt_first_and_keeps_what_was_said(editor, model):
    session, turn = await working(editor, model)
    await editor.acp.close_session(session_id=session)
    assert {"stopReason": "cancelled"} in [one.get("result") for one in editor.received] and await turn == "cancelled"
    assert (await refused(editor.prompt(session))).code == -32002
    await editor.load(session)
    assert editor.text == "Working"


async def test_deleting_during_a_turn_ends_both(editor, model):
    session, turn = await working(editor, model)
    for _ in range(2):
        await editor.acp.delete_session(session_id=session)
    assert await turn == "cancelled" and await editor.listed() == []
    assert (await refused(editor.load(session))).code == -32002


async def test_a_load_is_refused_during_a_turn_but_not_right_behind_its_cancel(editor, model):
    model.script = [call("run_command", command="echo ear''ly; sleep 60")]
    editor.write(prompt_request("turn", session := await editor.new()))
    await until(lambda: "early" in str(editor.updates("tool_call_update")))
    assert (await refused(editor.load(session))).data == {"code": "session_busy"}
    load = {"id": "load", "method": "session/load", "params": {"sessionId": session, "cwd": editor.cwd}}
    editor.write({"method": "session/cancel", "params": {"sessionId": session}}, load)
    assert "result" in await editor.response("load")
    assert "early" in editor.calls[0]["rawOutput"]


async def test_every_mcp_entry_works_or_is_named(editor, model):
    good = {"name": "good", "command": sys.executable, "args": [mcp_server.__file__, "rough"], "env": {}}
    bad = [
        {"name": "absent", "command": "/no/such/program"},
        {"name": "old", "type": "sse", "url": f"{model.url}/x/sse", "headers": []},
        {"name": "astray", "type": "http", "url": f"{model.url}/x/mcp"},
        {"name": "muddled", "command": "true", "args": "not a list"},
        {"name": "good", "command": "true"},
    ]
    opened = await editor.request("session/new", cwd=editor.cwd, mcpServers=[good, *bad, 7])
    model.script = [call("good__a_b")]
    await editor.prompt(session := opened["result"]["sessionId"])
    assert [one["name"] for one in bad if f"'{one['name']}' was left out" not in editor.text] == []
    assert "its transport is 'sse'" in editor.text and "args: Input should be a valid list" in editor.text
    assert editor.calls[0]["status"] == "completed" and len(editor.sent("session/request_permission")) == 1
    editor.received.clear()
    await editor.prompt(session)
    assert editor.text == "ok"
    await editor.acp.close_session(session_id=session)


async def test_tools_past_what_providers_take_are_left_out_by_name(editor, model, folder):
    server = {"name": "many", "command": sys.executable, "args": ["-c", MANY_TOOLS, editor.cwd]}
    session = (await editor.request("session/new", cwd=editor.cwd, mcpServers=[server]))["result"]["sessionId"]
    for _ in range(2):
        await editor.prompt(session)
    assert len(model.last.tools) == 128 and {"read_file", "run_command", "many__t000"} <= set(model.last.tools)
    assert editor.text.count("at most 128 tools. Left out: many__t120, ") == 1
    await editor.acp.close_session(session_id=session)
    assert not running(editor.cwd)
