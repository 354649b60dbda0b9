"""Plain HTTP to an HTTP/2 backend: its scheme, its trailers, and a reply that comes early."""

import socket
import ssl
import subprocess

import h2.config
import h2.connection
import h2.events
import pytest
from h2.errors import ErrorCodes

from gateway import PATIENCE
from http2_peer import http_request, message
from proxy_support import program

pytest_plugins = ["rig", "pki"]

PLAIN = "protocol: http2"


def test_a_backend_over_tls_gets_the_scheme_https(rig, ca, cleanup):
    leaf, context = ca.loopback(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(leaf.cert, leaf.key)
    context.set_alpn_protocols(["h2"])
    listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    listener.settimeout(PATIENCE)
    address = "127.0.0.1:%d" % listener.getsockname()[1]
    rig.client(rig.proxy(address, upstream=f"tls: {{ca: {ca.cert}}}")).call()
    connection = cleanup.enter_context(context.wrap_socket(listener.accept()[0], server_side=True))
    server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
    server.initiate_connection()
    requests = []
    while not requests:
        connection.sendall(server.data_to_send())
        events = server.receive_data(connection.recv(65536) or b"closed")
        requests = [one for one in events if isinstance(one, h2.events.RequestReceived)]
    assert dict(requests[0].headers)[b":scheme"] == b"https"


def too_large(stream):
    stream.headers([(":status", "413")]).data(b"too large", end=True).reset(ErrorCodes.NO_ERROR)


def test_curl_shows_a_reply_that_comes_before_its_upload_has_ended(rig, tmp_path):
    gateway = rig.proxy(rig.server(too_large), upstream=PLAIN)
    (tmp_path / "upload").write_bytes(bytes(20 << 20))
    options = ["--disable", "--noproxy", "*", "-sS", "--http2-prior-knowledge"]
    upload = ["--data-binary", f"@{tmp_path}/upload", "-w", " %{http_code}"]
    for _ in range(5):
        command = [program("curl"), *options, *upload, f"http://{gateway.address}/upload"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (done.returncode, done.stdout) == (0, "too large 413"), done.stderr


def test_an_http_client_that_goes_on_sending_after_the_reply_is_reset(rig):
    client = rig.client(rig.proxy(rig.server(too_large), upstream=PLAIN))
    call = client.request(http_request("POST", "/upload"))
    assert call.await_reset() == ErrorCodes.NO_ERROR
    assert (call.events, call.body) == (["HEADERS", "DATA", "END", "RST"], b"too large")


TRAILERS = [("x-checksum", "abc"), ("x-forwarded-for", "10.0.0.1"), ("authorization", "Bearer x")]


@pytest.mark.parametrize("route", ["", "retry: 2"])
def test_a_requests_trailers_reach_the_backend_also_when_it_is_sent_again(rig, route):
    client, server = rig.pair(upstream=PLAIN, route=route)
    client.request(http_request("POST", "/upload")).data(b"body").headers(TRAILERS, end=True)
    for _ in range(2):
        served = server.next().await_end()
        assert (served.body, served.blocks[1:]) == (b"body", [[("x-checksum", "abc")]])
        served.reset(ErrorCodes.REFUSED_STREAM)


def test_trailers_over_http1_reach_it_too_and_stay_out_of_the_next_request(rig):
    server = rig.server()
    client = rig.http1(rig.proxy(server, upstream=PLAIN))
    client.request("POST /upload", "Transfer-Encoding: chunked")
    client.send(b"4\r\nbody\r\n0\r\nX-Checksum: abc\r\nHost: other\r\n\r\n").request("POST /next")
    served = server.next().await_end()
    assert (served.body, served.blocks[1:]) == (b"body", [[("x-checksum", "abc")]])
    served.headers([(":status", "204")], end=True)
    following = server.next().await_end()
    assert len(following.blocks) == 1 and "x-checksum" not in following.await_head()


@pytest.mark.parametrize("limit, status", [("1KiB", "431"), ("64KiB", "400")])
def test_trailers_that_we_or_a_server_would_not_take_fail_their_call(rig, limit, status):
    client, server = rig.pair(upstream=PLAIN, extra=f"limits: {{header_size: {limit}}}")
    call, served = client.request(http_request("POST", "/upload")), server.next()
    assert call.headers([("x-large", "x" * 9000)], end=True).await_head()[":status"] == status
    assert served.await_reset() == ErrorCodes.CANCEL and len(served.blocks) == 1


def test_a_grpc_server_gets_no_request_trailers(rig):
    client, server = rig.pair()
    client.open().data(message(b"ask")).headers(TRAILERS, end=True)
    assert len(server.next().await_end().blocks) == 1


def test_a_trailer_cannot_repeat_a_header_that_the_upstream_sets(rig):
    client, server = rig.pair(upstream=f"{PLAIN}, headers: {{x-tenant: ours}}")
    trailers = [("x-tenant", "theirs"), ("x_tenant", "theirs"), ("x-checksum", "abc")]
    client.request(http_request("POST", "/upload")).headers(trailers, end=True)
    assert server.next().await_end().blocks[1] == [("x-checksum", "abc")]
