"""The one reader of YAML as people save it. Its errors give the file, the line, the field and the fix.

No error quotes a value, since a config file may hold a password.
"""

import re
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from mdagent.ports.errors import UsageError, did_you_mean

MAX_BYTES = 1024 * 1024
_MAX_REPORTED = 5
_MAX_COMMA_LIST = 1000  # it is one value to the parser, so the bound on values does not see it
_WANTS_TEXT = {"string_type", "literal_error", "enum", "path_type", "url_type"}
_WANTS_LIST = {"list_type", "tuple_type", "set_type", "frozen_set_type"}
_WANTS_MAPPING = {"dict_type", "mapping_type", "model_type", "model_attributes_type", "dataclass_type"}

Location: TypeAlias = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class Mark(NamedTuple):
    line: int
    text: str | None = None  # a scalar as it was written


class LazyModel:
    """A model that is imported at first use. Put it in a field's `Annotated`, for its keys to be suggested."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def load(self) -> type[BaseModel]:
        model: type[BaseModel] = getattr(import_module(self._module), self._name)
        return model

    def validate(self, value: object) -> BaseModel:
        return self.load().model_validate(value)


class Document:
    """Data, and where each value in it was written. Data made in code has no marks."""

    def __init__(
        self, data: Mapping[str, Any], path: str, error: type[UsageError], marks: Mapping[Location, Mark] | None = None
    ) -> None:
        self.data, self.path, self._error, self._marks = data, path, error, marks or {}

    def validate(self, model: type[Model]) -> Model:
        return self.fit(model)[0]

    def fit(self, model: type[Model]) -> tuple[Model, dict[str, Any]]:
        """The instance, and the data that made it. Only the model knows that `1.10` is text or `a, b` a list."""
        data = _copy(self.data)
        while True:
            try:
                return model.model_validate(data), data
            except ValidationError as invalid:
                faults = invalid.errors(include_url=False)
            if not sum(self._mend(data, fault) for fault in faults):
                messages = dict.fromkeys(self._explain(data, fault, model) for fault in faults[:_MAX_REPORTED])
                raise self._error("\n".join(messages))

    def error(self, location: Location, message: str) -> UsageError:
        return self._error(self._say(location, message))

    def _say(self, location: Location, message: str) -> str:
        nearest = (location[:length] for length in range(len(location), -1, -1))
        line = next((f":{self._marks[known].line}" for known in nearest if known in self._marks), "")
        field = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).removeprefix(".")
        return printable(": ".join(filter(None, (self.path + line, field[:200], message))))

    def _mend(self, data: dict[str, Any], fault: ErrorDetails) -> bool:
        """Read one value as its writer meant it, if that is plain."""
        location, holder, value = _follow(data, fault["loc"])
        if not location or value is not fault["input"] or fault["type"] == "extra_forbidden":
            return False
        key, text = location[-1], self._marks.get(location, Mark(0)).text
        if value is None and isinstance(holder, dict):
            del holder[key]
        elif fault["type"] in _WANTS_TEXT and text is not None and not isinstance(value, str):
            holder[key] = text
        elif fault["type"] in _WANTS_LIST and isinstance(value, str) and isinstance(holder, dict):
            names = [name for name in map(str.strip, value.split(",")) if name]
            if len(names) > _MAX_COMMA_LIST or any(len(name.split()) > 1 for name in names):
                return False  # prose, or a command line: its commas are its own
            holder[key] = names
        else:
            return False
        return True

    def _explain(self, data: dict[str, Any], fault: ErrorDetails, model: type[BaseModel]) -> str:
        location, _, value = _follow(data, fault["loc"])
        match fault["type"]:
            case "missing":
                return self._say((*location, *fault["loc"][-1:]), "is required. Add it.")
            case "extra_forbidden":
                keys = _keys_at(model, fault["loc"][:-1])
                fix = did_you_mean(str(fault["loc"][-1])[:80].lower(), keys) or f" Use one of: {', '.join(keys)}."
                cause = f"unknown key.{fix}"
            case "string_type" if isinstance(value, dict):
                cause = "should be text, but reads as `key: value`. Put it in quotes."
            case "string_type":
                cause = "should be text. Write one value, in quotes."
            case "string_too_short" if not value:
                cause = "is empty. Fill it in or remove it."
            case "string_pattern_mismatch":
                pattern = fault["ctx"]["pattern"]
                cause = f"has the wrong form. {_advice(model, fault['loc']) or f'Make it match {pattern}'}."
            case kind if kind in _WANTS_LIST:
                cause = "should be a list. Write `[a, b]`, or one `- item` a line."
            case kind if kind in _WANTS_MAPPING:
                cause = "should be a mapping. Write indented `key: value` lines under it."
            case _:
                cause = re.sub(r"^(Value error,|Input|String) ", "", fault["msg"]).rstrip(".") + "."
        return self._say(location, cause)


def read_yaml(source: str | bytes, path: str, error: type[UsageError]) -> Document:
    return _parse(read_text(source, path, error), path, error)


def read_frontmatter(source: str | bytes, path: str, error: type[UsageError]) -> tuple[Document, str]:
    text = read_text(source, path, error)
    start = len(text) - len(text.lstrip())
    line = text.count("\n", 0, start) + 1
    opening = re.compile(r"---[^\S\n]*$", re.MULTILINE).match(text, start)
    if not opening:
        raise error(
            f"{path}:{line}: there is no header. Start the file with a `---` line, the fields, and `---` again."
        )
    closing = re.compile(r"^---[^\S\n]*$", re.MULTILINE).search(text, opening.end())
    if not closing:
        raise error(f"{path}:{line}: the header is never closed. End it with a line that has only `---`.")
    header = "\n" * (line - 1) + text[opening.end() : closing.start()]  # padded, so that lines keep their numbers
    return _parse(header, path, error), text[closing.end() + 1 :]


def read_text(source: str | bytes, path: str, error: type[UsageError]) -> str:
    raw = source[: MAX_BYTES + 1].encode(errors="surrogatepass") if isinstance(source, str) else source
    if len(raw) > MAX_BYTES:
        raise error(f"{path}: the file is larger than 1 MB. Shorten it.")
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as bad:
        line = bad.object.count(b"\n", 0, bad.start) + 1
        raise error(f"{path}:{line}: the file is not UTF-8. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def printable(text: str) -> str:
    """Text from a file, made safe for a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _parse(text: str, path: str, error: type[UsageError]) -> Document:
    from mdagent.domain.manifest import syntax  # an agent defined in code never pays for importing yaml

    try:
        data, marks = syntax.parse(text)
    except syntax.Mistake as mistake:
        raise error(printable(f"{path}:{mistake.line}: {mistake}")) from None
    return Document(data, path, error, {location: Mark(*mark) for location, mark in marks.items()})


def _copy(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _follow(data: object, parts: Location) -> tuple[Location, Any, Any]:
    """The location, container and value that pydantic means. It also names union members, which the data lacks."""
    location: Location = ()
    holder: Any = None
    value: Any = data
    for part in parts:
        if isinstance(value, dict | list | tuple) and part in (value if isinstance(value, dict) else range(len(value))):
            location, holder, value = (*location, part), value, value[part]  # type: ignore[index]
    return location, holder, value


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    for argument in get_args(annotation):
        yield from _models_in(argument)
    if isinstance(annotation, LazyModel):
        yield annotation.load()
    elif isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        yield annotation


def _fields_at(model: type[BaseModel], location: Location) -> list[tuple[str, Any]]:
    models = [model]
    for part in (*location, None):
        fields = [(field.alias or name, field) for one in models for name, field in one.model_fields.items()]
        models = [inner for key, field in fields if key == part for inner in _models_in(field.annotation)] or models
    return fields


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    return list(dict(_fields_at(model, location)))


def _advice(model: type[BaseModel], location: Location) -> str | None:
    """A field's description says in words what its pattern asks for."""
    field = dict(_fields_at(model, location[:-1])).get(str(location[-1]))
    return field.description if field else None
