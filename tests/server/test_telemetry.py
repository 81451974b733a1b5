"""Logging, tracing and shared metrics are set up once per process, so each test starts its own."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request
from starlette.responses import Response

from rejoinder.engine import Usage
from rejoinder.server.telemetry.metrics import Metrics
from rejoinder.server.telemetry.spans import start_turn
from tests.server.sockets import listening


def run(code, **variables):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


LOGGING = r"""
    import logging
    from rejoinder.server.settings import load_settings
    from rejoinder.server.telemetry.logs import bind, configure_logging

    configure_logging(load_settings(log_level="debug"))
    bind(tenant="acme", request_id="req_1")
    for library in ("openai", "anthropic._base_client", "agent_framework._workflows._runner"):
        logging.getLogger(library).info("private prompt")
    text = "one\nforged\u2028forged\x1b\ud83d"
    extra = {"response_id": "resp_1", "content": "private words"}
    logging.getLogger("rejoinder").error("Got %s", text, extra=extra, exc_info=ValueError(text))
"""


def test_a_log_record_is_one_json_line_with_its_context_and_no_content():
    logged = run(LOGGING).stderr
    (line,) = map(json.loads, logged.splitlines())
    assert (line["tenant"], line["request_id"], line["response_id"]) == ("acme", "req_1", "resp_1")
    assert line["message"].startswith("Got one\nforged")
    assert line["exception"].startswith("ValueError")
    assert "private" not in logged


def test_text_logs_keep_a_clients_text_off_the_margin_and_show_content_when_told():
    logged = run(LOGGING, REJOINDER_LOG_FORMAT="text", REJOINDER_LOG_CONTENT="1").stderr
    assert "content=private words" in logged
    assert "\x1b" not in logged
    assert not any(line.startswith("forged") for line in logged.splitlines())


def samples(text):
    return {
        (sample.name.removeprefix("rejoinder_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_per_app():
    metrics, other = Metrics(), Metrics()
    metrics.turn_ended("refund", "completed", 0.5, Usage(7, 3))
    metrics.turn_ended("refund", "failed", 0.25, None)
    metrics.first_delta("refund", 0.125)
    metrics.takeover("refund")
    metrics.open_streams.inc()
    metrics.queue_depth(4)
    expected = {
        ("turns_total", "refund", "failed"): 1,
        ("turn_seconds_sum", "refund"): 0.75,
        ("first_delta_seconds_sum", "refund"): 0.125,
        ("tokens_total", "refund", "input"): 7,
        ("takeovers_total", "refund"): 1,
        ("open_streams",): 1,
        ("queue_depth",): 4,
    }
    assert expected.items() <= samples(metrics.render()[0].decode()).items()
    assert b"refund" not in other.render()[0]


def test_workers_report_their_sum_and_a_dead_ones_gauges_are_dropped():
    supervisor = """
        import subprocess, sys
        from rejoinder.server.telemetry.metrics import prepare_workers

        prepare_workers()
        worker = '''from rejoinder.server.telemetry.metrics import Metrics
        m = Metrics(); m.turn_ended("refund", "completed", 1, None); m.running_turns.inc()
        print(m.render()[0].decode())'''
        for _ in range(2):
            text = subprocess.check_output([sys.executable, "-c", worker], text=True)
        print(text)
    """
    seen = samples(run(supervisor).stdout)
    assert (seen["turns_total", "refund", "completed"], seen["running_turns",]) == (2, 1)


def test_there_are_no_spans_until_an_sdk_is_configured():
    assert start_turn("refund", "resp_1", "acme", None) is None


TRACE, PARENT = "ab" * 16, "cd" * 8
TRACING = f"""
    from rejoinder.engine import CallEvent
    from rejoinder.engine import StepEvent
    from rejoinder.engine import Usage
    from rejoinder.engine import UsageEvent
    from rejoinder.server.telemetry.spans import configure_tracing, start_turn

    configure_tracing()
    turn = start_turn("desk", "resp_1", "acme", "00-{TRACE}-{PARENT}-01")
    for event in [
        CallEvent("desk", "0", "started"),
        CallEvent("desk/billing", "0/1", "started"),
        StepEvent("desk", "0/10", "look_up", "started"),
        StepEvent("desk/billing", "0/1/0", "model", "started"),
        UsageEvent("desk/billing", "0/1/0", Usage(7, 3)),
        StepEvent("desk/billing", "0/1/0", "model", "finished"),
        StepEvent("desk/billing", "0/1/2/0", "tool:pay", "started"),
        StepEvent("desk/billing", "0/1/2/0", "tool:pay", "failed"),
    ]:
        turn.event(event)
    turn.end("completed")
"""


def test_spans_nest_continue_the_callers_trace_and_reach_the_collector():
    spans = {}

    async def collector(scope, receive, send):
        export = ExportTraceServiceRequest.FromString(await Request(scope, receive).body())
        spans.update({span.name: span for span in export.resource_spans[0].scope_spans[0].spans})
        await Response()(scope, receive, send)

    with listening(collector) as url:
        run(TRACING, OTEL_EXPORTER_OTLP_ENDPOINT=url, NO_PROXY="127.0.0.1")
    names = {span.span_id.hex(): name for name, span in spans.items()} | {PARENT: "the caller"}
    assert {name: names[span.parent_span_id.hex()] for name, span in spans.items()} == {
        "turn desk": "the caller",
        "call desk": "turn desk",
        "call billing": "call desk",
        "step look_up": "call desk",
        "model": "call billing",
        "tool pay": "call billing",
    }
    assert {span.trace_id.hex() for span in spans.values()} == {TRACE}
    assert [name for name, span in spans.items() if span.status.code] == ["tool pay"]
    for name in ("model", "turn desk"):
        counts = {each.key: each.value.int_value for each in spans[name].attributes}
        assert counts["gen_ai.usage.input_tokens"] == 7


def test_an_endpoint_without_the_extra_says_what_to_install():
    hidden = "\n    import sys; sys.modules['opentelemetry.exporter'] = None"
    with listening(Response()) as url, pytest.raises(AssertionError, match=r"rejoinder\[otel\]"):
        run(hidden + TRACING, OTEL_EXPORTER_OTLP_ENDPOINT=url)
