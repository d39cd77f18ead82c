"""A conversation on the real domain, model adapters and store, with a few harmless tools."""

import asyncio
import base64
from contextlib import asynccontextmanager
from dataclasses import replace

from mdagent.adapters.models.catalog import PriceCatalog
from mdagent.adapters.models.registry import Models
from mdagent.adapters.store.memory import InMemoryStore
from mdagent.domain import commands
from mdagent.domain.conversation import Conversation
from mdagent.domain.journal import Journal
from mdagent.domain.manifest.define import define_agent
from mdagent.domain.run import Definition, Host, Limits
from mdagent.domain.transcript import Transcript
from mdagent.ports import events
from mdagent.ports.errors import StoreError
from mdagent.ports.log import Setup
from mdagent.ports.messages import Image
from mdagent.ports.model import TextDelta
from mdagent.ports.signature import function_tool
from support.model_server import Say

MODEL = "openai/house"  # no catalog knows its window or its price


def image(size, fill=b"a"):
    return Image("image/png", base64.b64encode(b"\x89PNG\r\n\x1a\n" + fill * size).decode())


def asks_for_summary(seen):
    return seen.items[-1][0] == "user" and seen.user[-1].endswith("Call no tool.")


def summarising(*script, summary="The gist."):
    """A `respond` that plays the script, and writes a summary whenever one is asked for."""
    replies, gist = iter(script), Say(summary) if isinstance(summary, str) else summary
    return lambda seen: gist if asks_for_summary(seen) else next(replies, Say("ok"))


class Events(list):
    """Those of one turn."""

    def of(self, kind):
        return [event for event in self if isinstance(event, kind)]

    def notices(self, code):
        return [notice.text for notice in self.of(events.Notice) if notice.code == code]

    reason = property(lambda self: self[-1].reason)
    codes = property(lambda self: [notice.code for notice in self.of(events.Notice)])
    error = property(lambda self: self.of(events.Failed)[0].error)
    text = property(lambda self: "".join(delta.text for delta in self.of(TextDelta)))
    usage = property(lambda self: self.of(events.UsageUpdated)[-1])


async def read(turn):
    """Also checks that every start has one end."""
    seen = Events([event async for event in turn])
    assert seen.of(events.TurnEnded) == seen[-1:]
    assert len(seen.of(events.ModelStarted)) == len(seen.of(events.ModelEnded))
    started, ended = (sorted(one.call.id for one in seen.of(kind)) for kind in (events.ToolStarted, events.ToolEnded))
    assert started == ended == sorted(set(ended))
    assert all(one.error.code != "internal_error" for one in seen.of(events.Failed)), seen.error.__cause__
    return seen


class FragileStore:
    """Takes `writes_left` more writes and then fails. Everything takes a few rounds of the event loop."""

    def __init__(self, store):
        self.store, self.writes_left = store, float("inf")

    @asynccontextmanager
    async def claim(self, session_id):
        await asyncio.sleep(0)
        async with self.store.claim(session_id) as self.writer:
            try:
                yield self
            finally:
                await asyncio.sleep(0)

    async def append(self, *arguments):
        await asyncio.sleep(0)
        self.writes_left -= 1
        if self.writes_left < 0:
            raise StoreError("The disk is full.")
        await self.writer.append(*arguments)
        await asyncio.sleep(0)

    async def read(self, *arguments):
        await asyncio.sleep(0)
        return await self.store.read(*arguments)


class Rig:
    def __init__(self, server, store=None):
        self.server, self.models = server, Models(server.env)
        self.store = FragileStore(store or InMemoryStore())
        self.windows, self.observers, self.changes = {}, [], []
        self.catalog = PriceCatalog(None, self.windows)
        self.conversation = None

        async def look(text: str = "seen", times: int = 1):
            await asyncio.sleep(0)
            return text * times

        async def change(name: str):
            await asyncio.sleep(0)
            self.changes.append(name)
            await asyncio.sleep(0)
            return f"changed {name}"

        self.tools = {"look": function_tool(look, read_only=True), "change": function_tool(change)}

    async def open(self, model=MODEL, *, body="Be brief.", tuning=(), limits=(), fallbacks=(), hooks=(), **fields):
        """As a new process would: from what the store holds."""
        await self._leave()
        model = self.models.resolve(model) if isinstance(model, str) else model
        handle = define_agent(id="aide", description="Assists.", model={"ref": model.id, **dict(tuning)}, **fields)
        agent = Definition(handle, body, model, self.tools, dict(hooks), "", False, False)
        others = [self.models.resolve(one) for one in fallbacks]
        host = Host(Limits(**dict(limits)), self.catalog, others, observers=self.observers)
        journal = Journal("session", "aide", self.store, Transcript(await self.log()))
        self.conversation = Conversation(agent, host, journal, Setup(model=model.id))

    async def choose(self, model=None, **settings):
        setup = replace(self.conversation.setup, **settings, **({"model": model} if model else {}))
        await self.conversation.configure(setup, model and self.models.resolve(model))

    def send(self, *prompt):
        return commands.submit(self.conversation, prompt[0] if isinstance(prompt[0], str) else prompt)

    async def say(self, *prompt):
        return await read(self.send(*prompt))

    async def log(self, kind=object):
        return [entry for entry in await self.store.read("session") if isinstance(entry, kind)]

    async def close(self):
        await self._leave()
        await self.models.close()
        await self.store.store.close()

    async def _leave(self):
        if self.conversation:
            await self.conversation.close()
