"""A session that a client has open: its turns and its history, as updates."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from mdagent.domain.acp_updates import STOP_REASONS, to_update, user_chunks
from mdagent.domain.opening import Said
from mdagent.domain.turn import Turn
from mdagent.entrypoints.acp import controls
from mdagent.entrypoints.acp.editor import Editor
from mdagent.entrypoints.service import preload
from mdagent.entrypoints.session import Session
from mdagent.ports.errors import SessionBusyError
from mdagent.ports.events import Event, Failed, Notice, Question, TurnEnded, TurnStarted
from mdagent.ports.messages import Json

Result = TypeVar("Result")
_SECONDS_TO_READ = 0.3  # for a client to take the last updates of a cancelled turn


class OpenSession:
    """Made while the request that opens it is being handled. `problems` are told with the first turn."""

    def __init__(self, session: Session, editor: Editor, problems: Sequence[str]) -> None:
        self.session, self._editor = session, editor
        self._notices = [Notice("unsupported", problem) for problem in problems]
        self._tasks: set[asyncio.Task[Any]] = set()
        self._prompting: asyncio.Task[Any] | None = None  # the handler of the latest prompt
        self._start(self._announce(asyncio.current_task()))

    async def update(self, update: Json | None) -> None:
        await self._editor.update(self.session.id, update)

    async def replay(self) -> None:
        from mdagent.domain.replay import last_usage

        for number, event in enumerate(self.session.replay()):
            for chunk in user_chunks(event.prompt, f"prompt-{number}") if isinstance(event, TurnStarted) else ():
                await self.update(chunk)
            await self._show(event)
        if usage := await last_usage(self.session.conversation):
            await self._show(usage)

    async def prompt(self, said: Sequence[Said]) -> str:
        """Gives the stop reason."""
        turn = self.session.send(said, interactive=True)
        earlier, self._prompting = self._prompting, asyncio.current_task()
        relay = self._start(self._relay(turn, earlier))
        try:
            return await asyncio.shield(relay)
        except asyncio.CancelledError:  # `$/cancel_request`: the turn's open calls still get their ends
            turn.cancel()
            return await relay

    async def require_idle(self) -> None:
        turn = self.session.conversation.turn
        if turn and turn.running and not turn.cancelled:
            raise SessionBusyError("A turn is running in this session. Wait for it, or cancel it.")
        if turn:
            await turn.wait()
        await _responded(self._prompting, _SECONDS_TO_READ)

    async def close(self) -> None:
        try:
            await self.session.close()
            await _responded(self._prompting, _SECONDS_TO_READ)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _announce(self, opener: asyncio.Task[Any] | None) -> None:
        await _responded(opener)  # an editor drops an update for a session that it has not yet been told of
        await self.update(controls.commands(self.session))
        await preload(self.session)

    async def _relay(self, turn: Turn, earlier: asyncio.Task[Any] | None) -> str:
        await _responded(earlier)  # so that a cancelled turn's last updates do not show in this one
        while self._notices:
            await self._show(self._notices.pop(0))
        journal = self.session.conversation.journal
        title, failure = journal.transcript.title, None
        questions: list[asyncio.Task[None]] = []
        try:
            async for event in turn:
                match event:
                    case Question():
                        questions.append(self._start(self._editor.ask(turn, event)))
                    case Failed():
                        failure = event.error
                    case TurnEnded():
                        reason = event.reason
                    case _:
                        await self._show(event)
                if not title and (title := journal.transcript.title):
                    await self.update({"sessionUpdate": "session_info_update", "title": title})
        finally:
            for question in questions:
                question.cancel()
        if failure and not turn.cancelled:
            raise failure
        return "cancelled" if turn.cancelled else STOP_REASONS[reason]

    async def _show(self, event: Event) -> None:
        await self.update(to_update(event, notices=self._editor.shows_notices))

    def _start(self, work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


async def _responded(handler: asyncio.Task[Any] | None, timeout: float | None = None) -> None:
    """Wait until the response to a request has gone out."""
    if handler:
        await asyncio.wait([handler], timeout=timeout)
        await asyncio.sleep(0)  # the SDK woke with us, and is writing it
