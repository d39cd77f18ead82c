"""`mdagent serve` on PostgreSQL: turns a second, memory for an idle session, and a worker killed midway."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from acp import RequestError
from acp.ws.client import create_websocket_stream
from interfaces import Client
from stage import MODEL, PROGRAM, Stage, megabytes, table

from mdagent.adapters.store.postgres import PostgresStore
from mdagent.ports.log import Result
from support.postgres import postgres_server

SESSIONS, TURNS, STEPS = 200, 10, 4
_TOKEN = "benchmark-token-0123456789"


@asynccontextmanager
async def _worker(stage: Stage, url: str) -> AsyncIterator[tuple[asyncio.subprocess.Process, Client]]:
    config = stage.file({"model": MODEL, "memory": {"use": "postgres", "url": url}})
    command = PROGRAM, "serve", "--port", "0", "--root", str(stage.root / "projects"), "--config", config
    env = {**stage.env, "MDAGENT_SERVE_TOKEN": _TOKEN}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE)
    try:
        assert process.stdout
        address = (await process.stdout.readline()).decode().split()[-1]
        client = Client(await create_websocket_stream(address, headers={"Authorization": f"Bearer {_TOKEN}"}))
        async with client.connection:
            await client.ask("initialize", protocolVersion=1)
            await client.turn(await client.new(stage.folder()), stage.prompt())
            yield process, client
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def _throughput(stage: Stage, url: str, count: int) -> list[object]:
    folder, prompt = stage.folder(), stage.prompt(deltas=20)

    async def talk(client: Client, session: str) -> None:
        for _ in range(TURNS):
            assert await client.turn(session, prompt) == "w " * 20

    async with AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(_worker(stage, url)) for _ in range(count)]
        before = sum(megabytes(process.pid) for process, _ in workers)
        clients = itertools.islice(itertools.cycle(client for _, client in workers), SESSIONS)
        sessions = [(client, await client.new(folder)) for client in clients]
        for client, session in sessions:
            await client.turn(session, prompt)
        idle = (sum(megabytes(process.pid) for process, _ in workers) - before) * 1024 / SESSIONS
        started = time.perf_counter()
        await asyncio.gather(*itertools.starmap(talk, sessions))
        return [count, SESSIONS * TURNS / (time.perf_counter() - started), idle]


async def _failover(stage: Stage, url: str) -> list[list[object]]:
    """Each step appends its own name to a file, so the files say what really ran, and how often."""
    folder = stage.folder()
    shown: set[str] = set()  # the steps that a client saw complete
    takeovers: list[float] = []

    async def work(number: int, client: Client, session: str) -> None:
        calls = [("run_command", {"command": f"echo {number}.{step} | tee -a ran{number}"}) for step in range(STEPS)]
        try:
            await client.turn(session, stage.prompt(calls, pause=0.05))
        except ConnectionError:
            shown.update(
                one["rawOutput"].strip() for one in client.updates[session] if one.get("status") == "completed"
            )
            await spare.ask("session/resume", sessionId=session, cwd=str(folder), mcpServers=[])
            while not await _went_on(spare, session, stage.prompt()):
                await asyncio.sleep(0.1)
            takeovers.append(time.perf_counter() - killed)
        else:
            shown.update(f"{number}.{step}" for step in range(STEPS))

    async with _worker(stage, url) as (doomed, first), _worker(stage, url) as (_, spare):
        clients = itertools.islice(itertools.cycle((first, spare)), SESSIONS)
        sessions = [(number, client, await client.new(folder)) for number, client in enumerate(clients)]
        working = asyncio.gather(*itertools.starmap(work, sessions))
        while len(_ran(folder)) < SESSIONS * STEPS / 2 and not working.done():
            await asyncio.sleep(0.05)
        killed = time.perf_counter()
        doomed.kill()
        await working
    store = PostgresStore(url=url)
    logs = [await store.read(session) for _, _, session in sessions]
    await store.close()
    stored = {entry.output.text.strip() for log in logs for entry in log if isinstance(entry, Result)}
    return [
        ["Sessions cut off by the kill, and taken over", len(takeovers)],
        ["Seconds until the last of them had taken another turn", max(takeovers)],
        ["Steps that ran", len(_ran(folder))],
        ["Steps seen to complete, but not stored", len(shown - stored)],
        ["Steps that ran twice", sum(times > 1 for times in Counter(_ran(folder)).values())],
    ]


async def _went_on(client: Client, session: str, prompt: str) -> bool:
    try:
        return await client.turn(session, prompt) == "w "
    except RequestError as error:
        if error.data != {"code": "session_busy"}:
            raise
        return False


def _ran(folder: Path) -> list[str]:
    return [line for path in folder.glob("ran*") for line in path.read_text().split()]


async def service(stage: Stage) -> None:
    stage.folder()
    with postgres_server() as server:
        rows = [await _throughput(stage, server.new_database(), count) for count in (1, 2)]
        table(f"{SESSIONS} sessions at once", ["Workers", "Turns a second", "KB for an idle session"], rows)
        rows = await _failover(stage, server.new_database())
        table(f"{SESSIONS} sessions on two workers, one killed midway", ["", "Count"], rows)
