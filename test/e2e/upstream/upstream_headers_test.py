"""An upstream's `headers` and `authority`."""

import os

import grpc
import pytest

from admin_support import ADMIN, Admin
from config_support import in_upstream
from engine_support import ROUTES, random
from gateway import eventually
from http1_server import Http1Server, response
from http2_peer import http_request
from proxy_support import answer, named
from typed_backend import SEARCH, TypedBackend, post

pytest_plugins = ["config_support", "rig"]
KEYED = "authority: search.internal, headers: {X-Api-Key: s3cret}"


class KeyedBackend(TypedBackend):
    """It refuses every call that lacks its key, those of health checks and reflection too."""

    refused = 0

    def service(self, details):
        if [value for key, value in details.invocation_metadata if "api" in key] == ["s3cret"]:
            return super().service(details)
        self.refused += 1
        return grpc.stream_stream_rpc_method_handler(
            lambda _, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")
        )


def test_the_key_is_on_every_kind_of_call_and_is_never_shown(serve, cleanup, tmp_path):
    shards = [KeyedBackend(SEARCH) for _ in range(2)]
    for shard in shards:
        cleanup.callback(shard.stop)
    gateway = serve(f"""
        {ADMIN}
        access_log: calls.log
        upstreams:
          search:
            endpoints: [{shards[0].address}, {shards[1].address}]
            headers: {{x-api-key: "${{KEY}}"}}
            health_check: {{timeout: 30s}}
        routes:
          - {{match: /search., upstream: search, retry: 2}}
          - {{match: /search., headers: {{via: all}}, upstream: search, fanout: all, merge: one}}
          - {{match: /fangate.v1., upstream: local}}""", env={**os.environ, "KEY": "s3cret"})
    echo = "/search.Search/Echo"
    for header in "x-api-key: forged", "x_api_key: forged", "via: all":
        assert post(gateway, echo, {}, "-H", header).status == 200
    gather = {"calls": [{"method": echo, "target": "*", "json": {}}]}
    assert post(gateway, "/fangate.v1.Fanout/Gather", gather).json["succeeded"] == 2
    for shard in shards:
        eventually(lambda: "/grpc.health.v1.Health/Check" in shard.paths)
        assert shard.refused == 0
    pages = [Admin(gateway).get(path).body.decode() for path in ("/", "/status", "/metrics")]
    gateway.stop()
    assert "s3cret" not in "".join([*pages, gateway.log, (tmp_path / "calls.log").read_text()])


def test_a_copy_carries_the_peers_key(engine, tmp_path):
    (tmp_path / "tokens").write_text("a-long-secret-token\n")
    sender = engine()
    sender.put("a", random(2, 2))
    sender.gateway.reload(ROUTES.replace("local", "local, auth: {tokens_file: tokens}"))
    key = "headers: {authorization: Bearer a-long-secret-token}"
    client = engine(
        f"upstreams: {{others: {{endpoints: [{sender.address}], {key}}}}}\n"
        "engine: {peers: others}"
    )
    assert client.call("Objects/Copy", {"name": "a", "source": sender.address}).shape == [2, 2]


def test_the_callers_own_are_replaced_and_a_reload_applies(rig):
    server = rig.server(named("served"))
    gateway = rig.proxy(server, upstream=f"{KEYED}, slots: 1")
    client = rig.client(gateway)

    def sent():
        own = [("host", "test"), ("x-api-key", "a"), ("x-api-key", "b")]
        assert answer(client.call("/t.T/Call", *own)) == "served"
        head = server.streams[-1].blocks[0]
        return [value for name, value in head if name in (":authority", "host", "x-api-key")]

    assert sent() == ["search.internal", "s3cret"]
    gateway.reload()
    assert sent() == ["search.internal", "s3cret"] and len(server.peers) == 1
    gateway.reload(gateway.path.read_text().replace("s3cret", "rotated"))
    assert sent() == ["search.internal", "rotated"]


def test_an_http1_upstream_gets_them_too(rig, cleanup):
    server = Http1Server()
    cleanup.callback(server.close)
    client = rig.client(rig.proxy(server, upstream=f"protocol: http1, {KEYED}"))
    call = client.request(http_request("GET", "/", ("x-api-key", "forged")), end=True)
    fields = server.next().send(response()).fields
    assert (fields["host"], fields["x-api-key"]) == ("search.internal", "s3cret")
    assert call.await_head()[":status"] == "200"


@pytest.mark.parametrize(
    "line, complaint",
    [
        ("headers: {host: s3cret}", "write `authority: HOST`"),
        ('headers: {":path": s3cret}', 'cannot set ":path"'),
        ("headers: {Content-Length: s3cret}", 'cannot set "content-length"'),
        ("headers: {a b: s3cret}", "write a header's name"),
        ("headers: {a!: s3cret}", "no name for gRPC metadata"),
        ("headers: {a: s3cret, A: s3cret}", "already in headers"),
        ('headers: {a: "${KEY}"}', "has a line break"),
        ('headers: {a: "s3cret "}', "ends with a space"),
        ("headers: {a: s3cret\u00e9}", "not printable ASCII"),
        ("headers: {a-bin: s3cret!}", "must be base64"),
        pytest.param("headers: {a: %s}" % ("s3cret" * 11000), "limits.header_size", id="large"),
        ("authority: http://search.internal", "write a host"),
        ("authority: search.internal/v1", "write a host"),
    ],
)
def test_a_mistake_is_reported_without_the_value(check, line, complaint):
    (reported,) = check(in_upstream(line), KEY="s3cret\n")
    assert "g.conf:7:" in reported and complaint in reported and "s3cret" not in reported
