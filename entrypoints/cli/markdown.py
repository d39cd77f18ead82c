"""Markdown that arrives in pieces, drawn for a terminal."""

import re

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from mdagent.entrypoints.cli.text import harmless

_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})(.*)")
# Rich would drop whatever looks like HTML, such as `Vec<String>`, and join lines that were written apart.
_READ_AS = {"html_inline": "text", "html_block": "code_block", "softbreak": "hardbreak"}


class Blocks:
    """Splits text where what follows can no longer change what came before. Each line is looked at once."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._rest = ""  # the line being written
        self._fence = self._language = ""  # of the code being written
        self._code_lines = 0

    def add(self, text: str) -> str:
        """Gives the blocks that this has finished."""
        *lines, self._rest = (self._rest + text).split("\n")
        finished: list[str] = []
        for line in lines:
            if line[:1].strip() and not self._fence and self._lines and not self._lines[-1].strip():
                finished += self._lines
                self._lines = []
            self._lines.append(line)
            self._code_lines += 1
            if (marks := _FENCE.match(line)) and not self._fence:
                self._fence, self._language, self._code_lines = marks[1], marks[2], 0
            elif marks and marks[1].startswith(self._fence) and not marks[2].strip():
                self._fence = ""
        return "\n".join(finished)

    def unfinished(self) -> str:
        return "\n".join([*self._lines, self._rest])

    def window(self, height: int, width: int) -> str:
        """Enough of the end to fill a screen, so that drawing it takes no longer as the block grows."""
        opening = f"{self._fence}{self._language}\n" if self._fence and self._code_lines >= height else ""
        return opening + "\n".join([*self._lines[-height:], self._rest])[-height * width :]


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Syntax(self.text.plain.rstrip(), self.lexer_name, theme=self.theme, word_wrap=True, padding=(0, 0, 0, 2))


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"  # a narrow window must hide nothing
            yield table


class _Markdown(Markdown):
    elements = Markdown.elements | {"fence": _Code, "code_block": _Code, "heading_open": _Heading, "table_open": _Table}


def drawn(console: Console, text: str) -> list[Text]:
    """Its lines, with no blank one at either end."""
    markdown = _Markdown(harmless(text), code_theme="ansi_dark", hyperlinks=False)
    for token in (one for block in markdown.parsed for one in (block, *(block.children or ()))):
        token.type = _READ_AS.get(token.type, token.type)
        token.content = harmless(token.content)
    lines = []
    for segments in console.render_lines(markdown, pad=False):
        # Once more, since entities and addresses are decoded on the way.
        lines.append(Text.assemble(*((harmless(one.text), one.style or "") for one in segments)))
        lines[-1].rstrip()
    filled = [at for at, line in enumerate(lines) if line.plain]
    return lines[filled[0] : filled[-1] + 1] if filled else []
