"""`mdagent run` against real servers. Set MDAGENT_LIVE_MODELS to model ids, with the providers' usual variables."""

import json
import os
import signal
import subprocess

import pytest

from support.user import PROGRAM

LIVE = os.environ.get("MDAGENT_LIVE_MODELS", "").replace(",", " ").split()
LARGEST_FILLED = 16_384  # filling a larger window costs too much
pytestmark = pytest.mark.skipif(not LIVE, reason="MDAGENT_LIVE_MODELS is not set")


@pytest.fixture(params=LIVE)
def run(request, user):
    env = user.env | {name: value for name, value in os.environ.items() if name.endswith(("_API_KEY", "_BASE_URL"))}
    env = {name: value for name, value in env.items() if user.server.url not in value}
    agent = user.agent(model={"ref": request.param, "max_tokens": 64}, tools=["list_dir"])

    def run(prompt, *options, interrupt=False):
        command = [PROGRAM, "run", "--json", "--agent", agent, *options, "-"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        events = {}
        with subprocess.Popen(command, env=env, cwd=user.project, **pipes) as process:
            with process.stdin:
                process.stdin.write(prompt)
            for event in map(json.loads, process.stdout):
                if interrupt and event["kind"] == "text-delta" and "text-delta" not in events:
                    process.send_signal(signal.SIGINT)
                events[event.get("code") or event["kind"]] = event
        return events

    return run


def answered(events):
    return "text-delta" in events and "error" not in events


def test_a_session_goes_on_after_a_cancel(run):
    assert run("Write a very long story.", interrupt=True)["turn-end"]["reason"] == "cancelled"
    assert answered(run("Say hello.", "--continue"))


def test_a_session_outlives_a_huge_prompt_and_a_full_window(run):
    assert answered(run("Say hello."))
    assert run("word " * 1_500_000, "--continue")["error"]["error"]["code"] == "context_overflow"
    events = run("Say goodbye.", "--continue")
    assert answered(events)
    assert "compacted" not in events

    if (window := events["usage_update"]["size"]) > LARGEST_FILLED:
        pytest.skip("the window is too large to fill")
    turns = [run("Say hello.")]  # in a new session, which has not learned the window
    turns += [
        run(text * (window // 12) + "\nSay ok.", "--continue") for text in ("a b c d ", "鷺が", "7f3a", "a b c d ")
    ]
    assert all(map(answered, turns)), turns
    assert "The earlier conversation was summarised." in [turn.get("compacted", {}).get("text") for turn in turns]
    assert turns[-1]["usage_update"]["used"] < turns[-1]["usage_update"]["size"] == window
