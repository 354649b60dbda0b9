"""A route's `request_headers` and `reply_headers`."""

from gateway import PATIENCE
from grpc_backend import dead_address
from http2_peer import GRPC_HEAD, OK, http_request, message
from rest_support import ask
from typed_backend import BUILTIN
from web_support import FORMS, TYPES, Http, Request

pytest_plugins = ["rig"]

Gather = BUILTIN["fangate.v1.GatherRequest"]
REQUEST = "request_headers: {set: {X-Env: prod}, remove: [Cookie]}"
REPLY = "reply_headers: {set: {x-served-by: edge}, remove: [server]}"
SENT = [("x-env", "a"), ("x_env", "b"), ("cookie", "c"), ("x-kept", "d")]
OWN = [("server", "secret"), ("x-served-by", "backend"), ("x-kept", "d")]


def edited(fields):
    names = "x-env", "x_env", "cookie", "x-kept", "server", "x-served-by"
    return [(name, value) for name, value in fields if name in names]


def test_edits_replace_every_spelling_in_heads_and_trailers(rig):
    client, server = rig.pair(upstream="protocol: http2", route=f"{REQUEST}, {REPLY}")
    call = client.request(http_request("POST", "/", *SENT)).data(b"x").headers(SENT, end=True)
    served = server.next().await_end()
    assert list(map(edited, served.blocks)) == [[SENT[3], ("x-env", "prod")], [SENT[3]]]
    served.headers([(":status", "200"), *OWN]).data(b"y").headers(OWN, end=True)
    blocks = call.await_end().blocks
    assert list(map(edited, blocks)) == [[OWN[2], ("x-served-by", "edge")], [OWN[2]]]


def test_a_grpc_reply_keeps_its_shape(rig):
    client, server = rig.pair(route=REPLY)
    call = client.call("/t.T/M")
    server.next().await_end().headers(GRPC_HEAD).data(message(b"")).headers(OK, end=True)
    assert call.await_end().blocks == [[*GRPC_HEAD, ("x-served-by", "edge")], OK]
    call = client.call("/t.T/M")
    server.next().await_end().headers([*GRPC_HEAD, ("grpc-status", "5"), *OWN], end=True)
    assert call.status()[0] == 5
    assert list(map(edited, call.blocks)) == [[OWN[2], ("x-served-by", "edge")]]


def test_every_codec_gets_the_edits_on_replies_and_on_errors(rig, typed):
    def handler(requests, context):
        assert edited(context.invocation_metadata()) == [SENT[3], ("x-env", "prod")]
        context.send_initial_metadata(OWN)
        yield from requests

    http = Http(rig, rig.proxy(typed(TYPES, {"Echo": handler}), route=f"{REQUEST}, {REPLY}"))
    for form in FORMS:
        result = form.call(http, "Echo", Request(), headers=dict(SENT))
        assert result.code == "OK"
        assert edited(result.headers.items()) == [OWN[2], ("x-served-by", "edge")]
        result = form.call(http, "Absent", Request())
        assert (result.code, result.headers.get("x-served-by")) == ("UNIMPLEMENTED", "edge"), form


def test_the_gateways_own_refusals_get_the_edits_once(rig, cleanup, tmp_path):
    (tmp_path / "tokens").write_text("red\n")
    route = f"{REPLY}, rate_limit: 1/h, auth: {{bearer_tokens_file: tokens}}"
    gateway = rig.proxy(dead_address(cleanup), upstream="protocol: http1", route=route)
    client = rig.client(gateway)
    for token, status in ("blue", "401"), ("red", "503"), ("red", "429"):
        request = http_request("GET", "/", ("authorization", f"Bearer {token}"))
        (head,) = client.request(request, end=True).await_end().blocks
        assert (dict(head)[":status"], edited(head)) == (status, [("x-served-by", "edge")])
    assert dict(ask(gateway, "GET /").headers)["x-served-by"] == "edge"


def test_a_gathers_call_gets_its_routes_edits(rig):
    server = rig.server()
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{server.address}]}}}}
        routes:
          - {{match: /t., upstream: main, {REQUEST}, {REPLY}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    gather = gateway.channel().unary_unary("/fangate.v1.Fanout/Gather", Gather.SerializeToString)
    request = Gather(calls=[dict(method="/t.T/M", payload=b"", metadata=dict(SENT))])
    future = gather.future(request, PATIENCE, SENT[:3])
    served = server.next().await_end()
    assert edited(served.blocks[0]) == [SENT[3], ("x-env", "prod")]
    served.reply(b"done")
    assert b"done" in future.result()
