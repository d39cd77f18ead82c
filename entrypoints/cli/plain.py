"""A turn as plain text, for `mdagent run` and for pipes."""

import sys

from mdagent.entrypoints.cli.text import harmless, one_line, tell
from mdagent.ports import events
from mdagent.ports.model import TextDelta


class PlainView:
    """A terminal gets text as it comes. A pipe gets it once its model call is complete, since a retry would void it."""

    def __init__(self) -> None:
        self._live = sys.stdout.isatty()
        self._said: list[str] = []

    def show(self, event: events.Event) -> None:
        match event:
            case TextDelta(text):
                self._said.append(text)
                if self._live:
                    print(harmless(text), end="", flush=True)
            case events.ModelEnded(stop=None):
                self._end_text(keep=False)
            case events.ModelEnded() | events.TurnEnded():
                self._end_text(keep=True)
            case events.ToolStarted(call):
                _aside(f"• {one_line(call.title)}")
            case events.ToolEnded(_, output, True):
                _aside(f"  failed: {one_line(output.text)}")
            case events.Notice(_, text):
                tell(text)

    def _end_text(self, *, keep: bool) -> None:
        text, self._said = "".join(self._said), []
        if text.strip() and (keep or self._live):
            print("" if self._live else harmless(text), end="" if text.endswith("\n") else "\n", flush=True)


def _aside(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
