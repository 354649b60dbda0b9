"""A REST request is routed, authorised and counted as a call of its method."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from admin_support import ADMIN, Admin, read_lines, reload
from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from http1_client import Http1Client
from http2_peer import dial
from rest_support import LIBRARY, ROUTE, ask, called
from typed_backend import Types

pytest_plugins = ["rest_support", "config_support"]
TOKEN = "correct-horse-battery-staple"
BEARER = f"Authorization: Bearer {TOKEN}"


def edited(*edits):
    return Types("library.proto", edits=edits)


RENAMED = edited(("package library", "package archive"))
CLASHING = edited(('"/v1/books/newest"', '"/v1/books/{name}"'), ("/v1/name", "/v1/{nmae}"))


@pytest.fixture
def auth(tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    return f"auth: {{bearer_tokens_file: {tmp_path}/tokens}}"


@pytest.fixture
def held(typed):
    """A server whose reflection waits for `may_answer`."""
    server = typed(LIBRARY)
    server.is_asked, server.may_answer = threading.Event(), threading.Event()
    server.before_reflecting = lambda: (server.is_asked.set(), server.may_answer.wait(PATIENCE))
    yield server
    server.may_answer.set()


def config(server, routes=ROUTE, **others):
    upstreams = {"library": f"endpoints: [{server.address}]", **others}
    listed = ", ".join(f"{name}: {{{keys}}}" for name, keys in upstreams.items())
    return f"upstreams: {{{listed}}}\nroutes: [{routes}]\n"


def send_and_await_routing(cleanup, gateway, line, body):
    """Returns once the gateway has opened the request's call."""
    client = cleanup.enter_context(closing(Http1Client(dial(gateway.address))))
    assert client.request(line, "Expect: 100-continue", body=body).head().status == 100
    return client


@pytest.mark.parametrize("extra", ["", "rest: true", 'headers: {":method": POST}'])
def test_every_binding_of_a_method_needs_its_auth(library, auth, extra):
    gateway = library(f"{ROUTE}, {{match: /library.Books/Get, upstream: library, {auth}, {extra}}}")
    paths = ["/v1/books/7", "/v1/%62ooks/7", "/v1/shelves/a/books/b", "/v1/authors/a/b/1"]
    for path in [*paths, "/v1/books/not-a-number"]:
        assert ask(gateway, f"GET {path}").status == 401
    assert ask(gateway, "GET /v1/books/7", b"", "X-HTTP-Method-Override: DELETE").status == 401
    assert not gateway.server.calls
    assert [ask(gateway, f"GET {path}", b"", BEARER).status for path in paths] == [200] * 4
    assert ask(gateway, "GET /v1/books/newest").status == 200


def test_auth_on_a_rest_path_is_not_ignored(library, auth):
    types = edited(('"/v1/files/{name=**}"', '"/v1/{name=**}"'))
    gateway = library(f"{ROUTE}, {{match: /v1/files, upstream: library, {auth}}}", types=types)
    assert ask(gateway, "GET /v1/files").status == 401
    assert ask(gateway, "GET /v1/other").json == {"name": "other"}


def test_a_refused_upload_is_not_asked_for_its_body(library, auth):
    gateway = library(f"{{match: /library., upstream: library, rest: true, {auth}}}")
    assert ask(gateway, "GET /v1/books", b"", BEARER).status == 200
    assert ask(gateway, "POST /v1/books", {}, "Expect: 100-continue").status == 401


def test_only_the_methods_that_a_rest_route_covers_have_paths(library):
    gateway = library(
        "{match: /, upstream: library}, {match: /library.Books/Get, upstream: library, rest: true}"
    )
    assert ask(gateway, "GET /v1/books/7").status == 200
    assert ask(gateway, "GET /v1/books").status == 404
    assert ask(gateway, "DELETE /v1/books/7").status == 405


def test_a_call_is_counted_and_logged_under_its_method(library, tmp_path):
    routes = f"{ROUTE}, {{match: /library.Books/Purge, upstream: library}}"
    gateway = library(routes, f"{ADMIN}access_log: {tmp_path}/log")
    ask(gateway, "PURGE /v1/books/7?name=secret")
    (line,) = read_lines(tmp_path / "log", 1)
    assert (line["method"], line["rest_path"]) == ("PURGE", "/v1/books/7")
    assert line["path"] == line["route"] == "/library.Books/Purge"
    assert [key[0] for key in Admin(gateway).family("calls_total")] == ["/library.Books/Purge"]


