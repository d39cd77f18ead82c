import asyncio
import os

import pytest

from mdagent.ports.errors import SessionBusyError, StoreError
from mdagent.ports.log import Note, Prompt, Remark, Undone
from mdagent.ports.messages import Text
from support.stores import info, remarks, save

pytestmark = pytest.mark.parametrize("place", ["memory", "sqlite", "postgres"], indirect=True)


async def test_an_empty_store_knows_nothing(store):
    assert await store.info("s") is None
    assert (await store.read("s"), await store.sessions(), await store.notes("/work", "coder", 5)) == ([], [], [])


async def test_entries_are_read_in_order_from_any_position(store):
    await save(store, info(title=""), *remarks("a", "b"))
    await save(store, info("other"), *remarks("x"))
    await save(store, info(cwd="/moved", updated=1.1234567891234), *remarks("c"))
    assert [await store.read("s", start) for start in (0, 2, 3, 9)] == [remarks("a", "b", "c"), remarks("c"), [], []]
    assert await store.info("s") == info(cwd="/moved", updated=1.1234567891234)


async def test_an_append_of_nothing_stores_the_info(store):
    await save(store, info(title="first"))
    assert await store.info("s") == info(title="first")
    await save(store, info(), *remarks("a"))
    assert await store.read("s") == remarks("a")


async def test_any_text_is_kept_as_it_is(store):
    for text in ["", "nul\0here", "\ud800 \udcff", "../../x", "'; DROP TABLE x; -- %s :key", os.urandom(9000).hex()]:
        session = info(text, cwd=text, agent=text, title=f"about {text}")
        await save(store, session, Prompt((Text(text),)), Note(0, text))
        assert await store.read(text) == [Prompt((Text(text),)), Note(0, text)]
        assert [await store.info(text)] == await store.sessions(cwd=text) == [session]
        assert await store.notes(text, text, 5) == [(text, Note(0, text))]


async def test_an_append_at_the_wrong_position_writes_nothing(store):
    async with store.claim("s") as writer:
        with pytest.raises(StoreError, match="not 1 entries long"):
            await writer.append(info(), 1, remarks("early"))
        assert await store.info("s") is None
        await writer.append(info(), 0, [Remark("a"), Note(0, "n")])
        for position in 0, 1, 3:
            with pytest.raises(StoreError, match=f"not {position} entries long"):
                await writer.append(info(cwd="/else", title="changed"), position, [Remark("a"), Note(0, "n")])
    assert (await store.read("s"), await store.sessions(cwd="/work")) == ([Remark("a"), Note(0, "n")], [info()])
    assert await store.notes("/work", "coder", 5) == [("s", Note(0, "n"))]


async def test_a_session_has_one_writer_at_a_time(store):
    async with store.claim("s"), store.claim("other"):
        for _ in range(2):
            with pytest.raises(SessionBusyError, match="'s' is in use"):
                await save(store, info(), *remarks("second"))
    with pytest.raises(KeyError):
        async with store.claim("s"):
            raise KeyError
    await save(store, info(), *remarks("third"))
    assert await store.read("s") == remarks("third")


async def test_a_writer_is_good_only_for_its_session_and_its_claim(store):
    async with store.claim("s") as writer:
        await writer.append(info(), 0, remarks("a"))
        with pytest.raises(StoreError, match="claim is on session 's'"):
            await writer.append(info("other"), 0, remarks("stray"))
    for late in writer.append(info(), 1, remarks("late")), writer.delete():
        with pytest.raises(StoreError, match="has ended"):
            await late
    assert (await store.read("s"), await store.read("other")) == (remarks("a"), [])


async def test_appends_made_together_land_in_order(store):
    async with store.claim("s") as writer:
        await asyncio.gather(*(writer.append(info(), at, remarks(str(at))) for at in range(20)))
    assert await store.read("s") == remarks(*map(str, range(20)))


async def test_a_turn_cancelled_at_any_point_leaves_whole_appends_and_no_claim(store):
    for ticks in range(40):
        turn = asyncio.create_task(save(store, info(), *remarks("a", "b")))
        for _ in range(ticks):
            await asyncio.sleep(0.0001 if ticks % 2 else 0)
        turn.cancel()
        await asyncio.wait([turn])
        assert turn.cancelled() or turn.result() is None
        stored = await store.read("s")
        assert stored == remarks("a", "b") * (len(stored) // 2)
        async with store.claim("s") as writer:
            await writer.append(info(), len(stored), remarks("a", "b"))


async def test_sessions_with_a_title_are_listed_newest_first_in_pages(store):
    listed = [info(name, cwd=f"/{name.lower()}", updated={"e": 9, "z": 1}.get(name, 5)) for name in "eébaBAz"]
    for session in [*sorted(listed, key=repr), info("untitled", cwd="/a", title="", updated=7)]:
        await save(store, session)
    assert await store.sessions() == listed
    assert await store.sessions(limit=2) == listed[:2]
    assert await store.sessions(before=(5, "é"), limit=3) == listed[2:5]
    assert await store.sessions(before=(5, "B")) == listed[5:]
    assert await store.sessions(cwd="/a") == [listed[3], listed[5]]
    assert await store.sessions(cwd="/a", before=(5, "a")) == [listed[5]]


async def test_notes_are_the_newest_of_one_agent_in_one_folder(store):
    await save(store, info("one", updated=1), Note(0, "oldest"))
    await save(store, info("one", updated=4), Note(1, "newer"), Note(2, "newest", "embedder", b"\0\1"))
    await save(store, info("two", updated=2), Note(0, "older"))
    await save(store, info("far", cwd="/else", updated=9), Note(0, "elsewhere"))
    await save(store, info("alike", cwd="/workc", agent="oder", updated=9), Note(0, "another's"))
    assert await store.notes("/work", "coder", 3) == [
        ("one", Note(2, "newest", "embedder", b"\0\1")),
        ("one", Note(1, "newer")),
        ("two", Note(0, "older")),
    ]


async def test_an_undone_turn_has_no_note_whichever_came_first(store):
    await save(store, info("other", updated=0), Note(1, "another session's"))
    await save(store, info(), Note(0, "kept"), Note(1, "undone"), Undone(1), Undone(1))
    await save(store, info(), Undone(2), Note(2, "late"))
    assert [note.text for _, note in await store.notes("/work", "coder", 2)] == ["kept", "another session's"]


async def test_notes_move_with_their_session(store):
    await save(store, info(), Note(0, "n"))
    await save(store, info(cwd="/moved"))
    assert await store.notes("/work", "coder", 5) == []
    assert await store.notes("/moved", "coder", 5) == [("s", Note(0, "n"))]


async def test_delete_removes_one_session_and_frees_its_id(store):
    async with store.claim("unknown") as writer:
        await writer.delete()
    await save(store, info("other"), *remarks("kept"))
    await save(store, info(), Note(5, "gone"), Undone(0))
    async with store.claim("s") as writer:
        await writer.delete()
    assert (await store.info("s"), await store.read("s"), await store.sessions()) == (None, [], [info("other")])
    await save(store, info(), Note(0, "new"))
    assert await store.notes("/work", "coder", 5) == [("s", Note(0, "new"))]
    assert await store.read("other") == remarks("kept")


def test_one_store_serves_one_event_loop_after_another(store):
    for text in "ab":
        asyncio.run(save(store, info(), Remark(text)))
    assert asyncio.run(store.read("s")) == remarks("a", "b")
