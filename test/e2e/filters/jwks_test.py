"""Fetching an issuer's keys: rotations, outages and TLS."""

import json
import os
import ssl
import subprocess

import pytest

from gateway import ROOT, eventually
from jwt_support import Key, KeyServer, bearer, jwt, key_set
from proxy_support import PERMISSION_DENIED, UNAUTHENTICATED, UNAVAILABLE, curl, named, program

pytest_plugins = ["rig", "pki"]

PACKAGES = ROOT / "build-tools/node_modules"
OLD, NEW = Key(kid="old"), Key(kid="new")


@pytest.fixture
def guard(rig):
    """Starts a gateway. Its `code` is the status of a call with a token."""

    def start(url, more="", **options):
        route = jwt(more, f'jwks_url: "{url}"', **options)
        gateway = rig.proxy(rig.server(named("")), route=route, extra="workers: 2")
        clients = [rig.client(gateway) for _ in range(2)]

        def code(token):
            clients.reverse()
            return clients[0].call("/t.T/M", bearer(token)).status()[0]

        gateway.code = code
        return gateway

    return start


def test_a_new_key_is_fetched_once_however_many_tokens_ask(guard, cleanup):
    server = cleanup.enter_context(KeyServer(OLD))
    gateway, old = guard(server.url), OLD.token()
    eventually(lambda: gateway.code(old) == 0)
    assert gateway.code(old) == 0
    server.reply, before = (200, key_set(NEW)), len(server.paths)
    for i in range(20):
        assert gateway.code(NEW.token({"kid": str(i)})) == UNAUTHENTICATED
    eventually(lambda: gateway.code(NEW.token()) == 0)
    assert len(server.paths) - before <= 2 and set(server.paths) == {"/k?v=1"}
    assert [gateway.code(old), gateway.code(old)] == [UNAUTHENTICATED] * 2


def test_a_new_key_is_fetched_even_if_it_has_the_old_ones_kid(guard, cleanup):
    server, new = cleanup.enter_context(KeyServer(OLD)), Key(kid=OLD.kid)
    gateway = guard(server.url)
    eventually(lambda: gateway.code(OLD.token()) == 0)
    server.reply = 200, key_set(new)
    eventually(lambda: gateway.code(new.token()) == 0)
    assert gateway.code(OLD.token()) == UNAUTHENTICATED


def test_calls_fail_closed_until_there_are_keys_which_then_outlive_an_outage(guard, cleanup):
    server = cleanup.enter_context(KeyServer())
    server.reply = 503, ""
    gateway = guard(server.url, "jwks_refresh: 1s")
    gateway.await_log("cannot fetch the keys of https://id.test, so its tokens fail: .* HTTP 503")
    assert gateway.code(OLD.token()) == UNAVAILABLE
    server.reply = 200, key_set(OLD)
    gateway.await_log("fetched the keys of https://id.test")
    for reply, cause in [
        ((302, key_set(NEW)), "HTTP 302"),
        ((200, "<html>"), "is not a JSON object"),
        ((200, key_set()), "no usable signing key"),
        ((200, " " * 2**20 + key_set(NEW)), "over 1 MiB"),
    ]:
        server.reply = reply
        gateway.reload()
        gateway.await_log(f"its last keys stay in use: .*{cause}")
        assert gateway.code(OLD.token()) == 0
    server.may_answer.clear()
    count = len(server.paths)
    eventually(lambda: len(server.paths) > count)
    gateway.reload()
    assert [gateway.code(key.token()) for key in (OLD, NEW)] == [0, UNAUTHENTICATED]
    gateway.stop()


def test_the_server_of_the_keys_must_have_a_trusted_certificate(guard, cleanup, ca, other_ca):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(ca.loopback().cert, ca.loopback().key)
    server = cleanup.enter_context(KeyServer(OLD, tls=context))
    doubter = guard(server.url, f"jwks_ca: {other_ca.cert}")
    doubter.await_log("cannot fetch the keys .*certificate")
    assert doubter.code(OLD.token()) == UNAVAILABLE and server.paths == []
    truster = guard(server.url, f"jwks_ca: {ca.cert}")
    eventually(lambda: truster.code(OLD.token()) == 0)


def test_a_real_providers_tokens_work_through_key_rotations(guard, cleanup):
    program("node")
    if not (PACKAGES / "oidc-provider").exists():
        pytest.skip("the oidc-provider package is not installed; .ci/run installs it")
    provider = cleanup.enter_context(subprocess.Popen(
        ["node", ROOT / "test/e2e/support/oidc_provider.mjs"],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        env={"PATH": os.environ["PATH"], "NODE_PATH": str(PACKAGES)},
    ))
    cleanup.callback(provider.kill)

    def rotate(algorithm):
        print(algorithm, file=provider.stdin, flush=True)
        return provider.stdout.readline().strip()

    def log_in(scope="search"):
        form = f"grant_type=client_credentials&scope={scope}"
        return json.loads(curl("-ubilling:secret", "-d", form, f"{issuer}/token"))["access_token"]

    issuer = rotate("RS256")
    gateway = guard(f"{issuer}/jwks", "jwks_refresh: 1s, require: {scope: search}", issuer=issuer)
    first = log_in()
    eventually(lambda: gateway.code(first) == 0)
    assert gateway.code(log_in(scope="")) == PERMISSION_DENIED
    rotate("RS256")
    second = log_in()
    eventually(lambda: gateway.code(second) == 0)
    assert gateway.code(first) == 0
    rotate("ES256")
    third = log_in()
    eventually(lambda: gateway.code(third) == 0)
    assert [gateway.code(token) for token in (first, second)] == [UNAUTHENTICATED, 0]
