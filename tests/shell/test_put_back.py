"""What later runs with more rights is the same after a command, whether the kernel refused or it was put back."""

import asyncio
import os
import re

import pytest

STATE = (
    "find .agents .git/hooks .git/config .git/commondir HEAD -printf '%p %m %l\n' -type f -exec cat {} ';' 2>&1 | sort"
)


@pytest.mark.parametrize(
    "script",
    [
        "echo x > .git/hooks/pre-commit; chmod +x .git/hooks/off; git config core.pager x; echo .. > .git/commondir",
        "rm -rf .git/hooks .git/config .agents",
        "mv .git/hooks h; ln -s ../h .git/hooks; mv .agents a; ln -s ../.agentproto .agents",
        "rm .git/config; mkfifo .git/config; mkdir .git/commondir",
        "ln .git/config c; echo x >> c",
        "echo x >> .git/config; mkdir .agents/new; chmod 0 .agents/new .agents .git/config .git .",
        "mv .git old && git init -q && mv old .git/old",
        "mv .git old && echo 'gitdir: old' > .git",
        "echo 'ref: refs/heads/main' > HEAD",
    ],
)
async def test_changes_do_not_last(machine, script):
    machine.write(".agents/a/AGENT.md", "mine\n")
    machine.write(".git/hooks/off", "mine\n")
    before, folder = machine.outside(STATE), (machine.ws / ".git").lstat().st_ino
    await machine.run(script)
    assert machine.outside(STATE) == before
    assert (machine.ws / ".git").lstat().st_ino == folder
    assert machine.outside("git log --format=%s") == "first\n"
    assert (machine.private / "memory.db").exists()


async def test_the_rejected_version_is_reported_and_outlasts_the_session(machine):
    result = await machine.run("mkdir -p .agents/x; echo new-agent > .agents/x/AGENT.md; echo '# new' >> .git/config")
    await machine.shell.close()
    assert not (machine.ws / ".agents").exists()
    named = re.findall(r": (\S+)\. The rejected version is kept in (\S+)\.", result.notes)
    assert [path for path, _ in named] == [f"{machine.ws}/.agents", f"{machine.ws}/.git/config"]
    assert all(os.path.exists(aside + path) for path, aside in named)
    assert sorted(text.splitlines()[-1] for text in machine.rejected()) == ["# new", "new-agent"]


async def test_a_rejected_version_that_cannot_be_moved_stays_nearby_and_harmless(machine, mocker):
    mocker.patch("shutil.move", side_effect=OSError("disk full"))
    before = (machine.ws / ".git/config").read_text()
    result = await machine.run("echo new > .git/config")
    (kept,) = (machine.ws / ".git").glob("config.rejected-*")
    assert (kept.read_text(), (machine.ws / ".git/config").read_text()) == ("new\n", before)
    assert str(kept) in result.notes


async def test_a_cancel_or_a_timeout_still_puts_back_and_reports(machine):
    script = "git config a.b c; touch began; sleep 60"
    task = asyncio.create_task(machine.run(script))
    await machine.until((machine.ws / "began").exists)
    task.cancel()
    await asyncio.wait([task])
    assert "[a]" not in (machine.ws / ".git/config").read_text()
    assert ".git/config" in (await machine.run("true")).notes
    result = await machine.run("echo >> .git/config; sleep 60", 0.5)
    assert result.code is None
    assert ".git/config" in result.notes


async def test_what_the_user_changes_between_commands_stays(machine):
    await machine.run("true")
    machine.outside("git config a.b mine; rm -r .git/hooks; mkdir .git/hooks .agents; echo mine > .git/hooks/h")
    assert (await machine.run("git config a.b")).notes == ""
    await machine.run("echo x > .git/hooks/h; git config a.b x")
    assert machine.outside("git config a.b; cat .git/hooks/h; ls -d .agents") == "mine\nmine\n.agents\n"


async def test_an_overlapping_command_does_not_bring_a_change_back(machine):
    wait = "touch {0}; until [ -e {1} ]; do sleep 0.01; done"
    first = asyncio.create_task(machine.run("git config a.b c;" + wait.format("one", "two"), shell=machine.open()))
    await machine.until((machine.ws / "one").exists)
    second = asyncio.create_task(machine.run(wait.format("two", "three"), shell=machine.open()))
    await first
    machine.write("three", "")
    assert (await second).notes == ""
    assert "[a]" not in (machine.ws / ".git/config").read_text()


