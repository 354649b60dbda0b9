"""When memory runs short, the client that holds the most without making progress gives way."""

import re
import socket
from pathlib import Path

import hpack
import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe import frame as frames

import misbehaving
from admin_support import ADMIN, Admin
from fanout_support import listed
from gateway import IS_SANITIZED, PATIENCE, eventually
from http2_peer import PREFACE, grpc_request, message
from proxy_support import RESOURCE_EXHAUSTED

pytest_plugins = ["rig"]

KIB, MIB = 1 << 10, 1 << 20
LIMIT = 16 * MIB
SHARDS = 4


def sized(requests, context):
    """Answers a number with that many bytes, and anything else with itself."""
    request = next(requests)
    yield bytes(int(request)) if request.isdigit() else request


@pytest.fixture
def shared(rig, backend):
    """Starts a gateway with a fan-out, a plain route and its own services."""

    def start(workers=1, limit=LIMIT):
        shards = [backend(sized) for _ in range(SHARDS)]
        return rig.serve(f"""
            {ADMIN}            workers: {workers}
            limits: {{buffered_bytes: {limit // MIB}MiB}}
            upstreams: {{shards: {{endpoints: {listed(*shards)}}}}}
            routes:
              - {{match: /all/, upstream: shards, fanout: all, merge: concat}}
              - {{match: /one/, upstream: shards}}
              - {{match: /fangate.v1., upstream: local}}""")

    return start


def held(gateway):
    return Admin(gateway).metrics()["buffered_bytes"]


def assert_honest_calls_succeed(gateway, size=256 * KIB):
    channel, payload = gateway.channel(("grpc.max_receive_message_length", -1)), b"x" * size
    for _ in range(3):
        calls = [channel.unary_unary("/all/Echo").future(payload, PATIENCE) for _ in range(3)]
        assert all(call.result() == payload * SHARDS for call in calls)
    eventually(lambda: held(gateway) <= LIMIT + MIB)


def assert_gave_way(calls):
    """Some were ended, and in a form that gRPC reads as RESOURCE_EXHAUSTED."""
    calls[0].peer.wait(lambda: any("END" in call.events or call.error for call in calls))
    for call in calls:
        if "END" in call.events:
            code, why = call.status()
            assert code == RESOURCE_EXHAUSTED and "limits.buffered_bytes" in why
        else:
            assert call.error in (None, ErrorCodes.ENHANCE_YOUR_CALM)


