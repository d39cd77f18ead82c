import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from mdagent.adapters.tools import mcp
from mdagent.adapters.tools.mcp import McpServer, connect
from mdagent.adapters.tools.mcp_schema import legal_schema
from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Need
from support import mcp_server
from support.tool_context import Session


def local(name, kind, **more):
    return McpServer(name, sys.executable, (mcp_server.__file__, kind), **more)


@asynccontextmanager
async def connected(servers, cwd, **more):
    tasks = asyncio.all_tasks()
    found = await asyncio.create_task(connect(servers, cwd, **more))
    try:
        yield found
    finally:
        await found.close()
    assert asyncio.all_tasks() == tasks


def is_running(pid):
    if Path("/proc/self").exists():
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False
    return subprocess.run(["ps", "-p", str(pid)], capture_output=True).returncode == 0


async def ended(pids):
    async with asyncio.timeout(10):
        while any(map(is_running, pids)):
            await asyncio.sleep(0.02)
    return True


@pytest.fixture(params=["stdio", "http"])
def server(request, monkeypatch):
    monkeypatch.setattr(mcp, "CONNECT_TIMEOUT", 60)
    monkeypatch.setenv("NO_PROXY", "*")
    if request.param == "stdio":
        yield local("kit", "stdio", env={"OWN": "given"})
        return
    with subprocess.Popen([sys.executable, mcp_server.__file__, "http"], stdout=subprocess.PIPE) as process:
        try:
            yield McpServer(
                "kit", url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", headers={"own": "given"}
            )
        finally:
            process.kill()


async def test_a_server_from_its_first_call_to_its_death(server, ws, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    async with connected([server], ws) as found:
        assert found.problems == []
        session = Session(found.tools["kit"])
        add = session.tools["math.add"]
        assert (add.spec.name, add.spec.description, add.read_only) == ("kit__math_add", "Add two numbers.", True)
        assert (await add.run({"a": 2, "b": 3}, session)).text == "5"
        assert (session.begun, session.needs) == (1, [])

        about = json.loads(await session.about())
        assert session.needs == [Need("external", "kit__about")]
        if server.url:
            assert about["headers"]["own"] == "given"
        else:
            assert (about["env"]["OWN"], about["cwd"]) == ("given", str(ws)) and "SOME_API_KEY" not in about["env"]

        flood = await session.flood()
        assert flood.startswith("[image/png data, left out]\nxxx") and len(flood) < 50_100
        with pytest.raises(ToolError, match="out of paper"):
            await session.fail()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.hang(), 0.1)
        assert (await add.run({"a": 1, "b": 1}, session)).text == "2"

        for call in (session.die(), session.about()):
            with pytest.raises(ToolError, match="'kit' has stopped"):
                await call


@pytest.mark.parametrize("kind", ["rough", "modern"])
async def test_a_rough_server_is_made_usable_and_is_stopped_with_its_children(ws, kind):
    async with connected([local("1 st", kind)], ws, taken=["_1_st__a_b"]) as found:
        tools = found.tools["1 st"]
        names = {tool.spec.name for tool in tools.values()} - {"_1_st__a_b"}
        assert list(tools) == ["a.b", "a_b", "z" * 70] and len(names) == 3
        assert all(re.fullmatch(r"[a-zA-Z_][\w-]{0,63}", name) for name in names)
        (problem,) = found.problems
        assert problem.startswith("The tool 'broken' of the MCP server '1 st' was left out: its input schema")
        assert tools["a_b"].spec.parameters["properties"] == {"__filter": {"type": "array", "items": {}}}
        session = Session(tools)
        echo = json.loads(await session.a_b(__filter=["\ud800"]))
        assert (echo["name"], echo["arguments"]) == ("a_b", {"$filter": ["\ufffd"]})
    assert await ended(echo["pids"])
    with pytest.raises(ToolError, match="has stopped"):
        await session.a_b()


