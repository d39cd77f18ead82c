"""Functions as hosts write them."""

from __future__ import annotations

import enum
import functools
import socket
import threading
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Annotated, Literal, Optional

import pytest
from pydantic import BaseModel, Field

from mdagent import MdagentError, ToolError, function_tool
from mdagent.ports import signature
from support.tool_context import Context

if TYPE_CHECKING:
    from decimal import Decimal


class Unit(enum.Enum):
    C = "celsius"


class Place(BaseModel):
    city: str


@dataclass
class Span:
    start: date


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


def double(n: int) -> Decimal:
    """Twice."""
    return 2 * n


async def double_later(n: int):
    """Twice."""
    return 2 * n


def scale(by: socket.socket | int, n: int, unit: Decimal | None):
    """Twice."""
    return by * n


class Doubler:
    def __init__(self, by=2):
        self.by = by

    async def __call__(self, n: int):
        """Twice."""
        return self.by * n

    def method(self, n: int):
        """Twice."""
        return self.by * n

    @classmethod
    def of_class(cls, n: int, /):
        """Twice."""
        return 2 * n


async def run(function, **arguments):
    return (await function_tool(function).run(arguments, Context())).text


@pytest.mark.parametrize(
    "function",
    [
        double,
        double_later,
        logged(double),
        logged(double_later),
        functools.cache(double),
        functools.partial(scale, 2, unit=None),
        functools.partial(Doubler().method),
        Doubler(),
        Doubler().method,
        Doubler.of_class,
    ],
)
async def test_every_kind_of_callable_has_the_same_schema_and_result(function):
    spec = function_tool(function).spec
    assert spec.parameters == {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert spec.description == "Twice."
    assert await run(function, n="21") == "42"


async def test_arguments_arrive_as_their_types():
    def forecast(place: Place, span: Span, unit: Unit, json: Optional[Literal["a"]] = None):  # noqa: UP045
        return repr((place, span, unit, json))

    given = await run(forecast, place={"city": "Oslo"}, span={"start": "2030-01-02"}, unit="celsius")
    assert given == repr((Place(city="Oslo"), Span(date(2030, 1, 2)), Unit.C, None))


async def test_descriptions_and_bounds_come_from_the_docstring_and_from_field():
    def page(query: str, size: Annotated[int, Field(le=9)] = 5, skip: int = Field(1, ge=0, description="How many")):
        """Search.

        Args:
            query (str): What to
                look for.
        """
        return [size, skip]

    spec = function_tool(page).spec
    assert (spec.description, spec.parameters["required"]) == ("Search.", ["query"])
    assert spec.parameters["properties"] == {
        "query": {"type": "string", "description": "What to look for."},
        "size": {"type": "integer", "maximum": 9, "default": 5},
        "skip": {"type": "integer", "minimum": 0, "default": 1, "description": "How many"},
    }
    assert await run(page, query="q") == "[5,1]"
    with pytest.raises(ToolError, match=r"query: Field required. skip: .* equal to 0. colour: Extra"):
        await run(page, skip=-1, colour="red")


async def test_a_type_of_an_enclosing_function_or_class_is_found():
    class Local(BaseModel):
        n: int

    def check(value: Local):
        return isinstance(value, Local)

    class Owner:
        class Inner(BaseModel):
            n: int

        def read(self, value: Inner):
            return value

    assert await run(check, value={"n": 1}) == "true"
    assert await run(Owner().read, value={"n": 1}) == '{"n":1}'


async def test_results_become_text_and_a_plain_function_runs_off_the_loop():
    async def later():
        yield Place(city="Oslo")

    assert await run(later) == '[{"city":"Oslo"}]'
    assert await run(lambda: (threading.current_thread() is threading.main_thread() for _ in "a")) == "[false]"
    for stopping in (lambda: next(iter(())), lambda: __import__("sys").exit(1)):
        with pytest.raises(ToolError, match="The tool raised"):
            await run(stopping)


def test_a_function_that_cannot_be_a_tool_is_named_with_the_fix():
    def unknown(amount: Decimal): ...

    def opaque(line: socket.socket): ...

    for function in (unknown, opaque):
        with pytest.raises(MdagentError, match=f"'{function.__name__}' cannot be a tool.*partial"):
            function_tool(function)


async def test_a_method_is_read_once_and_each_instance_keeps_its_state(mocker):
    function_tool(Doubler().method)
    build = mocker.spy(signature, "create_model")
    assert [await run(Doubler(by).method, n=1) for by in (3, 4)] == ["3", "4"]
    build.assert_not_called()


async def test_null_stands_for_the_default_unless_the_type_takes_it():
    def page(query: str, size: int = 5, after: int | None = 1):
        return [size, after]

    assert await run(page, query="q", size=None, after=None) == "[5,null]"
    with pytest.raises(ToolError, match="query: Field required"):
        await run(page, query=None)
