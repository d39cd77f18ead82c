import asyncio
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdagent.adapters.tools.workspace import workspace_tools
from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Need
from support.tool_context import Session


def test_the_tools_say_what_they_are_in_few_bytes(ws):
    tools = workspace_tools([ws])
    assert {name: (tool.kind, tool.read_only, tool.actions, tool.begins) for name, tool in tools.items()} == {
        **dict.fromkeys(["list_dir", "read_file"], ("read", True, ("storage:read",), True)),
        **dict.fromkeys(["write_file", "edit_file"], ("edit", False, ("storage:write",), True)),
        **dict.fromkeys(["search_files", "find_files"], ("search", True, ("storage:read",), True)),
    }
    assert len(json.dumps([asdict(tool.spec) for tool in tools.values()])) < 2900
    assert workspace_tools([ws.parent])["edit_file"].spec.parameters is tools["edit_file"].spec.parameters


@pytest.mark.parametrize(
    "path",
    ["../diary", "{outside}/diary", "link", "up/diary", "../ws-two/diary", "dangling", "~/diary", "loop/../link"],
)
async def test_nothing_outside_is_read_or_written(session, ws, put, monkeypatch, path):
    monkeypatch.setenv("HOME", str(ws.parent))
    diaries = [put("../diary", "private"), put("../ws-two/diary", "private")]
    for name, target in {"link": "../diary", "up": "..", "dangling": "../new", "loop": "loop"}.items():
        (ws / name).symlink_to(target)
    path = path.format(outside=ws.parent)
    for call in (session.read_file(path=path), session.write_file(path=path, content="x"), session.list_dir(path=path)):
        with pytest.raises(ToolError, match=r"outside the workspace|loop of links"):
            await call
    assert [diary.read_text() for diary in diaries] == ["private"] * 2
    assert not (ws.parent / "new").exists()


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "x" * 300, "x/" * 3000, "file/below"])
async def test_an_impossible_path_is_a_tool_error(session, put, path):
    put("file")
    for call in (session.read_file(path=path), session.write_file(path=path, content="x")):
        with pytest.raises(ToolError) as caught:
            await call
        assert "path" in str(caught.value).encode().decode()


async def test_a_linked_root_and_inner_links_work(ws, put):
    put("AGENTS.md", "rules\n")
    (ws / "CLAUDE.md").symlink_to("AGENTS.md")
    door = ws.parent / "door"
    door.symlink_to(ws)
    session = Session(workspace_tools([door]))
    for path in ("CLAUDE.md", str(door / "AGENTS.md"), str(ws / "AGENTS.md")):
        assert await session.read_file(path=path) == "1|rules"
        assert session.paths == [str(door / "AGENTS.md")]


async def test_additional_readable_and_private_folders(ws, put):
    other, logs = ws.parent / "other", ws / "state/logs"
    session = Session(workspace_tools([ws, other], readable=[logs], private=[ws / "state", ws / "memory.db"]))
    await session.write_file(path=str(other / "a"), content="a")
    put("state/logs/1.log", "log")
    put("state/config.yaml")
    (logs / "planted").symlink_to("../config.yaml")
    assert (other / "a").read_text() == "a"
    assert await session.read_file(path=str(logs / "1.log")) == "1|log"
    for call in (
        session.write_file(path=str(logs / "2.log"), content="x"),
        session.read_file(path=str(logs / "planted")),
        session.read_file(path="state/config.yaml"),
        session.read_file(path="memory.db-wal"),
    ):
        with pytest.raises(ToolError, match="own state"):
            await call


async def test_a_readable_folder_cannot_be_swapped_for_a_link(ws, put):
    put("../home/diary")
    (ws.parent / "logs").symlink_to("home")
    with pytest.raises(ToolError, match="outside"):
        await Session(workspace_tools([ws], readable=[ws.parent / "logs"])).read_file(path="../logs/diary")


