"""Connections to backends: replays, GOAWAY, stream limits, balancing and reconnection."""

import os
import socket

import grpc
from h2.errors import ErrorCodes

from gateway import PATIENCE, eventually
from grpc_backend import dead_address, failure
from http2_peer import GRPC_HEAD, message
from proxy_support import UNAVAILABLE, answer, assert_serves, named

pytest_plugins = ["rig"]


def revive(rig, address, handler=None):
    return rig.server(handler, ("127.0.0.1", int(address.rpartition(":")[2])))


def test_a_refused_stream_is_sent_again_whole(rig):
    client, server = rig.pair()
    payload = os.urandom(3 << 20)
    call = client.open()
    refused = server.next()
    call.data(payload, end=True)
    refused.await_end().reset(ErrorCodes.REFUSED_STREAM)
    repeat = server.next().await_end()
    assert (repeat.blocks, repeat.body) == (refused.blocks, payload)
    repeat.reply(b"second")
    assert answer(call) == "second"


def test_a_request_too_long_to_keep_is_not_sent_again(rig):
    client, server = rig.pair()
    call = client.open().data(bytes(6 << 20), end=True)
    server.next().await_end().reset(ErrorCodes.REFUSED_STREAM)
    assert call.status()[0] == UNAVAILABLE
    assert_serves(client, server)


def test_a_backend_that_refuses_everything_is_not_hammered(rig):
    server = rig.server(lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM))
    assert rig.client(rig.proxy(server)).call().status()[0] == UNAVAILABLE
    assert len(server.streams) == 9


def test_a_refused_call_moves_on_even_if_the_refuser_is_the_least_busy(rig):
    refuser, busy = rig.server(lambda stream: stream.reset(ErrorCodes.REFUSED_STREAM)), rig.server()
    client = rig.client(rig.proxy(busy, refuser))
    client.call()
    busy.next()
    busy.handler = named("busy")
    assert answer(client.call()) == "busy"
    assert len(refuser.streams) == 1


def test_a_call_that_may_have_started_is_never_sent_again(rig):
    client, server = rig.pair()
    call = client.call()
    server.next().peer.close()
    assert call.status()[0] == UNAVAILABLE
    call = client.call()
    server.next().headers(GRPC_HEAD).reset(ErrorCodes.REFUSED_STREAM)
    assert call.status()[0] == UNAVAILABLE
    assert_serves(client, server)


def test_after_goaway_old_streams_finish_and_the_rest_move_to_a_new_connection(rig):
    client, server = rig.pair()
    old_call, old = client.call("/t.T/Old"), server.next()
    crossing_call, _ = client.call("/t.T/Crossing"), server.next()
    old.peer.goaway(old.id)
    crossed = server.next().await_end()
    assert (crossed.await_head()[":path"], crossed.body) == ("/t.T/Crossing", message(b"ask"))
    assert_serves(client, server)
    assert [len(peer.streams) for peer in server.peers] == [2, 2]
    crossed.reply(b"crossed")
    old.reply(b"old")
    assert (answer(old_call), answer(crossing_call)) == ("old", "crossed")
    old.peer.await_close()


def test_retired_connections_with_long_streams_leave_room_for_new_ones(rig):
    client, server = rig.pair()
    for _ in range(260):  # An endpoint has at most 256 connections that take calls.
        client.open()
        watch = server.next()
        watch.peer.goaway(watch.id)
        watch.peer.sync()
    assert_serves(client, server)


def test_no_call_fails_while_a_real_server_keeps_retiring_connections(rig, backend):
    gateway = rig.proxy(backend(options=[("grpc.max_connection_age_ms", 20)]))
    call = gateway.channel().unary_unary("/t.T/Echo")
    for _ in range(40):
        calls = [call.future(b"x", timeout=PATIENCE) for _ in range(10)]
        assert [one.result() for one in calls] == [b"x"] * 10


def test_a_stream_limit_is_obeyed_from_the_start_by_opening_more_connections(rig):
    server = rig.server(is_mute=True, MAX_CONCURRENT_STREAMS=2)
    client = rig.client(rig.proxy(server, upstream="connect_timeout: 60s"))
    calls = [client.call() for _ in range(5)]
    client.sync()
    first = eventually(lambda: server.peers)[0]
    server.is_mute = False
    first.start()
    for served in [server.next() for _ in calls]:
        served.reply(b"done")
    assert [answer(call) for call in calls] == ["done"] * 5
    assert sorted(len(peer.streams) for peer in server.peers) == [1, 2, 2]


def test_pings_are_answered_here_and_backends_get_none(rig):
    client, server = rig.pair()
    client.call()
    peer = server.next().peer
    for _ in range(100):
        client.sync()
    peer.sync()
    assert peer.pings == []


