"""Bounded views of a file and of a folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mdagent.adapters.tools.text import MAX_RESULT, clipped, is_binary, numbered, printable
from mdagent.ports.errors import ToolError

MAX_LINES = 2000
MAX_ENTRIES = 1000
_CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class Page:
    text: str
    whole_lines: int = 0


def read_page(file: BinaryIO, offset: int, limit: int) -> Page:
    if is_binary(file.read(8192)):
        return Page(f"A binary file of {file.seek(0, os.SEEK_END):,} bytes. Use a command to look into it.")
    file.seek(0)
    _skip_lines(file, offset - 1)
    lines: list[str] = []
    room = MAX_RESULT
    while line := file.readline(MAX_RESULT + 1):
        number = offset + len(lines)
        text = numbered(number, line)
        room -= max(len(text.encode()) + 1, len(line))
        if room < 0 and not lines:
            start = text.encode()[:MAX_RESULT].decode(errors="ignore")
            advice = f"Use a command for the rest of it, or offset={number + 1} for the next line."
            return Page(f"{start}…\n[Line {number} is cut at {MAX_RESULT:,} bytes. {advice}]")
        if room < 0 or len(lines) == min(limit, MAX_LINES):
            return Page("\n".join([*lines, f"[There is more. Go on with offset={number}.]"]), len(lines))
        lines.append(text)
    if not lines and offset > 1:
        raise ToolError(f"The file ends before line {offset}. Use a lower offset.")
    return Page("\n".join(lines) or "The file is empty.", len(lines))


def list_folder(folder: Path) -> str:
    with os.scandir(folder) as entries:
        names = sorted(entry.name + "/" * _is_folder(entry) for entry in entries)
    text = clipped("\n".join(map(printable, names[:MAX_ENTRIES]))) or "The directory is empty."
    more = len(names) - MAX_ENTRIES
    return f"{text}\n[And {more:,} more. Use find_files with a glob.]" if more > 0 else text


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _skip_lines(file: BinaryIO, count: int) -> None:
    while count and (chunk := file.read(_CHUNK)):
        newlines = chunk.count(b"\n")
        if newlines >= count:
            file.seek(-len(chunk.split(b"\n", count)[-1]), os.SEEK_CUR)
            return
        count -= newlines
