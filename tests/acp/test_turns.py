"""Prompts, what the user sees of them, and every way to stop one."""

import base64

import pytest

from support.editor import attachment, image, link, prompt_request, refused, running, until
from support.model_server import MODELS, Say, call

pytestmark = pytest.mark.asyncio(loop_scope="module")
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(100)).decode()


async def asking(editor):
    session = await editor.new()
    await editor.acp.set_session_mode(session_id=session, mode_id="ask")
    return session


@pytest.mark.parametrize("model_id", MODELS)
async def test_a_bug_is_fixed_on_every_wire(editor, model, folder, model_id):
    source = folder / "area.sh"
    source.write_text("echo $(($1 + $2))\n")
    check = call("run_command", command="test $(sh area.sh 3 4) = 12 && echo passed || echo wrong")
    edit = call("edit_file", path="area.sh", old_string="+", new_string="*")
    model.script = [check, call("read_file", path="area.sh"), edit, check, Say(["Fix", "ed."], thinking="It adds.")]
    session = await editor.new()
    await editor.acp.set_config_option(session_id=session, config_id="model", value=model_id)

    assert await editor.prompt(session, "Fix the area") == "end_turn"

    assert source.read_text() == "echo $(($1 * $2))\n"
    assert model.last.wire == model_id.split("/")[0]
    assert "wrong" in model.last.results[0] and "passed" in model.last.results[3]
    assert [one["status"] for one in editor.updates("tool_call")] == ["in_progress"] * 4
    assert [one["status"] for one in editor.calls] == ["completed"] * 4
    assert [one["rawOutput"] for one in editor.calls] == model.last.results
    diff = {"type": "diff", "path": str(source), "oldText": "echo $(($1 + $2))\n", "newText": source.read_text()}
    assert (editor.calls[2]["content"], editor.calls[2]["locations"]) == ([diff], [{"path": str(source), "line": 1}])
    assert "".join(one["content"]["text"] for one in editor.updates("agent_thought_chunk")) == "It adds."
    assert editor.text == "Fixed."
    assert [one["title"] for one in editor.updates("session_info_update")] == ["Fix the area"]
    assert editor.updates("usage_update")[-1]["used"] > 0


@pytest.mark.parametrize("status", [400, 401])
async def test_a_providers_failure_is_an_error_in_its_own_words(editor, model, status):
    model.script = [Say(status=status, error="The kettle is on.")]
    session = await editor.new()
    assert "The kettle is on." in str(await refused(editor.prompt(session)))
    assert await editor.prompt(session) == "end_turn"


async def test_a_missing_key_asks_for_authentication_and_names_its_variable(editor):
    session = await editor.new()
    await editor.acp.set_config_option(session_id=session, config_id="model", value="groq/any")
    error = await refused(editor.prompt(session))
    assert error.code == -32000 and "GROQ_API_KEY" in str(error)


async def test_a_cut_reply_says_so_in_the_form_that_the_client_has(editor, model):
    model.script = [Say("Half", truncated=True)] * 2
    session = await editor.new()
    assert await editor.prompt(session) == "max_tokens"
    assert editor.text.startswith("Half\n\n> The reply was cut off")
    await editor.greet(session={"notices": {}})
    editor.received.clear()
    await editor.prompt(session)
    assert editor.text == "Half" and "cut off" in editor.updates("notice")[0]["title"]


async def test_a_cancel_right_behind_its_prompt_stops_it(editor):
    session = await editor.new()
    editor.write(prompt_request("a", session), {"method": "session/cancel", "params": {"sessionId": session}})
    assert (await editor.response("a"))["result"] == {"stopReason": "cancelled"}
    await editor.acp.cancel(session_id=session)  # one that comes too late is not kept for the next turn
    assert await editor.prompt(session) == "end_turn"


@pytest.mark.parametrize("method", ["session/cancel", "$/cancel_request"])
async def test_a_cancelled_turn_is_settled_before_the_next_one_shows(editor, model, method):
    model.script = [call("run_command", command="echo ear''ly; sleep 61.25"), Say("Next.")]
    session = await editor.new()
    editor.write(prompt_request("first", session))
    await until(lambda: "early" in str(editor.updates("tool_call_update")))
    editor.write({"method": method, "params": {"sessionId": session, "requestId": "first"}})
    if method != "session/cancel":
        await editor.response("first")
    editor.write(prompt_request("second", session))

    assert (await editor.response("second"))["result"] == {"stopReason": "end_turn"}
    response = await editor.response("first")
    assert response["result"] == {"stopReason": "cancelled"}
    before = str(editor.received[: editor.received.index(response)])
    assert "'failed'" in before and "Next." not in before
    assert "early" in model.last.results[0] and not running("sleep 61.25")


async def test_a_cancel_ends_the_wait_for_a_retry(editor, model):
    model.script = [Say(status=429, error="Slow down.", retry_after=200)]
    turn = editor.begin(session := await editor.new())
    await until(lambda: "Trying again" in editor.text)
    await editor.acp.cancel(session_id=session)
    assert await turn == "cancelled"


async def test_a_prompt_during_a_turn_is_refused_and_the_turn_goes_on(editor, model):
    model.script = [Say("Working", then="hang")]
    turn = editor.begin(session := await editor.new())
    await until(lambda: editor.text)
    assert (await refused(editor.prompt(session))).data == {"code": "session_busy"}
    assert await editor.prompt(await editor.new()) == "end_turn" and not turn.done()
    await editor.acp.cancel(session_id=session)
    assert await turn == "cancelled"


