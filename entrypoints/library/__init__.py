"""Run an AGENT.md as a live agent. Each name is loaded when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mdagent.adapters.models.script import ScriptedModel
    from mdagent.domain.agent import Agent, Reply
    from mdagent.domain.builder import BuiltAgent, build_agent
    from mdagent.domain.manifest.compose import compose_instructions
    from mdagent.domain.manifest.define import agent_from_manifest, define_agent, parse_agent_manifest
    from mdagent.domain.manifest.handle import AgentHandle
    from mdagent.domain.run import Limits
    from mdagent.domain.stream_events import StreamEvent
    from mdagent.entrypoints.inprocess.runtime import MANIFESTS, create_agent_cli_runtime, inprocess_runtime
    from mdagent.entrypoints.inprocess.session import AgentCliSession
    from mdagent.entrypoints.resolvers import (
        load_agent,
        resolve_embedder,
        resolve_model,
        sqlite_memory,
        workspace_tools,
    )
    from mdagent.ports.errors import MdagentError, ToolError
    from mdagent.ports.signature import function_tool
    from mdagent.ports.tools import Tool

__version__ = "0.1.0"
__all__ = [
    "MANIFESTS",
    "Agent", "AgentCliSession", "AgentHandle", "BuiltAgent", "Limits", "MdagentError", "Reply", "ScriptedModel",
    "StreamEvent", "Tool", "ToolError", "agent_from_manifest", "build_agent", "compose_instructions",
    "create_agent_cli_runtime", "define_agent", "function_tool", "inprocess_runtime", "load_agent",
    "parse_agent_manifest", "resolve_embedder", "resolve_model", "sqlite_memory", "workspace_tools",
]  # fmt: skip

_HOMES = {
    "adapters.models.script": "ScriptedModel",
    "domain.agent": "Agent Reply",
    "domain.builder": "BuiltAgent build_agent",
    "domain.manifest.compose": "compose_instructions",
    "domain.manifest.define": "agent_from_manifest define_agent parse_agent_manifest",
    "domain.manifest.handle": "AgentHandle",
    "domain.run": "Limits",
    "domain.stream_events": "StreamEvent",
    "entrypoints.inprocess.runtime": "MANIFESTS create_agent_cli_runtime inprocess_runtime",
    "entrypoints.inprocess.session": "AgentCliSession",
    "entrypoints.resolvers": "load_agent resolve_embedder resolve_model sqlite_memory workspace_tools",
    "ports.errors": "MdagentError ToolError",
    "ports.signature": "function_tool",
    "ports.tools": "Tool",
}

if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"mdagent.{module}"), name)
        raise AttributeError(f"module 'mdagent' has no attribute '{name}'")
