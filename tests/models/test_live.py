"""Against real servers. Set MDAGENT_LIVE_MODELS to model ids, with the providers' usual variables. It costs money."""

import asyncio
import os

import pytest

from mdagent.adapters.models.catalog import PriceCatalog
from mdagent.adapters.models.registry import Models
from mdagent.ports.errors import ContextOverflowError
from mdagent.ports.messages import Text, ToolCall
from mdagent.ports.model import Request, TextDelta
from support.wires import answered, ask, user

LIVE = os.environ.get("MDAGENT_LIVE_MODELS", "").replace(",", " ").split()
pytestmark = pytest.mark.skipif(not LIVE, reason="MDAGENT_LIVE_MODELS is not set")


@pytest.fixture(params=LIVE)
async def model(request):
    models = Models(os.environ)
    yield models.resolve(request.param)
    await models.close()


def prompt(text, cap):
    return Request("You are helpful.", [user(text)], max_tokens=cap, cache_key="live-test")


async def test_the_deltas_add_up_to_the_reply(model):
    *deltas, done = [chunk async for chunk in model.stream(prompt("Describe the sea in two sentences.", 2000))]
    text = "".join(delta.text for delta in deltas if isinstance(delta, TextDelta))
    assert text.strip()
    assert text == "".join(part.text for part in done.parts if isinstance(part, Text))
    assert min(done.usage.input, done.usage.output) > 0


async def test_a_conversation_with_a_call_is_accepted(model):
    history = [user("Look up 'sky'."), *answered([Text("Looking."), ToolCall("", "lookup", {"key": "sky"})])]
    history += answered((await ask(model, *history, max_tokens=2000)).parts, 1)
    assert (await ask(model, *history, user("Thanks. Say goodbye."), max_tokens=2000)).parts


async def test_a_cancelled_reply_ends_and_the_model_goes_on(model):
    begun = asyncio.Event()

    async def listen():
        async for _ in model.stream(prompt("Write a very long story.", 4000)):
            begun.set()

    listening = asyncio.create_task(listen())
    await asyncio.wait_for(begun.wait(), 120)
    listening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await listening
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (await ask(model, max_tokens=16)).usage.output > 0


async def test_an_overflow_is_recognised(model):
    window = await PriceCatalog(None, {}).window(model.id) or 300_000
    with pytest.raises(ContextOverflowError) as raised:
        await anext(model.stream(prompt("word " * (window * 5 // 4), 100)))
    assert raised.value.window is None or raised.value.window < window * 5 // 4
