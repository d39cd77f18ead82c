"""Where a session's tool refs lead: to a built-in tool, to one bound in config, or to an MCP server."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Protocol, TypeAlias

from mdagent.domain.manifest.handle import ActionRef, AgentHandle, LoadedAgent, McpRef, Ref
from mdagent.domain.manifest.support import Unsupported
from mdagent.entrypoints.settings import ActionSettings
from mdagent.entrypoints.workbench import BUILT_IN_TOOLS, Workbench
from mdagent.ports.errors import did_you_mean
from mdagent.ports.tools import Tool, legal_name


@dataclass(frozen=True, kw_only=True)
class McpBinding:
    server: str
    tool: str


Binding: TypeAlias = Tool | McpBinding


class Servers(Protocol):
    """The MCP servers that answered."""

    @property
    def tools(self) -> Mapping[str, Mapping[str, Tool]]:
        """By server, then by the server's own name for the tool."""

    @property
    def problems(self) -> Sequence[str]: ...

    async def close(self) -> None: ...


def servers_wanted(handle: AgentHandle, bindings: Mapping[str, Binding], offered: Sequence[str]) -> list[str]:
    """A tool that nothing else provides may be on any of them."""
    wanted: set[str] = set()
    for ref in (ref for one in _family(handle, set()) for ref in one.tools):
        source = ref if isinstance(ref, McpRef) else _bound(ref.id, bindings)
        if isinstance(source, McpRef | McpBinding):
            wanted.add(source.server)
        elif source is None and ref.id not in BUILT_IN_TOOLS:
            wanted.update(offered)
    return [name for name in offered if name in wanted]


class Toolbox:
    def __init__(
        self,
        workbench: Workbench,
        bindings: Mapping[str, Binding],
        served: Mapping[str, Mapping[str, Tool]],
        actions: Mapping[str, ActionSettings],
    ) -> None:
        self._workbench, self._bindings, self._actions = workbench, bindings, actions
        self.unmatched: list[Unsupported] = []
        self._served = {
            server: {name: workbench.masking(tool) for name, tool in tools.items()} for server, tools in served.items()
        }

    def resolve_tool(self, ref: Ref | McpRef) -> list[Tool] | None:
        if isinstance(ref, McpRef):
            tools = self._served.get(ref.server)
            self.unmatched += _unmatched(ref, tools or {})
            return None if tools is None else [tool for name, tool in tools.items() if _lets_through(ref, name)]
        match _bound(ref.id, self._bindings):
            case Tool() as tool:
                return _named(ref, [self._workbench.masking(tool)])
            case McpBinding(server=server, tool=name):
                return _named(ref, [self._served[server][name]] if name in self._served.get(server, ()) else [])
        served = [
            tool for tools in self._served.values() for name, tool in tools.items() if ref.id in (name, tool.spec.name)
        ]
        return self._workbench(ref) if ref.id in BUILT_IN_TOOLS else _named(ref, served)

    def resolve_action(self, ref: ActionRef) -> Tool | None:
        action = self._actions.get(ref.id) or self._actions.get(ref.id.rpartition("/")[2])
        return self._workbench.action(action.run) if action else None

    def hint(self, ref: str) -> str:
        """What to do about a tool that was dropped."""
        if ref.startswith("mcp:"):
            return " Check its entry under `mcp_servers` in the config."
        if isinstance(bound := _bound(ref, self._bindings), McpBinding):
            nearest = did_you_mean(bound.tool, self._served.get(bound.server, ()))
            return f" No MCP server '{bound.server}' offers '{bound.tool}', to which the config binds it.{nearest}"
        names = [*BUILT_IN_TOOLS, *self._bindings, *(name for tools in self._served.values() for name in tools)]
        short = {name.rpartition("/")[2]: name for name in names}
        return did_you_mean(ref.rpartition("/")[2], short, cutoff=0.75) or " Bind it under `tools` in the config."


def _bound(ref: str, bindings: Mapping[str, Binding]) -> Binding | None:
    return bindings.get(ref) or bindings.get(ref.rpartition("/")[2])


def _named(ref: Ref, tools: Sequence[Tool]) -> list[Tool] | None:
    """Under the name that the manifest, and so its instructions, use for it."""
    name = legal_name(ref.id.rpartition("/")[2])
    return [replace(tools[0], spec=replace(tools[0].spec, name=name))] if tools else None


def _lets_through(ref: McpRef, name: str) -> bool:
    allowed = ref.allow is None or any(fnmatchcase(name, pattern) for pattern in ref.allow)
    return allowed and not any(fnmatchcase(name, pattern) for pattern in ref.deny)


def _unmatched(ref: McpRef, names: Collection[str]) -> Iterator[Unsupported]:
    """A misspelt `deny` would let the tool through."""
    for pattern in (*(ref.allow or ()), *ref.deny) if names else ():
        if not any(fnmatchcase(name, pattern) for name in names):
            yield Unsupported("tools", f"'{pattern}' matches no tool of '{ref.server}'.{did_you_mean(pattern, names)}")


def _family(handle: AgentHandle, seen: set[int]) -> Iterator[AgentHandle]:
    if id(handle) not in seen:
        seen.add(id(handle))
        yield handle
        for one in handle.delegates_to:
            yield from _family(one.handle, seen) if isinstance(one, LoadedAgent) else ()
