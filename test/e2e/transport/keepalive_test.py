"""Pings find a frozen backend, and never annoy a live one."""

import time

import grpc

from gateway import PATIENCE, eventually
from grpc_backend import Latched, failure
from process_backend import ProcessBackend
from proxy_support import UNAVAILABLE, answer, named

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


def test_a_worker_that_stops_after_a_quiet_spell_gets_no_new_calls_and_keeps_its_own(rig, cleanup):
    process = ProcessBackend(cleanup)
    upstream = "keepalive: 50ms, balance: round_robin"
    gateway = rig.proxy(process, rig.server(named("other")), upstream=upstream, extra="workers: 2")
    clients = [rig.client(gateway) for _ in range(2)]
    parked = clients[0].call("/t.T/Park")
    process.await_line("parked")
    time.sleep(0.3)  # By then the one ping that the server allows has been answered.
    process.freeze()
    gateway.await_log(f"{process.address} is avoided: it does not answer a ping")
    for client in clients:
        assert [answer(client.call()) for _ in range(4)] == ["other"] * 4
    process.thaw()
    process.unpark()
    assert answer(parked) == "ask"
    eventually(lambda: answer(clients[0].call()) == "ask")


def test_a_silent_worker_fails_new_calls_unless_they_queue_for_its_slots(rig, cleanup):
    process = ProcessBackend(cleanup)
    upstream = f"endpoints: [{process.address}], keepalive: 50ms, connect_timeout: 1s"
    gateway = rig.serve(f"""
        upstreams: {{plain: {{{upstream}}}, worker: {{{upstream}, slots: 1}}}}
        routes:
          - {{match: /plain/, upstream: plain, wait_for_ready: true}}
          - {{match: /plain/Hasty, upstream: plain}}
          - {{match: /worker/, upstream: worker, wait_for_ready: true}}
          - {{match: /worker/Hasty, upstream: worker}}""")
    client = rig.client(gateway)
    running = [client.call(f"/{name}/Park") for name in ("plain", "worker")]
    for _ in running:
        process.await_line("parked")
    process.freeze()
    gateway.await_log("is avoided", 2)
    assert client.call("/plain/Hasty").status()[0] == UNAVAILABLE
    queued = client.call("/worker/Hasty")
    client.sync()
    process.thaw()
    process.unpark()
    assert [answer(call) for call in (*running, queued)] == ["ask"] * 3
    assert answer(client.call("/plain/Echo")) == "ask"
