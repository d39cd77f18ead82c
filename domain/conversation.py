"""One session: its settings, and its turns, one at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack

from mdagent.domain import recall
from mdagent.domain.hooks import fire
from mdagent.domain.journal import Journal
from mdagent.domain.loop import take_turn
from mdagent.domain.opening import Said, checked, opening
from mdagent.domain.run import Definition, Host, Run
from mdagent.domain.turn import Turn
from mdagent.ports.errors import SessionBusyError, UsageError
from mdagent.ports.events import Notice, TurnStarted, UsageUpdated
from mdagent.ports.log import Ending, Entry, Prompt, Setup, Undone
from mdagent.ports.messages import Text
from mdagent.ports.model import NO_USAGE, Model

Work = Callable[[Run], Awaitable[Ending]]
IDLE_SECONDS = 60  # after which a stored session gives its memory back


class Conversation:
    def __init__(
        self, agent: Definition, host: Host, journal: Journal, setup: Setup, notices: Sequence[Notice] = ()
    ) -> None:
        self.agent, self.host, self.journal, self.setup = agent, host, journal, setup
        self.turn: Turn | None = None
        self._notices = list(notices)  # from loading the agent; told with the first turn
        self._writing = asyncio.Lock()
        self._talked = self._closed = False
        self._idle: asyncio.TimerHandle | None = None

    @property
    def id(self) -> str:
        return self.journal.id

    @property
    def busy(self) -> bool:
        return bool(self.turn and self.turn.running)

    def send(self, prompt: str | Sequence[Said], *, interactive: bool = False) -> Turn:
        """`interactive` promises that each Question will be answered."""
        said = checked(prompt)
        return self.start(lambda run: self._converse(run, said), interactive=interactive)

    def start(self, work: Work, *, interactive: bool = False) -> Turn:
        if self._closed:
            raise UsageError("The session is closed.", code="session_closed")
        if self.turn and self.turn.running and not self.turn.cancelled:
            raise SessionBusyError("A turn is already running in this session. Wait for it, or cancel it.")
        self.turn = Turn(
            self.id, lambda turn: self._claimed(turn, work), interactive=interactive, observers=self.host.observers
        )
        return self.turn

    async def configure(self, setup: Setup, model: Model | None = None) -> None:
        """A new mode holds at once, even within a turn; a new model or effort from the next turn."""
        async with AsyncExitStack() as claim:
            if not (self.journal.is_claimed or self._starting()):
                await claim.enter_async_context(self._writing)
                await claim.enter_async_context(self.journal.claimed())  # if that is refused, nothing has changed
                self.rest()
            self.setup = setup
            if model:
                self.agent = self.agent._replace(model=model)
            if self.journal.is_claimed:
                await self.journal.append(*self._unsaved_setup())

    def rest(self) -> None:
        """Start the idle time anew."""
        if self._idle:
            self._idle.cancel()
        if self.journal.store and not self._closed:
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, lambda: self.journal.unload())

    def cancel(self) -> None:
        if self.turn:
            self.turn.cancel()

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self.rest()
        if self.turn:
            self.turn.cancel()
            await self.turn.wait()
        async with self._writing:  # an earlier turn may still be ending
            pass
        if self._talked and "conversation-end" in self.agent.hooks:
            self.turn = Turn(self.id, self._last_hooks, observers=self.host.observers)
            await self.turn.wait()

    async def _last_hooks(self, turn: Turn) -> Ending:
        await fire(self._run(turn), "conversation-end")
        return "completed"

    def _run(self, turn: Turn) -> Run:
        return Run(self.agent, self.host, self.journal, turn, mode=lambda: self.setup.mode, effort=self.setup.effort)

    def _starting(self) -> bool:
        """Whether a turn is under way that has yet to save the setup."""
        return bool(self.turn and self.turn.running and not (self.turn.cancelled or self.turn.outcome))

    def _unsaved_setup(self) -> list[Entry]:
        return [] if self.setup == self.journal.transcript.setup else [self.setup]

    async def _claimed(self, turn: Turn, work: Work) -> Ending:
        async with self._writing, self.journal.claimed():  # the lock waits out a cancelled turn's last steps
            run, transcript = self._run(turn), self.journal.transcript
            used, window = transcript.used, None
            while self._notices:
                turn.emit(self._notices.pop(0))
            try:
                turn.outcome = reason = await work(run)
                return reason
            finally:
                self.rest()
                changed = run.usage is not NO_USAGE or transcript.used != used
                try:
                    await self.journal.append(*self._unsaved_setup())
                    window = await run.window() if changed else None
                finally:
                    if changed:
                        turn.emit(UsageUpdated(transcript.used, window, run.usage, transcript.usage))

    async def _converse(self, run: Run, said: list[Said]) -> Ending:
        self._talked = True
        turns = self.journal.transcript.index.turns
        if turns and self.agent.handle.memory.scope == "none":
            await self.journal.append(Undone(turns[0]))
        recalled = ""
        if recall.recalls(run):
            query = "\n".join(part.text for part in said if isinstance(part, Text))
            recalled = await recall.recall(run, self.setup.cwd, query)
        entries = await opening(run, self.setup, said, recalled)
        run.emit(TurnStarted(self.agent.handle.name, next(one for one in entries if isinstance(one, Prompt)).parts))
        reason = await take_turn(run, *self._unsaved_setup(), *entries)
        if recall.recalls(run) and reason != "refusal":
            await recall.remember(run)
        return reason
