"""Routes with `fields`: which one a message takes, and that none gets round a guarded route."""

import gzip
import json
import queue
import zlib
from contextlib import ExitStack

import grpc
import pytest
from grpc import StatusCode as Code

from admin_support import ADMIN, Admin, reload
from gateway import PATIENCE, Gateway, completed
from grpc_backend import dead_address, failure
from http1_server import Http1Server, chunk, response
from http2_peer import http_request, message
from model_support import ASK, CHAT, JSON, MODELS, Prompt, ask, served_by, signing, web_model
from typed_backend import BUILTIN, TypedBackend, post

pytest_plugins = ["rig"]

TOKEN = "9f2c41d7e0b35a86c1f4d2097be3a5c8"
BEARER = f"Bearer {TOKEN}"
GUARDED = "X-Guarded: 1"
FORM = "Content-Type: application/x-www-form-urlencoded"
NAMES = ["llama", "secret", "other"]
ROUTES = """
  - {match: /v1/, fields: {tasks: secret}, headers: {x-guarded: 1}, upstream: web_secret,
     auth: {bearer_tokens_file: tokens}}
  - {match: /v1/, fields: {model: llama-3}, upstream: web_llama}
  - {match: /v1/, fields: {user.id: 7, stream: true}, upstream: web_secret}
  - {match: /v1/, upstream: web_other}
  - {match: /strict/, fields: {model: llama-3}, upstream: web_llama}
  - {match: /slow/, fields: {model: llama-3}, upstream: web_llama, timeout: 50ms}
  - {match: /locked/, fields: {model: a}, upstream: web_llama, auth: {bearer_tokens_file: tokens}}
  - {match: /locked/, fields: {model: b}, upstream: web_other, auth: {bearer_tokens_file: tokens}}
  - {match: /models., fields: {model_name: secret}, upstream: secret,
     auth: {bearer_tokens_file: tokens}}
  - {match: /models., fields: {model_name: llama-3}, upstream: llama}
  - {match: /models., fields: {user.id: -7, tier: GOLD}, upstream: llama}
  - {match: /models., fields: {adapter: lora, tier: FREE}, upstream: llama}
  - {match: /models., upstream: other}
  - {match: /models., headers: {x-list: 1, te: trailers}, host: test,
     fields: {model_name: open}, upstream: other}
  - {match: /models., headers: {x-list: 1, te: trailers}, host: test, upstream: secret,
     auth: {bearer_tokens_file: tokens}}
  - {match: /fangate.v1.Fanout/, upstream: local}
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    (folder / "tokens").write_text(TOKEN)
    with ExitStack() as stack:
        text = "limits: {message_size: 16MiB}\nupstreams:\n"
        for name in NAMES:
            server = TypedBackend(MODELS, signing(name))
            stack.callback(server.stop)
            text += f"  {name}: {{endpoints: {server.address}}}\n"
            text += f"  web_{name}: {{protocol: http1, endpoints: {web_model(stack, name)}}}\n"
        (folder / "g.conf").write_text(completed(f"{text}routes:{ROUTES}"))
        running = Gateway(["-c", folder / "g.conf"])
        stack.callback(running.stop)
        yield running


# JSON to HTTP servers.


@pytest.mark.parametrize("body, name", [
    (b'{"model": "llama-3"}', "llama"),
    (b' {\n"messages": [{"model": "x"}], "mod\\u0065l" : "llama\\u002d3" }\n', "llama"),
    (b'\xef\xbb\xbf{"model": "llama-3", "cut": "\\ud83d"}', "llama"),
    (b'{"model": "llama-3", "stream": true, "user": {"id": 7}}', "secret"),
    (b'{"stream": true, "user": {"id": 70e-1}}', "secret"),
    (b'{"stream": true, "user": {"id": "7"}}', "secret"),
    (b'{"stream": false, "user": {"id": 7}}', "other"),
    (b'{"stream": true, "id": 7, "user": {"of": {"id": 7}}}', "other"),
    (b'{"stream": true, "user": [{"id": 7}]}', "other"),
    (b'{"model": "llama-30"}', "other"),
    (b'{"Model": "llama-3"}', "other"),
    (b'{"model": null}', "other"),
    (b'{"model": ["llama-3"]}', "other"),
    (b'{"prompt": "\\"model\\": \\"llama-3\\""}', "other"),
    (b'{"model": "llama-3"', "other"),
    (b'{"model": "llama-3"} x', "other"),
    (b'{"model": "llama-3", "deep": ' + b"[" * 9999 + b"]" * 9999 + b"}", "other"),
    (b'[{"model": "llama-3"}]', "other"),
    (b"model=llama-3", "other"),
    (b"", "other"),
], ids=lambda value: repr(value)[:60])
def test_a_body_takes_the_route_whose_fields_it_has(gateway, body, name):
    assert ask(gateway, body) == name


@pytest.mark.parametrize("body", [
    b'{"model": "llama-3", "model": "x"}',
    b'{"model": "x", "model": "x"}',
    b'{"model": null, "\\u006dodel": "llama-3"}',
    b'{"model": "llama-3", "MODEL": "x"}',
    b'{"model\\u0000": "x", "model": "llama-3"}',
    '{"stream": true, "\u017ftream": false}'.encode(),
    b'{"user": {"id": 7, "id": 8}}',
    b'{"user": {"id": 7}, "user": {}}',
    b'{"model": "llama-3", "text": "' + b"x" * 2_000_000 + b'", "model": "x"}',
], ids=lambda value: repr(value)[:60])
def test_a_field_that_is_given_twice_is_refused(gateway, body):
    for sent, *fields in [body], [gzip.compress(body), "Content-Encoding: gzip"]:
        status, cause = ask(gateway, sent, *fields)
        assert status == 400 and "twice" in cause


def test_other_fields_may_be_given_twice(gateway):
    assert ask(gateway, b'{"n": 1, "n": 2, "model": "llama-3"}') == "llama"


@pytest.mark.parametrize("size", [5_000, 100_000, 12_000_000])
def test_a_field_after_a_large_prompt_is_found(gateway, size):
    assert ask(gateway, {"prompt": "a b\né" * (size // 11), "model": "llama-3"}) == "llama"


@pytest.mark.parametrize("name, compress", [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_read_and_forwarded_as_it_came(gateway, name, compress):
    assert ask(gateway, compress(b'{"model": "llama-3"}'), f"Content-Encoding: {name}") == "llama"


def test_a_message_over_the_limit_is_refused_even_if_compressed(gateway):
    bomb = gzip.compress(b'{"model": "llama-3"' + b" " * (17 << 20) + b"}")
    status, cause = ask(gateway, bomb, "Content-Encoding: gzip")
    assert status == 413 and "limits.message_size" in cause


def test_calls_may_be_cancelled_while_their_messages_are_read(gateway, rig):
    body, client = gzip.compress(b'{"n": [' + b"1," * 2_000_000 + b"1]}"), rig.client(gateway)
    head = http_request("POST", "/v1/chat", ("content-encoding", "gzip"))
    streams = [client.request(head).data(body, end=True) for _ in range(12)]
    client.sync()
    for stream in streams:
        stream.reset()
    assert ask(gateway, {"prompt": "x" * 100_000, "model": "llama-3"}) == "llama"


def test_an_upload_that_is_not_json_has_no_limit(gateway):
    assert ask(gateway, b"-" * (17 << 20), "Content-Type: multipart/form-data") == "other"


@pytest.mark.parametrize("body, cause", [
    ({"model": "gpt"}, 'model is "gpt"'),
    ({}, "the request has no value for model"),
    (b"{", "model cannot be read from the request, because it is not one JSON object"),
])
def test_a_call_with_no_route_is_told_what_its_field_was(gateway, body, cause):
    assert ask(gateway, body, line="POST /strict/") == (404, f"no route matches /strict/: {cause}")


def test_the_routes_timeout_covers_the_wait_for_the_message(gateway, rig):
    reply = rig.http1(gateway).request("POST /slow/x", "Content-Length: 9").send(b"{").reply()
    assert reply.status == 504 and b"the request's first message" in reply.body


def test_a_chunked_body_that_awaits_100_continue_is_read(serve, rig, cleanup):
    server = Http1Server()
    cleanup.callback(server.close)
    client = rig.http1(rig.proxy(server, upstream="protocol: http1", route="fields: {model: a}"))
    client.request("POST /v1/chat", "Transfer-Encoding: chunked", "Expect: 100-continue")
    assert client.head().status == 100
    client.send(b"".join(chunk(bytes([byte])) for byte in b'{"model":"a"}') + chunk(b""))
    exchange = server.next()
    assert exchange.body() == b'{"model":"a"}'
    exchange.send(response(b"done"))
    assert client.reply().body == b"done"


# Guarded routes.

SECRET = b'{"tasks": "secret"}'
EVASIONS = [
    [b'{"TASKS": "secret"}'],
    ['{"tas\u212as": "secret"}'.encode()],
    [b'{"tasks": "Secret"}'],
    [b'{"tasks": "secret\\n"}'],
    [b'{"tasks": "secret\\u0000x"}'],
    [b'{"tasks": "' + b" " * 300 + b'secret"}'],
    [b'{"tasks": ["secret"]}'],
    [b'{"tasks": "secret", "n": NaN}'],
    [b'{"tasks": "secret", "bad": "\xff"}'],
    [b'{"tasks": "secret",}'],
    [SECRET + b"trailing"],
    [b'{"tasks": "open"}' + SECRET],
    [SECRET.decode().encode("utf-16")],
    [b"tasks=secret", FORM],
    [b'{"a": "&tasks=secret&"}', FORM],
    [b'{"tasks": "+AHM-ecret"}', "Content-Type: application/json; charset=utf-7"],
    [b'{"tasks": "open"}', JSON, "Content-Type: multipart/form-data; boundary=a"],
    [b'{"tasks": "open"}', "Content-Encoding: br"],
    [gzip.compress(gzip.compress(SECRET, mtime=0), mtime=0), "Content-Encoding: gzip, gzip"],
    [gzip.compress(SECRET, mtime=0)[:-1], "Content-Encoding: gzip"],
]


@pytest.mark.parametrize("evasion", EVASIONS, ids=lambda value: repr(value)[:80])
def test_a_body_that_a_lax_backend_may_read_as_guarded_is_refused(gateway, evasion):
    status, cause = ask(gateway, *evasion, GUARDED)
    assert status == 400 and "another route, which needs authentication" in cause
    if evasion.count(JSON) == 0:  # The test's server has no use for two content types.
        assert ask(gateway, *evasion, GUARDED, f"Authorization: {BEARER}") == "other"


def test_only_the_guarded_value_needs_the_token(gateway):
    assert ask(gateway, SECRET, GUARDED)[0] == 401
    assert ask(gateway, gzip.compress(SECRET), GUARDED, "Content-Encoding: gzip")[0] == 401
    assert ask(gateway, SECRET, GUARDED, f"Authorization: {BEARER}") == "secret"
    assert ask(gateway, {"tasks": "open", "prompt": "secret"}, GUARDED) == "other"
    assert ask(gateway, b"{}", GUARDED, FORM) == "other"
    assert ask(gateway, b"", GUARDED, line="GET /v1/models") == "other"
    assert ask(gateway, SECRET, GUARDED, line="POST /v1//chat")[0] == 401


def test_another_spelling_of_the_path_does_not_skip_the_fields(serve, cleanup, tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    gateway = serve(f"""
        upstreams: {{web: {{protocol: http1, endpoints: {web_model(cleanup, "web")}}}}}
        routes:
          - {{match: /, upstream: web}}
          - {{match: /v1/, fields: {{tasks: secret}}, upstream: web,
              auth: {{bearer_tokens_file: tokens}}}}""")
    assert ask(gateway, SECRET, line="POST /V1/chat")[0] == 400
    assert ask(gateway, SECRET, line="POST /v2/chat") == "web"


def test_a_caller_that_no_route_admits_is_refused_before_its_body(gateway, rig):
    assert rig.http1(gateway).request("POST /locked/x", "Content-Length: 9").reply().status == 401
    assert ask(gateway, {"model": "b"}, f"Authorization: {BEARER}", line="POST /locked/") == "other"


# Protobuf, and JSON with types.

PROMPTS = [
    ({"model_name": "llama-3"}, "llama"),
    ({"model_name": "llama-3", "tags": ["x" * 2_000_000]}, "llama"),
    ({"user": {"id": -7}, "tier": "GOLD"}, "llama"),
    ({"user": {"id": -7}}, "other"),
    ({"adapter": "lora"}, "llama"),  # An absent tier is FREE.
    ({"preset": "lora"}, "other"),
    ({"tags": ["llama-3"]}, "other"),
    ({}, "other"),
]


def wire(**fields):
    return Prompt(**fields).SerializeToString()


def call(gateway, request, **options):
    method = gateway.channel().unary_unary(ASK, response_deserializer=Prompt.FromString)
    return method(request, timeout=PATIENCE, **options).text


def gather(gateway, *calls, **options):
    """The name of the server that answered each call, or else the call's code."""
    request = BUILTIN["fangate.v1.GatherRequest"](policy="TRY", defaults={"method": ASK})
    for fields in calls:
        added = request.calls.add(**{name: v for name, v in fields.items() if name != "json"})
        if "json" in fields:
            added.json.struct_value.SetInParent()
            added.json.struct_value.update(fields["json"])
    method = gateway.channel().unary_unary("/fangate.v1.Fanout/Gather")
    reply = method(request.SerializeToString(), timeout=PATIENCE, **options)
    return [
        result.code or Prompt.FromString(result.payload).text or result.json.struct_value["text"]
        for result in BUILTIN["fangate.v1.GatherResponse"].FromString(reply).results
    ]


