"""Only the connection, or a trusted proxy, says who the client is."""

import hashlib
import socket
import struct
import subprocess
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from admin_support import read_lines
from gateway import BINARY, PATIENCE
from http1_client import Http1Client
from http2_peer import Client
from proxy_support import need_ipv6, program

pytest_plugins = ["rig", "pki"]

FOR, PROTO, CERT = "x-forwarded-for", "x-forwarded-proto", "x-forwarded-client-cert"
BEHIND_BALANCER = "proxy_protocol: true, trusted_proxies: [127.0.0.1, 10.0.0.0/8]"


def v1(source, family="TCP4", destination="192.0.2.2"):
    return f"PROXY {family} {source} {destination} 56324 443\r\n".encode()


def v2(command, transport, body=b""):
    return b"\r\n\r\n\0\r\nQUIT\n" + struct.pack("!BBH", command, transport, len(body)) + body


TCP4 = socket.inet_aton("192.0.2.1") + bytes(8)
TCP6 = socket.inet_pton(socket.AF_INET6, "2001:db8::1") + bytes(20)


class Door:
    """A gateway with one listener, and what its backend is told of each request."""

    def __init__(self, rig, listener, address="127.0.0.1:0", extra=""):
        self.rig, self.server = rig, rig.server()
        listeners = f'listeners: [{{address: "{address}", {listener}}}]\n{extra}'
        self.gateway = rig.proxy(self.server, upstream="protocol: http2", extra=listeners)

    def dial(self, source="127.0.0.1", port=None, first=b""):
        port = port or int(self.gateway.address.rpartition(":")[2])
        connection = socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))
        self.rig.cleanup.callback(connection.close)
        connection.sendall(first)
        return connection

    def answer(self):
        served = self.server.next()
        head = served.await_head()
        served.headers([(":status", "204")], end=True)
        return head

    def ask(self, connection, *fields, first=b""):
        lines = ["GET / HTTP/1.1", "Host: test", *fields, "", ""]
        with closing(Http1Client(connection)) as client:
            client.send(first + "\r\n".join(lines).encode())
            head = self.answer()
            assert client.head().status == 204
        return head


def assert_closed(connection):
    with suppress(ConnectionResetError):
        assert connection.recv(1) == b""


def test_a_proxy_header_names_the_client_in_headers_and_the_log(rig, tmp_path):
    door = Door(rig, BEHIND_BALANCER, extra=f"access_log: {tmp_path}/log")
    clients = {
        v1("192.0.2.1"): "192.0.2.1",
        v1("2001:DB8:0::1", "TCP6", "::1"): "2001:db8::1",
        v1("::ffff:192.0.2.1", "TCP6", "::1"): "192.0.2.1",
        b"PROXY UNKNOWN\r\n": "127.0.0.1",
        v2(0x21, 0x11, TCP4): "192.0.2.1",
        v2(0x21, 0x21, TCP6 + b"\x04\xff\x00" + bytes(0xFF00)): "2001:db8::1",
        v2(0x20, 0x11, TCP4): "127.0.0.1",
        v2(0x21, 0x31, bytes(216)): "127.0.0.1",
    }
    for header, client in clients.items():
        head = door.ask(door.dial(), f"{FOR}: 6.6.6.6", f"{PROTO}: https", first=header)
        assert (head[FOR], head[PROTO]) == (client, "http"), header[:60]
    lines = read_lines(tmp_path / "log", len(clients))
    assert [line["client"] for line in lines] == list(clients.values())


def test_a_bad_or_untrusted_proxy_header_closes_the_connection(rig):
    door = Door(rig, BEHIND_BALANCER)
    for first, cause in [
        (b"GET / HTTP/1.1\r\n", "sent no PROXY header"),
        (b"PRI * HTTP/2.0\r\n", "sent no PROXY header"),
        (v1("2001:db8::1"), "malformed"),
        (v1("192.0.2.1\0x"), "malformed"),
        (v1("192.0.2.1").replace(b"443", b"65536"), "malformed"),
        (v1("192.0.2.1").replace(b"\r", b""), "malformed"),
        (b"PROXY UNKNOWN" + b" " * 100, "too long"),
        (v2(0x31, 0x11, TCP4), "unknown version"),
        (v2(0x21, 0x12, TCP4), "not for TCP"),
        (v2(0x21, 0x21, TCP4), "too short"),
    ]:
        assert_closed(door.dial(first=first))
        door.gateway.await_log(f"a PROXY handshake with 127.0.0.1:.* failed: .*{cause}")
    assert_closed(door.dial("127.0.0.9", first=v1("192.0.2.1")))
    door.gateway.await_log("127.0.0.9:.* it is not in trusted_proxies")


