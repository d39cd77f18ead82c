"""The parts of an agent that have a shape of their own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, model_validator

from mdagent.domain.manifest.values import EMPTY, NUMBER, Data, Frozen, Ref, Text, is_path, mapping, read_first
from mdagent.ports.errors import ToolError

_MODEL_KEYS = ("provider", "name", "file", "temperature", "top_p", "max_tokens", "api_base")


class ModelRef(Frozen):
    """A model and its settings, the same whether it was written as a string, `{ref}` or `{inline}`."""

    provider: str = ""
    name: str = ""
    file: str | None = None  # until the loader has read it
    temperature: Annotated[float, Field(ge=0, le=2), NUMBER] | None = None
    top_p: Annotated[float, Field(ge=0, le=1), NUMBER] | None = None
    max_tokens: Annotated[int, Field(ge=1), NUMBER] | None = None
    api_base: str | None = None  # never used: a manifest cannot choose where a key goes
    unknown: tuple[str, ...] = ()  # the schema allows any key, so these are reported

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, value: object) -> object:
        given = dict(value) if isinstance(value, Mapping) else {"ref": value}
        given = {**mapping(given.pop("inline", EMPTY)), **given}
        if "name" not in given and ("ref" in given or "id" in given):
            named = given.pop("ref" if "ref" in given else "id")
            if not isinstance(named, str) or not named.strip():
                raise ValueError("no model is named. Write it as provider/model")
            if is_path(named) and not named.startswith("script/"):
                given["file"] = named
            elif "provider" in given or "/" not in named:
                given = {"provider": "", "name": named} | given
            else:
                given["provider"], given["name"] = named.split("/", 1)
        known = {key: given.pop(key) for key in _MODEL_KEYS if key in given}
        return known | {"unknown": tuple(given)} if given else known

    @property
    def id(self) -> str:
        return self.file or (f"{self.provider}/{self.name}" if self.provider else self.name)


class McpRef(Frozen):
    """The tools of one MCP server. Without `allow`, all of them; `deny` wins."""

    kind: Literal["mcp"] = "mcp"
    server: Text
    allow: Annotated[tuple[Text, ...] | None, read_first(lambda names: () if names is None else names)] = None
    deny: tuple[Text, ...] = ()

    @property
    def id(self) -> str:
        return f"mcp:{self.server}"


class ActionRef(Frozen):
    model_config = ConfigDict(extra="allow")

    action: Text | None = None
    ref: Text | None = None
    inputs: Data = Field(default_factory=lambda: EMPTY)

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, Mapping) else {"action": value}

    @property
    def id(self) -> str:
        return self.action or self.ref or str((self.model_extra or EMPTY).get("file", "(unnamed)"))


class Actions(Frozen):
    granted: tuple[ActionRef, ...] = ()


class Semantic(Frozen):
    enabled: bool = False
    embedder: ModelRef | None = None
    top_k: Annotated[int, Field(ge=1), NUMBER] = 5


class Memory(Frozen):
    scope: Literal["per-conversation", "per-thread", "per-workspace", "none"] = "per-conversation"
    retention_turns: Annotated[int, Field(ge=0), NUMBER] | None = None
    semantic: Semantic = Field(default_factory=Semantic.model_construct)


class Publish(Frozen):
    visibility: Literal["private", "unlisted", "public"] = "private"
    registry: str | None = None


class Identity(Ref):
    model_config = ConfigDict(extra="allow")


def _no_files(file: str) -> str:
    raise ToolError(f"This skill has no files, so no '{file}'. Load it without `file`.")


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    read: Callable[[str], str] = field(default=_no_files, compare=False, repr=False)  # a file beside it, or ToolError
