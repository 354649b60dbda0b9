"""The access log, and the headers that tie its lines to a trace."""

import json
import os
import re
import signal
import subprocess
from datetime import datetime, timezone

import grpc
import pytest

from admin_support import ADMIN, HOSTILE, Admin, read_lines, reload
from fanout_support import Client, Worker, listed
from gateway import BINARY, PATIENCE, eventually
from grpc_backend import dead_address
from proxy_support import answer, mirror, named, run
from typed_backend import SEARCH, fails, hits, post

pytest_plugins = ["rig"]

LOG = "access_log: calls.log\n"
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
UNROUTED = "listeners: 127.0.0.1:0\nroutes: [{match: /fangate., upstream: local}]\n"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.log"


def load(gateway, count, path="/x"):
    """Calls that the gateway refuses by itself, over four connections."""
    url = f"http://{gateway.address}{path}"
    assert f"{count} done" in run("h2load", "-n", count, "-c", 4, "-m", 50, url, text=True)


def test_a_line_tells_of_a_call(rig, log):
    server = rig.server(named("hello"))
    gateway = rig.proxy(server, extra=LOG)
    fields = [("x-request-id", "r1"), ("traceparent", TRACE), ("authorization", "Bearer secret")]
    before = datetime.now(timezone.utc).replace(microsecond=0)
    call = rig.client(gateway).call("/t.T/Call?key=secret", *fields, ("x-forwarded-for", "forged"))
    assert answer(call) == "hello"
    (line,) = read_lines(log, 1)
    assert re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{3}Z", line["time"])
    assert before <= datetime.fromisoformat(line.pop("time")) <= datetime.now(timezone.utc)
    assert 0 < line.pop("duration_ms") < 1000 * PATIENCE
    assert line == {
        "client": "127.0.0.1",
        "method": "POST",
        "path": "/t.T/Call",
        "request_id": "r1",
        "traceparent": TRACE,
        "route": "/",
        "upstream": "main",
        "endpoint": server.address,
        "code": "OK",
        "queue_ms": 0,
        "request_bytes": 8,
        "reply_bytes": 10,
    }
    assert log.stat().st_mode & 0o007 == 0


def test_plain_http_and_refusals_have_their_http_status(rig, log):
    server = rig.server(mirror)
    gateway = rig.proxy(server, upstream="protocol: http2", extra=LOG)
    client = rig.http1(gateway)
    assert client.request("PUT /a?token=secret", body=b"12345").reply().body == b"12345"
    client.request("GET /a/../b?token=secret", "X-Forwarded-For: forged").reply()
    assert rig.http1(gateway).send(b"GET /\x01?secret HTTP/1.1\r\n\r\n").reply().status == 400
    put, refused, garbled = read_lines(log, 3)
    keys = ["method", "path", "code", "http_status", "request_bytes", "reply_bytes"]
    assert [put[key] for key in keys] == ["PUT", "/a", "OK", 200, 5, 5]
    assert [refused[key] for key in keys] == ["GET", "/a/../b", "INVALID_ARGUMENT", 400, 0, 0]
    assert "dot segment" in refused["message"] and "route" not in refused
    assert refused["client"] == garbled["client"] == "127.0.0.1"
    assert garbled["http_status"] == 400 and "secret" not in log.read_text()


@pytest.mark.parametrize("upstream", ["", "slots: 1", "slots: 1, on_cancel: hold"])
def test_a_client_that_vanishes_is_cancelled_at_its_endpoint(rig, log, upstream):
    client, server = rig.pair(upstream=upstream, extra=LOG)
    client.call(), server.next()
    client.close()
    (line,) = read_lines(log, 1)
    assert (line["code"], line["endpoint"]) == ("CANCELLED", server.address)


def test_what_peers_write_stays_text_and_is_clipped(rig, log):
    client, server = rig.pair(extra=LOG)
    call = client.call('/"<' + "p" * 5000, ("x-request-id", '"}\\\t' + HOSTILE))
    ending = [("grpc-status", "2"), ("grpc-message", '%0A{"code":"OK"}%0D%1B%FF' + "m" * 5000)]
    server.next().headers([(":status", "200"), *ending], end=True)
    assert call.status()[0] == 2
    (line,) = read_lines(log, 1)
    assert line["path"] == '/"<' + "p" * 1021
    assert line["request_id"] == '"}\\\t' + HOSTILE
    assert line["message"].startswith('\n{"code":"OK"}\r\x1b\ufffdmmm')
    assert line["code"] == "UNKNOWN" and log.stat().st_size < 4096


