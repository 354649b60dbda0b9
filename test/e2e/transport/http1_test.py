"""HTTP/1.1 clients, byte by byte, in front of an HTTP/2 backend."""

import json
import os
import select
import socket
import struct

import pytest
from h2.errors import ErrorCodes

from http2_peer import STAMP, http_request, message
from proxy_support import mirror

pytest_plugins = ["rig"]

PLAIN = "protocol: http2"
HEAD = [(":status", "200")]
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture
def pair(rig):
    def start(*handler, **options):
        server = rig.server(*handler, **options)
        return rig.http1(rig.proxy(server, upstream=PLAIN)), server

    return start


def test_a_head_is_translated_without_what_concerns_only_this_connection(pair):
    client, server = pair()
    client.request(
        "GET /a?b=c", "X-Mixed-Case: \t padded \t", "X-Empty:", "Connection: Upgrade, X-Hop",
        "X-Hop: 1", "Upgrade: h2c", "Keep-Alive: 5", "TE: gzip", "Cookie: a=1", "Cookie: b=2",
    )
    served = server.next().await_end()
    fields = [("x-mixed-case", "padded"), ("x-empty", ""), ("cookie", "a=1"), ("cookie", "b=2")]
    assert served.blocks == [http_request("GET", "/a?b=c", *fields, *STAMP)]
    assert served.events == ["HEADERS", "END"]


@pytest.mark.parametrize("rest, path", [("/a?b", "/a?b"), ("", "/"), ("?b", "/?b")])
def test_an_absolute_target_gives_the_host_and_the_path(pair, rest, path):
    client, server = pair(mirror)
    assert client.request(f"GET http://other.test:81{rest}").reply().status == 200
    head = server.streams[0].await_head()
    assert (head[":authority"], head[":path"]) == ("other.test:81", path)


def test_a_connection_is_kept_until_the_client_says_close(pair):
    client, _ = pair(mirror)
    for body in b"one", b"", b"three":
        assert client.request("POST /", body=body).reply().body == body
    reply = client.request("POST /", "Connection: close", body=b"last").reply()
    assert (reply.body, reply.headers["connection"], client.read()) == (b"last", "close", b"")


def test_pipelined_requests_are_answered_in_order(pair):
    client, _ = pair(mirror)
    post = b"POST / HTTP/1.1\r\nHost: t\r\nContent-Length: 2\r\n\r\n%02d\r\n"
    refused = b"POST /.. HTTP/1.1\r\nHost: t\r\nContent-Length: 2\r\n\r\nxx"
    client.send(b"".join(post % number + refused for number in range(50)))
    for number in range(50):
        assert (client.reply().body, client.reply().status) == (b"%02d" % number, 400)


def test_chunks_stream_both_ways_and_the_reply_keeps_its_trailers(pair):
    client, server = pair()
    client.request("POST /", CHUNKED).send(b"3;note=x\r\none\r\n")
    served = server.next()
    assert served.await_body(3) == b"one"
    client.send(b"3\r\ntwo\r\n0\r\nX-Dropped: 1\r\n\r\n")
    assert served.await_end().body == b"onetwo"
    served.headers(HEAD).data(b"re").data(b"ply").headers([("x-sum", "5")], end=True)
    reply = client.reply()
    assert (reply.body, reply.trailers) == (b"reply", {"x-sum": "5"})


def test_a_grpc_call_can_be_made_over_http1(rig, backend):
    client = rig.http1(rig.proxy(backend()))
    client.request("POST /t.T/Echo", "Content-Type: application/grpc", body=message(b"hi"))
    reply = client.reply()
    assert (reply.body, reply.trailers["grpc-status"]) == (message(b"hi"), "0")


def test_expect_is_answered_here(pair):
    client, server = pair(mirror)
    assert client.request("PUT /", "Expect: 100-continue", "Content-Length: 2").head().status == 100
    assert client.send(b"hi").reply().body == b"hi"
    assert "expect" not in server.streams[0].await_head()
    reply = client.request("PUT /..", "Expect: 100-continue", "Content-Length: 2").reply()
    assert (reply.status, reply.headers["connection"], client.read()) == (400, "close", b"")


