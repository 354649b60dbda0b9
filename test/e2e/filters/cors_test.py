"""A route's `origins` say which web pages may call it."""

import json

import pytest

from admin_support import reload
from config_support import in_route
from web_support import FORMS, TYPES, UNARY, UNARY_JSON, WEB, Http, Request

pytest_plugins = ["config_support", "rig"]

APP, ECHO = "https://app.example.com", "/search.Search/Echo"
ALLOWED, COOKIES = "access-control-allow-origin", "access-control-allow-credentials"


@pytest.fixture
def site(rig, typed):
    """Starts a gateway with those routes to the upstream `main`. Returns a client."""

    def start(*routes, version=2):
        def handler(requests, context):
            http.metadata = dict(context.invocation_metadata())
            context.send_initial_metadata([("x-head", "h"), (ALLOWED, "*"), ("set-cookie", "a=b")])
            context.set_trailing_metadata([("x-tail", "t")])
            yield from requests

        server = typed(TYPES, dict(Echo=handler))
        gateway = rig.serve(
            f"upstreams: {{main: {{endpoints: [{server.address}]}}}}\nroutes: [{', '.join(routes)}]"
        )
        http = Http(rig, gateway, version)
        http.gateway, http.server = gateway, server
        return http

    return start


def route(more, match="/search."):
    return f"{{match: {match}, upstream: main, {more}}}"


def preflight(http, origin, path=ECHO, method="POST", names="content-type,x-user"):
    asks = {"access-control-request-method": method, "access-control-request-headers": names}
    return http("OPTIONS", path, {"origin": origin, **asks})


def exposed(headers):
    return set(headers["access-control-expose-headers"].split(", "))


@pytest.mark.parametrize("version", [1, 2])
def test_a_listed_origin_may_call_and_read_everything(site, version):
    http = site(route(f"origins: [{APP}]"), version=version)
    for form in FORMS:
        result = form.call(http, "Echo", Request(), headers={"origin": APP, "cookie": "id=1"})
        assert (result.code, result.headers["vary"]) == ("OK", "origin")
        assert (result.headers[ALLOWED], result.headers[COOKIES]) == (APP, "true")
        assert {"grpc-status", "fangate-succeeded", "x-head"} <= exposed(result.headers)
        assert ("trailer-x-tail" in exposed(result.headers)) == form.is_unary
        assert http.metadata["cookie"] == "id=1" and "origin" not in http.metadata
    response = http("POST", ECHO, {"origin": APP}, b"{}")
    assert (response.status, response.headers[ALLOWED]) == (200, APP)
    assert ALLOWED not in UNARY.call(http, "Query", Request()).headers
    cacheable = http("GET", "/search.Search/Query?encoding=json&message=", {})
    assert cacheable.headers["vary"] == "origin"


@pytest.mark.parametrize("version", [1, 2])
def test_a_preflight_needs_no_token_and_a_page_can_read_a_refusal(site, tmp_path, version):
    (tmp_path / "tokens").write_text("0123456789abcdef0123456789abcdef\n")
    guarded = route(f"origins: {APP}, auth: {{bearer_tokens_file: tokens}}", "/")
    http = site(guarded, version=version)
    for path, method in (ECHO, "POST"), ("/v1/shelves/1", "DELETE"):
        status, headers, _ = preflight(http, APP, path, method)
        assert (status, headers[ALLOWED], headers[COOKIES]) == (204, APP, "true")
        assert headers["access-control-allow-methods"] == method
        assert headers["access-control-allow-headers"] == "content-type,x-user"
    for form in FORMS:
        result = form.call(http, "Echo", Request(), headers={"origin": APP})
        assert (result.code, result.headers[ALLOWED]) == ("UNAUTHENTICATED", APP)
    assert http.server.paths == []


def test_a_route_without_origins_refuses_a_page_before_it_asks_for_a_token(site, tmp_path):
    (tmp_path / "tokens").write_text("0123456789abcdef0123456789abcdef\n")
    http = site(route("auth: {bearer_tokens_file: tokens}"))
    assert preflight(http, APP).status == 403
    assert http("POST", ECHO, {**WEB.headers, "origin": APP}, WEB.body(b"")).status == 403


