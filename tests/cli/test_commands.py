"""`sessions`, `init`, `check` and `doctor`."""

import json
import sqlite3
from contextlib import closing

from support.model_server import KEY, Say, call
from support.terminal import Terminal
from support.user import MODEL


def test_a_session_is_listed_shown_exported_deleted_and_imported(user):
    user.server.script[:] = [call("write_file", path="a.txt", content="heron\n"), Say("Wrote **it**.")]
    with Terminal(user, "--model", MODEL, "--mode", "ask") as chat:
        chat.say("write about the heron")
        chat.say("a")
        chat.leave()
    listed = user.mdagent("sessions").stdout
    session = listed.split()[0]
    assert listed.endswith(f"{user.project}  write about the heron\n")
    shown = user.mdagent("sessions", "show", session).stdout
    assert shown == "\n> write about the heron\n✓ write_file: a.txt\n     1 + heron\nWrote it.\n"
    assert user.mdagent("sessions", "export", session).stdout.endswith("Created a.txt: 1 line.\n```\n\nWrote **it**.\n")
    assert user.mdagent("sessions", "delete", session, "absent").returncode == 2
    exported = user.mdagent("sessions", "export", session, "--format", "json").stdout

    assert user.mdagent("sessions", "delete", session).returncode == 0
    files = [path for path in user.home.rglob("*") if path.is_file() and b"heron" in path.read_bytes()]
    assert files == [user.project / "a.txt"]

    assert user.mdagent("sessions", "import", "-", stdin=exported).stdout == f"{session}\n"
    user.server.script[:] = [call("write_file", path="b.txt", content="")]
    assert "--allow edit" in user.mdagent("run", "--resume", session, "more").stderr
    assert user.server.last.assistant == ["Wrote **it**."]


def test_a_bad_import_is_refused(user):
    done = user.mdagent("sessions", "import", "-", stdin='{"id": 1}')
    assert (done.returncode, "cannot be imported" in done.stderr) == (2, True)


def test_init_writes_an_agent_that_passes_a_strict_check_and_overwrites_nothing(user):
    assert user.mdagent("init", "no", "--model", MODEL).returncode == 0
    done = user.mdagent("check", "no", "--strict", "--json")
    assert (done.returncode, len(json.loads(done.stdout)["resolvedTools"])) == (0, 8)
    path = user.write(".agents/no/AGENT.md", "mine")
    assert [user.mdagent("init", name).returncode for name in ("no", "../up")] == [2, 2]
    assert (path.read_text(), sorted(one.name for one in user.project.iterdir())) == ("mine", [".agents"])


def test_check_suggests_the_nearest_name_and_fails_only_when_strict(user):
    user.agent(tools=["read_fil"])
    lenient, strict, wrong = (user.mdagent("check", *words) for words in (["aide"], ["aide", "--strict"], ["aid"]))
    assert (lenient.returncode, strict.returncode, wrong.returncode) == (0, 2, 2)
    assert "Did you mean 'read_file'?" in lenient.stdout
    assert "Did you mean 'aide'?" in wrong.stderr


def test_doctor_says_what_is_in_force_and_shows_no_key(user):
    user.configure(sandbox={"use": "none"}, model=MODEL)
    done = user.mdagent("doctor")
    rows = {line[:10].strip(): line[10:] for line in done.stdout.splitlines()}
    assert (done.returncode, rows["model"], rows["store"]) == (0, MODEL, f"sqlite {user.state}/memory.db")
    assert ("OPENAI_API_KEY" in rows["keys set"], rows["sandbox"][:3], KEY in done.stdout) == (True, "off", False)
    (user.state / "memory.db").write_text("not a database")
    done = user.mdagent("doctor")
    assert (done.returncode, "damaged" in done.stdout) == (1, True)


def test_prune_deletes_only_sessions_older_than_it_is_told(user):
    for prompt in ("ancient", "fresh"):
        assert user.mdagent("run", "--model", MODEL, prompt).returncode == 0
    with closing(sqlite3.connect(user.state / "memory.db")) as database, database:
        database.execute(
            "update mdagent_sessions set updated = updated - 31 * 86400 where cast(title as text) = 'ancient'"
        )
    assert user.mdagent("sessions", "prune", "--days", "32").stdout == "Deleted 0 sessions.\n"
    assert user.mdagent("sessions", "prune", "--days", "30").stdout == "Deleted 1 session.\n"
    assert [line.split()[-1] for line in user.mdagent("sessions").stdout.splitlines()] == ["fresh"]


def test_check_reports_project_instructions_that_will_not_be_read(user):
    (user.project / "AGENTS.md").symlink_to(user.write("../elsewhere.md", "Private."))
    done = user.mdagent("check", "--strict")
    assert done.returncode == 2 and "AGENTS.md" in done.stdout