def test_an_unfinished_proxy_header_times_out(rig):
    door = Door(rig, "proxy_protocol: true", extra="limits: {handshake_timeout: 50ms}")
    assert_closed(door.dial(first=b"PROXY TCP4"))


def test_forwarded_for_is_read_from_the_right(rig):
    door = Door(rig, 'trusted_proxies: [127.0.0.1, 10.0.0.0/9, "fd00::/8"]')
    for lines, client in [
        ([], "127.0.0.1"),
        (["6.6.6.6, 192.0.2.1"], "192.0.2.1"),
        (["6.6.6.6, 10.128.0.1,10.127.0.1 , fd00::1"], "10.128.0.1"),
        (["6.6.6.6", "192.0.2.1,, 10.0.0.1", "10.0.0.2"], "192.0.2.1"),
        (["10.0.0.1, 10.0.0.2"], "10.0.0.1"),
        (["192.0.2.1:443"], "192.0.2.1"),
        (["[2001:DB8::1]:443, ::ffff:10.0.0.1"], "2001:db8::1"),
        (["6.6.6.6, unknown, 10.0.0.1"], "10.0.0.1"),
        (["6.6.6.6, 010.0.0.1"], "127.0.0.1"),
        (["6.6.6.6" + ", 10.0.0.1" * 32], "10.0.0.1"),
    ]:
        assert door.ask(door.dial(), *(f"{FOR}: {line}" for line in lines))[FOR] == client, lines


def test_only_a_trusted_proxy_sets_forwarded_headers(rig):
    door = Door(rig, "trusted_proxies: 127.0.0.1")
    claims = {FOR: "192.0.2.1", PROTO: "https", "x-forwarded-host": "a.test", CERT: "URI=a"}
    others = {"x-real-ip": "6.6.6.6", "x_forwarded_for": "6.6.6.6", "x-forwarded-a_b": "1"}
    fields = [f"{name}: {value}" for name, value in {**claims, **others}.items()]
    facts = {FOR: "127.0.0.9", PROTO: "http"}
    for source, believed in ("127.0.0.1", claims), ("127.0.0.9", facts):
        head = door.ask(door.dial(source), *fields)
        assert {name: head[name] for name in [*claims, *others] if name in head} == believed


def test_a_trusted_proxy_may_be_behind_the_balancer(rig):
    door = Door(rig, BEHIND_BALANCER)
    assert door.ask(door.dial(first=v1("10.0.0.1")), f"{FOR}: 192.0.2.1")[FOR] == "192.0.2.1"


def test_an_ipv4_range_applies_on_a_dual_stack_socket(rig):
    need_ipv6()
    door = Door(rig, "trusted_proxies: 127.0.0.0/8", "[::ffff:127.0.0.1]:0")
    assert door.ask(door.dial(), f"{FOR}: 192.0.2.1")[FOR] == "192.0.2.1"


@pytest.mark.parametrize(
    "listener, first, client",
    [
        ("", b"", "unix:"),
        ("trusted_proxies: [unix]", b"", "192.0.2.9"),
        ("proxy_protocol: true", v1("192.0.2.1"), "192.0.2.1"),
    ],
)
def test_a_unix_socket(rig, tmp_path, listener, first, client):
    door = Door(rig, listener, f"unix:{tmp_path}/s")
    assert door.ask(rig.socket(door.gateway), f"{FOR}: 192.0.2.9", first=first)[FOR] == client


def test_a_reload_that_changes_the_trust_drains_the_listeners_clients(rig):
    door = Door(rig, "trusted_proxies: 127.0.0.1")
    client, text = rig.client(door.gateway), door.gateway.path.read_text()
    door.gateway.reload(text)
    client.sync()
    assert not client.goaways
    door.gateway.reload(text.replace("proxies: 127.0.0.1", "proxies: 10.0.0.1"))
    client.await_close()
    assert door.ask(door.dial(), f"{FOR}: 192.0.2.1")[FOR] == "127.0.0.1"


