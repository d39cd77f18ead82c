"""Following a turn from a terminal: Ctrl-C cancels it, and its questions are asked there."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mdagent.domain.turn import Turn
from mdagent.entrypoints.cli.startup import complain
from mdagent.ports.errors import MdagentError, UsageError
from mdagent.ports.events import Event, Failed, Question, TurnEnded

_EXIT_CODES = {"completed": 0, "cancelled": 130}


@contextmanager
def on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """But not on one that we were started to ignore, as by `nohup`."""
    loop = asyncio.get_running_loop()
    numbers = [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]
    for number in numbers:
        loop.add_signal_handler(number, handle, number)
    try:
        yield
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


async def follow(turn: Turn, show: Callable[[Event], None]) -> int:
    """Gives the exit code."""
    code, terminated = 0, False

    def stop(number: int) -> None:
        nonlocal terminated
        terminated |= number != signal.SIGINT
        turn.cancel()

    with on_signals(stop):
        async for event in turn:
            show(event)
            match event:
                case Question():
                    await _ask(turn, event)  # nothing is drawn over an open question
                case Failed():
                    code = complain(event.error)
                case TurnEnded("refusal"):
                    code = complain(MdagentError("The model refused."))
                case TurnEnded():
                    code = code or _EXIT_CODES.get(event.reason, 1)
    if terminated:
        raise KeyboardInterrupt
    return code


async def _ask(turn: Turn, question: Question) -> None:
    from mdagent.entrypoints.cli.question import ask

    asking, ended = asyncio.create_task(ask(question)), asyncio.create_task(turn.wait())
    await asyncio.wait([asking, ended], return_when=asyncio.FIRST_COMPLETED)
    for task in (asking, ended):
        task.cancel()
    await asyncio.wait([asking, ended])
    if asking.cancelled() or not (answer := asking.result()):
        turn.cancel()
        return
    with suppress(UsageError):  # a hook's time ran out meanwhile
        turn.answer(question.call.id, answer)
