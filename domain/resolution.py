"""From a handle to a Definition: each ref is put to the host's resolvers, and what comes of it is reported."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any, NamedTuple, TypeAlias

from mdagent.domain.manifest.compose import compose_instructions
from mdagent.domain.manifest.handle import ActionRef, AgentHandle, LoadedAgent, McpRef, ModelRef, Ref, Skill
from mdagent.domain.manifest.policy import enforce, permits
from mdagent.domain.manifest.support import HOOK_EVENTS, Unsupported, ensure_startable, unsupported
from mdagent.domain.run import Definition, Hook
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import Json
from mdagent.ports.model import Model, ToolSpec
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Output, Tool, ToolContext, legal_name

ToolLike: TypeAlias = Tool | Callable[..., object]
_HARMLESS = ("update_plan", "load_skill", "delegate")  # they give a delegate no right that its parent lacks
_WITHHELD = "is withheld: its parent has no such right."


class Resolvers(NamedTuple):
    resolve_model: Callable[[ModelRef], Model]
    resolve_tool: Callable[[Ref | McpRef], ToolLike | Sequence[ToolLike] | None] | None = None
    resolve_workflow: Callable[[Ref], object] | None = None
    resolve_action: Callable[[ActionRef], ToolLike | None] | None = None
    format_instructions: Callable[[AgentHandle, str], str] | None = None


class Resolution(NamedTuple):
    definition: Definition
    resolved_tools: list[str]
    dropped_tools: list[str]
    resolved_workflows: list[str]
    dropped_workflows: list[str]
    unsupported: list[Unsupported]

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that will not work."""
        dropped = [("tool", self.dropped_tools), ("workflow", self.dropped_workflows)]
        lost = [f"the {kind} '{ref}' could not be resolved, and is left out." for kind, refs in dropped for ref in refs]
        return [*lost, *(f"{field}: {reason}" for field, reason in self.unsupported)]


def ask(name: str, resolver: Callable[..., Any] | None, *arguments: object) -> Any:
    answer = resolver(*arguments) if resolver else None
    if inspect.isawaitable(answer):
        if inspect.iscoroutine(answer):
            answer.close()
        raise UsageError(f"{name} returned an awaitable, but it must be synchronous.", code="async_resolver")
    return answer


def resolve(handle: AgentHandle, body: str, resolvers: Resolvers) -> Resolution:
    return _Resolver(resolvers).agent(handle, body, None)


class _Rights(NamedTuple):
    """What a parent holds, and so the most that its delegate may."""

    actions: frozenset[str]
    tools: frozenset[object]  # the keys of its own
    offline: bool
    read_only: bool

    def cover(self, found: "_Found") -> bool:
        """A tool that declares no action could do anything, so the parent must have that very one."""
        if found.tool.actions:
            return self.actions.issuperset(found.tool.actions)
        return found.ref in _HARMLESS or not self.tools.isdisjoint(found.keys)


class _Found(NamedTuple):
    ref: str
    tool: Tool
    code: object  # what the resolver gave to run

    @property
    def keys(self) -> tuple[object, ...]:
        """Two refs can lead to the same code, and a resolver can make new code for the same ref."""
        return (self.ref, self.tool.spec.name), id(self.code)