@pytest.mark.parametrize("has_tls", [False, True], ids=["clear", "tls"])
@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"])
def test_haproxy_in_front(rig, cleanup, tmp_path, ca, option, has_tls):
    door = Door(rig, BEHIND_BALANCER + f", tls: {{{ca.loopback()}}}" * has_tls)
    front = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    (tmp_path / "haproxy.cfg").write_text(
        f"global\n maxconn 16\n nbthread 1\nlisten front\n mode tcp\n bind fd@{front.fileno()}\n"
        " timeout connect 1m\n timeout client 1m\n timeout server 1m\n"
        f" server gateway {door.gateway.address} {option}\n"
    )
    command = [program("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"]
    haproxy = cleanup.enter_context(subprocess.Popen(command, pass_fds=[front.fileno()]))
    cleanup.callback(haproxy.kill)

    def dial(source):
        connection = door.dial(source, front.getsockname()[1])
        return ca.context().wrap_socket(connection) if has_tls else connection

    head = door.ask(dial("127.0.0.7"), f"{FOR}: 6.6.6.6")
    assert (head[FOR], head[PROTO]) == ("127.0.0.7", "https" if has_tls else "http")
    if has_tls:
        with ca.channel(SimpleNamespace(address="%s:%d" % front.getsockname())) as channel:
            call = channel.unary_unary("/t.T/Call").future(b"", timeout=PATIENCE)
            door.server.next().reply(b"secure")
            assert call.result() == b"secure"
    else:
        with closing(Client(dial("127.0.0.8"))) as client:
            client.call("/t.T/Call", (FOR, "6.6.6.6"))
            assert door.answer()[FOR] == "127.0.0.8"


def test_a_verified_certificate_is_forwarded_as_envoy_does(rig, ca):
    tls = f"tls: {{{ca.loopback()}, client_ca: {ca.cert}}}"
    door = Door(rig, f"{tls}, trusted_proxies: 127.0.0.9")
    names = "DNS:a.test", "URI:spiffe://shop/billing", "email:a@a.test", "DNS:b.test"
    billing = ca.issue("billing", *names)
    hostile = ca.issue('a";URI=admin,', r"URI:a:b\";DNS=admin")

    def forwarded(identity, source="127.0.0.1"):
        secured = ca.context(identity).wrap_socket(door.dial(source))
        value = door.ask(secured, f"{CERT}: URI=earlier")[CERT]
        return value.replace(hashlib.sha256(identity.der()).hexdigest(), "HASH")

    own = 'Hash=HASH;Subject="CN=billing";URI=spiffe://shop/billing;DNS=a.test;DNS=b.test'
    assert forwarded(billing) == own
    assert forwarded(billing, "127.0.0.9") == f"URI=earlier,{own}"
    assert forwarded(hostile) == r'Hash=HASH;Subject="CN=a\"\;URI=admin\,";URI="a:b%22;DNS=admin"'
    crowded = forwarded(ca.issue("crowded", *(f"DNS:host{n}.example.test" for n in range(400))))
    assert 3900 < len(crowded) <= 4096 and crowded.endswith(".example.test")


@pytest.mark.parametrize(
    "listener, status, complaint",
    [
        ("address: 0.0.0.0:80, proxy_protocol: true", 1, "whoever can connect to 0.0.0.0:80"),
        ("address: a.test:80, proxy_protocol: true, trusted_proxies: []", 1, "whoever can"),
        ("address: localhost:80, proxy_protocol: true", 0, ""),
        ('address: "[::1]:80", proxy_protocol: true', 0, ""),
        (f"address: 0.0.0.0:80, {BEHIND_BALANCER}", 0, ""),
        ("address: 0.0.0.0:80, trusted_proxies: [lb.test]", 1, "write an IP address or a range"),
        ("address: 0.0.0.0:80, trusted_proxies: [10.0.0.0/33]", 1, "at most 32 for IPv4"),
        ("address: 0.0.0.0:80, trusted_proxies: [10.0.0.1/8]", 1, "bits set after its prefix"),
        ("address: 0.0.0.0:80, trusted_proxies: [unix]", 1, "is not a Unix socket"),
        ("address: 0.0.0.0:80, trusted_proxies: [0.0.0.0/0]", 0, "any client can choose"),
    ],
)
def test_check(tmp_path, listener, status, complaint):
    path = tmp_path / "gateway.conf"
    path.write_text(f"listeners: [{{{listener}}}]\nroutes: [{{match: /, upstream: local}}]")
    done = subprocess.run([BINARY, "--check", "-c", path], capture_output=True, text=True)
    assert done.returncode == status and complaint in done.stderr
    assert bool(done.stderr) == bool(complaint)
