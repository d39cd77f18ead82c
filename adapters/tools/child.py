"""A helper program that does not outlast its use."""

import asyncio
import os
import signal
import tempfile
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path


class ChildError(Exception):
    def __init__(self, code: int, complaint: str) -> None:
        super().__init__(complaint)
        self.code = code


async def output_of(
    command: Sequence[str], cwd: Path, env: Mapping[str, str], stdin: bytes = b""
) -> AsyncGenerator[bytes, None]:
    """Its output as it comes. Closing the generator kills it. Raises ChildError if it ends in failure."""
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as errors:
        source.write(stdin)
        source.seek(0)
        process = await asyncio.create_subprocess_exec(
            *command, cwd=cwd, env=env, stdin=source, stdout=asyncio.subprocess.PIPE, stderr=errors
        )
        assert process.stdout
        try:
            while chunk := await process.stdout.read(1 << 18):
                yield chunk
            code = await process.wait()
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)  # `process.kill` could reap it behind the loop's back
            await process.communicate()
        if code:
            errors.seek(0)
            raise ChildError(code, errors.read(2000).decode(errors="replace").strip())
