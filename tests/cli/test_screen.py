"""What is drawn for a turn."""

import io
import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from mdagent.entrypoints.cli.diffs import render_diffs
from mdagent.entrypoints.cli.markdown import Blocks
from mdagent.entrypoints.cli.screen import replay_on
from mdagent.ports.events import Call, Notice, PlanUpdated, ToolEnded
from mdagent.ports.model import TextDelta
from mdagent.ports.tools import Diff, Output

DOCUMENT = "# Plan\n\nOne\nTwo\n\n````md\n```\n\nin\n```\n````\n\n- a\n\n  more\n\n```py\nx = 1\n\n\ny = 2\n```\n\nEnd"


def screen(*events, width=80):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    replay_on(console, events)
    return console.file.getvalue()


@given(st.sets(st.integers(0, len(DOCUMENT))))
def test_markdown_looks_the_same_however_it_is_split(cuts):
    edges = sorted({0, len(DOCUMENT), *cuts})
    drawn = screen(*(TextDelta(DOCUMENT[start:end]) for start, end in itertools.pairwise(edges)))
    assert drawn == "Plan\n\nOne\nTwo\n\n  ```\n\n  in\n  ```\n\n • a\n   more\n\n  x = 1\n\n\n  y = 2\n\nEnd\n"


@pytest.mark.parametrize(
    "text", ["\x1b[2J", "\x9b2J", "a\rb", "\u202e", "&#27;[2J", "a&#13;b", "&#x202e;", "<http://a/%1B[2J>", "\ud800"]
)
def test_control_sequences_are_never_obeyed(text):
    ended = ToolEnded(
        Call("1", "run_command", {"command": text}, "execute"), Output(text, (Diff("/a", "", text),)), True
    )
    plan = PlanUpdated(({"content": text, "status": "pending"},))
    drawn = screen(TextDelta(f"{text}\n\n| {text} |\n|-|\n\n[{text}](a)"), ended, Notice("x", text), plan)
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\ud800]", drawn)


@pytest.mark.parametrize("text", ["Use Vec<String> here", "<secret masked by mdagent>", "<div>", "[bold]a[/bold]"])
def test_what_looks_like_markup_is_shown(text):
    assert screen(TextDelta(text)).strip() == text


def test_a_narrow_window_hides_nothing_of_a_reply():
    drawn = screen(TextDelta(f"| a | b |\n|-|-|\n| {'x' * 40} | 2 |\n\n```\n{'x' * 40}\n```\n\n{'x' * 40}"), width=20)
    assert (drawn.count("x"), max(map(len, drawn.splitlines())) <= 20) == (120, True)


def test_only_the_end_of_a_long_block_is_redrawn_and_it_is_still_code():
    blocks = Blocks()
    assert blocks.add("Intro\n\n```py\n" + "".join(f"# {n}\n" for n in range(5000)) + "# la") == "Intro\n"
    assert blocks.window(2, 80) == "```py\n# 4998\n# 4999\n# la"


def test_a_failed_command_is_marked_and_shows_the_end_of_its_output():
    ended = ToolEnded(
        Call("1", "run_command", {"command": "make"}, "execute"), Output("1\n2\n3\n4\nExit code 2."), False
    )
    assert screen(ended) == "✗ run_command: make\n  2\n  3\n  4\n  Exit code 2.\n"


def test_diffs_have_line_numbers_and_a_limit():
    diffs = Diff("/a", "a\nb\n", "a\nc\n", 10), Diff("/a", "y\n", "y\nz\n", 50)
    lines = [line.plain.strip() for line in render_diffs(diffs)]
    assert lines == ["10   a", "11 - b", "11 + c", "…", "50   y", "51 + z"]
    assert render_diffs(diffs, 3)[-1].plain.strip() == "… 3 more lines"
