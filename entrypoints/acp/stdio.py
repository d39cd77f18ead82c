"""`mdagent acp`: one connection, on the process's own stdin and stdout."""

import asyncio
import json
import re
import signal
from contextlib import suppress
from typing import Any, BinaryIO

from acp import RequestError
from acp.agent.connection import AgentSideConnection
from acp.connection import Connection

from mdagent.entrypoints.acp.agent import AcpAgent
from mdagent.entrypoints.acp.gate import Gate
from mdagent.entrypoints.service import SessionService
from mdagent.entrypoints.session import Options
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import Json, well_formed

MESSAGE_LIMIT = 64 * 2**20  # twice a prompt's, for JSON's escapes
_SECONDS_TO_LEAVE = 1.6
_ID = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[\w.:-]{1,200}")')
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Lines:
    """The SDK's Transport on JSON lines. Unlike its own, it bounds a line, and sends no lone surrogate."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: Json) -> None:
        self._writer.write(well_formed(_encode(message)).encode() + b"\n")
        await self._writer.drain()

    async def receive(self) -> Json | None:
        while True:
            try:
                line = await self._reader.readuntil()
            except asyncio.IncompleteReadError as end:
                if not (line := end.partial):
                    return None
            except asyncio.LimitOverrunError as overrun:
                await self._refuse_long(overrun.consumed)
                continue
            if line.isspace():
                continue
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                await self._refuse(None, RequestError.parse_error())
                continue
            if isinstance(message, dict) and message.keys() & {"method", "result", "error"}:
                return message
            await self._refuse(message.get("id") if isinstance(message, dict) else None, RequestError.invalid_request())

    async def close(self) -> None:
        self._writer.transport.set_write_buffer_limits(0)
        await self._writer.drain()

    async def _refuse_long(self, waiting: int) -> None:
        head, tail = (await self._reader.readexactly(waiting))[:200], b""
        while not tail:
            try:
                tail = (await self._reader.readuntil())[-200:]
            except asyncio.LimitOverrunError as overrun:
                await self._reader.readexactly(overrun.consumed)
            except asyncio.IncompleteReadError:
                return
        found = _ID.search(head) or _ID.search(tail)
        problem = "The message is too large: a prompt may be up to 32 MB. Put it in a file, and name the file."
        await self._refuse(found and json.loads(found[1]), RequestError(-32602, problem, {"code": "prompt_too_large"}))

    async def _refuse(self, request: object, error: RequestError) -> None:
        await self.send({"jsonrpc": "2.0", "id": request, "error": error.to_error_obj()})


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
    await asyncio.wait([listening])
    with suppress(TimeoutError, ConnectionError):
        async with asyncio.timeout(_SECONDS_TO_LEAVE):
            await agents[0].close()
            await asyncio.sleep(0.01)  # for the responses that this has made ready
            await connection.close()
            await service.close()


async def _lines(stdin: BinaryIO, stdout: BinaryIO) -> Lines:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MESSAGE_LIMIT)
    try:
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), stdin)
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), stdout
        )
    except (ValueError, OSError):
        raise UsageError("`mdagent acp` talks to an editor, so its stdin and stdout must be pipes.") from None
    return Lines(reader, asyncio.StreamWriter(transport, protocol, None, loop))
