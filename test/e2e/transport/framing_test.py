"""A call keeps its shape and its meaning, frame by frame."""

import pytest
from h2.errors import ErrorCodes

import proxy_support as codes
from gateway import eventually
from http2_peer import GRPC_HEAD, OK, STAMP, grpc_request, message
from proxy_support import assert_serves

pytest_plugins = ["rig"]


def test_a_trailers_only_reply_stays_one_frame(rig):
    client, server = rig.pair()
    for status in "0", "5":
        block = [*GRPC_HEAD, ("grpc-status", status), ("grpc-message", "a%20b"), ("x-why", "so")]
        call = client.call()
        server.next().await_end().headers(block, end=True)
        assert call.await_end().events == ["HEADERS", "END"]
        assert call.blocks == [block]


def test_headers_and_trailers_stay_apart_with_no_message_between(rig):
    client, server = rig.pair()
    call, served = client.call(), server.next().await_end()
    peer = served.peer
    peer.send(peer.encode_block(served.id, GRPC_HEAD), peer.encode_block(served.id, OK, end=True))
    assert call.await_end().events == ["HEADERS", "HEADERS", "END"]
    assert call.blocks == [GRPC_HEAD, OK]


def test_headers_and_the_half_close_do_not_wait_for_a_message(rig):
    client, server = rig.pair()
    call = client.open()
    served = server.next().headers(GRPC_HEAD)
    assert call.await_head() == dict(GRPC_HEAD)
    call.data(end=True)
    assert served.await_end().events == ["HEADERS", "END"]


def test_a_request_gains_only_its_origin_and_hop_count(rig):
    client, server = rig.pair()
    fields = [("grpc-encoding", "snappy"), ("grpc-accept-encoding", "zstd, gzip"), ("x-none", "")]
    head = grpc_request("/t.T/Call?a=../b", *fields, authority="Api.Example:99")
    client.request(head)
    assert server.next().blocks == [[*head, *STAMP]]


def test_values_that_start_or_end_with_a_space_pass_unchanged(rig):
    """gRPC allows them, and its Go library sends them."""
    client, server = rig.pair()
    call = client.call("/t.T/Call", ("authorization", "Bearer "))
    client.sync()
    assert call.error is None
    served = server.next()
    assert served.await_head()["authorization"] == "Bearer "
    served.headers([*GRPC_HEAD, ("grpc-status", "5"), ("grpc-message", " no user: ")], end=True)
    assert call.status() == (5, " no user: ")


def test_expect_is_answered_here_and_a_requests_trailers_are_dropped(rig):
    client, server = rig.pair()
    call = client.open("/t.T/Call", ("expect", "100-continue"))
    assert call.await_head() == {":status": "100"}
    call.data(message(b"a")).headers([("x-late", "1")], end=True)
    served = server.next().await_end().reply()
    assert served.events == ["HEADERS", "DATA", "END"]
    assert call.await_end().blocks[1:] == [GRPC_HEAD, OK]


def test_an_early_reply_is_delivered_whole_before_the_reset(rig):
    server = rig.server()
    client = rig.client(rig.proxy(server), credits=False, INITIAL_WINDOW_SIZE=10)
    call, payload = client.open(), bytes(200_000)
    served = server.next().reply(payload)
    served.reset(ErrorCodes.NO_ERROR)
    served.peer.sync()
    client.sync()
    assert call.resume().await_reset() == ErrorCodes.NO_ERROR
    assert call.events == ["HEADERS", "DATA", "HEADERS", "END", "RST"]
    assert call.body == message(payload)


def test_a_reply_without_a_status_is_never_ok(rig):
    client, server = rig.pair()
    why = f"upstream main: {server.address} ended its reply without a grpc-status"
    call = client.call()
    server.next().headers(GRPC_HEAD).data(message(b"a"), end=True)
    assert call.status() == (codes.INTERNAL, why)
    call = client.call()
    server.next().headers(GRPC_HEAD).headers([("x-other", "1")], end=True)
    assert call.status() == (codes.UNKNOWN, why)
    call = client.call()
    server.next().headers(GRPC_HEAD, end=True)
    assert call.status() == (codes.UNKNOWN, why)


