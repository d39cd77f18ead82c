"""Others' text on a terminal."""

import re

# Control characters but for tab and newline, and those that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Control sequences are shown, never obeyed."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, length: int = 200) -> str:
    line = " ".join(harmless(text[: 2 * length]).split())
    return line if len(line) <= length and len(text) <= 2 * length else f"{line[: length - 1]}…"