def test_replies_that_have_no_body_leave_the_connection_in_step(pair):
    client, server = pair()
    for method, status, fields in (
        ("HEAD", 200, {"content-length": "1234"}),
        ("GET", 204, {}),
        ("GET", 304, {"content-length": "1234"}),
    ):
        client.request(f"{method} /")
        server.next().headers([(":status", str(status)), *fields.items()]).data(end=True)
        reply = client.head()
        assert (reply.status, reply.headers) == (status, fields)
    assert client.request("HEAD /..").head().status == 400
    client.request("GET /")
    server.next().headers([(":status", "103")]).headers([(":status", "201")], end=True)
    reply = client.reply()
    assert (reply.status, reply.headers) == (201, {"content-length": "0"})


def test_http10_keeps_a_connection_only_when_asked_and_never_gets_chunks(pair):
    client, server = pair()
    request = b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    client.send(request)
    server.next().headers([*HEAD, ("content-length", "3")]).data(b"one", end=True)
    reply = client.reply()
    assert (reply.body, reply.headers["connection"]) == (b"one", "keep-alive")
    client.send(request)
    server.next().headers(HEAD).data(b"two", end=True)
    reply = client.reply()
    assert (reply.body, reply.headers) == (b"two", {"connection": "close"})


@pytest.mark.parametrize("cause", ["reset", "stop"])
def test_a_reply_that_ends_by_closing_never_looks_complete_when_it_is_not(rig, cause):
    server = rig.server()
    gateway = rig.proxy(server, upstream=PLAIN, extra="drain_timeout: 1ms")
    client = rig.http1(gateway).send(b"GET / HTTP/1.0\r\n\r\n")
    served = server.next().headers(HEAD).data(b"half")
    assert (client.head().status, client.read(4)) == (200, b"half")
    if cause == "reset":
        served.reset()
    else:
        gateway.stop()
    with pytest.raises(ConnectionResetError):
        client.read()


@pytest.mark.parametrize(
    "fields, rest", [([], b"4\r\nhalf\r\n"), ([("content-length", "9")], b"half")]
)
def test_a_framed_reply_that_breaks_off_is_left_incomplete(pair, fields, rest):
    client, server = pair()
    client.request("GET /")
    server.next().headers(HEAD + fields).data(b"half").reset()
    assert (client.head().status, client.read()) == (200, rest)


def test_big_bodies_pass_both_ways(pair):
    client, _ = pair(mirror)
    body = os.urandom(12 << 20)
    assert client.request("POST /", body=body).reply().body == body


def test_the_rest_of_a_request_is_dropped_after_an_early_reply(pair):
    client, _ = pair(lambda stream: stream.headers([(":status", "413")], end=True))
    for _ in range(2):
        assert client.request("POST /", body=bytes(8 << 20)).reply().status == 413


def stall_upload(client, server):
    """Sends until the gateway takes no more. Returns the backend's stream and the bytes sent."""
    client.request("POST /", f"Content-Length: {1 << 30}")
    served, sent = server.next(), 0
    client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
    while sent < 64 << 20:
        served.peer.sync()
        served.peer.sync()
        if not select.select([], [client.connection], [], 0.1)[1]:
            break
        sent += client.connection.send(bytes(1 << 16))
    return served, sent


def test_a_stalled_upload_is_not_read_without_bound(pair):
    _, sent = stall_upload(*pair(credits=False))
    assert sent < 40 << 20  # Nearly all of it is in the kernel, whose buffers can be 32 MiB.


@pytest.mark.parametrize("listener", ["127.0.0.1:0", "unix:{}/s"])
def test_a_client_that_leaves_during_a_stalled_upload_is_noticed(rig, tmp_path, listener):
    server = rig.server(credits=False)
    listeners = f'listeners: ["{listener.format(tmp_path)}"]'
    client = rig.http1(rig.proxy(server, upstream=PLAIN, extra=listeners))
    served, _ = stall_upload(client, server)
    client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    assert served.await_reset() == ErrorCodes.CANCEL