class _Resolver:
    def __init__(self, resolvers: Resolvers) -> None:
        self._resolvers = resolvers
        self._delegates: dict[tuple[int, _Rights], Resolution] = {}  # many agents may name the same one
        self._alive: list[object] = []  # tools are told apart by id(), which holds only while they live

    def agent(self, handle: AgentHandle, body: str, parent: _Rights | None) -> Resolution:
        ensure_startable(handle)
        resolvers, reports = self._resolvers, list(unsupported(handle))
        found = {ref.id: self._tools(ref) for ref in handle.tools}
        resolved = {ref: tools for ref, tools in found.items() if tools is not None}
        hooks = self._hooks(handle, parent, reports)
        implemented = {ref: _actions([one.tool for one in some]) for ref, some in resolved.items() if some}
        enforce(handle, implemented)
        enforce(handle, {hook.id: hook.action.actions for on in hooks.values() for hook in on if hook.action.actions})

        held = []
        for one in chain(*resolved.values()):
            if parent is None or parent.cover(one):
                held.append(one)
            else:
                reports.append(Unsupported("tools", f"'{one.tool.spec.name}' {_WITHHELD}"))
        tools = _by_name(held)
        offline = not permits(handle, "sandbox:network-egress") or bool(parent and parent.offline)
        read_only = not permits(handle, "storage:write") or bool(parent and parent.read_only)
        actions = frozenset(action for one in held for action in one.tool.actions)
        rights = _Rights(actions, frozenset(key for one in held for key in one.keys), offline, read_only)
        skill_list = _add_skills(handle, tools)
        self._add_delegates(handle, rights, tools, reports)

        model = ask("resolve_model", resolvers.resolve_model, handle.model)
        if not (hasattr(model, "stream") and hasattr(model, "id")):
            raise UsageError(f"{handle.origin}: resolve_model gave no model for '{handle.model.id}'.")
        instructions = ask("format_instructions", resolvers.format_instructions or compose_instructions, handle, body)
        workflows = {ref.id: ask("resolve_workflow", resolvers.resolve_workflow, ref) for ref in handle.workflows}
        return Resolution(
            Definition(handle, instructions, model, tools, hooks, skill_list, offline, read_only),
            list(resolved),
            [ref for ref in found if ref not in resolved],
            [ref for ref, workflow in workflows.items() if workflow is not None],
            [ref for ref, workflow in workflows.items() if workflow is None],
            reports,
        )

    def _tools(self, ref: Ref | McpRef) -> list[_Found] | None:
        answer = ask("resolve_tool", self._resolvers.resolve_tool, ref)
        if answer is None and ref.id == "update_plan":
            from mdagent.domain.own_tools import plan_tool

            answer = plan_tool()
        if answer is None:
            return [] if ref.id in _HARMLESS else None  # these two come with skills and with delegates
        given = answer if isinstance(answer, list | tuple) else [answer]
        self._alive += given
        return [_Found(ref.id, _as_tool(one, ref.id), one.run if isinstance(one, Tool) else one) for one in given]

    def _hooks(self, handle: AgentHandle, parent: _Rights | None, reports: list[Unsupported]) -> dict[str, list[Hook]]:
        hooks: dict[str, list[Hook]] = {}
        for event, ref in ((event, ref) for event, refs in handle.on.items() for ref in refs if event in HOOK_EVENTS):
            action = ask("resolve_action", self._resolvers.resolve_action, ref)
            if action is None:
                reports.append(Unsupported(f"on.{event}", f"the action '{ref.id}' is not available, so it never runs."))
            elif isinstance(action, Tool) and parent and not parent.actions.issuperset(action.actions):
                reports.append(Unsupported(f"on.{event}", f"'{ref.id}' {_WITHHELD}"))
            else:
                hooks.setdefault(event, []).append(Hook(ref.id, _as_action(action), _thawed(ref.inputs)))
        return hooks

    def _add_delegates(
        self, handle: AgentHandle, rights: _Rights, tools: dict[str, Tool], reports: list[Unsupported]
    ) -> None:
        delegates: dict[str, Definition] = {}
        for one in handle.delegates_to:
            if isinstance(one, LoadedAgent):
                if (key := (id(one), rights)) not in self._delegates:
                    self._delegates[key] = self.agent(one.handle, one.body, rights)
                inner = self._delegates[key]
                delegates.setdefault(one.handle.name, inner.definition)
                reports += [Unsupported("delegates_to", f"{one.handle.name}: {why}") for why in inner.problems[:10]]
        if delegates:
            from mdagent.domain.delegate import delegate_tool

            tools["delegate"] = delegate_tool(delegates)


def _add_skills(handle: AgentHandle, tools: dict[str, Tool]) -> str:
    if not (skills := [skill for skill in handle.skills if isinstance(skill, Skill)]):
        return ""
    from mdagent.domain.own_tools import skill_list, skill_tool

    tools["load_skill"] = skill_tool(skills)
    return skill_list(skills)


def _actions(tools: Sequence[Tool]) -> list[str]:
    """None, if any one of them declares none: a policy must then grant the ref by name."""
    return [action for tool in tools for action in tool.actions] if all(tool.actions for tool in tools) else []


def _by_name(found: Sequence[_Found]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for ref, tool, _ in {(id(one.code), one.tool.spec.name): one for one in found}.values():
        name = legal_name(tool.spec.name)
        for spelling in chain([ref], (f"{ref}_{number}" for number in count(2))):
            if name not in tools:
                break
            name = legal_name(spelling)
        tools[name] = tool if name == tool.spec.name else replace(tool, spec=replace(tool.spec, name=name))
    return tools


def _as_tool(tool: object, ref: str) -> Tool:
    if isinstance(tool, Tool):
        return tool
    if not callable(tool):
        raise UsageError(f"resolve_tool gave a {type(tool).__name__} for '{ref}'. Give a Tool, a function or None.")
    named = getattr(tool, "__name__", "").isidentifier()
    return function_tool(tool, name=None if named else ref.rpartition("/")[2])


def _as_action(action: ToolLike) -> Tool:
    if isinstance(action, Tool):
        return action
    if not callable(action):
        raise UsageError(f"resolve_action gave a {type(action).__name__}. Give a Tool, a function or None.")

    async def run(event: Json, context: ToolContext) -> Output:
        done = action(event) if inspect.iscoroutinefunction(action) else await asyncio.to_thread(action, event)
        if inspect.isawaitable(done):
            await done
        return Output("")

    return Tool(ToolSpec("action", "", {}), run, read_only=True)  # the host's own code runs in every mode


def _thawed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _thawed(item) for key, item in value.items()}
    return [_thawed(item) for item in value] if isinstance(value, tuple) else value
