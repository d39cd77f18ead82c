import asyncio
import gc
import os
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from mdagent.adapters.store import sql, sqlite_database
from mdagent.adapters.store.sqlite import SqliteStore
from mdagent.ports.errors import ConfigError, SessionBusyError, StoreError
from mdagent.ports.log import Note, Remark
from support.stores import info, other_process, remarks, save


@pytest.fixture
def store(path, connect):
    return connect(path)


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def on_disk(path):
    # By another process: closing a file here would drop this one's locks on it.
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout


def test_nothing_heavy_is_imported_until_first_use(path):
    code = (
        "import sys; from mdagent.adapters.store import codec, memory, postgres, sqlite;"
        "sqlite.SqliteStore(path=sys.argv[1]); print({'peewee', 'psycopg', 'sqlite3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "set()\n"


async def test_reading_creates_nothing_and_later_sees_what_another_wrote(store, path, connect, tmp_path):
    assert (await store.info("s"), await store.read("s"), await store.sessions()) == (None, [], [])
    assert await store.notes("/work", "coder", 5) == []
    assert list(tmp_path.iterdir()) == []
    await save(connect(path), info())
    assert await store.sessions() == [info()]


async def test_files_and_folders_are_private_and_do_not_pile_up(store, path):
    umask = os.umask(0)
    try:
        for name in "a", "../b", "c/d":
            await save(store, info(name), *remarks("text"))
    finally:
        os.umask(umask)
    modes = {one.name: one.stat().st_mode & 0o777 for one in path.parent.iterdir()}
    assert modes == {f"memory.db{end}": 0o600 for end in ("", "-wal", "-shm", "-claims")}
    assert [folder.stat().st_mode & 0o777 for folder in path.parents[:2]] == [0o700, 0o700]
    await store.close()
    assert sorted(one.name for one in path.parent.iterdir()) == ["memory.db", "memory.db-claims"]
    assert query(path, "PRAGMA journal_mode") == [("wal",)]


async def test_another_programs_database_keeps_its_data_and_settings(connect, tmp_path):
    path = tmp_path / "theirs.db"
    query(path, "CREATE TABLE sessions AS SELECT 'theirs' AS name")
    query(path, "PRAGMA user_version = 7")
    path.chmod(0o640)
    store = connect(path)
    await save(store, info(), *remarks("ours"))
    async with store.claim("s") as writer:
        await writer.delete()
    await store.close()
    assert query(path, "SELECT * FROM sessions, pragma_user_version, pragma_journal_mode") == [("theirs", 7, "delete")]
    names = [name.removeprefix("sqlite_autoindex_") for (name,) in query(path, "SELECT name FROM sqlite_master")]
    assert [name for name in names if not name.startswith("mdagent_")] == ["sessions"]
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("outer", "inner", "mode"), [("ext4", "nfs4", "delete"), ("nfs", "ext4", "wal")])
async def test_a_network_file_system_gets_no_write_ahead_log(connect, tmp_path, monkeypatch, outer, inner, mode):
    path = tmp_path / "my home" / "memory.db"
    mounts = tmp_path / "mounts"
    mounts.write_text(f"a / {outer} rw 0 0\nb {tmp_path}/my\\040home {inner} rw 0 0\nc {tmp_path}/my cifs rw 0 0\n")
    monkeypatch.setattr(sqlite_database, "MOUNTS", mounts)
    store = connect(path)
    await save(store, info())
    await store.close()
    assert query(path, "PRAGMA journal_mode") == [(mode,)]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"x", lambda _: b"my notes\n" * 99, lambda data: data[:9000], lambda data: data[:4096].ljust(len(data))],
    ids=["one byte", "text", "cut short", "pages overwritten"],
)
async def test_a_damaged_file_is_named_and_left_alone(store, path, damage):
    await save(store, info(), *remarks("a"))
    await store.close()
    path.write_bytes(damaged := damage(path.read_bytes()))
    for use in store.sessions(), save(store, info("new"), *remarks("b")):
        with pytest.raises(StoreError, match=f"{path} is damaged"):
            await use
    await store.close()
    assert path.read_bytes() == damaged


