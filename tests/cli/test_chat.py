"""The chat, on a pseudo-terminal and in a pipe."""

import re
import signal
import termios

import pytest

from support.model_server import Say, call
from support.terminal import CTRL_C, PROMPT, UP, Terminal
from support.user import MODEL, PROGRAM


@pytest.fixture(autouse=True)
def model(user):
    user.env["MDAGENT_MODEL"] = MODEL


def test_a_turn_shows_its_tools_diffs_and_cost_and_can_be_undone(user):
    path = user.write("a.py", "x = 1\n")
    edit = call("edit_file", path="a.py", old_string="1", new_string="2")
    user.server.script[:] = [edit, Say("It is **fixed**.\x1b]0;title\x07")]
    with Terminal(user, NO_COLOR="1") as chat:
        chat.say("/mode ask")
        chat.say("fix it")
        chat.say("a")
        chat.expect(" out · ")
        assert path.read_text() == "x = 2\n"
        chat.say("/undo")
        chat.say("/hlep")
        chat.leave()
    assert path.read_text() == "x = 1\n"
    shown = [
        "1 - x = 1",
        "1 + x = 2",
        "Always would allow: edit",
        "✓ edit_file: a.py",
        "It is fixed.\\x1b]0;title\\x07",
    ]
    assert [one for one in [*shown, "Did you mean 'help'", "mdagent --resume "] if one not in chat.text] == []
    assert not re.search(r"\x1b\]|\x1b\[(\d+;)*(3\d|9\d)(;\d+)*m", chat.raw)
    assert len(user.server.requests) == 2


def test_lines_can_be_added_or_pasted_and_keys_typed_during_a_cancelled_turn_wait(user):
    user.server.script[:] = [Say("working", then="hang")]
    with Terminal(user) as chat:
        modes = termios.tcgetattr(chat.device)
        chat.say("one\ntwo\x1b\rthree \x1b[200~four\rfive\x1b[201~")
        chat.expect("working")
        chat.process.send_signal(signal.SIGINT)
        chat.expect("Cancelled.")
        chat.expect(PROMPT)
        chat.type("dropped" + CTRL_C)
        user.server.script[:] = [Say(["slow", "ly"], pause=0.2)]
        chat.say("next")
        chat.expect("slow")
        chat.type("/exit\r")
        assert chat.exit_code() == 0
        assert termios.tcgetattr(chat.device) == modes
    assert user.server.requests[0].user[-1].endswith("one\ntwo\nthree four\nfive")
    assert user.server.last.user[-1] == "next"


def test_a_resumed_chat_shows_its_past_and_recalls_its_prompts(user):
    user.server.script[:] = [Say("An earlier answer")]
    user.mdagent("run", "PAST-PROMPT")
    with Terminal(user, "--continue") as chat:
        chat.expect("An earlier answer")
        chat.say("/effort low")
        chat.expect(PROMPT)
        chat.expect("PAST-PROMPT", pressing=UP)
        chat.process.terminate()
        assert chat.exit_code() == 0


def test_a_missing_key_is_told_at_once_and_no_prompt_is_stored_until_a_model_can_answer(user):
    del user.env["ANTHROPIC_API_KEY"]
    with Terminal(user, "--model", "anthropic/claude-opus-4-8") as chat:
        chat.expect("ANTHROPIC_API_KEY")
        chat.say("too early")
        chat.expect("ANTHROPIC_API_KEY")
        chat.say("/model nowhere/x")
        chat.say(f"/model {MODEL}")
        chat.say("now")
        chat.leave()
    assert "too early" not in user.server.last.text


def test_a_pipe_gets_one_turn_a_line_in_plain_text_until_one_fails(user):
    user.server.script[:] = [Say("**one**"), Say(status=400, error="refused")]
    done = user.run("bash", "-c", r"printf 'caf\xe9\n\n/mode plan\nsecond\nthird\n' | $0", PROGRAM)
    assert (done.returncode, done.stdout) == (1, "**one**\nmode: plan\n")
    assert user.server.requests[0].user[-1].endswith("caf\ufffd")
    assert len(user.server.requests) == 2
