"""Bytes as the model is shown them."""

import hashlib
from codecs import BOM_UTF8

MAX_RESULT = 50_000  # bytes of one result


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8000]


def plain(data: bytes) -> bytes:
    """Without a BOM, and with LF for CRLF."""
    return data.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def shown(data: bytes) -> str:
    return plain(data).decode(errors="replace")


def count_lines(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


def numbered(number: int, line: bytes) -> str:
    # A tab after the number would be taken for indentation.
    return f"{number}|" + shown(line).removesuffix("\n")


def printable(name: str) -> str:
    """A file name on one line, whatever bytes it holds."""
    return name.encode(errors="replace").decode().replace("\n", "\\n")


def clipped(text: str, limit: int = MAX_RESULT) -> str:
    """Every tool marks a cut within a line with `…`, which is where half of a secret is looked for."""
    data = text.encode(errors="replace")
    note = f"…\n[Cut after {limit:,} of {len(data):,} bytes.]" if len(data) > limit else ""
    return data[:limit].decode(errors="ignore") + note