def test_json_calls_keep_their_endpoint_message_and_coverage(serve, typed, cleanup, log):
    shard = typed(SEARCH, {"Query": hits(("a", 1)), "Echo": fails(grpc.StatusCode.NOT_FOUND, "no")})
    gateway = serve(f"""{LOG}
upstreams:
  one: {{endpoints: {shard.address}}}
  all: {{endpoints: {listed(shard, dead_address(cleanup))}}}
routes:
  - {{match: /search., upstream: one}}
  - {{match: /search.Search/Query, upstream: all, fanout: partial, merge: concat}}
  - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    calls = [{"method": f"/search.Search/{name}", "json": {}} for name in ["Query", "Echo", "Echo"]]
    post(gateway, "/search.Search/Echo", {})
    post(gateway, "/search.Search/Query", {})
    post(gateway, "/fangate.v1.Fanout/Gather", {"calls": calls, "policy": "TRY"})
    failed, fanned, gathered = read_lines(log, 3)
    keys = ["code", "http_status", "message", "endpoint"]
    assert [failed[key] for key in keys] == ["NOT_FOUND", 404, "no", shard.address]
    assert (fanned["code"], fanned["http_status"], fanned["coverage"]) == ("OK", 200, "1/2")
    assert (gathered["upstream"], gathered["coverage"]) == ("local", "1/3")
    assert "coverage" not in failed and "endpoint" not in fanned


@pytest.mark.parametrize("route", ["", "fanout: all, merge: one"])
def test_the_queue_wait_is_the_time_in_which_any_of_its_calls_waited(serve, cleanup, log, route):
    workers = [Worker(cleanup) for _ in range(2 if route else 1)]
    gateway = serve(f"""{LOG}
upstreams: {{a: {{endpoints: {listed(*workers)}, slots: 1}}}}
routes: [{{match: /t., upstream: a, {route}}}, {{match: /t.T/Late, upstream: a, timeout: 80ms}}]""")
    client = Client(gateway)
    calls = [client.start(metadata=[("x-request-id", name)]) for name in ["first", "second"]]
    late = client.start(method="/t.T/Late", metadata=[("x-request-id", "late")])
    assert late.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    for call in calls:
        for worker in workers:
            worker.next().reply(b"done")
        assert call.result() == b"done"
    gateway.stop()
    lines = {line.get("request_id"): line for line in read_lines(log)}
    assert lines["first"]["queue_ms"] == 0
    assert 0 < lines["late"]["queue_ms"] <= lines["late"]["duration_ms"]
    assert 80 <= lines["second"]["queue_ms"] <= lines["second"]["duration_ms"]


def test_retries_and_hedges_are_logged_and_counted_with_the_endpoint_that_won(rig, log):
    first, second = rig.server(), rig.server()
    route = "retry: {attempts: 2, backoff: 1ms}"
    balance = "balance: round_robin"
    gateway = rig.proxy(first, second, upstream=balance, route=route, extra=LOG + ADMIN)
    admin, client = Admin(gateway), rig.client(gateway)
    call = client.call()
    first.next().headers([(":status", "200"), ("grpc-status", "14")], end=True)
    second.next().await_end().reply(b"retried")
    assert answer(call) == "retried"
    reload(gateway, (route, "hedge: 10ms"))
    call = client.call()
    first.next(), second.next().await_end().reply(b"hedged")
    assert answer(call) == "hedged"
    retried, hedged = read_lines(log, 2)
    assert (retried["retries"], hedged["hedges"]) == (1, 1)
    assert "hedges" not in retried and "retries" not in hedged
    assert retried["endpoint"] == hedged["endpoint"] == second.address
    assert admin.family("retries_total") == admin.family("hedges_total") == {("/",): 1}


@pytest.mark.parametrize("word", ["on", "False", "stderr"])
def test_a_word_that_was_not_meant_as_a_path_is_a_mistake(tmp_path, word):
    (tmp_path / "gateway.conf").write_text(f"access_log: {word}\n{UNROUTED}")
    with pytest.raises(AssertionError, match="gateway.conf:1: .*write off, stdout, or a path"):
        run(BINARY, "--check", cwd=tmp_path)


def test_no_line_is_lost_or_torn_across_rotations_and_an_exit(serve, log, tmp_path, cleanup):
    gateway = serve(f"{LOG}workers: 2\n{UNROUTED}")
    command = ["h2load", "-n", "20000", "-c", "4", "-m", "10", f"http://{gateway.address}/x"]
    h2load = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    eventually(lambda: log.stat().st_size)
    for rotation in range(5):
        log.rename(tmp_path / f"calls.log.{rotation}")
        reload(gateway)
    assert "20000 done" in h2load.communicate(timeout=PATIENCE)[0]
    load(gateway, 4)
    gateway.stop()
    assert sum(len(read_lines(path)) for path in tmp_path.glob("calls.log*")) == 20004
    assert len(read_lines(log)) >= 4


def test_sighup_reopens_it_despite_a_bad_file_and_follows_a_good_one(rig, log, tmp_path):
    gateway = rig.serve(UNROUTED + "access_log: off")
    client = rig.client(gateway)

    def logs_to(path):
        client.call("/" + path.name).status()
        assert [line["path"] for line in read_lines(path, 1)] == ["/" + path.name]
        path.unlink()

    client.call("/unseen").status()
    reload(gateway, ("access_log: off", LOG))
    logs_to(log)
    reload(gateway, ("calls.log", "other.log"), ("routes", "roots"))
    logs_to(log)
    reload(gateway, ("roots", "routes"))
    reload(gateway, ("other.log", "nowhere/calls.log"))
    assert "cannot open the access log" in gateway.log
    logs_to(tmp_path / "other.log")
    with pytest.raises(AssertionError, match="nowhere/calls.log: No such file or directory"):
        run(BINARY, *gateway.process.args[1:])


def test_a_full_disk_fails_no_call_and_is_told_once(rig):
    gateway = rig.proxy(rig.server(named("a")), extra=ADMIN + "access_log: /dev/full")
    admin, client = Admin(gateway), rig.client(gateway)
    for count in [1, 2, 3]:
        assert answer(client.call()) == "a"
        admin.await_metric("access_log_dropped_lines_total", count)
    gateway.stop()
    assert gateway.log.count("the access log is dropping lines: No space left on device") == 1


def test_a_pipe_that_nobody_reads_holds_up_neither_calls_nor_the_exit(serve, cleanup):
    reading, writing = os.pipe()
    pipe = cleanup.enter_context(open(reading, "rb"))
    gateway = serve(f"{ADMIN}access_log: STDOUT\n{UNROUTED}", stdout=writing)
    os.close(writing)
    load(gateway, 16000, "/" + "x" * 1000)
    assert Admin(gateway).metrics()["access_log_dropped_lines_total"] > 0
    gateway.process.send_signal(signal.SIGTERM)
    assert gateway.process.wait(PATIENCE) == 0
    assert {json.loads(line)["code"] for line in pipe} == {"UNIMPLEMENTED"}
    gateway.await_log("the access log is stuck")
    assert gateway.log.count("dropping lines") == 1


def test_trace_headers_reach_every_sub_call_and_every_gateway_of_a_tree(serve, typed, tmp_path):
    seen = []

    def query(requests, context):
        fields = context.invocation_metadata()
        seen.append([[v for k, v in fields if k == key] for key in ["traceparent", "x-request-id"]])
        yield b""

    def gateway(name, *endpoints):
        return serve(f"""
            access_log: {name}.log
            upstreams: {{below: {{endpoints: {listed(*endpoints)}}}}}
            routes:
              - {{match: /search., upstream: below, fanout: all, merge: concat}}
              - {{match: /fangate.v1.Fanout/, upstream: local}}""")

    shards = [typed(SEARCH, {"Query": query}) for _ in range(3)]
    root = gateway("root", gateway("branch", *shards[:2]), shards[2])
    path, flags = "/search.Search/Query", ["-H", f"traceparent: {TRACE}", "-H", "X-Request-Id: r1"]
    metadata = [("traceparent", TRACE), ("x-request-id", "r1")]
    root.channel().unary_unary(path)(b"", timeout=PATIENCE, metadata=metadata)
    assert post(root, path, {}, *flags).status == 200
    calls = [{"method": path, "json": {}}, {"method": path, "payload": ""}]
    assert post(root, "/fangate.v1.Fanout/Gather", {"calls": calls}, *flags).json["succeeded"] == 2
    assert seen == [[[TRACE], ["r1"]]] * 12

    def traced(name):
        lines = read_lines(tmp_path / f"{name}.log")
        return [one["coverage"] for one in lines if one.get("traceparent") == TRACE]

    eventually(lambda: traced("root") == ["3/3", "3/3", "2/2"] and traced("branch") == ["2/2"] * 4)