def test_a_preflight_takes_the_route_of_the_method_that_it_asks_about(library, tmp_path):
    routes = f"{ROUTE}, {{match: /library.Books/Delete, upstream: library}}"
    gateway = library(routes, f"access_log: {tmp_path}/log")
    asks = "Access-Control-Request-Method: DELETE"
    assert ask(gateway, "OPTIONS /v1/books/7", b"", asks, "Origin: https://a.test").status == 403
    assert ask(gateway, "GET /v1/books/7", b"", "Origin: https://a.test").status == 403
    routes = [line["route"] for line in read_lines(tmp_path / "log", 2)]
    assert routes == ["/library.Books/Delete", "/library."]
    assert not gateway.server.calls


def test_a_listed_origin_may_use_the_http_method_that_it_asks_about(library):
    page = "https://a.test"
    shared = f"{{match: /library.Books/Delete, upstream: library, origins: {page}}}"
    gateway = library(f"{ROUTE}, {shared}")
    for method, status in ("DELETE", 204), ("GET", 403):
        asks = f"Access-Control-Request-Method: {method}"
        with closing(Http1Client(dial(gateway.address))) as client:
            head = client.request("OPTIONS /v1/books/7", asks, f"Origin: {page}").head()
        assert head.status == status
        assert (method in head.headers.get("access-control-allow-methods", "")) == (status == 204)
    response = ask(gateway, "DELETE /v1/books/7", b"", f"Origin: {page}")
    assert response.header("access-control-allow-origin") == [page]
    assert called(gateway.server) == ["Delete"]


@pytest.mark.parametrize(
    "line, body",
    [
        ("GET /v1/books?book.title={}", ""),
        ("POST /v1/books", '{"book": {"title": "{}"}}'),
        ("PATCH /v1/books/{}", '{"title": "Other", "pageCount": 1}'),
        ("PUT /v1/books/7/tags?book.title={}", '["a"]'),
        ("POST /v1/shelves/7:import", '{"title": "{}"}'),
    ],
)
def test_fields_see_the_message_that_the_url_and_body_make(library, auth, line, body):
    guarded = f"{{match: /library., fields: {{book.title: Diary}}, upstream: library, {auth}}}"
    gateway = library(f"{guarded}, {ROUTE}")

    def status(title, *fields):
        sent = body.replace("{}", title).encode()
        return ask(gateway, line.replace("{}", title), sent, *fields).status

    assert status("Diary") == 401 and not gateway.server.calls
    assert status("Diary", BEARER) == status("Emma") == 200


def test_a_streams_later_message_cannot_avoid_the_auth_of_its_fields(library, auth):
    seen = []

    def record(requests, context):
        seen.extend(requests)
        return iter([])

    guarded = f"{{match: /library., fields: {{book.title: Diary}}, upstream: library, {auth}}}"
    gateway = library(f"{guarded}, {ROUTE}", Import=record)
    response = ask(gateway, "POST /v1/shelves/7:import", b'{"title":"Emma"} {"title":"Diary"}')
    assert response.status == 403 and not any(b"Diary" in message for message in seen)


def test_a_path_variable_can_be_the_key_of_a_hash(serve, typed):
    servers = [typed(LIBRARY) for _ in range(2)]
    endpoints = ", ".join(server.address for server in servers)
    gateway = serve(f"""
        upstreams:
          library: {{endpoints: [{endpoints}], balance: {{hash: {{field: book.title}}}}}}
        routes: [{ROUTE}]""")
    for count in range(6):
        assert ask(gateway, "PATCH /v1/books/Emma", {"title": f"{count}"}).status == 200
    assert sorted(len(server.calls) for server in servers) == [0, 6]


def test_a_fan_out_merges_rest_replies(serve, typed):
    servers = [typed(LIBRARY) for _ in range(2)]
    gateway = serve(f"""
        upstreams: {{library: {{endpoints: [{", ".join(s.address for s in servers)}]}}}}
        routes: [{{match: /, upstream: library, rest: true, fanout: all, merge: concat}}]""")
    response = ask(gateway, "GET /v1/tags?tags=a")
    assert (response.json, response.header("fangate-succeeded")) == (["a", "a"], ["2/2"])


