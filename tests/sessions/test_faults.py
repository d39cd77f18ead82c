"""Retries, fallbacks, and what is learned from a refusal."""

import asyncio
from types import SimpleNamespace

import pytest

from mdagent.domain import model_call
from mdagent.ports.events import Notice
from mdagent.ports.messages import Text
from support.model_server import Say, call, chunk
from support.rig import image, read

CLAUDE = "anthropic/claude-opus-4-8"


@pytest.fixture
def waits(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(model_call, "FIRST_WAIT", 0.5)
    monkeypatch.setattr(model_call, "asyncio", SimpleNamespace(sleep=sleep))
    return waits


def refusal(words, status=400):
    return Say(status=status, error=words)


def sent(seen, *images):
    return [one.data.encode() in seen.raw for one in images]


async def test_failed_attempts_are_retried_and_leave_no_trace(rig, server, model):
    await rig.open(model)
    cut = {"text": "Void", "calls": [("change", {"name": "a"})]}
    server.script = [Say(status=529), Say(**cut, error="Overloaded"), Say(**cut, then="drop"), Say(**cut, then="close")]
    events = await rig.say("Work.")
    assert (events.reason, events.codes, rig.changes) == ("completed", ["retry"] * 4, [])
    assert len({seen.raw for seen in server.requests}) == 1
    await rig.say("Again.")
    assert server.last.assistant == ["ok"]


async def test_waits_double_with_jitter_until_the_attempts_run_out(rig, server, waits):
    await rig.open(limits={"attempts": 9})
    server.respond = lambda seen: refusal("Try later.", 503)
    assert str((await rig.say("Hi.")).error) == "openai answered 503: Try later."
    for wait, most in zip(waits, [0.5, 1, 2, 4, 8, 16, 30, 30], strict=True):
        assert most / 2 <= wait < most


async def test_retry_after_is_honoured_up_to_five_minutes(rig, server, waits):
    server.script = [Say(status=429, retry_after=42), Say(status=429, retry_after=301, error="Tomorrow.")]
    assert "Tomorrow." in str((await rig.say("Hi.")).error)
    assert waits == [42]


async def test_a_wait_can_be_cancelled(rig, server):
    server.script = [Say(status=429, retry_after=200)]
    turn, loop = rig.send("Hi."), asyncio.get_running_loop()
    rig.observers.append(lambda _, event: isinstance(event, Notice) and loop.call_soon(turn.cancel))
    assert ((await read(turn)).reason, len(server.requests)) == ("cancelled", 1)


@pytest.mark.parametrize(
    "fault", [refusal("Revoked.", 401), refusal("Pay up.", 402), refusal("insufficient_quota", 429), refusal("Odd.")]
)
async def test_a_lasting_fault_is_not_retried_and_the_prompt_is_kept(rig, server, fault):
    server.script = [fault]
    assert fault.error in str((await rig.say("Remember me.")).error)
    assert len(server.requests) == 1
    await rig.say("Again.")
    assert server.last.user == ["Remember me.\n\nAgain."]


async def test_fallbacks_are_tried_in_order_announced_and_kept_for_one_turn(rig, server):
    await rig.open(CLAUDE, limits={"attempts": 2}, fallbacks=["openai/second", "mistral/third"])
    down = Say(status=529)
    server.script = [Say(calls=[("look", {})], thinking="Hm."), down, down, refusal("Revoked.", 401), call("look")]
    events = await rig.say("Work.")
    await rig.say("Again.")
    wires = ["anthropic"] * 3 + ["openai", "mistral", "mistral", "anthropic"]
    assert [seen.wire for seen in server.requests] == wires
    assert events.notices("fallback") == [
        f"Using {one} for the rest of this turn." for one in ("openai/second", "mistral/third")
    ]


async def test_a_refused_setting_is_dropped_once_and_only_for_that_model(rig, server):
    tuning = {"temperature": 0.2, "top_p": 0.9}
    await rig.open(tuning=tuning)
    server.script = [refusal("Unsupported value: 'temperature'.")]
    assert (await rig.say("Hi.")).notices("setting_dropped") == [
        "Asking openai/house again, without `temperature`. openai answered 400: Unsupported value: 'temperature'."
    ]
    await rig.open(tuning=tuning)
    assert (await rig.say("Again.")).codes == []
    assert ("temperature" in server.last.body, server.last.body["top_p"]) == (False, 0.9)
    await rig.choose("openai/other")
    await rig.say("And you?")
    assert server.last.body["temperature"] == 0.2


@pytest.mark.parametrize(
    ("effort", "words", "change", "field", "value"),
    [
        ("off", "'none' is unsupported", "with effort `low` in place of `off`", "reasoning_effort", "low"),
        ("xhigh", "'xhigh' is unsupported", "with effort `high` in place of `xhigh`", "reasoning_effort", "high"),
        (None, "Use 'max_completion_tokens'", "with the output cap under its other name", "max_completion_tokens", 99),
    ],
)
async def test_a_notice_says_what_takes_a_refused_options_place(rig, server, effort, words, change, field, value):
    await rig.open(tuning={"max_tokens": 99})
    await rig.choose(effort=effort)
    server.script = [refusal(words)]
    (notice,) = (await rig.say("Hi.")).notices("setting_dropped")
    assert notice.startswith(f"Asking openai/house again, {change}. ")
    assert server.last.body[field] == value


async def test_text_before_a_refusal_in_the_stream_is_declared_void(rig, server):
    await rig.open(tuning={"top_p": 0.9})
    server.script = [Say(events=[chunk(content="Void"), {"error": {"code": 400, "message": "top_p is unsupported"}}])]
    assert (await rig.say("Hi.")).codes == ["retry", "setting_dropped"]


async def test_refused_reasoning_is_dropped_and_later_reasoning_is_not(rig, server):
    await rig.open(CLAUDE)
    stale = refusal("Invalid `signature` in `thinking` block")
    server.script = [Say("One.", thinking="Old."), stale, Say("Two.", thinking="New.")]
    for prompt in "123":
        assert (await rig.say(prompt)).reason == "completed"
    assert server.last.thoughts == ["New."]


async def test_a_cap_is_lowered_for_each_cause_and_lifted_once_it_cuts_a_reply(rig, server):
    await rig.open("openrouter/house")
    poor = refusal("You requested up to 8192 tokens, but can only afford 100.", 402)
    server.script = [refusal("max_tokens must be at most 8192"), poor, Say("Cu", truncated=True)]
    await rig.say("Hi.")
    await rig.say("I have paid.")
    assert [seen.body["max_tokens"] for seen in server.requests] == [16_384, 8192, 90, 16_384]


async def test_an_image_over_claudes_limit_is_never_uploaded_and_the_others_stay(rig, server):
    await rig.open(CLAUDE)
    images = old, huge, new = image(10), image(4 * 2**20), image(20, b"b")
    await rig.say(old)
    (notice,) = (await rig.say(huge, new)).notices("setting_dropped")
    assert "without 1 image. An image takes 5.3 MB" in notice
    assert (len(server.requests), sent(server.last, *images)) == (2, [True, False, True])
    await rig.choose("openai/house")
    await rig.say("And you?")
    assert sent(server.last, *images) == [True] * 3


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        (refusal("The image exceeds 1 MB."), [False, True, True, True]),
        (refusal("Request Entity Too Large", 413), [False, True, True, True]),
        (refusal("At least one of the image dimensions exceed max allowed size"), [True, True, False, True]),
        (refusal("Could not process image"), [True, True, False, False]),
        (refusal("Total number of images exceeds the maximum allowed of 3."), [False, False, True, True]),
    ],
)
async def test_only_the_images_that_could_be_at_fault_are_left_out(rig, server, fault, kept):
    images = image(600_000, b"a"), image(10, b"b"), image(30, b"c"), image(10, b"d")
    await rig.say(*images[:2])
    server.script = [fault]
    assert (await rig.say(*images[2:])).codes == ["setting_dropped"]
    assert (await rig.say("And now?")).codes == []
    assert sent(server.last, *images) == kept


async def test_a_model_that_takes_no_images_gets_notes_in_their_place(rig, server):
    await rig.say(Text("See."), image(10))
    await rig.choose("openrouter/blind")
    blind = refusal("No endpoints found that support image input", 404)
    server.respond = lambda seen: blind if seen.of("image") else Say("ok")
    assert (await rig.say(image(20))).reason == "completed"
    assert server.last.text.count("An image was left out") == 2
    assert (await rig.say("Words only.")).codes == []
