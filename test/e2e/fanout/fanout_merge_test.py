"""What a fan-out route does with messages: merges, compression and limits."""

import hashlib
import random
import threading

import pytest
from grpc import Compression
from grpc import StatusCode as Code

from fanout_support import METHOD, Fanout, Worker, answering, coverage, outcome
from gateway import PATIENCE
from grpc_backend import failure
from many_ports import ManyPorts

MIB = 1 << 20


def test_concat_of_empty_messages_is_one_empty_message(serve, backend):
    shards = [backend() for _ in range(3)]
    assert list(Fanout(serve, shards, "fanout: all, merge: concat").stream()) == [b""]


def test_one_is_the_earliest_success_with_its_own_metadata(serve, cleanup):
    shards = [Worker(cleanup), Worker(cleanup)]
    client = Fanout(serve, shards, "fanout: all, merge: one")
    call = client.start()
    for name, shard in ("b", shards[1]), ("a", shards[0]):
        each = shard.next()
        each.context.send_initial_metadata([("x-head", name)])
        each.context.set_trailing_metadata([("x-tail", name)])
        client.reply(each, name.encode())
    assert call.result() == b"b"
    assert dict(call.initial_metadata())["x-head"] == "b"
    assert dict(call.trailing_metadata())["x-tail"] == "b"


@pytest.mark.parametrize("merge", ["one", "concat"])
@pytest.mark.parametrize(
    "replies, fault",
    [
        ([b"a", b"b"], "sent a second reply; only `merge: stream` takes several"),
        ([], "ended its reply with no message"),
    ],
)
def test_an_endpoint_must_reply_exactly_once(serve, backend, merge, replies, fault):
    shard = backend(answering(*replies))
    call = Fanout(serve, [shard], f"fanout: all, merge: {merge}").start()
    assert outcome(call) == (Code.INTERNAL, f"upstream shards: {shard.address} {fault}")


def test_partial_leaves_out_an_endpoint_that_replied_twice(serve, backend):
    twice = backend(answering(b"a", b"b"))
    call = Fanout(serve, [twice, backend()], "fanout: partial, merge: concat").start(b"x")
    assert (call.result(), coverage(call)) == (b"x", ["1/2", f"{twice.address} INTERNAL"])


@pytest.mark.parametrize("requests, got", [([b"a", b"b"], "a second"), ([], "none")])
def test_a_fanout_takes_exactly_one_request(serve, backend, requests, got):
    shard = backend()
    call = Fanout(serve, [shard], "fanout: all, merge: concat").channel.stream_unary(METHOD)
    assert outcome(failure(call, iter(requests), timeout=PATIENCE)) == (
        Code.UNIMPLEMENTED,
        f"a fan-out takes one request message, and got {got}",
    )
    assert shard.paths == []


# Streams.


def test_stream_passes_on_every_message_as_it_arrives(serve, cleanup):
    shards = [Worker(cleanup), Worker(cleanup)]
    replies = Fanout(serve, shards, "fanout: all, merge: stream").stream()
    a, b = (shard.next() for shard in shards)
    for call, message in (b, b"1"), (a, b""), (b, b"3"):
        call.send(message)
        assert next(replies) == message
    a.reply(b"last")
    b.reply(b"last")
    assert (list(replies), coverage(replies)) == ([b"last"] * 2, ["2/2"])


def test_a_stream_may_have_no_messages(serve, backend):
    shards = [backend(answering()) for _ in range(2)]
    replies = Fanout(serve, shards, "fanout: all, merge: stream").stream()
    assert (list(replies), coverage(replies)) == ([], ["2/2"])


def test_a_failure_ends_a_stream_of_all(serve, cleanup):
    shards = [Worker(cleanup), Worker(cleanup)]
    replies = Fanout(serve, shards, "fanout: all, merge: stream").stream()
    a, b = (shard.next() for shard in shards)
    a.send(b"a")
    assert next(replies) == b"a"
    b.fail(Code.ABORTED, "compacted")
    assert outcome(failure(next, replies)) == (Code.ABORTED, "compacted")
    assert a.ended.wait(PATIENCE)


def test_a_stream_of_partial_outlives_an_endpoint(serve, cleanup):
    shards = [Worker(cleanup), Worker(cleanup)]
    client = Fanout(serve, shards, "fanout: partial, merge: stream")
    replies = client.stream()
    a, b = (shard.next() for shard in shards)
    client.fail(a, Code.ABORTED)
    b.reply(b"b")
    assert (list(replies), coverage(replies)) == ([b"b"], ["1/2", f"{shards[0].address} ABORTED"])


def test_a_watch_gets_replies_while_its_request_is_open_until_it_sends_again(serve, cleanup):
    shard, may_send = Worker(cleanup), threading.Event()
    cleanup.callback(may_send.set)

    def requests():
        yield b"watch"
        may_send.wait(PATIENCE)
        yield b"again"

    client = Fanout(serve, [shard], "fanout: all, merge: stream")
    replies = client.channel.stream_stream(METHOD)(requests(), timeout=PATIENCE)
    call = shard.next()
    call.send(b"event")
    assert next(replies) == b"event"
    may_send.set()
    assert failure(next, replies).code() == Code.UNIMPLEMENTED
    assert call.ended.wait(PATIENCE)