async def test_bad_servers_are_named_and_spoil_nothing(ws, monkeypatch):
    monkeypatch.setattr(mcp, "CONNECT_TIMEOUT", 2)
    monkeypatch.setenv("NO_PROXY", "*")
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute:
        closed.bind(("127.0.0.1", 0))
        servers = [
            McpServer("absent", str(ws / "nothing")),
            McpServer("crashing", "sh", ("-c", 'echo "bad token $TOKEN" >&2'), {"TOKEN": "hunter2-hunter2"}),
            McpServer("empty"),
            local("good", "rough"),
            McpServer("good", "false"),
            McpServer("mute", url=f"http://127.0.0.1:{mute.getsockname()[1]}/"),
            McpServer("refusing", url=f"http://127.0.0.1:{closed.getsockname()[1]}/?key=hunter2"),
            McpServer("silent", "sh", ("-c", "echo $$ > pid; exec sleep 60")),
        ]
        async with connected(servers, ws) as found:
            assert list(found.tools) == ["good"]
            assert not is_running(int((ws / "pid").read_text()))
    problems = "\n".join(found.problems)
    for words in (
        "'absent' was left out: .*nothing: No such file",
        r"'crashing' was left out: it closed the connection \(its last words: bad token \[hidden\]\)",
        "'empty' was left out: it needs either",
        "second MCP server named 'good'",
        "'mute' was left out: it did not answer within 2 seconds",
        "'refusing' was left out: it could not be reached",
        "'silent' was left out: it did not answer within 2 seconds",
    ):
        assert re.search(words, problems), problems
    assert "hunter2" not in problems


async def test_a_cancelled_connect_leaves_nothing(ws):
    tasks, pid = asyncio.all_tasks(), ws / "pid"
    task = asyncio.create_task(connect([McpServer("silent", "sh", ("-c", "echo $$ > pid; exec sleep 60"))], ws))
    while not (pid.exists() and pid.read_text()):
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert not is_running(int(pid.read_text())) and asyncio.all_tasks() == tasks


async def test_servers_die_with_us_and_the_sdk_is_loaded_only_for_them(ws):
    host = f"""
import asyncio, os, sys
from mdagent.adapters.tools.mcp import McpServer, connect
sys.path.append({str(Path(mcp_server.__file__).parents[1])!r})
from support.tool_context import Session

async def main():
    await (await connect([], ".")).close()
    assert "mcp" not in sys.modules
    found = await connect([McpServer("kit", sys.executable, [{mcp_server.__file__!r}, "rough"])], ".")
    print(await Session(found.tools["kit"]).a_b(), flush=True)
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", host], cwd=ws, capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert await ended(json.loads(done.stdout)["pids"])


TEXT, NUMBER = {"type": "string"}, {"type": "number"}


@pytest.mark.parametrize(
    "schema, expected",
    [
        (None, {"properties": {}}),
        (
            {
                "anyOf": [
                    {"properties": {"id": TEXT, "a": TEXT}, "required": ["id", "a"]},
                    {"properties": {"id": NUMBER}, "required": ["id"]},
                ]
            },
            {"properties": {"id": {"anyOf": [TEXT, NUMBER]}, "a": TEXT}, "required": ["id"]},
        ),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": TEXT}, "required": ["a", "ghost"]}}},
            {
                "properties": {"a": TEXT},
                "required": ["a"],
                "$defs": {"A": {"properties": {"a": TEXT}, "required": ["a", "ghost"]}},
            },
        ),
        (
            {"properties": {"items": {"type": ["array", "null"]}, "pair": {"type": "array", "items": [TEXT]}}},
            {
                "properties": {
                    "items": {"type": ["array", "null"], "items": {}},
                    "pair": {"type": "array", "prefixItems": [TEXT], "items": {}},
                }
            },
        ),
        (
            {"properties": {"id": {"minimum": 0, "exclusiveMinimum": True, "required": True}, "x": {"$ref": "#/gone"}}},
            {"properties": {"id": {"exclusiveMinimum": 0}, "x": {}}},
        ),
    ],
)
def test_schemas_are_made_legal(schema, expected):
    assert legal_schema(schema) == {"type": "object", **expected}


@pytest.mark.parametrize("schema", [[], {"$ref": "#"}, {"$ref": "#/gone"}, {"properties": {"a": 1}}, {"anyOf": 1}])
def test_a_schema_past_repair_is_refused(schema):
    with pytest.raises(ValueError, match="not"):
        legal_schema(schema)
