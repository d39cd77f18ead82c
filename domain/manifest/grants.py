"""The shape of an AIP-38 policy. An unknown key is an error here, as it may be a misspelt restriction."""

from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from mdagent.domain.manifest.parts import Identity
from mdagent.domain.manifest.values import EMPTY, NUMBER, Data, Frozen, Text


class Clause(Frozen):
    """A condition, a limit or a requirement. Its other keys depend on its kind."""

    model_config = ConfigDict(extra="ignore")

    kind: Text


class GrantedAction(Frozen):
    action: Text
    scope: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: object) -> object:
        return value if isinstance(value, Mapping) else {"action": value}


class Grant(Frozen):
    principal: Identity
    actions: Annotated[tuple[GrantedAction, ...], Field(min_length=1)]
    conditions: tuple[Clause, ...] = ()
    ttl_seconds: Annotated[int, Field(ge=1), NUMBER] | None = None
    granted_at: datetime | None = None
    granted_by: Identity | None = None
    revoked: bool = False


class Policy(Frozen):
    schema_: Literal["policy/v1"] = Field("policy/v1", alias="schema")
    id: str | None = None
    version: str | None = None
    default: Literal["allow", "deny"] = "deny"
    grants: tuple[Grant, ...] = ()
    defaults: Annotated[Mapping[str, Data], AfterValidator(MappingProxyType)] = Field(default_factory=lambda: EMPTY)
    limits: tuple[Clause, ...] = ()
    requirements: tuple[Clause, ...] = ()
    metadata: Data | None = None
