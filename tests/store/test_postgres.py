import asyncio
import signal
import socket
import sys
import time
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from mdagent.adapters.store.postgres import PostgresStore
from mdagent.ports.errors import ConfigError, MdagentError, SessionBusyError, StoreError
from support.postgres import PASSWORD, require_postgres
from support.stores import info, other_process, remarks, save, until_free


def connections(server, url):
    name = url.rpartition("/")[2]
    return server.execute(f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{name}'")[0][0]


@asynccontextmanager
async def relay(server, url, at_commit):
    """A URL that leads to the server by way of us. Once `at_commit` has an item, the next commit meets that fate."""
    tasks = set()

    async def serve(client, to_client):
        tasks.add(asyncio.current_task())
        upstream, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        fate = None

        async def answers():
            while (data := await upstream.read(65536)) and fate != "answer lost":
                to_client.write(data)
            to_client.close()

        answering = asyncio.create_task(answers())
        with suppress(ConnectionError, asyncio.CancelledError):
            while data := await client.read(65536):
                fate = at_commit.pop() if b"COMMIT" in data and at_commit else fate
                if fate == "request lost":
                    break
                if fate != "silence":
                    to_server.write(data)
        to_server.close()
        await asyncio.wait([answering])

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        yield url.replace(f":{server.port}/", f":{listener.sockets[0].getsockname()[1]}/")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


def test_without_the_driver_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"pip install 'mdagent\[postgres\]'"):
        PostgresStore(url="postgresql://127.0.0.1/db")


@pytest.mark.parametrize("setting", ["connections", "claim_seconds"])
def test_a_useless_setting_is_named(setting):
    require_postgres()
    with pytest.raises(ConfigError, match=f"memory.{setting} must be"):
        PostgresStore(url="postgresql://127.0.0.1/db", **{setting: 0})


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://mdagent:hunter2@127.0.0.1:{port}/postgres",
        "postgres://mdagent@127.0.0.1:{port}/postgres?password=hunter2",
        "postgresql://mdagent:hunter2@127.0.0.1:{closed}/postgres",
        "postgresql://mdagent:hunter2%zz@127.0.0.1:{port}/postgres",
        "postgresql://mdagent:hunter2%ff@127.0.0.1:{port}/postgres",
        "postgresql://mdagent:hunter2@[127.0.0.1:{port}/postgres",
        "postgresql://mdagent:hunter2@127.0.0.1:{port}/postgres?hunter2",
        "postgresql://mdagent:hunter2@127.0.0.1:{port}/postgres?connect_timeout=soon",
        "postgresql://mdagent:a@hunter2@127.0.0.1:{port}/postgres",
        "postgresql://127.0.0.1:{port}/hunter2@127.0.0.1/postgres",
        "postgresql://127.0.0.1:hunter2/postgres",
        "postgresql:/mdagent:hunter2@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password hunter2",
    ],
)
async def test_no_error_shows_the_password(server, template):
    with socket.socket() as closed, pytest.raises(MdagentError, match=r"memory\.url") as caught:
        closed.bind(("127.0.0.1", 0))
        await save(PostgresStore(url=template.format(port=server.port, closed=closed.getsockname()[1])), info())
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


async def test_a_missing_database_is_named(server, connect):
    with pytest.raises(StoreError, match='database "absent" does not exist') as caught:
        await connect(server.url.rpartition("/")[0] + "/absent").sessions()
    assert PASSWORD not in str(caught.value)


async def test_many_claims_share_a_few_connections_and_close_ends_them(server, connect):
    url = server.new_database()
    store = connect(url)
    async with AsyncExitStack() as stack:
        writers = await asyncio.gather(*(stack.enter_async_context(store.claim(str(n))) for n in range(200)))
        await asyncio.gather(*(one.append(info(str(n)), 0, remarks("a")) for n, one in enumerate(writers)))
        assert connections(server, url) <= 5
    assert len(await store.sessions(limit=500)) == 200
    assert server.execute("SELECT count(*) FROM mdagent_claims", url) == [(0,)]
    await store.close()
    async with asyncio.timeout(30):
        while connections(server, url):
            await asyncio.sleep(0.01)


async def test_a_living_holder_keeps_its_claim_even_with_its_loop_blocked(url, connect):
    async with connect(url, claim_seconds=1).claim("s") as writer:
        time.sleep(1.3)
        with pytest.raises(SessionBusyError):
            await save(connect(url), info())
        await writer.append(info(), 0, remarks("still mine"))


async def test_a_frozen_holder_loses_its_claim_and_cannot_write_when_it_wakes(url, connect):
    store = connect(url)
    with other_process("hold", url) as holder:
        assert holder.stdout.readline() == "held\n"
        holder.send_signal(signal.SIGSTOP)
        await until_free(store, "s")
        async with store.claim("s") as writer:
            holder.send_signal(signal.SIGCONT)
            holder.stdin.write("go on\n")
            assert holder.stdout.readline() == "StoreError\n"
            assert holder.wait(30) == 0
            await writer.append(info(), 1, remarks("successor"))
    assert await store.read("s") == remarks("held", "successor")


async def test_a_holder_that_falls_silent_inside_a_transaction_is_replaced(server, url, connect):
    at_commit, successor = [], connect(url)
    async with relay(server, url, at_commit) as relayed:
        holder = connect(relayed, claim_seconds=0.5)
        async with holder.claim("s") as writer:
            await holder._heartbeat.stop()
            at_commit.append("silence")
            stuck = asyncio.create_task(writer.append(info(), 0, remarks("never committed")))
            await until_free(successor, "s")
            await save(successor, info(), *remarks("successor"))
            with pytest.raises(StoreError, match="has ended"):
                await stuck
    assert await successor.read("s") == remarks("successor")


@pytest.mark.parametrize("fate", ["answer lost", "request lost"])
async def test_an_append_whose_commit_got_no_answer_is_stored_once(server, url, connect, fate):
    at_commit = []
    async with relay(server, url, at_commit) as relayed, connect(relayed).claim("s") as writer:
        for position in 0, 2:
            at_commit.append(fate)
            await writer.append(info(), position, remarks("a", "b"))
            assert not at_commit
    assert await connect(url).read("s") == remarks("a", "b", "a", "b")


@pytest.mark.parametrize("crash", [False, True])
async def test_a_turn_goes_on_through_a_restart_of_the_database(server, url, connect, crash):
    store = connect(url)
    async with store.claim("s") as writer:
        await writer.append(info(), 0, remarks("0"))
        restart = asyncio.create_task(asyncio.to_thread(server.restart, crash=crash))
        count = 1
        while not restart.done():
            await writer.append(info(), count, remarks(str(count)))
            count += 1
        await restart
    assert await store.read("s") == remarks(*map(str, range(count)))
    assert await store.sessions() == [info()]
