"""Models that play prepared replies: for testing an agent with no key and no network."""

import json
import os
from collections.abc import AsyncGenerator, Iterable, Mapping
from pathlib import Path
from typing import Any

from mdagent.ports.errors import ModelError, UsageError, did_you_mean
from mdagent.ports.messages import AssistantMessage, Reasoning, ReplyPart, Text, ToolCall
from mdagent.ports.model import Chunk, Completion, Request, TextDelta, ThoughtDelta

REPLY_FIELDS = {"text": str, "thinking": str, "calls": list}
CALL_FIELDS = {"name": str, "arguments": dict}
KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "a mapping"}


class ScriptedModel:
    """Plays `replies` in order, and keeps each request in `requests`.

    A reply is a string, or a mapping with any of `text`, `thinking` and `calls: [{name, arguments}]`.
    """

    def __init__(self, replies: Iterable[str | Mapping[str, Any]], *, id: str = "script/inline") -> None:
        self.id = id
        self.requests: list[Request] = []
        self._replies = [_parts(reply, f"{id}: reply {number}") for number, reply in enumerate(replies, 1)]

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        position = self._advance(request)
        if position >= len(self._replies):
            raise ModelError(f"{self.id} has no reply {position + 1}: the script ends after {len(self._replies)}.")
        parts = self._replies[position]
        for part in parts:
            if not isinstance(part, ToolCall):
                yield TextDelta(part.text) if isinstance(part, Text) else ThoughtDelta(part.text)
        yield Completion(parts)

    def _advance(self, request: Request) -> int:
        self.requests.append(request)
        return len(self.requests) - 1


class ScriptFile(ScriptedModel):
    """A YAML list of replies. Each conversation plays it from the top, and a resumed one from where it stopped."""

    def __init__(self, path: Path) -> None:
        import yaml

        path = Path(os.path.abspath(os.path.expanduser(path)))  # so that the id holds in any working directory
        try:
            replies = yaml.safe_load(path.read_text(encoding="utf-8"))
        except OSError as error:
            raise UsageError(f"Cannot read the script {path}: {error.strerror}.") from None
        except yaml.MarkedYAMLError as error:
            line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
            fix = "Indent with plain spaces, and put text that has a colon or starts with a symbol in quotes."
            raise UsageError(f"{path}{line}: the script is not valid YAML ({error.problem}). {fix}") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise UsageError(f"The script {path} is not valid YAML: {error}") from None
        if not isinstance(replies, list) or not replies:
            raise UsageError(f"The script {path} must be a list of replies, such as: - Hello.")
        super().__init__(replies, id=f"script/{path}")
        self._played: dict[str, int] = {}

    def _advance(self, request: Request) -> int:
        position = sum(isinstance(message, AssistantMessage) for message in request.messages)
        if key := request.cache_key:  # a compacted history shows fewer replies than were played
            position = max(position, self._played.get(key, 0))
            self._played[key] = position + 1
        return position


def _parts(reply: object, where: str) -> tuple[ReplyPart, ...]:
    fields = _checked({"text": reply} if isinstance(reply, str) else reply, REPLY_FIELDS, where)
    parts: list[ReplyPart] = [
        kind(fields[name]) for name, kind in (("thinking", Reasoning), ("text", Text)) if fields.get(name)
    ]
    for number, given in enumerate(fields.get("calls", ()), 1):
        call = _checked(given, CALL_FIELDS, place := f"{where}, call {number}")
        if not call.get("name"):
            raise UsageError(f"{place} needs a name.")
        try:
            arguments = json.loads(json.dumps(call.get("arguments", {}), allow_nan=False))
        except (TypeError, ValueError) as error:
            raise UsageError(f"{place} has arguments that are not JSON ({error}). Put the value in quotes.") from None
        parts.append(ToolCall("", call["name"], arguments))
    return tuple(parts)


def _checked(given: object, fields: Mapping[str, type], where: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise UsageError(f"{where} must be a mapping with {', '.join(fields)}. If it is text, put it in quotes.")
    for name, value in given.items():
        if name not in fields:
            hint = did_you_mean(str(name), fields)
            raise UsageError(f"{where} has the unknown key '{name}'; the keys are {', '.join(fields)}.{hint}")
        if value is not None and not isinstance(value, fields[name]):
            raise UsageError(f"{where}: '{name}' must be {KINDS[fields[name]]}.")
    return {name: value for name, value in given.items() if value is not None}