async def test_a_question_follows_its_pending_call_and_always_is_remembered(editor, model, folder):
    model.script = [call("write_file", path=name, content="new\n") for name in "ab"]
    editor.answer = "allow_always"
    await editor.prompt(await asking(editor))
    (question,) = editor.sent("session/request_permission")
    first = editor.updates("tool_call")[0]
    assert (first["status"], first["toolCallId"]) == ("pending", question["toolCall"]["toolCallId"])
    assert question["toolCall"]["content"][0]["newText"] == "new\n"
    assert (folder / "b").read_text() == "new\n"


@pytest.mark.parametrize("answer", ["reject_once", "not-on-offer"])
async def test_any_answer_but_yes_is_no(editor, model, folder, answer):
    model.script, editor.answer = [call("write_file", path="a", content="a")], answer
    assert await editor.prompt(await asking(editor)) == "end_turn"
    assert "Denied" in model.last.results[0] and not (folder / "a").exists()


async def test_a_cancelled_question_ends_the_turn_and_is_not_told_as_a_denial(editor, model, folder):
    model.script, editor.answer = [call("write_file", path="a", content="a")], "cancelled"
    session = await asking(editor)
    assert await editor.prompt(session) == "cancelled"
    assert len(model.requests) == 1 and editor.calls[0]["status"] == "failed"
    await editor.prompt(session)
    assert "Denied" not in model.last.results[0] and not (folder / "a").exists()


@pytest.mark.parametrize("error", [None, "not an object"])
async def test_an_open_question_is_ended_by_a_cancel_or_by_the_clients_error(editor, model, folder, error):
    model.script, editor.answer = [call("write_file", path="a", content="a")], None
    turn = editor.begin(session := await asking(editor))
    (question,) = await until(lambda: [m for m in editor.received if m.get("method") == "session/request_permission"])
    cancel = {"method": "session/cancel", "params": {"sessionId": session}}
    editor.write({"id": question["id"], "error": error} if error else cancel)
    assert await turn == ("end_turn" if error else "cancelled")
    assert editor.calls[0]["status"] == "failed" and not (folder / "a").exists()


async def test_reads_and_edits_go_through_the_editors_buffers(editor, model, folder):
    (path := folder / "a.txt").write_text("saved\n")
    editor.buffers[str(path)] = "typed\n"
    model.script = [call("read_file", path="a.txt"), call("edit_file", path="a.txt", old_string="ty", new_string="wi")]
    await editor.greet(fs={"readTextFile": True, "writeTextFile": True})
    await editor.prompt(await editor.new())
    assert (editor.buffers[str(path)], path.read_text()) == ("wiped\n", "saved\n")


@pytest.mark.parametrize(
    ("start", "lines"), [("file://", "#L2:3"), ("file:", "#L2-L3"), ("file://localhost", "?symbol=x#L2-3")]
)
async def test_a_link_gives_the_model_its_path_and_lines(editor, model, folder, start, lines):
    (folder / "a b.py").write_text("auk\nbittern\ncurlew\ndunlin\n")
    await editor.prompt(await editor.new(), link(f"{start}{folder}/a%20b.py{lines}"))
    said = "\n".join(model.last.user)
    assert f"@{folder}/a b.py#L2-L3" in said
    assert [word for word in ("auk\n", "bittern", "curlew", "dunlin") if word in said] == ["bittern", "curlew"]


async def test_a_link_opens_nothing_that_the_tools_could_not(editor, model, folder):
    (outside := folder.parent / "outside.txt").write_text("kept from the model")
    (folder / ".env").write_text("kept from the model")
    editor.answer = "reject_once"
    links = [link(path.as_uri()) for path in (outside, folder / ".env")]
    assert await editor.prompt(await editor.new(), *links) == "end_turn"
    assert "kept from" not in model.last.text and len(editor.sent("session/request_permission")) == 1


async def test_attachments_and_images_arrive_whole(editor, model):
    text, wrapped = "filler\n" * 20_000 + "the end", f"{PNG[:76]}\n{PNG[76:]}"
    attached = attachment("file:///big.txt#L10-L20", text)
    await editor.prompt(await editor.new(), attached, image(wrapped, "image/jpeg"))
    assert f"@/big.txt#L10-L20\n<attachment>\n{text}\n</attachment>" in model.last.text
    assert f"data:image/png;base64,{PNG}" in model.last.raw.decode()


@pytest.mark.parametrize("data", [PNG[:41], "<svg/>", "é", base64.b64encode(b"RIFF....WAVEfmt ").decode()])
async def test_an_image_that_no_provider_takes_is_left_out_by_name(editor, model, data):
    assert await editor.prompt(await editor.new(), "See", image(data, "image/png")) == "end_turn"
    assert "An image was left out" in editor.text and not model.last.of("image")


async def test_a_blob_is_attached_if_it_is_text(editor, model):
    def blob(content):
        return {"type": "resource", "resource": {"uri": "file:///a", "blob": base64.b64encode(content).decode()}}

    session = await editor.new()
    await editor.prompt(session, blob("café".encode()))
    assert "@/a\n<attachment>\ncafé\n</attachment>" in model.last.text
    for content in (b"%PDF\xff", b"a\0b"):
        await refused(editor.prompt(session, blob(content)))
