"""`mdagent run`: one turn. The answer goes to stdout, and all else to stderr."""

import argparse
import json
import sys
from functools import partial

from mdagent.domain.opening import PROMPT_LIMIT, checked
from mdagent.domain.stream_events import to_stream
from mdagent.entrypoints.cli.plain import PlainView
from mdagent.entrypoints.cli.startup import opened
from mdagent.entrypoints.cli.turns import follow
from mdagent.entrypoints.container import Container
from mdagent.ports.errors import UsageError
from mdagent.ports.events import Event


async def main(arguments: argparse.Namespace, container: Container) -> int:
    prompt = checked(_read_stdin() if arguments.prompt == "-" else arguments.prompt)
    async with opened(arguments, container) as session:
        turn = session.send(prompt, interactive=sys.stdin.isatty() and sys.stderr.isatty())
        return await follow(turn, partial(_print_json, session.id) if arguments.json else PlainView().show)


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(PROMPT_LIMIT + 1)
    try:
        return data.decode("utf-8-sig", errors="strict" if len(data) <= PROMPT_LIMIT else "replace")
    except UnicodeDecodeError:
        raise UsageError("The prompt on stdin is not UTF-8 text.") from None


def _print_json(session_id: str, event: Event) -> None:
    for translated in to_stream(session_id, event):
        print(json.dumps(translated.to_wire()), flush=True)
