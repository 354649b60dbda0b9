"""Bad input, limits and vanishing peers cost no more than they must."""

import os
import resource
from contextlib import suppress

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import DataFrame, RstStreamFrame, WindowUpdateFrame

from gateway import eventually
from http2_peer import GRPC_HEAD, OK, grpc_request, message
from proxy_support import INTERNAL, RESOURCE_EXHAUSTED, UNAVAILABLE, answer, assert_serves

pytest_plugins = ["rig"]


def test_a_malformed_head_costs_its_stream_and_reaches_no_backend(rig):
    client, server = rig.pair()
    good = grpc_request()
    for head in (
        [*good, ("X-Upper", "1")],
        [*good, ("x-split", "a\r\nb: c")],
        [*good, ("x-nul", "a\0b")],
        [*good, ("connection", "close")],
        [*good, ("te", "gzip")],
        [*good, (":path", "/again")],
        [*good, ("content-length", "ten")],
        [field for field in good if field[0] != ":path"],
        grpc_request("no-slash"),
        grpc_request("/a b"),
    ):
        assert client.request(head).await_reset() == ErrorCodes.PROTOCOL_ERROR, head
    assert_serves(client, server)


def test_a_body_shorter_than_its_length_never_ends_cleanly(rig):
    client, server = rig.pair()
    call, served = client.open("/t.T/Call", ("content-length", "100")), server.next()
    assert call.data(b"short", end=True).await_reset() == ErrorCodes.PROTOCOL_ERROR
    served.await_reset()
    assert "END" not in served.events


@pytest.mark.parametrize(
    "wire, error",
    [
        (b"\0\0\1\0\0\0\0\0\0x", ErrorCodes.PROTOCOL_ERROR),
        (b"\0\0\1\1\4\0\0\0\1\xff", ErrorCodes.COMPRESSION_ERROR),
        (b"\xff\xff\xff\1\4\0\0\0\1", ErrorCodes.FRAME_SIZE_ERROR),
    ],
    ids=["DATA on stream 0", "bad HPACK", "huge frame"],
)
def test_a_broken_frame_costs_only_its_own_connection(rig, wire, error):
    server = rig.server()
    gateway = rig.proxy(server)
    bystander, offender = rig.client(gateway), rig.client(gateway)
    call, served = bystander.call(), server.next()
    offender.send(wire)
    assert offender.await_close() == [error]
    served.reply(b"unharmed")
    assert answer(call) == "unharmed"


@pytest.mark.parametrize("ending", ["finished", "cancelled"])
@pytest.mark.parametrize("frame", ["DATA", "HEADERS"])
def test_a_frame_on_a_stream_that_the_client_closed_is_an_error(rig, ending, frame):
    client, server = rig.pair()
    call, served = client.call(), server.next()
    if ending == "finished":
        served.await_end().reply()
        call.await_end()
    else:
        call.reset()
    if frame == "DATA":
        call.data(b"late")
    else:
        call.headers(grpc_request())
    error = ErrorCodes.STREAM_CLOSED if frame == "DATA" else ErrorCodes.PROTOCOL_ERROR
    assert client.await_close() == [error]
    assert len(server.streams) == 1


def test_late_resets_and_window_updates_are_harmless(rig):
    client, server = rig.pair()
    assert_serves(client, server)
    client.send(WindowUpdateFrame(1, window_increment=1), RstStreamFrame(1), RstStreamFrame(1))
    assert_serves(client, server)


def test_header_size_is_an_exact_limit_on_a_request(rig):
    client, server = rig.pair(extra="limits: {header_size: 2KiB}")
    room = 2048 - sum(len(name + value) + 32 for name, value in grpc_request("/x", ("x-pad", "")))
    why = "the request's headers exceed 2048 bytes (limits.header_size)"
    assert client.call("/x", ("x-pad", "p" * (room + 1))).status() == (RESOURCE_EXHAUSTED, why)
    client.call("/x", ("x-pad", "p" * room))
    assert server.next().await_head()["x-pad"] == "p" * room


