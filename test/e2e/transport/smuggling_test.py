"""An HTTP/1.1 request that two parsers could end in different places is refused."""

import pytest

from proxy_support import mirror

pytest_plugins = ["rig"]

HIDDEN = b"GET /hidden HTTP/1.1\r\nHost: a\r\n\r\n"
HEADS = {
    "the same length twice": b"Content-Length: 5\r\nContent-Length: 5",
    "a list of lengths": b"Content-Length: 5, 5",
    "a length with a space in it": b"Content-Length: 0 5",
    "a length in hex": b"Content-Length: 0x5",
    "a negative length": b"Content-Length: -5",
    "an empty length": b"Content-Length:",
    "a folded length": b"Content-Length: 0\r\n 5",
    "chunks, then a length": b"Transfer-Encoding: chunked\r\nContent-Length: 5",
    "chunks twice": b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
    "chunks twice in a list": b"Transfer-Encoding: chunked, chunked",
    "chunks, then identity": b"Transfer-Encoding: chunked\r\nTransfer-Encoding: identity",
    "identity and a length": b"Transfer-Encoding: identity\r\nContent-Length: 5",
    "an empty coding and a length": b"Transfer-Encoding: \r\nContent-Length: 5",
    "a longer word": b"Transfer-Encoding: chunkedx",
    "quotes": b'Transfer-Encoding: "chunked"',
    "a vertical tab": b"Transfer-Encoding: \vchunked",
    "a tab before the colon": b"Transfer-Encoding\t: chunked",
    "a space before the colon": b"Transfer-Encoding : chunked",
    "a line feed before the coding": b"X: a\nTransfer-Encoding: chunked",
    "a return before the coding": b"X: a\rTransfer-Encoding: chunked",
    "a return in an empty value": b"X:\rTransfer-Encoding: chunked",
    "a return after a line": b"X: a\r\n\rTransfer-Encoding: chunked",
}
BODIES = {
    "a size in 0x": b"0x1\r\nx\r\n0\r\n\r\n",
    "a signed size": b"+1\r\nx\r\n0\r\n\r\n",
    "a size that wraps": b"10000000000000001\r\nx\r\n0\r\n\r\n",
    "no size": b"\r\nx\r\n0\r\n\r\n",
    "a line feed after a size": b"1\nx\r\n0\r\n\r\n",
    "a return after a size": b"1\rxx\r\n0\r\n\r\n",
    "a line feed in an extension": b"1;a\nb\r\nx\r\n0\r\n\r\n",
    "a chunk that is too long": b"1\r\nxxx0\r\n\r\n",
    "a line feed after a chunk": b"1\r\nx\n0\r\n\r\n",
    "a request for a trailer": b"0\r\n",
}
POST = b"POST / HTTP/1.1\r\nHost: a\r\n"
FORMS = {
    **{name: POST + fields + b"\r\n\r\n0\r\n\r\n" for name, fields in HEADS.items()},
    **{name: POST + b"Transfer-Encoding: chunked\r\n\r\n" + body for name, body in BODIES.items()},
    "chunks in HTTP/1.0": b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
}


@pytest.fixture
def proxied(rig):
    server = rig.server(mirror)
    gateway = rig.proxy(server, upstream="protocol: http2")
    assert rig.http1(gateway).request("GET /first").reply().status == 200
    return gateway, server


def test_each_form_gets_400_and_what_follows_it_is_never_read(rig, proxied):
    gateway, server = proxied
    replies = {}
    for name, wire in FORMS.items():
        client = rig.http1(gateway).send(wire + HIDDEN)
        replies[name] = client.reply().status == 400 and client.read() == b""
    assert [name for name, is_refused in replies.items() if not is_refused] == []
    assert rig.http1(gateway).request("GET /last").reply().status == 200
    whole = [one.await_head()[":path"] for one in server.streams if "END" in one.events]
    assert whole == ["/first", "/last"]


@pytest.mark.parametrize("field", ["Connection: content-length", "Upgrade: h2c", "Expect: x"])
def test_a_body_stays_a_body_whatever_the_method_or_fields(rig, proxied, field):
    gateway, server = proxied
    client = rig.http1(gateway).request("GET /", "Connection: upgrade", field, body=HIDDEN)
    assert client.reply().body == HIDDEN
    assert client.request("GET /last").reply().status == 200
    assert [one.await_head()[":path"] for one in server.streams] == ["/first", "/", "/last"]
