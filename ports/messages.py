"""A conversation as every model sees it.

`native` is what a wire needs to send a part back exactly: a signature, an encrypted item, the provider's own call id.
It is JSON, only its adapter reads it, and it goes back only to the model and prefix that made it.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    native: Json | None = None


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    data: str  # base64


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    native: Json | None = None


@dataclass(frozen=True, slots=True)
class ToolCall:
    """In a request, `id` is unique and nine alphanumerics long, and `name` is legal: every wire takes both."""

    id: str
    name: str
    arguments: Json
    problem: str = ""  # why the arguments could not be read; such a call never runs
    native: Json | None = None


UserPart: TypeAlias = Text | Image
ReplyPart: TypeAlias = Text | Reasoning | ToolCall


@dataclass(frozen=True, slots=True)
class UserMessage:
    parts: tuple[UserPart, ...]


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    parts: tuple[ReplyPart, ...]


@dataclass(frozen=True, slots=True)
class ToolMessage:
    call_id: str
    name: str
    text: str
    is_error: bool = False


Message: TypeAlias = UserMessage | AssistantMessage | ToolMessage


def well_formed(text: str) -> str:
    """Text that UTF-8 can carry: a split surrogate pair is joined, and a lone half becomes U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
