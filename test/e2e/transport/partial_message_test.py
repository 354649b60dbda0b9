"""A client gets all of a small reply message, or none of it."""

import pytest

from http2_peer import GRPC_HEAD, OK, message
from proxy_support import INTERNAL, UNAVAILABLE

pytest_plugins = ["rig"]

SMALL = 64 << 10


@pytest.mark.parametrize("size, sent", [(10, 1), (10, 5), (10, 14), (SMALL, SMALL + 4)])
def test_a_backend_that_dies_in_mid_message_leaves_none_of_it(rig, size, sent):
    client, server = rig.pair()
    call, served = client.call(), server.next().headers(GRPC_HEAD)
    served.data(message(b"whole") + message(bytes(size))[:sent]).peer.sync()
    served.peer.close()
    assert call.status()[0] == UNAVAILABLE and call.body == message(b"whole")


def test_the_same_holds_over_http1(rig):
    server = rig.server()
    client = rig.http1(rig.proxy(server))
    client.request("POST /t.T/Call", "Content-Type: application/grpc", body=message(b""))
    served = server.next().headers(GRPC_HEAD).data(message(b"whole") + message(b"half")[:7])
    served.peer.sync()
    served.peer.close()
    reply = client.reply()
    assert (reply.body, reply.trailers["grpc-status"]) == (message(b"whole"), str(UNAVAILABLE))


def test_half_a_message_is_never_a_success(rig):
    client, server = rig.pair()
    call = client.call()
    server.next().headers(GRPC_HEAD).data(message(b"half")[:7]).headers(OK, end=True)
    assert call.status() == (INTERNAL, "the backend ended its reply in mid-message")


def test_a_large_message_is_relayed_as_it_comes(rig):
    client, server = rig.pair()
    call, wire = client.call(), message(bytes(SMALL + 1))
    served = server.next().headers(GRPC_HEAD)
    for end in 6, len(wire) - 1, len(wire):
        served.data(wire[served.sent : end])
        assert call.await_body(end) == wire[:end]


def test_messages_split_anywhere_arrive_whole_through_a_small_window(rig):
    server = rig.server()
    call = rig.client(rig.proxy(server), INITIAL_WINDOW_SIZE=4000).call()
    wire = b"".join(message(bytes([i]) * size) for i, size in enumerate([0, 1, SMALL, 70000] * 12))
    served = server.next().headers(GRPC_HEAD)
    for at in range(0, len(wire), 9973):
        served.data(wire[at : at + 9973])
    served.headers(OK, end=True)
    assert call.status() == (0, "") and call.body == wire
