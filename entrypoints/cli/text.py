"""Others' text on a terminal."""

import re
import sys

from mdagent.ports.errors import UsageError

# Control characters but for tab and newline, and those that reverse the direction of text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Control sequences are shown, never obeyed."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, length: int = 200) -> str:
    line = " ".join(harmless(text[: 2 * length]).split())
    return line if len(line) <= length and len(text) <= 2 * length else f"{line[: length - 1]}…"


def tell(text: str) -> None:
    print(f"mdagent: {harmless(text)}", file=sys.stderr, flush=True)


def decoded(data: bytes, source: str) -> str:
    """A log with a few stray bytes is still worth reading."""
    if b"\0" in data:
        raise UsageError(f"{source} is not UTF-8 text: it has NUL bytes.")
    text = data.decode("utf-8-sig", "replace")
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        tell(f"{source} has bytes that are not UTF-8. The model gets \ufffd in their place.")
    return text
