"""`mdagent run`: one turn. The answer goes to stdout, and all else to stderr."""

import argparse
import json
import os
import select
import sys
from functools import partial

from mdagent.domain.opening import PROMPT_LIMIT, checked
from mdagent.domain.stream_events import to_stream
from mdagent.entrypoints.cli.plain import PlainView
from mdagent.entrypoints.cli.startup import opened
from mdagent.entrypoints.cli.text import decoded, tell
from mdagent.entrypoints.cli.turns import follow
from mdagent.entrypoints.container import Container
from mdagent.ports.events import Event

_STDIN_SECONDS = 3  # a parent process may leave stdin open and never write to it


async def main(arguments: argparse.Namespace, container: Container) -> int:
    prompt = checked(_prompt(arguments.prompt))
    async with opened(arguments, container, needs_key=True) as session:
        turn = session.send(prompt, interactive=sys.stdin.isatty() and sys.stderr.isatty())
        return await follow(turn, partial(_print_json, session.id) if arguments.json else PlainView().show)


def _prompt(words: list[str]) -> str:
    """The words, and then whatever is piped in."""
    said = decoded(os.fsencode(" ".join(word for word in words if word != "-")), "The prompt")
    if "-" not in words:
        if sys.stdin.isatty():
            return said
        if words and not select.select([sys.stdin], [], [], _STDIN_SECONDS)[0]:
            tell(f"Nothing came on stdin in {_STDIN_SECONDS} s, so it is left out. To wait for it, add `-`.")
            return said
    return "\n\n".join(filter(None, (said, decoded(sys.stdin.buffer.read(PROMPT_LIMIT + 4), "stdin"))))


def _print_json(session_id: str, event: Event) -> None:
    for translated in to_stream(session_id, event):
        print(json.dumps(translated.to_wire()), flush=True)
