import asyncio
import json
import re
import tracemalloc
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from mdagent.adapters.tools.command import command_tool
from mdagent.ports.errors import ToolError


@dataclass
class Context:
    read_only: bool = False
    offline: bool = False
    refuses: bool = False
    needs: list = field(default_factory=list)
    shown: list = field(default_factory=list)

    async def begin(self, *needs):
        self.needs += [need.kind for need in needs]
        if self.refuses:
            raise ToolError("Refused.")

    def progress(self, text):
        self.shown.append(text)


async def call(machine, command, context=None, **arguments):
    tool = command_tool(machine.shell or machine.open())
    return (await tool.run({"command": command, **arguments}, context or Context())).text


async def test_the_description_is_small(plain):
    spec = command_tool(plain.open()).spec
    assert len(json.dumps([spec.name, spec.description, spec.parameters])) < 750


async def test_only_a_confined_failure_says_how_to_ask_for_more(machine):
    assert await call(machine, "echo one") == "one"
    assert await call(machine, "true") == "Exit code 0, with no output."
    assert await call(machine, "printf one; exit 3", unsandboxed=True) == "one\nExit code 3."
    assert re.fullmatch("one\nExit code 3.\n.*unsandboxed=true.*", await call(machine, "printf one; exit 3"))


@pytest.mark.parametrize(
    ("configured", "offline", "asked", "needs", "online"),
    [
        (False, False, False, ["command"], False),
        (False, False, True, ["command", "network"], True),
        (True, False, True, ["command"], True),
        (True, False, False, ["command"], True),
        (True, True, False, ["command"], False),
        (True, True, True, ["command", "network"], True),
    ],
)
async def test_the_network_is_asked_for_unless_config_gives_it(
    machine, mocker, configured, offline, asked, needs, online
):
    run, context = mocker.spy(machine.open(network=configured), "run"), Context(offline=offline)
    await call(machine, "true", context, network=asked)
    assert (context.needs, run.call_args.args[0].network) == (needs, online)


async def test_needs_follow_the_confinement_and_a_refusal_runs_nothing(plain):
    context = Context(refuses=True)
    for use, root in (("none", plain.ws), ("auto", plain.home)):
        plain.open(root, use)
        with pytest.raises(ToolError, match="Refused"):
            await call(plain, "touch ran", context, unsandboxed=True)
        assert not (root / "ran").exists()
    assert context.needs == ["bare-command", "unsandboxed", "unconfined", "unsandboxed"]


async def test_a_flood_keeps_whole_lines_at_both_ends_and_a_log(plain):
    text = await call(plain, "seq 100000 200000; exit 9")
    head, notice, tail = re.fullmatch(r"(.*)\n(\[.*\])\n(.*)\nExit code 9.", text, re.DOTALL).groups()
    lines = [str(number) for number in range(100_000, 200_001)]
    assert lines[: len(head.split())] == head.split()
    assert lines[-len(tail.split()) :] == tail.split()
    assert 45_000 < len(text) < 50_000
    assert Path(notice.split()[-1][:-1]).read_text().split() == lines


async def test_memory_and_the_log_are_bounded(plain):
    await call(plain, "true")
    tracemalloc.start()
    try:
        await call(plain, "head -c 100000000 /dev/zero")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert [log.stat().st_size for log in plain.shell.temp.iterdir()] == [20_000_000]


@pytest.mark.parametrize("size", [20_000, 100_000])
async def test_bytes_that_are_not_text_stay_within_the_limit(plain, size):
    text = await call(plain, f"head -c {size} /dev/zero | tr '\\0' '\\377'; echo END")
    assert len(text.encode()) < 50_000
    assert text.endswith("END")


async def test_a_timeout_is_an_error_with_the_output_so_far(plain):
    with pytest.raises(ToolError, match=r"partial\nTimed out after 0\.5 s"):
        await call(plain, "echo partial; sleep 60", timeout_seconds=0.5)


async def test_output_is_shown_live_and_once_more_on_cancel(plain):
    context = Context()
    task = asyncio.create_task(call(plain, "trap 'echo bye' TERM; seq 5000; sleep 60 & wait", context))
    await plain.until(lambda: context.shown and context.shown[-1].endswith("5000\n"))
    assert len(context.shown[-1]) <= 4000
    task.cancel()
    await asyncio.wait([task])
    assert context.shown[-1].split() == [*map(str, range(1, 5001)), "bye"]


@pytest.mark.parametrize(
    ("command", "seconds"),
    [(" ", 1), ("a\0b", 1), ("x" * 200_000, 1), ("true", 0), ("true", float("nan"))],
    ids=range(5),
)
async def test_bad_arguments_are_refused_before_anyone_is_asked(plain, command, seconds):
    context = Context()
    with pytest.raises(ToolError):
        await call(plain, command, context, timeout_seconds=seconds)
    assert context.needs == []