def test_a_slow_reader_holds_back_every_endpoint_of_a_stream(serve, backend):
    count, size, sent = 256, 128 << 10, []

    def flood(name):
        def handler(requests, context):
            for serial in range(count):
                sent.append(serial)
                yield bytes([name, serial]) * (size // 2)

        return backend(handler)

    shards = [flood(0), flood(1)]
    client = Fanout(serve, shards, "fanout: all, merge: stream", "{buffered_bytes: 16MiB}")
    channel = client.gateway.channel(("grpc.http2.bdp_probe", 0))
    replies = channel.unary_stream(METHOD)(b"", timeout=PATIENCE)
    messages = [next(replies)[:2]]
    before = None
    while before != (before := len(sent)):  # Until the endpoints stand still.
        for _ in range(100):
            client.sync()
    assert len(sent) < count

    for message in replies:
        assert message == message[:2] * (size // 2)
        messages.append(message[:2])
    for name in 0, 1:
        assert [serial for origin, serial in messages if origin == name] == list(range(count))


# Compression.


def test_a_compressed_request_reaches_every_endpoint(serve, backend):
    client = Fanout(serve, [backend(), backend()], "fanout: all, merge: concat")
    assert client.start(b"z" * 9999, compression=Compression.Gzip).result() == b"z" * 19998


def test_replies_are_inflated_before_they_are_joined(serve, backend):
    parts = [random.Random(seed).randbytes(100_000).hex().encode() for seed in range(3)]
    kinds = [Compression.Gzip, None, Compression.Deflate]
    shards = [backend(answering(part, compression=kind)) for part, kind in zip(parts, kinds)]
    assert Fanout(serve, shards, "fanout: all, merge: concat").start().result() == b"".join(parts)


def test_a_stream_mixes_endpoints_with_different_encodings(serve, backend):
    parts = [b"g" * (64 << 10), b"d" * (32 << 10)]  # Multiples of the inflater's buffer.
    kinds = [Compression.Gzip, Compression.Deflate]
    shards = [backend(answering(p, b"", p, compression=kind)) for p, kind in zip(parts, kinds)]
    replies = Fanout(serve, shards, "fanout: all, merge: stream").stream()
    assert sorted(replies) == sorted([*parts, b""] * 2)


# Limits.


@pytest.mark.parametrize("compression", [None, Compression.Gzip])
def test_message_size_bounds_a_reply_to_the_byte(serve, backend, compression):
    fits, over = (backend(answering(bytes(n), compression=compression)) for n in (4096, 4097))
    client = Fanout(serve, [over, fits], "fanout: partial, merge: concat", "{message_size: 4KiB}")
    call = client.start()
    assert call.result() == bytes(4096)
    assert coverage(call) == ["1/2", f"{over.address} RESOURCE_EXHAUSTED"]


def test_a_gzip_bomb_is_stopped_at_message_size_and_not_inflated(serve, backend):
    bomb = backend(answering(bytes(32 * MIB), compression=Compression.Gzip))
    client = Fanout(serve, [bomb], "fanout: first", "{message_size: 1MiB, buffered_bytes: 4MiB}")
    assert outcome(client.start()) == (
        Code.RESOURCE_EXHAUSTED,
        f"upstream shards: {bomb.address}: a message exceeds {MIB} bytes (limits.message_size)",
    )


def test_message_size_bounds_the_request_and_the_merged_reply(serve, cleanup):
    shard = ManyPorts(cleanup, 2)
    client = Fanout(serve, shard.addresses, "fanout: all, merge: concat", "{message_size: 100}")
    assert outcome(client.start(bytes(101))) == (
        Code.RESOURCE_EXHAUSTED,
        "a message exceeds 100 bytes (limits.message_size)",
    )
    assert shard.paths == []
    assert outcome(client.start(bytes(51))) == (
        Code.RESOURCE_EXHAUSTED,
        "the merged reply exceeds 100 bytes (limits.message_size)",
    )
    assert client.start(bytes(50)).result() == bytes(100)


def test_a_large_request_is_held_once_for_all_its_endpoints(serve, cleanup):
    shard = ManyPorts(
        cleanup, 16, lambda requests, _: iter([hashlib.sha256(next(requests)).digest()])
    )
    client = Fanout(serve, shard.addresses, "fanout: all, merge: concat", "{buffered_bytes: 5MiB}")
    request = random.Random(0).randbytes(3 * MIB)
    assert client.start(request).result() == hashlib.sha256(request).digest() * 16


def test_replies_over_buffered_bytes_fail_the_call_and_are_given_back(serve, cleanup):
    shard = ManyPorts(cleanup, 4, lambda requests, _: iter([bytes(int(next(requests)))]))
    client = Fanout(serve, shard.addresses, "fanout: all, merge: concat", "{buffered_bytes: 2MiB}")
    call = client.start(b"900000")
    assert call.code() == Code.RESOURCE_EXHAUSTED
    assert "buffered_bytes" in call.details()
    assert client.start(b"200000").result() == bytes(800000)


def test_a_compressed_stream_is_inflated_no_faster_than_it_is_read(serve, backend):
    messages = [bytes([serial]) * (256 << 10) for serial in range(200)]
    shard = backend(answering(*messages, compression=Compression.Gzip))
    client = Fanout(serve, [shard], "fanout: all, merge: stream", "{buffered_bytes: 8MiB}")
    channel = client.gateway.channel(("grpc.http2.bdp_probe", 0))
    replies = channel.unary_stream(METHOD)(b"", timeout=PATIENCE)
    assert next(replies) == messages[0]
    assert shard.stop(grace=PATIENCE)  # All 50 MiB fit in one window, so it has sent them.
    assert list(replies) == messages[1:]
