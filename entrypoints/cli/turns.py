"""Following a turn from a terminal: Ctrl-C cancels it, and its questions are asked there."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress

from mdagent.domain.turn import Turn
from mdagent.entrypoints.cli.startup import complain
from mdagent.ports.errors import MdagentError, UsageError
from mdagent.ports.events import Event, Failed, Question, TurnEnded

_EXIT_CODES = {"completed": 0, "cancelled": 130}


async def follow(turn: Turn, show: Callable[[Event], None]) -> int:
    """Gives the exit code."""
    loop, code, terminated = asyncio.get_running_loop(), 0, False

    def stop(number: int) -> None:
        nonlocal terminated
        terminated |= number != signal.SIGINT
        turn.cancel()

    for number in (numbers := (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)):
        loop.add_signal_handler(number, stop, number)
    try:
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
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)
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
