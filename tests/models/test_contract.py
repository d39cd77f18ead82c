"""What every wire promises."""

import asyncio
import gc
import socket
from dataclasses import replace
from functools import partial

import pytest

from mdagent.adapters.models.registry import WIRES, Models
from mdagent.ports.errors import ContextOverflowError, FeatureRefusedError, ModelError, RejectedKeyError, TransientError
from mdagent.ports.messages import AssistantMessage, Image, Reasoning, Text, ToolCall, ToolMessage, UserMessage
from mdagent.ports.model import Completion, Request, TextDelta, ThoughtDelta, Usage
from support.model_server import KEY, MODELS, OUTPUT_TOKENS, Say, call
from support.wires import answered, ask, chunks, request, user


async def test_a_reply_streams_and_then_comes_whole(server, model):
    calls = [("lookup", {"key": "é"}), ("lookup", {"key": "b"})]
    server.script = [Say(["Hel", "lo"], calls, thinking="Let me see.", cached=5)]
    *deltas, done = await chunks(model)
    assert "".join(d.text for d in deltas if isinstance(d, ThoughtDelta)) == "Let me see."
    assert "".join(d.text for d in deltas if isinstance(d, TextDelta)) == "Hello"
    assert [replace(part, native=None) for part in done.parts] == [
        Reasoning("Let me see."),
        Text("Hello"),
        *(ToolCall("", *one) for one in calls),
    ]
    assert (done.stop, done.usage) == ("end", Usage(len(server.last.raw) // 4, OUTPUT_TOKENS, 5))
    assert (server.last.system, server.last.tools, server.last.user) == ("Be brief.", ["lookup"], ["hi"])
    assert server.last.headers["authorization"] == f"Bearer {KEY}"


async def test_waiting_deltas_are_joined(server, model):
    server.script = [Say(["w "] * 500)]
    *deltas, _ = await chunks(model)
    assert "".join(delta.text for delta in deltas) == "w " * 500
    assert len(deltas) < 50


async def test_reasoning_goes_back_as_it_came(server, model):
    server.script = [Say("One.", [("lookup", {})], thinking="First."), Say(calls=[("lookup", {})], thinking="Second.")]
    history = [user("hi")]
    for step in range(2):
        history += answered((await ask(model, *history)).parts, step)
    await ask(model, *history, user("and then?"))
    assert server.last.thoughts == ["First.", "Second."]
    assert len(server.last.results) == 2


@pytest.mark.parametrize("maker", MODELS)
async def test_another_wires_reasoning_is_left_out(server, models, model, maker):
    server.script = [Say("One.", [("lookup", {})], thinking="Hm.")]
    parts = (await ask(models.resolve(maker))).parts
    foreign = [replace(part, native=part.native and {**part.native, "wire": "other"}) for part in parts]
    await ask(model, user("hi"), *answered(foreign))
    assert (server.last.thoughts, server.last.assistant) == ([], ["One."])


async def test_an_empty_result_and_a_prompt_after_it_are_accepted(server, model):
    reply = AssistantMessage((ToolCall("abcdefghi", "lookup", {}),))
    await ask(model, user("hi"), reply, ToolMessage("abcdefghi", "lookup", "", is_error=True), user("go on"))
    assert (server.last.results, server.last.items[-1]) == (["(no output)"], ("user", "go on"))


async def test_nothing_is_sent_unasked(server, model):
    await anext(stream := model.stream(Request("", [user("hi")])))
    await stream.aclose()
    unasked = {"tools", "system", "instructions", "temperature", "top_p", "thinking", "reasoning", "reasoning_effort"}
    assert not server.last.body.keys() & unasked


async def test_settings_and_images_are_sent(server, model):
    await ask(model, UserMessage((Text("see"), Image("image/png", "aGk="))), temperature=0, top_p=0.5, max_tokens=321)
    body = server.last.body
    assert (body["temperature"], body["top_p"]) == (0, 0.5)
    assert [value for name, value in body.items() if name.startswith("max_")] == [321]
    assert server.last.items == [("user", "see"), ("image", "")]


@pytest.mark.parametrize(
    ("arguments", "truncated", "problem"),
    [
        ("", False, ""),
        ("", True, "smaller parts"),
        ('{"key": "ab', True, "smaller parts"),
        ("{oops", False, "not valid JSON"),
        ("[1]", False, "must be a JSON object"),
        ("[" * 5000, False, "not valid JSON"),
    ],
    ids=["empty", "cut-after-name", "cut", "not-json", "list", "deep"],
)
async def test_broken_arguments_are_never_completed(server, model, arguments, truncated, problem):
    server.script = [Say(calls=[("lookup", arguments)], truncated=truncated)]
    done = await ask(model)
    assert (done.parts[0].arguments, done.stop) == ({}, "max_tokens" if truncated else "end")
    assert problem in done.parts[0].problem if problem else not done.parts[0].problem


async def test_lone_surrogates_cross_in_neither_direction(server, model):
    server.script = [Say(["a\ud83d", "\ude00b\udc00"], [("lookup", r'{"key": "\ud800"}')], pause=0.002)]
    *deltas, done = await chunks(model, user("x\udc80"))
    assert server.last.user == ["x\ufffd"]
    assert "".join(delta.text for delta in deltas) == done.parts[0].text == "a😀b\ufffd"
    assert done.parts[1].arguments == {"key": "\ufffd"}


@pytest.mark.parametrize(
    "fault",
    [
        Say(status=500),
        Say(status=529),
        Say("Half", error="Overloaded"),
        Say("Half", then="drop"),
        Say("Half", then="close"),
        Say(events=[b"data: {not json\n\n"]),
        Say(events=[b"data: [1]\n\n"]),
    ],
    ids=["500", "529", "in-stream", "dropped", "closed", "garbled", "not-an-object"],
)
async def test_a_passing_fault_is_transient_and_not_retried(server, model, fault):
    server.script = [fault]
    with pytest.raises(TransientError):
        await ask(model)
    assert len(server.requests) == 1
    assert (await ask(model)).parts[0].text == "ok"


async def test_throttling_says_how_long_to_wait(server, model):
    server.script = [Say(status=429, error="Too many tokens: the context length is fine", retry_after=7)]
    with pytest.raises(TransientError) as raised:
        await ask(model)
    assert raised.value.retry_after == 7


async def test_a_rejected_key_is_named_but_not_shown(server, model):
    server.script = [Say(status=401, error=f"{KEY} was revoked")]
    with pytest.raises(RejectedKeyError, match=r"\[key\] was revoked.*_API_KEY"):
        await ask(model)


async def test_an_overflow_gives_the_window(server, model):
    server.window = 500
    with pytest.raises(ContextOverflowError) as raised:
        await ask(model, user("word " * 1000))
    assert raised.value.window == 500
    assert 1250 < raised.value.tokens < 1400


async def test_only_a_feature_in_use_can_be_refused(server, model):
    server.respond = lambda seen: Say(status=400, error="`temperature` is deprecated for this model.")
    with pytest.raises(FeatureRefusedError) as refused:
        await ask(model, temperature=0.2)
    with pytest.raises(ModelError) as other:
        await ask(model)
    assert (refused.value.feature, type(other.value)) == ("temperature", ModelError)


async def test_a_redirect_is_not_followed(server, model):
    server.script = [Say(status=307, headers={"location": f"{server.url}/elsewhere/v1/chat/completions"})]
    with pytest.raises(ModelError, match="redirect"):
        await ask(model)
    assert (len(server.requests), server.refusals) == (1, [])


async def test_a_web_page_is_not_taken_for_a_cut_stream(server, model):
    server.script = [Say(events=[b"<html>"], headers={"content-type": "text/html"})]
    with pytest.raises(ModelError, match="Check its base URL"):
        await ask(model)


async def test_a_closed_port_is_named(env, model_id):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        env |= {name: f"http://{address}" for name in env if name.endswith("_URL")}
        with pytest.raises(TransientError, match=f"{address} cannot be reached"):
            await ask(Models(env).resolve(model_id))


@pytest.mark.parametrize("wire", WIRES)
async def test_keep_alives_do_not_hide_a_stall(server, wire):
    server.script = [Say(events=[b": wait\n\n", {"type": "ping"}] * 5000, pause=0.01)]
    build = partial(WIRES[wire], "slow", base_url=f"{server.url}/slow/v1", stall_seconds=0.1)
    with pytest.raises(TransientError, match=r"nothing for 0\.1 seconds"):
        await ask(Models({}, providers={"slow": build}).resolve("slow/m"))


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_leaving_a_stream_hangs_up_and_leaves_no_task(server, model, how):
    server.script = [Say("First", then="hang")]
    stream = model.stream(request())
    assert await anext(stream) == TextDelta("First")
    if how == "cancel":
        waiting = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
    else:
        await stream.aclose()
    assert server.hung_up.wait(5)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_cancel_at_any_moment_leaves_no_open_reply(server, model):
    await ask(model)
    server.respond = lambda seen: Say("First", then="hang")
    for pause in range(30):
        asking = asyncio.create_task(ask(model))
        await asyncio.sleep(pause / 10_000)
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled()
    await anext(stream := model.stream(request()))  # takes the idle connection, if every cancel came too soon to
    await stream.aclose()
    async with asyncio.timeout(5):
        while server.open:
            await asyncio.sleep(0.001)


async def test_one_connection_serves_many_requests(server, model):
    server.script = [Say("a"), Say(status=500), call("lookup")]
    for _ in range(4):
        await asyncio.gather(ask(model), return_exceptions=True)
    assert (len(server.requests), server.connections) == (4, 1)


async def test_requests_side_by_side_stay_apart(server, model):
    server.respond = lambda seen: Say(seen.user[0])
    replies = await asyncio.gather(*(ask(model, user(f"n{n}")) for n in range(20)))
    assert [reply.parts[0].text for reply in replies] == [f"n{n}" for n in range(20)]


@pytest.mark.filterwarnings("error")
def test_a_model_outlives_its_event_loop(env, model_id, caplog):
    model = Models(env).resolve(model_id)
    assert [type(asyncio.run(ask(model))) for _ in range(3)] == [Completion] * 3
    del model
    gc.collect()
    assert not caplog.records


async def test_nothing_in_the_process_environment_reaches_a_provider(server, env, model_id, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY", "AUTH_TOKEN", "PROFILE", "BASE_URL"):
        for vendor in ("OPENAI", "ANTHROPIC", "MISTRAL"):
            monkeypatch.setenv(f"{vendor}_{name}", "ambient")
            monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
    await ask(Models(env).resolve(model_id))
    assert "ambient" not in str(server.last.headers)
    assert server.last.headers["authorization"] == f"Bearer {KEY}"