def test_a_complete_reply_survives_the_backend_closing(rig):
    server = rig.server()
    client = rig.client(rig.proxy(server), credits=False, INITIAL_WINDOW_SIZE=0)
    call, payload = client.call(), bytes(200_000)
    served = server.next().await_end().reply(payload)
    served.peer.close()
    client.sync()
    assert call.resume().status() == (0, "")
    assert call.body == message(payload)


def test_a_backend_lost_in_mid_stream_is_unavailable(rig):
    client, server = rig.pair()
    call = client.call()
    served = server.next().await_end().headers(GRPC_HEAD).data(message(b"a"))
    call.await_body(6)
    served.peer.close()
    why = f"upstream main: {server.address} was lost: it closed the connection"
    assert call.status() == (codes.UNAVAILABLE, why)


def test_a_reset_keeps_its_grpc_meaning(rig):
    client, server = rig.pair()
    for error, code in {
        ErrorCodes.NO_ERROR: codes.INTERNAL,
        ErrorCodes.PROTOCOL_ERROR: codes.INTERNAL,
        ErrorCodes.INTERNAL_ERROR: codes.INTERNAL,
        ErrorCodes.FLOW_CONTROL_ERROR: codes.INTERNAL,
        ErrorCodes.CANCEL: codes.CANCELLED,
        ErrorCodes.ENHANCE_YOUR_CALM: codes.RESOURCE_EXHAUSTED,
        ErrorCodes.INADEQUATE_SECURITY: codes.PERMISSION_DENIED,
    }.items():
        call = client.call()
        server.next().reset(error)
        why = f"upstream main: {server.address}: the stream was reset with {error.name}"
        assert call.status() == (code, why)


def test_an_http_error_keeps_its_grpc_meaning(rig):
    client, server = rig.pair()
    for status, code in {
        200: codes.UNKNOWN,
        400: codes.INTERNAL,
        401: codes.UNAUTHENTICATED,
        403: codes.PERMISSION_DENIED,
        404: codes.UNIMPLEMENTED,
        429: codes.UNAVAILABLE,
        500: codes.UNKNOWN,
        502: codes.UNAVAILABLE,
        503: codes.UNAVAILABLE,
        504: codes.UNAVAILABLE,
    }.items():
        call = client.call()
        head = [(":status", str(status)), ("content-type", "text/html")]
        server.next().headers(head).data(b"<html>", end=True)
        why = f"upstream main: {server.address} answered HTTP {status} (text/html), not gRPC"
        assert call.status() == (code, why)
        assert call.body == b""


def test_the_gateways_own_error_is_trailers_only_and_percent_encoded(rig):
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{rig.server().address}]}}}}
        routes: [{{match: /only, upstream: main}}]""")
    call = rig.client(gateway).call("/caf\u00e9/100%").await_end()
    why = "no route matches /caf%C3%A9/100%25"
    assert call.blocks == [[*GRPC_HEAD, ("grpc-status", "12"), ("grpc-message", why)]]
    assert call.events[:2] == ["HEADERS", "END"]


@pytest.mark.parametrize(
    "leave", [lambda call: call.reset(), lambda call: call.peer.close()], ids=["cancel", "close"]
)
def test_a_caller_that_leaves_resets_the_upstream_stream(rig, leave):
    client, server = rig.pair()
    call, served = client.open().data(message(b"a")), server.next()
    served.await_body(6)
    leave(call)
    assert served.await_reset() == ErrorCodes.CANCEL
    assert served.events == ["HEADERS", "DATA", "RST"]


def test_a_call_cancelled_before_there_is_a_connection_never_reaches_the_backend(rig):
    server = rig.server(is_mute=True)
    client = rig.client(rig.proxy(server, upstream="connect_timeout: 60s"))
    client.call("/t.T/Cancelled").reset()
    client.sync()
    eventually(lambda: server.peers)[0].start()
    assert_serves(client, server)
