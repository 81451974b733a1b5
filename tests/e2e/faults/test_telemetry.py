"""What a served turn leaves in the logs, the metrics and the traces."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import Request
from starlette.responses import Response

from tests.server.sockets import listening

from .scene import APP, Stream, approval, create, metric

TRACE, PARENT = "ab" * 16, "cd" * 8


def test_logs_are_json_with_the_response_and_tenant_and_no_content(serve, job):
    env = {"REJOINDER_API_KEYS": "acme/ann/clerk:key-sesame", "REJOINDER_LOG_LEVEL": "debug"}
    server, headers = serve(APP, env=env), {"authorization": "Bearer key-sesame"}
    body = job.body("log line", "say Said in private.", "ask Asked in private?")
    paused = create(server, body, headers=headers | {"x-request-id": "first"})
    for _ in range(2):
        done = create(server, approval(paused, "approve"), headers=headers)
    server.stop()

    assert not any(word in server.output() for word in ("in private", "sesame", "approve"))
    lines = [json.loads(line) for line in server.output().splitlines()]

    def logged(message, *names):
        return [tuple(map(line.get, names)) for line in lines if line["message"] == message]

    about = ("response_id", "tenant")
    assert logged("The turn ended.", *about, "outcome") == [
        (paused["id"], "acme", "paused"),
        (done["id"], "acme", "completed"),
    ]
    assert logged("A request was settled.", *about, "call_id", "outcome", "user", "roles") == [
        (done["id"], "acme", paused["output"][-1]["call_id"], "answered", "ann", ["clerk"])
    ]
    assert logged("A step's own line.", *about, "request_id") == [(paused["id"], "acme", "first")]


def test_metrics_count_outcomes_latency_first_deltas_and_tokens(serve, job):
    server = serve(APP)
    job.release("tool")
    usage = Stream(server, {"model": "clerk", "input": str(job.folder)}).finish()["usage"]
    create(server, job.body("ask Well?"))
    create(server, job.body("fail it"))
    for agent, outcome in (("clerk", "completed"), ("script", "paused"), ("script", "failed")):
        assert metric(server, "turns_total", agent=agent, outcome=outcome) == 1
    assert metric(server, "turn_seconds_count") == 3
    assert metric(server, "first_delta_seconds_count") == 1
    assert metric(server, "tokens_total", kind="output") == usage["output_tokens"] > 0
    assert metric(server, "running_turns") == metric(server, "open_streams") == 0


@pytest.mark.slow
def test_spans_continue_the_callers_trace_across_a_restart_and_are_sent_before_exit(serve, job):
    spans = []

    async def collector(scope, receive, send):
        export = ExportTraceServiceRequest.FromString(await Request(scope, receive).body())
        spans.extend(export.resource_spans[0].scope_spans[0].spans)
        await Response()(scope, receive, send)

    with listening(collector) as url:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": url,
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
            "NO_PROXY": "127.0.0.1",
            "REJOINDER_DRAIN_SECONDS": "0",
        }
        server, body = serve(APP, env=env), {"model": "office", "input": str(job.folder)}
        stream = Stream(server, body, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
        job.reached("tool")
        server.stop()
        before = list(spans)
        job.release("tool")
        stream.resume(server.start()).finish()
        server.stop()

    names = {span.span_id.hex(): span.name for span in spans} | {PARENT: "the caller"}
    parents = {span.name: names[span.parent_span_id.hex()] for span in before}
    assert parents == parents | {
        "turn office": "the caller",
        "call office": "turn office",
        "step log": "call office",
        "call clerk": "call office",
        "model": "call clerk",
        "tool look_up": "call clerk",
    }
    assert {span.name for span in spans[len(before) :]} >= {"turn office", "tool look_up", "model"}
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert not any(str(job.folder) in str(span) for span in spans)
