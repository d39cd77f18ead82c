"""The frozen handle: an agent's fields, validated, under the names that AIP-42 gives them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field, PrivateAttr
from pydantic_core import SchemaValidator, core_schema

from mdagent.domain.manifest.document import LazyModel
from mdagent.domain.manifest.parts import (
    ActionRef,
    Actions,
    Identity,
    McpRef,
    Memory,
    ModelRef,
    Publish,
    Skill,
)
from mdagent.domain.manifest.values import EMPTY, NUMBER, Data, Frozen, Prose, Ref, mapping, read_by, read_first

# Most agents have no persona, policy or inline skill, and would spend a quarter of their start on these classes.
if TYPE_CHECKING:
    from mdagent.domain.manifest.grants import Policy
    from mdagent.domain.manifest.persona import Persona
else:
    Policy = Persona = Frozen
_PERSONA = LazyModel("mdagent.domain.manifest.persona", "Persona")
_POLICY = LazyModel("mdagent.domain.manifest.grants", "Policy")

__all__ = ["ActionRef", "AgentHandle", "LoadedAgent", "McpRef", "Memory", "ModelRef", "Ref", "Skill"]

_EVENT_ALIASES = {"each-write": "write", "per-turn": "turn-end", "per-conversation": "conversation-end"}


class LoadedAgent(NamedTuple):
    handle: "AgentHandle"
    body: str


def _inline_or_ref(from_inline: Callable[[Any], object]) -> Callable[[object], object]:
    def read(value: object) -> object:
        if isinstance(value, Skill | LoadedAgent | Frozen) and not isinstance(value, Ref):
            return from_inline(value)  # already made, by the host or for another agent
        ref = Ref.model_validate(value)
        if ref.inline is not None and (ref.ref or ref.file):
            raise ValueError("`inline` cannot go with `ref` or `file`. Keep one of them")
        if ref.inline is None:
            return ref
        # Read under its own key, so that an error in it gets its true location.
        keyed = core_schema.dict_schema(values_schema=core_schema.no_info_plain_validator_function(from_inline))
        written = value["inline"] if isinstance(value, Mapping) else ref.inline
        return SchemaValidator(keyed).validate_python({"inline": written})["inline"]

    return read


def _inline_skill(inline: object) -> Skill:
    if isinstance(inline, Skill):
        return inline
    from mdagent.domain.manifest.skill import InlineSkill

    header = InlineSkill.model_validate(inline)
    return Skill(header.name, header.description, (header.body or header.description).strip())


def _inline_agent(inline: object) -> LoadedAgent:
    if isinstance(inline, LoadedAgent | AgentHandle):
        return inline if isinstance(inline, LoadedAgent) else LoadedAgent(inline, "")
    fields = {"schema": "agent/v1", **mapping(inline)}
    body = fields.pop("body", "")
    if not isinstance(body, str):
        raise ValueError("its `body` should be text")
    return LoadedAgent(AgentHandle.model_validate(fields), body)


def _tool(value: object) -> Ref | McpRef:
    is_server = isinstance(value, McpRef) or (isinstance(value, Mapping) and ("kind" in value or "server" in value))
    return McpRef.model_validate(value) if is_server else Ref.model_validate(value)


def _listed(actions: object) -> object:
    if isinstance(actions, str):
        return [name.strip() for name in actions.split(",")]
    return [actions] if isinstance(actions, Mapping | ActionRef) else actions


def _by_standard_event(hooks: Mapping[str, tuple[ActionRef, ...]]) -> Mapping[str, tuple[ActionRef, ...]]:
    merged: dict[str, tuple[ActionRef, ...]] = {}
    for written, actions in hooks.items():
        event = _EVENT_ALIASES.get(written, written)
        merged[event] = merged.get(event, ()) + actions
    return MappingProxyType(merged)


_Ref = Annotated[Ref, read_by(Ref.model_validate)]
_Agent = Annotated[Ref | LoadedAgent, read_by(_inline_or_ref(_inline_agent)), LazyModel(__name__, "AgentHandle")]
_Hooks = Annotated[tuple[Annotated[ActionRef, read_by(ActionRef.model_validate)], ...], read_first(_listed)]
_Score = Annotated[float, Field(ge=0, le=10), NUMBER]


class AgentHandle(Frozen):
    """A `Ref` left in `persona`, `policy`, `skills` or `delegates_to` is unresolved, as is anything in `extends`.

    The four required fields have blanks for defaults because a child may inherit them; `require_complete` checks them.
    """

    schema_: Literal["agent/v1"] = Field("agent/v1", alias="schema")
    id: str = Field(
        "",
        min_length=2,
        max_length=80,
        pattern=r"^[a-z0-9@][a-z0-9.@/_-]*$",
        description="Use lowercase letters, digits, dashes and dots, with an optional @owner/ in front",
    )
    description: str = Field("", min_length=1, max_length=2000)
    version: str = Field(
        "1.0.0", pattern=r"^\d+\.\d+\.\d+(?:[-+][A-Za-z0-9_.-]+)?$", description="Write three numbers, such as 1.0.0"
    )
    extends: _Agent | None = None
    model: ModelRef = Field(default_factory=ModelRef.model_construct)
    identity: Annotated[Ref, read_by(Identity.model_validate)] | None = None
    persona: Annotated[Ref | Persona, read_by(_inline_or_ref(_PERSONA.validate)), _PERSONA] | None = None
    runner: _Ref | None = None
    # An empty `tools:` means none, and not a parent's.
    tools: Annotated[
        tuple[Annotated[Ref | McpRef, read_by(_tool)], ...], read_first(lambda tools: () if tools is None else tools)
    ] = ()
    actions: Annotated[Actions, read_by(Actions.model_validate)] = Field(default_factory=Actions.model_construct)
    skills: tuple[Annotated[Ref | Skill, read_by(_inline_or_ref(_inline_skill))], ...] = ()
    workflows: tuple[_Ref, ...] = ()
    routines: tuple[_Ref, ...] = ()
    delegates_to: tuple[_Agent, ...] = ()
    memory: Annotated[Memory, read_by(Memory.model_validate)] = Field(default_factory=Memory.model_construct)
    governance: _Ref | None = None
    policy: Annotated[Ref | Policy, read_by(_inline_or_ref(_POLICY.validate)), _POLICY] | None = None
    traits: Annotated[Mapping[str, _Score], AfterValidator(MappingProxyType)] = Field(default_factory=lambda: EMPTY)
    autonomy: Annotated[int, Field(ge=0, le=10), NUMBER] = 5
    boundaries: Prose = ()
    on: Annotated[Mapping[str, _Hooks], AfterValidator(_by_standard_event)] = Field(default_factory=lambda: EMPTY)
    publish: Annotated[Publish, read_by(Publish.model_validate)] = Field(default_factory=Publish.model_construct)
    tags: tuple[str, ...] = ()
    metadata: Data = Field(default_factory=lambda: EMPTY)

    _source: str | None = PrivateAttr(None)

    @property
    def name(self) -> str:
        """The id without its @owner/."""
        return (self.id.partition("/")[2] or self.id) if self.id.startswith("@") else self.id

    @property
    def source(self) -> str | None:
        """The path of the file that it was read from."""
        return self._source

    @property
    def origin(self) -> str:
        """What an error about this agent starts with."""
        return self._source or f"agent '{self.id}'"

    def read_from(self, source: str | None) -> "AgentHandle":
        copy = self.model_copy()
        copy._source = source
        return copy
