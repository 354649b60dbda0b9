"""Several certificates on one port, client certificates, resumption, and their reloads."""

import shutil
import ssl
import time
from contextlib import suppress

import grpc
import pytest

from gateway import PATIENCE, await_clock, eventually
from grpc_backend import failure
from proxy_support import curl, mirror, run

pytest_plugins = ["rig", "pki"]

VERSIONS = pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])


@pytest.fixture
def listen(rig):
    """Starts a gateway with these entries in its listener's `tls`."""

    def start(*sites, server=None):
        tls = ", ".join(f"{{{site}}}" for site in sites)
        extra = f"listeners: {{address: 127.0.0.1:0, tls: [{tls}]}}\nworkers: 2"
        return rig.proxy(server or rig.server(mirror), upstream="protocol: http2", extra=extra)

    return start


def site(ca, name, clients=None):
    return f"{ca.issue(name, f'DNS:{name}')}" + (f", client_ca: {clients}" if clients else "")


def get(client, host="test"):
    return client.send(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()).reply().status


def visit(https, *arguments):
    """Makes a request that must succeed, and returns the TLS socket."""
    client = https(*arguments)
    assert get(client) == 200
    return client.connection


def assert_shut_out(https, *arguments):
    with pytest.raises(ssl.SSLError, match="alert"):
        get(https(*arguments))


def test_sni_chooses_an_exact_name_then_a_wildcard_then_the_first(listen, https, ca):
    first, wild = ca.loopback(), ca.issue("ignored.test", "DNS:*.a.test")
    exact, bare = ca.issue("exact", "DNS:other.test", "DNS:x.a.test"), ca.issue("common.test")
    gateway, context = listen(first, wild, exact, bare), ca.context()
    context.set_alpn_protocols(["http/1.1"])
    for name, expected in {
        None: first, "x.a.test": exact, "X.A.Test.": exact, "y.a.test": wild, "a.test": first,
        "z.y.a.test": first, "common.test": bare, "ignored.test": first,
    }.items():
        connection = visit(https, gateway, context, name)
        assert connection.getpeercert(binary_form=True) == expected.der(), name
        assert connection.selected_alpn_protocol() == "http/1.1"


@VERSIONS
@pytest.mark.parametrize("order", [1, -1], ids=["open first", "guarded first"])
def test_each_site_checks_clients_against_its_own_ca(listen, https, ca, other_ca, version, order):
    sites = [site(ca, "open.test"), site(ca, "b.test", other_ca.cert), site(ca, "a.test", ca.cert)]
    gateway = listen(*sites[::order])
    nobody, alice = ca.context(None, version), ca.context(ca.issue("alice"), version)
    bob = ca.context(other_ca.issue("bob"), version)
    expired = ca.context(ca.issue("alice", until=10**9), version)
    for context, name in (nobody, "open.test"), (alice, "a.test"), (bob, "b.test"):
        visit(https, gateway, context, name)
    for context in nobody, bob, expired:
        assert_shut_out(https, gateway, context, "a.test")
    assert_shut_out(https, gateway, alice, "b.test")


@VERSIONS
def test_a_session_resumes_only_where_its_client_would_be_let_in(
    listen, https, ca, other_ca, version
):
    gateway = listen(
        site(ca, "open.test"), site(ca, "a.test", ca.cert), site(ca, "b.test", other_ca.cert)
    )
    nobody, alice = ca.context(None, version), ca.context(ca.issue("alice"), version)
    for context, own, foreign in (nobody, "open.test", "a.test"), (alice, "a.test", "b.test"):
        session = visit(https, gateway, context, own).session
        assert visit(https, gateway, context, own, session).session_reused
        assert_shut_out(https, gateway, context, foreign, session)