def test_hosts_keep_the_same_paths_apart(serve, typed):
    new, old = typed(LIBRARY), typed(RENAMED)
    routes = (
        "{match: /, host: new.test, upstream: library, rest: true},"
        "{match: /, host: old.test, upstream: archive, rest: true}, {match: /, upstream: library}"
    )
    gateway = serve(config(new, routes, archive=f"endpoints: [{old.address}]"))
    for host, status in ("new.test", 200), ("old.test", 200), ("other.test", 404):
        assert ask(gateway, "GET /v1/books/7", host=host).status == status
    assert (new.calls, old.calls) == (["/library.Books/Get"], ["/archive.Books/Get"])
    assert "clashes" not in gateway.log


def test_bindings_share_paths_with_http_routes_by_the_longest_match(serve, typed):
    server, web = typed(LIBRARY), serve("routes: [{match: /never/, upstream: local}]")
    matches = ["/", "/v1/books/", "/v1/files/static/", "/library.Books/Delete"]
    routes = ", ".join([ROUTE, *(f"{{match: {match}, upstream: web}}" for match in matches)])
    gateway = serve(config(server, routes, web=f"endpoints: [{web.address}], protocol: http1"))
    assert ask(gateway, "GET /v1/books/7").json == {"id": "7"}
    assert ask(gateway, "GET /v1/files/a").json == {"name": "a"}
    for path in "/index.html", "/v1/files/static/a":
        assert ask(gateway, f"GET {path}").json["message"] == f"no route matches {path}"
    assert "routed to an HTTP upstream" in ask(gateway, "DELETE /v1/books/7").json["message"]


def test_a_template_of_wildcards_leaves_methods_their_own_paths(library):
    types = edited(("/v1/books/{id}:lend", "/{name}/{by_field}"))
    gateway = library("{match: /, upstream: library, rest: true}", types=types)
    assert ask(gateway, "POST /a/b").json == {"name": "a", "byField": "b"}
    assert ask(gateway, "POST /library.Books/Get").json == {}
    assert called(gateway.server) == ["Lend", "Get"]


def test_a_request_that_comes_before_the_types_waits_for_them(cleanup, serve, held):
    gateway = serve(config(held))
    client = send_and_await_routing(cleanup, gateway, "PUT /v1/books/7", b'{"name":"n"}')
    held.may_answer.set()
    assert client.reply().body == b'{"id":"7","name":"n"}\n'


def test_a_waiting_request_gets_the_auth_that_a_reload_adds(cleanup, serve, held, auth):
    gateway = serve(config(held))
    client = send_and_await_routing(cleanup, gateway, "PUT /v1/books/7", b"{}")
    reload(gateway, ("rest: true", f"rest: true, {auth}"))
    held.may_answer.set()
    assert client.reply().status == 401 and not held.calls


def test_a_waiting_request_may_time_out_or_leave(cleanup, serve, held):
    gateway = serve(config(held, ROUTE.replace("}", ", timeout: 50ms}")))
    send_and_await_routing(cleanup, gateway, "PUT /v1/books/7", b"{}").close()
    response = ask(gateway, "GET /v1/books/7")
    assert response.status == 504 and "REST bindings" in response.json["message"]


def test_an_upstream_that_never_answers_does_not_stop_anothers_paths(serve, typed, held):
    routes = f"{ROUTE}, {{match: /archive., upstream: archive, rest: true}}"
    gateway = serve(config(typed(LIBRARY), routes, archive=f"endpoints: [{held.address}]"))
    assert ask(gateway, "GET /v1/books/7").status == 200


