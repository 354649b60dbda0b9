"""No slip in a route, and no spelling of a request, leads around a route's `auth`."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gateway import BINARY, PATIENCE, ROOT
from http2_peer import grpc_request, http_request
from proxy_support import INVALID_ARGUMENT, UNAUTHENTICATED, curl, mirror, named, run
from typed_backend import BUILTIN

pytest_plugins = ["rig"]

AUTH = "auth: {bearer_tokens_file: tokens}"
OPEN = "{match: /, upstream: main}"


@pytest.fixture(autouse=True)
def token_file(tmp_path):
    (tmp_path / "tokens").write_text("s3cret\n")


def configuration(routes, upstream="", address="127.0.0.1:1"):
    entries = "".join(f"  - {route}\n" for route in routes)
    return f"routes:\n{entries}upstreams: {{main: {{endpoints: [{address}], {upstream}}}}}\n"


def guarded(keys, upstream="main"):
    return f"{{{keys}, upstream: {upstream}, {AUTH}}}"


@pytest.fixture
def check(tmp_path):
    """Returns the exit status of --check, and what it said. The routes start on line 2."""

    def start(*routes, upstream=""):
        text = configuration(routes, upstream) + "listeners: 127.0.0.1:0\n"
        (tmp_path / "g.conf").write_text(text)
        command = [BINARY, "--check", "-c", "g.conf"]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
        )
        return done.returncode, done.stderr

    return start


def assert_each_is_refused(check, cases, form, to="main", **options):
    """One file has a guarded route for each case, and each line must get its own advice."""
    routes = [guarded(form.format(case), to) for case in cases]
    code, said = check(*routes, OPEN, **options)
    lines = said.splitlines()
    assert (code, len(lines)) == (1, len(cases)), said
    for number, (line, advice) in enumerate(zip(lines, cases.values()), 2):
        assert line.startswith(f"g.conf:{number}: ") and advice in line and "warning" not in line


def test_a_guarded_match_that_no_grpc_call_has_is_a_mistake(check):
    assert_each_is_refused(check, {
        "/shop.Billing": 'write "/shop.Billing/"',
        "/Billing": 'write "/Billing/"',
        "/shop.Billing.": 'write "/shop.Billing/"',
        "/shop.Billing/Charge/": 'write "/shop.Billing/Charge"',
        "/shop.Billing.Charge": 'write "/shop.Billing/Charge"',
        "/shop.Billing.Charge/": 'write "/shop.Billing/Charge"',
        "/shop.API.": 'write "/shop.API/"',
        "/shop.v1/": 'write "/shop.v1."',
        "/shop.v1": 'write "/shop.v1." for a package',
        "/admin": "give the upstream an HTTP protocol",
        "/shop/Billing/Charge": "write /package.Service/ or",
        "/shop.Billing/Charge.": "write /package.Service/ or",
        "/.shop.Billing/": "write /package., ",
        "/shop./": "write /package., ",
        "/shop..": "write /package., ",
        "/shop.Billing/Charge()": "write /package., ",
        "//shop.Billing/": "one slash",
        "/shop.Billing/,/shop.Admin/": "a route for each path",
    }, "match: '{}'")
    cases = {"/shop.Billing/*": "no wildcards", "/a.B/C?x": "no query", "/a.B/ ": "no spaces"}
    assert_each_is_refused(check, cases, "match: '{}'")
    cases = {"/shop.Billing": '"/shop.Billing/"', "/shop.Billing/Get/": '"/shop.Billing/Get"'}
    assert_each_is_refused(check, cases, "match: {}", upstream="protocol: http2")


def test_a_guarded_match_that_no_http_request_has_is_a_mistake(check):
    assert_each_is_refused(check, {
        "/users/{id}": "no patterns", "/users/:id": "no patterns", "/admin$": "no patterns",
        "/a|/b": "no patterns", "/admin/.+": "no patterns", "/admin/...": "no dot segments",
        "/a/../b": "no dot segments", "/a//b": "one slash", "/a#b": "no #", "/a\\b": "backslash",
        "/café/": "with escapes",
    }, "match: '{}'", upstream="protocol: http1")


def test_a_guarded_match_must_cover_a_method_where_the_methods_are_known(check, tmp_path):
    protos = ROOT / "test/e2e/support/protos"
    run("protoc", "--include_imports", "-I", protos, "-o", tmp_path / "types", "search.proto")
    assert_each_is_refused(check, {
        "/search.Serch/": 'did you mean "/search.Search/"?',
        "/search.Search/query": 'did you mean "/search.Search/Query"?',
        "/Search/": 'did you mean "/search.Search/"?',
        "/serch.": 'did you mean "/search."?',
    }, "match: {}", upstream="descriptors: types")
    code, said = check(guarded("match: /other."), upstream="descriptors: types")
    assert code == 0 and "warning: " in said
    cases = {"/fangate.v1.Object/": 'did you mean "/fangate.v1.Objects/"?', "/a.": "fangate.v1"}
    assert_each_is_refused(check, cases, "match: {}", to="local")
    matches = ["/search.", "/search.Search/Query", "/grpc.health.v1.Health/"]
    routes = [guarded(f"match: {match}") for match in matches]
    assert check(*routes, upstream="descriptors: types") == (0, "")


def test_a_guarded_host_or_header_that_cannot_match_is_a_mistake(check):
    assert_each_is_refused(check, {
        ".a.test": "no dot at its start", "a.test,b.test": "one name", "u@a.test": "user name",
        "a.test:https": "port", "a.test:65536": "port", "::1": "in brackets", ":443": "a name",
        "bücher.test": "xn--", "010.0.0.1": "no leading zeros", "a%2etest": "one name",
        "*.10.0.0.1": "a wildcard needs a name", "*..test": "no dot at its start",
    }, "match: /, host: '{}'")
    cases = dict.fromkeys(["https://a.test", "a.test/x", "a.*.test", "a.test "], "write one name")
    assert_each_is_refused(check, cases, "match: /, host: '{}'")
    assert_each_is_refused(check, {
        "Host: a.test": "a `host` instead", "':authority': a.test": "a `host` instead",
        "':path': /a": "`match` instead", "':verb': GET": "no such pseudo-header",
        "':method': post": "in capitals", "x-real-ip: 10.0.0.1": "removes that header",
        "connection: close": "removes that header", "grpc-timeout: 1S": "removes that header",
        "x-forwarded-for: 10.0.0.0/8": "one address", "x-forwarded-proto: HTTPS": "http or https",
        "x-a: 'gold '": "spaces around", "x-b: '*'": "no wildcards", "x-c: ''": "no wildcards",
        "X-D: a, x-d: b": "twice",
    }, "match: /, headers: {{{}}}")
    code, said = check("{match: /, headers: {x-real-ip: 10.0.0.1}, upstream: main}")
    assert code == 0 and "g.conf:2: warning: " in said


def test_a_guarded_route_that_an_earlier_one_hides_is_a_mistake(check):
    for earlier, later, expected in [
        ("", "", "never checked"),
        (", host: A.test.", ", host: 'a.test:443'", "never checked"),
        (", headers: {a: b}", ", headers: {A: b}", "never checked"),
        (", headers: {a: b}", ", host: a.test", "put this route before"),
        (", headers: {a: b}", ", headers: {c: d}", "put this route before"),
    ]:
        routes = f"{{match: /a.{earlier}, upstream: main}}", guarded(f"match: /a.{later}")
        code, said = check(*routes)
        assert code == 1 and said.startswith("g.conf:3: ") and expected in said and "line 2" in said
        assert check(*routes[::-1]) == (0, "")


def test_sound_guarded_routes_load(check):
    grpc = ["/", "/shop.", "/shop.v1.", "/Greet.", "/shop.Billing/", "/Billing/", "/a.B/get_all"]
    http = "/admin /v1/models/ /metrics.json /a/b/c /. /caf%C3%A9/ /v1/x:run /$metadata /A.PDF"
    for protocol, matches in ("grpc", grpc), ("http1", http.split()), ("http2", http.split()):
        routes = [guarded(f"match: '{match}'") for match in matches]
        assert check(*routes, upstream=f"protocol: {protocol}") == (0, "")
    conditions = [
        "host: a.test.", "host: '[::1]:80'", "host: 10.0.0.1", "host: my_service",
        "headers: {':method': POST}", "headers: {x-forwarded-for: '::1'}",
        "headers: {accept: '*/*'}", "headers: {x-tier: gold}",
    ]
    exceptions = ["host: b.test", "headers: {x-tier: tin}", "host: a.test, headers: {x: y}"]
    routes = [guarded(f"match: /, {one}") for one in conditions]
    routes += [f"{{match: /, {one}, upstream: main}}" for one in exceptions]
    assert check(*routes) == (0, "")


def test_a_reload_refuses_such_a_mistake(rig):
    address = rig.server(named("")).address
    gateway = rig.serve(configuration([guarded("match: /shop.Billing/"), OPEN], "", address))
    said = gateway.reload(configuration([guarded("match: /shop.Billing"), OPEN], "", address))
    assert "the reload failed" in said
    assert rig.client(gateway).call("/shop.Billing/Charge").status()[0] == UNAUTHENTICATED


@pytest.fixture
def statuses(rig):
    """Starts a gateway. Returns its backend, and a function that gives a GET's HTTP status."""

    def start(*routes):
        server = rig.server(mirror)
        client = rig.client(rig.serve(configuration(routes, "protocol: http2", server.address)))

        def status(path="/", *fields, **options):
            stream = client.request(http_request("GET", path, *fields, **options), end=True)
            return int(stream.await_end().await_head()[":status"])

        return server, status

    return start