@pytest.mark.parametrize("fields, name", PROMPTS, ids=range(len(PROMPTS)))
def test_a_typed_message_takes_one_route_however_it_is_sent(gateway, fields, name):
    assert call(gateway, wire(**fields)) == name
    assert call(gateway, wire(**fields), compression=grpc.Compression.Gzip) == name
    assert post(gateway, ASK, fields).json["text"] == name
    assert gather(gateway, {"payload": wire(**fields)}) == [name]
    assert gather(gateway, {"json": fields}) == [name]


def test_json_for_a_grpc_server_is_read_as_its_converter_reads_it(gateway):
    assert post(gateway, ASK, {"modelName": "llama-3"}).json["text"] == "llama"
    assert post(gateway, ASK, {"user": {"id": "-7"}, "tier": 1}).json["text"] == "llama"
    assert post(gateway, ASK, {"modelName": "secret"}).status == 401
    assert "twice" in post(gateway, ASK, {"modelName": "a", "model_name": "b"}).json["message"]


@pytest.mark.parametrize("request_", [
    wire(model_name="llama-3") + wire(model_name="secret"),
    wire(user={"id": -7}) + wire(user={"id": 1}),
    wire(adapter="lora") + wire(preset="x"),
])
def test_a_protobuf_field_that_a_later_one_would_replace_is_refused(gateway, request_):
    error = failure(call, gateway, request_)
    assert error.code() == Code.INVALID_ARGUMENT and "twice" in error.details()


