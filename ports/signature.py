"""A typed function as a tool: its signature is the schema, and the check on what a model passes."""

import asyncio
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticUndefined, to_json

from mdagent.ports.errors import ToolError, UsageError
from mdagent.ports.messages import Json
from mdagent.ports.model import ToolSpec
from mdagent.ports.tools import Output, Tool, ToolContext, ToolKind, legal_name

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a title only repeats the name, in every request


class _Shape(NamedTuple):
    description: str
    schema: Json
    model: type[BaseModel]
    parameters: list[inspect.Parameter]
    context_name: str | None
    is_async: bool


def function_tool(
    function: Callable[..., object],
    *,
    name: str | None = None,
    kind: ToolKind = "other",
    read_only: bool = False,
    actions: tuple[str, ...] = (),
) -> Tool:
    """The docstring describes the tool, and its `Args:` section the arguments.

    A function that takes a `ToolContext` is given one, and must call its `begin`. One that is not async runs in a
    thread. It returns an Output, a string, or anything that has a JSON form. A method's schema is built once for all
    the instances of its class, so a method is the cheap way to give a tool a session's own state.
    """
    inner = _without_partial(function)
    name = legal_name(name or getattr(inner, "__name__", type(inner).__name__))
    try:
        owner: Any = type(function.__self__) if inspect.ismethod(function) else None
        shape = _shape_of_method(owner, inner.__func__) if owner else _shape_of(function)
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        fix = "Give each argument a type that has a JSON form and is defined at module level, or bind it with partial."
        problem = re.split(r"\. |\n", str(error))[0]
        raise UsageError(f"The function '{name}' cannot be a tool: {problem}. {fix}", code="bad_tool") from error

    async def run(arguments: Json, context: ToolContext) -> Output:
        values = vars(_validated(shape.model, arguments)).values()
        given = dict(zip((one.name for one in shape.parameters), values, strict=True))
        if shape.context_name:
            given[shape.context_name] = context
        positional = [given.pop(one.name) for one in shape.parameters if one.kind is one.POSITIONAL_ONLY]
        call = partial(function, *positional, **given)
        result = call() if shape.is_async else await asyncio.to_thread(_call_in_thread, call)
        if inspect.isawaitable(result):
            result = await result
        if inspect.isasyncgen(result):
            result = [item async for item in result]
        if isinstance(result, Output):
            return result
        return Output(result if isinstance(result, str) else to_json(result, fallback=str).decode())

    spec = ToolSpec(name, shape.description, shape.schema)
    return Tool(spec, run, kind, read_only, shape.context_name is not None, actions)


def describe_errors(error: ValidationError) -> str:
    return " ".join(f"{'.'.join(map(str, one['loc'])) or 'The value'}: {one['msg']}." for one in error.errors())


def named_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    every = inspect.signature(function).parameters.values()
    return [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def types_of(
    function: Callable[..., object], parameters: Iterable[inspect.Parameter], owner: type = object
) -> dict[str, Any]:
    """Of those parameters alone: another annotation may name what is imported only for a type checker."""
    inner = inspect.unwrap(_without_partial(function))
    near = dict(vars(type(inner))) | dict(vars(owner))
    with suppress(TypeError, ValueError):  # a type defined in an enclosing function, if this one uses it
        near |= inspect.getclosurevars(inner).nonlocals
    module = sys.modules.get(getattr(inner, "__module__", ""))
    written = {one.name: Any if one.annotation is one.empty else one.annotation for one in parameters}
    scope = getattr(inner, "__globals__", vars(module) if module else {})
    types = {name: value for name, value in near.items() if isinstance(value, type)}
    return get_type_hints(SimpleNamespace(__annotations__=written), scope, types, include_extras=True)


def model_of(
    parameters: Iterable[inspect.Parameter], types: Mapping[str, Any], notes: Mapping[str, str]
) -> type[BaseModel]:
    """Its fields are in the parameters' order, and go by aliases, so that one may be called `json` or `schema`."""
    fields: dict[str, Any] = {}
    for index, one in enumerate(parameters):
        described: Json = {"description": notes[one.name]} if one.name in notes else {}
        kind: Any = types[one.name]
        default = ... if one.default is one.empty else one.default
        if isinstance(default, FieldInfo):
            kind, default = Annotated[kind, default], PydanticUndefined
        fields[f"field{index}"] = kind, Field(default, alias=one.name, **described)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _validated(model: type[BaseModel], arguments: Json) -> BaseModel:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        # Models write null for an optional argument that they mean to leave out.
        nulls = {one["loc"][0] for one in error.errors() if one["loc"] and arguments.get(str(one["loc"][0]), 0) is None}
        if not nulls:
            raise ToolError(f"Bad arguments. {describe_errors(error)}") from None
    return _validated(model, {name: value for name, value in arguments.items() if name not in nulls})


def _without_partial(function: Callable[..., object]) -> Any:
    return function.func if isinstance(function, partial) else function


@lru_cache(maxsize=256)
def _shape_of_method(owner: type, function: Callable[..., object]) -> _Shape:
    return _shape_of(partial(function, None), owner)


def _shape_of(function: Callable[..., object], owner: type = object) -> _Shape:
    inner = _without_partial(function)
    code = inner if inspect.isroutine(inner) else type(inner).__call__
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [one for one in named_parameters(function) if one.name not in bound]
    types = types_of(function, parameters, owner)
    context_name = next((key for key, hint in types.items() if hint in (ToolContext, ToolContext | None)), None)
    parameters = [one for one in parameters if one.name != context_name]
    description, notes = _read_docstring(inspect.getdoc(inner) or inspect.cleandoc(code.__doc__ or ""))
    model = model_of(parameters, types, notes)
    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"], schema["additionalProperties"]
    return _Shape(description, schema, model, parameters, context_name, inspect.iscoroutinefunction(code))


def _call_in_thread(call: Callable[[], object]) -> object:
    try:
        result = call()
    except (StopIteration, SystemExit) as error:  # the first would hang its future, and the second stop the loop
        raise ToolError(f"The tool raised {error!r}.") from error
    return list(result) if inspect.isgenerator(result) else result


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    section = _ARGS_SECTION.search(text)
    if not section:
        return text, {}
    notes = {name: " ".join(note.split()) for _, name, note in _ARGUMENT.findall(section[1])}
    return (text[: section.start()] + text[section.end() :]).strip(), notes
