"""What in a manifest will not work here: most of it is reported, and a restriction stops the start."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from mdagent.domain.manifest.document import printable
from mdagent.domain.manifest.handle import AgentHandle, ModelRef, Ref
from mdagent.domain.manifest.policy import unchecked, unenforceable
from mdagent.domain.manifest.values import MissingRef
from mdagent.ports.errors import ManifestError, did_you_mean

HOOK_EVENTS = (
    "conversation-start", "conversation-end", "turn-start", "turn-end", "turn-error", "tool-call", "tool-result",
    "tool-error",
)  # fmt: skip


class Unsupported(NamedTuple):
    field: str
    reason: str


def unsupported(handle: AgentHandle) -> tuple[Unsupported, ...]:
    """All that will not work, but for tools, workflows and hook actions, which the builder resolves."""
    found = dict.fromkeys((*_blockers(handle), *_ignored(handle)))
    return tuple(Unsupported(printable(field), printable(reason)) for field, reason in found)


def ensure_startable(handle: AgentHandle) -> None:
    if problems := [printable(f"{handle.origin}: {field}: {reason}") for field, reason in _blockers(handle)]:
        raise ManifestError("\n".join(problems))


def _unresolved(ref: Ref) -> str:
    return ref.reason if isinstance(ref, MissingRef) else f"'{ref.id}' is not loaded. Read the file with load_agent."


def _blockers(handle: AgentHandle) -> Iterator[tuple[str, str]]:
    if isinstance(handle.extends, Ref):
        yield "extends", _unresolved(handle.extends)
    elif handle.extends:
        yield "extends", "the parent is not merged. Read the file with load_agent."
    if handle.governance:
        yield (
            "governance",
            "its approvals and audit cannot be enforced here. Remove it, or use `policy` and `autonomy`.",
        )
    if isinstance(handle.policy, Ref):
        yield "policy", _unresolved(handle.policy)
    elif handle.policy:
        for restriction in unenforceable(handle.policy):
            yield "policy", f"{restriction} cannot be enforced here. Remove it to run the agent without it."


def _ignored(handle: AgentHandle) -> Iterator[tuple[str, str]]:
    yield from _model("model", handle.model)
    if embedder := handle.memory.semantic.embedder:
        yield from _model("memory.semantic.embedder", embedder)
    if handle.identity:
        yield "identity", f"'{handle.identity.id}' is not bound: the agent acts as the user who runs it."
    if handle.runner:
        yield "runner", f"'{handle.runner.id}' is not used: mdagent runs the agent itself."
    if handle.routines:
        yield "routines", f"nothing is scheduled here, so these never fire: {', '.join(r.id for r in handle.routines)}."
    if handle.publish.visibility != "private" or handle.publish.registry:
        yield "publish", "mdagent publishes nothing."
    if handle.memory.scope == "none" and handle.memory.semantic.enabled:
        yield "memory.semantic", "with `scope: none` there is nothing to recall."
    yield from _persona(handle)
    yield from _members(handle)
    yield from _hooks(handle)
    if handle.policy and not isinstance(handle.policy, Ref):
        for grant in handle.policy.grants:
            for granted in grant.actions:
                if narrowing := unchecked(grant, granted):
                    yield "policy", f"{narrowing} cannot be checked, so its grant of {granted.action} grants nothing."


def _model(field: str, model: ModelRef) -> Iterator[tuple[str, str]]:
    if model.file:
        yield field, f"'{model.file}' is not loaded. Read the file with load_agent."
    if model.api_base is not None:
        yield f"{field}.api_base", "a manifest cannot choose where a key is sent. Set the provider's URL in the config."
    for key in model.unknown:
        yield f"{field}.{key}", "this setting is not sent." + did_you_mean(key, ("temperature", "top_p", "max_tokens"))


def _persona(handle: AgentHandle) -> Iterator[tuple[str, str]]:
    if isinstance(persona := handle.persona, Ref):
        yield "persona", _unresolved(persona)
    elif persona:
        if persona.extends:
            yield "persona.extends", _unresolved(Ref(ref=persona.extends))
        for key in persona.model_extra or ():
            yield f"persona.{key}", "this key has no effect." + did_you_mean(key, type(persona).model_fields)


def _members(handle: AgentHandle) -> Iterator[tuple[str, str]]:
    skills = [one if isinstance(one, Ref) else one.name for one in handle.skills]
    delegates = [one if isinstance(one, Ref) else one.handle.name for one in handle.delegates_to]
    for field, members in (("skills", skills), ("delegates_to", delegates)):
        yield from ((field, _unresolved(one)) for one in members if isinstance(one, Ref))
        for name, count in Counter(one for one in members if isinstance(one, str)).items():
            if count > 1:
                yield field, f"{count} are named '{name}', so only one can be used. Rename or remove the rest."


def _hooks(handle: AgentHandle) -> Iterator[tuple[str, str]]:
    for event, actions in handle.on.items():
        if event not in HOOK_EVENTS:
            yield f"on.{event}", "this event never fires here." + did_you_mean(event, HOOK_EVENTS)
        for key in (key for action in actions for key in action.model_extra or ()):
            yield f"on.{event}", f"the key '{key}' has no effect." + did_you_mean(key, ("action", "ref", "inputs"))
