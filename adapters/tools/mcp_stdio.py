"""The stdio transport. The SDK's own can take 4 s to stop a server, and leaves it running if we are killed."""

import asyncio
import json
import os
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

MAX_MESSAGE = 32_000_000
_GRACE = 0.3
# Its stdin is a pipe from us, which closes when we ask and also when we die. $1 is the server's process group.
_REAPER = f'read -r _; kill -TERM "-$1" || exit; sleep {_GRACE}; kill -KILL "-$1"'

_Incoming = SessionMessage | Exception


@asynccontextmanager
async def stdio_transport(
    command: Sequence[str], env: Mapping[str, str], cwd: Path, stderr: bytearray
) -> AsyncIterator[tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]]:
    """`stderr` is kept filled with the end of what the server writes there."""
    # A relative entry would find the program in the workspace.
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    env = {**get_default_environment(), "PATH": path, **env}
    incoming, receiver = anyio.create_memory_object_stream[_Incoming]()
    sender, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    with incoming, receiver, sender, outgoing:
        server = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=cwd, env=env, start_new_session=True, limit=MAX_MESSAGE
        )
        closing = asyncio.Event()
        keeper = asyncio.create_task(_keep(server, incoming, outgoing, stderr, closing))
        try:
            yield receiver, sender
        finally:
            closing.set()
            await asyncio.shield(keeper)


async def _keep(
    server: Process,
    incoming: MemoryObjectSendStream[_Incoming],
    outgoing: MemoryObjectReceiveStream[SessionMessage],
    stderr: bytearray,
    closing: asyncio.Event,
) -> None:
    """Carry messages until either side has had enough, then end the server and all that it started."""
    assert server.stdin and server.stdout and server.stderr
    reaper = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", _REAPER, "sh", str(server.pid),
        stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env={"PATH": os.defpath}, start_new_session=True,
    )  # fmt: skip
    assert reaper.stdin
    pumps = [_receive(server.stdout, incoming), _send(server.stdin, outgoing), closing.wait()]
    traffic = [asyncio.create_task(pump) for pump in pumps]
    ending = [asyncio.create_task(_keep_tail(server.stderr, stderr)), asyncio.create_task(server.wait())]
    try:
        await asyncio.wait(traffic, return_when=asyncio.FIRST_COMPLETED)
        server.stdin.close()
        await asyncio.wait(ending, timeout=_GRACE)
    finally:
        incoming.close()
        reaper.stdin.close()
        await reaper.wait()
        await asyncio.wait(ending, timeout=0.1)  # a process that left the group may hold the pipes open
        for task in traffic + ending:
            task.cancel()
        await asyncio.gather(*traffic, *ending, return_exceptions=True)


async def _receive(stdout: asyncio.StreamReader, incoming: MemoryObjectSendStream[_Incoming]) -> None:
    async for line in stdout:
        # Servers print banners and logs among their messages.
        with suppress(ValueError, anyio.BrokenResourceError, anyio.ClosedResourceError):
            # Unlike pydantic's parser, `json` takes the half of a surrogate pair that a cut string can end in.
            message = jsonrpc_message_adapter.validate_python(json.loads(line.decode(errors="replace")), by_name=False)
            await incoming.send(SessionMessage(message))


async def _send(stdin: asyncio.StreamWriter, outgoing: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for one in outgoing:
        stdin.write(one.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        await stdin.drain()


async def _keep_tail(stream: asyncio.StreamReader, tail: bytearray) -> None:
    while chunk := await stream.read(1 << 16):
        tail += chunk
        del tail[:-4096]
