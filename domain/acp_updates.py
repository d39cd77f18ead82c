"""Events as ACP session updates."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from mdagent.ports import events
from mdagent.ports.log import Ending
from mdagent.ports.messages import Image, Json, Text, UserPart
from mdagent.ports.model import TextDelta, ThoughtDelta
from mdagent.ports.tools import Diff

STOP_REASONS: dict[Ending, str] = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "max_turns": "max_turn_requests",
    "max_tokens": "max_tokens",
    "refusal": "refusal",
}
_ATTACHMENT = r"(?:@(/.*?)(#L\d+-L\d+)?|(\w[\w+.-]*:.*))\n<attachment>\n((?s:.*))\n</attachment>"


def to_update(event: events.Event, *, notices: bool = False) -> Json | None:
    """`notices` says that the client shows ACP's own notices."""
    match event:
        case TextDelta(text):
            return {"sessionUpdate": "agent_message_chunk", "content": _text(text)}
        case ThoughtDelta(text):
            return {"sessionUpdate": "agent_thought_chunk", "content": _text(text)}
        case events.ToolStarted(call, pending, paths, diffs):
            shown = {"content": _diffs(diffs)} if diffs else {}
            where = _locations(paths, diffs)
            return {
                "sessionUpdate": "tool_call",
                **_call(call, "pending" if pending else "in_progress"),
                **shown,
                **where,
            }
        case events.ToolAllowed(call):
            return _change(call, status="in_progress")
        case events.ToolProgress(call, text):
            return _change(call, content=[_output(call, text)])
        case events.ToolEnded(call, output, is_error):
            content = _diffs(output.diffs) or [_output(call, output.text)]
            return _change(call, status="failed" if is_error else "completed", content=content, rawOutput=output.text)
        case events.PlanUpdated(entries):
            steps = [{"content": one["content"], "status": one["status"], "priority": "medium"} for one in entries]
            return {"sessionUpdate": "plan", "entries": steps}
        case events.UsageUpdated(used, size, _, total):
            cost = {} if total.cost is None else {"cost": {"amount": total.cost, "currency": "USD"}}
            return {"sessionUpdate": "usage_update", "used": used, "size": size or 0, **cost}
        case events.Notice(code, text) if notices:
            severity = "info" if code == "compacted" else "warning"
            return {"sessionUpdate": "notice", "severity": severity, "title": text, "_meta": {"code": code}}
        case events.Notice(_, text):
            return {"sessionUpdate": "agent_message_chunk", "content": _text(f"\n\n> {' '.join(text.split())}\n\n")}
    return None


def attachment(name: str, text: str) -> Text:
    """An embedded resource as the model reads it. A replay turns it back."""
    return Text(f"{name}\n<attachment>\n{text}\n</attachment>")


def user_chunks(prompt: Sequence[UserPart], message_id: str) -> list[Json]:
    """The id keeps two prompts apart where no reply came between them."""
    return [{"sessionUpdate": "user_message_chunk", "messageId": message_id, "content": _block(one)} for one in prompt]


def permission_request(question: events.Question) -> tuple[Json, list[Json]]:
    """The call to show, and the options, whose ids are Answers."""
    content = [*_diffs(question.diffs), {"type": "content", "content": _text(fenced(question.text))}]
    return {**_call(question.call, "pending"), "content": content}, permission_options(question)


def permission_options(question: events.Question) -> list[Json]:
    names = {"allow_once": "Allow", "allow_always": f"Always allow {question.always}", "reject_once": "Reject"}
    return [{"optionId": kind, "name": name, "kind": kind} for kind, name in names.items()]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _block(part: UserPart) -> Json:
    if isinstance(part, Image):
        return {"type": "image", "mimeType": part.media_type, "data": part.data}
    if not (attached := re.fullmatch(_ATTACHMENT, part.text)):
        return _text(part.text)
    path, lines, uri, text = attached.groups("")
    return {"type": "resource", "resource": {"uri": uri or f"file://{quote(path)}{lines}", "text": text}}


def _call(call: events.Call, status: str) -> Json:
    return {
        "toolCallId": call.id,
        "title": call.title or "(no name)",
        "name": call.name,
        "kind": call.kind,
        "status": status,
        "rawInput": call.arguments,
    }


def _change(call: events.Call, **fields: object) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call.id, **fields}


def _diffs(diffs: Sequence[Diff]) -> list[Json]:
    return [{"type": "diff", "path": diff.path, "oldText": diff.old, "newText": diff.new} for diff in diffs]


def _locations(paths: Sequence[str], diffs: Sequence[Diff]) -> Json:
    lines = {diff.path: {"line": diff.line} for diff in reversed(diffs)}
    return {"locations": [{"path": path, **lines.get(path, {})} for path in paths]} if paths else {}


def _output(call: events.Call, text: str) -> Json:
    return {"type": "content", "content": _text(text if call.kind in ("think", "other") else fenced(text))}


def fenced(text: str) -> str:
    """Editors render content as Markdown, which a file or a command's output is not."""
    fence = "```"
    while fence in text:
        fence *= 2
    return f"{fence}\n{text.rstrip()}\n{fence}"
