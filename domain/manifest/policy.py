"""Deciding, by AIP-38, what an agent's policy lets it do. Whatever cannot be checked grants nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from mdagent.domain.manifest.document import printable
from mdagent.domain.manifest.handle import AgentHandle, Ref
from mdagent.ports.errors import ManifestError

if TYPE_CHECKING:
    from mdagent.domain.manifest.grants import Grant, GrantedAction, Policy

# These reach nothing outside the agent, and a delegate has no more rights than its parent.
_OWN_TOOLS = ("update_plan", "load_skill", "delegate")
# An agent always runs as the user who started it.
_ANY_AGENT = ("*", "user://current", "role://owner")
# Each default that can be honoured: the value that restricts, and the actions that it takes away.
_DEFAULTS: Mapping[tuple[str, str], tuple[object, tuple[str, ...]]] = {
    ("storage", "read_only"): (True, ("storage:write", "sandbox:execute")),
    ("sandbox", "read_only"): (True, ("sandbox:execute",)),
    ("sandbox", "network_egress"): ((), ("sandbox:network-egress",)),
}


def permits(handle: AgentHandle, action: str) -> bool:
    return _refusal(handle, action) is None


def enforce(handle: AgentHandle, implemented: Mapping[str, Sequence[str]]) -> None:
    """Refuse an agent whose tools or `actions.granted` exceed its grants.

    A tool that declares no action could do anything, so it needs a grant of its own: `tool:<its id>`.
    """
    needs = [
        (f"the tool '{tool}'", action)
        for tool, actions in implemented.items()
        for action in actions or (() if tool in _OWN_TOOLS else (f"tool:{tool}",))
    ]
    for who, action in [*needs, *(("actions.granted", granted.id) for granted in handle.actions.granted)]:
        if why := _refusal(handle, action):
            problem = f"{who} needs {_standard(action)}, but {why}. Change the policy, or remove what needs it."
            raise ManifestError(printable(f"{handle.origin}: policy: {problem}"))


def unenforceable(policy: "Policy") -> Iterator[str]:
    """The restrictions in a policy that nothing here can hold an agent to."""
    yield from (f"the limit '{limit.kind}'" for limit in policy.limits)
    yield from (f"the requirement '{requirement.kind}'" for requirement in policy.requirements)
    for block, settings in policy.defaults.items():
        for key, value in settings.items():
            honoured = (block, key) in _DEFAULTS and value == _DEFAULTS[block, key][0]
            if not honoured and not (key == "read_only" and value is False):
                yield f"the default '{block}.{key}'"


def unchecked(grant: "Grant", granted: "GrantedAction") -> str | None:
    """What narrows a grant in a way that cannot be checked."""
    if grant.conditions:
        return f"the condition '{grant.conditions[0].kind}'"
    return None if granted.scope is None else f"the scope '{granted.scope}'"


def _refusal(handle: AgentHandle, action: str) -> str | None:
    policy, action = handle.policy, _standard(action)
    if policy is None:
        return None
    if isinstance(policy, Ref):
        return f"the policy '{policy.id}' is not loaded"
    for (block, key), (restricting, actions) in _DEFAULTS.items():
        if action in actions and policy.defaults.get(block, {}).get(key) == restricting:
            return f"defaults.{block}.{key} rules that out"
    names = {*_ANY_AGENT, handle.id, handle.name}
    names |= {f"{scheme}://{name}" for scheme in ("operator", "bot", "agent") for name in (handle.id, handle.name)}
    flaws = [
        _flaw(grant, granted)
        for grant in policy.grants
        for granted in grant.actions
        if grant.principal.ref in names and _covers(_standard(granted.action), action)
    ]
    if flaws:  # even under `default: allow`, whoever narrowed or revoked a grant did not mean "always"
        return flaws[0] if all(flaws) else None
    return None if policy.default == "allow" else f"nothing grants that to '{handle.id}'"


def _flaw(grant: "Grant", granted: "GrantedAction") -> str | None:
    if grant.revoked:
        return "its grant is revoked"
    if narrowing := unchecked(grant, granted):
        return f"its grant has {narrowing}, which cannot be checked"
    if grant.ttl_seconds is None:
        return None
    if grant.granted_at is None:
        return "its grant has ttl_seconds but no granted_at"
    age = datetime.now(UTC) - grant.granted_at.replace(tzinfo=grant.granted_at.tzinfo or UTC)
    return None if 0 <= age.total_seconds() < grant.ttl_seconds else "its grant has expired, or is yet to begin"


def _covers(granted: str, action: str) -> bool:
    return action.startswith(granted[:-1]) if granted.endswith("*") else action == granted


def _standard(action: str) -> str:
    """`storage:write` for the standard library's ref to it, which the AIPs spell in two ways."""
    return re.sub(r"^@agentik/actions[/-]standard/([a-z]+)-", r"\1:", action)
