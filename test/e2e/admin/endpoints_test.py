"""Each endpoint's calls, errors and latency: in /metrics, in /status and on the status page."""

import threading

from admin_support import ADMIN, Admin, reload
from gateway import eventually
from grpc_backend import dead_address
from http1_server import Http1Server, response
from proxy_support import DEADLINE_EXCEEDED, answer, named
from typed_backend import BUILTIN

pytest_plugins = ["browser", "rig"]


def calls_of(admin):
    """Maps an endpoint and a code to the number of calls."""
    return {key[1:]: count for key, count in admin.family("endpoint_calls_total").items()}


def test_every_call_of_a_fan_out_is_counted_on_every_reactor(rig, cleanup):
    live, dead = rig.server(named("a")), dead_address(cleanup)
    route = "fanout: partial, merge: concat"
    gateway = rig.proxy(live, dead, route=route, extra=f"{ADMIN}workers: 2")
    admin = Admin(gateway)
    assert admin.metrics()["endpoint_calls_total", "main", live.address, "OK"] == 0
    for client in [rig.client(gateway), rig.client(gateway)]:
        assert [answer(client.call()) for _ in range(3)] == ["a"] * 3
    assert calls_of(admin) == {(live.address, "OK"): 6, (dead, "UNAVAILABLE"): 6}
    assert admin.metrics()["endpoint_duration_seconds_count", "main", live.address] == 6
    first, second = admin.status()["upstreams"][0]["endpoints"]
    assert (first["calls"], first["codes"], sum(first["duration"]["buckets"])) == (6, {"OK": 6}, 6)
    assert second["codes"] == {"OK": 0, "UNAVAILABLE": 6} and "shard" not in second


def test_health_checks_and_reflection_are_not_counted(rig, typed):
    server = typed(BUILTIN)
    gateway = rig.proxy(server, upstream="health_check: {interval: 10ms}", extra=ADMIN)
    eventually(lambda: len(server.calls) > 3)
    assert rig.http1(gateway).request("POST /no.Such/Method", body=b"{}").reply().status != 200
    assert server.questions and calls_of(Admin(gateway)) == {}


def test_a_hedges_loser_is_cancelled_and_its_time_counts(rig):
    stalled, quick = rig.server(), rig.server(named("quick"))
    gateway = rig.proxy(stalled, quick, route="hedge: 100ms", extra=ADMIN)
    assert answer(rig.client(gateway).call()) == "quick"
    admin = Admin(gateway)
    assert calls_of(admin) == {(stalled.address, "CANCELLED"): 1, (quick.address, "OK"): 1}
    assert admin.metrics()["endpoint_duration_seconds_sum", "main", stalled.address] > 0.09


def test_an_attempt_that_the_deadline_ends_is_an_error(rig):
    stalled = rig.server()
    gateway = rig.proxy(stalled, route="timeout: 100ms", extra=ADMIN)
    assert rig.client(gateway).call().status()[0] == DEADLINE_EXCEEDED
    assert calls_of(Admin(gateway)) == {(stalled.address, "DEADLINE_EXCEEDED"): 1}


def test_each_http_attempt_counts_under_its_status(rig, cleanup):
    first, second = Http1Server(), Http1Server()
    cleanup.callback(first.close)
    cleanup.callback(second.close)
    gateway = rig.proxy(first, second, upstream="protocol: http1", route="retry: 2", extra=ADMIN)
    client = rig.http1(gateway).request("GET /")
    first.next().send(response(b"busy", status="503 Busy"))
    second.next().send(response(b"gone", status="404 Not Found"))
    assert client.reply().status == 404
    expected = {(first.address, "UNAVAILABLE"): 1, (second.address, "NOT_FOUND"): 1}
    eventually(lambda: calls_of(Admin(gateway)) == expected)


