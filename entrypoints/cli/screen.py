"""A turn on a terminal: streamed Markdown, a spinner, a line for each tool, and diffs."""

import re
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from mdagent.adapters.tools.command import without_hint
from mdagent.domain.commands import describe_usage
from mdagent.entrypoints.cli.diffs import render_diffs
from mdagent.entrypoints.cli.markdown import Blocks, drawn
from mdagent.entrypoints.cli.text import harmless, one_line
from mdagent.ports import events
from mdagent.ports.messages import Text as TextPart
from mdagent.ports.model import TextDelta, ThoughtDelta

_DIFF_LINES, _OUTPUT_LINES = 40, 4
_MARKS = {"completed": "✓", "in_progress": "▸", "pending": "○"}


class Screen:
    """Finished blocks scroll away for good; only the block being written is drawn again."""

    def __init__(self, console: Console, *, replaying: bool = False) -> None:
        self._console, self._replaying = console, replaying
        self._blocks = Blocks()
        self._status = self._detail = ""
        self._after_prose = False
        self._asked: set[str] = set()
        self._spinner = Spinner("dots", style="dim")
        self._live = Live(console=console, transient=True, refresh_per_second=10, get_renderable=self._unfinished)

    def show(self, event: events.Event) -> None:
        if not isinstance(event, TextDelta):
            self.flush()
        match event:
            case TextDelta(text):
                self._status = self._detail = ""
                self._print_prose(self._blocks.add(text))
            case ThoughtDelta(text):
                self._status, self._detail = "Thinking", (self._detail + text)[-300:]
            case events.TurnStarted(_, prompt) if self._replaying:
                said = "\n".join(part.text if isinstance(part, TextPart) else "[image]" for part in prompt)
                self._print(Text("\n> " + harmless(said).replace("\n", "\n  "), "bold"))
            case events.ModelStarted():
                self._status, self._detail = "Waiting", ""
            case events.ToolStarted(call) | events.ToolAllowed(call):
                self._status, self._detail = one_line(call.title), ""
            case events.ToolProgress(_, text):
                self._detail = text
            case events.Question(call):
                self._asked.add(call.id)
            case events.ToolEnded():
                self._tool(event)
            case events.PlanUpdated(entries):
                self._print(*(Text(f"  {_MARKS[one['status']]} {one_line(one['content'])}") for one in entries))
            case events.UsageUpdated() if event.session.input:
                self._print(Text(describe_usage(event), "dim"))
            case events.Notice(_, text):
                self._print(Text(harmless(text), "yellow"))
            case events.TurnEnded("cancelled"):
                self._print(Text("Cancelled.", "yellow"))
        if isinstance(event, events.Question | events.Failed | events.TurnEnded):
            self._live.stop()
        elif not self._replaying:
            self._live.start()

    def flush(self) -> None:
        blocks, self._blocks = self._blocks, Blocks()
        self._print_prose(blocks.unfinished())

    def close(self) -> None:
        self._live.stop()

    def _print(self, *lines: Text, crop: bool = False) -> None:
        self._after_prose = False
        if self._live.is_started:
            self._live.refresh()  # or what is about to be printed would show twice for a moment
        for line in lines if crop else ():
            line.truncate(self._console.width, overflow="ellipsis")
        if lines:
            self._console.print(Text("\n").join(lines))

    def _print_prose(self, text: str) -> None:
        if text.strip():
            self._print(*[Text()] * self._after_prose, *drawn(self._console, text))
            self._after_prose = True

    def _tool(self, event: events.ToolEnded) -> None:
        call, output = event.call, event.output
        self._status, self._detail = "Waiting", ""
        if call.name == "update_plan" and not event.is_error:
            return
        is_command = call.kind == "execute"
        failed = event.is_error or (is_command and re.search(r"(?m)^Exit code [1-9]\d*\.$", output.text))
        self._print(Text.assemble(("✗ ", "red") if failed else ("✓ ", "green"), one_line(call.title)), crop=True)
        if call.id not in self._asked:
            self._print(*render_diffs(output.diffs, _DIFF_LINES))
        if event.is_error or is_command:
            tail = _tail(without_hint(output.text))
            self._print(*tail, crop=len(tail) > 1 or not event.is_error)

    def _unfinished(self) -> RenderableType:
        """Called from the thread that redraws, too."""
        width, room = self._console.width, max(self._console.height - 3, 1)
        text = self._blocks.window(room, width)
        prose = [*[Text()] * self._after_prose, *drawn(self._console, text)][-room:] if text.strip() else []
        status, detail = Text(self._status, "dim"), _tail(self._detail)[-room:]
        for line in (status, *detail):
            line.truncate(max(width - 2, 1), overflow="ellipsis")
        self._spinner.update(text=status or " ")
        return Group(*prose, self._spinner, *detail)


def replay_on(console: Console, past: Iterable[events.Event]) -> None:
    screen = Screen(console, replaying=True)
    for event in past:
        screen.show(event)
    screen.flush()


def _tail(text: str) -> list[Text]:
    lines = [line for line in text.split("\n") if line.strip(" \t\r-=_")][-_OUTPUT_LINES:]
    return [Text(f"  {harmless(line[:400].removesuffix(chr(13))).expandtabs()}", "dim") for line in lines]
