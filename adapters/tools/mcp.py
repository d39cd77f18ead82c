"""The tools of MCP servers."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from mdagent.adapters.tools.mcp_schema import unique_name, with_legal_arguments
from mdagent.adapters.tools.text import clipped
from mdagent.ports.messages import Json
from mdagent.ports.model import ToolSpec
from mdagent.ports.tools import Need, Output, Tool, ToolContext

if TYPE_CHECKING:
    from mcp import types

    from mdagent.adapters.tools.mcp_link import Link

CONNECT_TIMEOUT = 10.0
_MAX_DESCRIPTION = 4000


@dataclass(frozen=True, slots=True)
class McpServer:
    """A `command` to talk to on stdio, or the `url` of a streamable HTTP server."""

    name: str
    command: str | None = None
    args: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class McpTools:
    tools: dict[str, dict[str, Tool]] = field(default_factory=dict)  # by server, then by the server's name for each
    problems: list[str] = field(default_factory=list)
    _links: list["Link"] = field(default_factory=list)

    async def close(self) -> None:
        await asyncio.gather(*(link.close() for link in self._links))


async def connect(servers: Sequence[McpServer], cwd: Path, *, taken: Collection[str] = ()) -> McpTools:
    """Keeps the servers that answer in time. No tool gets a name that is `taken`."""
    found = McpTools()
    if not servers:
        return found
    await asyncio.to_thread(import_module, "mdagent.adapters.tools.mcp_link")
    from mdagent.adapters.tools.mcp_link import Link

    links = found._links
    for server in sorted(servers, key=lambda server: server.name):
        if links and links[-1].server.name == server.name:
            found.problems.append(f"A second MCP server named '{server.name}' was left out. Rename it.")
        else:
            links.append(Link(server, cwd))
    try:
        outcomes = await asyncio.gather(*(link.opened(CONNECT_TIMEOUT) for link in links))
    except BaseException:
        await found.close()
        raise
    names = set(taken)
    for link, is_open in zip(links, outcomes, strict=True):
        label = link.server.name
        if not is_open:
            found.problems.append(f"The MCP server '{label}' was left out: {link.failure.rstrip('.')}.")
            continue
        found.tools[label] = {}
        for listed in link.tools:
            name = unique_name(f"{label}__{listed.name}", names)
            names.add(name)
            found.tools[label][listed.name] = _tool(link, listed, name)
        for name, reason in sorted(link.unusable.items()):
            found.problems.append(f"The tool '{name}' of the MCP server '{label}' was left out: {reason}.")
    return found


def _tool(link: "Link", listed: "types.Tool", name: str) -> Tool:
    schema, originals = with_legal_arguments(listed.input_schema)
    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    needs = () if read_only else (Need("external", name),)

    async def run(arguments: Json, context: ToolContext) -> Output:
        await context.begin(*needs)
        return Output(await link.call(listed.name, {originals.get(key, key): one for key, one in arguments.items()}))

    spec = ToolSpec(name, clipped(listed.description or listed.name, _MAX_DESCRIPTION), schema)
    return Tool(spec, run, read_only=read_only, begins=True)
