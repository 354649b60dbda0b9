"""Pings find a frozen backend, and never annoy a live one."""

import time

import grpc

from gateway import PATIENCE, eventually
from grpc_backend import Latched, failure
from process_backend import ProcessBackend
from proxy_support import UNAVAILABLE

pytest_plugins = ["rig"]
EAGER = f"keepalive: {{interval: 10ms, timeout: {PATIENCE}s}}"


def test_a_default_grpc_server_does_not_object_to_a_long_silent_stream(rig, backend):
    handler = Latched()
    channel = rig.proxy(backend(handler), upstream=EAGER).channel()
    replies, served = channel.unary_stream("/t.T/Watch")(b"", timeout=PATIENCE), handler.next()
    for event in b"1", b"2":
        time.sleep(0.3)  # Thirty intervals. The server ends the connection at the fourth ping.
        served.send(event)
        assert next(replies) == event
    served.reply(b"3")
    assert list(replies) == [b"3"]


def test_a_backend_is_pinged_again_only_once_it_has_replied(rig):
    client, server = rig.pair(upstream=EAGER)
    call, served = client.call(), server.next()
    served.peer.wait(lambda: served.peer.pings)
    time.sleep(0.1)
    assert len(served.peer.pings) == 1
    served.headers([(":status", "200")])
    served.peer.wait(lambda: len(served.peer.pings) == 2)
    served.data(b"x")
    served.peer.wait(lambda: len(served.peer.pings) == 3)
    assert call.await_body(1) == b"x"


def test_an_unanswered_ping_closes_the_connection_and_fails_its_calls(rig):
    server = rig.server(answers_pings=False)
    client = rig.client(rig.proxy(server, upstream="keepalive: {interval: 200ms, timeout: 10ms}"))
    code, text = client.call().status()
    assert code == UNAVAILABLE and f"{server.address} was lost" in text and "keepalive" in text
    server.next().peer.await_close()


def test_a_stopped_process_cannot_hold_a_call(rig, cleanup):
    process = ProcessBackend(cleanup)
    upstream = "keepalive: {interval: 1s, timeout: 500ms}"
    channel = rig.proxy(process, upstream=upstream).channel()
    call = channel.unary_unary("/t.T/Echo")
    eventually(lambda: not call.future(b"alive").exception())  # A busy machine freezes it too.
    process.freeze()
    error = failure(call, b"frozen", timeout=PATIENCE)
    assert error.code() == grpc.StatusCode.UNAVAILABLE and "keepalive" in error.details()
