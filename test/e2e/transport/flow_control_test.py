"""Back-pressure is per stream, and is measured in the bytes that the gateway accepts."""

import os

from hyperframe.frame import DataFrame

from http2_peer import GRPC_HEAD, OK, message
from proxy_support import answer, assert_serves

pytest_plugins = ["rig"]

WINDOW = 1 << 20  # The gateway's, for each stream.


def test_twenty_stalled_uploads_cost_a_window_each_and_block_nobody(rig):
    server = rig.server(credits=False, INITIAL_WINDOW_SIZE=100)
    client = rig.client(rig.proxy(server))
    uploads = [(client.open(), server.next()) for _ in range(20)]
    assert [call.fill(served) for call, served in uploads] == [WINDOW] * 20
    assert_serves(client, server)
    call, served = uploads[0]
    served.resume()
    call.data(b"rest", end=True)
    assert served.await_end().body == bytes(WINDOW) + b"rest"


def test_twenty_stalled_downloads_cost_a_window_each_and_block_nobody(rig):
    server = rig.server()
    client = rig.client(rig.proxy(server), credits=False, INITIAL_WINDOW_SIZE=100)
    downloads = [(client.call(), server.next().headers(GRPC_HEAD)) for _ in range(20)]
    assert [served.fill(call) for call, served in downloads] == [WINDOW] * 20
    assert_serves(client, server)
    call, served = downloads[0]
    call.resume()
    served.data(b"rest").headers(OK, end=True)
    assert call.await_end().body == bytes(WINDOW) + b"rest"


def test_a_long_stream_holds_nothing_that_has_moved_on(rig):
    client, server = rig.pair(extra="limits: {buffered_bytes: 4MiB}")
    payload = os.urandom(24 << 20)
    call, served = client.open().data(payload, end=True), server.next()
    assert served.await_end().body == payload
    served.reply(payload)
    assert call.status() == (0, "")
    assert call.body == message(payload)


def test_padding_is_credited_both_ways(rig):
    client, server = rig.pair()
    call, served = client.open(), server.next().headers(GRPC_HEAD)
    count = WINDOW // 256 + 100
    for sender, receiver in (call, served), (served, call):
        for _ in range(count):
            sender.data(b"x", padding=255)
        assert receiver.await_body(count) == b"x" * count


def test_a_request_that_nobody_will_read_is_credited(rig):
    """Or a client that reads only after it has sent everything would wait for ever."""
    server = rig.server(credits=False, INITIAL_WINDOW_SIZE=0)
    client = rig.client(rig.proxy(server), credits=False, INITIAL_WINDOW_SIZE=0)
    call, served = client.open(), server.next()
    assert call.fill(served) == WINDOW
    served.reply(b"early")
    call.data(bytes(3 * WINDOW), end=True)
    assert answer(call.resume()) == "early"


def test_data_that_crosses_the_gateways_reset_is_dropped(rig):
    client, server = rig.pair()
    call = client.open()
    server.next().reply()
    call.await_reset()
    client.send(DataFrame(call.id, data=bytes(16384)).serialize() * 50)
    assert_serves(client, server)


def test_tiny_windows_and_empty_hpack_tables_are_obeyed(rig):
    settings = {"INITIAL_WINDOW_SIZE": 1, "HEADER_TABLE_SIZE": 0, "credits": False}
    server = rig.server(**settings)
    client = rig.client(rig.proxy(server), **settings)

    def sip(stream):
        for size in range(1, len(message(b"ask"))):
            assert len(stream.await_body(size)) == size
            stream.credit(1)
        assert stream.await_end().body == message(b"ask")

    for _ in range(2):
        call, served = client.call(), server.next()
        sip(served)
        served.reply(b"ask")
        sip(call)
        assert call.blocks == [GRPC_HEAD, OK]
