"""The `web_fetch` tool."""

import asyncio
import os
import socket
import sys
from dataclasses import dataclass
from functools import cache, partial
from ipaddress import IPv4Address, ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING

from mdagent.adapters.tools import readable
from mdagent.adapters.tools.child import ChildError, output_of
from mdagent.adapters.tools.text import clipped, is_binary
from mdagent.ports.errors import ToolError
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Need, Tool, ToolContext

if TYPE_CHECKING:
    import ssl

    import httpx2

TIMEOUT = 30.0  # for the whole call, but for the time that the user takes to answer
MAX_BODY = 3_000_000  # once decompressed
MAX_REDIRECTS = 10
_HEADERS = {"User-Agent": "mdagent", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}
# These pass for global: protocol assignments, Azure's host agent, and tunnels that wrap an IPv4 address.
_NOT_PUBLIC = ("192.0.0.0/24", "168.63.129.16/32", "2001::/32", "2002::/16")


@dataclass(frozen=True, slots=True)
class _Answer:
    response: "httpx2.Response"
    body: bytes


@cache
def web_fetch_tool(*, allow_private: bool = False) -> Tool:
    fetch = partial(web_fetch, allow_private=allow_private)
    return function_tool(fetch, kind="fetch", read_only=True, actions=("sandbox:network-egress",))


async def web_fetch(context: ToolContext, url: str, *, allow_private: bool) -> str:
    """Fetch an http or https URL. A web page comes back as Markdown, up to 50 KB."""
    tls = await asyncio.to_thread(_tls)
    import httpx2

    clock, time_left, allowed = asyncio.get_running_loop().time, TIMEOUT, ""
    try:
        target = httpx2.URL(url.strip())
        for _ in range(MAX_REDIRECTS + 1):
            host = _host(target)
            if host != allowed:
                await context.begin(Need("fetch", host))
                allowed = host
            deadline = clock() + time_left
            async with asyncio.timeout_at(deadline):
                answer = await _get(target, await _addresses(host, allow_private), tls)
                if not answer.response.has_redirect_location:
                    return await _text(target, answer)
            time_left = deadline - clock()
            target = target.join(answer.response.headers["location"])
    except TimeoutError:
        raise ToolError(f"The page took over {TIMEOUT:g} seconds. Try later, or try another.") from None
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise ToolError(f"That is not a valid URL: {error}") from None
    except (httpx2.HTTPError, OSError) as error:
        raise ToolError(f"Could not fetch from {allowed}: {error or type(error).__name__}. Check the URL.") from None
    raise ToolError(f"The URL redirects more than {MAX_REDIRECTS} times. Try another.")


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if ip in ip_network("::ffff:0:0/96") or ip in ip_network("64:ff9b::/96"):
        ip = IPv4Address(ip.packed[-4:])
    is_unicast = not ip.is_multicast if ip.version == 4 else ip in ip_network("2000::/3")
    return is_unicast and ip.is_global and not any(ip in ip_network(network) for network in _NOT_PUBLIC)


@cache
def _tls() -> "ssl.SSLContext":
    import httpx2

    return httpx2.create_ssl_context()


def _host(url: "httpx2.URL") -> str:
    if url.scheme not in ("http", "https") or not url.raw_host or not 0 <= (url.port or 0) < 2**16:
        raise ToolError("Only a full http or https URL can be fetched, such as https://example.com/page.")
    return url.raw_host.decode()  # in punycode, so that the user is not shown a lookalike


async def _addresses(host: str, allow_private: bool) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
    if not allow_private and not all(map(is_public, addresses)):
        raise ToolError(
            f"{host} has a local or private address, so it was not fetched. "
            "The user can allow those in config, with `web_fetch: {allow_private: true}`."
        )
    return addresses


async def _get(url: "httpx2.URL", addresses: list[str], tls: "ssl.SSLContext") -> _Answer:
    """Connects by address and through no proxy: a second look-up of the name could give an unchecked answer."""
    import httpx2

    address, *others = addresses
    pinned, headers = url.copy_with(host=address), {**_HEADERS, "Host": url.netloc.decode()}
    timeout = httpx2.Timeout(None, connect=5 if others else None)
    try:
        async with (
            httpx2.AsyncClient(verify=tls, trust_env=False, timeout=timeout) as client,
            client.stream("GET", pinned, headers=headers, extensions={"sni_hostname": _host(url)}) as response,
        ):
            body = bytearray()
            if not response.has_redirect_location:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_BODY:
                        break
            return _Answer(response, bytes(body))
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if not others:
            raise
        return await _get(url, others, tls)


async def _text(url: "httpx2.URL", answer: _Answer) -> str:
    response, body = answer.response, answer.body[:MAX_BODY]
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type in ("text/html", "application/xhtml+xml"):
        text = await _markdown(body, str(url.copy_with(userinfo=b"")), response.charset_encoding or "")
    elif media_type.startswith("text/") or not (is_binary(body) or media_type == "application/pdf"):
        text = body.decode(response.encoding or "utf-8", "replace")
    else:
        raise ToolError(f"The URL holds {media_type or 'binary data'}, which is not text. Look for a page about it.")
    if not response.is_success:
        raise ToolError(f"The server answered {response.status_code} {response.reason_phrase}.\n{clipped(text, 1000)}")
    note = f"\n[Only the first {MAX_BODY // 10**6} MB were downloaded.]" * (len(answer.body) > MAX_BODY)
    return (clipped(text) or "The page has no text. It may need JavaScript.") + note


async def _markdown(html: bytes, url: str, charset: str) -> str:
    command = [sys.executable, "-I", readable.__file__, url, charset, *filter(os.path.isabs, sys.path)]
    env = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    try:
        return b"".join([chunk async for chunk in output_of(command, Path("/"), env, html)]).decode()
    except ChildError:
        raise ToolError("The page's HTML could not be read. Try another.") from None
