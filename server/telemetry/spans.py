"""OpenTelemetry spans for a turn and its calls, steps, model calls and tools. They hold no text."""

from __future__ import annotations

import os

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rejoinder.engine import CallEvent, Event, StepEvent, Usage, UsageEvent
from rejoinder.server.settings import SettingsError

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_NO_SDK = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


def configure_tracing() -> None:
    """Export spans by OTLP if an endpoint is set, unless the application has set up an SDK."""
    env = os.environ.get
    variable = next((name for name in _ENDPOINTS if env(name)), None)
    if variable is None or not isinstance(trace.get_tracer_provider(), _NO_SDK):
        return
    if env("OTEL_SDK_DISABLED", "").lower() == "true" or env("OTEL_TRACES_EXPORTER") == "none":
        return
    if (env("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or env("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
        raise SettingsError(
            "Spans are exported over HTTP, but OTEL_EXPORTER_OTLP_PROTOCOL asks for grpc. "
            "Use http/protobuf and the collector's HTTP port, or set up the SDK in your module."
        )
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise SettingsError(
            f"{variable} is set, but the exporter is not installed. "
            "Install 'rejoinder[otel]', or unset the variable."
        ) from None
    named = Resource.create({"service.name": "rejoinder"})
    provider = TracerProvider(resource=named.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def flush_spans() -> None:
    """Export what is waiting. The SDK would at exit, but a signal ends a process without one."""
    if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        flush(3000)


def start_turn(
    agent: str, response_id: str, tenant: str, traceparent: str | None
) -> TurnSpans | None:
    """The spans of a turn that starts now, or None if nothing would record them."""
    provider = trace.get_tracer_provider()
    if isinstance(provider, _NO_SDK):
        return None
    tracer = provider.get_tracer("rejoinder")
    carrier = {"traceparent": traceparent}
    turn = tracer.start_span(
        f"turn {agent}",
        TraceContextTextMapPropagator().extract(carrier) if traceparent else None,
        SpanKind.SERVER,
        {"gen_ai.agent.name": agent, "gen_ai.response.id": response_id, "rejoinder.tenant": tenant},
    )
    return TurnSpans(tracer, turn) if turn.is_recording() else None


class TurnSpans:
    def __init__(self, tracer: Tracer, turn: Span) -> None:
        self._tracer = tracer
        self._turn = turn
        self._open: dict[str, Span] = {}
        self._usage: dict[Span, Usage] = {}

    def event(self, event: Event) -> None:
        if isinstance(event, UsageEvent):
            for span in {self._nearest(event.address), self._turn}:
                self._usage[span] = self._usage.get(span, Usage()) + event.usage
        elif isinstance(event, CallEvent | StepEvent):
            # A step that starts while it is open is being retried.
            if earlier := self._open.pop(event.address, None):
                self._close(earlier, failed=event.phase != "finished")
            if event.phase == "started":
                self._open[event.address] = self._start(event)

    def end(self, outcome: str) -> None:
        """Close the turn and whatever is still open in it, as calls are at a pause."""
        while self._open:
            self._close(self._open.popitem()[1], failed=False)
        self._turn.set_attribute("rejoinder.outcome", outcome)
        self._close(self._turn, failed=outcome == "failed")

    def _start(self, event: CallEvent | StepEvent) -> Span:
        attributes = {"rejoinder.path": event.path, "rejoinder.address": event.address}
        span_kind = SpanKind.INTERNAL
        if isinstance(event, CallEvent):
            kind, name = "call", event.path.rpartition("/")[2]
        else:
            kind, _, name = event.name.partition(":")
            if kind == "model":
                span_kind = SpanKind.CLIENT
                attributes["gen_ai.operation.name"] = "chat"
            elif kind == "tool" and name:
                attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
            else:
                kind, name = "step", event.name
        parent = trace.set_span_in_context(self._nearest(event.address))
        return self._tracer.start_span(f"{kind} {name}".rstrip(), parent, span_kind, attributes)

    def _nearest(self, address: str) -> Span:
        """The innermost open span at or above an address."""
        while address and address not in self._open:
            address = address.rpartition("/")[0]
        return self._open.get(address, self._turn)

    def _close(self, span: Span, *, failed: bool) -> None:
        if usage := self._usage.pop(span, None):
            span.set_attribute("gen_ai.usage.input_tokens", usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", usage.output_tokens)
        if failed:
            span.set_status(StatusCode.ERROR)
        span.end()
