"""`mdagent` alone: a chat in the terminal."""

import argparse
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from rich.console import Console
from rich.text import Text

from mdagent.domain.permissions import MODES
from mdagent.entrypoints.cli.plain import PlainView
from mdagent.entrypoints.cli.screen import Screen, replay_on
from mdagent.entrypoints.cli.startup import complain, opened
from mdagent.entrypoints.cli.text import harmless, one_line
from mdagent.entrypoints.cli.turns import follow
from mdagent.entrypoints.container import Container
from mdagent.entrypoints.service import preload
from mdagent.entrypoints.session import Session
from mdagent.ports.errors import MdagentError

_OWN_COMMANDS = {
    "model": "Show or change the model",
    "mode": f"Show or change the mode: {', '.join(MODES)}",
    "effort": "Show or change the reasoning effort",
    "help": "Show this list",
    "exit": "Leave, as Ctrl-D does",
}
_KEYS = "Enter sends, Alt-Enter or Ctrl-J adds a line, Ctrl-C cancels a turn, Ctrl-D leaves. /help lists commands."


async def main(arguments: argparse.Namespace, container: Container) -> int:
    terminal, console, code = sys.stdin.isatty() and sys.stdout.isatty(), Console(highlight=False), 0
    async with opened(arguments, container) as session:
        loading = preload(session)
        if terminal:
            _greet(session, console)
        async for line in _typed(session, container.settings().state) if terminal else _piped():
            name, _, value = line.strip().partition(" ")
            if name in ("/exit", "/quit"):
                break
            screen = Screen(console)
            try:
                if name[:1] == "/" and name[1:] in _OWN_COMMANDS:
                    print(harmless(await _own_command(session, name[1:], value.strip())))
                elif line.strip():
                    code = await follow(
                        session.send(line, interactive=terminal), screen.show if terminal else PlainView().show
                    )
            except MdagentError as error:
                code = complain(error)
            finally:
                screen.close()
        await loading
        if terminal and session.conversation.journal.store:
            console.print(Text(f"To go on: mdagent --resume {session.id}", "dim"))
    return 0 if terminal else code


def _greet(session: Session, console: Console) -> None:
    setup, name = session.setup, session.conversation.agent.handle.name
    console.print(Text.assemble((name, "bold"), harmless(f" · {setup.model} · {setup.mode} · {setup.cwd}")))
    console.print(Text(_KEYS, "dim"))
    replay_on(console, session.replay())


async def _own_command(session: Session, name: str, value: str) -> str:
    if name == "help":
        return "\n".join(f"/{one:<12}{one_line(what)}" for one, what in {**session.commands, **_OWN_COMMANDS}.items())
    if value:
        await session.configure(**{name: value}, scripts=True)
    others = "".join(f"\n  {model}" for model in session.models.menu()) if name == "model" and not value else ""
    return f"{name}: {getattr(session.setup, name) or 'default'}{others}"


async def _piped() -> AsyncIterator[str]:
    for line in sys.stdin:
        yield line.rstrip("\n")


async def _typed(session: Session, state: Path) -> AsyncIterator[str]:
    keys = KeyBindings()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def _(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    names = [f"/{name}" for name in (*session.commands, *_OWN_COMMANDS)]
    prompt: PromptSession[str] = PromptSession(
        history=_history(state) if session.conversation.journal.store else InMemoryHistory(),
        key_bindings=keys,
        completer=WordCompleter(names, sentence=True),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        prompt_continuation="  ",
        interrupt_exception=InterruptedError,
    )
    while True:
        try:
            print()
            yield await prompt.prompt_async("> ")
        except InterruptedError:
            continue
        except EOFError:
            return


def _history(state: Path) -> History:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.close(os.open(state / "history", os.O_CREAT, 0o600))
    return FileHistory(state / "history")
