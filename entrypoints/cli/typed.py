"""What the user types into the chat."""

import sys
import termios
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from mdagent.ports.errors import StoreError
from mdagent.ports.log import Prompt
from mdagent.ports.messages import Text
from mdagent.ports.store import Store

_SESSIONS_RECALLED = 10


class PastPrompts(InMemoryHistory):
    """Read from the workspace's sessions, so that there is no second copy to outlive a deleted one."""

    def __init__(self, store: Store | None, cwd: str) -> None:
        super().__init__()
        self._store, self._cwd = store, cwd
        self._earlier: list[str] | None = None

    async def load(self) -> AsyncGenerator[str, None]:
        if self._earlier is None:
            self._earlier = await self._stored(self._store) if self._store else []
        for line in dict.fromkeys([*reversed(self.get_strings()), *self._earlier]):
            yield line

    async def _stored(self, store: Store) -> list[str]:
        """Newest first."""
        found: list[str] = []
        with suppress(StoreError):
            for session in await store.sessions(cwd=self._cwd, limit=_SESSIONS_RECALLED):
                prompts = [entry for entry in await store.read(session.id) if isinstance(entry, Prompt)]
                found += [part.text for one in reversed(prompts) for part in one.parts[:1] if isinstance(part, Text)]
        return found


def line_editor(history: PastPrompts, commands: Iterable[str]) -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def _(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return PromptSession(
        [("bold", "> ")],
        history=history,
        key_bindings=keys,
        completer=WordCompleter([f"/{name}" for name in commands], sentence=True),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        prompt_continuation="  ",
        enable_suspend=True,
        interrupt_exception=InterruptedError,
    )


@contextmanager
def typing_ahead() -> Iterator[None]:
    """Keys pressed during a turn wait, unseen and unchanged, for the next prompt."""
    before, quiet = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    quiet[0] &= ~termios.ICRNL
    quiet[3] &= ~(termios.ECHO | termios.ICANON)
    quiet[6][termios.VMIN] = 1
    termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
    try:
        yield
    finally:
        with suppress(termios.error):  # the window was closed
            termios.tcsetattr(sys.stdin, termios.TCSANOW, before)