def test_a_guarded_field_is_guarded_in_grpc_and_in_a_gather(gateway):
    secret, token = wire(model_name="secret"), [("authorization", BEARER)]
    assert failure(call, gateway, secret).code() == Code.UNAUTHENTICATED
    assert failure(call, gateway, secret + b"\xff").code() == Code.INVALID_ARGUMENT
    assert call(gateway, secret, metadata=token) == "secret"
    calls = [{"payload": secret}, {"json": {"modelName": "secret"}}, {"payload": b""}]
    assert gather(gateway, *calls) == [16, 16, "other"]
    assert gather(gateway, *calls, metadata=token) == ["secret", "secret", "other"]
    assert gather(gateway, {"payload": b"", "target": "*"}) == [9]


def test_a_content_type_cannot_hide_protobuf_from_a_guard(gateway, rig):
    head = http_request("POST", ASK, ("content-type", "application/grpc+json"), ("te", "trailers"))
    stream = rig.client(gateway).request(head)
    assert stream.data(message(wire(model_name="secret")), end=True).status()[0] == 3


def test_a_stream_is_routed_by_its_first_message_without_waiting_for_more(gateway, rig):
    requests = queue.SimpleQueue()
    chat = gateway.channel().stream_stream(CHAT, response_deserializer=Prompt.FromString)
    replies = chat(iter(requests.get, None), timeout=PATIENCE)
    for model in "llama-3", "x":
        requests.put(wire(model_name=model))
        assert next(replies).text == "llama"
    requests.put(None)
    assert list(replies) == []

    client = rig.http1(gateway).request(f"POST {CHAT}", JSON, "Transfer-Encoding: chunked")
    assert client.send(chunk(b'{"modelName": "llama-3"}\n{"modelN')).head().status == 200
    lines = post(gateway, CHAT, '{"modelName": "llama-3"} {"modelName": "x"}').lines
    assert [line["text"] for line in lines] == ["llama", "llama"]


