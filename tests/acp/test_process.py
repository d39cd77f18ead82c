"""The process itself: what it writes where, and how it ends."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.editor import local_editor, prompt_request, refused, running, shorten, started, until
from support.model_server import KEY, Say, call
from support.user import PROGRAM

TOOLS = """
import os, time

def shout() -> str:
    print("printed", flush=True)
    os.system("echo from a child")
    return "done"

def stick() -> str:
    open(os.path.expanduser("~/stuck"), "w").close()
    time.sleep(600)
"""


def own_tool(user, name):
    (user.home / "own_tools.py").write_text(TOOLS)
    user.env["PYTHONPATH"] = str(user.home)
    user.configure(tools={name: {"use": f"own_tools:{name}"}})
    user.server.script = [call(name)]


async def leave(process, how):
    process.stdin.close() if how == "stdin" else process.send_signal(signal.SIGTERM)
    await until(lambda: process.returncode is not None)
    assert (process.returncode, process.log.read_text()) == (0, "")


async def test_what_a_tool_prints_goes_to_stderr_with_logs_that_hold_no_prompt_or_key(user):
    own_tool(user, "shout")
    user.server.script += [Say(status=400, error=f"Cannot do 'my secret plan' with {KEY}.")]
    async with local_editor(user, env={"MDAGENT_LOG": "debug"}) as editor:
        await refused(editor.prompt(session := await editor.new(), "my secret plan"))
    assert editor.calls[0]["rawOutput"] == "done"
    log = editor.process.log.read_text()
    assert "printed\nfrom a child\n" in log and "secret plan" not in log and KEY not in log
    assert f"DEBUG {session} tool 'shout' completed" in log and f"INFO {session} turn failed: model_error" in log


@pytest.mark.parametrize("how", ["stdin", "signal"])
async def test_leaving_during_a_command_stops_it_and_saves_the_turn(user, how):
    user.server.script = [call("run_command", command=f"echo ear''ly; trap '' TERM; sleep 62.{len(how)}1")]
    async with local_editor(user) as editor:
        turn = editor.begin(session := await editor.new())
        await until(lambda: "early" in str(editor.updates("tool_call_update")))
        await leave(editor.process, how)
        assert await turn == "cancelled" and not running(f"sleep 62.{len(how)}1")
    assert "Its output so far:\nearly" in user.mdagent("sessions", "export", session).stdout


async def test_leaving_while_an_mcp_server_connects_stops_it(user):
    script = f"trap '' TERM; touch began; sleep 63; echo {user.root}"
    async with local_editor(user) as editor:
        params = {"cwd": editor.cwd, "mcpServers": [{"name": "silent", "command": "sh", "args": ["-c", script]}]}
        editor.write({"id": "new", "method": "session/new", "params": params})
        await until((user.project / "began").exists)
        await leave(editor.process, "stdin")
        assert (await editor.response("new"))["error"]["code"] == -32800 and not running(script)


async def test_a_tool_that_is_stuck_does_not_hold_the_process(user):
    own_tool(user, "stick")
    async with local_editor(user) as editor:
        editor.write(prompt_request("turn", await editor.new()))
        await until((user.home / "stuck").exists)
        await leave(editor.process, "signal")


async def test_a_client_that_has_stopped_reading_does_not_hold_the_process(user):
    user.server.script = [Say(["x" * 100_000] * 20, then="hang")]
    async with started(user, "acp") as process:
        new = {"id": 1, "method": "session/new", "params": {"cwd": str(user.project)}}
        process.stdin.write(json.dumps(new).encode() + b"\n")
        session = json.loads(await process.stdout.readline())["result"]["sessionId"]
        process.stdin.write(json.dumps(prompt_request(2, session)).encode() + b"\n")
        await until(lambda: user.server.requests)
        await asyncio.sleep(0.2)
        process.stdin.write(b"a bad line, whose error nobody will read\n")
        await leave(process, "stdin")
    assert "xxxx" in user.mdagent("sessions", "export", session).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_idle_sessions_give_their_memory_back_and_can_go_on(user):
    def megabytes():
        return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{editor.process.pid}/status").read_text())[1]) / 1024

    shorten(user, "domain.conversation", IDLE_SECONDS=1)
    shorten(user, "entrypoints.acp.memory", TRIM_SECONDS=0.1)
    async with local_editor(user) as editor:
        await editor.prompt(first := await editor.new(), "Remember the heron")
        before = megabytes()
        for _ in range(60):
            await editor.prompt(await editor.new(), "x" * 500_000)
        await until(lambda: megabytes() < before + 15)
        await editor.prompt(first)
    assert "heron" in user.server.last.text


def test_stdin_that_is_no_pipe_is_refused(user):
    options = {"env": user.env, "capture_output": True, "text": True, "timeout": 30}
    done = subprocess.run([PROGRAM, "acp"], stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 2 and "must be pipes" in done.stderr
