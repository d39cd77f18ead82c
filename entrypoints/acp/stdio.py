"""`mdagent acp`: one connection, on the process's own stdin and stdout."""

import asyncio
import json
import os
import re
import signal
import stat
import threading
from contextlib import suppress
from typing import Any, BinaryIO

from acp import RequestError
from acp.agent.connection import AgentSideConnection
from acp.connection import Connection

from mdagent.entrypoints.acp.agent import AcpAgent
from mdagent.entrypoints.acp.gate import Gate
from mdagent.entrypoints.acp.memory import keep_trimming
from mdagent.entrypoints.acp.messages import MESSAGE_LIMIT, BadMessageError, parse
from mdagent.entrypoints.service import SessionService
from mdagent.entrypoints.session import Options
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import Json, well_formed

_SECONDS_TO_LEAVE = 1.8
_SECONDS_TO_READ = 0.3  # for the client to take our last messages
_ID = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{1,200}")')
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Lines:
    """The SDK's Transport on JSON lines. Unlike its own, it bounds a line, and sends no lone surrogate."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: Json) -> None:
        self._write(message)
        await self._writer.drain()

    async def receive(self) -> Json | None:
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.IncompleteReadError as end:
                if not (line := end.partial):
                    return None
            except asyncio.LimitOverrunError as overrun:
                if failure := await self._skip_long(overrun.consumed):
                    return failure
                continue
            try:
                if not line.isspace():
                    return parse(line)
            except BadMessageError as error:
                self._write(error.response)

    async def close(self) -> None:
        self._writer.transport.set_write_buffer_limits(0)
        with suppress(TimeoutError, ConnectionError):
            await asyncio.wait_for(self._writer.drain(), _SECONDS_TO_READ)

    def _write(self, message: Json) -> None:
        """Never waits, so that the end of stdin is seen even when the client has stopped reading."""
        if not self._writer.is_closing():
            self._writer.write(well_formed(_encode(message)).encode() + b"\n")

    async def _skip_long(self, waiting: int) -> Json | None:
        """Refuses a request. For a response, gives the failure that takes its place."""
        head = await self._reader.readexactly(200)
        tail = (await self._reader.readexactly(waiting - 200))[-200:]
        while not tail.endswith(b"\n"):
            try:
                tail = (tail + await self._reader.readuntil())[-200:]
            except asyncio.LimitOverrunError as overrun:
                tail = (await self._reader.readexactly(overrun.consumed))[-200:]
            except asyncio.IncompleteReadError:
                return None
        found = _ID.search(head) or _ID.search(tail)
        request = found and json.loads(found[1])
        if b'"result"' in head:
            return BadMessageError(request, RequestError(-32603, "its answer is over 64 MB")).response
        problem = "The message is too large: a prompt may be up to 32 MB. Put it in a file, and name the file."
        self._write(BadMessageError(request, RequestError(-32602, problem, {"code": "prompt_too_large"})).response)
        return None


async def serve_stdio(service: SessionService, flags: Options, stdin: BinaryIO, stdout: BinaryIO) -> None:
    loop = asyncio.get_running_loop()
    connection = Connection(lambda *call: route(*call), await _lines(stdin, stdout), listening=False)
    agents: list[AcpAgent] = []

    def build(client: AgentSideConnection) -> Any:
        agents.append(AcpAgent(client, service, flags, Gate()))
        return agents[0]

    async def send_update(session_id: str, update: Json) -> None:
        await connection.send_notification("session/update", {"sessionId": session_id, "update": update})

    _, route = AgentSideConnection.attach(build, connection, use_unstable_protocol=True)
    agents[0].editor.send_update = send_update  # an update is already in its wire form
    listening = asyncio.create_task(connection.main_loop())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, listening.cancel)
    keep_trimming()
    await asyncio.wait([listening])
    # Whatever is stuck by then, be it a hook or a trace exporter. Commands and MCP servers end with this process.
    threading.Timer(_SECONDS_TO_LEAVE, os._exit, [0]).start()
    await agents[0].close()
    await asyncio.sleep(0.01)  # for the responses that this has made ready
    await connection.close()
    await service.close()


async def _lines(stdin: BinaryIO, stdout: BinaryIO) -> Lines:
    for stream in (stdin, stdout):
        if stat.S_IFMT(os.fstat(stream.fileno()).st_mode) not in (stat.S_IFIFO, stat.S_IFSOCK) and not stream.isatty():
            raise UsageError("`mdagent acp` talks to an editor, so its stdin and stdout must be pipes.")
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MESSAGE_LIMIT)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), stdout
    )
    return Lines(reader, asyncio.StreamWriter(transport, protocol, None, loop))
