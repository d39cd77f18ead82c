"""`mdagent` alone: a chat in the terminal, or one turn for each line of a pipe."""

import argparse
import asyncio
import os
import re
import sys
from collections.abc import Callable
from contextlib import closing, suppress

from rich.console import Console
from rich.text import Text

from mdagent.domain.opening import PROMPT_LIMIT
from mdagent.domain.permissions import MODES
from mdagent.entrypoints.cli.plain import PlainView
from mdagent.entrypoints.cli.screen import Screen, replay_on
from mdagent.entrypoints.cli.startup import complain, missing_key, opened
from mdagent.entrypoints.cli.text import decoded, harmless, one_line
from mdagent.entrypoints.cli.turns import follow, on_signals
from mdagent.entrypoints.cli.typed import PastPrompts, line_editor, typing_ahead
from mdagent.entrypoints.container import Container
from mdagent.entrypoints.service import preload
from mdagent.entrypoints.session import Session
from mdagent.ports.errors import MdagentError, UsageError, did_you_mean
from mdagent.ports.events import Event

_OWN_COMMANDS = {
    "model": "Show or change the model",
    "mode": f"Show or change the mode: {', '.join(MODES)}",
    "effort": "Show or change the reasoning effort",
    "help": "Show this list",
    "exit": "Leave, as Ctrl-D does",
}
_KEYS = "Ctrl-J adds a line · Ctrl-C cancels · Ctrl-D leaves · /help lists commands"
_LEAVE = ("/exit", "/quit")


async def main(arguments: argparse.Namespace, container: Container) -> int:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        async with opened(arguments, container, needs_key=True) as session:
            return await _piped(session)
    with typing_ahead():
        async with opened(arguments, container) as session:
            loading = preload(session)
            await _chat(session, Console(highlight=False))
            await loading
    return 0


async def _piped(session: Session) -> int:
    """Stops at the first line that fails, since the later ones build on it."""
    while data := await asyncio.to_thread(sys.stdin.buffer.readline, PROMPT_LIMIT + 1):
        if (line := decoded(data, "stdin").rstrip("\r\n")).strip() in _LEAVE:
            break
        if code := await _submit(session, line, PlainView().show, interactive=False):
            return code
    return 0


async def _chat(session: Session, console: Console) -> None:
    _greet(session, console)
    store = session.conversation.journal.store
    editor = line_editor(PastPrompts(store, session.setup.cwd), (*session.commands, *_OWN_COMMANDS))
    talked = bool(session.conversation.journal.transcript.title)

    def leave(_: int) -> None:
        if editor.app.is_running and not editor.app.is_done:
            editor.app.exit(exception=EOFError)

    while True:
        print()
        try:
            with on_signals(leave):
                line = await editor.prompt_async(handle_sigint=False)
        except InterruptedError:
            continue
        except EOFError:
            break
        if line.strip() in _LEAVE:
            break
        with closing(Screen(console)) as screen:
            try:
                await _submit(session, line, screen.show, interactive=True)
            except MdagentError as error:
                complain(error)
        talked |= bool(session.conversation.journal.transcript.title)
    if store and talked:
        with suppress(OSError):  # the window was closed
            console.print(Text(f"To go on: mdagent --resume {harmless(session.id)}", "dim"))


def _greet(session: Session, console: Console) -> None:
    setup, name = session.setup, session.conversation.agent.handle.name
    home = re.escape(os.path.expanduser("~"))
    about = re.sub(rf"(?<=[ /]){home}/", "~/", f" · {setup.model} · {setup.mode} · {setup.cwd}")
    console.print(Text.assemble((name, "bold"), harmless(about)))
    console.print(Text(_KEYS, "dim"))
    if error := missing_key(session):
        console.print(Text(harmless(f"{error} /model chooses another model."), "yellow"))
    replay_on(console, session.replay())


async def _submit(session: Session, line: str, show: Callable[[Event], None], *, interactive: bool) -> int:
    """Gives the exit code."""
    command = re.fullmatch(r"(?s)\s*/([\w.-]+)(?:\s(.*))?", line)
    name, known = command[1] if command else "", {**session.commands, **_OWN_COMMANDS}
    if command and name in _OWN_COMMANDS:
        print(harmless(await _own_command(session, name, (command[2] or "").strip(), known)), flush=True)
        return 0
    if name and name not in known and not os.path.exists(f"/{name}"):
        raise UsageError(f"There is no command /{name}.{did_you_mean(name, known) or ' /help lists them.'}")
    if not line.strip():
        return 0
    if name not in known and (error := missing_key(session)):
        raise error
    return await follow(session.send(line, interactive=interactive), show)


async def _own_command(session: Session, name: str, value: str, known: dict[str, str]) -> str:
    if name not in ("model", "mode", "effort"):
        return "\n".join(f"/{one:<10} {one_line(what)}" for one, what in known.items())
    if value:
        await session.configure(**{name: value}, scripts=True)
    others = {"model": session.models.menu(), "mode": [f"{one:<6} {what}" for one, what in MODES.items()]}
    lines = [f"{name}: {getattr(session.setup, name) or 'default'}", *(() if value else others.get(name, ()))]
    if name == "model" and (error := missing_key(session)):
        lines.append(str(error))
    return "\n  ".join(lines)
