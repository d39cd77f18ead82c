"""`build_agent`: a live agent from a handle and the host's own parts. It bundles no provider, catalog or store."""

import warnings
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from mdagent.domain.agent import Agent
from mdagent.domain.manifest.handle import ActionRef, AgentHandle, McpRef, Memory, ModelRef, Ref
from mdagent.domain.manifest.support import Unsupported
from mdagent.domain.permissions import checked_rules
from mdagent.domain.resolution import Resolvers, ToolLike, ask, resolve
from mdagent.domain.run import Host, Limits
from mdagent.ports.errors import ManifestError, UsageError
from mdagent.ports.events import Observer
from mdagent.ports.model import Catalog, Embedder, Model
from mdagent.ports.store import Store

_DEFAULT_LIMITS = Limits()


class BuiltAgent(NamedTuple):
    agent: Agent
    instructions: str
    resolved_tools: list[str]
    dropped_tools: list[str]
    resolved_workflows: list[str]
    dropped_workflows: list[str]
    unsupported: list[Unsupported]


def build_agent(
    handle: AgentHandle,
    *,
    resolve_model: Callable[[ModelRef], Model],
    resolve_tool: Callable[[Ref | McpRef], ToolLike | Sequence[ToolLike] | None] | None = None,
    resolve_workflow: Callable[[Ref], object] | None = None,
    resolve_action: Callable[[ActionRef], ToolLike | None] | None = None,
    build_memory: Callable[[Memory], Store | None] | None = None,
    build_voice: Callable[[AgentHandle], object] | None = None,
    format_instructions: Callable[[AgentHandle, str], str] | None = None,
    body: str = "",
    strict: bool = False,
    embedder: Embedder | None = None,
    catalog: Catalog | None = None,
    allow: Collection[str] = (),
    limits: Limits = _DEFAULT_LIMITS,
    observers: Sequence[Observer] = (),
) -> BuiltAgent:
    """Every resolver is synchronous, and gives None for a ref that it does not know.

    Whatever will not work is warned of and listed; under `strict` it raises ManifestError instead.
    """
    if limits.max_cost is not None and catalog is None:
        raise UsageError("`limits.max_cost` cannot be kept with no prices. Give a `catalog`, or remove it.")
    resolvers = Resolvers(resolve_model, resolve_tool, resolve_workflow, resolve_action, format_instructions)
    resolution = resolve(handle, body, resolvers)
    memory = handle.memory
    store = None if memory.scope == "none" else ask("build_memory", build_memory, memory)
    if memory.scope == "per-workspace" and store is None:
        resolution.unsupported.append(Unsupported("memory.scope", "with no store, no other thread is recalled."))
    problems = [f"Agent '{handle.id}': {problem}" for problem in resolution.problems]
    if strict and problems:
        raise ManifestError("\n".join(problems), code="unresolved_ref")
    if memory.semantic.enabled and memory.scope != "none" and embedder is None:
        problems.append(f"Agent '{handle.id}': with no embedder, older turns are recalled by keywords.")
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    embedder = embedder if memory.semantic.enabled else None
    host = Host(limits, catalog, embedder=embedder, observers=observers, allowed=checked_rules(allow))
    agent = Agent(resolution.definition, host, store, ask("build_voice", build_voice, handle))
    return BuiltAgent(agent, resolution.definition.instructions, *resolution[1:])
