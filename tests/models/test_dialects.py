"""What is particular to one wire or one provider."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdagent.adapters.models.sse import DONE, EventParser
from mdagent.ports.errors import FeatureRefusedError, TransientError
from mdagent.ports.messages import Text, ToolCall
from mdagent.ports.model import TextDelta
from support.model_server import Say, chunk
from support.wires import answered, ask, chunks, user

CALL = ToolCall("", "lookup", {})
ADAPTIVE = {"type": "adaptive", "display": "summarized"}
MARK = {"type": "ephemeral"}


@pytest.mark.parametrize(
    ("model_id", "effort", "without", "expected"),
    [
        ("claude-opus-4-8", "high", "", {"thinking": ADAPTIVE, "output_config": {"effort": "high"}}),
        ("claude-opus-4-8", "off", "", {"thinking": {"type": "disabled"}}),
        ("claude-opus-5-5", "off", "effort_off", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("claude-sonnet-5", None, "", {"thinking": ADAPTIVE}),
        ("claude-haiku-4-5-20251001", "low", "", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("claude-new", "low", "adaptive_thinking", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("claude-haiku-4-5", "low", "budget_thinking", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("openai/gpt-5", "off", "", {"reasoning_effort": "none"}),
        ("openai/gpt-5", "xhigh", "effort_xhigh", {"reasoning_effort": "high"}),
        ("openai-responses/gpt-5", "low", "", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openrouter/z-ai/glm-5.2", "medium", "", {"reasoning": {"effort": "medium"}}),
        ("deepseek/deepseek-v4-pro", "off", "", {"thinking": {"type": "disabled"}}),
        ("mistral/mistral-small-latest", "medium", "", {"reasoning_effort": "high"}),
    ],
)
async def test_effort_is_spelled_for_each_provider(server, model, effort, without, expected):
    await ask(model, effort=effort, without=frozenset([without]))
    fields = ("thinking", "output_config", "reasoning", "reasoning_effort")
    assert {name: value for name, value in server.last.body.items() if name in fields} == expected


@pytest.mark.parametrize(
    ("model_id", "cap", "without", "expected"),
    [
        ("openai/gpt-5", 99, "", {"max_completion_tokens": 99}),
        ("openai/qwen3", 99, "", {"max_tokens": 99}),
        ("openai/qwen3", 99, "max_tokens_name", {"max_completion_tokens": 99}),
        ("openai/qwen3", None, "", {}),
        ("openai-responses/gpt-5", 1, "", {"max_output_tokens": 16}),
        ("openrouter/z-ai/glm-5.2", None, "", {"max_tokens": 16384}),
        ("openrouter/z-ai/glm-5.2", None, "max_tokens", {}),
    ],
)
async def test_the_output_cap_has_each_providers_name(server, model, cap, without, expected):
    await ask(model, max_tokens=cap, without=frozenset([without]))
    assert {name: value for name, value in server.last.body.items() if name.startswith("max_")} == expected


async def test_a_budget_waits_for_a_turn_that_opens_with_thinking(server, models):
    model, history = models.resolve("claude-haiku-4-5"), [user("hi"), *answered([CALL])]
    await ask(model, *history, effort="high")
    assert "thinking" not in server.last.body
    await ask(model, *history, *answered([Text("Done.")]), user("more"), effort="high", max_tokens=3000)
    assert server.last.body["thinking"] == {"type": "enabled", "budget_tokens": 1500}


async def test_a_cap_too_small_to_think_in_refuses_the_effort(models):
    with pytest.raises(FeatureRefusedError) as raised:
        await ask(models.resolve("claude-haiku-4-5"), effort="low", max_tokens=500)
    assert raised.value.feature == "effort"


async def test_anthropic_blocks_go_back_in_order_and_unchanged(server, models):
    model = models.resolve("claude-opus-4-8")
    await ask(model)
    blocks = [
        {"type": "thinking", "thinking": "", "signature": server.last.seal("")},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "thinking", "thinking": " a\n", "signature": server.last.seal(" a\n")},
        {"type": "text", "text": "So."},
        {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {"key": "k"}},
    ]
    events = [{"type": "content_block_start", "index": at, "content_block": one} for at, one in enumerate(blocks)]
    server.script = [Say(events=[*events, {"type": "message_stop"}])]
    await ask(model, user("hi"), *answered((await ask(model)).parts))
    assert server.last.body["messages"][1]["content"] == blocks


async def test_thinking_under_another_prefix_is_a_refusal_of_reasoning(server, models):
    model, server.script = models.resolve("claude-opus-4-8"), [Say("A.", thinking="Hm.")]
    reply = answered((await ask(model)).parts)
    with pytest.raises(FeatureRefusedError) as raised:
        await ask(model, user("edited"), *reply, user("next"), effort="high")
    assert raised.value.feature == "reasoning"


async def test_claude_gets_cache_marks_directly_and_through_openrouter(server, models):
    history = [user("hi"), *answered([CALL], 0), *answered([CALL], 1)]
    await ask(models.resolve("claude-opus-4-8"), *history)
    body = server.last.body
    assert body["system"][0]["cache_control"] == MARK
    assert [at for at, one in enumerate(body["messages"]) if "cache_control" in one["content"][-1]] == [2, 4]
    await ask(models.resolve("openrouter/anthropic/claude-opus-4.8"), *history)
    assert [server.last.body["messages"][at]["content"][-1]["cache_control"] for at in (0, -1)] == [MARK, MARK]


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "mistral", "openrouter", "google", "ollama"])
async def test_the_cache_key_goes_where_it_is_known(server, models, provider):
    await ask(models.resolve(f"{provider}/m"), cache_key="thread")
    assert server.last.body.get("prompt_cache_key") == (None if provider in ("google", "ollama") else "thread")


async def test_responses_items_keep_their_ids_only_beside_their_reasoning(server, models):
    model = models.resolve("openai-responses/gpt-5")
    await ask(model)
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": server.last.seal("")}
    said = {"type": "message", "id": "msg_1", "phase": "commentary", "content": [{"text": "So."}]}
    called = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "lookup", "arguments": ""}
    done = {"type": "response.completed", "response": {"output": [{**thought, "status": "completed"}, said, called]}}
    server.script = [Say(events=[done])]
    delta, reply = await chunks(model)
    assert delta == TextDelta("So.")
    await ask(model, user("hi"), *answered(reply.parts))
    body = server.last.body
    assert (body["store"], body["include"], body["tools"][0]["strict"]) == (
        False,
        ["reasoning.encrypted_content"],
        False,
    )
    assert body["input"][1] == thought
    assert (body["input"][2]["id"], body["input"][3]) == ("msg_1", {**called, "arguments": "{}"})
    await ask(model, user("hi"), *answered(reply.parts[1:]))
    assert [item.get("id") for item in server.last.body["input"]] == [None] * 4
    assert server.last.body["input"][1]["phase"] == "commentary"


async def test_reasoning_with_no_encrypted_content_is_shown_but_not_kept(server, models):
    item = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]}
    server.script = [Say(events=[{"type": "response.completed", "response": {"output": [item]}}])]
    [part] = (await ask(models.resolve("openai-responses/gpt-5"))).parts
    assert (part.text, part.native) == ("Hm.", None)


def fragment(index=None, id=None, name=None, arguments="", **more):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **more}])


A, B = '{"k": 1}', '{"k": 2}'


@pytest.mark.parametrize(
    "fragments",
    [
        [(None, "a", "f", A), (None, "b", "f", B)],
        [(0, "a", "f", A), (0, "b", "f", B[:3]), (0, None, None, B[3:])],
        [(0, "a", "f", A[:3]), (1, None, None, A[3:]), (2, "b", "f", B)],
        [(0, "a", "f", A), (1, "a", "f", B[:3]), (1, "a", None, B[3:])],
        [(0, "a", "f", ""), (1, "b", "f", ""), (0, None, None, A), (1, None, None, B)],
        [(0, "a", "f", A[:3]), (0, "a", "f", A[3:]), (0, "a", "f", ""), (1, "b", "f", B)],
        [(None, None, "f", A), (None, None, "f", B)],
        [(0, "null", "f", json.loads(A)), (0, "null", "f", json.loads(B))],
    ],
    ids=["no-index", "same-index", "drift", "same-id", "interleaved", "repeated-name", "nothing", "objects"],
)
async def test_call_fragments_are_sorted_out(server, models, fragments):
    server.script = [Say(events=[*(fragment(*one) for one in fragments), chunk("stop")])]
    assert (await ask(models.resolve("vllm/m"))).parts == (ToolCall("", "f", {"k": 1}), ToolCall("", "f", {"k": 2}))


async def test_reasoning_details_are_joined_by_entry_and_keep_their_call_id(server, models):
    pieces = [
        {"type": "reasoning.text", "index": 0, "text": "a"},
        {"type": "reasoning.text", "index": 0, "text": "b", "signature": ""},
        {"type": "reasoning.text", "index": 0, "signature": "s"},
        {"type": "reasoning.text", "index": 1, "text": "c"},
        {"type": "reasoning.encrypted", "index": 0, "data": "x", "id": "tool_7"},
        {"type": "reasoning.encrypted", "index": 0, "data": "y"},
    ]
    events = [*(chunk(reasoning_details=[piece]) for piece in pieces), fragment(0, "tool_7", "lookup"), chunk("stop")]
    model, server.script = models.resolve("openrouter/google/gemini-3-pro"), [Say(events=events)]
    thought, called = (await ask(model)).parts
    assert (thought.text, thought.native["details"]) == ("abc", [{**pieces[2], "text": "ab"}, *pieces[3:]])
    await ask(model, user("hi"), *answered([called], 0), *answered([called], 1))
    ids = [one["tool_call_id"] for one in server.last.body["messages"] if one["role"] == "tool"]
    assert ids == ["tool_7", "call10000"]


async def test_gemini_calls_carry_their_signature_or_the_stand_in(server, models):
    signed = {"google": {"thought_signature": "abc"}}
    model = models.resolve("google/gemini-3-pro")
    server.script = [Say(events=[fragment(0, "a", "lookup", extra_content=signed), chunk("stop")])]
    await ask(model, user("hi"), *answered((await ask(model)).parts, 0), *answered([CALL], 1))
    calls = [one["tool_calls"][0] for one in server.last.body["messages"] if one["role"] == "assistant"]
    found = [one["extra_content"]["google"]["thought_signature"] for one in calls]
    assert found == ["abc", "skip_thought_signature_validator"]


async def test_deepseek_gets_reasoning_on_a_call_that_had_none(server, models):
    await ask(models.resolve("deepseek/deepseek-v4-pro"), user("hi"), *answered([CALL]))
    assert server.last.body["messages"][2]["reasoning_content"] == ""


async def test_another_model_that_demands_reasoning_gets_it_after_one_refusal(server, models):
    model, history = models.resolve("vllm/kimi"), [user("hi"), *answered([CALL])]
    server.script = [Say(status=400, error="thinking is enabled but reasoning_content is missing in a tool call")]
    with pytest.raises(FeatureRefusedError) as raised:
        await ask(model, *history)
    await ask(model, *history, without=frozenset([raised.value.feature]))
    assert [seen.body["messages"][2].get("reasoning_content") for seen in server.requests] == [None, ""]


async def test_mistrals_role_order_holds_through_openrouter(server, models):
    await ask(models.resolve("openrouter/mistralai/devstral"), user("hi"), *answered([CALL]), user("stop"))
    assert [one["role"] for one in server.last.body["messages"][-3:]] == ["tool", "assistant", "user"]


async def test_a_deprecated_mistral_model_still_streams(server, models):
    server.script = [Say("Here.", headers={"x-model-deprecation-timestamp": "2030-01-01"})]
    assert (await ask(models.resolve("mistral/old"))).parts == (Text("Here."),)


async def test_openrouters_own_cost_is_kept(server, models):
    server.script = [Say(events=[chunk("content_filter"), {"choices": [], "usage": {"cost": 0.25}}])]
    done = await ask(models.resolve("openrouter/a/b"))
    assert (done.stop, done.usage.cost) == ("refusal", 0.25)


async def test_an_error_finish_is_not_a_reply(server, models):
    server.script = [Say(events=[chunk(content="Half"), chunk("error"), b"data: [DONE]\n\n"])]
    with pytest.raises(TransientError):
        await ask(models.resolve("openrouter/a/b"))


@pytest.mark.parametrize(("last", "then"), [(b"data: [DONE]\n\n", "hang"), (b'data: {"usa', "drop")])
async def test_a_finished_reply_survives_a_bad_ending(server, models, last, then):
    server.script = [Say(events=[chunk("stop", content="Whole."), last], then=then)]
    assert (await ask(models.resolve("vllm/m"))).parts == (Text("Whole."),)


@given(st.sets(st.integers(0, 80)), st.sampled_from([b"\n", b"\r\n"]))
def test_events_do_not_depend_on_where_the_bytes_were_split(cuts, newline):
    stream = ': hi\n\nevent: x\ndata: {"a":\ndata: "é\u2028"}\n\ndata:\n\ndata:{"b":1}\n\ndata: [DONE]\n\n'
    data, parser, edges = stream.encode().replace(b"\n", newline), EventParser(), [0, *sorted(cuts), None]
    events = [event for start, end in pairwise(edges) for event in parser.feed(data[start:end])]
    assert events == [{"a": "é\u2028"}, {"b": 1}, DONE]
