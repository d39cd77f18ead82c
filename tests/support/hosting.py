"""What tests of a Python host share."""

import os
from pathlib import Path

import pytest

from mdagent import inprocess_runtime
from support.user import MODEL, PROGRAM


@pytest.fixture
def host(user, monkeypatch):
    """The user, with this process as their program."""
    user.env["PATH"] = f"{Path(PROGRAM).parent}{os.pathsep}{user.env['PATH']}"
    user.become(monkeypatch)
    monkeypatch.chdir(user.root)
    return user


async def turn(session, prompt="go"):
    return [event async for event in session.send(prompt)]


def of(events, kind):
    return [event for event in events if event.kind == kind]


def said(events):
    return "".join(event.text for event in of(events, "text-delta"))


def notices(events):
    return "\n".join(event.text for event in of(events, "notice"))


async def ask(user, *prompts, agent=None, config=None, **options):
    """The events of the last prompt, in a new in-process session."""
    options = {"cwd": user.project, **({} if agent else {"model": MODEL}), **options}
    async with await inprocess_runtime(agent=agent, config=config).start(**options) as session:
        return [await turn(session, prompt) for prompt in prompts or ["go"]][-1]
