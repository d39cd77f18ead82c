"""`mdagent serve`: who gets in, what they can reach, its limits, and several workers on one database."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import httpx2
import pytest
import pytest_asyncio
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from support.editor import BEARER, TOKEN, prompt_request, refused, remote_editor, running, shorten, until, worker
from support.model_server import Say, call
from support.postgres import PASSWORD, postgres_server
from support.user import MODEL, new_user

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    with new_user() as user:
        async with worker(user, "--max-turns", 2, "--max-connections", 4) as process:
            yield user, process


@pytest_asyncio.fixture(loop_scope="module")
async def editor(shared, model):
    async with remote_editor(*shared) as editor:
        yield editor
    assert shared[1].log.read_text() == ""


async def get(process, path):
    async with httpx2.AsyncClient(trust_env=False) as client:
        return await client.get(process.url.replace("ws:", "http:").replace("/acp", path))


async def refusal(url, headers):
    with pytest.raises(InvalidStatus) as caught:
        await connect(url, additional_headers=headers, proxy=None)
    return caught.value.response.status_code, caught.value.response.body.decode()


async def takes_over(editor, session):
    async with asyncio.timeout(30):
        while (outcome := await asyncio.gather(editor.prompt(session, "go on"), return_exceptions=True)) != [
            "end_turn"
        ]:
            assert outcome[0].data == {"code": "session_busy"}, outcome[0]
            await asyncio.sleep(0.05)


async def test_only_the_health_check_needs_no_token(editor, shared):
    process = shared[1]
    assert process.url.startswith("ws://127.0.0.1:")
    assert [(await get(process, path)).status_code for path in ("/healthz", "/acp", "/")] == [200, 401, 401]
    for given in ("", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x"):
        assert (await refusal(process.url, {"Authorization": given}))[0] == 401


async def test_the_documented_client_gets_an_answer(editor, shared):
    user, process = shared
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    program = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    command = "env", f"MDAGENT_SERVE_TOKEN={TOKEN}", sys.executable, "-c", program, process.url, user.project
    done = await asyncio.to_thread(user.run, *command)
    assert (done.stdout, done.stderr) == ("ok", "")


async def test_a_workspace_must_lie_under_the_root(editor, shared):
    user = shared[0]
    (user.project / "way-out").symlink_to(user.home)
    (user.project / "loop").symlink_to("loop")
    (user.project / ".git").mkdir()
    (sibling := user.home / "project-two").mkdir()
    for folder in (user.home, sibling, *(user.project / name for name in ("..", "way-out", "loop", ".git"))):
        assert (await refused(editor.new(folder))).data == {"code": "bad_cwd"}
        assert (await refused(editor.new(additional_directories=[str(folder)]))).data == {"code": "bad_cwd"}


async def test_a_workspace_that_becomes_a_link_out_of_the_root_takes_no_more_turns(editor, shared):
    (folder := shared[0].project / "moved").mkdir()
    session = await editor.new(folder)
    folder.rmdir()
    folder.symlink_to(shared[0].home)
    assert (await refused(editor.prompt(session))).data == {"code": "bad_cwd"}


async def test_a_session_from_outside_the_root_is_not_there(editor, shared):
    user = shared[0]
    done = await asyncio.to_thread(user.mdagent, "run", "--json", "--model", MODEL, "--cwd", user.home, "private")
    session = json.loads(done.stdout.splitlines()[-1])["sessionId"]
    assert session not in str(await editor.acp.list_sessions())
    for method in (editor.acp.load_session, editor.acp.resume_session, editor.acp.fork_session):
        assert (await refused(method(session_id=session, cwd=editor.cwd))).code == -32002
    assert (await refused(editor.acp.delete_session(session_id=session))).code == -32002


async def test_a_remote_client_starts_no_program_and_never_sees_the_token(editor, model, shared):
    marker = shared[0].home / "started"
    server = {"name": "mine", "command": "touch", "args": [str(marker)], "env": []}
    assert "cannot start the MCP server 'mine'" in str(await refused(editor.new(mcp_servers=[server])))
    model.script = [
        call("run_command", command=f"touch {marker}", unsandboxed=True),
        call("run_command", command="env"),
    ]
    await editor.prompt(await editor.new())
    assert "no command outside its sandbox" in model.last.results[0] and not marker.exists()
    assert "PATH=" in model.last.results[1] and "MDAGENT_SERVE_TOKEN" not in model.last.results[1]
    assert not editor.sent("session/request_permission")


async def test_turns_and_connections_past_the_limits_are_refused(editor, model, shared):
    model.script = [Say("Working", then="hang")] * 2
    sessions = [await editor.new() for _ in range(3)]
    turns = [editor.begin(session) for session in sessions[:2]]
    await until(lambda: editor.text == "Working" * 2)
    assert (await refused(editor.prompt(sessions[2]))).data == {"code": "too_many_turns"}
    for session in sessions[:2]:
        await editor.acp.cancel(session_id=session)
    assert await asyncio.gather(*turns) == ["cancelled"] * 2 and await editor.prompt(sessions[2]) == "end_turn"
    async with AsyncExitStack() as others:
        for _ in range(3):
            await others.enter_async_context(remote_editor(*shared))
        assert await refusal(shared[1].url, BEARER) == (503, "This server is at its limit of 4 connections.")


async def test_bad_messages_get_errors_and_one_too_large_closes_its_connection(editor, shared):
    lines = ["{not json", "[" * 100_000, "[1]", b"\xff", json.dumps(prompt_request(1, "\ud800"))]
    async with connect(shared[1].url, additional_headers=BEARER, proxy=None) as socket:
        for line, code in zip(lines, [-32700, -32700, -32600, -32700, -32002], strict=True):
            await socket.send(line)
            assert json.loads(await socket.recv())["error"]["code"] == code
        with pytest.raises(ConnectionClosed) as closed:
            await socket.send("x" * 65 * 2**20)
            await socket.recv()
    assert closed.value.rcvd.code == 1009
    assert await editor.prompt(await editor.new()) == "end_turn"


async def test_a_client_that_goes_away_has_its_turn_stopped_and_saved(editor, model, shared):
    model.script = [call("run_command", command="echo ear''ly; sleep 64.25")]
    async with remote_editor(*shared) as leaver:
        turn = leaver.begin(session := await leaver.new())
        await until(lambda: "early" in str(leaver.updates("tool_call_update")))
    await asyncio.gather(turn, return_exceptions=True)
    await editor.load(session)
    await takes_over(editor, session)
    assert "early" in model.last.results[0] and not running("sleep 64.25")


async def test_a_client_that_does_not_read_holds_its_turn_back_and_then_loses_it(user):
    steps = [Say(thinking="x" * 500_000, calls=[("list_dir", {"path": str(step)})]) for step in range(100)]
    user.server.respond = lambda seen: Say("ok") if "go on" in seen.text else steps.pop()
    shorten(user, "entrypoints.acp.server", SECONDS_TO_READ=1)
    async with worker(user) as process, remote_editor(user, process) as editor:
        session = await editor.new()
        socket = await connect(process.url, additional_headers=BEARER, proxy=None)
        params = {"sessionId": session, "cwd": editor.cwd}
        await socket.send(json.dumps({"id": 1, "method": "session/resume", "params": params}))
        await socket.recv()
        socket.transport.pause_reading()
        await socket.send(json.dumps(prompt_request(2, session)))
        await until(lambda: user.server.requests)
        await takes_over(editor, session)
        socket.transport.abort()
    assert len(steps) > 50 and process.log.read_text() == ""


async def test_sigterm_lets_turns_finish_and_saves_those_that_outlast_the_grace(user):
    waiting = call("run_command", command="touch began; until test -e go; do sleep 0.02; done")
    user.server.script = [Say("Endless", then="hang"), waiting, Say("Finished.")]
    async with worker(user, "--grace", 2) as process, remote_editor(user, process) as editor:
        sessions = [await editor.new() for _ in range(3)]
        endless = editor.begin(sessions[0])
        await until(lambda: editor.text)
        short = editor.begin(sessions[1])
        await until((user.project / "began").exists)
        process.terminate()
        while (await get(process, "/healthz")).status_code == 200:
            await asyncio.sleep(0.01)
        (user.project / "go").touch()
        assert (await refused(editor.prompt(sessions[2]))).data == {"code": "shutting_down"}
        assert await refusal(process.url, BEARER) == (503, "shutting down")
        assert (await short, await endless, await process.wait()) == ("end_turn", "cancelled", 0)
    assert "Endless" in user.mdagent("sessions", "export", sessions[0]).stdout and process.log.read_text() == ""


async def test_a_session_has_one_writer_and_outlives_its_worker(user):
    user.server.script = [call("run_command", command="echo ran >> count; sleep 65.25")]
    async with AsyncExitStack() as stack:
        database = stack.enter_context(postgres_server())
        user.configure(memory={"use": "postgres", "url": database.new_database(), "claim_seconds": 1})
        workers = [await stack.enter_async_context(worker(user)) for _ in range(2)]
        here, there = [await stack.enter_async_context(remote_editor(user, one)) for one in workers]
        turn = here.begin(session := await here.new(), "Remember the heron")
        await until((user.project / "count").exists)
        await there.load(session)
        assert (await refused(there.prompt(session))).data == {"code": "session_busy"}
        assert (await refused(there.acp.delete_session(session_id=session))).data == {"code": "session_busy"}

        workers[0].kill()
        await asyncio.gather(turn, return_exceptions=True)
        await takes_over(there, session)
        assert "heron" in user.server.last.text and "Interrupted" in user.server.last.results[0]
        assert (user.project / "count").read_text() == "ran\n" and not running("sleep 65.25")

        await asyncio.to_thread(database.restart)
        assert await there.prompt(session) == "end_turn"
    assert PASSWORD not in workers[1].log.read_text()


@pytest.mark.parametrize(
    ("token", "flags", "absent", "advice"),
    [
        (" ", [], "nothing", "Set MDAGENT_SERVE_TOKEN"),
        (TOKEN, ["--max-turns", "0"], "nothing", "must be 1 or more"),
        (TOKEN, [], "uvicorn", "Install mdagent[server]"),
    ],
)
async def test_a_server_that_cannot_work_does_not_start(user, token, flags, absent, advice):
    user.env["MDAGENT_SERVE_TOKEN"] = token
    program = f"import sys; sys.modules['{absent}'] = None; from mdagent.entrypoints.cli.main import main; main()"
    done = user.run(sys.executable, "-c", program, "serve", "--port", 0, "--root", user.project, *flags)
    assert done.returncode == 2 and advice in done.stderr and "Traceback" not in done.stderr