def test_an_origin_matches_by_scheme_host_and_port(site):
    http = site(route('origins: ["HTTPS://App.example.com:443", "https://*.example.org:8443"]'))
    for origin in APP, "https://a.example.org:8443", "https://a.b.example.org:8443":
        assert preflight(http, origin).headers[ALLOWED] == origin
    others = """http://app.example.com https://app.example.com:8443 https://app.example.com.a.test
        https://a.app.example.com https://example.org:8443 https://.example.org:8443 null
        https://aexample.org:8443 https://a.example.org https://a.test/.example.org:8443"""
    for origin in *others.split(), "":
        responses = [preflight(http, origin), http("POST", ECHO, {"origin": origin}, b"{}")]
        for form in FORMS:
            responses.append(http("POST", ECHO, {**form.headers, "origin": origin}, form.body(b"")))
        assert {(r.status, ALLOWED in r.headers) for r in responses} == {(403, False)}, origin
    assert "`origins`" in json.loads(responses[-1].body)["message"]
    assert http.server.paths == []


def test_a_star_allows_every_origin_and_never_cookies(site):
    http = site(route(f'origins: ["*", {APP}]'))
    for origin in "null", "https://other.test":
        sent = {"origin": origin, "cookie": "id=1"}
        headers = WEB.call(http, "Echo", Request(), headers=sent).headers
        assert headers[ALLOWED] == preflight(http, origin).headers[ALLOWED] == "*"
        assert not {COOKIES, "set-cookie"} & set(headers) and "cookie" not in http.metadata
    assert preflight(http, APP).headers[COOKIES] == "true"


def test_a_preflight_finds_a_route_with_a_condition_on_a_header(site):
    http = site(route(f"headers: {{x-user: ada}}, origins: {APP}"), route("", "/"))
    assert preflight(http, APP).status == 204
    assert preflight(http, APP, names="content-type").status == 403
    assert preflight(http, "https://other.test").status == 403
    for user, status in ("ada", 200), ("bob", 403):
        assert http("POST", ECHO, {"origin": APP, "x-user": user}, b"{}").status == status


def test_each_call_of_a_gather_needs_its_own_routes_origins(site):
    http = site(
        '{match: /fangate.v1., upstream: local, origins: "*"}',
        route(f"origins: {APP}", ECHO),
        route("origins: https://other.test", "/search.Search/Query"),
        route(""),
    )
    forged = {"origin": "https://other.test"}
    calls = [{"method": f"/search.Search/{name}", "json": {}} for name in ("Echo", "Query")]
    calls += [{"method": "/search.Search/Query", "payload": "", "metadata": forged}]
    calls += [{"method": "/search.Search/Follow", "payload": ""}]
    body = json.dumps({"calls": calls, "policy": "PARTIAL"}).encode()
    headers = {**UNARY_JSON.headers, "origin": APP}
    results = json.loads(http("POST", "/fangate.v1.Fanout/Gather", headers, body).body)["results"]
    assert [result.get("code", 0) for result in results] == [0, 7, 7, 7]
    assert http.server.calls == [ECHO]


def test_origins_guard_a_plain_http_upstream_too(rig):
    server = rig.server(lambda stream: stream.headers([(":status", "202"), (ALLOWED, "*")], True))
    http = Http(rig, rig.proxy(server, upstream="protocol: http2", route=f"origins: {APP}"))
    assert preflight(http, APP, "/a", "PUT").status == 204
    assert http("PUT", "/a", {"origin": "https://other.test"}).status == 403
    assert server.streams == []
    response = http("PUT", "/a", {"origin": APP})
    assert (response.status, response.headers[ALLOWED]) == (202, APP)


def test_origins_follow_a_reload(site):
    http = site(route(f"origins: {APP}"))
    reload(http.gateway, (APP, "https://new.test"))
    assert [preflight(http, origin).status for origin in (APP, "https://new.test")] == [403, 204]


def test_the_check_says_how_to_write_an_origin(check):
    for origin, advice in [
        ("app.example.com", "start it with its scheme"),
        ("localhost:3000", "start it with its scheme"),
        ("https://app.example.com/", "no path or final slash"),
        ("https://app.*.com", "only be the first label"),
        ("https://*", "only be the first label"),
        ("https://*.127.0.0.1", "followed by a domain"),
        ("https://a.test:99999", "from 0 to 65535"),
        ("https://", "write a name"),
        ("null", "any page can send"),
    ]:
        (line,) = check(in_route(f'origins: ["{origin}"]'))
        assert line.startswith(f'g.conf:13: an origin cannot be "{origin}"') and advice in line
    assert check(in_route('origins: ["http://[::1]:3000", "capacitor://localhost"]')) == []
