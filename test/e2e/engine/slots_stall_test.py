"""Device slots, beside clients that are slow to send their request or to read the reply."""

import threading

import pytest

from fanout_support import Client
from gateway import PATIENCE
from http1_server import CHUNKED, Http1Server, chunk, response
from http2_peer import GRPC_HEAD, OK, message
from proxy_support import RESOURCE_EXHAUSTED

pytest_plugins = ["rig"]

ASK = message(b"ask")


@pytest.fixture
def server(rig):
    return rig.server()


def one_slot(rig, server, upstream=""):
    """Clients are dealt to its two reactors in turn."""
    return rig.proxy(server, upstream=f"slots: 1, {upstream}", extra="workers: 2")


def serve_next(server, path):
    """Answers the next call of that path. Each call before it must have been cancelled first."""
    while (stream := server.next()).await_head()[":path"] != path:
        assert not stream.body and stream.await_reset() is not None
    stream.await_end().reply(b"done")
    return stream


@pytest.mark.parametrize("upstream", ["queue_limit: 0", "on_cancel: hold"])
def test_calls_without_a_whole_message_keep_no_call_waiting(rig, server, upstream):
    gateway, large = one_slot(rig, server, upstream), message(bytes(3 << 20))
    slow, ready = rig.client(gateway), rig.client(gateway)
    late = {slow.open("/t.T/Late"): ASK}
    provisional = server.next()
    for request, sent in (ASK, 2), (ASK, 7), (large, len(large) - 1):
        late[slow.open("/t.T/Late").data(request[:sent])] = request[sent:]
    slow.sync()
    call = ready.call("/t.T/Ready")
    serve_next(server, "/t.T/Ready")
    assert provisional.await_reset() is not None and call.status() == (0, "")

    for (call, rest), request in zip(late.items(), [ASK, ASK, ASK, large]):
        call.data(rest, end=True)
        assert serve_next(server, "/t.T/Late").body == request
        assert call.status() == (0, "")


def test_a_server_may_speak_first_beside_a_call_where_both_ends_are_silent(serve, backend, rig):
    has_begun = threading.Event()

    def handler(requests, context):
        if ("x-greet", "1") in context.invocation_metadata():
            yield b"hello"
        has_begun.set()
        yield from requests

    gateway = one_slot(rig, backend(handler))
    silent = rig.client(gateway).open()
    assert has_begun.wait(PATIENCE)
    call = rig.client(gateway).open("/t.T/Talk", ("x-greet", "1"))
    assert call.await_body(10) == message(b"hello")
    assert call.data(ASK, end=True).status() == (0, "")
    assert silent.data(ASK, end=True).status() == (0, "") and silent.body == ASK


@pytest.mark.parametrize("second, code", [("a", 0), ("b", 14), (None, 5)])
def test_a_call_that_has_had_only_a_head_starts_again(rig, server, second, code):
    gateway = one_slot(rig, server)
    late = rig.client(gateway).open("/t.T/Late")
    server.next().headers([*GRPC_HEAD, ("x-session", "a"), ("date", "1")])
    late.await_head()
    rig.client(gateway).call("/t.T/Ready")
    serve_next(server, "/t.T/Ready")
    late.data(ASK, end=True)
    again = server.next().await_end()
    if second:
        again.headers([*GRPC_HEAD, ("x-session", second), ("date", "2")]).headers(OK, end=True)
    else:
        again.headers([*GRPC_HEAD, ("grpc-status", "5")], end=True)
    assert late.status()[0] == code and ":status" not in dict(late.blocks[1])


def test_a_client_that_does_not_answer_its_server_gives_way(rig, server):
    gateway = one_slot(rig, server, "on_cancel: hold")
    silent = rig.client(gateway).open()
    server.next().headers(GRPC_HEAD).data(message(b"hello"))
    silent.await_body(10)
    rig.client(gateway).call("/t.T/Ready")
    serve_next(server, "/t.T/Ready")
    code, cause = silent.status()
    assert code == RESOURCE_EXHAUSTED and "had not sent its request" in cause


def test_a_holder_gives_way_in_mid_message_but_not_between_messages(rig, server):
    gateway = rig.proxy(server, upstream="slots: 2, on_cancel: hold", extra="workers: 2")
    holders = rig.client(gateway)
    quiet, stalled = holders.open().data(ASK), holders.open().data(ASK + ASK[:6])
    streams = [server.next(), server.next()]
    rig.client(gateway).call("/t.T/Ready")
    serve_next(server, "/t.T/Ready")
    code, cause = stalled.status()
    assert code == RESOURCE_EXHAUSTED and "ran short of slots on" in cause
    streams[0].reply()
    assert quiet.status() == (0, "")


def test_a_client_that_does_not_read_gives_way_with_its_queued_calls(rig, backend):
    def handler(requests, context):
        yield bytes(3 << 20) if next(requests) == b"ask" else b"small"

    worker = backend(handler)
    gateway = rig.serve(f"""
        workers: 2
        upstreams: {{main: {{endpoints: [{worker.address}], slots: 1}}}}
        routes: [{{match: /t., upstream: main}}]""")
    deaf = rig.client(gateway, credits=False)
    calls = [deaf.call("/t.T/Large") for _ in range(20)]
    deaf.sync()
    assert Client(gateway).start(b"", "/t.T/Small").result() == b"small"
    assert worker.paths[:2] == ["/t.T/Large", "/t.T/Small"] and calls[0].await_reset()


@pytest.fixture
def http1(cleanup):
    server = Http1Server()
    cleanup.callback(server.close)
    return server


def test_an_http_call_takes_its_slot_once_its_body_has_come(rig, http1):
    gateway = one_slot(rig, http1, "protocol: http1")
    body = bytes(2 << 20)
    slow = rig.http1(gateway).request("POST /slow", f"Content-Length: {len(body)}").send(body[1:])
    ready = rig.http1(gateway).request("GET /ready")
    exchange = http1.next()
    assert exchange.line == "GET /ready HTTP/1.1"
    exchange.send(response(b"", "Connection: close"))
    assert ready.reply().status == 200
    slow.send(body[:1])
    assert (exchange := http1.next()).body() == body
    exchange.send(response())
    assert slow.reply().status == 200


def test_an_http_body_beyond_the_bound_is_streamed(rig, http1):
    gateway = one_slot(rig, http1, "protocol: http1")
    client = rig.http1(gateway).request("POST /large", f"Content-Length: {5 << 20}")
    client.send(bytes((4 << 20) + 100))
    assert http1.next().line == "POST /large HTTP/1.1"


def test_an_http_client_may_wait_for_a_reply_before_its_body_ends(rig, http1):
    client = rig.http1(one_slot(rig, http1, "protocol: http1"))
    client.request("POST /talk", "Transfer-Encoding: chunked").send(chunk(b"hello"))
    exchange = http1.next()
    assert exchange.chunk() == b"hello"
    exchange.send(CHUNKED)
    assert client.head().status == 200
    client.send(chunk(b"more"))
    assert exchange.chunk() == b"more"