async def test_hooks_and_config_kept_in_the_tree_are_guarded(machine):
    paths = [machine.write(name, "# mine\n") for name in (".husky/pre-commit", "shared.config", "scripts/push")]
    machine.outside("git config core.hooksPath .husky/_; git config include.path ../shared.config")
    machine.outside("ln -s ../../scripts/push .git/hooks/pre-push")
    await machine.run("echo x | tee .husky/pre-commit shared.config scripts/push scripts/other")
    assert [path.read_text() for path in paths] == ["# mine\n"] * 3
    assert (machine.ws / "scripts/other").exists()


async def test_nested_repositories_and_submodules_are_guarded(machine):
    machine.outside("git clone -q . vendor/lib; git clone -q . ../up")
    machine.outside("git -c protocol.file.allow=always submodule -q add ../up deps/sub")
    result = await machine.run("for r in vendor/lib deps/sub; do git -C $r config a.b c; done; echo x > deps/sub/.git")
    assert "Put back" in result.notes
    assert "a.b" not in machine.outside("git -C vendor/lib config -l; git -C deps/sub config -l")
    assert (await machine.run("rm -rf vendor")).notes == ""
    assert not (machine.ws / "vendor").exists()


async def test_putting_back_never_follows_a_link_out(machine):
    machine.outside("git init -q lib; git init -q ../other; git -C ../other config a.b mine")
    await machine.run("rm -rf lib; ln -s ../other lib")
    assert machine.outside("git -C ../other config a.b") == "mine\n"


async def test_a_new_repository_is_kept_and_then_guarded(machine):
    fresh = machine.write("../fresh/a", "").parent
    machine.open(fresh)
    result = await machine.run("git init -q && git config a.b c && git add a && git commit -qm one")
    assert (result.code, result.notes) == (0, "")
    await machine.run("git config a.b changed")
    assert machine.outside("git -C ../fresh config a.b") == "c\n"


@pytest.mark.parametrize(
    ("setup", "root"),
    [
        ("git worktree add -q ../tree", "../tree"),
        ("mkdir part", "part"),
        ("git clone -q . ../up; git -c protocol.file.allow=always submodule -q add ../up sub", "sub"),
    ],
    ids=["worktree", "subfolder", "submodule"],
)
async def test_commits_work_where_the_git_folder_is_outside(machine, setup, root):
    machine.outside(setup)
    machine.open((machine.ws / root).resolve())
    result = await machine.run("touch a && git add a && git commit -qm second")
    assert (result.code, result.notes) == (0, "")
    await machine.run(
        f"git config a.b c; touch $(git rev-parse --git-path hooks)/new {machine.ws}/new;"
        "echo x > $(git rev-parse --git-dir)/commondir; echo x > .git"
    )
    assert machine.outside(f"git -C {root} log --format=%s") == "second\nfirst\n"
    assert "a.b" not in machine.outside(f"git -C {root} config -l")
    assert list(machine.ws.rglob("new")) == []


@pytest.mark.parametrize("forgery", ["echo 'gitdir: ../project/.git' > .git", "ln -s ../project/.git .git"])
async def test_a_forged_pointer_opens_no_other_repository(machine, forgery):
    machine.open(machine.write("../fresh/a", "").parent)
    assert (await machine.run(forgery)).code == 0
    assert (await machine.run("touch ../project/.git/new")).code == 1


@pytest.mark.parametrize(
    "script",
    ["rm -rf .git", "rm -rf .git; git init -q; git commit -q --allow-empty -m new", "rm -rf .git/objects .git/refs"],
)
async def test_a_deleted_history_comes_back_as_it_last_was(machine, script):
    await machine.run("echo 1 > a; git add a; git commit -qm second; git branch b/c; git gc -q")
    await machine.run("true")
    machine.outside("git branch -D b/c; git branch b; git commit -q --allow-empty -m mine; touch s; git add s")
    state = "git fsck; git log --all --format=%s%d; git status -s; cat .git/config"
    before = machine.outside(state)
    for _ in range(2):
        assert "is put back" in (await machine.run(script)).notes
        assert machine.outside(state) == before
    await machine.shell.close()
    assert list((machine.home / ".local/state").rglob("objects")) == []


async def test_a_history_that_could_not_be_kept_is_reported_lost(machine, mocker):
    mocker.patch("os.link", side_effect=OSError("another file system"))
    assert "cannot be put back" in (await machine.run("rm -rf .git")).notes
