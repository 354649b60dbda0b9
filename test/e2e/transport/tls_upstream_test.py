"""TLS to backends: what is verified, and what a caller is told when that fails."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from gateway import PATIENCE
from grpc_backend import echo, failure
from proxy_support import UNAVAILABLE, answer, named

pytest_plugins = ["rig", "pki"]


@pytest.fixture
def secure_backend(cleanup):
    """Starts a real gRPC server with TLS, and returns its address."""

    class Handler(grpc.GenericRpcHandler):
        def __init__(self, handler):
            self.handler = grpc.stream_stream_rpc_method_handler(handler)

        def service(self, details):
            return None if details.method.startswith("/grpc.") else self.handler

    def start(identity, clients=None, handler=echo):
        server = grpc.server(ThreadPoolExecutor(4), [Handler(handler)])
        roots = clients and clients.cert.read_bytes()
        credentials = grpc.ssl_server_credentials([identity.pair()], roots, bool(clients))
        port = server.add_secure_port("127.0.0.1:0", credentials)
        server.start()
        cleanup.callback(lambda: server.stop(None).wait(PATIENCE))
        return f"127.0.0.1:{port}"

    return start


def call(gateway, payload=b"secret"):
    return gateway.channel().unary_unary("/t.T/Echo")(payload, PATIENCE)


def cases(serve, pairs, **popen):
    """A gateway with an upstream for each (address, tls); and a function that calls one of them."""
    entries = [f"u{i}: {{endpoints: ['{at}'], tls: {tls}}}" for i, (at, tls) in enumerate(pairs)]
    routes = [f"{{match: /u{i}/, upstream: u{i}}}" for i in range(len(entries))]
    text = f"upstreams: {{{', '.join(entries)}}}\nroutes: [{', '.join(routes)}]"
    channel = serve(text, **popen).channel()
    return lambda index: channel.unary_unary(f"/u{index}/Echo")(b"secret", PATIENCE)


def test_the_name_is_the_endpoints_own_unless_one_is_given(serve, secure_backend, ca):
    by_address = secure_backend(ca.issue("address", "IP:127.0.0.1"))
    by_name = secure_backend(ca.issue("name", "DNS:localhost", "DNS:*.search.test"))
    upstreams = [
        (by_address, f"{{ca: {ca.cert}}}"),
        (by_name.replace("127.0.0.1", "localhost"), f"{{ca: {ca.cert}}}"),
        (by_name, f"{{ca: {ca.cert}, server_name: a.search.test.}}"),
        (by_address, f"{{ca: {ca.issue('address', 'IP:127.0.0.1').cert}}}"),
    ]
    ask = cases(serve, upstreams)
    assert [ask(i) for i in range(len(upstreams))] == [b"secret"] * len(upstreams)


def test_a_discovered_address_is_checked_under_the_name_that_found_it(serve, secure_backend, ca):
    address = secure_backend(ca.issue("name", "DNS:localhost", "DNS:*.search.test"))
    endpoint = f"{{discover: {address.replace('127.0.0.1', 'localhost')}, family: ipv4}}"
    gateway = serve(f"""
        upstreams:
          main: {{endpoints: [{endpoint}], tls: {{ca: {ca.cert}}}, health_check: {{interval: 5s}}}}
        routes: {{match: /, upstream: main, wait_for_ready: true}}""")
    assert call(gateway) == b"secret"


def test_without_a_ca_the_systems_are_trusted(serve, secure_backend, backend, ca, other_ca):
    address = secure_backend(ca.loopback())
    upstreams = [(address, "true"), (address, "{}"), (backend().address, "false")]
    upstreams.append((address, f"{{ca: {other_ca.cert}}}"))
    ask = cases(serve, upstreams, env={**os.environ, "SSL_CERT_FILE": ca.cert})
    assert [ask(i) for i in range(3)] == [b"secret"] * 3
    assert "is not trusted" in failure(ask, 3).details()


def test_each_failure_is_unavailable_and_names_its_cause(
    rig, serve, secure_backend, ca, other_ca
):
    good, trust = secure_backend(ca.loopback()), f"ca: {ca.cert}"
    guarded = secure_backend(ca.loopback(), clients=ca)
    expired = secure_backend(ca.issue("old", "IP:127.0.0.1", until=10**9))
    causes = {
        (good, "true"): "its certificate is not trusted: unable to get local issuer certificate",
        (good, f"{{{trust}, server_name: search.test}}"): "its certificate is not for search.test",
        (secure_backend(ca.issue("alice")), f"{{{trust}}}"): "not for this IP address",
        (expired, f"{{{trust}}}"): "its certificate has expired",
        (guarded, f"{{{trust}}}"): "it wants a client certificate",
        (guarded, f"{{{trust}, {other_ca.issue('bob')}}}"): "it refused our client certificate",
        (rig.server().address, f"{{{trust}}}"): "it does not speak TLS",
    }
    ask = cases(serve, causes)
    for index, cause in enumerate(causes.values()):
        error = failure(ask, index)
        assert error.code() == grpc.StatusCode.UNAVAILABLE and cause in error.details()


def test_a_handshake_that_never_ends_times_out(rig, ca):
    upstream = f"tls: {{ca: {ca.cert}}}, connect_timeout: 50ms"
    code, why = rig.client(rig.proxy(rig.server(is_mute=True), upstream=upstream)).call().status()
    assert code == UNAVAILABLE and "timed out" in why


def test_a_client_certificate_is_shown_and_big_messages_pass(rig, secure_backend, ca):
    def sign(requests, context):
        yield context.auth_context()["x509_common_name"][0] + next(requests)

    address, payload = secure_backend(ca.loopback(), ca, sign), os.urandom(3 << 20)
    gateway = rig.proxy(address, upstream=f"tls: {{ca: {ca.cert}, {ca.issue('alice')}}}")
    assert call(gateway, payload) == b"alice" + payload


def test_the_name_is_sent_by_sni(rig, ca):
    server = rig.server(named("served"))
    sites = f"[{{{ca.loopback()}}}, {{{ca.issue('common.test')}}}]"
    inner = rig.proxy(server, extra=f"listeners: {{address: 127.0.0.1:0, tls: {sites}}}")
    outer = rig.proxy(inner, upstream=f"tls: {{ca: {ca.cert}, server_name: common.test}}")
    assert answer(rig.client(outer).call()) == "served"


def test_a_reload_keeps_connections_until_a_file_changes(rig, secure_backend, ca, tmp_path):
    def tell(requests, context):
        yield context.auth_context()["x509_common_name"][0] + b" " + context.peer().encode()

    def install(name):
        shutil.copy(ca.issue(name).cert, tmp_path / "cert")
        shutil.copy(ca.issue(name).key, tmp_path / "key")

    install("alice")
    address = secure_backend(ca.loopback(), ca, tell)
    gateway = rig.proxy(address, upstream=f"tls: {{ca: {ca.cert}, cert: cert, key: key}}")
    seen = [call(gateway)]
    for name in "alice", "carol":
        install(name)
        assert "reloaded" in gateway.reload()
        seen.append(call(gateway))
    assert seen[0] == seen[1] and [one.split()[0] for one in seen[1:]] == [b"alice", b"carol"]
