"""Spans, as a collector receives them."""

import signal
import time

import pytest

from admin_support import ADMIN, Admin, read_lines, reload
from config_support import SAMPLE, in_upstream
from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from http2_peer import http_request
from proxy_support import UNAVAILABLE, UNIMPLEMENTED, answer, make_calls, named
from rest_support import LIBRARY, ask
from tracing_support import ERROR, otlp_type

pytest_plugins = ["config_support", "rig", "tracing_support"]

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SAMPLED = ("traceparent", f"00-{TRACE}-{PARENT}-01")


@pytest.fixture
def traced(rig):
    def start(collector, *servers, upstream="", route="", tracing="sample: 0", extra=""):
        addresses = ", ".join(getattr(one, "address", one) for one in servers)
        return rig.serve(f"""{ADMIN}{extra}
tracing: {{upstream: otel, {tracing}}}
upstreams:
  otel: {{endpoints: [{getattr(collector, "address", collector)}]}}
  main: {{endpoints: [{addresses}], {upstream}}}
routes: [{{match: /t., upstream: main, {route}}}]""")

    return start


def test_a_sampled_call_has_a_server_span_and_a_client_span(rig, traced, collector):
    server, before = rig.server(), time.time_ns()
    gateway = traced(collector, server, route="name: tests", tracing="service: edge")
    call = rig.client(gateway).call("/t.T/Call", SAMPLED, ("tracestate", "a=b"))
    served = server.next().await_end()
    served.reply()
    assert call.status() == (0, "")
    (outer,), (inner,), _ = collector.wait(2)
    assert (outer.trace, outer.parent) == (TRACE, PARENT)
    assert (inner.trace, inner.parent) == (TRACE, outer.id)
    head = served.await_head()
    assert (head["traceparent"], head["tracestate"]) == (f"00-{TRACE}-{inner.id}-01", "a=b")
    assert before < outer.start <= inner.start < inner.end <= outer.end < time.time_ns()
    for span in outer, inner:
        assert (span.service, span.name, span.status.code) == ("edge", "t.T/Call", 0)
        assert (span["rpc.system.name"], span["rpc.method"]) == ("grpc", "t.T/Call")
        assert (span["rpc.response.status_code"], span["rpc.grpc.status_code"]) == ("OK", 0)
    assert (outer["fangate.route"], outer["client.address"]) == ("tests", "127.0.0.1")
    assert f"{inner['server.address']}:{inner['server.port']}" == server.address
    Admin(gateway).await_metric("spans_exported_total", 2)


def test_the_callers_decision_is_followed_and_a_bad_context_starts_a_trace(
    rig, traced, collector, tmp_path
):
    server, log = rig.server(), tmp_path / "calls.log"
    client = rig.client(traced(collector, server, tracing="sample: 1", extra=f"access_log: {log}"))

    def forwarded(*values):
        fields = [("traceparent", value) for value in values]
        call = client.call("/t.T/Call", ("tracestate", "a=b"), *fields)
        served = server.next().await_end()
        served.reply()
        assert call.status() == (0, "")
        return served.await_head()

    assert forwarded(f"00-{TRACE}-{PARENT}-00")["traceparent"] == f"00-{TRACE}-{PARENT}-00"
    later = forwarded(f"cc-{TRACE}-{PARENT}-ff-more")["traceparent"]
    assert later.startswith(f"00-{TRACE}-") and later.endswith("-03")
    good = SAMPLED[1]
    bad = [good.upper(), good + "-x", good[:-1], "ff" + good[2:], good.replace(PARENT, "0" * 16)]
    heads = [forwarded(*values) for values in [[], [good, good], *[[value] for value in bad]]]
    assert not any("tracestate" in head for head in heads)
    traces = {head["traceparent"].split("-")[1] for head in heads}
    assert len(traces - {TRACE}) == 7
    assert {span.trace for span in collector.wait(16)[0] if not span.parent} == traces
    assert {line["traceparent"][3:35] for line in read_lines(log, 9)} == traces | {TRACE}


