"""`mdagent run`, as a script and a person use it."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from support.model_server import Say, call
from support.terminal import CTRL_C, Terminal
from support.user import MODEL, PROGRAM

WRITE = call("write_file", path="a.txt", content="new\n")


@pytest.fixture(autouse=True)
def model(user):
    user.env["MDAGENT_MODEL"] = MODEL


def shell(user, script):
    done = user.run("bash", "-c", script, PROGRAM)
    assert "Traceback" not in done.stderr
    return done


def test_stdout_has_only_completed_answers_and_no_control_sequence(user):
    user.server.script[:] = [Say("void", then="drop"), call("list_dir"), Say("Done \x1b]0;title\x07.")]
    done = user.mdagent("run", "look", "around")
    assert (done.returncode, done.stdout) == (0, "Done \\x1b]0;title\\x07.\n")
    assert "• list_dir\n" in done.stderr
    assert user.server.last.user[-1].endswith("look around")


def test_json_is_one_event_a_line_and_a_session_can_be_continued(user):
    user.server.script[:] = [Say("exact \x1b")]
    events = [json.loads(line) for line in user.mdagent("run", "--json", "first").stdout.splitlines()]
    assert [events[0]["text"], events[-1]["kind"], events[-1]["reason"]] == ["exact \x1b", "turn-end", "completed"]
    assert user.mdagent("run", "--continue", "second").returncode == 0
    assert user.server.last.assistant == ["exact \x1b"]


def test_what_is_piped_follows_the_prompt_and_stray_bytes_are_replaced(user):
    done = shell(user, r"""printf 'line \xff\n' | "$0" run $'explain \xe9'""")
    assert (done.returncode, done.stderr.count("not UTF-8")) == (0, 2)
    assert user.server.last.user[-1].endswith("explain \ufffd\n\nline \ufffd\n")


def test_a_stdin_that_stays_open_and_silent_is_not_waited_for(user):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "run", "hi"], env=user.env, cwd=user.project, text=True, **pipes) as process:
        assert process.wait(40) == 0
        assert "Nothing came on stdin" in process.stderr.read()


@pytest.mark.parametrize(
    ("script", "code", "message"),
    [
        ('"$0" run " "', 2, "empty"),
        ('head -c 9 /dev/zero | "$0" run explain', 2, "NUL"),
        ('yes | "$0" run -', 2, "32 MB"),
        ('"$0" run --allow netwrk hi', 2, "Did you mean 'network'"),
        ("\"$0\" run --resume $'\\xff' hi", 2, "no session"),
        ("\"$0\" check $'\\xff'", 2, "not UTF-8"),
        ('"$0" run --continue hi', 2, "no session to continue"),
        ('"$0" run --cwd absent hi', 2, "not a folder"),
        ('"$0" run --config absent.yaml hi', 2, "absent.yaml"),
        ('mkdir gone; cd gone; rmdir ../gone; "$0" run hi', 2, "has been deleted"),
        ('HOME=/dev/null "$0" run hi', 1, "MDAGENT_MEMORY_DB"),
        ('"$0" doctor > /dev/full', 1, "No space left"),
        ('trap "" XFSZ; ulimit -f 1; "$0" run hi', 1, "memory.db"),
    ],
)
def test_a_mistake_gets_one_line_and_its_exit_code(user, script, code, message):
    done = shell(user, script)
    assert (done.returncode, done.stdout, message in done.stderr.splitlines()[-1]) == (code, "", True), done.stderr
    assert user.server.requests == []


def test_closed_streams_do_no_harm(user):
    assert shell(user, '"$0" run hi <&- >&-').returncode == 0


def test_a_refused_request_and_a_limit_exit_with_1(user):
    user.configure(limits={"max_steps": 1})
    user.server.script[:] = [Say(status=400, error="The provider's own words"), call("list_dir")]
    failed, limited = user.mdagent("run", "hi"), user.mdagent("run", "hi")
    assert (failed.returncode, limited.returncode) == (1, 1)
    assert "The provider's own words" in failed.stderr


def test_a_missing_key_leaves_no_session_unless_a_fallback_can_answer(user):
    del user.env["ANTHROPIC_API_KEY"]
    user.env["MDAGENT_MEMORY_DB"] = str(user.home / "other.db")
    done = user.mdagent("run", "--model", "anthropic/claude-opus-4-8", "hi")
    assert (done.returncode, "ANTHROPIC_API_KEY" in done.stderr) == (2, True)
    with closing(sqlite3.connect(user.home / "other.db")) as database:
        assert database.execute("SELECT count(*) FROM mdagent_sessions").fetchall() == [(0,)]
    user.configure(fallback_models=["openrouter/z-ai/glm-5.2"])
    assert user.mdagent("run", "--model", "anthropic/claude-opus-4-8", "hi").stdout == "ok\n"


def test_a_denial_names_its_flag_and_a_relative_path_can_be_allowed(user):
    user.write(".env", "A=1\n")
    user.server.script[:] = [WRITE, Say("no"), call("read_file", path=".env"), WRITE]
    assert "To agree in advance: --allow edit\n" in user.mdagent("run", "--mode", "ask", "go").stderr
    assert not (user.project / "a.txt").exists()
    user.mdagent("run", "--mode", "ask", "--allow", "edit:a.txt", "--allow", "secret:.env", "go")
    assert user.server.last.results == ["1|A=1", "Created a.txt: 1 line."]


@pytest.mark.parametrize(("keys", "code", "made"), [("y\r", 0, True), ("\r", 0, False), (CTRL_C, 130, False)])
def test_a_terminal_is_asked_and_what_was_typed_earlier_is_no_answer(user, keys, code, made):
    user.server.script[:] = [WRITE]
    with Terminal(user, "run", "--mode", "ask", "go") as terminal:
        terminal.type("y\r")
        terminal.expect("[N]o:")
        terminal.type(keys)
        assert terminal.exit_code() == code
    assert terminal.text.index("+ new") < terminal.text.index("Change ")
    assert (user.project / "a.txt").exists() == made


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_turn_and_keeps_the_session(user, number):
    user.server.script[:] = [Say("so far", then="hang")]
    with Terminal(user, "run", "first") as terminal:
        terminal.expect("so far")
        terminal.process.send_signal(number)
        assert terminal.exit_code() == 130
    assert "first" in user.mdagent("sessions").stdout


def test_with_no_key_at_all_each_one_that_would_do_is_named(user):
    keys = [name for name in user.env if name.endswith("_API_KEY")]
    for name in (*keys, "MDAGENT_MODEL"):
        del user.env[name]
    done = user.mdagent("run", "hi")
    assert done.returncode == 2 and [name for name in keys if name not in done.stderr] == []