@pytest.mark.parametrize("block", ["headers", "trailers"])
def test_an_oversized_block_from_a_backend_fails_only_its_call(rig, block):
    client, server = rig.pair()
    other_call, other = client.call(), server.next()
    call, served = client.call(), server.next()
    padding = [(f"x-{number}", "p" * 30_000) for number in range(4)]
    if block == "headers":
        served.headers(GRPC_HEAD + padding)
    else:
        served.headers(GRPC_HEAD).headers(OK + padding, end=True)
    why = f"upstream main: {server.address} sent {block} of over 65536 bytes (limits.header_size)"
    assert call.status() == (RESOURCE_EXHAUSTED, why)
    other.reply(b"unharmed")
    assert answer(other_call) == "unharmed"


def test_one_huge_field_from_a_backend_is_a_failure_and_not_a_hang(rig):
    """nghttp2 decodes no field of over 64 KiB, and so loses the connection's HPACK state."""
    client, server = rig.pair()
    call = client.call()
    server.next().headers(GRPC_HEAD).headers([*OK, ("x-huge", "p" * 70_000)], end=True)
    assert call.status()[0] == UNAVAILABLE
    assert_serves(client, server)


def test_a_malformed_reply_fails_its_call_and_a_broken_frame_its_connection(rig):
    client, server = rig.pair()
    call = client.call()
    server.next().headers([*GRPC_HEAD, ("x-split", "a\r\nb: c")])
    assert call.status()[0] == INTERNAL
    call = client.call()
    server.next().peer.send(b"\0\0\1\0\0\0\0\0\0x")
    why = f"upstream main: {server.address} was lost: it broke the HTTP/2 protocol"
    assert call.status() == (UNAVAILABLE, why)
    assert_serves(client, server)


def test_an_upload_over_buffered_bytes_fails_and_frees_what_it_held(rig):
    server = rig.server(credits=False, INITIAL_WINDOW_SIZE=100)
    client = rig.client(rig.proxy(server, extra="limits: {buffered_bytes: 1MiB}"))
    held, held_served = client.open().data(bytes(600_000)), server.next()
    over, over_served = client.open(), server.next()
    code, why = over.data(bytes(600_000)).status()
    assert code == RESOURCE_EXHAUSTED and "(limits.buffered_bytes)" in why
    assert over_served.await_reset() == ErrorCodes.CANCEL
    held.data(bytes(200_000), end=True)
    assert held_served.resume().await_end().body == bytes(800_000)


def test_a_download_over_buffered_bytes_fails(rig):
    server = rig.server()
    gateway = rig.proxy(server, extra="limits: {buffered_bytes: 1MiB}")
    client = rig.client(gateway, credits=False, INITIAL_WINDOW_SIZE=100)
    call = client.call()
    assert server.next().headers(GRPC_HEAD).data(bytes(2 << 20)).await_reset() == ErrorCodes.CANCEL
    assert call.resume().status()[0] == RESOURCE_EXHAUSTED
    assert_serves(client, server)


def test_connections_over_the_limit_are_closed_until_one_leaves(rig):
    server = rig.server()
    gateway = rig.proxy(server, extra="limits: {connections: 2}\nworkers: 2")
    first, second = rig.client(gateway), rig.client(gateway)
    for client in first, second:
        client.call(), server.next()
    assert rig.socket(gateway).recv(1) == b""
    gateway.await_log(r"closing new connections while 2 are open \(limits.connections\)")
    assert_serves(second, server)
    first.close()

    def admitted():
        with suppress(AssertionError):
            return rig.client(gateway)

    assert_serves(eventually(admitted), server)


