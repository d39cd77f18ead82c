"""Each bad message gets its error, and the agent goes on."""

import json

import pytest

from support.editor import prompt_request, refused, until
from support.model_server import Say, call

pytestmark = pytest.mark.asyncio(loop_scope="module")
MB = 2**20


@pytest.mark.parametrize(
    ("line", "request_id", "code"),
    [
        (b"{not json", None, -32700),
        (b"\xff\xfe\xfd", None, -32700),
        pytest.param(b"[" * 100_000, None, -32700, id="deep"),
        (b"42", None, -32600),
        (b'[{"id": "x", "method": "initialize"}]', None, -32600),
        (b'{"id": "x"}', "x", -32600),
        (b'{"id": "x", "method": []}', "x", -32600),
        (b'{"id": "x", "method": null}', "x", -32600),
        (b'{"id": "x", "method": "no/such"}', "x", -32601),
        (b'{"id": "x", "method": "session/new", "params": []}', "x", -32602),
        (b'{"id": "x", "method": "session/new", "params": {"cwd": "relative"}}', "x", -32602),
        (b'{"id": "x", "method": "session/new", "params": {"cwd": "/no/such/folder"}}', "x", -32602),
        (b'{"id": "x", "method": "session/new", "params": {"cwd": "/a\\u0000"}}', "x", -32602),
        (b'{"id": "x", "method": "session/list", "params": {"cwd": "/a\\ud800"}}', "x", -32602),
        (b'{"id": "x", "method": "session/load", "params": {"cwd": "/", "sessionId": "\\u0000\\ud800"}}', "x", -32002),
        (b'{"id": "x", "method": "session/prompt", "params": {"sessionId": "absent", "prompt": []}}', "x", -32002),
    ],
)
async def test_a_bad_line_gets_its_error(editor, line, request_id, code):
    editor.write(b"", line)
    assert (await editor.response(request_id))["error"]["code"] == code


async def test_metadata_never_stands_in_for_a_parameter(editor, model):
    opened = await editor.request("session/new", cwd=editor.cwd, _meta={"cwd": "/no/such/folder", "flags": 1})
    await editor.prompt(opened["result"]["sessionId"])
    assert f"Workspace: {editor.cwd}" in model.last.system


async def test_a_prompt_with_nothing_that_can_be_sent_is_refused(editor, model):
    session = await editor.new()
    assert "empty" in str(await refused(editor.prompt(session, " \n")))
    assert "audio" in str(
        await refused(editor.prompt(session, {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}))
    )
    assert not model.requests


async def test_half_of_a_surrogate_pair_is_replaced_both_ways(editor, model):
    model.script = [Say("out \ud83d!")]
    editor.write(prompt_request("x", await editor.new(), "in \ud83d"))
    assert (await editor.response("x"))["result"] == {"stopReason": "end_turn"}
    assert "in \ufffd" in model.last.text and editor.text == "out \ufffd!"


async def test_a_number_that_json_cannot_carry_never_reaches_the_client(editor, model):
    model.script = [Say(calls=[("read_file", '{"path": "a", "limit": 1e999, "offset": NaN}')])]
    await editor.prompt(await editor.new())
    assert json.dumps(editor.received, allow_nan=False) and editor.calls[0]["status"] == "failed"


@pytest.mark.parametrize(("size", "id_last"), [(33, False), (100, False), (65, True)])
async def test_a_prompt_over_the_limit_is_refused_and_not_stored(editor, model, size, id_last):
    request = prompt_request("big", session := await editor.new(), "x" * size * MB)
    editor.write(dict(reversed(request.items())) if id_last else request)
    assert (await editor.response("big"))["error"]["data"] == {"code": "prompt_too_large"}
    assert await editor.prompt(session) == "end_turn" and len(model.last.raw) < MB


async def test_a_prompt_under_the_limit_but_over_the_window_does_not_spoil_the_session(editor, model):
    model.window = 400_000
    editor.write(prompt_request("big", session := await editor.new(), "x" * 31 * MB))
    assert (await editor.response("big"))["error"]["data"] == {"code": "context_overflow"}
    assert await editor.prompt(session, "Something smaller") == "end_turn"


async def test_a_buffer_over_the_limit_is_read_from_the_disk(editor, model, folder):
    (folder / "a.txt").write_text("saved\n")
    editor.buffers[str(folder / "a.txt")] = "x" * 65 * MB
    model.script = [call("read_file", path="a.txt")]
    await editor.greet(fs={"readTextFile": True})
    editor.begin(await editor.new())
    await until(lambda: editor.text)
    assert "saved" in model.last.results[0]
