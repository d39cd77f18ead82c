"""What a client sends, looked at before the SDK sees it. Both transports go through here."""

import json

from acp import RequestError

from mdagent.ports.messages import Json

MESSAGE_LIMIT = 64 * 2**20  # twice a prompt's, for JSON's escapes
_OPENERS = ("session/new", "session/load", "session/resume", "session/fork")


class BadMessageError(Exception):
    def __init__(self, request: object, error: RequestError) -> None:
        self.response = {"jsonrpc": "2.0", "id": request, "error": error.to_error_obj()}


def parse(raw: str | bytes) -> Json:
    """Raises BadMessageError. The SDK would ignore some of those messages, and stop listening at others."""
    try:
        message = json.loads(raw)
    except (ValueError, RecursionError):
        raise BadMessageError(None, RequestError.parse_error()) from None
    if not isinstance(message, dict):
        raise BadMessageError(None, RequestError.invalid_request())
    if isinstance(message.get("method"), str):
        if isinstance(params := message.get("params"), dict):
            params.pop("_meta", None)  # the SDK would pass its keys as arguments, over the real ones
            if message["method"] in _OPENERS:
                # Past the SDK's validation, which drops a faulty entry without a word.
                params |= {"mcpServers": [], "_meta": {"servers": params.get("mcpServers")}}
    elif "method" in message or not message.keys() & {"result", "error"}:
        request = message.get("id")
        raise BadMessageError(request if isinstance(request, int | str) else None, RequestError.invalid_request())
    elif not isinstance(message.get("error", {}), dict):
        message["error"] = {"message": str(message["error"])}
    return message