def test_a_stalled_download_is_not_read_without_bound_and_resumes(pair):
    client, server = pair()
    client.connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.request("GET /")
    served = server.next().headers(HEAD)
    sent = served.fill(served)
    assert sent < 16 << 20
    served.data(end=True)
    assert client.reply().body == bytes(sent)


MALFORMED = {
    "no host": b"GET / HTTP/1.1\r\n\r\n",
    "two hosts": b"GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
    "a path in the host": b"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n",
    "a user in the target": b"GET http://u@a/ HTTP/1.1\r\nHost: a\r\n\r\n",
    "a space in the target": b"GET /a b HTTP/1.1\r\nHost: a\r\n\r\n",
    "a tab in the target": b"GET /a\tb HTTP/1.1\r\nHost: a\r\n\r\n",
    "no version": b"GET /\r\n\r\n",
    "another version": b"GET / HTTP/2.0\r\nHost: a\r\n\r\n",
    "bare line feeds": b"GET / HTTP/1.1\r\nHost: a\nX: b\n\n",
    **{
        name: b"POST / HTTP/1.1\r\nHost: a\r\n" + fields + b"\r\n\r\n0\r\n\r\n"
        for name, fields in {
            "two lengths": b"Content-Length: 5\r\nContent-Length: 6",
            "a signed length": b"Content-Length: +5",
            "a huge length": b"Content-Length: 99999999999999999999",
            "a length that HTTP/2 peers refuse": b"Content-Length: 9223372036854775808",
            "a length and chunks": b"Content-Length: 5\r\nTransfer-Encoding: chunked",
            "another coding": b"Transfer-Encoding: gzip, chunked",
            "an empty coding": b"Transfer-Encoding:",
            "a space before the colon": b"Content-Length : 5",
            "a space in a name": b"X Y: 1",
            "no name": b": 1",
            "a pseudo-header": b":path: /other",
            "a NUL": b"X: a\0b",
            "a bare return": b"X: a\rb",
        }.items()
    },
}


def test_a_malformed_request_gets_400_and_reaches_no_backend(rig):
    server = rig.server(mirror)
    gateway = rig.proxy(server, upstream=PLAIN)
    assert rig.http1(gateway).request("GET /").reply().status == 200
    for name, wire in MALFORMED.items():
        client = rig.http1(gateway).send(wire)
        reply = client.reply()
        assert (reply.status, reply.headers.get("connection")) == (400, "close"), name
        assert client.read() == b""
    assert len(server.streams) == 1


def test_a_folded_field_never_carries_its_line_break_to_a_backend(pair):
    client, server = pair(mirror)
    status = client.request("GET /", "X-Folded: a", " b").reply().status
    values = [stream.await_head()["x-folded"] for stream in server.streams]
    assert (status, values) in [(400, []), (200, ["a b"])]  # RFC 9112 §5.2 allows either.


def test_a_malformed_request_after_head_gets_a_whole_reply(pair):
    client, _ = pair(mirror)
    assert client.request("HEAD /").head().status == 200
    assert json.loads(client.send(b"\1\r\n").reply().body)["code"] == 3


def test_a_broken_chunk_resets_the_upstream_stream(pair):
    client, server = pair()
    client.request("POST /", CHUNKED).send(b"2\r\nok\r\n")
    served = server.next()
    assert client.send(b"zz\r\n").reply().status == 400
    assert served.await_reset() == ErrorCodes.CANCEL
    assert "END" not in served.events


@pytest.mark.parametrize("in_target, in_field", [(70_000, 0), (0, 70_000)])
def test_an_oversized_head_gets_431(pair, in_target, in_field):
    client, server = pair()
    reply = client.request("GET /" + "p" * in_target, "X: " + "p" * in_field).reply()
    assert (reply.status, json.loads(reply.body)["code"], client.read()) == (431, 8, b"")
    assert server.streams == []


def test_connect_is_not_tunnelled(pair):
    client, server = pair()
    assert client.request(f"CONNECT {server.address}").reply().status == 501
    assert server.peers == []
