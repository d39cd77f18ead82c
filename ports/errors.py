"""Every failure that crosses a port. Policy reads these types, never their messages."""

from collections.abc import Iterable


class MdagentError(Exception):
    """The base of all that a host can catch. `code` is stable; the message is for people."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class UsageError(MdagentError):
    """The user's mistake. The message names the cause and the fix."""

    code = "bad_usage"


class ConfigError(UsageError):
    code = "bad_config"


class ManifestError(UsageError):
    code = "bad_manifest"


class MissingKeyError(UsageError):
    code = "missing_key"


class UnknownSessionError(UsageError):
    code = "unknown_session"


class SessionBusyError(MdagentError):
    code = "session_busy"


class StoreError(MdagentError):
    code = "store_error"


class ToolError(MdagentError):
    """A call that failed. The message goes to the model, and says what to try next."""

    code = "tool_error"


class ModelError(MdagentError):
    """A provider's refusal, in its own words. Sending the same request again cannot help."""

    code = "model_error"


class RejectedKeyError(ModelError):
    code = "rejected_key"


class ContentRefusedError(ModelError):
    """The provider's filter blocked the input, and would block every request that held it."""

    code = "content_refused"


class TransientError(ModelError):
    """Overload, throttling, or a stream that was cut or stalled."""

    code = "model_unavailable"

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ContextOverflowError(ModelError):
    """The input does not fit. `window` and `tokens` are given where the provider names them."""

    code = "context_overflow"

    def __init__(self, message: str, *, window: int | None = None, tokens: int | None = None) -> None:
        super().__init__(message)
        self.window, self.tokens = window, tokens


class FeatureRefusedError(ModelError):
    """The request can work without one feature; see `Request.without`. `change` tells people what that amounts to."""

    code = "feature_refused"

    def __init__(self, message: str, *, feature: str, change: str = "") -> None:
        super().__init__(message)
        self.feature, self.change = feature, change or f"without `{feature}`"


class OutputCapError(ModelError):
    """The request can work with `max_tokens` lowered to `cap`."""

    code = "output_cap"

    def __init__(self, message: str, *, cap: int) -> None:
        super().__init__(message)
        self.cap = cap


def did_you_mean(name: str, names: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to end an error with, or nothing when no name is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, list(names), n=1, cutoff=cutoff)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
