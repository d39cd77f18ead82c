"""Awkward files and commands, from the model's call to what it is told."""

import os

from support.model_server import call


def run(command, **more):
    return call("run_command", command=command, **more)


async def test_an_edit_changes_only_its_own_bytes(agent, user):
    cases = {
        "crlf": (b"a\r\nb\r\nc\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\n"),
        "bom": (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        "latin": (b"x=1\n# \xe9\n", "1", "2", b"x=2\n# \xe9\n"),
        "tabs": (b"\t\tif a:\n\t\t\tb\n", "\tif a:\n\t\tb\n", "\tif a:\n\t\tc\n", b"\t\tif a:\n\t\t\tc\n"),
    }
    paths = [user.write(name, case[0]) for name, case in cases.items()]
    await agent.does(*(call("edit_file", path=name, old_string=c[1], new_string=c[2]) for name, c in cases.items()))
    assert [path.read_bytes() for path in paths] == [case[3] for case in cases.values()]


async def test_modes_and_links_stay_and_lead_no_write_outside(agent, user):
    script, frozen = user.write("run.sh", "a b\n"), user.write("frozen", "a\n")
    script.chmod(0o755)
    frozen.chmod(0o444)
    (user.project / "soft").symlink_to("run.sh")
    (user.project / "hard").hardlink_to(script)
    (user.project / "out").symlink_to("../new.txt")
    edits = [("soft", "a"), ("hard", "b"), ("frozen", "a")]
    await agent.does(
        *(call("edit_file", path=path, old_string=old, new_string="x") for path, old in edits),
        call("write_file", path="out", content="x"),
    )
    assert (script.read_text(), script.stat().st_mode & 0o777, script.stat().st_nlink) == ("x x\n", 0o755, 2)
    assert ((user.project / "soft").is_symlink(), frozen.read_text()) == (True, "a\n")
    assert not (user.home / "new.txt").exists()


async def test_reads_are_bounded(agent, user):
    user.write("line.json", "x" * 5_000_000)
    os.truncate(user.write("zeros", ""), 300_000_000)
    os.mkfifo(user.project / "pipe")
    await agent.does(*(call("read_file", path=name) for name in ("line.json", "zeros", "pipe")))
    line, zeros, pipe = user.server.last.results
    assert (len(line) < 51_000, "is cut" in line, "binary" in zeros, len(pipe) < 200) == (True,) * 4


async def test_a_file_changed_since_it_was_read_is_not_replaced(agent, user):
    path = user.write("a", "one\n")
    await agent.does(call("read_file", path="a"))
    path.write_text("one\nmine\n")
    assert "has changed" in (await agent.does(call("write_file", path="a", content="two\n")))[0]
    assert path.read_text() == "one\nmine\n"


async def test_no_command_hangs_floods_or_lingers(sandboxed):
    waiting, background, stubborn, flood = await sandboxed.does(
        run("cat; cat <(echo bash)"),
        run("setsid sleep 300 & echo ok"),
        run("trap '' TERM; echo so-far; sleep 300 | cat", timeout_seconds=0.5),
        run("seq 1 500000; echo FAIL; exit 1"),
    )
    assert waiting == "bash"
    assert background.startswith("ok\nIts background processes were stopped.")
    assert stubborn.startswith("so-far\nTimed out")
    assert (flood[:4], len(flood) < 50_000, "500000\nFAIL\nExit code 1." in flood) == ("1\n2\n", True, True)
    log = flood.partition("All of it is in ")[2].partition("]")[0]
    assert (await sandboxed.does(call("read_file", path=log, offset=250_000, limit=1)))[0].startswith("250000|250000")