def test_sample_is_the_share_of_calls_that_start_a_trace(rig, traced, collector):
    gateway = traced(collector, rig.server(named("a")), tracing="sample: 0.2")
    client = rig.client(gateway)
    assert all(answer(call) for call in [client.call() for _ in range(500)])
    gateway.stop()  # The spans that wait for their batch are sent first.
    assert 40 < len(collector.spans) / 2 < 170  # Over six standard deviations.


def test_a_fanout_through_two_gateways_is_one_trace(rig, traced, collector, cleanup):
    fanout = "fanout: partial, merge: concat"
    dead = dead_address(cleanup)
    leaves = [
        traced(collector, rig.server(named("")), other, route=fanout, tracing="service: leaf")
        for other in [rig.server(named("")), dead]
    ]
    root = traced(collector, *leaves, route=fanout, tracing="sample: 1, service: root")
    assert rig.client(root).call().status() == (0, "")
    servers, clients, _ = collector.wait(9)
    assert len({span.trace for span in collector.spans}) == 1
    (top,) = [span for span in servers if not span.parent]
    assert top.service == "root"
    assert (top["fangate.fanout.succeeded"], top["fangate.fanout.total"]) == (3, 4)

    def children(parent, spans):
        return [span for span in spans if span.parent == parent.id]

    assert len(children(top, clients)) == 2
    for shard in children(top, clients):
        (leaf,) = children(shard, servers)
        assert (leaf.service, len(children(leaf, clients))) == ("leaf", 2)
    (failed,) = [span for span in clients if span.status.code == ERROR]
    assert (failed["error.type"], str(failed["server.port"])) == ("UNAVAILABLE", dead.split(":")[1])


def test_each_attempt_has_a_span_and_only_server_faults_fail_the_call(rig, traced, collector):
    server = rig.server()
    call = rig.client(traced(collector, server, route="retry: 2")).call("/t.T/Call", SAMPLED)
    for code in [UNAVAILABLE, 5]:
        fields = [("content-type", "application/grpc"), ("grpc-status", str(code))]
        fields.append(("grpc-message", "not UTF-8: %FF"))
        server.next().await_end().headers([(":status", "200"), *fields], end=True)
    assert call.status()[0] == 5
    (outer,), attempts, _ = collector.wait(3)
    assert [span["error.type"] for span in attempts] == ["UNAVAILABLE", "NOT_FOUND"]
    assert (outer["rpc.response.status_code"], outer.status.code) == ("NOT_FOUND", 0)


def test_a_wait_for_a_slot_has_a_span_and_held_work_keeps_its_own(rig, traced, collector):
    server = rig.server()
    gateway = traced(collector, server, upstream="slots: 1, on_cancel: hold")
    client = rig.client(gateway)
    first, served = client.call("/t.T/First", SAMPLED), server.next().await_end()
    second = client.call("/t.T/Second", SAMPLED)
    eventually(lambda: Admin(gateway).family("device_queued"))
    first.reset()
    collector.wait(1)
    served.reply()
    server.next().await_end().reply()
    assert second.status() == (0, "")
    (cancelled, waited), (held, attempt), (queue,) = collector.wait(5)
    assert (held.parent, held["rpc.response.status_code"]) == (cancelled.id, "OK")
    assert (queue.name, queue.parent) == ("queue", waited.id)
    assert queue.start < cancelled.end < held.end <= queue.end <= attempt.start


def test_http_and_unrouted_calls_have_spans(rig, traced, collector):
    server = rig.server(lambda stream: stream.await_end().headers([(":status", "503")], end=True))
    client = rig.client(traced(collector, server, upstream="protocol: http2", route="name: web"))
    request = http_request("GET", "/t.html?secret=1", SAMPLED)
    assert client.request(request, end=True).await_head()[":status"] == "503"
    assert client.call("/no.Such/Call", SAMPLED).status()[0] == UNIMPLEMENTED
    (outer, unrouted), (inner,), _ = collector.wait(3)
    assert (outer.name, inner.name) == ("GET web", "GET")
    for span in outer, inner:
        assert (span["url.path"], span["http.response.status_code"]) == ("/t.html", 503)
        assert (span["error.type"], span.status.code) == ("503", ERROR)
    assert (unrouted["rpc.method"], unrouted["rpc.method_original"]) == ("_OTHER", "no.Such/Call")


