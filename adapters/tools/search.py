"""Searching by name and by content, on ripgrep or git. Neither gets to read the workspace's own config."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from mdagent.adapters.tools.child import ChildError, output_of
from mdagent.adapters.tools.globs import Glob, parse_glob
from mdagent.adapters.tools.paths import Guard, Place, is_secret
from mdagent.adapters.tools.text import clipped, printable
from mdagent.ports.errors import ToolError
from mdagent.ports.messages import well_formed

MAX_RESULTS = 200
TIMEOUT = 30
_MAX_WIDTH = 300
_MAX_RECORD = 8192

# Each is a path relative to the folder searched; for a match, then NUL, the line's number, `:` or NUL, and its text.
_Records: TypeAlias = AsyncGenerator[list[bytes], None]


@dataclass(frozen=True, slots=True)
class _Query:
    folder: Path
    file: str  # the only one to search, if any
    glob: Glob
    pattern: str | None  # None to list names
    repository: Path | None
    root: Path


async def search(guard: Guard, place: Place, glob: str, pattern: str | None = None) -> str:
    """The lines that match the pattern; without one, the files' names."""
    query = _query(place, well_formed(glob), pattern and well_formed(pattern))
    prefix = query.folder.relative_to(guard.cwd) if place.root == guard.cwd else query.folder

    @lru_cache(maxsize=1)
    def is_shown(name: bytes) -> bool:
        path = query.folder / os.fsdecode(name)
        is_hidden = is_secret(str(path)) or (guard.is_private(path) and not guard.is_private(place.root))
        return not is_hidden and os.path.isfile(path) and not os.path.islink(path)

    results: list[tuple[str, int, str]] = []
    note, wanted = "", query.glob.regex.fullmatch
    try:
        async with asyncio.timeout(TIMEOUT), aclosing(_records(guard, query)) as batches:
            async for batch in batches:
                for record in batch:
                    name, _, match = record.partition(b"\0")
                    if not (wanted(name) and (match or pattern is None) and is_shown(name)):
                        continue
                    if len(results) == MAX_RESULTS:
                        return _report(results, "[There are more. Narrow the search.]")
                    results.append(_result(prefix / os.fsdecode(name), match))
    except TimeoutError:
        note = f"[Stopped after {TIMEOUT} seconds. Narrow the search.]"
    except ChildError as error:
        raise ToolError(f"The search failed. If the pattern is meant as plain text, escape it.\n{error}") from None
    return _report(results, note) or "Nothing was found. Ignored, secret and binary files are skipped."


def _query(place: Place, glob: str, pattern: str | None) -> _Query:
    if pattern is not None and (re.search("[\0\n]", pattern) or len(pattern) > _MAX_RECORD):
        raise ToolError("A pattern is short, and matches within one line. Search for one of its lines.")
    if not (place.real.is_dir() or place.real.is_file()):
        raise ToolError(f"{place.name} is not a file or a directory. Check the path with list_dir.")
    folder, file = (place.real, "") if place.real.is_dir() else (place.real.parent, place.real.name)
    repository = next((one for one in (folder, *folder.parents) if os.path.exists(one / ".git")), None)
    return _Query(folder, file, parse_glob(glob.removeprefix(f"{folder}/")), pattern, repository, place.root)


def _result(path: Path, match: bytes) -> tuple[str, int, str]:
    name = printable(str(path))
    if not (parts := re.match(rb"(\d+)[:\0](.*?)\r?\Z", match)):
        return name, 0, name
    text = parts[2].decode("utf-8-sig", "replace")
    return name, int(parts[1]), f"{name}:{int(parts[1])}:{text[:_MAX_WIDTH]}{'…' * (len(text) > _MAX_WIDTH)}"


def _report(results: list[tuple[str, int, str]], note: str) -> str:
    return "\n".join(filter(None, [clipped("\n".join(line for _, _, line in sorted(results))), note]))


def _records(guard: Guard, query: _Query) -> _Records:
    for name, engine in (("rg", _ripgrep), ("git", _git)):
        for folder in filter(os.path.isabs, os.get_exec_path()):
            program = shutil.which(name, path=folder)
            # These run outside the sandbox, so one that a command could have planted will not do.
            if program and not guard.is_writable(Path(folder)) and not guard.is_writable(Path(program)):
                return engine(program, query)
    raise ToolError("Searching needs ripgrep or git, installed outside the workspace. Use list_dir or a command.")


