"""What every benchmark stands on: a scratch home, and a model on loopback that answers at once.

The model is the tests' strict server, in a process of its own. A prompt names a plan, which says what to answer.
"""

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

PROGRAM = str(Path(sys.executable).with_name("mdagent"))
MODEL = "openai/bench"
Call = tuple[str, dict[str, Any]]


class Stage:
    def __init__(self, root: Path, provider_env: dict[str, str]) -> None:
        self.root, self._numbers = root, itertools.count()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(root), "LANG": "C.UTF-8", **provider_env}

    def folder(self) -> Path:
        path = self.root / "projects" / str(next(self._numbers))
        subprocess.run(["git", "init", "-q", path], check=True)
        return path

    def file(self, content: object) -> str:
        path = self.root / f"{next(self._numbers)}.json"
        path.write_text(json.dumps(content))
        return str(path)

    def prompt(self, calls: Sequence[Call] = (), deltas: int = 1, pause: float = 0) -> str:
        """The model will make the calls, one a step, and then say "w " in so many deltas."""
        return f"plan={self.file({'calls': calls, 'deltas': deltas, 'pause': pause})} "


@contextmanager
def staged() -> Iterator[Stage]:
    with (
        tempfile.TemporaryDirectory(prefix=".mdagent-bench-", dir=Path.home()) as root,
        subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as model,
    ):
        assert model.stdout
        stage = Stage(Path(root), json.loads(model.stdout.readline()))
        before = dict(os.environ)
        os.environ.clear()  # what runs in this process must find no real key, URL or store
        os.environ.update(stage.env)
        try:
            yield stage
        finally:
            os.environ.clear()
            os.environ.update(before)


async def milliseconds(work: Callable[[], Awaitable[object]], times: int = 1) -> float:
    taken = []
    for _ in range(times):
        started = time.perf_counter()
        await work()
        taken.append((time.perf_counter() - started) * 1000)
    return median(taken)


def megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) / 1024


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        return f"{value:,.{0 if value >= 100 else 1}f}" if isinstance(value, float) else str(value)

    lines = [head, ["---"] * len(head), *([cell(value) for value in row] for row in rows)]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def _serve() -> None:
    from support.model_server import ModelServer, Say, Seen

    def respond(request: Seen) -> Say:
        server.requests.clear()
        done = 0
        for kind, text in reversed(request.items):
            done += kind == "result"
            if kind == "user" and (named := re.findall(r"plan=(\S+)", text)):
                plan = json.loads(Path(named[-1]).read_text())
                time.sleep(plan["pause"])
                return Say(calls=[plan["calls"][done]]) if done < len(plan["calls"]) else Say(["w "] * plan["deltas"])
        return Say("A summary.")

    with ModelServer() as server:
        server.respond = respond
        print(json.dumps(server.env), flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve()
