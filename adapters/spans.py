"""The event stream as OpenTelemetry spans, by the GenAI conventions."""

import asyncio
import json
from dataclasses import dataclass, field

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from mdagent.ports import events
from mdagent.ports.messages import Text
from mdagent.ports.model import TextDelta, Usage

_PROVIDERS = {"mistral": "mistral_ai", "xai": "x_ai", "google": "gcp.gemini", "openai-responses": "openai"}
_FINISH = {"end": "stop", "max_tokens": "length", "refusal": "content_filter"}


@dataclass
class _Turn:
    span: Span
    task: asyncio.Task[object] | None = field(default_factory=asyncio.current_task)
    model: Span | None = None
    tools: dict[str, Span] = field(default_factory=dict)
    said: list[str] = field(default_factory=list)

    def parent(self) -> Span:
        """A delegate's work goes under the call that began it."""
        return next((span for key, span in reversed(self.tools.items()) if key.startswith("delegate ")), self.span)


class Spans:
    """A span for each turn, model call and tool. Prompts, answers, arguments and results only with `content`."""

    def __init__(self, *, content: bool, provider: trace.TracerProvider | None = None) -> None:
        self._tracer, self._content = trace.get_tracer("mdagent", tracer_provider=provider), content
        self._turns: dict[str, list[_Turn]] = {}  # a session's next turn can start before the last is told to be over

    def __call__(self, session: str, event: events.Event) -> None:
        turns = self._turns.get(session, [])
        if isinstance(event, events.Failed | events.TurnEnded):
            # A turn that was refused, or cancelled before it began, must not end the span of the one that is running.
            turns = [one for one in turns if not one.task or one.task.done() or one.task is asyncio.current_task()][:1]
        elif isinstance(event, events.TurnStarted):
            span = self._begin(session, event.agent).span
            asked = "\n".join(part.text for part in event.prompt if isinstance(part, Text))
            self._record(span, "gen_ai.input.messages", [_message("user", asked)])
        elif isinstance(event, events.ModelStarted) and not turns:  # a slash command's, which has no prompt
            turns = [self._begin(session, "")]
        if turns:
            self._follow(session, turns[-1], event)

    def _begin(self, session: str, agent: str) -> _Turn:
        turn = _Turn(self._start("invoke_agent", agent, session, None, {"gen_ai.agent.name": agent} if agent else {}))
        self._turns.setdefault(session, []).append(turn)
        return turn

    def _follow(self, session: str, turn: _Turn, event: events.Event) -> None:
        match event:
            case TextDelta(text) if self._content:
                turn.said.append(text)
            case events.ModelStarted(model):
                provider, _, name = model.partition("/")
                about = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": name}
                turn.model, turn.said = self._start("chat", name, session, turn.parent(), about), []
                if turn.parent() is turn.span:
                    turn.span.set_attributes(about)
            case events.ModelEnded(_, stop, usage, error) if turn.model:
                if stop:
                    turn.model.set_attributes({"gen_ai.response.finish_reasons": [_FINISH[stop]], **_tokens(usage)})
                    answer = {**_message("assistant", "".join(turn.said)), "finish_reason": _FINISH[stop]}
                    self._record(turn.model, "gen_ai.output.messages", [answer])
                _fail(turn.model, error).end()
            case events.ToolStarted(call):
                about = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.id, "gen_ai.tool.type": "function"}
                span = self._start("execute_tool", call.name, session, turn.parent(), about)
                turn.tools[f"{call.name} {call.id}"] = span
                self._record(span, "gen_ai.tool.call.arguments", call.arguments)
            case events.ToolEnded(call, output, is_error):
                span = turn.tools.pop(f"{call.name} {call.id}")
                self._record(span, "gen_ai.tool.call.result", output.text)
                _fail(span, "tool_error" if is_error else "").end()
            case events.UsageUpdated():
                turn.span.set_attributes(_tokens(event.turn))
            case events.Failed(failure):
                _fail(turn.span, failure.code)
            case events.TurnEnded(reason):
                turn.span.set_attribute("mdagent.turn.reason", reason)
                turn.span.end()
                if rest := [one for one in self._turns.pop(session) if one is not turn]:
                    self._turns[session] = rest

    def _start(self, operation: str, subject: str, session: str, parent: Span | None, about: dict[str, str]) -> Span:
        return self._tracer.start_span(
            f"{operation} {subject}".strip(),
            context=trace.set_span_in_context(parent) if parent else None,
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, "gen_ai.conversation.id": session, **about},
        )

    def _record(self, span: Span, key: str, content: object) -> None:
        if self._content:
            span.set_attribute(key, content if isinstance(content, str) else json.dumps(content))


def _message(role: str, text: str) -> dict[str, object]:
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
    }


def _fail(span: Span, code: str) -> Span:
    if code:
        span.set_attribute("error.type", code)
        span.set_status(StatusCode.ERROR)
    return span
