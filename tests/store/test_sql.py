"""What both SQL stores promise beyond the port."""

import asyncio
import logging
import random
import threading
from contextlib import ExitStack

import pytest

from mdagent.adapters.store import schema
from mdagent.ports.errors import SessionBusyError, StoreError
from mdagent.ports.log import Ended, Note, Remark
from support.stores import info, other_process, remarks, save, step, until_free

pytestmark = pytest.mark.parametrize("place", ["sqlite", "postgres"], indirect=True)


def execute(store, statement):
    return store._pool.run("", lambda database: database._open() and database._execute(statement).rowcount)


async def test_two_stores_on_one_database_share_sessions_and_claims(place, connect):
    one, two = connect(place), connect(place)
    async with one.claim("s") as writer:
        await writer.append(info(), 0, remarks("a"))
        with pytest.raises(SessionBusyError):
            await save(two, info())
        assert await two.read("s") == remarks("a")


async def test_stores_on_different_databases_are_apart(store, connect, tmp_path):
    other = connect(tmp_path / "other.db")
    async with store.claim("s") as writer:
        await save(other, info(), *remarks("there"))
        await writer.append(info(), 0, remarks("here"))
    assert (await store.read("s"), await other.read("s")) == (remarks("here"), remarks("there"))


async def test_a_claim_ends_only_after_the_append_in_flight(place, connect):
    one, two = connect(place), connect(place)
    assert await two.read("s") == []
    async with one.claim("s") as writer:
        append = asyncio.create_task(writer.append(info(), 0, remarks("a") * 500))
        await asyncio.sleep(0)
    assert len(await two.read("s")) == 500
    await append


async def test_a_cancelled_append_is_settled_when_the_cancellation_arrives(place, connect):
    one, two = connect(place), connect(place)
    async with one.claim("s") as writer:
        append = asyncio.create_task(writer.append(info(), 0, remarks("a") * 500))
        await asyncio.sleep(0)
        append.cancel()
        with pytest.raises(asyncio.CancelledError):
            await append
        assert len(await two.read("s")) == 500


async def test_eight_processes_open_a_new_database_at_once(place, store):
    with ExitStack() as stack:
        processes = [stack.enter_context(other_process("open", place, str(number))) for number in range(8)]
        assert [one.stdout.readline() for one in processes] == ["ready\n"] * 8
        for one in processes:
            one.stdin.write("go\n")
        assert [one.wait(60) for one in processes] == [0] * 8  # and none of them called close
    assert [await store.read(str(number)) for number in range(8)] == [remarks(str(number)) for number in range(8)]


async def test_a_claim_ends_with_its_process_even_if_a_child_lives_on(place, store):
    with other_process("fork", place) as holder:
        assert holder.stdout.readline() == "forked\n"
        with pytest.raises(SessionBusyError):
            await save(store, info())
        holder.kill()
        await until_free(store, "s")
        await save(store, info(), *remarks("next"))
    assert (await store.read("s"), await store.read("child")) == (remarks("held", "next"), remarks("from the child"))


async def test_a_kill_during_appends_loses_none_that_returned_and_leaves_none_in_part(place, store):
    chance = random.Random(1)
    for name in "abcd":
        with other_process("write", place, name) as writer:
            said = [writer.stdout.readline()]
            await asyncio.sleep(chance.uniform(0, 0.03))
            writer.kill()
            writer.wait()
            acknowledged = int("".join(said + writer.stdout.readlines()).split()[-1])
        stored = await store.read(name)
        assert len(stored) in (acknowledged, acknowledged + 3)
        assert stored == [entry for at in range(0, len(stored), 3) for entry in step(at)]
        assert (await store.info(name)).updated == len(stored)
    await until_free(store, "a")
    await save(store, info("a"), *remarks("it goes on"))


async def test_a_migration_runs_once_and_whole_or_not_at_all(place, connect, monkeypatch):
    def add_table(database):
        database.execute_sql("CREATE TABLE mdagent_next (n INTEGER)")

    def fail(database):
        database.execute_sql("not sql")

    await save(connect(place), info(), *remarks("old"))
    first = schema.MIGRATIONS
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, add_table, fail))
    with pytest.raises(StoreError, match="syntax error"):
        await connect(place).read("s")
    monkeypatch.setattr(schema, "MIGRATIONS", (*first, add_table))
    assert await asyncio.gather(*(connect(place).read("s") for _ in range(6))) == [remarks("old")] * 6

    monkeypatch.setattr(schema, "MIGRATIONS", first)
    older = connect(place)
    for use in older.read("s"), save(older, info()):
        with pytest.raises(StoreError, match=r"A newer mdagent wrote .*Upgrade mdagent"):
            await use


@pytest.mark.parametrize(
    ("damage", "cause"),
    [("UPDATE mdagent_entries SET body = key", "is not JSON"), ("DELETE FROM mdagent_entries", "is missing")],
)
async def test_a_damaged_entry_is_named_and_harms_no_other_session(store, damage, cause):
    await save(store, info(), Remark("a"), Note(0, "lost"), Remark("c"))
    await save(store, info("other"), Note(0, "kept"))
    await execute(store, f"{damage} WHERE position = 1")
    with pytest.raises(StoreError, match=f"Entry 1 of session 's' in .* {cause}"):
        await store.read("s")
    assert await store.notes("/work", "coder", 5) == [("other", Note(0, "kept"))]


async def test_an_entry_that_could_not_be_read_back_is_refused(store):
    with pytest.raises(StoreError, match=r"entry\.reason must be one of"):
        await save(store, info(), Remark("a"), Ended("bored"))
    assert await store.info("s") is None


async def test_close_leaves_no_thread_and_the_store_can_be_used_again(store):
    before = set(threading.enumerate())
    await save(store, info(), *remarks("a"))
    await store.close()
    assert set(threading.enumerate()) <= before
    assert await store.read("s") == remarks("a")


async def test_a_hosts_debug_log_never_gets_the_conversation(store, caplog):
    caplog.set_level(logging.DEBUG)
    await save(store, info(title="heron"), *remarks("heron"))
    assert "heron" not in caplog.text
