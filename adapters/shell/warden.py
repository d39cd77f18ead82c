"""A small process that waits out a long command, and puts things back if we are killed before we can."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from mdagent.adapters.shell.guard import Watch
from mdagent.adapters.shell.history import History, restore
from mdagent.adapters.shell.paths import inside

_LONG = 0.05  # seconds; a quicker command pays nothing
_WAIT = 'read _; sleep 1; exec "$@"'  # stdin ends when we do; the supervisor then needs a moment
_THEN = f"from {__name__} import main; main()"


@contextmanager
def warded(watches: Sequence[Watch], histories: Sequence[History], writable: Sequence[str]) -> Iterator[None]:
    started: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        # It runs unconfined, so it must load nothing that the command could have written.
        code = (sys.executable, sys.prefix, __file__, *sys.path[1:])
        if any(inside(os.path.realpath(path), writable) for path in code):
            return
        job = json.dumps([writable, [one.folder for one in watches], [(one.git, one.spare) for one in histories]])
        words = ["/bin/sh", "-c", _WAIT, "mdagent-warden", sys.executable, "-I", "-c", _THEN, job]
        quiet, env = subprocess.DEVNULL, {"PATH": os.defpath}
        with suppress(OSError):
            started.append(
                subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, cwd="/", env=env, start_new_session=True
                )
            )

    timer = asyncio.get_running_loop().call_later(_LONG, start) if watches else None
    try:
        yield
    finally:
        if timer:
            timer.cancel()
        for process in started:
            with process:
                process.kill()


def main() -> None:
    writable, watched, kept = json.loads(sys.argv[1])
    for folder in watched:
        Watch(folder, writable).settle()
    for git, spare in kept:
        if not os.path.exists(f"{git}/objects"):
            restore(git, spare)