@pytest.mark.parametrize("name", ["folder", "file/memory.db"])
async def test_an_unusable_path_is_named(connect, tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    store = connect(tmp_path / name)
    for use in store.sessions(), save(store, info()):
        with pytest.raises(StoreError, match=f"{tmp_path / name}.*another path"):
            await use


@pytest.mark.parametrize("name", ["", ":memory:"])
def test_a_path_must_name_a_file(name):
    with pytest.raises(ConfigError, match="in-memory"):
        SqliteStore(path=name)


@pytest.mark.parametrize("large", [False, True])
async def test_delete_leaves_no_text_and_gives_the_space_back(store, path, monkeypatch, large):
    if large:
        monkeypatch.setattr(sqlite_database, "REWRITE_AT_ONCE", 0)
    chance = random.Random(1)
    words = [f"<secret{number}>" for number in range(20)]
    for word in chance.choices(words, k=700):  # interleaved and of mixed sizes, so that each delete moves others' rows
        text = word * int(chance.paretovariate(0.6) % 1000)
        await save(store, info(word, title=word), Remark(text), Note(0, word))
    for word in words:
        assert word.encode() in on_disk(path)
        async with store.claim(word) as writer:
            await writer.delete()
        if large and word in words[1::2]:
            await store.close()
        if not large or word in words[1::2]:
            left = on_disk(path)
            assert [gone for gone in words[: words.index(word) + 1] if gone.encode() in left] == []
    assert len(on_disk(path)) < 128 * 1024


async def test_a_locked_database_holds_up_neither_the_loop_nor_a_refusal(store, path):
    await save(store, info(), *remarks("a"))
    with closing(sqlite3.connect(path, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        waiting = asyncio.create_task(save(store, info(), *remarks("b")))
        await asyncio.sleep(0.05)
        with pytest.raises(SessionBusyError):
            await save(store, info())
        assert not waiting.done()
    await waiting
    assert await store.read("s") == remarks("a", "b")


async def test_a_database_that_stays_locked_is_named(store, path, monkeypatch):
    await save(store, info())
    monkeypatch.setattr(sql, "PATIENCE", 0)
    with closing(sqlite3.connect(path, isolation_level=None)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match=f"keeps {path} locked"):
            await save(store, info(), *remarks("b"))


async def test_a_claim_is_free_the_moment_its_holder_is_dead(store, path):
    with other_process("hold", path) as holder:
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(SessionBusyError):
            await save(store, info())
    await save(store, info(), *remarks("next"))
    assert await store.read("s") == remarks("held", "next")


async def test_a_claim_outlasts_the_others_of_its_process_under_any_name(store, path, connect, tmp_path):
    (tmp_path / "link.db").symlink_to(path)
    alias = connect(tmp_path / "link.db")
    async with store.claim("s"):
        await save(alias, info("other"))
        with pytest.raises(SessionBusyError):
            await save(alias, info())
        await alias.close()
        with other_process("try", path) as rival:
            assert rival.stdout.readline() == "busy\n"


def test_a_store_that_is_dropped_ends_its_thread(path):
    before = set(threading.enumerate())
    asyncio.run(save(SqliteStore(path=str(path)), info()))
    gc.collect()
    for worker in set(threading.enumerate()) - before:
        worker.join(30)
    assert set(threading.enumerate()) <= before


async def test_looking_things_up_takes_no_more_steps_among_many_sessions(store):
    async def steps():
        count = []
        await store._pool.run(
            "", lambda one: one._database.connection().set_progress_handler(lambda: count.append(1), 1)
        )
        await store.info("0"), await store.read("0"), await store.notes("/work", "coder", 5)
        await store.sessions(limit=5), await store.sessions(cwd="/work", before=(15, "15"), limit=5)
        return len(count)

    async def add(numbers):
        for number in numbers:
            await save(store, info(str(number), updated=number), Note(0, "n"))
            await save(store, info(f"untitled {number}", title="", updated=number))

    await add(range(20))
    few = await steps()
    await add(range(20, 200))
    assert await steps() <= few
