"""Edits, worked out on bytes so that nothing outside them can change.

Text is matched in its plain form, which is how the model sees it, and new lines take the ending of their neighbours.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from functools import cache

from mdagent.adapters.tools.changes import Change, Span, apply
from mdagent.adapters.tools.matching import find_loosely, nearest_lines
from mdagent.adapters.tools.text import plain
from mdagent.ports.errors import ToolError

MAX_REPLACEMENTS = 1_000_000


def edit(data: bytes, old: bytes, new: bytes, *, everywhere: bool = False) -> tuple[Change, str]:
    """The change, and a few words on how it was matched. Raises ToolError unless the match is certain."""
    text, old, new = plain(data), plain(old), plain(new)
    if not old:
        raise ToolError("old_string is empty. Give the text to replace, or use write_file to create a file.")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    first, count = text.find(old), text.count(old)
    if first < 0:
        match = find_loosely(text, old, new)
        if match is None:
            raise ToolError(f"old_string was not found. {nearest_lines(text, old)}")
        start, end, new = match
        return _replace(data, [start], text[start:end], new), "1 replacement, indented to fit the file"
    if not everywhere and text.find(old, first + 1) >= 0:
        raise ToolError(
            f"old_string occurs {max(count, 2)} times. Add the lines around it to make it unique, or set replace_all."
        )
    if count > MAX_REPLACEMENTS:
        raise ToolError(f"old_string occurs over {MAX_REPLACEMENTS:,} times. Use a command.")
    return _replace(data, _occurrences(text, old), old, new), f"{count} replacement{'s' * (count > 1)}"


def rewrite(data: bytes | None, content: bytes) -> Change:
    """A file's whole new content. It keeps its BOM, and its line ends unless the content spells out its own."""
    if data is None:
        return Change(b"", content, [Span(0, 0, 0, len(content))], created=True)
    if b"\r\n" not in content and not content.startswith(BOM_UTF8):
        return _replace(data, [0], plain(data), content)
    if data.startswith(BOM_UTF8):
        content = BOM_UTF8 + content.removeprefix(BOM_UTF8)
    head, tail = _shared_ends(data, content)
    return apply(data, [(head, len(data) - tail, content[head : len(content) - tail])])


def _occurrences(text: bytes, old: bytes) -> Iterator[int]:
    start = text.find(old)
    while start >= 0:
        yield start
        start = text.find(old, start + len(old))


def _replace(data: bytes, starts: Iterable[int], old: bytes, new: bytes) -> Change:
    """`starts` are offsets in the plain form of `data`."""
    head, tail = _shared_ends(old, new)
    length, new = len(old) - head - tail, new[head : len(new) - tail]
    with_ending = cache(lambda ending: new.replace(b"\n", ending))

    def replacements() -> Iterator[tuple[int, int, bytes]]:
        position, plain_position = len(BOM_UTF8) * data.startswith(BOM_UTF8), 0
        last_newline, newline = data.rfind(b"\n"), -1
        for plain_start in starts:
            start = _advance(data, position, plain_start + head - plain_position)
            position, plain_position = _advance(data, start, length), plain_start + head + length
            if newline < start and newline < last_newline:
                newline = data.find(b"\n", min(start, last_newline))
            yield start, position, with_ending(b"\r\n" if newline > 0 and data[newline - 1] == ord("\r") else b"\n")

    return apply(data, replacements())


def _advance(data: bytes, start: int, length: int) -> int:
    """The offset that lies `length` plain bytes on from `start`."""
    end = start + length
    while hidden := data.count(b"\r\n", start, end + 1):
        start, end = end, end + hidden
    return end


def _shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    head = _shared_start(old, new)
    return head, _shared_start(old[head:][::-1], new[head:][::-1])


def _shared_start(old: bytes, new: bytes) -> int:
    """By halving, which compares megabytes at the speed of memory."""
    low, high = 0, min(len(old), len(new))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if old[low:middle] == new[low:middle] else (low, middle - 1)
    return low