def _ripgrep(program: str, query: _Query) -> _Records:
    command = [program, "--no-config", "--hidden", "--null", "--no-messages", "--glob=!.git"]
    # A `--glob` that includes files would override .gitignore. A file type, which is quicker but only for names, does
    # not, and nor does an ignore file.
    outlines, rules = query.glob.outlines, b""
    if not all(re.fullmatch(r"\*\*/(?!\*\*)[^/]+", outline) for outline in outlines):
        rules = "\n".join(["**", "!**/", *(f"!/{outline}" for outline in outlines)]).encode()
        command.append("--ignore-file=/dev/stdin")
    elif "**/*" not in outlines:
        command += [*(f"--type-add=wanted:{outline.removeprefix('**/')}" for outline in outlines), "--type=wanted"]
    if query.repository is None:
        command.append("--no-require-git")  # inside a repository, this would bring in the rules of folders above it
    if query.pattern is None:
        command.append("--files")
    else:
        command += ["--line-number", "--with-filename", "--crlf", f"--max-columns={4 * _MAX_WIDTH}"]
        command += ["--max-columns-preview", f"--regexp={query.pattern}"]
    return _run([*command, f"./{query.file}"], query.folder, {}, query, rules)


async def _git(program: str, query: _Query) -> _Records:
    """Git is given an empty repository of ours, so the workspace's config, hooks and index play no part."""
    git = [program, "--no-pager", "-c", "core.fsmonitor=false", "-c", "grep.column=false"]
    with tempfile.TemporaryDirectory() as empty:
        top = query.repository or query.root
        for name in ("objects", "refs", "info"):
            Path(empty, name).mkdir()
        Path(empty, "HEAD").write_text("ref: refs/heads/main\n")
        Path(empty, "info/exclude").symlink_to(top / ".git/info/exclude")
        env = {"GIT_DIR": empty, "GIT_WORK_TREE": str(top)}
        if query.folder != top:
            check = [*git, "check-ignore", "--no-index", "--", "."]
            if [batch async for batch in _run(check, query.folder, env, query)]:
                env["GIT_WORK_TREE"] = str(query.folder)  # a folder that is asked for by name is searched
        scope = ["--exclude-standard", "--", *(f":(glob){outline}" for outline in query.glob.outlines)]
        if query.file:
            scope = ["--", f":(literal){query.file}"]
        if query.pattern is None:
            command = [*git, "ls-files", "--others", "-z", *scope, *([] if query.file else ["*/"])]
        else:
            pattern = "(*ANYCRLF)" * ("$" in query.pattern) + query.pattern
            command = [*git, "grep", "--no-index", "--no-textconv", "--no-color", "-znIP", "-e", pattern, *scope]
        nested: list[bytes] = []
        async with aclosing(_run(command, query.folder, env, query)) as batches:
            async for batch in batches:
                nested += [name for name in batch if name[-1:] == b"/"] if query.pattern is None else []
                yield batch
    # `ls-files` names a repository within this one, but does not enter it.
    for inner in nested:
        folder = query.folder / os.fsdecode(inner)
        async with aclosing(
            _git(program, replace(query, folder=folder, repository=folder, glob=parse_glob("")))
        ) as more:
            async for batch in more:
                yield [inner + name for name in batch if name[-1:] != b"/"]


async def _run(command: Sequence[str], cwd: Path, env: dict[str, str], query: _Query, stdin: bytes = b"") -> _Records:
    # The home folder is where the user's own ignore rules are.
    env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ} | env
    separator, rest = b"\0" if query.pattern is None else b"\n", b""
    try:
        async with aclosing(output_of(command, cwd, {**env, "LC_ALL": "C.UTF-8"}, stdin)) as chunks:
            async for chunk in chunks:
                *records, rest = (rest[:_MAX_RECORD] + chunk).split(separator)
                yield [record.removeprefix(b"./") for record in records]
    except ChildError as error:
        # 1 means no match, and a silent 2 that some file could not be read.
        if error.code != 1 and (error.code != 2 or str(error)):
            raise