def test_a_path_is_unavailable_rather_than_missing_until_the_types_are_known(cleanup, serve, typed):
    address = dead_address(cleanup)
    gateway = serve(f"upstreams: {{library: {{endpoints: [{address}]}}}}\nroutes: [{ROUTE}]")
    assert ask(gateway, "GET /v1/books/7").status == 503
    reload(gateway, ("rest: true", "rest: true, wait_for_ready: true"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, gateway, "GET /v1/books/7")
        typed(LIBRARY, address=address)
        assert waiting.result().json == {"id": "7"}


def test_a_server_without_reflection_needs_descriptors(serve, typed, tmp_path):
    gateway = serve(config(typed(LIBRARY, reflection="none")))
    assert "descriptors: FILE" in ask(gateway, "GET /v1/books/7").json["message"]
    (tmp_path / "set").write_bytes(LIBRARY.protoset)
    reload(gateway, ("endpoints:", f"descriptors: {tmp_path}/set, endpoints:"))
    assert ask(gateway, "GET /v1/books/7").json == {"id": "7"}
    (tmp_path / "set").write_bytes(edited(("/v1/", "/v2/")).protoset)
    reload(gateway)
    assert [ask(gateway, f"GET /v{n}/books/7").status for n in (1, 2)] == [404, 200]
    reload(gateway, ("rest: true", "rest: false"))
    assert ask(gateway, "GET /v2/books/7").status == 404


def test_a_new_binding_is_learnt_when_a_request_needs_it(library):
    gateway = library()
    assert ask(gateway, "GET /v2/books/7").status == 404
    gateway.server.types = edited(("/v1/", "/v2/"))
    eventually(lambda: ask(gateway, "GET /v2/books/7").status == 200)
    assert ask(gateway, "GET /v1/books/7").status == 404


def test_a_binding_is_learnt_although_another_route_takes_its_path(cleanup, serve, typed):
    address = dead_address(cleanup)
    gateway = serve(f"""
        upstreams: {{library: {{endpoints: [{address}]}}}}
        routes: [{ROUTE}, {{match: /, upstream: local}}]""")
    assert "is not a method" in ask(gateway, "GET /v1/books/7").json["message"]
    typed(LIBRARY, address=address)
    eventually(lambda: ask(gateway, "GET /v1/books/7").status == 200)


def test_reflected_clashes_are_logged_once_and_the_first_binding_wins(library):
    gateway = library(types=CLASHING)
    gateway.await_log("Newest clashes with")
    gateway.server.types = edited(('"/v1/books/newest"', '"/v1/books/{name}"'), ("/tags", "/words"))
    eventually(lambda: ask(gateway, "GET /v1/words").status == 200)
    assert ask(gateway, "GET /v1/books/7").json == {"id": "7"}
    assert gateway.log.count("clashes with") == 1


def warnings(fangate, tmp_path, routes=ROUTE, **types):
    upstreams = []
    for name, compiled in types.items():
        (tmp_path / name).write_bytes(compiled.protoset)
        upstreams.append(f"{name}: {{endpoints: [127.0.0.1:1], descriptors: {name}}}")
    text = f"listeners: 127.0.0.1:0\nupstreams: {{{', '.join(upstreams)}}}\nroutes: [{routes}]"
    (tmp_path / "g.conf").write_text(text)
    done = fangate("--check", "-c", "g.conf")
    assert done.returncode == 0, done.stderr
    return [line.removeprefix("g.conf:3: warning: ") for line in done.stderr.splitlines()]


def test_check_reports_clashes_and_bindings_that_cannot_work(fangate, tmp_path):
    assert warnings(fangate, tmp_path, library=LIBRARY) == []
    assert warnings(fangate, tmp_path, library=CLASHING) == [
        'the binding GET "/v1/{nmae}" of /library.Books/List is not served: the variable "nmae" is '
        "not a field of the request",
        'the binding GET "/v1/books/{name}" of /library.Books/Newest clashes with GET '
        '"/v1/books/{id}" of /library.Books/Get, which takes its requests',
    ]
    routes = f"{ROUTE}, {{match: /archive.Books/Newest, upstream: archive, rest: true}}"
    (across,) = warnings(fangate, tmp_path, routes, library=LIBRARY, archive=RENAMED)
    assert "/archive.Books/Newest clashes with" in across


@pytest.mark.parametrize("match, advice", [("/v1/", "like a REST path"), ("/shop.", "no effect")])
def test_check_warns_of_a_route_that_covers_no_binding(fangate, tmp_path, match, advice):
    (warning,) = warnings(fangate, tmp_path, ROUTE.replace("/library.", match), library=LIBRARY)
    assert advice in warning


@pytest.mark.parametrize("key", ["rest: true", "json: {defaults: true}"])
def test_check_refuses_these_keys_for_an_http_upstream(check, key):
    (error,) = check(
        "listeners: 127.0.0.1:0\nupstreams: {web: {endpoints: [127.0.0.1:1], protocol: http1}}\n"
        f"routes: [{{match: /, upstream: web, {key}}}]"
    )
    assert "needs a gRPC upstream" in error
