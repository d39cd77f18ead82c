"""Log entries as JSON: the format of every database and every export.

An entry is an object of its fields, less those at their default. A member of a union also has its tag under "is": a
keyword, so no field can take it. The names and defaults of the dataclasses are therefore part of the format.
"""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, cast, get_args, get_origin, get_type_hints

from mdagent.ports.errors import UsageError, did_you_mean
from mdagent.ports.log import Entry
from mdagent.ports.messages import Json

_TAG = "is"
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_NEWER = " If a newer mdagent wrote it, upgrade."
_WORDS: dict[type, str] = {
    str: "text", int: "a whole number", float: "a number", bool: "true or false", dict: "an object", list: "a list",
    tuple: "a list", bytes: "bytes", NoneType: "null",
}  # fmt: skip


class BadEntryError(UsageError):
    code = "bad_entry"

    def __init__(self, problem: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, ('entry', *path)))} {problem}")
        self.problem, self.path = problem, path


def encode(entry: Entry) -> Json:
    """For the standard `json` module, which keeps NaN, big integers and lone surrogates.

    It checks as much as `decode` does, so that nothing is written that could not be read. Raises BadEntryError.
    """
    return cast(Json, _codec(Entry).encode(entry))


def decode(data: object) -> Entry:
    """Raises BadEntryError, which names the field."""
    return cast(Entry, _codec(Entry).decode(data))


def dump(entry: Entry) -> bytes:
    try:
        return to_bytes(_COMPACT.encode(encode(entry)))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadEntryError(f"has no JSON form: {error}.") from None


def load(data: bytes) -> Entry:
    try:
        return decode(json.loads(to_text(data)))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadEntryError(f"is not JSON: {error}.") from None


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(data: bytes) -> str:
    return str(data, "utf-8", "surrogatepass")


_Convert = Callable[[Any], Any]


class _Codec(NamedTuple):
    encode: _Convert
    decode: _Convert


@cache
def _codec(hint: Any) -> _Codec:
    origin, members = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return _optional(members) if NoneType in members else _tagged(members)
    if origin is Literal:
        return _choice(members)
    if origin is tuple and members[1:] == (...,):
        return _sequence(_codec(members[0]))
    if origin is bytes:
        return _Codec(lambda value: b64encode(_expect(value, bytes)).decode(), _from_base64)
    if origin in (str, int, float, bool, dict):
        return _plain(origin)
    if is_dataclass(origin):
        return _record(hint)
    raise TypeError(f"The log's format has no form for {hint}.")


def _expect(value: Any, kind: type, *others: type) -> Any:
    if type(value) is kind or (isinstance(value, (kind, *others)) and not isinstance(value, bool)):
        return value
    found = _WORDS.get(type(value), type(value).__name__)
    raise BadEntryError(f"must be {_WORDS.get(kind, kind.__name__)}, not {found}.")


def _at(step: str | int, convert: _Convert, value: object) -> Any:
    try:
        return convert(value)
    except BadEntryError as error:
        raise BadEntryError(error.problem, (step, *error.path)) from None


def _plain(kind: type) -> _Codec:
    def check(value: object) -> object:
        return _expect(value, kind, int if kind is float else kind)

    return _Codec(check, check)


def _from_base64(value: object) -> bytes:
    try:
        return b64decode(_expect(value, str), validate=True)
    except ValueError:
        raise BadEntryError("must be base64.") from None


def _choice(choices: tuple[object, ...]) -> _Codec:
    def check(value: object) -> object:
        if value not in choices:
            raise BadEntryError(f"must be one of: {', '.join(map(str, choices))}.{_NEWER}")
        return value

    return _Codec(check, check)


def _optional(members: tuple[Any, ...]) -> _Codec:
    encode, decode = _codec(Union[tuple(one for one in members if one is not NoneType)])  # noqa: UP007
    return _Codec(
        lambda value: None if value is None else encode(value), lambda data: None if data is None else decode(data)
    )


def _sequence(item: _Codec) -> _Codec:
    def each(convert: _Convert, values: object) -> list[object]:
        return [_at(index, convert, one) for index, one in enumerate(_expect(values, list, tuple))]

    return _Codec(lambda values: each(item.encode, values), lambda data: tuple(each(item.decode, data)))


def _tag(kind: type) -> str:
    return re.sub(r"\B(?=[A-Z])", "_", kind.__name__).lower()


def _tagged(members: tuple[type, ...]) -> _Codec:
    tags = {one: _tag(one) for one in members}
    classes = {tag: one for one, tag in tags.items()}
    check_tag = _choice(tuple(classes)).decode

    def encode(value: object) -> Json:
        kind: Any = type(value)
        return {_TAG: _at(_TAG, check_tag, tags.get(kind)), **_codec(kind).encode(value)}

    def decode(data: object) -> object:
        rest = dict(_expect(data, dict))
        kind: Any = classes[_at(_TAG, check_tag, rest.pop(_TAG, None))]
        return _codec(kind).decode(rest)

    return _Codec(encode, decode)


def _record(kind: Any) -> _Codec:
    hints = get_type_hints(kind)
    defaults = {
        one.name: one.default if one.default_factory is MISSING else one.default_factory() for one in fields(kind)
    }
    codecs = {name: _codec(hints[name]) for name in defaults}
    required = {name for name, default in defaults.items() if default is MISSING}

    def encode(value: object) -> Json:
        _expect(value, kind)
        return {
            name: _at(name, codecs[name].encode, held)
            for name, default in defaults.items()
            if (held := getattr(value, name)) != default
        }

    def decode(data: Json) -> object:
        if unknown := _expect(data, dict).keys() - codecs.keys():
            name = min(unknown)
            raise BadEntryError(f"has the unknown field {name[:80]!r}.{did_you_mean(name, codecs) or _NEWER}")
        if missing := required - data.keys():
            raise BadEntryError("is missing.", (min(missing),))
        return kind(**{name: _at(name, codecs[name].decode, held) for name, held in data.items()})

    return _Codec(encode, decode)