def test_running_out_of_descriptors_only_delays_new_connections(rig):
    server = rig.server()
    gateway = rig.proxy(server)
    client, pid = rig.client(gateway), gateway.process.pid
    assert_serves(client, server)
    taken = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    first_free = min(set(range(len(taken) + 1)) - taken)
    usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (first_free, usual[1]))
    late = rig.http1(gateway).request("GET /..")
    gateway.await_log("cannot accept a connection: Too many open files")
    assert_serves(client, server)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    assert late.reply().status == 400


def test_the_stream_limit_is_announced_and_enforced(rig):
    client, server = rig.pair(extra="limits: {streams: 2}")
    assert client.remote[SettingCodes.MAX_CONCURRENT_STREAMS] == 2
    client.call()
    server.next()
    assert_serves(client, server)
    client.call()
    server.next()
    client.call()
    assert client.await_close() == [ErrorCodes.PROTOCOL_ERROR]
    assert len(server.streams) == 3


def test_thousands_of_calls_on_a_connection_can_be_cancelled_at_once(rig):
    client, server = rig.pair()
    calls = [client.open() for _ in range(2500)]
    served = [server.next() for _ in calls]
    client.send(*(RstStreamFrame(call.id, error_code=ErrorCodes.CANCEL) for call in calls))
    assert {stream.await_reset() for stream in served} == {ErrorCodes.CANCEL}
    assert_serves(client, server)


@pytest.mark.parametrize(
    "reset",
    [b"\0\0\4\3\0%b\0\0\0\x08", b"\0\0\4\x08\0%b\x7f\xff\xff\xff"],
    ids=["sent by the client", "provoked by overflowing a window"],
)
def test_a_flood_of_resets_ends_its_connection(rig, reset):
    gateway = rig.proxy(rig.server(is_mute=True), upstream="connect_timeout: 600s")
    client = rig.client(gateway)
    head = b"\0\0\6\1\4%b\x83\x86\x84\1\1t"  # POST http://t/
    for first in range(1, 400_000, 2000):
        ids = (number.to_bytes(4, "big") for number in range(first, first + 2000, 2))
        client.send(*(head % one + reset % one for one in ids))
        with suppress(AssertionError):
            client.sync()
        if client.is_closed:
            break
    assert [error for _, error in client.goaways] == [ErrorCodes.ENHANCE_YOUR_CALM]
    rig.client(gateway).sync()


def test_clients_that_vanish_at_any_stage_leave_nothing_behind(rig):
    server = rig.server()
    gateway = rig.proxy(server, upstream="protocol: http2")
    assert_serves(rig.client(gateway), server)
    idle = gateway.descriptors()
    leavers = [rig.http1(gateway).send(wire) for wire in (b"", b"PRI * HT", b"GET / HTTP/1.1\r\nH")]
    leavers.append(rig.http1(gateway).request("POST /", "Content-Length: 9").send(b"half"))
    leavers.append(rig.http1(gateway).request("GET /").request("GET /pipelined"))
    served = [server.next(), server.next()]
    client = rig.client(gateway, credits=False)
    client.open().data(message(b"half")[:7])
    served.append(server.next().headers(GRPC_HEAD).data(bytes(500_000)))
    client.send(DataFrame(1, data=b"half a frame").serialize()[:12])
    for leaver in *leavers, client:
        leaver.close()
    assert [stream.await_reset() for stream in served] == [ErrorCodes.CANCEL] * 3
    eventually(lambda: gateway.descriptors() == idle)


@pytest.mark.parametrize("route", ["", "hedge: 1h"])
def test_the_body_of_a_reply_whose_status_is_below_100_reaches_no_client(rig, route):
    server = rig.server()
    client = rig.http1(rig.proxy(server, upstream="protocol: http2", route=route))
    client.request("GET /")
    server.next().headers([(":status", "099")]).data(b"HTTP/1.1 200 OK\r\n\r\n")
    reply = client.reply()
    assert reply.status == 500 and b"it has no valid :status" in reply.body
