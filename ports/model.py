"""The model port."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from mdagent.ports.messages import Json, Message, ReplyPart

Effort: TypeAlias = Literal["off", "low", "medium", "high", "xhigh"]
Stop: TypeAlias = Literal["end", "max_tokens", "refusal"]
IMAGE_FAULTS = ("images", "many_images", "large_image", "wide_image")  # large is in bytes, and wide in pixels


@dataclass(frozen=True, slots=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json  # a JSON Schema of type object


@dataclass(frozen=True, slots=True)
class Request:
    """One model call. A setting that is None is not sent.

    The messages are already repaired: the first is the user's and the last is not the assistant's; two user or two
    assistant messages never meet; each call has its result directly after it; no text is blank; and no assistant
    message is empty or ends in reasoning. A user message can follow a tool message.

    `without` holds each feature that this model has refused, as its adapter named it. The domain itself leaves out
    `temperature`, `top_p`, `max_tokens`, `effort` and `reasoning` (that of earlier replies). For any of IMAGE_FAULTS it
    chooses which images to leave out.
    """

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    effort: Effort | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    cache_key: str | None = None
    without: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Usage:
    input: int = 0  # the whole request, cached tokens included
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # US dollars

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.cost if other.cost is None else other.cost + (self.cost or 0),
        )


NO_USAGE = Usage()


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str


@dataclass(frozen=True, slots=True)
class ThoughtDelta:
    text: str


@dataclass(frozen=True, slots=True)
class Completion:
    """The whole reply, in the model's order. The ids of its calls are ignored: the domain gives its own."""

    parts: tuple[ReplyPart, ...]
    stop: Stop = "end"
    usage: Usage = NO_USAGE


Chunk: TypeAlias = TextDelta | ThoughtDelta | Completion


class Model(Protocol):
    @property
    def id(self) -> str:
        """`provider/model`."""

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Deltas as they come, then one Completion. Raises a ModelError, and never retries."""


class Provider(Protocol):
    """What `providers.<name>.use` builds."""

    def model(self, name: str) -> Model: ...

    async def close(self) -> None: ...


class Embedder(Protocol):
    @property
    def id(self) -> str: ...

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text. Raises a ModelError."""


class Catalog(Protocol):
    """What is known about models. The first question about one may be slow."""

    async def window(self, model: str) -> int | None: ...

    async def cost(self, model: str, usage: Usage) -> float | None: ...
