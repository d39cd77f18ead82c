"""A turn on a terminal: streamed Markdown, a spinner, a line for each tool, and diffs."""

import re
from collections.abc import Iterable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.markdown import Markdown
from rich.spinner import Spinner
from rich.text import Text

from mdagent.domain.commands import describe_usage
from mdagent.entrypoints.cli.diffs import render_diff
from mdagent.entrypoints.cli.text import harmless, one_line
from mdagent.ports import events
from mdagent.ports.messages import Text as TextPart
from mdagent.ports.model import TextDelta, ThoughtDelta

_DIFF_LINES, _OUTPUT_LINES = 40, 5
_MARKS = {"completed": "✓", "in_progress": "▸", "pending": "○"}
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")


class Screen:
    """Finished blocks scroll away for good; only the block being written is drawn again."""

    def __init__(self, console: Console, *, replaying: bool = False) -> None:
        self._console, self._replaying = console, replaying
        self._text = ""
        self._status = self._detail = ""
        self._asked: set[str] = set()
        self._spinner = Spinner("dots", style="dim")
        self._live = Live(console=console, transient=True, refresh_per_second=12, get_renderable=self._unfinished)

    def show(self, event: events.Event) -> None:
        if not isinstance(event, TextDelta):
            self.flush()
        match event:
            case TextDelta(text):
                self._write(text)
            case ThoughtDelta(text):
                self._status, self._detail = "Thinking", (self._detail + text)[-300:]
            case events.TurnStarted(_, prompt) if self._replaying:
                said = "\n".join(part.text if isinstance(part, TextPart) else "[image]" for part in prompt)
                self._console.print(Text(f"\n> {harmless(said)}", "bold"))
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
                for entry in entries:
                    self._console.print(Text(f"  {_MARKS[entry['status']]} {one_line(entry['content'])}"))
            case events.UsageUpdated():
                self._console.print(Text(describe_usage(event), "dim"))
            case events.Notice(_, text):
                self._console.print(Text(harmless(text), "yellow"))
            case events.TurnEnded("cancelled"):
                self._console.print(Text("Cancelled.", "yellow"))
        if isinstance(event, events.Question | events.Failed | events.TurnEnded):
            self._live.stop()
        elif not self._replaying:
            self._live.start()

    def flush(self) -> None:
        text, self._text = self._text, ""
        self._print(text)

    def close(self) -> None:
        self._live.stop()

    def _write(self, text: str) -> None:
        self._status, self._detail = "", ""
        self._text += text
        if "\n" in text and (end := _last_block_start(self._text)):
            finished, self._text = self._text[:end], self._text[end:]
            self._print(finished)

    def _print(self, text: str) -> None:
        if text.strip():
            self._console.print(_markdown(text), "", sep="\n")

    def _tool(self, event: events.ToolEnded) -> None:
        call, output = event.call, event.output
        self._status, self._detail = "Waiting", ""
        if call.name == "update_plan" and not event.is_error:
            return
        mark = ("✗ ", "red") if event.is_error else ("✓ ", "green")
        self._console.print(Text.assemble(mark, one_line(call.title)), no_wrap=True, overflow="ellipsis")
        for diff in output.diffs if call.id not in self._asked else ():
            self._console.print(render_diff(diff, _DIFF_LINES))
        if event.is_error or call.kind == "execute":
            self._console.print(_tail(output.text), no_wrap=True, overflow="ellipsis")

    def _unfinished(self) -> RenderableType:
        if self._text:
            return _markdown("\n".join(self._text.split("\n")[-self._console.height :]))
        self._spinner.update(text=Text(self._status, "dim", no_wrap=True, overflow="ellipsis"))
        return Group(self._spinner, _tail(self._detail)) if self._detail else self._spinner


def replay_on(console: Console, past: Iterable[events.Event]) -> None:
    screen = Screen(console, replaying=True)
    for event in past:
        screen.show(event)
    screen.flush()


def _markdown(text: str) -> Markdown:
    return Markdown(harmless(text), code_theme="ansi_dark", hyperlinks=False)


def _tail(text: str) -> Text:
    return Text("\n".join(f"  {harmless(line[:300])}" for line in text.splitlines()[-_OUTPUT_LINES:]), "dim")


def _last_block_start(text: str) -> int:
    """Where the last block begins: after a blank line, not indented, and outside any fence."""
    start = offset = 0
    fence, blank = "", False
    for line in text.splitlines(keepends=True):
        if blank and not fence and not line[0].isspace():
            start = offset
        if marks := _FENCE.match(line):
            fence = "" if fence and marks[1].startswith(fence) else fence or marks[1]
        offset, blank = offset + len(line), line.isspace()
    return start
