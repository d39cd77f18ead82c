"""Turns a provider's refusal into a typed error. Nothing else reads a provider's wording."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from mdagent.adapters.models.wire import Draft
from mdagent.ports.errors import (
    ContentRefusedError,
    ContextOverflowError,
    FeatureRefusedError,
    ModelError,
    OutputCapError,
    RejectedKeyError,
    TransientError,
)
from mdagent.ports.messages import Json

SMALLEST_USEFUL_CAP = 1024  # with less room than this for the reply, it is the input that must shrink
HEAVY_IMAGES = 2**19  # bytes; from here on, they are what makes a request too large to upload

NO_CREDIT = r"insufficient_quota|enforced_spend_limit|billing_(error|hard_limit)|credit balance is too low"
BAD_KEY = r"authentication_error|invalid_api_key|api key not valid|(incorrect|pass a valid) api key"
THROTTLED = r"rate.?limit|too many requests|throttl|overloaded"
CLIENT_FAULT = r"invalid_(request|prompt|image)|permission_error|not_found_error|content.?(policy|filter)"
FILTERED = r"content_policy_violation|'content_filter'|content management policy|(input|prompt) was flagged"
OVERFLOW = (
    r"context.?(length|window|size|limit)|(prompt|input) (is )?too long|request_too_large"
    r"|maximum prompt length|input token count.*exceeds|reduce the length of the messages"
)
WINDOW = (
    r"maximum (?:context|prompt) length is (\d+)|> (\d+) maximum|with (\d+) maximum context|context size \((\d+)"
    r"|context limit: \d+ \+ \d+ > (\d+)|tokens allowed \(?(\d+)|limit of (\d+) tokens|context length of only (\d+)"
)
TOKENS = (
    r"too long: (\d+)|resulted in (\d+)|contains (\d+)|request \((\d+)|context limit: (\d+)|token count \((\d+)"
    r"|requested (?:about )?(\d+)|has (\d+) input"
)
OUTPUT_SHARE = r"(\d+) in the (?:output|completion)"
CAP_BLAMED = r"max_tokens.? exceed context|max_\w*tokens.? is too large"
CAP_FIELD = r"max_(completion_|output_)?tokens"
LARGEST_CAP = r"> (\d+), which is the maximum|at most (\d+)|(?:less than or equal to|<=) `?(\d+)|is \[1, (\d+)\]"

# The words that blame each feature. The first that was in use wins, so the specific come before the general.
FEATURES = {
    "temperature": r"temperature",
    "top_p": r"top_p",
    "stream_options": r"stream_options|include_usage",
    "prompt_cache_key": r"prompt_cache_key",
    "cache_control": r"cache_control",
    "include": r"encrypted content is not supported|\binclude['\"`]",
    "reasoning_summary": r"reasoning\.summary|reasoning summar",
    "unsigned_calls": r"reasoning details to be preserved|missing a .?thought_signature",
    "calls_without_reasoning": r"reasoning_content.*(must be passed back|is missing)",
    "reasoning": (
        r"^(?!.*(must be (passed back|preserved)|is missing)).*(signature|encrypted.content|item with id|'reasoning'"
        r"|reasoning_(content|details)|redacted_thinking|assistant.{1,4}reasoning|'input\[\d+\]\.(id|phase))"
    ),
    "empty_reasoning": r"reasoning_content(?!.*(must be passed back|is missing))",
    "many_images": r"many.image|number of images|at most \d+ image|up to \d+ images",
    "wide_image": r"image.*(dimension|pixels)",
    "large_image": r"image.*(exceed|too (large|big)|larger than)|(exceed|too (large|big)).*image",
    "images": r"image|\bvision|multi-?modal",
    "thinking_display": r"\bdisplay\b",
    "budget_thinking": r"thinking\.type\.enabled",
    "effort_off": r"thinking\.type\.disabled|\bnone\b|cannot be disabled|reasoning is mandatory",
    "effort_xhigh": r"xhigh",
    "adaptive_thinking": r"adaptive",
    "effort": r"effort|output_config|\bthinking\b|\breasoning\b",
    "max_tokens_name": r"max_completion_tokens",
    "max_tokens": CAP_FIELD,
}
# What the next request does, for the features that are not simply a field of that name.
CHANGES = {
    "cache_control": "without cache marks",
    "include": "without asking for encrypted reasoning",
    "reasoning_summary": "without asking for summaries of its reasoning",
    "unsigned_calls": "with a stand-in signature on calls that have none",
    "calls_without_reasoning": "with an empty `reasoning_content` on earlier calls",
    "reasoning": "without its earlier reasoning",
    "empty_reasoning": "without an empty `reasoning_content` on earlier calls",
    "thinking_display": "without asking to see its thinking",
    "budget_thinking": "with adaptive thinking in place of a budget",
    "effort_off": "with effort `low` in place of `off`",
    "effort_xhigh": "with effort `high` in place of `xhigh`",
    "adaptive_thinking": "without adaptive thinking",
    "max_tokens_name": "with the output cap under its other name",
}


def explain(body: bytes) -> Json:
    """The error in a response body, which a proxy may have written as plain text."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = None
    if isinstance(found, list) and found:  # Google's
        found = found[0]
    return found if isinstance(found, dict) else {"message": body.decode(errors="replace")}


