"""AGENT-CLI.md: the fields that a runtime acts on, and the check of a host's choices against them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from mdagent.domain.manifest.document import MAX_BYTES, Document, read_frontmatter
from mdagent.ports.errors import ManifestError, UsageError, did_you_mean

_TYPES: dict[str, Any] = {"boolean": bool, "integer": int, "string": str, "enum": str}
_RESTRICTIONS = ("network", "limits", "mounts", "read_only")


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Mode(_Part):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{0,63}$")
    description: str = ""
    bin_args_append: tuple[str, ...] = ()
    env: dict[str, str] = {}


class Option(_Part):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9_]{0,63}$")
    type: Literal["boolean", "integer", "string", "enum"]
    description: str = ""
    enum: tuple[str, ...] = ()
    default: Any = None
    min: int | None = None
    max: int | None = None
    bin_args_template: tuple[str, ...] = ()
    bin_args_append_when_true: tuple[str, ...] = ()
    env: dict[str, str] = {}

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.type == "enum" and not self.enum:
            raise ValueError("an enum option needs `enum`, the list of its values")
        if self.type != "integer" and (self.min, self.max) != (None, None):
            raise ValueError("only an integer option can have `min` and `max`")
        return self

    def patches(self, value: object) -> bool:
        """Whether that value reaches the agent as an argument or a variable."""
        as_argument = self.bin_args_template and value != self.default
        return bool(self.env or as_argument or (self.bin_args_append_when_true and value is True))

    def check(self, value: Any) -> None:
        said = f"The option '{self.id}' cannot be {value!r}: it must be"
        if not isinstance(value, _TYPES[self.type]) or isinstance(value, bool) != (self.type == "boolean"):
            raise UsageError(f"{said} of type {_TYPES[self.type].__name__}.", code="option_type_mismatch")
        if self.type == "enum" and value not in self.enum:
            raise UsageError(f"{said} one of {', '.join(self.enum)}.", code="option_enum_violation")
        if self.min is not None and value < self.min:
            raise UsageError(f"{said} at least {self.min}.", code="option_bounds_violation")
        if self.max is not None and value > self.max:
            raise UsageError(f"{said} at most {self.max}.", code="option_bounds_violation")


class AgentCliDefinition(_Part):
    id: str = Field(pattern=r"^[a-z0-9][a-z0-9-]{1,63}$")
    protocol: Literal["acp", "proprietary"]
    bin: str = ""
    bin_args: tuple[str, ...] = ()
    adapter: str = ""
    modes: tuple[Mode, ...] = ()
    options: tuple[Option, ...] = ()
    sandbox: Any = None
    setup: tuple[Any, ...] = ()
    # The rest describe the agent to a host, and are kept as they are.
    name: Any = None
    description: Any = None
    version: Any = None
    install: Any = None
    version_check: Any = None
    auth: Any = None
    runner: Any = None
    acp: Any = None
    mcp: Any = None
    session: Any = None
    models: Any = None
    capabilities: Any = None
    continuation: Any = None
    requires: Any = None
    examples: Any = None
    tags: Any = None
    metadata: Any = None

    @field_validator("sandbox")
    @classmethod
    def _restricts_nothing(cls, sandbox: object) -> object:
        if isinstance(sandbox, Mapping):
            other = [f"provider: {sandbox['provider']}"] if sandbox.get("provider", "local") != "local" else []
            if asked := [*other, *(key for key in _RESTRICTIONS if sandbox.get(key))]:
                raise ValueError(f"`{asked[0]}` cannot be enforced: the agent runs with the host's rights. Remove it")
        return sandbox

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needed = "bin" if self.protocol == "acp" else "adapter"
        if not getattr(self, needed):
            raise ValueError(f"`protocol: {self.protocol}` needs `{needed}`")
        for field, ids in (("modes", [one.id for one in self.modes]), ("options", [one.id for one in self.options])):
            if len(set(ids)) < len(ids):
                raise ValueError(f"two of the {field} have the same id")
        return self

    def check(self, mode: str | None, options: Mapping[str, object]) -> None:
        modes, known = [one.id for one in self.modes], {one.id: one for one in self.options}
        if mode is not None and mode not in modes:
            raise UsageError(self._lacks("mode", mode, modes), code="unknown_mode")
        for name, value in options.items():
            if name not in known:
                raise UsageError(self._lacks("option", name, list(known)), code="unknown_option")
            known[name].check(value)

    def _lacks(self, what: str, name: object, names: list[str]) -> str:
        return (
            f"{self.id} has no {what} '{name}'.{did_you_mean(str(name), names)} It has: {', '.join(names) or 'none'}."
        )


def read_definition(given: AgentCliDefinition | Mapping[str, Any] | str | Path) -> AgentCliDefinition:
    """From its fields, the path of an AGENT-CLI.md, or that file's text."""
    if isinstance(given, AgentCliDefinition):
        return given
    if isinstance(given, Mapping):
        return Document(given, "AGENT-CLI.md", ManifestError).validate(AgentCliDefinition)
    if isinstance(given, str) and "\n" in given:
        return read_frontmatter(given, "AGENT-CLI.md", ManifestError)[0].validate(AgentCliDefinition)
    try:
        with open(given, "rb") as file:
            document, _ = read_frontmatter(file.read(MAX_BYTES + 1), str(given), ManifestError)
    except OSError as error:
        raise ManifestError(f"{given}: {error.strerror}. Correct the path.") from None
    definition = document.validate(AgentCliDefinition)
    if "/" not in definition.bin:
        return definition
    # Left relative, it would be looked for in a session's workspace.
    return definition.model_copy(update={"bin": str(Path(given).absolute().parent / definition.bin)})
