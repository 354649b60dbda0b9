"""What a browser or a plain HTTP client gets from routes that take gRPC, and from no route."""

import json

import pytest

from http2_peer import http_request, message
from proxy_support import PERMISSION_DENIED, UNIMPLEMENTED, mirror, named

pytest_plugins = ["rig"]

METHODS = ["/shop.Billing/Charge", "/all.Shards/Ask", "/fangate.v1.Objects/List"]
METHODS.append("/grpc.health.v1.Health/Check")


@pytest.fixture
def mixed(rig):
    """A gateway, and its gRPC backend. The host "narrow" is the only one with no route for /."""
    server = rig.server(named(""))
    return rig.serve(f"""
        upstreams:
          shop: {{endpoints: [{server.address}]}}
          web: {{endpoints: [{rig.server(mirror).address}], protocol: http2}}
        routes:
          - {{match: /, host: test, upstream: shop}}
          - {{match: /all., upstream: shop, fanout: all, merge: one}}
          - {{match: /fangate.v1., upstream: local}}
          - {{match: /web/, upstream: web}}"""), server


def test_a_web_page_cannot_make_a_call_in_any_form(rig, mixed):
    gateway, server = mixed
    http1, http2 = rig.http1(gateway), rig.client(gateway)
    types = "application/grpc application/grpc+proto application/grpc-web application/json x/y"
    for path in METHODS:
        for content_type in types.split():
            fields = f"Content-Type: {content_type}", "Origin: null"
            assert http1.request(f"POST {path}", *fields, body=message(b"")).reply().status == 403
        assert http1.request(f"OPTIONS {path}", "Origin: https://a.test").reply().status == 403
        assert http2.call(path, ("origin", "")).status()[0] == PERMISSION_DENIED
        assert http1.request(f"GET {path}", "Content-Type: application/grpc").reply().status == 405
    assert server.streams == []
    assert http1.request("POST /web/a", "Origin: https://a.test", body=b"x").reply().body == b"x"


def test_what_is_neither_grpc_nor_json_reaches_no_grpc_backend(rig, mixed):
    gateway, server = mixed
    client = rig.http1(gateway)
    for path in "/", "/favicon.ico", "/static/app.js", "/api/users", "/a.B/C/d", "/all.x":
        assert client.request(f"GET {path}").reply().status == 404, path
    assert client.request("POST /upload", body=b"{}").reply().status == 404
    for path in METHODS + ["/Greeter/SayHello"]:
        for method in "GET", "PUT", "OPTIONS":
            reply = client.request(f"{method} {path}").reply()
            assert (reply.status, reply.headers["allow"]) == (405, "POST")
        reply = client.request(f"POST {path}", "Content-Type: image/png", body=b"x").reply()
        assert reply.status == 415 and "takes gRPC" in json.loads(reply.body)["message"]
    head = rig.client(gateway).request(http_request("HEAD", METHODS[0]), end=True).await_head()
    assert (head[":status"], head["allow"]) == ("405", "POST")
    assert server.peers == []


def test_an_unrouted_path_is_not_found_or_unimplemented(rig, mixed):
    gateway, _ = mixed
    client = rig.http1(gateway)
    client.host = "narrow"
    for line in "GET /x", "GET /a.B/C", "POST /a.B/C":
        reply = client.request(line).reply()
        assert reply.status == 404 and "no route matches" in json.loads(reply.body)["message"]
    call = rig.client(gateway).call("/a.B/C", authority="narrow")
    assert (call.status()[0], call.await_head()[":status"]) == (UNIMPLEMENTED, "200")
