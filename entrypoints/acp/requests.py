"""An ACP request's parameters as our own values."""

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from mdagent.domain.opening import Link, Said
from mdagent.entrypoints.session import Options
from mdagent.entrypoints.settings import ServerSettings
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import Image, Text


def folder(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise UsageError(f"'{path}' is not an absolute path.", code="bad_cwd")
    return os.path.normpath(path)


def position(cursor: str | None) -> tuple[float, str] | None:
    if cursor is None:
        return None
    if not (parts := re.fullmatch(r"(\d+\.\d+) (.+)", cursor, re.DOTALL)):
        raise UsageError("That cursor is not one of ours. List again from the start.")
    return float(parts[1]), parts[2]


def options(
    flags: Options,
    cwd: str,
    additional_directories: Sequence[str] | None = None,
    mcp_servers: Sequence[Any] | None = None,
    **_: object,
) -> Options:
    servers = {server.name: _server(server) for server in mcp_servers or ()}
    return flags._replace(cwd=folder(cwd), directories=[*map(folder, additional_directories or ())], servers=servers)


def prompt(blocks: Sequence[Any]) -> list[Said]:
    return [part for block in blocks for part in _parts(block)]


def _server(server: Any) -> ServerSettings:
    """Not validated here: a server that cannot work is named when the others connect."""
    if isinstance(server, schema.McpServerStdio):
        env = {one.name: one.value for one in server.env}
        return ServerSettings.model_construct(command=server.command, args=tuple(server.args), env=env)
    headers = {one.name: one.value for one in getattr(server, "headers", ())}
    return ServerSettings.model_construct(url=getattr(server, "url", None), headers=headers)


def _parts(block: Any) -> list[Said]:
    match block:
        case schema.TextContentBlock():
            return [Text(block.text)]
        case schema.ImageContentBlock():
            return [Image(block.mime_type, block.data)]
        case schema.ResourceContentBlock():
            return [_link(block.uri) or Text(f"[{block.name}]({block.uri})")]
        case schema.EmbeddedResourceContentBlock(resource=resource):
            name = str(_link(resource.uri) or resource.uri)
            if isinstance(resource, schema.TextResourceContents):
                return [Text(f"{name}\n<attachment>\n{resource.text}\n</attachment>")]
            if (resource.mime_type or "").startswith("image/"):
                return [Text(name), Image(resource.mime_type or "", resource.blob)]
            raise UsageError(f"{name} is neither text nor an image, so it cannot be attached. Give its path instead.")
    raise UsageError(f"A prompt cannot hold {block.type}.")


def _link(uri: str) -> Link | None:
    if not uri.startswith(("file:///", "file://localhost/")):
        return None
    parts = urlsplit(uri)
    lines = re.fullmatch(r"L?(\d{1,9})(?:[-:]L?(\d{1,9}))?", parts.fragment)
    first, last = (max(1, int(lines[1])), int(lines[2] or lines[1])) if lines else (None, None)
    return Link(unquote(parts.path), first, last)
