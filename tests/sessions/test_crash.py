"""`kill -9` of the real process at seeded, random points. MDAGENT_KILLS says how many times."""

import asyncio
import json
import os
import random
import subprocess
import time
from itertools import count, islice

import pytest

from mdagent.adapters.store.sqlite import SqliteStore
from mdagent.ports.log import Prompt, Reply, Result, Started
from mdagent.ports.messages import ToolCall
from support.model_server import MODELS, Say
from support.user import PROGRAM

KILLS = int(os.environ.get("MDAGENT_KILLS", "5"))
PER_SESSION = 25


def busy_model():
    """Works until it is told to stop. Each command leaves a number of its own in the ledger."""
    numbers = count()

    def respond(seen):
        if seen.items[-1][0] == "user" and seen.user[-1].endswith("Stop."):
            return Say("Stopped.")
        number = next(numbers)
        calls = [
            ("run_command", {"command": f"echo {number} >> ledger"}),
            ("write_file", {"path": f"out/{number}", "content": "whole\n" * 100}),
            ("list_dir", {"path": f"absent{number}"}),
        ]
        return Say(["Step ", str(number)], calls, thinking="Next.")

    return respond


def kill_a_turn(user, session, prompt, dice):
    """Gives the events that the user had been shown."""
    command = [PROGRAM, "run", "--json", "--model", dice.choice(MODELS), "--resume", session, prompt]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=user.env, cwd=user.project, **pipes) as process:
        lines = list(islice(process.stdout, dice.randrange(16)))
        time.sleep(dice.uniform(0, 0.02 if lines else 1))  # with no event yet: while it starts and opens the store
        process.kill()
        lines += process.stdout
        assert process.wait() == -9, process.stderr.read()
    return [json.loads(line) for line in lines if line.endswith(b"\n")]


async def stored(user, session):
    store = SqliteStore(path=str(user.state / "memory.db"))
    try:
        async with store.claim(session):  # the dead process's claim is over
            return await store.read(session)
    finally:
        await store.close()


def finish(user, *options):
    done = user.mdagent("run", "--json", "--model", MODELS[1], *options, "Stop.")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])["sessionId"]


def check_effects(user, log):
    """Whatever was done to the workspace was announced in the log first, and was done once."""
    started = {entry.call_id for entry in log if isinstance(entry, Started)}
    done = {entry.call_id for entry in log if isinstance(entry, Result) and not entry.is_error}
    calls = [part for entry in log if isinstance(entry, Reply) for part in entry.parts if isinstance(part, ToolCall)]
    commands = {call.arguments["command"].split()[1]: call.id for call in calls if call.name == "run_command"}
    writes = {call.arguments["path"]: call.id for call in calls if call.name == "write_file"}
    ledger = (user.project / "ledger").read_text().split()
    files = [f"out/{path.name}" for path in user.project.glob("out/[0-9]*")]
    effects = [commands[number] for number in ledger] + [writes[path] for path in files]
    assert len(effects) == len(set(effects))
    assert done <= set(effects) <= started
    assert all((user.project / path).read_text() == "whole\n" * 100 for path in files)


@pytest.mark.parametrize("first", range(0, KILLS, PER_SESSION))
def test_a_killed_process_loses_no_step_and_repeats_none(user, first):
    dice, server = random.Random(first), user.server
    server.respond = busy_model()
    user.write("ledger", "")
    session, before = finish(user), []
    for kill in range(first, min(KILLS, first + PER_SESSION)):
        server.requests.clear()
        events = kill_a_turn(user, session, f"Work {kill}.", dice)
        log = asyncio.run(stored(user, session))
        assert log[: len(before)] == before

        results = {entry.call_id: entry.output.text for entry in log if isinstance(entry, Result)}
        shown = {event["toolCallId"]: event["result"] for event in events if event["kind"] == "tool-result"}
        assert shown.items() <= results.items()
        prompts = [entry.parts[0].text for entry in log if isinstance(entry, Prompt)]
        assert not events or prompts[-1] == f"Work {kill}."
        check_effects(user, log)
        before = log

    finish(user, "--resume", session)
    assert all(prompt in server.last.text for prompt in prompts)
    assert set(results.values()) <= set(server.last.results)
    check_effects(user, asyncio.run(stored(user, session)))
