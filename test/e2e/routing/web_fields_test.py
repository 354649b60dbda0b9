"""Routes with `fields` serve gRPC-Web, Connect and web pages, and none of those evades a guard."""

import base64
import gzip
import json
from urllib.parse import urlencode

import pytest

from admin_support import ADMIN, Admin
from grpc_backend import dead_address
from model_support import ASK, CHAT, Prompt, signing, web_model
from typed_backend import Types
from web_support import FORMS, STREAM, STREAM_JSON, UNARY, UNARY_JSON, WEB, WEB_JSON, WEB_TEXT
from web_support import Form, Http, frame

pytest_plugins = ["rig", "rest_support"]

RPC = "rpc Ask(Prompt) returns (Prompt)"
SAFE = "{option idempotency_level = NO_SIDE_EFFECTS;}"
TYPES = Types("models.proto", edits=[(RPC + ";", RPC + SAFE)])
TOKEN = "9f2c41d7e0b35a86c1f4d2097be3a5c8"
AUTH, BEARER = "auth: {bearer_tokens_file: tokens}", {"authorization": f"Bearer {TOKEN}"}
APP, OTHER, ALLOWED = "https://app.test", "https://other.test", "access-control-allow-origin"
COMPLETIONS = "/v1/chat/completions"
EVERY_FORM = [*FORMS, Form("application/grpc-web-text+json")]
GUARDED = [
    f"match: /models., fields: {{model_name: secret}}, upstream: b, {AUTH}",
    "match: /models., fields: {model_name: open}, upstream: a",
    "match: /models., upstream: b",
]


@pytest.fixture
def site(rig, typed, cleanup, tmp_path):
    """Starts a gateway with those routes to the gRPC upstreams a and b, and the HTTP one, web."""
    (tmp_path / "tokens").write_text(TOKEN)

    def start(*routes, reflection="v1", **methods):
        a, b = (typed(TYPES, signing(name) | methods, reflection) for name in "ab")
        gateway = rig.serve(f"""
            {ADMIN}
            limits: {{message_size: 1MiB}}
            upstreams:
              a: {{endpoints: {a.address}}}
              b: {{endpoints: {b.address}}}
              dead: {{endpoints: {dead_address(cleanup)}}}
              web: {{protocol: http1, endpoints: {web_model(cleanup, "web")}}}
            routes: [{", ".join(f"{{{route}}}" for route in routes)}]""")
        http = Http(rig, gateway)
        http.gateway, http.calls = gateway, lambda: a.calls + b.calls
        return http

    return start


def outcome(form, result):
    """The name of the server that answered, or else the call's code."""
    return form.decode(result.replies[0], Prompt).text if result.code == "OK" else result.code


def ask(http, form, model, headers={}, **fields):
    return outcome(form, form.call(http, ASK, Prompt(model_name=model, **fields), headers=headers))


def preflight(http, origin, path=COMPLETIONS, method="POST"):
    asks = {"access-control-request-method": method, "origin": origin}
    response = http("OPTIONS", path, {**asks, "access-control-request-headers": "authorization"})
    return response.status, response.headers.get(ALLOWED)


def chat(http, origin, body, path=COMPLETIONS, headers={}):
    body = body if isinstance(body, bytes) else json.dumps({"model": body}).encode()
    sent = {"content-type": "application/json", **headers}
    sent["content-length"] = str(len(body))  # The test's server cannot read chunks.
    response = http("POST", path, {**sent, "origin": origin} if origin else sent, body)
    return response.status, response.headers.get(ALLOWED)


# Protocols.


def test_every_protocol_is_routed_by_its_fields(site):
    http = site(*GUARDED)
    for form in EVERY_FORM:
        seen = [ask(http, form, model) for model in ("open", "x", "", "secret")]
        assert seen == ["a", "b", "b", "UNAUTHENTICATED"], form
        assert ask(http, form, "secret", BEARER) == "b"
        assert ask(http, form, "open", tags=["x" * 600_000]) == "a"


def test_a_compressed_message_is_read_to_its_end(site):
    http = site(*GUARDED)

    def send(form, *models):
        payload = b"".join(gzip.compress(form.encode(Prompt(model_name=m))) for m in models)
        headers = {**form.headers, **form.compressed("gzip")}
        return outcome(form, form.read(http("POST", ASK, headers, form.body(payload, flags=1))))

    for form in EVERY_FORM:
        assert (send(form, "open"), send(form, "secret")) == ("a", "UNAUTHENTICATED"), form
        assert send(form, "open", "secret") == "INVALID_ARGUMENT"
        if not form.is_unary:  # A message need not use the compression that is named.
            assert ask(http, form, "open", form.compressed("gzip")) == "a"


