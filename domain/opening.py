"""What is logged when a turn opens: the prefix, if it must change, and the prompt."""

import base64
import re
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from mdagent.domain.call_context import aside
from mdagent.domain.run import Run
from mdagent.ports.errors import UsageError
from mdagent.ports.events import Notice
from mdagent.ports.log import Entry, Prefix, Prompt, Result, Setup
from mdagent.ports.messages import Image, Text, UserPart, well_formed
from mdagent.ports.model import ToolSpec
from mdagent.ports.tools import Output

PROMPT_LIMIT = 32 * 2**20
TOOL_LIMIT = 128  # some providers refuse a request with more
_SIGNATURES = {rb"\x89PNG": "png", rb"\xff\xd8\xff": "jpeg", rb"GIF8": "gif", rb"(?s)RIFF....WEBP": "webp"}
_MODE_NOTES = {
    "plan": "Mode: plan. Edits are refused and commands cannot write. Investigate, then propose a plan.",
    "ask": "Mode: ask. The user approves each edit and command.",
}


class Link(NamedTuple):
    """A file that the user points at, with its lines if only some are meant."""

    path: str
    first: int | None = None
    last: int | None = None

    def __str__(self) -> str:
        return f"@{self.path}" + (f"#L{self.first}-L{self.last or self.first}" if self.first else "")


Said: TypeAlias = Text | Image | Link


def checked(prompt: str | Sequence[Said]) -> list[Said]:
    parts: list[Said] = [Text(prompt)] if isinstance(prompt, str) else list(prompt)
    texts = [part.text if isinstance(part, Text) else part.data if isinstance(part, Image) else "@" for part in parts]
    if sum(len(text) if text.isascii() else len(text.encode(errors="replace")) for text in texts) > PROMPT_LIMIT:
        raise UsageError("The prompt is over 32 MB. Put it in a file, and name the file.", code="prompt_too_large")
    if not any(text and not text.isspace() for text in texts):
        raise UsageError("The prompt is empty.", code="empty_prompt")
    return parts


async def opening(run: Run, setup: Setup, said: Sequence[Said], recalled: str = "") -> list[Entry]:
    agent, transcript = run.agent, run.journal.transcript
    system = well_formed("\n\n".join(filter(None, (agent.instructions, run.host.briefing, agent.skill_list))))
    basis = agent.handle.id, agent.handle.boundaries, setup.agent, setup.cwd, setup.directories
    tools, left_out = _within_limit([tool.spec for tool in agent.tools.values()])
    prefix = Prefix(system, tools, f"{zlib.crc32(ascii(basis).encode()):08x}")
    holds = (prefix.basis, prefix.tools) == (transcript.prefix.basis, transcript.prefix.tools)
    if left_out and not holds:
        names = ", ".join(left_out[:10]) + (f" and {len(left_out) - 10} more" if left_out[10:] else "")
        fix = "Use fewer MCP servers, or list the tools that you need in an AGENT.md."
        run.emit(Notice("unsupported", f"A model is given at most {TOOL_LIMIT} tools. Left out: {names}. {fix}"))
    revised = system if holds and system != transcript.instructions() else ""

    linked = [(link, await _read(run, link)) for link in dict.fromkeys(one for one in said if isinstance(one, Link))]
    files = [f"{well_formed(str(link))}, which the user links to:\n{output.text}" for link, output in linked if output]
    seen = tuple(seen for _, output in linked if output for seen in output.seen)
    standing = [f"Today is {time.strftime('%Y-%m-%d')}.", _MODE_NOTES.get(run.mode(), f"Mode: {run.mode()}.")]
    prompt = Prompt(
        tuple(_user_part(run, part) for part in said),
        context="\n\n".join(filter(None, (recalled, *files))),
        standing=" ".join(standing) if setup.cwd else "",  # a bare agent gets its host's words and no others
        instructions=revised,
    )
    return [*([] if holds else [prefix]), prompt, *([Result("", Output("", seen=seen))] if seen else [])]


def _within_limit(tools: Sequence[ToolSpec]) -> tuple[tuple[ToolSpec, ...], list[str]]:
    """The tools to offer, and the names of the rest. Those of servers, which are `server__tool`, give way first."""
    left_out = sorted((tool.name for tool in tools), key=lambda name: "__" in name)[TOOL_LIMIT:]
    return tuple(tool for tool in tools if tool.name not in left_out), left_out


async def _read(run: Run, link: Link) -> Output | None:
    """Through the agent's own tool, so that a link opens nothing that the agent could not."""
    if not (tool := run.agent.tools.get("read_file")):
        return None
    lines = {"offset": link.first, "limit": max(1, (link.last or link.first) - link.first + 1)} if link.first else {}
    output, _ = await aside(run, tool, "read_file", {"path": link.path, **lines})
    return output


def _user_part(run: Run, part: Said) -> UserPart:
    if not isinstance(part, Image):
        return Text(well_formed(part.text if isinstance(part, Text) else str(part)))
    data = "".join(part.data.split())  # some encoders wrap their lines, and providers refuse that
    try:
        content = base64.b64decode(data, validate=True)
    except ValueError:
        content = b""
    # Providers check the declared type against the bytes, and editors often get it wrong.
    if kind := next((kind for start, kind in _SIGNATURES.items() if re.match(start, content)), None):
        return Image(f"image/{kind}", data)
    run.emit(Notice("image_dropped", "An image was left out: it is not PNG, JPEG, GIF or WebP."))
    return Text("[An image was left out here: its format is not supported.]")
