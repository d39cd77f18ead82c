"""The HTTP transport under every SDK: it alone holds the key, and keeps connections for each event loop."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx2

TIMEOUTS = {"connect": 15}  # every later wait is under the stall deadline
LIMITS = httpx2.Limits(keepalive_expiry=30)
MOST_IDLE = 128
OURS = {"user-agent": "mdagent", "content-type": "application/json", "accept": "application/json, text/event-stream"}
FROM_THE_SDK = ("content-length", "anthropic-version")


@dataclass(slots=True)
class _Lines:
    """One event loop's connections, each in a pool of its own: a shared pool polls them all at every request."""

    idle: list[httpx2.AsyncHTTPTransport] = field(default_factory=list)
    every: set[httpx2.AsyncHTTPTransport] = field(default_factory=set)


class Connections(httpx2.AsyncBaseTransport):
    def __init__(self, url: str, credentials: Mapping[str, str]) -> None:
        target = httpx2.URL(url)
        self._headers = {"host": target.netloc.decode(), **OURS, **credentials}
        self._tls = _tls(target.scheme == "https")
        self._proxy = _proxy(target)
        self._loops: dict[asyncio.AbstractEventLoop, tuple[_Lines, AsyncGenerator[None, None]]] = {}
        self._new_line()  # imports the HTTP stack, and refuses a bad proxy, before any request
        _load_backend()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The SDKs add headers from the process's environment, whichever provider they are pointed at.
        kept = {name: request.headers[name] for name in FROM_THE_SDK if name in request.headers}
        request.headers = httpx2.Headers(self._headers | kept)
        request.extensions = {**request.extensions, "timeout": TIMEOUTS}
        lines = await self._lines()
        line = lines.idle.pop() if lines.idle else self._new_line()
        lines.every.add(line)

        async def release() -> None:
            if len(lines.idle) < MOST_IDLE:
                lines.idle.append(line)
            else:
                lines.every.discard(line)
                await line.aclose()

        try:
            response = await line.handle_async_request(request)
        except BaseException:
            await release()
            raise
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Borrowed(response.stream, release)
        return response

    async def aclose(self) -> None:
        if held := self._loops.get(asyncio.get_running_loop()):
            await held[1].aclose()

    def _new_line(self) -> httpx2.AsyncHTTPTransport:
        return httpx2.AsyncHTTPTransport(verify=self._tls, proxy=self._proxy, limits=LIMITS)

    async def _lines(self) -> _Lines:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            lines = _Lines()
            self._loops[loop] = lines, self._keep(loop, lines)
            await anext(self._loops[loop][1])
        return self._loops[loop][0]

    async def _keep(self, loop: asyncio.AbstractEventLoop, lines: _Lines) -> AsyncGenerator[None, None]:
        """A generator, because `asyncio.run` closes those before it closes its loop, and offers no other hook."""
        try:
            yield
        finally:
            self._loops.pop(loop, None)
            while lines.every:
                await lines.every.pop().aclose()


class _Borrowed(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, release: Callable[[], Awaitable[None]]) -> None:
        self._stream, self._release = stream, release

    def __aiter__(self) -> AsyncIterator[bytes]:  # not a generator, to add no cost a chunk
        return aiter(self._stream)

    async def aclose(self) -> None:
        await self._stream.aclose()
        await self._release()


@cache
def _load_backend() -> None:
    """The HTTP stack would import its asyncio backend during the first request, on the event loop."""
    with suppress(RuntimeError):  # called from an event loop, where there is nothing to gain
        anyio.run(anyio.sleep, 0)


@cache
def _tls(needed: bool) -> ssl.SSLContext:
    """Loading the certificates is slow, so plain HTTP gets a context that trusts nobody."""
    return httpx2.create_ssl_context() if needed else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _proxy(url: httpx2.URL) -> str | None:
    if url.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(url.netloc.decode()):
        return None
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