def test_a_later_message_cannot_ask_for_a_guarded_model(gateway, rig):
    def chat(models, *fields):
        body = b"".join(message(wire(model_name=model)) for model in models)
        stream = rig.client(gateway).open(CHAT, *fields).data(body, end=True)
        return stream.status()[0], stream.body.count(b"secret")

    assert chat(["llama-3", "x", "secret"]) == (7, 0)
    assert chat(["llama-3", "x", "secret"], ("authorization", BEARER)) == (0, 1)
    assert chat(["open", "", "open"], ("x-list", "1")) == (0, 0)
    assert chat(["open", "unlisted"], ("x-list", "1")) == (7, 0)
    reply = post(gateway, CHAT, '{"modelName": "x"}\n{"modelName": "secret"}\n')
    assert "a later message" in reply.text and '"secret"' not in reply.text


def test_a_screened_stream_passes_messages_of_every_size(gateway):
    sizes = [0] * 300 + [3000, 2_000_000, 1, 700_000, 700_000, 700_000, 5]
    prompts = [Prompt(tags=["x" * size]) for size in sizes]
    chat = gateway.channel().stream_stream(CHAT, Prompt.SerializeToString, Prompt.FromString)
    assert [len(reply.tags[0]) for reply in chat(iter(prompts), PATIENCE)] == sizes