def test_every_spelling_of_a_guarded_host_is_guarded_or_refused(statuses):
    hosts = ["Staff.test.", "'tls.test:443'", "'odd.test:81'", "'[::1]'", "10.0.0.1"]
    _, status = statuses(OPEN, *[guarded(f"match: /, host: {host}") for host in hosts])
    for expected, spellings in {
        401: """staff.test STAFF.TEST. staff.test: staff.test.:080 tls.test tls.test:0443
            odd.test:081 [0:0::0001]:5 [::0.0.0.1] 10.0.0.1. [::ffff:10.0.0.1] [::FFFF:a00:1]""",
        400: """u@staff.test staff.test@x staff.test.. .staff.test %73taff.test staff%2Etest
            staff.test:x staff.test:80:80 odd.test:+81 odd.test:65617 staff.test,x staff.test;x
            [::1%25lo] [::1]x ::1 10.1 012.0.0.1 0xa000001 167772161""",
        200: "open.test xstaff.test staff.test.x odd.test tls.test:80 [::2] run%2Fgate.sock",
    }.items():
        for host in spellings.split():
            assert status(authority=host) == expected, host


def test_a_request_with_two_hosts_is_refused(rig):
    server = rig.server(mirror)
    gateway = rig.proxy(server, upstream="protocol: http2")
    client = rig.client(gateway)
    for host in "staff.test", "open.test:81":
        call = client.request(grpc_request("/t.T/M", ("host", host), authority="open.test"), True)
        assert call.status() == (
            INVALID_ARGUMENT, f'the Host header "{host}" differs from :authority'
        )
    assert server.streams == []
    request = http_request("GET", "/", ("host", "Open.test.:80"), authority="open.test")
    assert client.request(request, True).await_head()[":status"] == "200"
    assert "host" not in server.streams[0].await_head()
    wire = b"GET http://open.test/ HTTP/1.1\r\nHost: staff.test\r\n\r\n"  # RFC 9112 §3.2.2
    assert rig.http1(gateway).send(wire).reply().status == 200
    assert "staff.test" not in server.streams[1].await_head().values()


