"""What a change to a file means to the user, to undo, and to what the model knows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mdagent.adapters.tools.text import clipped, count_lines, digest, shown
from mdagent.ports.tools import Diff, Seen, Splice

_CONTEXT_LINES = 3
_CONTEXT_BYTES = 1000
_MAX_DIFFS = 20
_MAX_DIFF_BYTES = 100_000
_MAX_SPLICES = 16  # each costs a digest of the whole file


class Span(NamedTuple):
    """`before[start:end]` became `after[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int


@dataclass(frozen=True, slots=True)
class Change:
    before: bytes
    after: bytes
    spans: Sequence[Span]
    created: bool = False

    def diffs(self, path: str) -> tuple[Diff, ...]:
        if self.created:
            return (Diff(path, None, clipped(shown(self.after), _MAX_DIFF_BYTES)),)
        spans = list(self.spans[:_MAX_DIFFS])
        if len(self.spans) > _MAX_DIFFS:
            spans[-1] = _joined(spans[-1], self.spans[-1])
        limit = _MAX_DIFF_BYTES // max(len(spans), 1)
        return tuple(self._excerpt(path, span, limit) for span in spans)

    def splices(self, path: str) -> tuple[Splice, ...]:
        """In the order in which they would be made, from the top of the file down."""
        if self.created:
            return (Splice(path, 0, b"", len(self.after), digest(self.after), created=True),)
        spans: list[Span] = []
        for span in self.spans:
            is_close = spans and span.start - spans[-1].end < len(self.before) // _MAX_SPLICES
            spans.append(_joined(spans.pop(), span) if is_close else span)
        return tuple(
            Splice(
                path,
                new_start,
                self.before[start:end],
                new_end - new_start,
                digest(self.after[:new_end] + self.before[end:]),
            )
            for start, end, new_start, new_end in spans
        )

    def known(self, path: str, seen: Sequence[Seen]) -> tuple[Seen, ...]:
        """The lines that the model had seen, at their places in the new version."""
        ranges = seen_ranges(self.before, seen)
        if first_unseen(self.before, ranges) is None:
            ranges = [(1, count_lines(self.after))]
        elif ranges:
            line, position = 1, 0
            for start, end, new_start, new_end in self.spans[:_MAX_DIFFS]:
                line, position = line + self.after.count(b"\n", position, new_start), new_start
                removed = self.before.count(b"\n", start, end)
                growth = self.after.count(b"\n", new_start, new_end) - removed
                ranges = list(_moved(ranges, line, line + removed, growth))
            if len(self.spans) > _MAX_DIFFS:
                ranges = [(first, min(last, line)) for first, last in ranges]
        version = digest(self.after)
        return tuple(Seen(path, version, first, last) for first, last in ranges if first <= last)

    def _excerpt(self, path: str, span: Span, limit: int) -> Diff:
        above = self.before[max(span.start - _CONTEXT_BYTES, 0) : span.start]
        above = b"\n".join(above.split(b"\n")[-_CONTEXT_LINES - 1 :])
        below = self.before[span.end : span.end + _CONTEXT_BYTES]
        below = b"".join(below.splitlines(keepends=True)[: _CONTEXT_LINES + 1])
        top, bottom = span.start - len(above), span.end + len(below)
        opening = "…" * (top > 0 and self.before[top - 1 : top] != b"\n")
        closing = "…" * (bottom < len(self.before) and not below.endswith(b"\n"))
        old, new = (
            clipped(opening + shown(above + middle + below) + closing, limit)
            for middle in (self.before[span.start : span.end], self.after[span.new_start : span.new_end])
        )
        return Diff(path, old, new, self.after.count(b"\n", 0, span.new_start - len(above)) + 1)


def apply(before: bytes, replacements: Iterable[tuple[int, int, bytes]]) -> Change:
    """The replacements come in order. Those near enough to share an excerpt become one span."""
    after, position = bytearray(), 0
    spans: list[Span] = []
    for start, end, new in replacements:
        gap = before[position:start]
        after += gap
        span = Span(start, end, len(after), len(after) + len(new))
        after += new
        position = end
        is_near = spans and len(gap) < 2 * _CONTEXT_BYTES and gap.count(b"\n") <= 2 * _CONTEXT_LINES + 1
        spans.append(_joined(spans.pop(), span) if is_near else span)
    after += before[position:]
    return Change(before, bytes(after), spans)


def seen_ranges(data: bytes, seen: Sequence[Seen]) -> list[tuple[int, int]]:
    version = digest(data)
    ranges: list[tuple[int, int]] = []
    for first, last in sorted((one.first, one.last) for one in seen if one.digest == version):
        if ranges and first <= ranges[-1][1] + 1:
            ranges[-1] = ranges[-1][0], max(last, ranges[-1][1])
        else:
            ranges.append((first, last))
    return ranges


def first_unseen(data: bytes, ranges: Sequence[tuple[int, int]]) -> int | None:
    line = ranges[0][1] + 1 if ranges and ranges[0][0] == 1 else 1
    return line if line <= count_lines(data) else None


def _joined(first: Span, last: Span) -> Span:
    return Span(first.start, last.end, first.new_start, last.new_end)


def _moved(ranges: Iterable[tuple[int, int]], top: int, bottom: int, growth: int) -> Iterator[tuple[int, int]]:
    """After lines `top` to `bottom` are replaced. The new ones are known only if all of the old ones were."""
    for first, last in ranges:
        if first <= top and bottom <= last:
            yield first, last + growth
            continue
        if first < top:
            yield first, min(last, top - 1)
        if last > bottom:
            yield max(first, bottom + 1) + growth, last + growth