def test_counts_last_as_long_as_their_endpoint_is_listed(rig):
    kept, dropped = rig.server(named("kept")), rig.server(named("dropped"))
    gateway = rig.proxy(kept, dropped, upstream="connect_timeout: 30s", extra=ADMIN)
    admin, client = Admin(gateway), rig.client(gateway)
    assert {answer(client.call()) for _ in range(4)} == {"kept", "dropped"}
    reload(gateway, ("30s", "31s"), (f', "{dropped.address}"', ""))
    kept.peers[0].await_close()
    assert answer(client.call()) == "kept"
    assert calls_of(admin) == {(kept.address, "OK"): 3}


def keep_calling(cleanup, client):
    is_over = threading.Event()

    def work():
        while not is_over.wait(0.02):
            client.call().status()

    worker = threading.Thread(target=work)
    worker.start()
    cleanup.callback(worker.join)
    cleanup.callback(is_over.set)


def test_the_page_groups_replicas_and_marks_the_straggler(rig, cleanup, page):
    quick = [rig.server(named("x")).address for _ in range(4)]
    stalled, dead = rig.server(lambda stream: None).address, dead_address(cleanup)
    shards = [("a", quick[0]), ("<img>", stalled), ("a", quick[1]), ("<img>", quick[2])]
    shards += [("c", dead), ("c", quick[3])]
    endpoints = ", ".join(f"{{shard: '{shard}', address: {one}}}" for shard, one in shards)
    gateway = rig.serve(f"""{ADMIN}
upstreams: {{search: {{endpoints: [{endpoints}], balance: round_robin}}}}
routes: {{match: /t., upstream: search, fanout: all, merge: concat, hedge: 300ms}}""")
    keep_calling(cleanup, rig.client(gateway))
    page.browser.get(f"http://{Admin(gateway).address}/")

    def marked_as_slow():
        row = page.row("endpoints", stalled)
        return row.get("Cause", "").startswith("Slow: ") and row

    slow = eventually(marked_as_slow)
    assert (slow["Shard"], slow["Health"], slow["Errors/s"]) == ("<img>", "Up", "0")
    assert float(slow["Cancelled/s"]) > 0 and slow["99th"].endswith("s")
    assert float(page.row("endpoints", quick[3])["Calls/s"]) > 0
    rows = "[...document.querySelectorAll('#endpoints tr')].slice(1)"
    assert page.evaluate(f"{rows}.map(r => [r.cells[1].innerText, r.cells[2].innerText])") == [
        *(["a", quick[0]], ["", quick[1]]),
        *(["<img>", stalled], ["", quick[2]]),
        *(["c", dead], ["", quick[3]]),
    ]
    assert page.evaluate(f"{rows}[4].className").split() == ["bad"]
    assert page.evaluate("document.images.length") == 0 and page.browser.get_log("browser") == []


def test_a_long_table_keeps_the_shard_in_trouble(rig, cleanup, page, tmp_path):
    dead = dead_address(cleanup)
    idle = [f"{{shard: s{i // 2}, address: 'unix:{tmp_path}/{i}'}}" for i in range(1, 400)]
    endpoints = ", ".join([f"{{shard: s0, address: {dead}}}", *idle][::-1])
    gateway = rig.serve(f"""{ADMIN}
upstreams: {{search: {{endpoints: [{endpoints}]}}}}
routes: [{{match: /t., upstream: search}}, {{match: /fangate.v1., upstream: local}}]""")
    body = '{"calls": [{"method": "/t.T/Call", "payload": "", "target": "%s"}]}' % dead
    rig.http1(gateway).request("POST /fangate.v1.Fanout/Gather", body=body.encode()).reply()
    page.browser.get(f"http://{Admin(gateway).address}/")
    assert eventually(lambda: page.row("endpoints", dead))["Health"] == "Down"
    assert page.row("endpoints", f"unix:{tmp_path}/1")["Shard"] == "s0"
    assert page.text("#endpoints p").startswith("Showing 300 of 400 endpoints")
