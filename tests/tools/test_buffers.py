import pytest

from mdagent.adapters.tools.workspace import restorer, workspace_tools
from mdagent.ports.errors import ToolError
from support.tool_context import Editor, Session


@pytest.fixture
def editor():
    return Editor()


@pytest.fixture
def session(ws, editor):
    return Session(workspace_tools([ws], buffers=editor))


async def test_unsaved_text_is_read_edited_and_undone_in_the_editor(session, editor, ws, put):
    path = put("f", "saved\n")
    editor.open[str(path)] = "typed\n"
    assert await session.read_file(path="f") == "1|typed"
    await session.edit_file(path="f", old_string="typed", new_string="edited")
    assert await session.read_file(path="f") == "1|edited"
    assert await restorer([ws], editor)(session.splices) == []
    assert (editor.written, path.read_text()) == (["edited\n", "typed\n"], "saved\n")


async def test_a_stale_buffer_gives_way_to_the_disk(session, editor, put):
    path = put("f", "one\n")
    await session.read_file(path="f")
    path.write_text("one\ntwo\n")
    for _ in range(2):
        assert await session.read_file(path="f") == "1|one\n2|two"
    await session.edit_file(path="f", old_string="one", new_string="1")
    assert editor.written == ["1\ntwo\n"]
    path.unlink()
    with pytest.raises(ToolError, match="does not exist"):
        await session.read_file(path="f")


async def test_typing_is_not_overwritten_when_the_disk_has_changed_too(session, editor, put):
    path = put("f", "saved\n")
    editor.open[str(path)] = "typed\n"
    await session.read_file(path="f")
    path.write_text("formatted\n")
    assert "unsaved changes to an older version" in await session.read_file(path="f")
    await session.edit_file(path="f", old_string="formatted", new_string="edited")
    assert (editor.open[str(path)], path.read_text()) == ("typed\n", "edited\n")


@pytest.mark.parametrize("content", [b"x\ncaf\xe9\n", b"\xef\xbb\xbfx\n", b"x\r\nmixed\n"])
async def test_bytes_that_the_editor_cannot_carry_go_to_the_disk(session, editor, ws, put, content):
    path = put("f", content)
    await session.edit_file(path="f", old_string="x\n", new_string="y\n")
    assert path.read_bytes() == content.replace(b"x", b"y", 1)
    assert (await session.read_file(path="f")).startswith("1|y")
    assert await restorer([ws], editor)(session.splices) == []
    assert (path.read_bytes(), editor.written) == (content, [])


async def test_line_ends_that_the_editor_hides_are_handed_back(session, editor, put):
    editor.open[str(put("f", b"one\r\n"))] = "one\ntwo\n"
    await session.edit_file(path="f", old_string="two", new_string="2\n3")
    assert editor.written == ["one\r\n2\r\n3\r\n"]


async def test_a_refused_read_falls_back_but_a_refused_write_does_not(session, editor, put):
    path = put("f")
    editor.refuses = True
    assert await session.read_file(path="f") == "1|text"
    with pytest.raises(ToolError, match="editor refused"):
        await session.edit_file(path="f", old_string="text", new_string="x")
    assert path.read_text() == "text\n"


async def test_an_editor_that_only_reads_is_not_written_to(session, editor, put):
    path = put("f")
    editor.can_write = False
    await session.edit_file(path="f", old_string="text", new_string="one")
    await session.edit_file(path="f", old_string="one", new_string="two")
    assert (path.read_text(), editor.written) == ("two\n", [])


async def test_undo_keeps_what_was_typed_since(session, editor, ws, put):
    path = put("f")
    await session.edit_file(path="f", old_string="text", new_string="edited")
    path.write_text("edited\n")
    editor.open[str(path)] = "edited\nand typed\n"
    assert await restorer([ws], editor)(session.splices) == [str(path)]
    assert (path.read_text(), editor.written) == ("edited\n", ["edited\n"])
