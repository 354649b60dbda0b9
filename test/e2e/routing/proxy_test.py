"""Calls pass through unchanged, between real gRPC clients and servers."""

import os
import queue

import grpc
import pytest

from gateway import PATIENCE, Gateway
from grpc_backend import Latched, failure
from proxy_support import run

pytest_plugins = ["rig"]

ROOMY = [("grpc.max_metadata_size", 1 << 20), ("grpc.max_receive_message_length", -1)]


def test_a_unary_call_passes_through(serve, backend):
    gateway = serve(f"""
        upstreams: {{echo: {{endpoints: [{backend().address}]}}}}
        routes: [{{match: /, upstream: echo}}]""")
    assert gateway.channel().unary_unary("/t.T/Echo")(b"hello", timeout=PATIENCE) == b"hello"


@pytest.fixture
def channel_to(rig, backend):
    """A grpcio channel, through a gateway, to a real server with that handler."""
    return lambda *handler: rig.proxy(backend(*handler, options=ROOMY)).channel(*ROOMY)


def test_a_server_stream_passes_through(channel_to):
    def spell(requests, context):
        yield from (bytes([letter]) for letter in next(requests))

    replies = channel_to(spell).unary_stream("/t.T/Spell")(b"abc", timeout=PATIENCE)
    assert list(replies) == [b"a", b"b", b"c"]


def test_a_client_stream_passes_through(channel_to):
    def join(requests, context):
        yield b"+".join(requests)

    call = channel_to(join).stream_unary("/t.T/Join")
    assert call(iter([b"a", b"", b"c"]), timeout=PATIENCE) == b"a++c"


def test_a_bidirectional_stream_takes_turns(channel_to):
    requests = queue.SimpleQueue()
    replies = channel_to().stream_stream("/t.T/Echo")(iter(requests.get, None), timeout=PATIENCE)
    for turn in b"one", b"two", b"three":
        requests.put(turn)
        assert next(replies) == turn
    requests.put(None)
    assert list(replies) == []
    assert replies.code() == grpc.StatusCode.OK


def test_a_message_has_no_size_limit(rig, backend):
    gateway = rig.proxy(backend(options=ROOMY), extra="limits: {message_size: 1KiB}")
    payload = os.urandom(20 << 20)
    assert gateway.channel(*ROOMY).unary_unary("/t.T/Echo")(payload, timeout=PATIENCE) == payload


def test_a_compressed_call_passes_through(channel_to):
    def compress(requests, context):
        context.set_compression(grpc.Compression.Gzip)
        yield from requests

    call = channel_to(compress).unary_unary("/t.T/Echo")
    assert call(b"z" * 9999, compression=grpc.Compression.Gzip, timeout=PATIENCE) == b"z" * 9999


@pytest.mark.parametrize(
    "metadata",
    [
        [("x-key", "1"), ("x-other", "2"), ("x-key", "3")],
        [("x-key-bin", bytes(range(256)))],
        [("x_under_score", "1")],
        [("x-big", "v" * (24 << 10))],
        [(f"x-{number}", str(number)) for number in range(150)],
    ],
    ids=["repeated", "binary", "underscores", "24 KiB", "150 keys"],
)
def test_metadata_passes_unchanged_in_every_block(channel_to, metadata):
    def ours(block):
        fields = [tuple(field) for field in block if field[0].startswith("x")]
        return [field for field in fields if not field[0].startswith("x-forwarded-")]

    def reflect(requests, context):
        context.send_initial_metadata(ours(context.invocation_metadata()))
        context.set_trailing_metadata(ours(context.invocation_metadata()))
        yield from requests

    method = channel_to(reflect).unary_unary("/t.T/Reflect")
    _, call = method.with_call(b"", metadata=metadata, timeout=PATIENCE)
    assert ours(call.initial_metadata()) == metadata
    assert ours(call.trailing_metadata()) == metadata


def test_every_status_passes_with_its_message(channel_to):
    codes = {code.name.encode(): code for code in grpc.StatusCode if code != grpc.StatusCode.OK}

    def fail(requests, context):
        context.abort(codes[next(requests)], "100% na\u00efve\nsecond line")
        yield

    call = channel_to(fail).unary_unary("/t.T/Fail")
    for name, code in codes.items():
        error = failure(call, name, timeout=PATIENCE)
        assert (error.code(), error.details()) == (code, "100% na\u00efve\nsecond line")


def test_a_cancel_reaches_the_server(channel_to):
    latched = Latched()
    call = channel_to(latched).unary_unary("/t.T/Wait").future(b"")
    served = latched.next()
    call.cancel()
    assert served.ended.wait(PATIENCE)


def test_several_workers_serve_many_connections_at_once(rig, backend):
    gateway = rig.proxy(backend(), backend(), extra="workers: 4")
    methods = [gateway.channel().unary_unary("/t.T/Echo") for _ in range(8)]
    payloads = [b"%d" % number for number in range(200)]
    calls = [methods[int(one) % 8].future(one, timeout=PATIENCE) for one in payloads]
    assert [call.result() for call in calls] == payloads


def test_two_flags_make_a_proxy(cleanup, backend):
    servers = [backend(), backend()]
    endpoints = ",".join(server.address for server in servers)
    gateway = Gateway(["--listen", "127.0.0.1:0", "--upstream", endpoints])
    cleanup.callback(gateway.stop)
    call = gateway.channel().unary_unary("/t.T/Echo")
    assert [call(b"hello", timeout=PATIENCE) for _ in range(4)] == [b"hello"] * 4
    assert [len(server.paths) for server in servers] == [2, 2]


def test_grpcurl_calls_through(rig, backend, tmp_path):
    (tmp_path / "t.proto").write_text(
        'syntax = "proto3"; package t; message Note { string text = 1; }\n'
        "service T { rpc Echo(stream Note) returns (stream Note); }"
    )
    options = ["-plaintext", "-proto", "t.proto", "-d", '{"text": "a"} {"text": "b"}']
    output = run("grpcurl", *options, rig.proxy(backend()).address, "t.T/Echo", cwd=tmp_path)
    assert b"".join(output.split()) == b'{"text":"a"}{"text":"b"}'
