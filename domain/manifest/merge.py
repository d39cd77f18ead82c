"""`extends`: how a child is laid over its parent."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from mdagent.domain.manifest.grants import Policy
from mdagent.domain.manifest.handle import AgentHandle, Ref
from mdagent.domain.manifest.persona import Persona
from mdagent.domain.manifest.values import Frozen


def merge_agents(parent: AgentHandle, child: AgentHandle) -> AgentHandle:
    merged: AgentHandle = _merge(parent, child)
    boundaries = tuple(dict.fromkeys(parent.boundaries + child.boundaries))
    return merged.model_copy(update={"extends": None, "boundaries": boundaries}).read_from(child.source)


def merge_personas(parent: Persona, child: Persona) -> Persona:
    """By AIP-25, a persona's lists add up."""
    merged: Persona = _merge(parent, child, add_lists=True)
    return merged.model_copy(update={"extends": None, "bio": join(parent.bio, child.bio)})


def join(*texts: str) -> str:
    return "\n\n".join(filter(None, map(str.strip, texts)))


def _merge(parent: Any, child: Any, *, add_lists: bool = False) -> Any:
    if child is None:  # an empty key must not lift a parent's policy
        return parent
    if isinstance(parent, Mapping) and isinstance(child, Mapping):
        return MappingProxyType({**parent, **{key: _merge(parent.get(key), value) for key, value in child.items()}})
    if isinstance(child, Frozen) and type(parent) is type(child) and not isinstance(child, Ref):
        # A policy that names no default denies, whatever its parent's says.
        written = child.model_fields_set | ({"default"} if isinstance(child, Policy) else set())
        old, new = dict(parent), dict(child)
        return parent.model_copy(update={key: _merge(old.get(key), new[key], add_lists=add_lists) for key in written})
    if add_lists and isinstance(parent, tuple) and isinstance(child, tuple):
        return tuple(dict.fromkeys(parent + child))
    return child
