"""An ACP request's parameters as our own values."""

import base64
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema
from pydantic import ValidationError

from mdagent.domain.acp_updates import attachment
from mdagent.domain.opening import Link, Said
from mdagent.entrypoints.session import Options
from mdagent.entrypoints.settings import ServerSettings
from mdagent.ports.errors import UsageError
from mdagent.ports.messages import Image, Json, Text, well_formed
from mdagent.ports.signature import describe_errors


def folder(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path or path != well_formed(path):
        raise UsageError(f"'{path}' is not an absolute path.", code="bad_cwd")
    return os.path.normpath(path)


def position(cursor: str | None) -> tuple[float, str] | None:
    if cursor is None:
        return None
    if not (parts := re.fullmatch(r"(\d+\.\d+) (.+)", cursor, re.DOTALL)):
        raise UsageError("That cursor is not one of ours. List again from the start.")
    return float(parts[1]), parts[2]


def options(
    flags: Options, cwd: str, additional_directories: Sequence[str] | None = None, servers: object = None, **_: object
) -> tuple[Options, list[str]]:
    """Also gives why each MCP server that cannot be tried was left out."""
    usable: dict[str, ServerSettings] = {}
    problems = []
    for entry in servers if isinstance(servers, list) else [servers] if servers else []:
        fields = entry if isinstance(entry, dict) else {}
        name = well_formed(str(fields.get("name", "")))
        try:
            if name in usable:
                raise ValueError("another has the same name.")
            usable[name] = _server(fields)
        except ValueError as error:
            why = describe_errors(error) if isinstance(error, ValidationError) else error
            problems.append(f"The MCP server '{name}' was left out: {why}")
    directories = [*map(folder, additional_directories or ())]
    return flags._replace(cwd=folder(cwd), directories=directories, servers=usable), problems


def prompt(blocks: Sequence[Any]) -> list[Said]:
    return [part for block in blocks for part in _parts(block)]


def _server(fields: Json) -> ServerSettings:
    # Clients leave out lists that are empty, and Lua writes them as objects.
    entry = {"args": [], "env": [], "headers": [], **{key: value for key, value in fields.items() if value}}
    match entry.get("type", "http" if "url" in entry else "stdio"):
        case "stdio":
            program = schema.McpServerStdio.model_validate(entry)
            env = {one.name: one.value for one in program.env}
            return ServerSettings.model_construct(command=program.command, args=tuple(program.args), env=env)
        case "http":
            remote = schema.McpServerHttp.model_validate(entry)
            headers = {one.name: one.value for one in remote.headers}
            return ServerSettings.model_construct(url=remote.url, headers=headers)
    raise ValueError(f"its transport is {entry['type']!r}, and only stdio and streamable HTTP are supported.")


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
                return [attachment(name, resource.text)]
            if (resource.mime_type or "").startswith("image/"):
                return [Text(name), Image(resource.mime_type or "", resource.blob)]
            with suppress(ValueError):
                if "\0" not in (text := base64.b64decode(resource.blob).decode()):
                    return [attachment(name, text)]
            raise UsageError(f"{name} is neither text nor an image, so it cannot be attached. Give its path instead.")
    raise UsageError(f"A prompt cannot hold {block.type}.")


def _link(uri: str) -> Link | None:
    if not re.match(r"file:(//(localhost)?)?/(?!/)", uri):  # Java writes one slash
        return None
    parts = urlsplit(uri)
    lines = re.fullmatch(r"L?(\d{1,9})(?:[-:]L?(\d{1,9}))?", parts.fragment)
    first, last = (max(1, int(lines[1])), int(lines[2] or lines[1])) if lines else (None, None)
    return Link(unquote(parts.path), first, last)
