"""Each provider's wording, and the typed error that it must become."""

import pytest

from mdagent.ports.errors import (
    ContextOverflowError,
    FeatureRefusedError,
    ModelError,
    OutputCapError,
    RejectedKeyError,
    TransientError,
)
from mdagent.ports.messages import Image, Text, UserMessage
from support.model_server import Say
from support.wires import answered, ask, user

CLAUDE, CHAT, RESPONSES, MISTRAL, ROUTER = (
    "claude-opus-4-8",
    "openai/m",
    "openai-responses/m",
    "mistral/m",
    "openrouter/a/b",
)
USE_ADAPTIVE = 'is not supported for this model. Use "thinking.type.adaptive" and "output_config.effort".'
LONGEST = "maximum context length is 20000 tokens. However, you requested about"


async def failure(server, model, say, *messages, **settings):
    server.script = [say]
    with pytest.raises(ModelError) as raised:
        await ask(model, *messages, **settings)
    return raised.value


@pytest.mark.parametrize(
    ("model_id", "effort", "said", "feature"),
    [
        (
            CLAUDE,
            "high",
            "`temperature` may only be set to 1 when thinking is enabled or in adaptive mode.",
            "temperature",
        ),
        (CLAUDE, "high", "adaptive thinking is not supported on this model", "adaptive_thinking"),
        (CLAUDE, "high", "thinking.adaptive.display: Extra inputs are not permitted", "thinking_display"),
        (CLAUDE, "off", f'"thinking.type.disabled" {USE_ADAPTIVE}', "effort_off"),
        ("claude-haiku-4-5", "high", f'"thinking.type.enabled" {USE_ADAPTIVE}', "budget_thinking"),
        (CLAUDE, "xhigh", "This model does not support effort level 'xhigh'.", "effort_xhigh"),
        (CLAUDE, None, "system.0.cache_control: Extra inputs are not permitted", "cache_control"),
        (CLAUDE, None, "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum", "large_image"),
        (CHAT, None, "Unrecognized request argument supplied: stream_options", "stream_options"),
        (CHAT, None, "Unknown name prompt_cache_key", "prompt_cache_key"),
        (CHAT, None, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.", "max_tokens_name"),
        (CHAT, "low", "Unrecognized request argument supplied: reasoning_effort", "effort"),
        (CHAT, "low", "property 'reasoning_content' is unsupported", "reasoning"),
        (RESPONSES, None, "Encrypted content is not supported with this model.", "include"),
        (RESPONSES, "low", "The encrypted content for item rs_1 could not be verified.", "reasoning"),
        (
            RESPONSES,
            "low",
            "Item 'rs_1' of type 'reasoning' was provided without its required following item.",
            "reasoning",
        ),
        (RESPONSES, "low", "Your organization must be verified to generate reasoning summaries.", "reasoning_summary"),
        (RESPONSES, "off", "Unsupported value: 'none' is not supported with the 'gpt-5' model.", "effort_off"),
        (RESPONSES, "off", "Unsupported parameter: 'reasoning.effort' is not supported with this model.", "effort"),
        (RESPONSES, None, "Unsupported parameter: max_output_tokens", "max_tokens"),
        (MISTRAL, "off", "reasoning_effort is not enabled for this model", "effort"),
        (MISTRAL, None, {"message": {"detail": [{"loc": ["body", "prompt_cache_key"]}]}}, "prompt_cache_key"),
        (
            ROUTER,
            None,
            {"error": {"message": "Provider returned error", "metadata": {"raw": "Invalid `signature`"}}},
            "reasoning",
        ),
    ],
)
async def test_a_refusal_names_its_feature_once(server, model, effort, said, feature):
    server.script = [Say("A.", thinking="Hm.")]
    history = [user("hi"), *answered((await ask(model)).parts), UserMessage((Text("see"), Image("image/png", "aGk=")))]
    settings = {"effort": effort, "temperature": 0.2, "max_tokens": 9000, "cache_key": "k"}
    refusal = Say(status=400, error=said)
    first = await failure(server, model, refusal, *history, **settings)
    assert (type(first), first.feature) == (FeatureRefusedError, feature)
    before = server.last.body
    second = await failure(server, model, refusal, *history, **settings, without=frozenset([feature]))
    assert getattr(second, "feature", None) != feature
    assert "image" in feature or server.last.body != before  # the caller is the one to take images out


@pytest.mark.parametrize(
    ("model_id", "status", "said", "kind", "fields"),
    [
        (
            CLAUDE,
            400,
            "input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000",
            OutputCapError,
            {"cap": 5000},
        ),
        (
            CLAUDE,
            400,
            "input length and `max_tokens` exceed context limit: 199900 + 32000 > 200000",
            ContextOverflowError,
            {"window": 200000, "tokens": 199900},
        ),
        (
            CLAUDE,
            400,
            "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
            OutputCapError,
            {"cap": 8192},
        ),
        (CLAUDE, 413, "Request exceeds the maximum size", ContextOverflowError, {"window": None}),
        (CLAUDE, 400, "Your credit balance is too low", ModelError, {}),
        (CLAUDE, 429, {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, ModelError, {}),
        (CHAT, 429, {"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}}, ModelError, {}),
        (
            CHAT,
            400,
            "request (9000 tokens) exceeds the available context size (8192 tokens)",
            ContextOverflowError,
            {"window": 8192, "tokens": 9000},
        ),
        (CHAT, 400, "prompt too long; exceeded max context length by 4 tokens", ContextOverflowError, {"window": None}),
        (CHAT, 400, "Throttling: too many tokens, reduce the context length or wait", TransientError, {}),
        (CHAT, 400, "API key not valid. Please pass a valid API key.", RejectedKeyError, {}),
        (CHAT, 403, "Your region is not served", ModelError, {}),
        (CHAT, 404, "The model `m` does not exist", ModelError, {}),
        (RESPONSES, 400, "Your input exceeds the context window of this model.", ContextOverflowError, {}),
        (
            ROUTER,
            400,
            f"{LONGEST} 26384 tokens (10000 of text input, 16384 in the output).",
            OutputCapError,
            {"cap": 5000},
        ),
        (
            ROUTER,
            400,
            f"{LONGEST} 46384 tokens (30000 of text input, 16384 in the output).",
            ContextOverflowError,
            {"window": 20000, "tokens": 30000},
        ),
        (ROUTER, 402, "You requested up to 16384 tokens, but can only afford 1000.", OutputCapError, {"cap": 900}),
        (ROUTER, 402, "Insufficient credits", ModelError, {}),
        (ROUTER, 404, "No endpoints found that support tool use", ModelError, {}),
    ],
)
async def test_a_refusal_gets_its_type_and_keeps_its_words(server, model, status, said, kind, fields):
    error = await failure(server, model, Say(status=status, error=said))
    assert (type(error), {name: getattr(error, name) for name in fields}) == (kind, fields)
    assert isinstance(said, dict) or said in str(error)


@pytest.mark.parametrize(
    ("model_id", "event", "kind"),
    [
        (CLAUDE, {"type": "error", "error": {"type": "invalid_request_error", "message": "No."}}, ModelError),
        (RESPONSES, {"type": "error", "code": "context_length_exceeded", "message": "No."}, ContextOverflowError),
        (
            RESPONSES,
            {"type": "response.failed", "response": {"error": {"code": "insufficient_quota", "message": "No."}}},
            ModelError,
        ),
        (ROUTER, {"choices": [{"error": {"code": 401, "message": "No."}}]}, RejectedKeyError),
        (MISTRAL, {"object": "error", "type": "rate_limited", "code": "1300", "message": "No."}, TransientError),
    ],
)
async def test_an_error_inside_a_stream_is_typed_by_its_body(server, model, event, kind):
    error = await failure(server, model, Say(events=[event]))
    assert (type(error), str(error).endswith("No.")) == (kind, True)


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        (503, {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        (429, {"retry-after": "soon"}, None),
        (402, {"retry-after": "3"}, 3),
    ],
)
async def test_retry_after_is_read_in_each_form(server, models, status, headers, seconds):
    error = await failure(server, models.resolve(ROUTER), Say(status=status, headers=headers))
    assert (type(error), error.retry_after) == (TransientError, seconds)


async def test_reasoning_is_not_turned_off_to_suit_chat_completions(server, models):
    said = "Function tools with reasoning_effort are not supported. Use /v1/responses or set it to 'none'."
    error = await failure(server, models.resolve("openai/gpt-5.6"), Say(status=400, error=said), effort="high")
    assert (type(error), str(error).endswith("openai-responses/gpt-5.6.")) == (ModelError, True)


async def test_a_word_in_the_models_name_blames_no_feature(server, models):
    say = Say(status=404, error="The model `kimi-thinking` does not exist")
    assert type(await failure(server, models.resolve("openai/kimi-thinking"), say, effort="low")) is ModelError
