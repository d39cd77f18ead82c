import asyncio
import os
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from mdagent.adapters.tools import disk
from mdagent.adapters.tools.editing import edit
from mdagent.ports.errors import ToolError
from mdagent.ports.tools import Diff, Need

BOM = b"\xef\xbb\xbf"
ROWS = "".join(f"row {n}.\n" for n in range(1, 101))


@pytest.mark.parametrize(
    "before, old, new, after",
    [
        (b"p\r\nq\r\n", "p\nq", "p\nnew\nq", b"p\r\nnew\r\nq\r\n"),
        (b"p\nq\n", "p\r\nq", "p\r\nnew\r\nq", b"p\nnew\nq\n"),
        (b"p\r\nq\nr\r\n", "p\nq\nr", "p\nq\nR\nS", b"p\r\nq\nR\r\nS\r\n"),
        (b"p\r\nq", "q", "q\nr", b"p\r\nq\r\nr"),
        (BOM + b"p\n", "p", "P", BOM + b"P\n"),
        (b"\xff p \xe9\n", "p", "é", b"\xff \xc3\xa9 \xe9\n"),
        (b"p\n", "p", r"\1 $& \g<0>", b"\\1 $& \\g<0>\n"),
        (b"p\n", "p", "\ud800", "\ufffd\n".encode()),
        # Indentation is forgiven, and the new text is made to fit.
        (b"\t\tp\n\t\tq\n", "\tp\n\tq", "\tp\n\t\tin\nout", b"\t\tp\n\t\t\tin\n\tout\n"),
        (b"\tp\r\n\tq\r\nr\r\n", "    p\n    q\n", "    p\n        in\n", b"\tp\r\n\t\tin\r\nr\r\n"),
        (b"  p\n  q\n", "\tp\n\tq", "\tp\n\t\tq", b"  p\n    q\n"),
        (b"  p\n  q\n", "    p\n    q", "    p\n\n    r", b"  p\n\n  r\n"),
        (b"if p:\n    q\n", "if p:\nq", "if p:\nr\ns", b"if p:\n    r\n    s\n"),
        (b"p  \n\t\nq\n", "p\n\nq", "p\n\nr", b"p  \n\t\nr\n"),
        (b"o\n p\n q\nr\n", "p\nq\n", "", b"o\nr\n"),
        (b"o\n p\n q", "p\nq\n", "p\nr\n", b"o\n p\n r"),
    ],
)
async def test_an_edit_changes_only_its_own_bytes(session, put, before, old, new, after):
    path = put("f", before)
    await session.edit_file(path="f", old_string=old, new_string=new)
    assert path.read_bytes() == after


