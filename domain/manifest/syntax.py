"""From YAML text to plain data, by YAML 1.2's rules and within bounds. pyyaml's own loaders give neither."""

import re
from typing import Any, TypeAlias

import yaml

MAX_DEPTH = 32
MAX_VALUES = 50_000
MAX_LETTERS = 2 * 1024 * 1024  # once aliases are expanded

_Location: TypeAlias = tuple[str | int, ...]
_Marks: TypeAlias = dict[_Location, tuple[int, str | None]]

_WORDS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_TOO_DEEP = f"nested more than {MAX_DEPTH} deep, or an alias contains itself. Flatten it."
_TOO_MANY = "too many values, counting each use of an alias. Shorten it."
_QUOTE = "Put the value in quotes."


class Mistake(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def parse(text: str) -> tuple[dict[str, Any], _Marks]:
    """The data, and for each location in it the line and, for a scalar, the text."""
    if unprintable := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, unprintable.start()) + 1
        raise Mistake(line, f"the character {unprintable[0]!a} is not text. Remove it, and save the file as UTF-8.")
    if pasted := re.search(r"^[ -]*(?:\w[\w-]*:)?\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise Mistake(line, "a no-break space, as pasted from a web page, is not a space in YAML. Retype the spaces.")
    try:
        reader = _Reader(text)
    except yaml.MarkedYAMLError as error:
        raise _explain(error, text.split("\n")) from None
    data = reader.value(0, (), 1)[0] if reader.events else None
    if not isinstance(data, dict | None):
        raise Mistake(_line(reader.events[0]), "expected `key: value` lines, with a space after each colon.")
    return data or {}, reader.marks


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if event.style or event.tag:
        return text
    if re.fullmatch(r"[-+]?[0-9]{1,100}", text):
        return int(text)
    if re.fullmatch(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", text):
        return float(text)
    return _WORDS.get(text, text)


class _Reader:
    def __init__(self, text: str) -> None:
        self.events: list[yaml.Event] = []
        self.marks: _Marks = {}
        self._targets: dict[int, int] = {}  # from an alias to its anchor, as positions in `events`
        self._values = self._letters = depth = 0
        anchors: dict[str | None, int] = {}
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise Mistake(_line(event), f"a value that starts with `*` reads as an alias. {_QUOTE}")
                self._targets[len(self.events)] = anchors[event.anchor]
            elif isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
                if self.events and not depth:
                    raise Mistake(_line(event), "a second document starts here. Remove the `---` before it.")
                if event.tag not in (None, "tag:yaml.org,2002:str"):
                    raise Mistake(_line(event), f"a value that starts with `!` reads as a tag. {_QUOTE}")
                anchors[event.anchor] = len(self.events)
            elif not isinstance(event, yaml.CollectionEndEvent):
                continue
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH or len(self.events) > 2 * MAX_VALUES:
                raise Mistake(_line(event), _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)
            self.events.append(event)

    def value(self, at: int, location: _Location, line: int, depth: int = 0) -> tuple[Any, int]:
        """The value that starts at that event, and where the next one starts."""
        if at in self._targets:
            return self.value(self._targets[at], location, line, depth)[0], at + 1
        event = self.events[at]
        text = event.value if isinstance(event, yaml.ScalarEvent) else None
        self._spend(text or "", line, depth)
        self.marks[location] = (line, text)
        if isinstance(event, yaml.ScalarEvent):
            return _scalar(event), at + 1
        read = self._list if isinstance(event, yaml.SequenceStartEvent) else self._mapping
        return read(at + 1, location, depth + 1)

    def _spend(self, text: str, line: int, depth: int) -> None:
        self._values += 1
        self._letters += len(text)
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._letters > MAX_LETTERS:
            raise Mistake(line, _TOO_DEEP if depth > MAX_DEPTH else _TOO_MANY)

    def _list(self, at: int, location: _Location, depth: int) -> tuple[list[Any], int]:
        items: list[Any] = []
        while not isinstance(event := self.events[at], yaml.CollectionEndEvent):
            here = (*location, len(items))
            item, at = self.value(at, here, _line(event), depth)
            if item is not None or self.marks[here][1]:  # a dash with nothing after it is no item
                items.append(item)
        return items, at + 1

    def _mapping(self, at: int, location: _Location, depth: int) -> tuple[dict[str, Any], int]:
        own: dict[str, Any] = {}
        marks: _Marks = {}
        while not isinstance(event := self.events[at], yaml.CollectionEndEvent):
            line = _line(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise Mistake(line, f"a key should be text, and `{{` or `[` starts a mapping or a list. {_QUOTE}")
            key, here = event.value, (*location, event.value)
            if key in own:
                raise Mistake(line, f"{key[:80]}: is already set on line {marks[here][0]}. Keep one of the two.")
            self._spend(key, line, depth)
            own[key], at = self.value(at + 1, here, line, depth)
            marks[here] = self.marks[here]
        bases = own.pop("<<", [])
        for index, base in enumerate(bases if isinstance(bases, list) else [bases]):
            if not isinstance(base, dict):
                raise Mistake(marks[*location, "<<"][0], "`<<` merges mappings only. Give it the alias of one.")
            origin = (*location, "<<", index) if isinstance(bases, list) else (*location, "<<")
            for key in [key for key in base if key not in own]:
                own[key] = base[key]
                self._copy_marks(base[key], (*origin, key), (*location, key))
        return own, at + 1

    def _copy_marks(self, value: object, origin: _Location, target: _Location) -> None:
        self.marks[target] = self.marks[origin]
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                self._copy_marks(item, (*origin, key), (*target, key))


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> Mistake:
    problem, context = error.problem or "", error.context or ""
    unfinished = any(part in context for part in ("quoted scalar", "simple key", "flow", "alias", "anchor"))
    mark = error.context_mark if unfinished else error.problem_mark
    row, column = (min(mark.line, len(lines) - 1), mark.column) if mark else (0, 0)
    line, letter = lines[row], lines[row][column : column + 1]
    if re.match(r" *\t", line):
        cause = "YAML does not allow tabs for indentation. Use spaces."
    elif line.startswith("```"):
        cause = "this is a Markdown code fence. Remove both fence lines."
    elif letter and letter in "@`%*&":
        cause = f"a value cannot start with {letter}. {_QUOTE}"
    elif "mapping values" in problem and ": " in line[:column]:
        cause = f"a colon inside a value reads as a new key. {_QUOTE}"
    elif "mapping values" in problem:
        cause = "a key cannot start here. Check its indentation and the line above, or put the whole value in quotes."
    elif "simple key" in context:
        cause = "expected `key: value`. Put a colon and a space after the key, or indent a line that continues another."
    elif "escape" in problem:
        cause = "a backslash in double quotes starts an escape. Use single quotes."
    elif "quoted scalar" in context:
        cause = "this quote is never closed. Close it."
    elif "depth" in problem:  # libyaml has a limit of its own, and reads ahead
        cause = _TOO_DEEP
    elif "flow" in context:
        cause = f"this `{letter}` is not closed properly. Close it, with commas between its items."
    else:
        cause = f"not valid YAML ({problem}). Check the indentation, or put the whole value in quotes."
    return Mistake(row + 1, cause)
