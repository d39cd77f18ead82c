"""What must not grow: start-up, resuming and listing in a full store, a step in a long session, and memory."""

import asyncio
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from features import source
from interfaces import Client, acp_process
from stage import MODEL, PROGRAM, Stage, megabytes, milliseconds, table

from mdagent.adapters.store.sqlite import SqliteStore

EXAMPLES = Path(__file__).resolve().parent.parent / "examples" / "agents"


async def start(stage: Stage) -> None:
    async def command(*words: str) -> None:
        subprocess.run(words, cwd=EXAMPLES, env=stage.env, check=True, capture_output=True)

    async def first_turn(model: str) -> None:
        async with acp_process(stage, "--model", model) as client:
            await client.turn(await client.new(stage.root / "projects"), stage.prompt())

    stage.folder()
    works = {
        '`python -c "import asyncio"`': partial(command, sys.executable, "-c", "import asyncio"),
        "`mdagent --help`": partial(command, PROGRAM, "--help"),
        "`mdagent check reviewer`": partial(command, PROGRAM, "check", "reviewer"),
        **{
            f"`mdagent acp`, one turn on {sdk}, exit": partial(first_turn, f"{sdk}/bench")
            for sdk in ("openai", "mistral", "anthropic")
        },
    }
    table("Whole processes, in ms", ["", "Time"], [[name, await milliseconds(work, 7)] for name, work in works.items()])


async def store(stage: Stage) -> None:
    folder, database, rows = stage.folder(), SqliteStore(path=str(stage.root / ".agentproto/mdagent/memory.db")), []
    async with acp_process(stage, "--model", MODEL) as client:
        session = await client.new(folder)
        for _ in range(10):
            await client.turn(session, stage.prompt(deltas=200))
        info, entries, stored = await database.info(session), await database.read(session), 1
        assert info
        for count in (100, 10_000):
            for number in range(stored, count):
                async with database.claim(copy := f"copy-{number}") as writer:
                    await writer.append(replace(info, id=copy, updated=info.updated - number), 0, entries)
            stored = count
            where = {"sessionId": session, "cwd": str(folder), "mcpServers": []}
            asks = [("session/list", {"cwd": str(folder)}), ("session/resume", where), ("session/load", where)]
            rows.append([f"{count:,}", *[await milliseconds(partial(client.ask, m, **p), 21) for m, p in asks]])
    await database.close()
    table("A full store, in ms", ["Sessions of 10 turns", "List", "Resume", "Load"], rows)


async def long(stage: Stage) -> None:
    prompt, rows = stage.prompt(deltas=150) + "word " * 40, []
    async with acp_process(stage, "--model", MODEL) as client:
        session, taken = await client.new(stage.folder()), []
        for number in range(1, 1001):
            taken.append(await milliseconds(partial(client.turn, session, prompt)))
            if number in (10, 100, 1000):
                rows.append([f"Turn {number:,} of a session", sorted(taken[-5:])[2]])
        rows.append(["`/undo` there", await milliseconds(partial(client.turn, session, "/undo"), 3)])
        rows.append(["`/compact` there", await milliseconds(partial(client.turn, session, "/compact"))])
        rows.append(["A turn after that", await milliseconds(partial(client.turn, session, prompt), 5)])
        rows += await _large_file(stage, client)
    table("Long sessions and large files over ACP, in ms", ["", "Time"], rows)


async def _large_file(stage: Stage, client: Client) -> list[list[object]]:
    (folder := stage.folder()).joinpath("big.py").write_text(source(440_000) + "mark = 0\n")
    session = await client.new(folder)
    edit = stage.prompt([("edit_file", {"path": "big.py", "old_string": "mark = 0", "new_string": "mark = 1"})])
    read = stage.prompt([("read_file", {"path": "big.py", "offset": 400_000, "limit": 100})])
    turns = {"A turn that reads from a 10 MB file": read, "A turn that edits it": edit, "`/undo` of that": "/undo"}
    return [[name, await milliseconds(partial(client.turn, session, prompt))] for name, prompt in turns.items()]


async def memory(stage: Stage) -> None:
    folder, rows = stage.folder(), []
    (folder / "a.py").write_text(source(200))
    prompt = stage.prompt([("read_file", {"path": "a.py"})], deltas=50)
    async with acp_process(stage, "--model", MODEL) as client:
        for turns in range(10, 2001, 10):
            session = await client.new(folder)
            for _ in range(10):
                await client.turn(session, prompt)
            await client.ask("session/close", sessionId=session)
            if turns in (100, 500, 1000, 2000):
                await asyncio.sleep(0.1)
                rows.append([f"{turns:,}", megabytes(client.pid)])
    table("Memory of `mdagent acp`, ten turns to a closed session", ["Turns", "PSS in MB"], rows)
