"""The file and search tools. Each method's docstring is what the model is told."""

import asyncio
import io
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import Field

from mdagent.adapters.tools import disk, editing, search
from mdagent.adapters.tools.changes import Change, first_unseen, seen_ranges
from mdagent.adapters.tools.documents import Documents
from mdagent.adapters.tools.paths import Guard, Place
from mdagent.adapters.tools.reading import MAX_LINES, list_folder, read_page
from mdagent.adapters.tools.text import count_lines, digest, is_binary, printable
from mdagent.adapters.tools.undo import restorer
from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json, well_formed
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Buffers, Output, Seen, Tool, ToolContext, ToolKind

__all__ = ["restorer", "workspace_tools"]

_Method: TypeAlias = Callable[..., Awaitable[Output]]
_Plan: TypeAlias = Callable[[bytes | None, Sequence[Seen]], tuple[Change, str]]
_Line: TypeAlias = Annotated[int, Field(ge=1)]
_UNKNOWN_BYTE = "\ufffd".encode()


def workspace_tools(
    roots: Sequence[Path],
    *,
    readable: Sequence[Path] = (),
    private: Sequence[Path] = (),
    buffers: Buffers | None = None,
) -> dict[str, Tool]:
    """`roots[0]` is the working directory. `readable` folders cannot be written, nor `private` paths touched."""
    workspace = _Workspace(Guard(roots, readable, private), Documents(buffers))
    kinds: dict[_Method, ToolKind] = {
        workspace.list_dir: "read",
        workspace.read_file: "read",
        workspace.write_file: "edit",
        workspace.edit_file: "edit",
        workspace.search_files: "search",
        workspace.find_files: "search",
    }
    return {method.__name__: _tool(method, kind) for method, kind in kinds.items()}