def words(envelope: Json) -> str:
    """The provider's own message, with that of the provider behind it."""
    error = _inner(envelope)
    message = error.get("message") or error.get("detail") or ""
    upstream = metadata.get("raw") if isinstance(metadata := error.get("metadata"), dict) else None
    return ": ".join(_spelled(said) for said in (message, upstream) if said)


def classify(message: str, status: int, envelope: Json, headers: Mapping[str, str], draft: Draft | None) -> ModelError:
    """`message` is what the user will read. Status 200 means that the error came inside the response."""
    error = _inner(envelope)
    text = " ".join(
        [words(envelope), *(repr(error[name]) for name in ("type", "code", "param", "details") if error.get(name))]
    )
    text = text[:8000].lower().replace("\n", " ")
    if status == 200:
        code = str(error.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 400 if re.search(CLIENT_FAULT, text) else 200
    wait = _retry_after(headers)
    if status == 401 or re.search(BAD_KEY, text):
        return RejectedKeyError(message)
    if status == 402 and wait is None:
        cap = (_number(r"can only afford (\d+)", text) or 0) * 9 // 10  # the balance falls with every request
        return OutputCapError(message, cap=cap) if _lowers(draft, cap) and cap >= 16 else ModelError(message)
    if re.search(NO_CREDIT, text):
        return ModelError(message)
    if status in (402, 408, 409, 429) or (status != 413 and re.search(THROTTLED, text)):
        return TransientError(message, retry_after=wait)
    if status == 413 and draft and draft.image_bytes > HEAVY_IMAGES:
        return FeatureRefusedError(message, feature="large_image")
    if status < 500 and re.search(FILTERED, text):
        return ContentRefusedError(message)
    if status == 413 or re.search(OVERFLOW, text):
        return _too_large(message, text, draft)
    if "/v1/responses" in text and draft and draft.wire == "openai-chat":
        return ModelError(f"{message} Use the model openai-responses/{draft.model}.")
    if status < 500 and re.search(CAP_FIELD, text) and _lowers(draft, cap := _number(LARGEST_CAP, text) or 0):
        return OutputCapError(message, cap=cap)
    # llama.cpp and Ollama refuse an image with a 500.
    refused = status in (400, 404, 415, 422) or re.search(
        r"not support|unsupported|invalid_encrypted|missing data", text
    )
    if refused and draft and (feature := _blamed(text, draft)):
        return FeatureRefusedError(message, feature=feature, change=CHANGES.get(feature, ""))
    if (status == 200 or status >= 500) and status != 501 and headers.get("x-should-retry") != "false":
        return TransientError(message, retry_after=wait)
    return ModelError(message)


def _blamed(text: str, draft: Draft) -> str | None:
    text = re.sub(rf"\b{re.escape(draft.model.lower())}\b", "", text)  # a name may hold "thinking" or "vision"
    suspects = draft.used - draft.request.without
    return next(
        (feature for feature, blame in FEATURES.items() if feature in suspects and re.search(blame, text)), None
    )


def _too_large(message: str, text: str, draft: Draft | None) -> ModelError:
    window, tokens, output = _number(WINDOW, text), _number(TOKENS, text), _number(OUTPUT_SHARE, text)
    if window and tokens and (output or re.search(CAP_BLAMED, text)):
        tokens -= output or 0
        room = window - tokens
        # Half of the room, so that the next few requests fit under the same cap.
        if room >= SMALLEST_USEFUL_CAP and _lowers(draft, cap := max(room // 2, SMALLEST_USEFUL_CAP)):
            return OutputCapError(message, cap=cap)
    return ContextOverflowError(message, window=window, tokens=tokens)


def _lowers(draft: Draft | None, cap: int) -> bool:
    return draft is not None and cap > 0 and (draft.cap is None or cap < draft.cap)


def _inner(envelope: Json) -> Json:
    error = envelope.get("error") or envelope
    return error if isinstance(error, dict) else {"message": error}


def _spelled(said: object) -> str:
    return said.strip() if isinstance(said, str) else json.dumps(said, default=str)


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(next(filter(None, found.groups()))[:12]) if found else None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None
