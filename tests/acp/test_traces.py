"""Spans from real turns, in memory and over OTLP."""

import asyncio
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mdagent.adapters.logs import event_logger
from mdagent.adapters.spans import Spans
from mdagent.adapters.traces import event_tracer
from mdagent.entrypoints.container import Container
from mdagent.entrypoints.session import Options
from mdagent.entrypoints.settings import personal_settings
from mdagent.ports.errors import ConfigError
from support.editor import local_editor, until
from support.model_server import KEY, OUTPUT_TOKENS, Say, call
from support.user import MODEL


class Traced:
    def __init__(self, user, content=False):
        self.exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        user.configure(memory={"use": "in-memory"})
        container = Container(settings=personal_settings(user.env, None))
        container.observers.override([Spans(content=content, provider=provider)])
        self.service, self.options = container.service(), Options(cwd=str(user.project), model=MODEL)

    async def __aenter__(self):
        self.session = await self.service.start(self.options)
        return self

    async def __aexit__(self, *_):
        await self.session.close()
        await self.service.close()

    async def say(self, text):
        return [event async for event in self.session.send(text)]

    def spans(self, operation=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(operation)]

    def reasons(self):
        return [span.attributes["mdagent.turn.reason"] for span in self.spans("invoke_agent")]


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(b"HTTP/1.0 %d -\r\ncontent-length: 0\r\n\r\n" % server.status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.status = [], 200
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def test_a_turn_has_a_span_for_each_model_call_and_tool_and_no_content(user):
    user.server.script = [call("read_file", path="private-name"), Say("private answer")]
    async with Traced(user) as traced:
        await traced.say("private prompt")
    *steps, turn = traced.spans()
    assert [span.name for span in steps] == ["chat gpt-5", "execute_tool read_file", "chat gpt-5"]
    assert {span.parent.span_id for span in steps} == {turn.context.span_id}
    assert [span.attributes.get("error.type") for span in steps] == [None, "tool_error", None]
    assert steps[2].attributes["gen_ai.usage.input_tokens"] == len(user.server.last.raw) // 4
    assert turn.attributes["gen_ai.usage.output_tokens"] == 2 * OUTPUT_TOKENS
    assert turn.attributes["gen_ai.provider.name"] == "openai"
    assert turn.attributes["gen_ai.conversation.id"] == traced.session.id
    assert "private" not in "".join(span.to_json() for span in traced.spans())


async def test_a_delegates_spans_go_under_the_call_that_began_it(user):
    user.agent("scout")
    user.server.script = [call("delegate", agent="scout", task="Look")]
    traced = Traced(user)
    traced.options = traced.options._replace(agent=user.agent("chief", delegates_to=["scout"]))
    async with traced:
        await traced.say("go")
    (turn,), (tool,) = traced.spans("invoke_agent chief"), traced.spans("execute_tool delegate")
    assert [span.parent for span in traced.spans("chat")] == [turn.context, tool.context, turn.context]


async def test_content_is_recorded_when_asked_for(user):
    user.write("a.txt", "heron\n")
    user.server.script = [call("read_file", path="a.txt"), Say(["A ", "bird."])]
    async with Traced(user, content=True) as traced:
        await traced.say("What is it?")
    _, tool, chat, turn = (span.attributes for span in traced.spans())
    assert json.loads(turn["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "What is it?"}]
    assert json.loads(chat["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "A bird."}]
    assert tool["gen_ai.tool.call.arguments"] == '{"path": "a.txt"}' and "heron" in tool["gen_ai.tool.call.result"]


async def test_a_failure_is_recorded_by_its_code_alone(user):
    user.server.script = [Say(status=401, error="private reason")]
    async with Traced(user) as traced:
        await traced.say("go")
    assert [(s.status.is_ok, s.attributes["error.type"]) for s in traced.spans()] == [(False, "rejected_key")] * 2
    assert "private" not in "".join(span.to_json() for span in traced.spans())


async def test_a_refused_turn_and_one_right_behind_a_cancel_end_no_span_but_their_own(user):
    user.server.script = [Say("Working", then="hang")]
    async with Traced(user) as traced:
        first = traced.session.send("one")
        await until(lambda: user.server.requests)
        other = await traced.service.resume(traced.session.id, traced.options)
        assert "SessionBusyError" in str([event async for event in other.send("meanwhile")])
        await other.close()
        assert traced.spans() == []
        first.cancel()
        await traced.say("two")
    assert traced.reasons() == ["cancelled", "completed"]
    parents = [span.parent.span_id for span in traced.spans("chat")]
    assert parents == [span.context.span_id for span in traced.spans("invoke_agent")]


async def test_the_model_call_of_a_compaction_is_traced(user):
    async with Traced(user) as traced:
        for text in ("word " * 2000, "/compact", "/usage"):
            await traced.say(text)
    assert len(traced.spans("chat")) == len(user.server.requests) == 2 and traced.reasons() == ["completed"] * 2


async def test_spans_reach_a_collector_before_the_process_leaves(user, collector):
    user.server.script = [call("list_dir", path=".")]
    async with local_editor(user, env=collector.env) as editor:
        await editor.prompt(await editor.new(), "private prompt")
    batches = [one for body in collector.bodies for one in ExportTraceServiceRequest.FromString(body).resource_spans]
    ours = [
        span for one in batches for scope in one.scope_spans if scope.scope.name == "mdagent" for span in scope.spans
    ]
    assert [span.name.split()[0] for span in ours] == ["chat", "execute_tool", "chat", "invoke_agent"]
    assert {one.key: one.value.string_value for one in batches[0].resource.attributes}["service.name"] == "mdagent"
    assert not any(secret.encode() in body for body in collector.bodies for secret in ("private", KEY))


async def test_a_collector_that_is_down_does_not_hold_a_run(user, collector):
    collector.status = 503
    user.env |= {**collector.env, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    done = await asyncio.to_thread(user.mdagent, "run", "--model", MODEL, "go")
    assert (done.returncode, done.stdout.strip()) == (0, "ok") and 1 <= len(collector.bodies) <= 3


def test_without_the_extra_a_run_says_how_to_install_it(user, collector):
    user.env |= collector.env
    hide = "import sys; sys.modules['opentelemetry.sdk'] = None"
    program = f"{hide}; from mdagent.entrypoints.cli.main import main; main()"
    done = user.run(sys.executable, "-c", program, "run", "--model", MODEL, "go")
    assert done.returncode == 0 and "install mdagent[tracing]" in done.stderr


@pytest.mark.parametrize("env", [{}, {"OTEL_TRACES_EXPORTER": "none"}, {"OTEL_SDK_DISABLED": "TRUE"}])
def test_nothing_listens_when_tracing_is_off(monkeypatch, env):
    monkeypatch.delitem(sys.modules, "opentelemetry.sdk.trace")
    assert event_tracer(env, own_process=True) is None


def test_an_unknown_log_level_is_named():
    with pytest.raises(ConfigError, match="MDAGENT_LOG: 'loud' is not one of debug, info"):
        event_logger({"MDAGENT_LOG": "loud"})
