import asyncio
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from mdagent.adapters.tools.workspace import restorer, workspace_tools
from mdagent.ports.errors import ToolError
from support.tool_context import Session


async def test_edits_are_put_back_and_new_files_removed(session, ws, put):
    old = put("old", "one two\n")
    await session.edit_file(path="old", old_string="one", new_string="1")
    await session.write_file(path="new", content="a")
    await session.edit_file(path="old", old_string="two", new_string="twenty")
    await session.write_file(path="new", content="b")
    assert await restorer([ws])(session.splices) == []
    assert (old.read_text(), (ws / "new").exists()) == ("one two\n", False)


async def test_a_file_changed_since_or_between_edits_is_kept_whole(session, ws, put):
    since, between, other = put("since"), put("between"), put("other")
    for name in ("since", "between", "other"):
        await session.edit_file(path=name, old_string="text", new_string="edited")
    since.write_text("edited\nmine\n")
    between.write_text("edited\nmine\n")
    await session.edit_file(path="between", old_string="edited", new_string="again")
    assert await restorer([ws])(session.splices) == [str(since), str(between)]
    assert [path.read_text() for path in (since, between, other)] == ["edited\nmine\n", "again\nmine\n", "text\n"]


async def test_a_log_from_elsewhere_cannot_reach_outside(session, ws, put):
    diary = put("../diary", "same")
    (ws / "link").symlink_to(diary)
    await session.write_file(path="f", content="same")
    paths = [str(diary.resolve()), str(ws / "link"), "../diary", "\0"]
    assert await restorer([ws])([replace(session.splices[0], path=path) for path in paths]) == paths
    assert diary.read_text() == "same"


chunks = [b"a", b"b", b"\t", b"\n", b"\r\n", b"\r", b"\xe9", b"\xef\xbb\xbf", b"filler\n" * 10]
texts = st.text("ab\t\né", max_size=4)


@given(
    st.lists(st.sampled_from(chunks), max_size=30).map(b"".join),
    st.lists(st.tuples(st.none() | texts, texts), min_size=1, max_size=4),
)
def test_any_edits_can_be_undone_to_the_byte(content, steps):
    async def scenario(path):
        session = Session(workspace_tools([path.parent]))
        await session.read_file(path="f")
        for old, new in steps:
            with suppress(ToolError):
                if old is None:
                    await session.write_file(path="f", content=new)
                else:
                    await session.edit_file(path="f", old_string=old, new_string=new, replace_all=True)
        return await restorer([path.parent])(session.splices)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "f")
        path.write_bytes(content)
        assert asyncio.run(scenario(path)) == []
        assert path.read_bytes() == content
