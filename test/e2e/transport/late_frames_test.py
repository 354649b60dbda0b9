"""Frames that were on their way when their stream was reset do not cost the connection."""

from hyperframe.frame import DataFrame

from http2_peer import GRPC_HEAD, OK
from proxy_support import assert_serves

pytest_plugins = ["rig"]

LATE_FRAMES = 15_000  # More than the burst of nghttp2's glitch limit, and within a stream's window.


def late_frames(stream):
    return DataFrame(stream.id, data=b"x").serialize() * LATE_FRAMES


def test_a_backend_that_was_still_sending_keeps_its_connection(rig):
    client, server = rig.pair()
    call, served = client.open(), server.next().headers(GRPC_HEAD)
    call.reset()
    served.await_reset()
    served.peer.send(late_frames(served))
    served.peer.sync()
    assert_serves(client, server)
    assert len(server.peers) == 1


def test_a_client_that_was_still_sending_keeps_its_connection(rig):
    client, server = rig.pair()
    call = client.open()
    server.next().headers(GRPC_HEAD + OK, end=True).reset()
    call.await_reset()
    client.send(late_frames(call))
    assert_serves(client, server)
