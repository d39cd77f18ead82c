"""A turn as its caller holds it: events to read, questions to answer, and a way to stop."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, cast, get_args

from mdagent.domain.stream import Stream
from mdagent.ports.errors import MdagentError, UsageError
from mdagent.ports.events import Answer, Event, Failed, Observer, Question, ToolProgress, TurnEnded
from mdagent.ports.log import Ending
from mdagent.ports.model import TextDelta, ThoughtDelta

_BACKLOG = 64


class Turn:
    """The work runs in its own task. However that ends, one TurnEnded is the last event."""

    def __init__(
        self,
        session_id: str,
        work: Callable[["Turn"], Coroutine[Any, Any, Ending]],
        *,
        interactive: bool = False,
        observers: Sequence[Observer] = (),
    ) -> None:
        self.session_id, self.interactive = session_id, interactive
        self.cancelled = False
        self.outcome: Ending | BaseException | None = None  # once it is set, a cancel only cuts the tidying up short
        self.asking = asyncio.Lock()  # one question at a time, so that an "always" can answer the next
        self._observers = observers
        self._events: deque[Event] = deque()
        self._arrived, self._drained, self._ended = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._questions: dict[str, asyncio.Future[Answer]] = {}
        self._task = asyncio.create_task(work(self))
        self._task.add_done_callback(self._end)

    @property
    def running(self) -> bool:
        return not self._ended.is_set()

    def __aiter__(self) -> AsyncIterator[Event]:
        return aiter(Stream(self.take, self.cancel))

    def cancel(self) -> None:
        """Only the first call reaches the task, so that its cleaning up is never itself interrupted."""
        if not self.cancelled and not self._task.done() and not self._task.get_loop().is_closed():
            self.cancelled = True
            self._task.cancel()

    def check(self) -> None:
        """Stop here if a tool, a hook or a model has swallowed the cancel."""
        if self.cancelled:
            raise asyncio.CancelledError

    async def wait(self) -> None:
        await self._ended.wait()

    def answer(self, call_id: str, answer: str) -> None:
        if answer not in (answers := get_args(Answer)):
            raise UsageError(f"'{answer}' is not one of {', '.join(answers)}.", code="unknown_answer")
        question = self._questions.get(call_id)
        if question and not question.done():
            question.set_result(cast(Answer, answer))
        elif not self.cancelled:
            raise UsageError(f"No question is open for the call '{call_id}'.", code="unknown_question")

    def emit(self, event: Event) -> None:
        for observe in self._observers:
            observe(self.session_id, event)
        last = self._events[-1] if self._events else None
        if isinstance(event, ToolProgress) and isinstance(last, ToolProgress) and last.call is event.call:
            self._events.pop()
        self._events.append(event)
        self._arrived.set()

    async def ask(self, question: Question) -> Answer:
        self._questions[question.call.id] = asyncio.get_running_loop().create_future()
        self.emit(question)
        try:
            return await self._questions[question.call.id]
        finally:
            del self._questions[question.call.id]

    async def keep_pace(self) -> None:
        """Wait for a slow reader, so that what it has not read stays bounded."""
        if len(self._events) > _BACKLOG:
            self._drained.clear()
            await self._drained.wait()

    async def take(self) -> Event | None:
        """The next event, or None after the last. Deltas that are already waiting come joined."""
        events = self._events
        while not events:
            if not self.running:
                return None
            self._drained.set()
            self._arrived.clear()
            await self._arrived.wait()
        event = events.popleft()
        if isinstance(event, TextDelta | ThoughtDelta) and events and type(events[0]) is type(event):
            texts = [event.text]
            while events and isinstance(following := events[0], type(event)):
                texts.append(following.text)
                events.popleft()
            return type(event)("".join(texts))
        return event

    def _end(self, task: asyncio.Task[Ending]) -> None:
        self._ended.set()
        outcome = (self.outcome or "cancelled") if task.cancelled() else task.exception() or task.result()
        if isinstance(outcome, BaseException):
            self.emit(Failed(as_mdagent_error(outcome)))
            outcome = "error"
        self.emit(TurnEnded(outcome))


def as_mdagent_error(error: BaseException) -> MdagentError:
    if isinstance(error, MdagentError):
        return error
    wrapped = MdagentError(f"{type(error).__name__}: {error}", code="internal_error")
    wrapped.__cause__ = error
    return wrapped
