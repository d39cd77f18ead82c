"""What a log says so far: a fold over its entries."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter

from mdagent.ports.log import (
    Allowed,
    Ended,
    Entry,
    Learned,
    Prefix,
    Prompt,
    Reply,
    Result,
    Setup,
    Spent,
    Summary,
    Undone,
)
from mdagent.ports.messages import Text, ToolCall
from mdagent.ports.model import NO_USAGE
from mdagent.ports.tools import Seen

TITLE_LENGTH = 80
FOREVER = 2**62


@dataclass(slots=True)
class Lessons:
    """What one model's refusals have taught."""

    without: frozenset[str] = frozenset()
    window: int | None = None
    listed_window: int | None = None  # what the catalog said at the time
    cap: int | None = None
    images: dict[int | None, int] = field(default_factory=dict)  # by checksum: left out before this position
    long_prompts: set[int | None] = field(default_factory=set)
    reasoning_from: int = 0
    rewritten_at: int = 0  # the last lesson that changed earlier messages

    def learn(self, position: int, lesson: Learned) -> None:
        match lesson.feature:
            case "window":
                self.window, self.listed_window = lesson.value, lesson.instead_of
            case "cap":
                self.cap = lesson.value
            case "image":
                self.images[lesson.value] = self.rewritten_at = position
            case "prompt":
                self.long_prompts.add(lesson.value)
                self.rewritten_at = position
            case "reasoning":  # once may be a stale block; twice is a model that takes none
                self.reasoning_from = FOREVER if self.reasoning_from else position
                self.rewritten_at = position
            case feature:
                self.without |= {feature}


@dataclass(slots=True)
class _Index:
    """What the standing turns hold, ready to look up."""

    turns: list[int] = field(default_factory=list)
    refused: set[int] = field(default_factory=set)  # of those turns
    summary: tuple[int, Summary] | None = None
    revisions: list[tuple[int, str]] = field(default_factory=list)
    seen: dict[str, list[Seen]] = field(default_factory=dict)

    def add(self, position: int, entry: Entry) -> None:
        match entry:
            case Prompt():
                self.turns.append(position)
                if entry.instructions:
                    self.revisions.append((position, entry.instructions))
            case Ended("refusal"):
                self.refused.update(self.turns[-1:])
            case Summary():
                self.summary = position, entry
            case Result():
                for seen in entry.output.seen:
                    self.seen.setdefault(seen.path, []).append(seen)


class Transcript:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.length = 0
        self.story: list[tuple[int, Entry]] = []  # the entries of the turns that were not undone, with positions
        self.index = _Index()
        self.setup: Setup | None = None
        self.prefix = Prefix("", (), "")
        self.prefix_at = -1
        self.title = ""
        self.allowed: set[str] = set()
        self.usage = NO_USAGE
        self.used = 0
        self.calls = 0
        self._lessons: dict[str, Lessons] = {}
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: Entry) -> None:
        position = self.length
        self.length += 1
        match entry:
            case Setup():
                self.setup = entry
                self._lift_caps()
            case Prefix():
                self.prefix, self.prefix_at = entry, position
            case Learned():
                self.lessons(entry.model).learn(position, entry)
            case Allowed():
                self.allowed.add(entry.rule)
            case Spent():
                self.usage += entry.usage
            case Undone():
                del self.story[self._find(entry.turn) :]
                self.index, self.used = _Index(), 0
                for kept in self.story:
                    self._index(*kept)
            case _:
                self._count(entry)
                self.story.append((position, entry))
                self._index(position, entry)

    def lessons(self, model: str) -> Lessons:
        return self._lessons.get(model) or self._lessons.setdefault(model, Lessons())

    def since(self, position: int) -> list[tuple[int, Entry]]:
        return self.story[self._find(position) :]

    def turn_of(self, position: int) -> int:
        return self.index.turns[bisect_right(self.index.turns, position) - 1]

    def prompt_of(self, turn: int) -> Prompt:
        prompt = self.story[self._find(turn)][1]
        assert isinstance(prompt, Prompt)
        return prompt

    def instructions(self, before: int = FOREVER) -> str:
        """The system prompt, as last revised before a position."""
        revised = [text for position, text in self.index.revisions if self.prefix_at < position < before]
        return revised[-1] if revised else self.prefix.system

    def _find(self, position: int) -> int:
        return bisect_left(self.story, position, key=itemgetter(0))

    def _index(self, position: int, entry: Entry) -> None:
        self.index.add(position, entry)
        if isinstance(entry, Reply):
            self.used = entry.usage.input + entry.usage.output or self.used
        elif isinstance(entry, Summary):
            self.used = entry.used

    def _count(self, entry: Entry) -> None:
        match entry:
            case Prompt() if not self.title:
                text = next((part.text for part in entry.parts if isinstance(part, Text) and part.text.strip()), "")
                self.title = " ".join(text.lstrip()[: 4 * TITLE_LENGTH].split())[:TITLE_LENGTH] or "Untitled"
            case Reply():
                self.usage += entry.usage
                self.calls += sum(isinstance(part, ToolCall) for part in entry.parts)
                lessons = self.lessons(entry.model)
                if lessons.window and entry.usage.input > lessons.window:
                    lessons.window = None  # it has just taken more
            case Summary() | Ended("max_tokens"):
                self._lift_caps()

    def _lift_caps(self) -> None:
        # A cap may have come from a full window or a low balance, and neither lasts.
        for lessons in self._lessons.values():
            lessons.cap = None
