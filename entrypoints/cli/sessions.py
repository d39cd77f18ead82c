"""`mdagent sessions`: list, show, export, import, delete and prune."""

import argparse
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from mdagent.adapters.store.codec import decode, encode
from mdagent.domain.acp_updates import fenced
from mdagent.domain.replay import replay
from mdagent.domain.transcript import Transcript
from mdagent.entrypoints.cli.text import harmless, one_line, tell
from mdagent.entrypoints.container import Container
from mdagent.entrypoints.service import SessionService
from mdagent.ports import events
from mdagent.ports.errors import SessionBusyError, UsageError
from mdagent.ports.log import Allowed
from mdagent.ports.messages import Text
from mdagent.ports.model import TextDelta

EXPORT_FORMAT = "mdagent-session/1"


async def main(arguments: argparse.Namespace, container: Container) -> int:
    service = container.service()
    try:
        match arguments.action:
            case "show":
                _show(Transcript(await service.entries(arguments.id)))
            case "export" if arguments.format == "json":
                await _export(service, arguments.id)
            case "export":
                text = "\n\n".join(_markdown(Transcript(await service.entries(arguments.id))))
                print(harmless(text))
            case "import":
                print(await _import(service, arguments.file))
            case "delete":
                for found in [await service.info(session_id) for session_id in arguments.ids]:
                    await service.delete(found.id)
            case "prune":
                await _prune(service, arguments.cwd, arguments.days)
            case _:
                await _list(service, arguments.cwd, arguments.limit)
    finally:
        await service.close()
    return 0


async def _list(service: SessionService, cwd: str | None, limit: int) -> None:
    if not 0 < limit < 2**31:
        raise UsageError("--limit must be 1 or more, and under two billion.")
    found = await service.store.sessions(cwd=cwd and os.path.abspath(cwd), limit=limit)
    for one in found:
        print(harmless(f"{one.id}  {datetime.fromtimestamp(one.updated):%Y-%m-%d %H:%M}  {one.cwd}  {one.title}"))
    if not found:
        print("No sessions.", file=sys.stderr)


async def _prune(service: SessionService, cwd: str | None, days: int) -> None:
    if not 0 < days < 100_000:
        raise UsageError("--days must be from 1 to 99,999.")
    before, count = (time.time() - days * 86_400, ""), 0
    while page := await service.store.sessions(cwd=cwd and os.path.abspath(cwd), before=before):
        before = page[-1].updated, page[-1].id
        for one in page:
            with suppress(SessionBusyError):  # it is in use after all
                await service.delete(one.id)
                count += 1
    print(f"Deleted {count} session{'s' * (count != 1)}.")


def _show(transcript: Transcript) -> None:
    from rich.console import Console

    from mdagent.entrypoints.cli.screen import replay_on

    replay_on(Console(highlight=False), replay(transcript))


def _markdown(transcript: Transcript) -> Iterator[str]:
    yield f"# {transcript.title}"
    for event in replay(transcript):
        match event:
            case events.TurnStarted(_, prompt):
                yield "## User"
                yield from (part.text if isinstance(part, Text) else "(an image)" for part in prompt)
                yield "## Agent"
            case TextDelta(text):
                yield text
            case events.ToolEnded(call, output, is_error):
                yield fenced(f"{one_line(call.title)}{' (failed)' * is_error}\n\n{output.text}")


async def _export(service: SessionService, session_id: str) -> None:
    info, entries = await service.info(session_id), await service.entries(session_id)
    print(json.dumps({"format": EXPORT_FORMAT, "id": info.id, "agent": info.agent, "entries": [*map(encode, entries)]}))


async def _import(service: SessionService, file: str) -> str:
    try:
        data = json.loads(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
        match data:
            case {"format": kind, "id": str(session_id), "agent": str(agent), "entries": [_, *_] as written}:
                if kind != EXPORT_FORMAT:
                    raise ValueError(f"its format is '{kind}', and this mdagent reads '{EXPORT_FORMAT}'")
                entries = [*map(decode, written)]
            case _:
                raise ValueError("it is not what `mdagent sessions export ID --format json` writes")
    except (OSError, ValueError, RecursionError, UsageError) as error:
        raise UsageError(f"{file} cannot be imported: {error}") from None
    if any(isinstance(entry, Allowed) and entry.rule for entry in entries):
        tell('Its "always" answers are left out, since they may not be yours.')
    # Emptied and not removed, as entries refer to each other by position.
    await service.insert(session_id, agent, [Allowed("") if isinstance(one, Allowed) else one for one in entries])
    return harmless(session_id)
