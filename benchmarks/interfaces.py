"""Each way that users call mdagent, behind one shape: open a session in a folder, and take turns in it.

A turn gives the text that arrived, and raises if a tool or the turn failed.
"""

import asyncio
import itertools
import json
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from acp import spawn_stdio_transport
from acp.connection import Connection
from stage import PROGRAM, Stage

import mdagent

Turn = Callable[[str], Awaitable[str]]
Opener = Callable[[Path, str], Awaitable[Turn]]
TOOLS = ["list_dir", "read_file", "write_file", "edit_file", "run_command", "search_files", "find_files"]


class Client:
    """An ACP client, on any of the SDK's transports."""

    def __init__(self, *transport: Any, pid: int = 0) -> None:
        self.connection, self.pid = Connection(self._handle, *transport), pid
        self.updates: dict[str, list[dict[str, Any]]] = defaultdict(list)

    async def ask(self, method: str, **params: object) -> Any:
        return await self.connection.send_request(method, params)

    async def new(self, folder: Path) -> str:
        return str((await self.ask("session/new", cwd=str(folder), mcpServers=[]))["sessionId"])

    async def turn(self, session: str, prompt: str) -> str:
        self.updates.pop(session, None)
        done = await self.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": prompt}])
        updates = self.updates.pop(session, [])
        assert done["stopReason"] == "end_turn" and all(one.get("status") != "failed" for one in updates), updates[-3:]
        return "".join(one["content"]["text"] for one in updates if one["sessionUpdate"] == "agent_message_chunk")

    async def _handle(self, method: str, params: Any, is_notification: bool) -> None:
        self.updates[params["sessionId"]].append(params["update"])


@asynccontextmanager
async def acp_process(stage: Stage, *flags: str) -> AsyncIterator[Client]:
    async with spawn_stdio_transport(PROGRAM, "acp", *flags, env=stage.env, stderr=None) as (reader, writer, process):
        client = Client(writer, reader, pid=process.pid)
        async with client.connection:
            await client.ask("initialize", protocolVersion=1)
            yield client


@asynccontextmanager
async def acp(stage: Stage) -> AsyncIterator[Opener]:
    async with acp_process(stage) as client:

        async def open_session(folder: Path, model: str) -> Turn:
            session = await client.new(folder)
            await client.ask("session/set_config_option", sessionId=session, configId="model", value=model)
            return lambda prompt: client.turn(session, prompt)

        yield open_session


@asynccontextmanager
async def in_process(stage: Stage) -> AsyncIterator[Opener]:
    runtime = mdagent.inprocess_runtime()
    async with AsyncExitStack() as sessions:

        async def open_session(folder: Path, model: str) -> Turn:
            session = await sessions.enter_async_context(await runtime.start(folder, model=model))
            return lambda prompt: _text_of(session.send(prompt))

        yield open_session


@asynccontextmanager
async def builder(stage: Stage) -> AsyncIterator[Opener]:
    memory, threads = mdagent.sqlite_memory(stage.root / "builder.db"), itertools.count()
    async with AsyncExitStack() as closing:

        async def open_session(folder: Path, model: str) -> Turn:
            tools, thread = mdagent.workspace_tools(folder), f"{folder} {next(threads)}"
            closing.push_async_callback(tools.close)
            handle = mdagent.define_agent(id="bench", description="You code.", model=model, tools=TOOLS)
            built = mdagent.build_agent(
                handle, resolve_model=mdagent.resolve_model, resolve_tool=tools, build_memory=memory
            )
            return lambda prompt: _text_of(built.agent.stream(prompt, thread))

        yield open_session


@asynccontextmanager
async def command_line(stage: Stage) -> AsyncIterator[Opener]:
    async def open_session(folder: Path, model: str) -> Turn:
        resume: list[str] = []

        async def turn(prompt: str) -> str:
            command, pipe = [PROGRAM, "run", "--json", "--model", model, *resume, "-"], asyncio.subprocess.PIPE
            process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=stage.env, stdin=pipe, stdout=pipe)
            events = [json.loads(line) for line in (await process.communicate(prompt.encode()))[0].splitlines()]
            resume[:] = "--resume", events[-1]["sessionId"]
            return _checked(events)

        return turn

    yield open_session


INTERFACES = {"ACP": acp, "In process": in_process, "Builder": builder, "`mdagent run`": command_line}


async def _text_of(events: AsyncIterable[mdagent.StreamEvent]) -> str:
    return _checked([event.to_wire() async for event in events])


def _checked(events: list[dict[str, Any]]) -> str:
    assert events[-1]["reason"] == "completed" and not any(one.get("isError") for one in events), events[-3:]
    return "".join(one["text"] for one in events if one["kind"] == "text-delta")