@pytest.mark.parametrize(
    "name", [".env", "a/.ENV.local", "prod.env", ".ssh/config", ".aws/credentials", "tls/site.pem", "id_rsa", ".npmrc"]
)
async def test_secret_files_are_asked_about_by_name_and_by_target(session, ws, put, name):
    secret = put(name, "hunter2\n")
    (ws / "innocent").symlink_to(secret)
    session.refuses = {"secret"}
    for path in (name, "innocent"):
        for call in (
            session.read_file(path=path),
            session.edit_file(path=path, old_string="hunter2 ", new_string="x"),
            session.edit_file(path=path, old_string="hunter2 miss", new_string="x"),
            session.write_file(path=path, content="x"),
        ):
            with pytest.raises(ToolError, match="said no"):
                await call
            assert session.needs[-1] == Need("secret", str(secret))
    assert secret.read_text() == "hunter2\n"


async def test_a_secret_name_counts_wherever_it_leads(session, ws, put):
    (ws / ".env").symlink_to(put("settings"))
    await session.read_file(path=".env")
    assert session.needs == [Need("secret", str(ws / "settings"))]


@pytest.mark.parametrize("name", [".env.example", ".env.local.sample", "id_rsa.pub", "env.py", ".env/bin/activate"])
async def test_lookalikes_are_not_secret(session, put, name):
    put(name)
    await session.read_file(path=name)
    assert (session.begun, session.needs) == (1, [])


@pytest.mark.parametrize(
    "path, is_protected",
    [
        (".git/hooks/pre-commit", True),
        ("lib/.GIT", True),
        ("a/b/.agents/x/AGENT.md", True),
        ("shortcut/config", True),
        ("agents-live-here/x/AGENT.md", True),
        ("linked-skill/SKILL.md", True),
        ("githooks/pre-push", True),
        ("module-git/config", True),
        (".github/ci.yml", False),
        (".gitignore", False),
    ],
)
async def test_protected_paths_are_asked_about(session, ws, put, path, is_protected):
    put(".git/HEAD")
    put("agents-live-here/AGENTS.md")
    put("module/.git", "gitdir: ../module-git\n")
    links = {"shortcut": ".git", ".agents": "agents-live-here", ".agents/skill": "../linked-skill"}
    for name, target in {**links, ".git/hooks": "../githooks"}.items():
        (ws / name).symlink_to(target)
    roots = [ws, ws / "module"]
    session.tools = workspace_tools(roots)
    await session.write_file(path=path, content="x")
    real = os.path.realpath(ws / path)
    assert session.needs == [Need("edit", real), *[Need("protected", real)] * is_protected]


async def test_a_link_planted_while_the_user_decides_is_noticed(session, ws):
    session.meanwhile = lambda: (ws / "new").symlink_to(".git")
    with pytest.raises(ToolError, match="another file"):
        await session.write_file(path="new/config", content="x")
    assert not (ws / ".git").exists()


paths = st.lists(st.sampled_from(["..", ".", "a", "b", "ws", "out", "diary", "new"]), min_size=1, max_size=4)


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from("ab"), paths), paths)
def test_no_arrangement_of_links_leads_out(links, parts):
    async def attempt(session, path):
        with suppress(ToolError):
            assert "private" not in await session.read_file(path=path)
        with suppress(ToolError):
            await session.write_file(path=path, content="changed")

    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch, *"12345678")  # deep enough that no path can climb out of the scratch folder
        for folder in ("ws", "out"):
            (top / folder).mkdir(parents=True)
        for folder in (top, top / "out"):
            (folder / "diary").write_text("private")
        for name, target in links.items():
            (top / "ws" / name).symlink_to("/".join(target))

        def outside():
            found = (path for path in Path(scratch).rglob("*") if top / "ws" not in path.parents)
            return {path: path.is_file() and path.read_text() for path in found}

        before = outside()
        asyncio.run(attempt(Session(workspace_tools([top / "ws"])), "/".join(parts)))
        assert outside() == before