@pytest.mark.parametrize(
    "before, old, words",
    [
        ("p\np\np\n", "p", "occurs 3 times"),
        ("ppp", "pp", "occurs 2 times"),
        (" p\n q\n\tp\n\tq\n", "p\nq", "matches 2 places"),
        ("p", "", "is empty"),
        ("new", "new", "are the same"),
        ("p", "zebra", "Nothing in the file is like it"),
        (
            ROWS + "total = price * count\nend\n",
            "total = price*count",
            "100|row 100.\n101|total = price * count\n102|end",
        ),
        (b"caf\xe9 au lait\n", "caf\ufffd au lait", "leave it out"),
        (b"\0p", "p", "binary"),
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_a_doubtful_edit_changes_nothing_and_says_why(session, put, before, old, words):
    path = put("f", before)
    content = path.read_bytes()
    with pytest.raises(ToolError, match=re.escape(words)):
        await session.edit_file(path="f", old_string=old, new_string="new")
    assert path.read_bytes() == content


pieces = st.lists(st.sampled_from([b"a", b"b", b" ", b"\n", b"\r\n", b"\xe9", "é".encode()]), max_size=12).map(b"".join)
lines = st.text("XY\n", max_size=6).map(str.encode)


@settings(max_examples=300)
@given(st.sampled_from([b"", BOM]), pieces, lines, lines, pieces, st.sampled_from([b"\n", b"\r\n"]))
def test_bytes_around_an_edit_never_change(bom, head, old, new, tail, ending):
    old, new = b"<" + old + b">", b"<" + new + b">"
    assume(old != new)
    after = edit(bom + head + old.replace(b"\n", ending) + tail, old, new)[0].after
    assert after.startswith(bom + head) and after.endswith(tail)
    assert after[len(bom + head) : len(after) - len(tail)].replace(b"\r\n", b"\n") == new


@settings(max_examples=300)
@given(st.text("XY\n", max_size=30).map(str.encode), lines, lines, st.sampled_from([b"\n", b"\r\n"]))
def test_replace_all_is_plain_replacement_in_the_files_own_endings(text, old, new, ending):
    text += old + b"\n"
    assume(old and old != new)
    change, _ = edit(text.replace(b"\n", ending), old, new, everywhere=True)
    assert change.after == text.replace(old, new).replace(b"\n", ending)


async def test_the_user_is_shown_the_change_before_it_is_made(session, put):
    path = put("f", ROWS)
    session.refuses = {"edit"}
    with pytest.raises(ToolError, match="said no"):
        await session.edit_file(path="f", old_string="row 50.", new_string="fifty")
    excerpt = "".join(f"row {n}.\n" for n in range(47, 54))
    assert session.diffs == [Diff(str(path), excerpt, excerpt.replace("row 50.", "fifty"), 47)]
    assert (session.needs, session.paths, path.read_text()) == ([Need("edit", str(path))], [str(path)], ROWS)


async def test_far_changes_get_their_own_excerpts_and_splices(session, put):
    put("f", f"mark\n{ROWS}mark\n")
    assert await session.edit_file(path="f", old_string="mark", new_string="m\nk", replace_all=True) == (
        "Changed f: 2 replacements."
    )
    assert [diff.line for diff in session.diffs] == [1, 100]
    assert [(splice.removed, splice.added) for splice in session.splices] == [(b"ar", 1)] * 2


async def test_what_is_kept_of_a_change_to_a_large_file_is_small(session, put):
    path = put("f", "x" * 5_000_000 + "needle" + "x" * 5_000_000)
    await session.edit_file(path="f", old_string="needle", new_string="noodle")
    assert path.read_text()[5_000_000:5_000_006] == "noodle"
    assert len(repr(session.output)) < 6000


async def test_a_file_over_the_limit_is_refused(session, put):
    os.truncate(put("f"), disk.MAX_FILE + 1)
    with pytest.raises(ToolError, match="32 MB"):
        await session.edit_file(path="f", old_string="text", new_string="x")


async def test_a_file_stays_what_it_was(session, ws, put):
    script, twin = put("script", "one"), ws / "twin"
    script.chmod(0o751)
    os.utime(script, (0, 0))
    (ws / "link").symlink_to("script")
    await session.edit_file(path="link", old_string="one", new_string="two")
    assert (ws / "link").is_symlink() and script.stat().st_mode & 0o777 == 0o751 and script.stat().st_mtime > 0
    twin.hardlink_to(script)
    for old, new in [("two", "a longer text"), ("a longer text", "3")]:
        await session.edit_file(path="script", old_string=old, new_string=new)
        assert twin.read_text() == new
    script.chmod(0o444)
    with pytest.raises(ToolError, match="read-only"):
        await session.edit_file(path="script", old_string="3", new_string="4")
    assert sorted(os.listdir(ws)) == ["link", "script", "twin"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_a_file_keeps_its_owner(session, put):
    path = put("f")
    os.chown(path, 1234, 5678)
    await session.edit_file(path="f", old_string="text", new_string="x")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


async def test_a_failed_or_cancelled_write_leaves_the_file_whole(session, ws, put, mocker):
    path = put("f")
    mocker.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with pytest.raises(ToolError, match="No space left"):
        await session.edit_file(path="f", old_string="text", new_string="x")
    mocker.stopall()
    session.meanwhile = lambda: asyncio.current_task().cancel()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.create_task(session.edit_file(path="f", old_string="text", new_string="x"))
    assert (path.read_text(), os.listdir(ws)) == ("text\n", ["f"])


async def test_a_new_file_is_made_as_given_with_its_folders(session, ws, put):
    assert await session.write_file(path="a/b/c.bat", content="one\r\ntwo") == "Created a/b/c.bat: 2 lines."
    path = ws / "a/b/c.bat"
    assert (path.read_bytes(), path.stat().st_mode) == (b"one\r\ntwo", put("usual").stat().st_mode)
    assert session.diffs == [Diff(str(path), None, "one\ntwo")]


async def test_a_rewrite_keeps_the_bom_and_line_ends(session, put):
    path = put("f", BOM + b"one\r\ntwo\r\n")
    await session.read_file(path="f")
    await session.write_file(path="f", content="1\n2\n3\n")
    assert path.read_bytes() == BOM + b"1\r\n2\r\n3\r\n"


async def test_a_write_replaces_only_what_the_model_has_seen(session, put):
    path = put("f", ROWS)

    async def refused(words):
        with pytest.raises(ToolError, match=words):
            await session.write_file(path="f", content="new")

    await refused("have not read it")
    await session.read_file(path="f")
    path.write_text(ROWS + "mine\n")
    await refused("changed since you read it")
    await session.read_file(path="f", limit=40)
    await session.read_file(path="f", offset=61)
    await refused("offset=41")
    await session.edit_file(path="f", old_string="row 5.", new_string="five\nand\nmore")
    await refused("offset=43")
    await session.read_file(path="f", offset=43, limit=19)
    await refused("offset=62")
    await session.read_file(path="f", offset=62, limit=1)
    await session.write_file(path="f", content="new")
    await session.edit_file(path="f", old_string="new", new_string="newer\n")
    await session.write_file(path="f", content="newest")
    assert path.read_text() == "newest"


async def test_an_edit_does_not_count_as_reading_the_file(session, put):
    put("f", ROWS)
    await session.edit_file(path="f", old_string="row 5.", new_string="five")
    with pytest.raises(ToolError, match="have not read it"):
        await session.write_file(path="f", content="new")


async def test_a_lossy_reading_is_never_written_back(session, put):
    path = put("f", b"caf\xe9\n")
    await session.read_file(path="f")
    with pytest.raises(ToolError, match="not UTF-8"):
        await session.write_file(path="f", content="caf\ufffd\nmore\n")
    assert path.read_bytes() == b"caf\xe9\n"


async def test_a_change_made_while_the_user_decides_is_kept(session, put):
    put("old")
    for name, call in {
        "old": session.edit_file(path="old", old_string="text", new_string="x"),
        "new": session.write_file(path="new", content="x"),
    }.items():
        session.meanwhile = lambda name=name: put(name, "text of mine")
        with pytest.raises(ToolError, match="someone else"):
            await call
    session.meanwhile = lambda: None
    assert [await session.read_file(path=name) for name in ("old", "new")] == ["1|text of mine"] * 2
