"""Asking for permission on a terminal."""

import sys
import termios

from prompt_toolkit import PromptSession
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.output import create_output
from prompt_toolkit.validation import Validator
from rich.console import Console
from rich.text import Text

from mdagent.entrypoints.cli.diffs import render_diffs
from mdagent.entrypoints.cli.text import harmless
from mdagent.ports.events import Answer, Question

_ANSWERS: dict[str, Answer] = {"y": "allow_once", "a": "allow_always", "n": "reject_once", "": "reject_once"}
_WORDS = {"y", "yes", "a", "always", "n", "no", ""}


async def ask(question: Question) -> Answer | None:
    """None for Ctrl-C."""
    console = Console(stderr=True, highlight=False)
    for line in render_diffs(question.diffs):
        console.print(line)
    console.print(Text(harmless(question.text), "bold yellow"), soft_wrap=True)
    console.print(Text(f"Always would allow: {harmless(question.always)}", "dim"), soft_wrap=True)
    valid = Validator.from_callable(lambda text: text.strip().lower() in _WORDS, "Answer y, a or n.")
    session: PromptSession[str] = PromptSession(output=create_output(sys.stderr), interrupt_exception=InterruptedError)
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    clear_typeahead(session.input)
    try:
        answer = await session.prompt_async("[y]es, [a]lways, [N]o: ", validator=valid, handle_sigint=False)
    except EOFError:
        return "reject_once"
    except InterruptedError:
        return None
    return _ANSWERS[answer.strip().lower()[:1]]