def test_no_repeat_or_list_slips_a_header_past_a_guarded_route(statuses):
    _, status = statuses(
        OPEN, "{match: /, headers: {x-tenant: free}, upstream: main}",
        guarded("match: /, headers: {x-tenant: bank}"), guarded("match: /in/"),
        "{match: /in/, headers: {x-tenant: free}, upstream: main}",
    )
    free, bank, other = [("x-tenant", name) for name in ("free", "bank", "other")]
    assert [status("/", *fields) for fields in ([], [free], [free, other], [other])] == [200] * 4
    assert [status("/", *fields) for fields in ([bank], [other, bank], [bank, other])] == [401] * 3
    for fields in [free, bank], [bank, free], [("x_tenant", "bank")], [("x-tenant", " bank")]:
        assert status("/", *fields) == 400, fields
    assert status("/", ("x-tenant", "other, bank")) == 400
    assert [status("/in/", free), status("/in/", free, free)] == [200, 200]
    assert [status("/in/", free, other), status("/in/", free, ("x_tenant", "b"))] == [400, 400]


def test_a_gathers_metadata_cannot_slip_past_either(rig):
    gateway = rig.serve(configuration([
        "{match: /fangate.v1.Fanout/, upstream: local}",
        "{match: /, headers: {x-tenant: free}, upstream: main}", guarded("match: /"),
    ], "", rig.server(named("")).address))
    metadata = [{}, {"x-tenant": "bank"}, {"Host": "staff.test"}, {":authority": "staff.test"}]
    request = BUILTIN["fangate.v1.GatherRequest"](
        calls=[dict(method="/t.T/M", payload=b"", metadata=one) for one in metadata], policy="TRY"
    )
    gather = gateway.channel().unary_unary("/fangate.v1.Fanout/Gather")
    reply = gather(request.SerializeToString(), PATIENCE, [("x-tenant", "free")])
    results = BUILTIN["fangate.v1.GatherResponse"].FromString(reply).results
    assert [result.code for result in results] == [0] + [INVALID_ARGUMENT] * 3