def test_json_and_a_gathers_calls_are_traced_as_rpcs(rig, collector, typed):
    gateway = rig.serve(f"""
tracing: {{upstream: otel, sample: 1}}
upstreams:
  otel: {{endpoints: [{collector.address}]}}
  main: {{endpoints: [{typed(LIBRARY, {}).address}]}}
routes: [{{match: /library., upstream: main}}, {{match: /fangate.v1., upstream: local}}]""")
    calls = [{"method": "/library.Books/Get", "json": {}}] * 2
    json = "content-type: application/json"
    reply = ask(gateway, "POST /fangate.v1.Fanout/Gather", {"calls": calls}, json)
    assert reply.status == 200, reply.text
    (outer,), inner, _ = collector.wait(3)
    assert outer.name == "fangate.v1.Fanout/Gather"
    assert [(span.name, span.parent) for span in inner] == [("library.Books/Get", outer.id)] * 2


def test_a_reload_turns_tracing_off_and_on_under_an_open_call(rig, traced, collector):
    server = rig.server()
    gateway = traced(collector, server)
    client, admin = rig.client(gateway), Admin(gateway)
    call, served = client.call("/t.T/Call", SAMPLED), server.next().await_end()
    reload(gateway, ("tracing:", "# tracing:"))
    served.reply()
    assert call.status() == (0, "")
    admin.await_metric("spans_dropped_total", 2)
    client.call("/t.T/Call", SAMPLED)
    assert server.next().await_head()["traceparent"] == SAMPLED[1]
    reload(gateway, ("# tracing:", "tracing:"))
    client.call("/t.T/Again", SAMPLED)
    server.next().await_end().reply()
    assert collector.wait(2)[0][0].name == "t.T/Again"


def test_spans_that_a_collector_rejects_or_never_gets_are_counted(rig, traced, collector):
    collector.reply = otlp_type("ExportTraceServiceResponse")(
        partial_success={"rejected_spans": 1}
    ).SerializeToString()
    gateway = traced(collector, rig.server(named("a")))
    client, admin = rig.client(gateway), Admin(gateway)
    assert answer(client.call("/t.T/Call", SAMPLED)) == "a"
    admin.await_metric("spans_dropped_total", 1)
    collector.server.stop()
    assert answer(client.call("/t.T/Call", SAMPLED)) == "a"
    admin.await_metric("spans_dropped_total", 3)
    assert admin.metrics()["spans_exported_total"] == 1
    gateway.await_log("cannot export spans to upstream otel: UNAVAILABLE")


def test_a_collector_that_never_answers_costs_only_spans(rig, traced, cleanup):
    gateway = traced(rig.server(), dead_address(cleanup), tracing="sample: 1")
    make_calls(gateway, "/t.T/" + "x" * 500, 2500)
    assert Admin(gateway).metrics()["spans_dropped_total"] > 0
    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait(PATIENCE) == 0
    assert "drain_timeout" not in gateway.log


def test_check_reports_wrong_tracing(check):
    for text, words in [
        (SAMPLE + "tracing: otel", 'there is no upstream "otel"'),
        (SAMPLE + "tracing: {sample: 1}", 'lacks "upstream"'),
        (SAMPLE + "tracing: {upstream: search, sample: 5}", "write a number from 0 to 1"),
        (SAMPLE + "tracing: {upstream: search, sample: nan}", "write a number from 0 to 1"),
        (in_upstream("protocol: http1") + "tracing: search", "OTLP over gRPC"),
    ]:
        (report,) = check(text)
        assert words in report