def unread_replies(rig, gateway, count, size):
    client, calls = rig.client(gateway, INITIAL_WINDOW_SIZE=0), []
    for _ in range(count):
        calls += misbehaving.never_reads(client, "/all/Get", b"%d" % (size // SHARDS), 1)
        client.wait(lambda: calls[-1].events)
    return calls


@pytest.mark.parametrize("workers", [1, 3])
def test_a_client_that_reads_nothing_gives_way(rig, shared, workers):
    gateway = shared(workers)
    calls = unread_replies(rig, gateway, 19, MIB)
    assert_honest_calls_succeed(gateway)
    assert_gave_way(calls)


def test_a_client_that_is_alone_may_hold_it_all_and_loses_nothing(rig, shared):
    calls = unread_replies(rig, shared(), 14, MIB)
    for call in calls:
        call.resume().credit(MIB)
        assert call.status() == (0, "") and call.body == message(bytes(MIB))


def test_the_client_that_holds_the_most_is_the_one_to_give_way(rig, shared):
    gateway = shared(workers=2)
    (modest,) = unread_replies(rig, gateway, 1, 64 * KIB)
    calls = unread_replies(rig, gateway, 15, MIB)
    assert_honest_calls_succeed(gateway)
    assert_gave_way(calls)
    assert modest.resume().status() == (0, "") and len(modest.body) == 64 * KIB + 5


def test_a_quiet_stream_outlives_a_shortage(rig, shared, backend):
    gateway = shared()
    watch = rig.client(gateway).open("/fangate.v1.Engine/Enqueue").data(message(b""))
    watch.await_head()
    for _ in range(3):
        unread_replies(rig, gateway, 10, MIB)
    assert_honest_calls_succeed(gateway)
    assert "END" not in watch.events and watch.error is None


def test_uploads_that_inflate_and_never_finish_give_way(rig, shared):
    gateway = shared()
    wire, client = misbehaving.compressed(bytes(2 * MIB)), rig.client(gateway)
    calls = misbehaving.withholds_the_last_byte(
        client, "/fangate.v1.Objects/Put", wire, 20, ("grpc-encoding", "gzip")
    )
    assert_gave_way(calls)
    assert_honest_calls_succeed(gateway)


def test_many_small_holders_give_way_to_one_large_call(rig, shared):
    gateway = shared()
    for _ in range(32):
        misbehaving.never_half_closes(rig.client(gateway), "/all/Echo", bytes(500 * KIB), 1)
    assert_honest_calls_succeed(gateway, 128 * KIB)


def test_an_http1_client_that_never_finishes_gives_way(rig, shared):
    gateway = shared()
    client = rig.http1(gateway).request("POST /fangate.v1.Objects/Put", "Content-Length: 20000000")
    client.send(b'{"name": "' + b"a" * (LIMIT - MIB))
    eventually(lambda: held(gateway) > LIMIT - MIB)
    assert_honest_calls_succeed(gateway)
    reply = client.reply()
    assert reply.status == 429 and b"had not finished sending its request" in reply.body


def test_a_client_that_does_not_read_its_socket_loses_the_connection(rig, shared):
    gateway = shared()
    connection = rig.socket(gateway)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    encoder = rig.client(gateway)
    wire = PREFACE
    wire += frames.SettingsFrame(0, {SettingCodes.INITIAL_WINDOW_SIZE: 1 << 30}).serialize()
    wire += frames.WindowUpdateFrame(0, window_increment=1 << 30).serialize()
    for stream in range(1, 80, 2):
        wire += encoder.encode_block(stream, grpc_request("/all/Get"))
        request = message(b"%d" % (MIB // SHARDS))
        wire += frames.DataFrame(stream, data=request, flags=["END_STREAM"]).serialize()
    connection.sendall(wire)
    eventually(lambda: held(gateway) > 2 * MIB)
    assert_honest_calls_succeed(gateway)


def resident_bytes(gateway):
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return int(re.search(r"RssAnon:\s*(\d+) kB", status)[1]) * KIB


def test_streams_that_sent_only_headers_are_counted(rig, shared):
    gateway = shared(limit=4 * MIB)
    clients = [rig.client(gateway) for _ in range(3)]
    calls = [call for one in clients for call in misbehaving.sends_only_headers(one, "/all/", 2000)]
    for client in clients:
        client.sync()
    eventually(lambda: sum("END" not in call.events for call in calls) < 4 * MIB // 2000)
    assert_honest_calls_succeed(gateway, 32 * KIB)


def test_streams_that_all_come_at_once_stay_near_the_limit(rig, shared):
    gateway = shared()
    before, encoder = resident_bytes(gateway), hpack.Encoder()
    blocks = [encoder.encode(grpc_request("/all/")) for _ in range(2)]
    streams = range(1, 20000, 2)
    heads = [frames.HeadersFrame(i, data=blocks[i > 1], flags=["END_HEADERS"]) for i in streams]
    wire = PREFACE + b"".join(one.serialize() for one in [frames.SettingsFrame(0), *heads])
    connections = [rig.socket(gateway) for _ in range(12)]
    for connection in connections:
        connection.sendall(wire)
    for connection in connections:
        connection.recv(1)
    assert_honest_calls_succeed(gateway, 32 * KIB)
    assert IS_SANITIZED or resident_bytes(gateway) < before + 3 * LIMIT


def test_memory_goes_back_to_the_system_after_a_burst(rig, shared):
    gateway = shared(limit=1024 * MIB)
    before = resident_bytes(gateway)
    client = rig.client(gateway, INITIAL_WINDOW_SIZE=0)
    calls = misbehaving.never_reads(client, "/all/Get", b"%d" % MIB, 16)
    client.wait(lambda: all(call.events for call in calls))
    survivor = rig.client(gateway)  # What it has pins the top of the heap.
    assert resident_bytes(gateway) > before + 48 * MIB
    client.close()
    eventually(lambda: held(gateway) < MIB)
    # A sanitizer's allocator is not the one that we trim.
    eventually(lambda: IS_SANITIZED or resident_bytes(gateway) < before + 8 * MIB)
    survivor.sync()
