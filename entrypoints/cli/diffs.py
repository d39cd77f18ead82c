"""Diffs in colour, with the numbers of their lines."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher

from rich.text import Text

from mdagent.entrypoints.cli.text import harmless
from mdagent.ports.tools import Diff

_CONTEXT = 2
_STYLES = {"+": "green", "-": "red", " ": "dim"}


def render_diffs(diffs: Iterable[Diff], limit: int | None = None) -> list[Text]:
    lines = [line for diff in diffs for hunk in _hunks(diff) for line in (Text("     …", "dim"), *hunk)][1:]
    if limit and len(lines) > limit + 1:
        lines[limit:] = [Text(f"     … {len(lines) - limit} more lines", "dim")]
    return lines


def _hunks(diff: Diff) -> Iterator[list[Text]]:
    old, new = (harmless(text).removesuffix("\n").split("\n") if text else [] for text in (diff.old, diff.new))

    def rows(sign: str, lines: list[str], start: int, end: int) -> list[Text]:
        return [Text(f"{diff.line + at:>6} {sign} {lines[at]}", _STYLES[sign]) for at in range(start, end)]

    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        hunk = []
        for tag, start, end, new_start, new_end in group:
            hunk += rows("-", old, start, end) if tag != "equal" else []
            hunk += rows(" " if tag == "equal" else "+", new, new_start, new_end)
        yield hunk