def test_a_path_is_refused_only_if_some_reading_of_it_is_guarded_or_climbs(statuses):
    matches = ["/v1/models/staff/", "/admin", "/a/c", "/caf%C3%A9/", "/Docs/"]
    server, status = statuses(
        OPEN, *[guarded(f"match: {match}") for match in matches],
        "{match: /v1/models/staff/public/, upstream: main}", "{match: /docs/, upstream: main}",
    )
    for path in """
        /v1/models/staff%2Fx /v1/models/staff%5cx /v1/models%2fstaff/x /v1/models/staff%252Fx
        /v1/models/%2Fstaff/ /v1/models/staff%2Fpublic/x /v1/x%2F..%2F..%2Fadmin /v1/%252e%252e/x
        /ADMIN /admin/ /admin%2F /admin;x /admin%3Fx /a;x%2Fb/c /caf%c3%a9/ /%44ocs/
    """.split() + [f"/{'%2F' * 200}admin"]:
        assert status(path) == 400, path
    assert server.streams == []
    passing = """/v1/models/team%2Fsmall /v1/models/a%5Cb%252F?c=%2F /v1/models/staff/public/a%2Fb
        /v1/models/staffer%2Fx /admin/x /administer /docs/x""".split()
    assert [status(path) for path in passing] == [200] * len(passing)
    assert status("/v1/models/staff/a%2Fb") == 401
    assert status("/v1/models/staff/a%2Fb", ("authorization", "Bearer s3cret")) == 200
    paths = [stream.await_head()[":path"] for stream in server.streams]
    assert paths == [*passing, "/v1/models/staff/a%2Fb"]


def test_curls_encoded_slash_reaches_an_http1_server_unchanged(rig, cleanup):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    server = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    cleanup.callback(server.shutdown)
    gateway = rig.proxy(f"127.0.0.1:{server.server_port}", upstream="protocol: http1")
    assert curl(f"http://{gateway.address}/v1/models/team%2Fsmall") == b"/v1/models/team%2Fsmall"
