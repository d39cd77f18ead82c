"""Whether to trace, and through what. With tracing off, nothing here listens and OpenTelemetry is not loaded."""

import sys
import threading
from collections.abc import Mapping

from mdagent.ports.errors import ConfigError
from mdagent.ports.events import Observer

_SWITCHES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_TRACES_EXPORTER")
_SECONDS_TO_FLUSH = 2
_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def event_tracer(env: Mapping[str, str], *, own_process: bool) -> Observer | None:
    """On the tracer provider that the process has; or, in our own process, on one set up from the usual variables."""
    if env.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    if "opentelemetry.sdk.trace" not in sys.modules:
        if not own_process or env.get("OTEL_TRACES_EXPORTER") == "none" or not any(map(env.get, _SWITCHES)):
            return None
        try:
            _export(env)
        except ImportError:
            print("mdagent: no traces are sent. To send them, install mdagent[tracing].", file=sys.stderr)
            return None
    from mdagent.adapters.spans import Spans

    return Spans(content=env.get(_CONTENT, "").lower() in ("true", "span_only", "span_and_event"))


def flush_traces() -> None:
    """For a process that is about to leave without running its exit handlers."""
    if "opentelemetry.sdk.trace" in sys.modules:
        from opentelemetry import trace

        # An exporter retries for a long time when its collector is down.
        flushing = threading.Thread(target=getattr(trace.get_tracer_provider(), "shutdown", None), daemon=True)
        flushing.start()
        flushing.join(_SECONDS_TO_FLUSH)


def _export(env: Mapping[str, str]) -> None:
    from importlib.metadata import entry_points

    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    named = env.get("OTEL_SERVICE_NAME") or "service.name=" in env.get("OTEL_RESOURCE_ATTRIBUTES", "")
    provider = TracerProvider(resource=Resource.create({} if named else {"service.name": "mdagent"}))
    grpc = "grpc" in (env.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env.get("OTEL_EXPORTER_OTLP_PROTOCOL", ""))
    exporters = entry_points(group="opentelemetry_traces_exporter")
    for name in map(str.strip, (env.get("OTEL_TRACES_EXPORTER") or "otlp").split(",")):
        name = f"otlp_proto_{'grpc' if grpc else 'http'}" if name == "otlp" else name
        if name not in exporters.names:
            raise ConfigError(f"The trace exporter '{name}' is not installed. There are: {', '.join(exporters.names)}.")
        settings = {"out": sys.stderr} if name == "console" else {}  # stdout is the answer's
        provider.add_span_processor(BatchSpanProcessor(exporters[name].load()(**settings)))
    trace.set_tracer_provider(provider)
