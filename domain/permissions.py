"""Whether a call may go ahead: allowed, refused, or put to the user. Confinement is the sandbox's job."""

import shlex
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mdagent.domain.command_rules import command_rules
from mdagent.ports.errors import ToolError, UsageError, did_you_mean
from mdagent.ports.log import Mode
from mdagent.ports.tools import Need

MODES: dict[Mode, str] = {
    "build": "Edit the workspace and run commands in the sandbox, unasked",
    "fast": "As build, with the lowest effort unless one is set",
    "plan": "Change nothing: edits are refused and commands are read-only",
    "ask": "Ask before each edit and command",
}


class _Kind(NamedTuple):
    group: str  # its name in a rule
    question: str
    asks_in: Collection[Mode]
    refused_in_plan: bool = False


_KINDS = {
    "edit": _Kind("edit", "Change {}?", {"ask"}, refused_in_plan=True),
    "secret": _Kind("secret", "{} may hold secrets. Open it?", MODES),
    "protected": _Kind("protected", "{} can later run with your full rights. Change it?", MODES, refused_in_plan=True),
    "command": _Kind("command", "Run this command?", {"ask"}),
    "bare-command": _Kind("command", "The sandbox is off. Run this command?", {"ask", "plan"}),
    "unconfined": _Kind("unconfined", "No sandbox can confine commands here. Run this one anyway?", MODES),
    "network": _Kind("network", "Let this command use the network?", MODES),
    "unsandboxed": _Kind("unsandboxed", "Run this command outside the sandbox?", MODES, refused_in_plan=True),
    "fetch": _Kind("fetch", "Fetch pages from {}?", MODES),
    "effect": _Kind("tool", "Call {}?", {"ask"}, refused_in_plan=True),
    "external": _Kind("tool", "Call {}? Its server does not mark it read-only.", MODES, refused_in_plan=True),
}
_COMMANDS = {"command", "unconfined", "network", "unsandboxed"}
PATH_GROUPS = ("edit", "secret", "protected")
GROUPS = tuple(dict.fromkeys(kind.group for kind in _KINDS.values()))


def starting_mode(autonomy: int) -> Mode:
    return "ask" if autonomy <= 2 else "build"


def to_ask(needs: Sequence[Need], mode: Mode, allowed: Collection[str], barred: dict[str, str]) -> list[Need]:
    """The needs that the user must agree to. Raises ToolError for one that nobody can agree to."""
    for need in needs:
        if need.kind in barred:
            raise ToolError(f"Refused: {barred[need.kind]}")
        if mode == "plan" and _KINDS[need.kind].refused_in_plan:
            raise ToolError("Refused: nothing may be changed in plan mode. Describe the change instead.")
    return [need for need in needs if mode in _KINDS[need.kind].asks_in and not _covered(need, allowed)]


def rules_of(need: Need) -> list[str]:
    """What "always" allows: a whole group, or `group:subject`."""
    group = _KINDS[need.kind].group
    subjects = command_rules(need.subject) if group in _COMMANDS else [need.subject]
    return [group] if group == "edit" else [f"{group}:{subject}" for subject in subjects]


def question_for(needs: Sequence[Need]) -> str:
    questions = [_KINDS[need.kind].question.format(need.subject) for need in needs]
    commands = dict.fromkeys(need.subject for need in needs if _KINDS[need.kind].group in _COMMANDS)
    return "\n".join([*questions, *commands])


def flags_for(rules: Sequence[str]) -> str:
    """What would have agreed to them in advance, ready to paste into a shell."""
    return " ".join(f"--allow {shlex.quote(rule)}" for rule in rules)


def checked_rules(rules: Collection[str]) -> frozenset[str]:
    """Rules that a user gave in advance."""
    for rule in rules:
        group, colon, subject = rule.partition(":")
        if group in PATH_GROUPS and subject and not subject.startswith("/"):
            raise UsageError(f"Cannot allow '{rule}'. Give the file's absolute path.")
        if group not in GROUPS or (colon and not subject):
            choices = f"A rule is one of {', '.join(GROUPS)}, alone or followed by ':' and a subject."
            raise UsageError(f"Cannot allow '{rule}'. {choices}{did_you_mean(group, GROUPS)}")
    return frozenset(rules)


def _covered(need: Need, allowed: Collection[str]) -> bool:
    group = _KINDS[need.kind].group
    given = (group, f"{group}:exactly {need.subject}", f"{group}:{need.subject}")
    return any(rule in allowed for rule in given) or all(rule in allowed for rule in rules_of(need))
