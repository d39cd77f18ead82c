"""The connection to one MCP server. Importing this loads the SDK."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from mdagent.adapters.tools.mcp_schema import legal_schema
from mdagent.adapters.tools.mcp_stdio import stdio_transport
from mdagent.adapters.tools.text import clipped
from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json, well_formed

if TYPE_CHECKING:
    from mdagent.adapters.tools.mcp import McpServer

CALL_TIMEOUT = 600
_CLOSE_TIMEOUT = 1


class Link:
    """The SDK's client must be entered and left by one task, so each link has a task of its own."""

    def __init__(self, server: "McpServer", cwd: Path) -> None:
        self.server = server
        self.tools: list[types.Tool] = []
        self.unusable: dict[str, str] = {}  # why, for each tool that is left out
        self.failure = ""
        self._cwd, self._stderr = cwd, bytearray()
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._task = asyncio.create_task(self._hold())

    async def opened(self, timeout: float) -> bool:
        try:
            await asyncio.wait_for(self._settled.wait(), timeout)
        except TimeoutError:
            await self.close()
            self.failure = self._explain(f"it did not answer within {timeout:g} seconds")
        return not self.failure

    async def close(self) -> None:
        if not self._task.cancelling():
            self._task.cancel()
        _, late = await asyncio.wait([self._task], timeout=_CLOSE_TIMEOUT)
        while late:  # an HTTP server that does not answer our goodbye
            self._task.cancel()
            _, late = await asyncio.wait(late, timeout=0.1)

    async def call(self, name: str, arguments: Json) -> str:
        gone = f"The MCP server '{self.server.name}' has stopped or cannot be reached. Go on without it."
        if self._client is None:
            raise ToolError(gone)
        # Half of a surrogate pair cannot be sent, and trying would break the connection.
        arguments = json.loads(well_formed(json.dumps(arguments, ensure_ascii=False)))
        try:
            result = await self._client.call_tool(name, arguments, read_timeout_seconds=CALL_TIMEOUT)
        except ConnectionClosedError:
            raise ToolError(gone) from None
        except Exception as error:  # the SDK passes on whatever its transports and validators raise
            raise ToolError(f"The MCP server '{self.server.name}' failed: {self._redacted(_describe(error))}") from None
        text = "\n".join(map(_as_text, result.content))
        if not text.strip() and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(clipped(text.strip() or "The tool failed, and did not say why."))
        return clipped(text.strip() or "The tool finished with no output.")

    async def _hold(self) -> None:
        try:
            # The handshake is tried first, as older servers can hang or die on the newer protocol's probe.
            try:
                await self._serve("legacy")
            except Exception as error:
                cause = _cause(error)
                if self._client or not isinstance(cause, MCPError) or isinstance(cause, ConnectionClosedError):
                    raise
                await self._serve("auto")
        except Exception as error:
            self.failure = self._explain(_describe(error))
        finally:
            self._client = None
            self._settled.set()

    async def _serve(self, mode: str) -> None:
        async with Client(self._transport(), mode=mode, validate_tool_results=False, middleware=[self._mend]) as client:
            cursor = None
            tools: dict[str, types.Tool] = {}
            while client.server_capabilities.tools is not None:
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
            self.tools, self._client = [tools[name] for name in sorted(tools)], client
            self._settled.set()
            await asyncio.Future()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        if server.command and not server.url:
            async with stdio_transport([server.command, *server.args], server.env, self._cwd, self._stderr) as streams:
                yield streams
        elif server.url and not server.command:
            timeout = httpx2.Timeout(30, read=CALL_TIMEOUT)
            async with (
                await asyncio.to_thread(httpx2.AsyncClient, headers=dict(server.headers), timeout=timeout) as http,
                streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True) as remote,
            ):
                yield remote
        else:
            raise ValueError("it needs either a `command` or a `url`")

    async def _mend(self, message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
        """The SDK refuses a whole list for one bad schema, so they are mended before it looks."""
        result = await send(message)
        if message.method != "tools/list":
            return result
        return result | {"tools": await asyncio.to_thread(self._mended, result.get("tools", []))}

    def _mended(self, tools: list[Json]) -> list[Json]:
        mended = []
        for tool in tools:
            kept = {key: tool[key] for key in ("name", "description", "annotations") if tool.get(key)}
            try:
                mended.append({"name": tool["name"], **kept, "inputSchema": legal_schema(tool.get("inputSchema"))})
            except ValueError as error:
                self.unusable[tool["name"]] = f"its input schema is not valid ({error})"
        return mended

    def _explain(self, reason: str) -> str:
        last_words = self._stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return self._redacted(f"{reason} (its last words: {last_words})" if last_words else reason)

    def _redacted(self, text: str) -> str:
        server = self.server
        for value in (*server.env.values(), *server.headers.values(), server.url or ""):
            for word in value.split():
                text = text.replace(word, "[hidden]") if len(word) >= 8 else text
        return clipped(text, 1000)


def _cause(error: BaseException) -> BaseException:
    return _cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _describe(error: Exception) -> str:
    match cause := _cause(error):
        case ConnectionClosedError() if cause.__cause__:
            return f"it could not be reached ({cause.__cause__})"
        case ConnectionClosedError():
            return "it closed the connection"
        case OSError(filename=str(filename)):
            return f"{filename}: {cause.strerror}"
        case _:
            return str(cause) or type(cause).__name__


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
            return f"[{uri}]\n{text}"
        case types.EmbeddedResource():
            return f"[{block.resource.uri}: binary data, left out]"
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
        case _:
            return f"[{block.mime_type} data, left out]"
