import os

import pytest

from mdagent.adapters.tools import disk
from mdagent.ports.errors import ToolError


async def test_lines_are_numbered_and_encodings_hidden(session, put):
    put("f", b"\xef\xbb\xbfone\r\n\tcaf\xe9\x0c\n\nlast")
    assert await session.read_file(path="f") == "1|one\n2|\tcaf\ufffd\x0c\n3|\n4|last"


@pytest.mark.parametrize("limit", [disk.MAX_FILE, 1000], ids=["loaded", "streamed"])
async def test_a_long_file_is_read_in_pages(session, put, monkeypatch, limit):
    monkeypatch.setattr(disk, "MAX_FILE", limit)
    put("f", "".join(f"row {n}\n" for n in range(1, 200_001)))
    assert (await session.read_file(path="f", limit=9999)).endswith(
        "row 2000\n[There is more. Go on with offset=2001.]"
    )
    assert await session.read_file(path="f", offset=199_999) == "199999|row 199999\n200000|row 200000"
    with pytest.raises(ToolError, match="ends before line 200001"):
        await session.read_file(path="f", offset=200_001)


async def test_a_page_is_bounded_in_bytes(session, put):
    put("f", ("é" * 500 + "\n") * 100)
    text = await session.read_file(path="f")
    assert len(text.encode()) < 50_100 and text.endswith("offset=50.]")


async def test_a_huge_line_is_cut_and_does_not_count_as_seen(session, put):
    put("f", "x" * 5_000_000 + "\nnext\n")
    text = await session.read_file(path="f")
    assert len(text) < 50_200 and "offset=2" in text and session.shown == []
    assert await session.read_file(path="f", offset=2) == "2|next"


async def test_what_is_not_text_is_described(session, ws, put):
    os.truncate(put("sparse", b""), 300_000_000)
    put("empty", b"")
    os.mkfifo(ws / "pipe")
    assert "binary file of 300,000,000 bytes" in await session.read_file(path="sparse")
    assert await session.read_file(path="empty") == "The file is empty."
    for path, words in {"pipe": "FIFO", ".": "Use list_dir", "absent": "does not exist"}.items():
        with pytest.raises(ToolError, match=words):
            await session.read_file(path=path)


async def test_bad_arguments_are_named(session):
    with pytest.raises(ToolError, match=r"offset: .*greater than or equal to 1"):
        await session.read_file(path="f", offset=0)


async def test_a_listing_is_sorted_and_marks_folders(session, ws, put):
    for name in ("b", "a/inner", "two\nlines"):
        put(name)
    (ws / "loop").symlink_to("loop")
    assert await session.list_dir() == "a/\nb\nloop\ntwo\\nlines"


async def test_a_name_that_is_not_utf8_can_be_listed(session, put):
    try:
        put(os.fsdecode(b"caf\xe9"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert await session.list_dir() == "caf?"


async def test_a_listing_is_bounded(session, put):
    for number in range(1005):
        put(f"{number:04}", "")
    assert (await session.list_dir()).endswith("0999\n[And 5 more. Use find_files with a glob.]")
