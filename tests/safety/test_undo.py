import pytest

from mdagent.ports.errors import UsageError
from support.model_server import call


def edit(path, old, new):
    return call("edit_file", path=path, old_string=old, new_string=new)


async def test_turns_are_undone_one_by_one_and_to_the_byte_after_a_restart(agent, user):
    original = b"\xef\xbb\xbfx=1\r\n# \xe9\ny=1\r\n"
    path = user.write("a.py", original)
    await agent.does(edit("a.py", "x=1", "x=2"))
    await agent.does(
        edit("a.py", "x=2", "x=3"), edit("a.py", "y=1", "y=2"), call("write_file", path="d/n", content="n")
    )
    await agent.open(resume=True)
    assert (await agent.say("/undo")).splitlines()[1:] == ["- Put back `a.py`", "- Put back `d/n`"]
    assert path.read_bytes() == original.replace(b"x=1", b"x=2")
    assert not (user.project / "d/n").exists()
    await agent.open(resume=True)
    await agent.say("/undo")
    assert path.read_bytes() == original
    assert await agent.say("/undo") == "There is nothing to undo."
    await agent.say("afresh")
    assert [kind for kind, _ in user.server.last.items if kind != "user"] == []
    assert "go" not in user.server.last.user


async def test_a_file_that_the_user_has_changed_since_is_kept(agent, user):
    a, b = user.write("a", "1\n"), user.write("b", "1\n")
    await agent.does(edit("a", "1", "2"), edit("b", "1", "2"), call("write_file", path="c", content="new\n"))
    a.write_text("2\nmine\n")
    c = user.write("c", "mine\n")
    assert (await agent.say("/undo")).splitlines()[1:] == [
        "- Put back `b`",
        "- Kept `a`: it has changed since",
        "- Kept `c`: it has changed since",
    ]
    assert [path.read_text() for path in (a, b, c)] == ["2\nmine\n", "1\n", "mine\n"]


async def test_what_commands_did_stays_and_is_said_to(sandboxed, user):
    await sandboxed.does(call("run_command", command="touch made"))
    assert "is not undone" in await sandboxed.say("/undo")
    assert (user.project / "made").exists()


async def test_what_an_undone_turn_read_no_longer_counts_as_seen(agent, user):
    path = user.write("a", "mine\n")
    await agent.does(call("read_file", path="a"))
    await agent.say("/undo")
    assert "have not read it" in (await agent.does(call("write_file", path="a", content="")))[0]
    assert path.read_text() == "mine\n"


async def test_undo_reaches_past_a_compaction(agent, user):
    path = user.write("a", "1\n")
    await agent.does(edit("a", "1", "2"))
    await agent.say("/compact")
    await agent.say("/undo")
    assert path.read_text() == "1\n"


async def test_a_request_to_undo_part_of_a_turn_undoes_nothing(agent, user):
    path = user.write("a", "1\n")
    await agent.does(edit("a", "1", "2"))
    with pytest.raises(UsageError, match="takes nothing after it"):
        await agent.say("/undo only the rename")
    assert path.read_text() == "2\n"
