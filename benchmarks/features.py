"""Each feature through each interface and on each wire, at the usual size and at ten times that."""

import random
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from interfaces import INTERFACES, Opener
from stage import MODEL, Call, Stage, milliseconds, table

STEPS = 10
WIRES = ["openai/bench", "openai-responses/bench", "anthropic/bench", "openrouter/bench", "mistral/bench"]
_random = random.Random()  # unseeded: each run has inputs that nothing was tuned to


class Job(NamedTuple):
    calls: Sequence[Call] = ()
    deltas: int = 1
    words: int = 0  # in the prompt


def source(lines: int) -> str:
    return "".join(f"v{_random.getrandbits(32):x} = f({_random.random():.5f})\n" for _ in range(lines))


def _files(folder: Path, count: int, lines: int) -> list[str]:
    names = [f"pkg{number % 20}/m{number}.py" for number in range(count)]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"{source(lines)}mark = {name!r}\n")
    return names


def _reads(folder: Path, scale: int) -> Job:
    return Job([("read_file", {"path": name}) for name in _files(folder, STEPS, 100 * scale)])


def _edits(folder: Path, scale: int) -> Job:
    change = {"old_string": "mark =", "new_string": "label ="}
    return Job([("edit_file", {"path": name, **change}) for name in _files(folder, STEPS, 1000 * scale)])


def _writes(folder: Path, scale: int) -> Job:
    return Job([("write_file", {"path": f"n{step}.py", "content": source(100 * scale)}) for step in range(STEPS)])


def _searches(folder: Path, scale: int) -> Job:
    return Job([("search_files", {"pattern": f"mark = .{name}"}) for name in _files(folder, 200 * scale, 50)[:STEPS]])


def _commands(folder: Path, scale: int) -> Job:
    return Job([("run_command", {"command": f"seq {step} {step + 300 * scale}"}) for step in range(STEPS)])


FEATURES: dict[str, Callable[[Path, int], Job]] = {
    "A turn, with a prompt of 500 words": lambda _, scale: Job(words=500 * scale),
    "Relaying 1,000 deltas": lambda _, scale: Job(deltas=1000 * scale),
    "10 reads of 100 lines": _reads,
    "10 edits in 1,000 lines": _edits,
    "10 writes of 100 lines": _writes,
    "10 searches in 200 files": _searches,
    "10 commands that print 300 lines": _commands,
}


async def _time(stage: Stage, open_session: Opener, model: str, feature: str, scale: int, laps: int) -> str:
    async def lap() -> float:
        job = FEATURES[feature](folder := stage.folder(), scale)
        turn, prompt = await open_session(folder, model), stage.prompt(job.calls, job.deltas) + "word " * job.words
        await turn(stage.prompt())  # a session's first turn loads what its later ones reuse

        async def checked() -> None:
            assert await turn(prompt) == "w " * job.deltas

        return await milliseconds(checked)

    taken = median([await lap() for _ in range(laps)])
    return f"{taken:,.{0 if taken >= 10 else 1}f}"


async def _columns(stage: Stage, open_session: Opener, model: str, features: list[str], laps: int) -> list[str]:
    print(".", end="", file=sys.stderr, flush=True)
    return [
        " / ".join([await _time(stage, open_session, model, feature, scale, laps) for scale in (1, 10)])
        for feature in features
    ]


async def features(stage: Stage) -> None:
    columns = []
    for name, interface in INTERFACES.items():
        async with interface(stage) as open_session:
            columns.append(await _columns(stage, open_session, MODEL, list(FEATURES), 1 if "run" in name else 5))
    table("Features, in ms: usual size / ten times that", ["", *INTERFACES], list(zip(FEATURES, *columns, strict=True)))


async def wires(stage: Stage) -> None:
    chosen, rows = list(FEATURES)[:3], []
    for name, interface in list(INTERFACES.items())[:3]:
        async with interface(stage) as open_session:
            rows += [
                [name, wire.split("/")[0], *await _columns(stage, open_session, wire, chosen, 7)] for wire in WIRES
            ]
    table("Wires, in ms: usual size / ten times that", ["Interface", "Wire", *chosen], rows)