class _Workspace:
    def __init__(self, guard: Guard, documents: Documents) -> None:
        self._guard, self._documents = guard, documents

    async def list_dir(self, context: ToolContext, path: str = ".") -> Output:
        """List a directory. Paths in every tool are relative to the workspace, or absolute."""
        place = await self._begin_read(context, path)
        if place.real.is_file():
            raise ToolError(f"{place.name} is a file. Use read_file.")
        return Output(await asyncio.to_thread(list_folder, place.real))

    async def read_file(self, context: ToolContext, path: str, offset: _Line = 1, limit: _Line = MAX_LINES) -> Output:
        """Read `limit` lines of a text file from line `offset`, up to 50 KB. Each has `number|` put in front."""
        place = await self._begin_read(context, path)

        def stream() -> Output:
            with disk.open_file(place.real) as file:
                return Output(read_page(file, offset, limit).text)

        if (disk.size_of(place.real) or 0) > disk.MAX_FILE:
            return await asyncio.to_thread(stream)
        version = await self._documents.load(place)
        if (data := version.data) is None:
            raise ToolError(f"{place.name} does not exist. Use find_files to look for it.")

        def show() -> Output:
            page = read_page(io.BytesIO(data), offset, limit)
            seen = Seen(str(place.real), digest(data), offset, offset + page.whole_lines - 1)
            note = "\n[This is the disk's text. The editor has unsaved changes to an older version.]" * version.diverged
            return Output(page.text + note, seen=(seen,) if page.whole_lines else ())

        return await disk.sized(len(data), show)

    async def write_file(self, context: ToolContext, path: str, content: str) -> Output:
        """Create a file and its folders, or replace one that you have read in full. To change part, use edit_file."""
        new = well_formed(content).encode()

        def plan(data: bytes | None, seen: Sequence[Seen]) -> tuple[Change, str]:
            if data:
                _check_replaceable(data, new, seen)
            lines = count_lines(new)
            return editing.rewrite(data, new), f"{lines} line{'s' * (lines != 1)}"

        return await self._change(context, path, plan)

    async def edit_file(
        self, context: ToolContext, path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> Output:
        """Replace text in a file. Copy old_string exactly, without line numbers. It must be unique, or replace_all."""

        def plan(data: bytes | None, _: Sequence[Seen]) -> tuple[Change, str]:
            if data is None:
                raise ToolError(f"{path} does not exist. Use write_file to create it, or find_files to look for it.")
            old, new = well_formed(old_string).encode(), well_formed(new_string).encode()
            return editing.edit(data, old, new, everywhere=replace_all)

        return await self._change(context, path, plan)

    async def search_files(self, context: ToolContext, pattern: str, path: str = ".", glob: str = "") -> Output:
        """Search file contents for a regular expression, giving path:line:text. Skips ignored and secret files.

        Args:
            pattern: Start with (?i) to ignore case.
            glob: Only these files, such as *.py
        """
        return Output(await search.search(self._guard, await self._begin_search(context, path), glob, pattern))

    async def find_files(self, context: ToolContext, glob: str, path: str = ".") -> Output:
        """Find files by name, such as *.py or src/**/*.{ts,tsx}. Skips ignored and secret files."""
        return Output(await search.search(self._guard, await self._begin_search(context, path), glob))

    async def _begin_read(self, context: ToolContext, path: str) -> Place:
        place = self._guard.admit(path)
        await context.begin(*place.needs, paths=[place.absolute])
        self._guard.confirm(path, place)
        return place

    async def _begin_search(self, context: ToolContext, path: str) -> Place:
        if self._guard.admit(path).needs:
            raise ToolError(f"{path} may hold secrets, so it is not searched. read_file and list_dir ask the user.")
        return await self._begin_read(context, path)

    async def _change(self, context: ToolContext, path: str, plan: _Plan) -> Output:
        place = self._guard.admit(path, write=True)
        real = str(place.real)
        seen = context.seen(real)
        if path.endswith("/"):
            raise ToolError(f"{path} names a directory. Name a file, and its folders are made for it.")
        disk.check_writable(place.real)
        version = await self._documents.load(place)

        def prepare() -> tuple[bytes, Output]:
            if is_binary(version.data or b""):
                raise ToolError(f"{place.name} is a binary file. Use a command to change it.")
            change, summary = plan(version.data, seen)
            if len(change.after) > disk.MAX_FILE:
                raise ToolError(f"That would make {place.name} over {disk.MAX_FILE // 10**6} MB. Use a command.")
            known = change.known(real, seen)
            if change.after == version.data:
                return change.after, Output(f"{printable(place.name)} already has that text.", seen=known)
            text = f"{'Created' if change.created else 'Changed'} {printable(place.name)}: {summary}."
            return change.after, Output(text, change.diffs(place.absolute), change.splices(real), known)

        try:
            data, output = await asyncio.to_thread(prepare)
        except ToolError:
            # The error can quote the file, so a secret one is asked about first.
            await context.begin(*(need for need in place.needs if need.kind == "secret"), paths=[place.absolute])
            raise
        await context.begin(*place.needs, paths=[place.absolute], diffs=output.diffs)
        self._guard.confirm(path, place, write=True)
        now = await self._documents.load(place)
        if now.data != version.data:
            raise ToolError(f"{place.name} has just been changed by someone else. Read it, then try again.")
        if output.splices:
            await self._documents.save(place, now, data)
        return output


def _check_replaceable(data: bytes, content: bytes, seen: Sequence[Seen]) -> None:
    ranges = seen_ranges(data, seen)
    if not ranges:
        reason = "The file has changed since you read it" if seen else "The file exists, and you have not read it"
        raise ToolError(f"{reason}. Read it first, or use edit_file.")
    if line := first_unseen(data, ranges):
        raise ToolError(f"You have not seen all of the file. Read on with offset={line}, or use edit_file.")
    if _UNKNOWN_BYTE in content and data.decode(errors="replace").encode() != data:
        raise ToolError("\ufffd stands for bytes that are not UTF-8, which this would destroy. Use edit_file.")


def _tool(method: _Method, kind: ToolKind) -> Tool:
    action = "storage:write" if kind == "edit" else "storage:read"
    tool = function_tool(method, kind=kind, read_only=kind != "edit", actions=(action,))

    async def run(arguments: Json, context: ToolContext) -> Output:
        try:
            return await tool.run(arguments, context)
        except OSError as error:
            path = arguments.get("path", ".")
            raise ToolError(f"{path}: {error.strerror or error}. Check the path with list_dir.") from None

    return replace(tool, run=run)
