"""Helpers for testing stores. Run as a program, this is another process that uses one: `stores.py ROLE PLACE NAME`."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager

from mdagent.adapters.store.postgres import PostgresStore
from mdagent.adapters.store.sqlite import SqliteStore
from mdagent.ports.errors import SessionBusyError
from mdagent.ports.log import Remark
from mdagent.ports.store import SessionInfo


def info(session_id="s", *, cwd="/work", agent="coder", title="A title", updated=1.0):
    return SessionInfo(session_id, cwd, agent, title, updated)


def remarks(*texts):
    return [Remark(text) for text in texts]


def step(position):
    """Three entries that say where they belong."""
    return [Remark(f"{at} " * 400) for at in range(position, position + 3)]


async def save(store, session, *entries):
    async with store.claim(session.id) as writer:
        await writer.append(session, len(await store.read(session.id)), entries)


async def until_free(store, session_id):
    async with asyncio.timeout(30):
        while True:
            try:
                async with store.claim(session_id):
                    return
            except SessionBusyError:
                await asyncio.sleep(0.02)


@contextmanager
def other_process(role, place, name="s"):
    command = [sys.executable, "-P", __file__, role, str(place), name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        try:
            yield process
        finally:
            process.kill()


def _say(word):
    print(word, flush=True)


async def _open(store, name):
    store._pool.database()  # its imports, so that the race is for the database and not for the processor
    _say("ready")
    sys.stdin.readline()
    await save(store, info(name), *remarks(name))


async def _hold(store, name):
    async with store.claim(name) as writer:
        await writer.append(info(name), 0, remarks("held"))
        _say("held")
        sys.stdin.readline()
        try:
            await writer.append(info(name), 1, remarks("late"))
        except Exception as error:
            _say(type(error).__name__)


async def _fork(store, name):
    async with store.claim(name) as writer:
        await writer.append(info(name), 0, remarks("held"))
        if not os.fork():
            asyncio.run(save(store, info("child"), *remarks("from the child")))
            _say("forked")
            sys.stdin.readline()
            os._exit(0)
        time.sleep(60)


async def _write(store, name):
    async with store.claim(name) as writer:
        position = len(await store.read(name))
        while True:
            await writer.append(info(name, updated=position + 3), position, step(position))
            position += 3
            _say(position)


async def _try(store, name):
    try:
        async with store.claim(name):
            _say("free")
    except SessionBusyError:
        _say("busy")


if __name__ == "__main__":
    role, place, name = sys.argv[1:]
    store = PostgresStore(url=place, claim_seconds=1) if place.startswith("postgres") else SqliteStore(path=place)
    asyncio.run(globals()[f"_{role}"](store, name))