def test_health_checks_need_no_fields(rig, cleanup):
    gateway = rig.proxy(dead_address(cleanup), route="fields: {model_name: a}")
    check = gateway.channel().unary_unary("/grpc.health.v1.Health/Check")
    assert check(b"", timeout=PATIENCE) == b"\x08\x01"


@pytest.fixture
def two_models(serve):
    def start(first, second):
        return serve(f"""
            {ADMIN}
            upstreams: {{first: {{endpoints: {first}}}, second: {{endpoints: {second}}}}}
            routes:
              - {{match: /models., fields: {{model_name: a}}, upstream: first}}
              - {{match: /models., fields: {{model_name: b}}, upstream: second}}""")

    return start


def test_one_models_outage_does_not_stop_another(two_models, typed, cleanup):
    gateway = two_models(dead_address(cleanup), typed(MODELS, signing("b")).address)
    assert call(gateway, wire(model_name="b")) == "b"
    assert failure(call, gateway, wire(model_name="a")).code() == Code.UNAVAILABLE
    assert Admin(gateway).family("calls_total") == {
        ("/models.", "OK"): 1, ("/models.", "UNAVAILABLE"): 1
    }


def test_a_call_whose_type_is_unknown_is_told_why(two_models, backend, cleanup):
    gateway = two_models(dead_address(cleanup), dead_address(cleanup))
    assert failure(call, gateway, wire(model_name="a")).code() == Code.UNAVAILABLE
    gateway = two_models(backend().address, backend().address)
    assert "give the upstream reflection" in failure(call, gateway, wire(model_name="a")).details()


def test_a_call_that_waits_for_ready_waits_for_its_type_too(rig, typed, cleanup):
    address = dead_address(cleanup)
    gateway = rig.proxy(address, route="fields: {model_name: a}, wait_for_ready: true")
    client = rig.client(gateway)
    hasty = client.open(ASK, ("grpc-timeout", "150m")).data(message(b""), end=True)
    stream = client.open(ASK).data(message(wire(model_name="a")), end=True)
    assert hasty.status()[0] == 4 and "the type of" in hasty.status()[1]
    typed(MODELS, address=address)
    assert stream.status()[0] == 0


def test_the_gateways_own_services_can_be_routed_by_fields(serve):
    gateway = serve("routes: {match: /fangate., fields: {policy: TRY}, upstream: local}")
    assert post(gateway, "/fangate.v1.Fanout/Gather", {"policy": "TRY"}).status == 200
    assert post(gateway, "/fangate.v1.Fanout/Gather", {"policy": "ALL"}).status == 404


def test_a_gather_can_broadcast_where_fields_leave_one_upstream(serve, typed, tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    seen = []

    def noting(name):
        def handler(requests, context):
            seen.append(dict(context.invocation_metadata()).get("authorization"))
            return signing(name)["Ask"](requests, context)

        return typed(MODELS, {"Ask": handler}).address

    gateway = serve(f"""
        upstreams:
          both: {{endpoints: [{noting("a")}, {noting("b")}], balance: {{hash: {{field: text}}}}}}
        routes:
          - {{match: /models., fields: {{tier: GOLD}}, upstream: both,
              auth: {{bearer_tokens_file: tokens}}}}
          - {{match: /models., headers: {{x-open: 1}}, fields: {{tier: FREE}}, upstream: both}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    calls = {"payload": wire(tier="GOLD"), "target": "*"}, {"metadata": {"x-open": "1"}}
    assert gather(gateway, *calls, metadata=[("authorization", BEARER)])[:2] == ["a", "b"]
    assert seen == [None] * 3  # The open route did not forward the guarded route's token.


def test_a_reload_changes_the_fields_but_not_for_a_call_in_progress(serve, rig, cleanup):
    gateway = serve(f"""
        upstreams: {{web: {{protocol: http1, endpoints: {web_model(cleanup, "web")}}}}}
        routes: [{{match: /, fields: {{model: old}}, upstream: web}}]""")
    body = json.dumps({"model": "old"}).encode()
    early = rig.http1(gateway)
    early.request("POST /v1", f"Content-Length: {len(body)}", "Expect: 100-continue").head()
    reload(gateway, ("old", "new"))
    assert served_by(early.send(body).reply(), body) == "web"
    assert (ask(gateway, body)[0], ask(gateway, {"model": "new"})) == (404, "web")