@pytest.mark.parametrize("form, encoding", [(UNARY, "proto"), (UNARY_JSON, "json")])
def test_a_connect_get_is_routed_by_the_message_in_its_query(site, form, encoding):
    http = site(*GUARDED)

    def get(model, compression="identity"):
        payload = form.encode(Prompt(model_name=model))
        payload = gzip.compress(payload) if compression == "gzip" else payload
        query = dict(encoding=encoding, compression=compression, base64=1)
        query["message"] = base64.urlsafe_b64encode(payload)
        return outcome(form, form.read(http("GET", f"{ASK}?{urlencode(query)}", {})))

    for compression in "identity", "gzip":
        seen = [get(model, compression) for model in ("open", "x", "", "secret")]
        assert seen == ["a", "b", "b", "UNAUTHENTICATED"]


def test_a_later_message_cannot_ask_for_a_guarded_model(site):
    http = site(*GUARDED, Chat=lambda requests, context: iter(list(requests)))
    for form in WEB, WEB_JSON, WEB_TEXT, STREAM, STREAM_JSON:
        result = form.call(http, CHAT, Prompt(model_name="open"), Prompt(model_name="secret"))
        assert result.code == ("INVALID_ARGUMENT" if form == WEB_TEXT else "PERMISSION_DENIED")


def test_a_text_body_with_two_messages_is_told_why_it_has_no_route(site):
    result = WEB_TEXT.call(site(GUARDED[1]), CHAT, *[Prompt(model_name="open")] * 2)
    assert result.code == "UNIMPLEMENTED" and "exactly one message" in result.message


def test_protobuf_of_an_unknown_type_cannot_pass_as_json(site):
    http = site(*GUARDED, reflection=None)
    for form in WEB, WEB_TEXT, STREAM, UNARY:
        for payload in b'{"model_name": "open"}', b"":
            result = form.read(http("POST", ASK, form.headers, form.body(payload)))
            assert result.code == "INVALID_ARGUMENT", form
        assert "its type is not known" in result.message
    assert http.calls() == []


def test_another_protocols_headers_do_not_hide_a_body_from_a_guard(site):
    http = site(f"match: /v1/, fields: {{model: secret}}, upstream: web, {AUTH}",
                "match: /v1/, upstream: web")
    secret, decoy = b'{"model": "secret"}', b'{"model": "open"}'
    for form in EVERY_FORM:
        for body in secret, frame(decoy) + secret:
            assert form.read(http("POST", "/v1/chat", form.headers, body)).code != "OK"
    query = urlencode([("encoding", "json"), ("message", decoy), ("message", secret)])
    for body in b"", secret:
        assert http("GET", f"/v1/chat?{query}", {}, body).status == 400


# Web pages.


def test_a_preflight_is_answered_by_any_route_that_the_body_may_choose(site):
    http = site(
        f"match: /v1/, fields: {{model: a}}, upstream: web, origins: {OTHER}, {AUTH}",
        f"match: /v1/, fields: {{model: b}}, upstream: web, origins: {APP}, {AUTH}",
    )
    assert [preflight(http, origin) for origin in (APP, OTHER)] == [(204, APP), (204, OTHER)]
    assert preflight(http, "https://unlisted.test") == (403, None)
    assert Admin(http.gateway).family("calls_total")["/v1/", "OK"] == 2
    assert chat(http, APP, "b", headers=BEARER) == (200, APP)
    assert chat(http, APP, "a", headers=BEARER) == (403, None)
    assert chat(http, APP, "b") == (401, APP)


@pytest.mark.parametrize("condition", [
    "fields: {model: a}", "headers: {authorization: x}", 'headers: {":method": POST}'])
def test_a_preflight_is_not_left_to_a_fallbacks_backend(site, condition):
    http = site(f"match: /v1/, {condition}, upstream: web, origins: {APP}",
                "match: /v1/, upstream: web")
    assert preflight(http, APP) == (204, APP)
    assert preflight(http, OTHER) == (501, None)  # The backend has no OPTIONS.


