"""Finding what the model meant, when its text is not in the file as given. All text here has LF line ends."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from mdagent.adapters.tools.text import numbered
from mdagent.ports.errors import ToolError

_MAX_CLUES = 20
_MAX_LINES = 40
_MAX_WIDTH = 300


def find_loosely(text: bytes, old: bytes, new: bytes) -> tuple[int, int, bytes] | None:
    """The one run of lines that is `old` but for indentation, and `new` indented to fit there."""
    if not old.strip():
        return None
    lines, given = text.split(b"\n"), old.removeprefix(b"\n").removesuffix(b"\n").split(b"\n")
    haystack, needle = (b"\n%b\n" % b"\n".join(map(bytes.strip, part)) for part in (lines, given))
    found = haystack.find(needle)
    if found < 0:
        return None
    if haystack.find(needle, found + 1) >= 0:
        raise ToolError(
            f"old_string matches {max(haystack.count(needle), 2)} places, and none with its exact indentation. "
            "Copy it exactly, with the lines around it."
        )
    index = haystack.count(b"\n", 0, found)
    actual = lines[index : index + len(given)]
    start = sum(map(len, lines[:index])) + index
    end = start + len(b"\n".join(actual))
    if old.startswith(b"\n"):
        start, new = (start, new[1:]) if new.startswith(b"\n") else (max(start - 1, 0), new)
    if old.endswith(b"\n"):
        end, new = (end, new[:-1]) if new.endswith(b"\n") else (min(end + 1, len(text)), new)
    return start, end, b"\n".join(_reindented(given, actual, new.split(b"\n")))


def nearest_lines(text: bytes, old: bytes) -> str:
    """What to tell the model after a miss."""
    given = old.split(b"\n")
    best = max(_candidates(text, given), default=None)
    if best is None:
        return "Nothing in the file is like it. Read the file again."
    _, offset, index = best
    first = max(text.count(b"\n", 0, -offset) - min(index, _MAX_LINES // 2) - 1, 0)
    last = first + min(len(given) + 2, _MAX_LINES)
    lines = text.removesuffix(b"\n").split(b"\n", last)[first:last]
    excerpt = "\n".join(
        numbered(number, line[:_MAX_WIDTH]) + "…" * (len(line) > _MAX_WIDTH)
        for number, line in enumerate(lines, first + 1)
    )
    warning = "\n\ufffd stands for bytes that are not UTF-8: leave it out of old_string." * ("\ufffd" in excerpt)
    return f"The nearest lines are these. Copy from them, without the numbers.\n{excerpt}{warning}"


def _candidates(text: bytes, given: Sequence[bytes]) -> Iterator[tuple[float, int, int]]:
    """Lines that share a long piece with a given one: how alike they are, their negated offset, and its index."""
    clues = {clue: index for index, line in enumerate(given) for clue in (line.strip(), *re.findall(rb"\w+", line))}
    for clue in sorted(filter(None, clues), key=len, reverse=True)[:_MAX_CLUES]:
        wanted, found = given[clues[clue]].strip()[:_MAX_WIDTH], -1
        for _ in range(_MAX_CLUES):
            if (found := text.find(clue, found + 1)) < 0:
                break
            start = max(text.rfind(b"\n", 0, found) + 1, found - _MAX_WIDTH)
            line = text[start : start + 2 * _MAX_WIDTH].partition(b"\n")[0].strip()
            yield SequenceMatcher(None, wanted, line).ratio() * len(wanted), -found, clues[clue]


def _reindented(given: Sequence[bytes], actual: Sequence[bytes], new: Sequence[bytes]) -> Iterator[bytes]:
    """Kept lines stay as the file has them. Others move as the nearest given line of their depth did."""
    pairs = {index: (_indent(line), _indent(actual[index])) for index, line in enumerate(given) if line.strip()}
    depths = dict(reversed(pairs.values()))
    for tag, first, end, new_first, new_end in SequenceMatcher(None, given, new).get_opcodes():
        for step, line in enumerate(new[new_first:new_end]):
            index = min(first + step, end - 1)
            if index in pairs:
                depths[pairs[index][0]] = pairs[index][1]
            if tag == "equal":
                yield actual[index]
            else:
                yield _depth(_indent(line), depths) + line.lstrip(b" \t") if line.strip() else line


def _depth(indent: bytes, depths: dict[bytes, bytes]) -> bytes:
    if indent in depths:
        return depths[indent]
    given, actual = min(depths.items(), key=lambda pair: abs(len(pair[0]) - len(indent)))
    step = indent[len(given) :] or given[len(indent) :]
    # The model may have written spaces for the file's tabs, or tabs for its spaces.
    if actual.startswith(b"\t"):
        step = step.replace(b" " * (len(given) // len(actual) if given.startswith(b"  ") else 4) or b"    ", b"\t")
    elif actual:
        step = step.replace(b"\t", b" " * (len(actual) // len(given) if given.startswith(b"\t") else 4))
    return actual + step if len(indent) >= len(given) else actual[: max(len(actual) - len(step), 0)]


def _indent(line: bytes) -> bytes:
    return line[: len(line) - len(line.lstrip(b" \t"))]
