"""The run_command tool, and the commands that hooks run."""

import asyncio
import json
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Literal

from mdagent.ports.errors import ToolError
from mdagent.ports.messages import Json
from mdagent.ports.model import ToolSpec
from mdagent.ports.shell import Command, Shell
from mdagent.ports.signature import function_tool
from mdagent.ports.tools import Confinement, Need, Output, Tool, ToolContext

_HEAD, _TAIL, _LIVE = 16_000, 32_000, 4_000  # bytes; the rest of 50 KB is for the notes
_LOG = 20_000_000
_LONGEST_COMMAND, _LONGEST_WAIT = 120_000, 86_400  # Linux passes no longer argument
_FIRST_UPDATE, _LATER_UPDATES = 0.03, 0.2
_NEEDS: dict[Confinement, Literal["command", "bare-command", "unconfined"]] = {
    "sandbox": "command",
    "waived": "bare-command",
    "missing": "unconfined",
}
_ACTIONS = ("sandbox:execute",)
_HINT = "If the sandbox is the cause, run it again with network=true or unsandboxed=true, which asks the user."
_READ_ONLY_HINT = "In this mode the sandbox lets commands write only in $TMPDIR; the user can change the mode."


def command_tool(shell: Shell) -> Tool:
    return function_tool(_Commands(shell).run_command, kind="execute", actions=_ACTIONS)


class _Commands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    async def run_command(
        self,
        context: ToolContext,
        command: str,
        timeout_seconds: float = 120,
        network: bool = False,
        unsandboxed: bool = False,
    ) -> Output:
        """Run a bash command in the workspace, with no stdin. Each call is a new shell, and its background processes \
end with it. The sandbox has no network and writes only to the workspace and $TMPDIR.

        Args:
            network: Ask the user for network access.
            unsandboxed: Ask the user to run it outside the sandbox.
        """
        _check(command, timeout_seconds)
        asked = Command(command, timeout_seconds, network=network, unsandboxed=unsandboxed)
        return Output((await _run(self._shell, context, asked))[0])


def command_action(shell: Shell, command: str) -> Tool:
    """A hook: the command gets the event as JSON on stdin, and fails unless it exits with 0."""

    async def run(event: Json, context: ToolContext) -> Output:
        text, code = await _run(shell, context, Command(command, _LONGEST_WAIT, json.dumps(event).encode() + b"\n"))
        if code:
            raise ToolError(without_hint(text))
        return Output(text)

    return Tool(ToolSpec("action", "", {}), run, "execute", begins=True, actions=_ACTIONS)


def without_hint(result: str) -> str:
    """Without the advice that only the model can follow."""
    return result.removesuffix(_HINT).removesuffix(_READ_ONLY_HINT).strip()


async def _run(shell: Shell, context: ToolContext, asked: Command) -> tuple[str, int]:
    """What to tell the model, and the exit code."""
    protection = await shell.protection()
    allowed = protection.network and not context.offline
    needs = [Need(_NEEDS[protection.confinement], asked.text)]
    needs += [Need("network", asked.text)] * (asked.network and not allowed)
    needs += [Need("unsandboxed", asked.text)] * asked.unsandboxed
    await context.begin(*needs)
    command = replace(asked, read_only=context.read_only, network=asked.network or allowed)
    capture = _Capture(shell.temp, context)
    try:
        ended = await shell.run(command, capture.add)
    except asyncio.CancelledError:
        context.progress(capture.text())
        raise
    except ToolError as error:
        raise ToolError(_lines(capture.text(), str(error))) from error
    finally:
        capture.close()
    confined = protection.confinement != "waived" and not command.unsandboxed
    hint = (_READ_ONLY_HINT if command.read_only else _HINT) if confined and ended.code != 0 else ""
    if ended.code is None:
        stopped = f"Timed out after {command.timeout:g} s and was stopped. Raise timeout_seconds if it needs longer."
        raise ToolError(_lines(capture.text(), stopped, *ended.notes, hint))
    status = f"Exit code {ended.code}." if ended.code else ""
    return _lines(capture.text(), status, *ended.notes, hint) or "Exit code 0, with no output.", ended.code


def _check(command: str, timeout: float) -> None:
    if not command.strip() or "\0" in command:
        raise ToolError("The command is empty or has a NUL character. Give a line of bash.")
    if len(command.encode(errors="replace")) > _LONGEST_COMMAND:
        raise ToolError(f"The command is over {_LONGEST_COMMAND:,} bytes. Write it to a file, and run that.")
    if not 0 < timeout <= _LONGEST_WAIT:
        raise ToolError(f"timeout_seconds must be over 0, and at most {_LONGEST_WAIT}.")


class _Capture:
    """The two ends of the output, shown as it comes. Once there is more than they hold, it also goes to a log."""

    def __init__(self, folder: Path, context: ToolContext) -> None:
        self._folder, self._context = folder, context
        self._kept = bytearray()
        self._total = 0
        self._log: BinaryIO | None = None
        self._log_path = ""
        self._update: asyncio.TimerHandle | None = None
        self._delay = _FIRST_UPDATE

    def add(self, chunk: bytes) -> None:
        before, self._total = self._total, self._total + len(chunk)
        self._kept += chunk
        if self._total > _HEAD + _TAIL:
            try:
                if before <= _HEAD + _TAIL:
                    descriptor, self._log_path = tempfile.mkstemp(".log", "output-", self._folder)
                    self._log = os.fdopen(descriptor, "wb", buffering=0)
                    self._log.write(self._kept[:before])
                if self._log and before < _LOG:
                    self._log.write(chunk[: _LOG - before])
            except OSError:  # a full disk costs the log, and not the result
                self._log_path = ""
            del self._kept[_HEAD:-_TAIL]
        if not self._update:
            self._update = asyncio.get_running_loop().call_later(self._delay, self._show)

    def text(self) -> str:
        whole = _decode(self._kept)
        if self._total == len(self._kept) and len(whole) <= _HEAD + _TAIL:
            return whole.decode()
        # Cut after decoding, since each byte that is not text becomes three.
        head, tail = _start(whole, _HEAD), _end(whole, _TAIL)
        part = f"The first {_LOG // 1_000_000} MB are" if self._total > _LOG else "All of it is"
        log = f" {part} in {self._log_path}" if self._log_path else ""
        return _lines(head, f"[The middle of {self._total:,} bytes of output is left out.{log}]", tail)

    def close(self) -> None:
        if self._update:
            self._update.cancel()
        if self._log:
            with suppress(OSError):
                self._log.close()

    def _show(self) -> None:
        self._update, self._delay = None, _LATER_UPDATES
        self._context.progress(_end(_decode(self._kept), _LIVE))


def _decode(data: bytearray) -> bytes:
    return data.replace(b"\0", b"\xff").decode(errors="replace").encode()


def _start(text: bytes, size: int) -> str:
    end = text.rfind(b"\n", size // 2, size) + 1
    return text[: end or size].decode(errors="ignore") + "…" * (not end)


def _end(text: bytes, size: int) -> str:
    if len(text) <= size:
        return text.decode()
    start = text.find(b"\n", -size, -size // 2) + 1
    return "…" * (not start) + text[start or -size :].decode(errors="ignore")


def _lines(*parts: str) -> str:
    return "\n".join(part.removesuffix("\n") for part in parts if part)