def test_a_preflight_prefers_the_route_that_allows_cookies(site):
    http = site('match: /v1/, fields: {model: a}, upstream: web, origins: "*"',
                f"match: /v1/, upstream: web, origins: {APP}")
    assert [preflight(http, origin) for origin in (APP, OTHER)] == [(204, APP), (204, "*")]
    assert [chat(http, APP, model) for model in "ab"] == [(200, "*"), (200, APP)]


def test_a_page_can_read_an_error_that_comes_before_the_filters(site):
    http = site(
        f"match: /v1/, fields: {{model: a}}, upstream: web, origins: {APP}",
        f"match: /models., fields: {{model_name: a}}, upstream: dead, origins: {APP}",
        f"match: /open/, upstream: web, origins: {APP}",
        f"match: /open/admin/, upstream: web, {AUTH}",
    )
    for body, path, status in [
        ("unknown", COMPLETIONS, 404),
        (b'{"model": "a", "model": "b"}', COMPLETIONS, 400),
        (b'{"model": "a"' + b" " * (1 << 20), COMPLETIONS, 413),
        (b"{}", ASK, 503),
        (b"{}", "/open/ADMIN/", 400),
    ]:
        assert preflight(http, APP, path) == (204, APP)
        assert chat(http, APP, body, path) == (status, APP)
        assert chat(http, OTHER, body, path) == (403, None)


def test_a_page_cannot_reach_a_routes_backend_by_another_spelling(site):
    http = site(
        f"match: /v1/, fields: {{model: a}}, upstream: web, origins: {APP}",
        f"match: /api/, upstream: web, origins: {APP}",
        "match: /, upstream: web",
        f"match: /models., upstream: a, origins: {OTHER}",
        f"match: {ASK}, upstream: a",
    )
    for body, path in (b'{"Model": "a"}', COMPLETIONS), (b"", "/API/x"), (b"", "/%61pi/x"):
        assert chat(http, OTHER, body, path)[0] == 400
        assert chat(http, APP, body, path)[0] == chat(http, None, body, path)[0] == 200
    assert chat(http, OTHER, "b")[0] == 200
    result = WEB.call(http, ASK.lower(), Prompt(), headers={"origin": OTHER})
    assert "refuses this origin" in result.message and http.calls() == []


def test_a_pages_gather_reaches_the_routes_that_list_it(site):
    http = site(
        f"match: /fangate.v1., upstream: local, origins: {APP}",
        f"match: /models., fields: {{model_name: a}}, upstream: a, origins: {APP}",
        f"match: /models., fields: {{model_name: b}}, upstream: b, origins: {OTHER}",
        "match: /models., upstream: b",
    )
    calls = [{"method": ASK, "json": {"modelName": name}} for name in "abc"]
    body = json.dumps({"calls": calls, "policy": "PARTIAL"}).encode()
    reply = json.loads(http("POST", "/fangate.v1.Fanout/Gather", {"origin": APP}, body).body)
    assert [result.get("code", 0) for result in reply["results"]] == [0, 7, 7]
    assert http.calls() == [ASK]


@pytest.mark.parametrize("condition", ["", "fields: {id: 7}"])
def test_a_page_can_use_every_http_method_of_a_rest_path(library, rig, condition):
    route = f"{{match: /library., upstream: library, rest: true, origins: {APP}, {condition}}}"
    http = Http(rig, library(route))
    for method, status in [("GET", 200), ("PUT", 200), ("DELETE", 200), ("PURGE", 200),
                           ("COPY", 405)]:
        assert preflight(http, APP, "/v1/books/7", method) == (204, APP)
        assert preflight(http, OTHER, "/v1/books/7", method)[1] is None
        response = http(method, "/v1/books/7", {"origin": APP})
        assert (response.status, response.headers[ALLOWED]) == (status, APP)
    response = http("GET", "/v1/nothing", {"origin": APP})
    assert (response.status, response.headers[ALLOWED]) == (404, APP)


def test_a_rest_query_may_have_the_names_of_connects_parameters(library, rig):
    renamed = ("string name = 2;", "string name = 2; string message = 98; string encoding = 99;")
    http = Http(rig, library(types=Types("library.proto", edits=[renamed])))
    reply = json.loads(http("GET", "/v1/books?message=a&encoding=b", {}).body)
    assert reply == {"message": "a", "encoding": "b"}
    assert http("GET", "/library.Books/Get?message={}&encoding=json", {}).status == 405
