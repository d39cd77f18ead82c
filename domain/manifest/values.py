"""What every part of a manifest is made of: frozen values, and refs to things kept elsewhere."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator
from pydantic_core import PydanticKnownError, core_schema

EMPTY: Mapping[str, Any] = MappingProxyType({})


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def read_by(read: Callable[[Any], object]) -> GetPydanticSchema:
    """Validate a field with `read` alone, so that no schema is built for a part that the agent does not have."""
    return GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(read))


def read_first(read: Callable[[Any], object]) -> GetPydanticSchema:
    return GetPydanticSchema(lambda kind, build: core_schema.no_info_before_validator_function(read, build(kind)))


def _freeze(value: object) -> Any:
    if isinstance(value, Mapping):
        return MappingProxyType({key: _freeze(item) for key, item in value.items()})
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


def mapping(value: object) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise PydanticKnownError("dict_type")
    return value


def _number(value: object) -> object:
    if isinstance(value, bool):  # pydantic would take it for 0 or 1
        raise PydanticKnownError("float_type")
    return value


Text: TypeAlias = Annotated[str, Field(min_length=1)]
Data: TypeAlias = Annotated[Mapping[str, Any], read_by(lambda value: _freeze(mapping(value)))]
NUMBER = read_first(_number)
# A lone sentence is one item, whatever commas it has.
Prose: TypeAlias = Annotated[tuple[Text, ...], read_first(lambda value: [value] if isinstance(value, str) else value)]


def is_path(text: str) -> bool:
    return text.startswith(("./", "../", "/")) or text.endswith((".md", ".yaml", ".yml"))


class Ref(Frozen):
    """Something named by a string, or by `ref`, `file` or `inline`."""

    ref: Text | None = None
    file: Text | None = None
    inline: Data | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, Mapping) else {"ref": value}

    @property
    def id(self) -> str:
        inline = self.inline or EMPTY
        return self.ref or self.file or str(inline.get("id") or inline.get("name") or "(unnamed)")

    @property
    def path(self) -> str | None:
        """The file that it names, if it names one."""
        return self.file or (self.ref if self.ref and is_path(self.ref) else None)


class MissingRef(Ref):
    """A ref that the loader looked for, and why it could not follow it."""

    reason: str