def test_round_robin_takes_turns_call_by_call_however_busy_an_endpoint_is(rig):
    busy, idle = rig.server(), rig.server(named("idle"))
    client = rig.client(rig.proxy(busy, idle, upstream="balance: round_robin"))
    for _ in range(3):
        client.call()
        busy.next()
        assert answer(client.call()) == "idle"


def test_least_request_avoids_a_busy_endpoint(rig):
    busy = rig.server()
    client = rig.client(rig.proxy(busy, rig.server(named("a")), rig.server(named("b"))))
    client.call()
    busy.next()
    assert [answer(client.call()) for _ in range(6)] == list("ababab")


def test_a_hash_keeps_keys_in_place_and_moves_only_those_of_a_dead_endpoint(rig):
    servers = {name: rig.server(named(name)) for name in "abc"}
    gateway = rig.proxy(*servers.values(), upstream="balance: {hash: x-user}", extra="workers: 2")

    def placement():
        client = rig.client(gateway)
        return [answer(client.call("/t.T/Call", ("x-user", str(key)))) for key in range(60)]

    before = placement()
    assert set(before) == set("abc")
    assert placement() == before
    open_before = gateway.descriptors()
    servers["c"].close()
    eventually(lambda: gateway.descriptors() == open_before - 2)
    moves = set(zip(before, placement()))
    assert {("a", "a"), ("b", "b")} <= moves <= {("a", "a"), ("b", "b"), ("c", "a"), ("c", "b")}


def test_a_dead_endpoint_is_skipped_and_used_again_when_it_is_back(rig, cleanup):
    address = dead_address(cleanup)
    gateway = rig.proxy(address, rig.server(named("alive")))
    client = rig.client(gateway)
    assert [answer(client.call()) for _ in range(4)] == ["alive"] * 4
    revive(rig, address, named("back"))
    gateway.await_log(f"{address} is up")
    assert {answer(client.call()) for _ in range(2)} == {"alive", "back"}


def test_a_real_server_is_used_again_after_a_restart(rig, cleanup, backend):
    address = dead_address(cleanup)
    server, gateway = backend(address=address), rig.proxy(address)
    call = gateway.channel().unary_unary("/t.T/Echo")
    assert call(b"1", timeout=PATIENCE) == b"1"
    server.stop()
    assert failure(call, b"2", timeout=PATIENCE).code() == grpc.StatusCode.UNAVAILABLE
    assert failure(call, b"2", timeout=PATIENCE).code() == grpc.StatusCode.UNAVAILABLE
    backend(address=address)
    gateway.await_log("is up")
    assert call(b"3", timeout=PATIENCE) == b"3"


def test_wait_for_ready_holds_a_call_until_its_backend_starts(rig, cleanup):
    address = dead_address(cleanup)
    gateway = rig.proxy(address, route="wait_for_ready: true")
    client = rig.client(gateway)
    client.call("/t.T/Cancelled").reset()
    call = client.call()
    client.sync()
    gateway.await_log("is down")
    served = revive(rig, address).next().await_end()
    assert (served.await_head()[":path"], served.body) == ("/t.T/Call", message(b"ask"))
    served.reply(b"late")
    assert answer(call) == "late"


def test_a_backend_that_never_speaks_holds_up_no_other_route(rig):
    gateway = rig.serve(f"""
        upstreams:
          mute: {{endpoints: [{rig.server(is_mute=True).address}], connect_timeout: 600s}}
          alive: {{endpoints: [{rig.server(named("alive")).address}]}}
        routes: [{{match: /mute, upstream: mute}}, {{match: /, upstream: alive}}]""")
    client = rig.client(gateway)
    waiting = client.call("/mute")
    assert answer(client.call()) == "alive"
    assert waiting.events == []


def test_a_backend_that_never_speaks_is_down_after_connect_timeout(rig):
    server = rig.server(is_mute=True)
    call = rig.client(rig.proxy(server, upstream="connect_timeout: 50ms")).call()
    why = f"upstream main: {server.address} is down: Connection timed out"
    assert call.status() == (UNAVAILABLE, why)


def test_a_backend_that_speaks_http1_is_unavailable(rig, cleanup):
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(PATIENCE)
    address = "127.0.0.1:%d" % listener.getsockname()[1]
    call = rig.client(rig.proxy(address, upstream="connect_timeout: 60s")).call()
    cleanup.enter_context(listener.accept()[0]).sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
    why = f"upstream main: {address} is down: it does not speak HTTP/2"
    assert call.status() == (UNAVAILABLE, why)
