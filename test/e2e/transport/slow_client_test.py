"""Clients that dawdle over a handshake or headers lose their connection. Idle ones do not."""

import select

import pytest
from h2.errors import ErrorCodes
from hyperframe.frame import HeadersFrame, SettingsFrame

from gateway import PATIENCE
from http2_peer import PREFACE, grpc_request
from proxy_support import answer, assert_serves, mirror

pytest_plugins = ["rig", "pki"]

HASTY = "limits: {header_timeout: 300ms, handshake_timeout: 600s}"


def test_a_handshake_must_end_in_time(rig, ca):
    listeners = f"[{{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}, 127.0.0.1:0]"
    extra = f"listeners: {listeners}\nlimits: {{handshake_timeout: 300ms, header_timeout: 600s}}"
    secure, clear = rig.proxy(rig.server(), extra=extra, listeners=2).addresses
    beginnings = (secure, b""), (secure, b"\x16\3\1\2\0half"), (clear, b""), (clear, PREFACE[:9])
    for client in [rig.http1(address).send(wire) for address, wire in beginnings]:
        assert client.read() == b""


def test_a_slow_http1_head_gets_408_however_steadily_it_trickles(rig):
    server = rig.server(mirror)
    gateway = rig.proxy(server, upstream="protocol: http2", extra=HASTY)
    blank = rig.http1(gateway).send(b"\r\n")
    second = rig.http1(gateway).send(b"GET / HTTP/1.1\r\nHost: t\r\n\r\nGET / HT")
    assert second.reply().status == 200
    trickler = rig.http1(gateway).send(b"GET / HTTP/1.1\r\nX: ")
    assert any(
        select.select([trickler.send(b"x").connection], [], [], 0.02)[0]
        for _ in range(PATIENCE * 50)
    )
    for client in blank, second, trickler:
        reply = client.reply()
        assert reply.status == 408 and b"limits.header_timeout" in reply.body
        assert client.read() == b""
    assert len(server.streams) == 1


def test_an_unfinished_http2_block_or_preface_ends_its_connection(rig):
    server = rig.server()
    gateway = rig.proxy(server, extra=HASTY)
    no_settings = rig.http1(gateway).send(PREFACE)
    preface = PREFACE + SettingsFrame(0).serialize()  # In one write, which no delay can split.
    half, unended, trailers = (rig.client(gateway, preface=preface) for _ in range(3))
    half.send(half.encode_block(1, grpc_request())[:-1])
    unended.send(HeadersFrame(1, data=b"\x83"))
    call, served = trailers.open(), server.next()
    trailers.send(HeadersFrame(call.id, data=b"\0\1x\1y", flags=["END_STREAM"]))
    for client in half, unended, trailers:
        assert client.await_close() == [ErrorCodes.ENHANCE_YOUR_CALM]
    assert served.await_reset() == ErrorCodes.CANCEL
    assert no_settings.read().endswith(bytes([0, 0, 0, ErrorCodes.ENHANCE_YOUR_CALM]))


@pytest.mark.parametrize("limit", ["header_timeout", "handshake_timeout"])
def test_idle_connections_streams_and_bodies_outlast_the_limits(rig, limit):
    server = rig.server()
    gateway = rig.proxy(server, upstream="protocol: http2", extra=f"limits: {{{limit}: 2s}}")
    idle, busy, witness = rig.client(gateway), rig.client(gateway), rig.client(gateway)
    call, wire = busy.stream(), busy.encode_block(1, grpc_request(), end=True)
    busy.send(wire[:20])
    witness.sync()  # On the same reactor, so the half has had a read of its own.
    busy.send(wire[20:])
    served = server.next()
    kept = rig.http1(gateway).send(b"GET / HTTP/1.1\r\n")
    witness.sync()
    kept.send(b"Host: t\r\n\r\n")
    mirror(server.next())
    assert kept.reply().status == 200
    uploader, upload = rig.http1(gateway).request("POST /", "Content-Length: 4"), server.next()

    rig.http1(gateway).send(b"GET" if limit == "header_timeout" else b"").read()
    served.reply(b"late")
    assert answer(call) == "late"
    assert_serves(idle, server)
    uploader.send(b"late")
    mirror(upload)
    assert uploader.reply().body == b"late"
    kept.request("GET /")
    mirror(server.next())
    assert kept.reply().status == 200