def test_a_host_header_cannot_lead_past_another_sites_client_ca(listen, https, ca, other_ca):
    gateway = listen(
        site(ca, "open.test"), site(ca, "a.test", ca.cert), site(ca, "twin.test", ca.cert),
        site(ca, "b.test", other_ca.cert),
    )
    stranger = https(gateway, ca.context(), "open.test")
    hosts = ["a.test", "A.test.:443", "b.test", "open.test", "unknown.test"]
    assert [get(stranger, host) for host in hosts] == [421, 421, 421, 200, 200]
    hosts = ["a.test:", "a.test:0443", "a.test..", "%61.test", "a.test:x", "u@a.test"]
    statuses = [get(https(gateway, ca.context(), "open.test"), host) for host in hosts]
    assert statuses == [421, 421, 400, 400, 400, 400]
    alice = https(gateway, ca.context(ca.issue("alice")), "a.test")
    assert [get(alice, host) for host in ["twin.test", "open.test", "b.test"]] == [200, 200, 421]
    port = gateway.address.rpartition(":")[2]
    reply = curl(
        "--http2", "--cacert", ca.cert, "--resolve", f"open.test:{port}:127.0.0.1",
        "-H", "Host: a.test", "-w", "%{http_code} %{http_version}", f"https://open.test:{port}/",
    )
    assert reply.endswith(b'this connection was made for another name"}\n421 2')


def test_grpcio_and_s_client_present_certificates(listen, backend, ca, tmp_path):
    gateway = listen(f"{ca.loopback()}, client_ca: {ca.cert}", server=backend())
    alice = ca.issue("alice")
    with ca.channel(gateway, alice) as channel:
        assert channel.unary_unary("/t.T/Echo")(b"in", PATIENCE) == b"in"
    with ca.channel(gateway) as channel:
        error = failure(channel.unary_unary("/t.T/Echo"), b"", PATIENCE)
        assert error.code() == grpc.StatusCode.UNAVAILABLE
    report = run(
        "openssl", "s_client", "-connect", gateway.address, "-tls1_2", "-reconnect",
        "-cert", alice.cert, "-key", alice.key, input="", text=True, errors="replace",
    )
    assert f"CN={ca.folder.name}" in report.partition("Acceptable client")[2].replace(" ", "")
    assert report.count("Reused, TLSv1.2") == 5


def test_a_session_does_not_outlive_its_clients_certificate(listen, https, ca):
    gateway = listen(f"{ca.loopback()}, client_ca: {ca.cert}")

    def visit_in_time():
        until = int(time.time()) + 2
        context = ca.context(ca.issue("brief", until=until))
        with suppress(OSError):
            return context, visit(https, gateway, context).session, until

    context, session, until = eventually(visit_in_time)
    await_clock(until + 1)
    assert_shut_out(https, gateway, context, None, session)


@VERSIONS
def test_a_reload_takes_new_files_and_keeps_sessions_unless_the_client_ca_changed(
    listen, https, ca, other_ca, tmp_path, version
):
    def install(identity, authority):
        for source, name in (identity.cert, "cert"), (identity.key, "key"), (authority.cert, "ca"):
            shutil.copy(source, tmp_path / name)

    install(ca.loopback(), ca)
    gateway = listen("cert: cert, key: key, client_ca: ca")
    alice, renewed = ca.context(ca.issue("alice"), version), ca.issue("common.test")
    early = https(gateway, alice)
    assert get(early) == 200
    session = early.connection.session

    install(renewed, ca)
    gateway.reload()
    assert get(early) == 200
    assert visit(https, gateway, alice).getpeercert(binary_form=True) == renewed.der()
    assert visit(https, gateway, alice, None, session).session_reused

    install(renewed, other_ca)
    gateway.reload()
    assert early.read() == b""  # Its connection is drained.
    assert_shut_out(https, gateway, alice, None, session)
    visit(https, gateway, ca.context(other_ca.issue("bob"), version))

    (tmp_path / "key").write_text("half written")
    assert "it holds no PEM key" in gateway.reload()
    visit(https, gateway, ca.context(other_ca.issue("bob"), version))
