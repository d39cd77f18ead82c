"""The event stream as log lines on stderr: names, codes and counts, and never a prompt or a key."""

import sys
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from mdagent.ports import events
from mdagent.ports.errors import ConfigError

if TYPE_CHECKING:
    from loguru import Logger

LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")


def event_logger(env: Mapping[str, str]) -> events.Observer:
    lowest = env.get("MDAGENT_LOG", "").upper() or "WARNING"
    if lowest not in LEVELS:
        raise ConfigError(f"MDAGENT_LOG: '{env['MDAGENT_LOG']}' is not one of {', '.join(LEVELS).lower()}.")
    shown = LEVELS[LEVELS.index(lowest) :]

    def observe(session: str, event: events.Event) -> None:
        if (line := _line(event)) and line[0] in shown:
            bug = event.error.__cause__ if isinstance(event, events.Failed) and line[0] == "ERROR" else None
            _logger().opt(exception=bug).log(line[0], "{} {}", session, line[1])

    return observe


def _line(event: events.Event) -> tuple[str, str] | None:
    match event:
        case events.ModelEnded(model, stop, usage, error):
            return "DEBUG", f"{model}: {stop or error}, {usage.input} in, {usage.output} out"
        case events.ToolEnded(call, _, is_error):
            return "DEBUG", f"tool {call.name!r} {'failed' if is_error else 'completed'}"
        case events.Notice(code):
            return "INFO", f"notice: {code}"
        case events.TurnEnded(reason):
            return "INFO", f"turn ended: {reason}"
        case events.HookFailed(text):
            return "WARNING", repr(text)[1:-1]
        case events.Failed(error):
            return "ERROR" if error.code == "internal_error" else "INFO", f"turn failed: {error.code}"
    return None


@cache
def _logger() -> "Logger":
    from loguru import logger  # only once there is something to say

    logger.remove()
    # Without `diagnose`, a traceback shows no variable's value.
    logger.add(sys.stderr, format="{time:YYYY-MM-DDTHH:mm:ss.SSSZ} {level} {message}", backtrace=False, diagnose=False)
    return logger
