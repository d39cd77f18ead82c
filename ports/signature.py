"""A typed function as a tool: its signature is the schema, and the check on what a model passes."""

import asyncio
import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json
from mdagent.ports.model import ToolSpec
from mdagent.ports.tools import Output, Tool, ToolContext, ToolKind, legal_name

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?)+)", re.MULTILINE)
_ARGUMENT = re.compile(r"^([ \t]+)(\w+)(?: \(.*?\))?:(.*(?:\n\1[ \t]+.*)*)", re.MULTILINE)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # a title only repeats the name, in every request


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
    thread. It returns an Output, a string, or anything that has a JSON form.
    """
    inner: Any = function.func if isinstance(function, partial) else function
    hints = get_type_hints(inner if inspect.isroutine(inner) else type(inner).__call__, include_extras=True)
    context_name = next((key for key, hint in hints.items() if hint is ToolContext), None)
    description, notes = _read_docstring(inspect.getdoc(inner) or "")
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [
        one
        for one in inspect.signature(function).parameters.values()
        if one.name != context_name and one.name not in bound and one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]
    model = _model_of(parameters, hints, notes)
    schema = model.model_json_schema(schema_generator=_Untitled)
    del schema["title"], schema["additionalProperties"]
    is_async = inspect.iscoroutinefunction(inner)

    async def run(arguments: Json, context: ToolContext) -> Output:
        try:
            given = dict(zip((one.name for one in parameters), vars(model(**arguments)).values(), strict=True))
        except ValidationError as error:
            raise ToolError(f"Bad arguments. {describe_errors(error)}") from None
        if context_name:
            given[context_name] = context
        positional = [given.pop(one.name) for one in parameters if one.kind is one.POSITIONAL_ONLY]
        call = partial(function, *positional, **given)
        result = call() if is_async else await asyncio.to_thread(call)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, Output):
            return result
        return Output(result if isinstance(result, str) else to_json(result, fallback=str).decode())

    spec = ToolSpec(legal_name(name or getattr(inner, "__name__", type(inner).__name__)), description, schema)
    return Tool(spec, run, kind, read_only, context_name is not None, actions)


def describe_errors(error: ValidationError) -> str:
    return " ".join(f"{'.'.join(map(str, one['loc'])) or 'The value'}: {one['msg']}." for one in error.errors())


def _model_of(parameters: list[inspect.Parameter], hints: dict[str, Any], notes: dict[str, str]) -> type[BaseModel]:
    # Fields go by aliases, so that an argument may be called `json`, `schema` or `model_config`.
    fields: dict[str, Any] = {}
    for index, one in enumerate(parameters):
        described: Json = {"description": notes[one.name]} if one.name in notes else {}
        default = ... if one.default is one.empty else one.default
        fields[f"field{index}"] = hints.get(one.name, Any), Field(default, alias=one.name, **described)
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    section = _ARGS_SECTION.search(text)
    if not section:
        return text, {}
    notes = {name: " ".join(note.split()) for _, name, note in _ARGUMENT.findall(section[1])}
    return (text[: section.start()] + text[section.end() :]).strip(), notes
