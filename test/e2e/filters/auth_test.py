"""Who may call a route, what becomes of their token, and what backends are told of them."""

import base64
import json
import random
import string
import subprocess
import threading
from types import SimpleNamespace

import grpc
import pytest

from gateway import BINARY, PATIENCE
from grpc_backend import failure
from proxy_support import (
    INVALID_ARGUMENT, PERMISSION_DENIED, UNAUTHENTICATED, answer, curl, mirror, named, need_ipv6,
    run,
)
from typed_backend import BILLING, BUILTIN, SEARCH, Answer, Question

pytest_plugins = ["rig", "pki"]

Gather, Response = BUILTIN["fangate.v1.GatherRequest"], BUILTIN["fangate.v1.GatherResponse"]
REFLECTION = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
RED, BLUE = "auth: {bearer_tokens_file: red}", "auth: {bearer_tokens_file: blue}"


def bearer(token):
    return "authorization", f"Bearer {token}"


def values(stream, name):
    return [value for key, value in stream.blocks[0] if key == name]


@pytest.fixture(autouse=True)
def token_files(tmp_path):
    (tmp_path / "red").write_text("red\nboth\n")
    (tmp_path / "blue").write_text("blue\nboth\n")


@pytest.fixture
def guarded(rig):
    """Three routes to a backend that says which authorization it got, and two to Gather."""

    def tell(stream):
        stream.await_end().reply("|".join(values(stream, "authorization")).encode())

    server = rig.server(tell)
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{server.address}]}}}}
        routes:
          - {{match: /, upstream: main}}
          - {{match: /red/, upstream: main, {RED}}}
          - {{match: /blue/, upstream: main, {BLUE}}}
          - {{match: /all/, upstream: main, fanout: all, merge: one, {RED}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}
          - {{match: /fangate.v1.Fanout/, headers: {{via: red}}, upstream: local, {RED}}}""")
    unary = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", Gather.SerializeToString, Response.FromString
    )

    def gather(metadata, *calls):
        """For each call, a method and its metadata, what the backend got or else the code."""
        calls = [dict(method=f"/{to}/M", payload=b"", metadata=dict(own)) for to, *own in calls]
        results = unary(Gather(calls=calls, policy="TRY"), PATIENCE, metadata).results
        return [result.code or result.payload.decode() for result in results]

    client = rig.client(gateway)
    return SimpleNamespace(gateway=gateway, server=server, client=client, gather=gather)


def test_only_a_whole_token_of_the_routes_own_file_is_let_in(guarded):
    lacking = (UNAUTHENTICATED, "/red/M needs a token (authorization: Bearer TOKEN)")
    assert guarded.client.call("/red/M").status() == lacking
    for value in "", "red", "Bearer", "Bearer ", "Bearerred", "Basic red":
        assert guarded.client.call("/red/M", ("authorization", value)).status() == lacking
    for token in "re", "redd", "RED", "blue", "red both", "r" * 50_000:
        status = guarded.client.call("/red/M", bearer(token)).status()
        assert status == (UNAUTHENTICATED, "/red/M does not accept this token")
    assert guarded.server.peers == []
    for value in "Bearer red", "bearer  both ":
        assert answer(guarded.client.call("/red/M", ("authorization", value))) == ""


def test_a_consumed_token_is_not_forwarded_and_any_other_is(guarded):
    assert answer(guarded.client.call("/red/M", bearer("blue"), bearer("red"))) == ""
    assert answer(guarded.client.call("/all/M", bearer("red"))) == ""
    assert answer(guarded.client.call("/open/M", bearer("red"))) == "Bearer red"


def test_every_token_of_a_long_file_is_found(rig, tmp_path):
    (tmp_path / "red").write_text("".join(f"t{i}\n" for i in range(0, 202, 2)))
    client = rig.client(rig.proxy(rig.server(named("")), route=RED))
    calls = [client.call("/t.T/M", bearer(f"t{i}")) for i in range(202)]
    assert [call.status()[0] for call in calls] == [0, UNAUTHENTICATED] * 101


def test_a_path_in_disguise_cannot_slip_past_by_an_open_route(guarded):
    for path in "/%72ed/M", "//red/M", "/red;a=b/M", "/re%00d/M":
        assert guarded.client.call(path).status()[0] == INVALID_ARGUMENT, path
    assert guarded.server.peers == []
    for path in "/%72ead/M", "/a//b;c%", "/red/a%20b":
        assert guarded.client.call(path, bearer("red")).status() == (0, "")


def test_a_gathers_calls_pass_their_own_routes_auth(guarded):
    calls = ["red"], ["blue"], ["blue", bearer("blue")], ["red", bearer("wrong")]
    refused = UNAUTHENTICATED
    assert guarded.gather([], *calls) == [refused, refused, "", refused]
    assert guarded.gather([bearer("red")], *calls) == ["", refused, "", refused]
    assert guarded.gather([bearer("red"), ("via", "red")], *calls) == ["", refused, "", refused]
    assert guarded.gather([bearer("both"), ("via", "red")], ["blue"]) == [""]
    error = failure(guarded.gather, [bearer("blue"), ("via", "red")], ["blue"])
    assert error.code() == grpc.StatusCode.UNAUTHENTICATED


def test_a_token_consumed_anywhere_in_a_gather_reaches_no_backend(guarded):
    own = ["open", bearer("backend")]
    assert guarded.gather([bearer("red")], ["open"]) == ["Bearer red"]
    assert guarded.gather([bearer("red")], ["open"], own, ["red"]) == ["", "Bearer backend", ""]
    calls = ["open"], own, ["open", bearer("red")]
    assert guarded.gather([bearer("red"), ("via", "red")], *calls) == ["", "Bearer backend", ""]


@pytest.fixture
def typed_pair(serve, typed):
    search, billing = typed(SEARCH), typed(BILLING)
    gateway = serve(f"""
        upstreams:
          search: {{endpoints: [{search.address}]}}
          billing: {{endpoints: [{billing.address}]}}
        routes:
          - {{match: /search., upstream: search, {RED}}}
          - {{match: /billing., upstream: billing, {BLUE}}}""")
    return gateway, search, billing


def test_json_is_authenticated_before_any_type_is_looked_up(rig, typed_pair):
    gateway, search, _ = typed_pair
    client = rig.http1(gateway)
    reply = client.request("POST /search.Search/Nothing", body=b"{}").reply()
    assert (reply.status, reply.headers["www-authenticate"]) == (401, "Bearer")
    assert json.loads(reply.body)["code"] == UNAUTHENTICATED
    reply = client.request("POST /search.Search/Echo", "Authorization: Bearer x", body=b"{").reply()
    assert reply.headers["www-authenticate"] == 'Bearer error="invalid_token"'
    assert search.paths == []
    url = f"http://{gateway.address}/search.Search/Echo"
    assert curl("--oauth2-bearer", "red", "-d", "{}", url) == b"{}\n"


def test_reflection_shows_only_what_the_token_may_call(typed_pair):
    gateway, search, billing = typed_pair

    def listed(*header):
        names = run("grpcurl", "-plaintext", *header, gateway.address, "list", text=True).split()
        return {name.partition(".")[0] for name in names}

    reflect = gateway.channel().stream_stream(
        REFLECTION, Question.SerializeToString, Answer.FromString
    )
    asked = [Question(file_containing_symbol="search.Search")]
    asked.append(Question(file_by_filename="search.proto"))
    for metadata, is_shown in ([], False), ([bearer("red")], True), ([bearer("blue")], False):
        answers = reflect(iter(asked), PATIENCE, metadata)
        assert [one.HasField("file_descriptor_response") for one in answers] == [is_shown] * 2
        assert metadata or search.paths == billing.paths == []
    assert listed() == {"grpc"}
    assert listed("-H", "authorization: Bearer red") == {"grpc", "search"}
    assert listed("-H", "authorization: Bearer both") == {"grpc", "search", "billing"}


def test_client_names_are_matched_whole(rig, https, ca):
    server = rig.server(mirror)
    names = "client_names: [alice, b.test, 'spiffe://test/c', d@test]"
    gateway = rig.serve(f"""
        listeners:
          - {{address: 127.0.0.1:0, tls: {{{ca.loopback()}, client_ca: {ca.cert}}}}}
          - {{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}
          - 127.0.0.1:0
        upstreams: {{main: {{endpoints: [{server.address}], protocol: http2}}}}
        routes:
          - {{match: /, upstream: main, auth: {{{names}}}}}
          - {{match: /both, upstream: main, auth: {{{names}, bearer_tokens_file: red}}}}""", 3)

    def status(client, path="/", *fields):
        return client.request(f"GET {path}", *fields).reply().status

    for names, expected in {
        ("alice",): 200, ("x", "DNS:B.test"): 200, ("x", "DNS:y", "URI:spiffe://test/c"): 200,
        ("x", "email:d@test"): 200, ("alice2",): 403, ("x", "DNS:*.test"): 403,
    }.items():
        client = https(gateway, ca.context(ca.issue(*names)))
        assert status(client) == status(client, "/both", "Authorization: Bearer red") == expected
    context = ca.context(ca.issue("alice"))
    client = https(gateway, context)
    assert status(client, "/both") == 401
    resumed = https(gateway, context, None, client.connection.session)
    assert status(resumed) == 200 and resumed.connection.session_reused
    assert status(resumed, "/", "Authorization: Bearer own") == 200
    assert values(server.streams[-1], "authorization") == ["Bearer own"]
    assert status(https(gateway.addresses[1], context)) == 401
    assert status(rig.http1(gateway.addresses[2])) == 401


def test_a_gathers_calls_are_judged_by_the_callers_certificate(rig, ca):
    gateway = rig.serve(f"""
        listeners: {{address: 127.0.0.1:0, tls: {{{ca.loopback()}, client_ca: {ca.cert}}}}}
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes:
          - {{match: /a/, upstream: main, auth: {{client_names: alice}}}}
          - {{match: /b/, upstream: main, auth: {{client_names: bob}}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    request = Gather(calls=[dict(method=f"/{to}/M", payload=b"") for to in "ab"], policy="TRY")
    with ca.channel(gateway, ca.issue("alice")) as channel:
        gather = channel.unary_unary("/fangate.v1.Fanout/Gather")
        response = Response.FromString(gather(request.SerializeToString(), PATIENCE))
    assert [result.code for result in response.results] == [0, PERMISSION_DENIED]


def test_a_client_may_leave_while_reflection_awaits_its_types(rig, typed, ca):
    asked, may_answer = threading.Event(), threading.Event()

    def hesitate(requests, context):
        asked.set()
        may_answer.wait(PATIENCE)
        yield from reflect(requests, context)

    search = typed(SEARCH)
    reflect, search._reflect = search._reflect, hesitate
    gateway = rig.serve(f"""
        listeners: {{address: 127.0.0.1:0, tls: {{{ca.loopback()}, client_ca: {ca.cert}}}}}
        upstreams: {{main: {{endpoints: [{search.address}]}}}}
        routes: {{match: /search., upstream: main, auth: {{client_names: alice}}}}""")

    def list_services(channel):
        method = channel.stream_stream(REFLECTION, Question.SerializeToString, Answer.FromString)
        return method(iter([Question(list_services="")]), PATIENCE)

    with ca.channel(gateway, ca.issue("alice")) as channel:
        abandoned = list_services(channel)
        assert asked.wait(PATIENCE)
    assert abandoned.code() == grpc.StatusCode.CANCELLED
    may_answer.set()
    for name, is_shown in ("alice", True), ("carol", False):
        with ca.channel(gateway, ca.issue(name)) as channel:
            assert ("search.Search" in str(next(list_services(channel)))) == is_shown


def test_a_token_file_may_be_saved_any_way(rig, tmp_path):
    (tmp_path / "red").write_bytes(
        "\ufeffa\r\n\r\n# b, é\r\n \tc \t# Carol's\nd#e\r\ufefff=\n\ng".encode()
    )
    client = rig.client(rig.proxy(rig.server(named("")), route=RED))
    tokens = ["a", "b", "#", "c", "d", "d#e", "f=", "g"]
    accepted = [one for one in tokens if client.call("/t.T/M", bearer(one)).status()[0] == 0]
    assert accepted == ["a", "c", "d#e", "f=", "g"]


def test_tokens_of_every_usual_form_are_let_in(rig, tmp_path):
    chance = random.Random(1)
    tokens = """s3cret secret test-token abc123 sk_live_4eC39Hq 123456:ABC-def p@ss!w0rd 7|Xy9z
        $2b$10$N9qo8u 1b4e28ba-2fa1-11d2-883f-0016d3cca427 eyJhbGciOiJub25lIn0.e30.c2ln
        eyJhbGciOiJub25lIn0=.e30=.c2ln czNjcmV0MQ== dG9rZW4= c2VjcmV0ISE= 0""".split()
    for encode in base64.b64encode, base64.urlsafe_b64encode, base64.b32encode, base64.b16encode:
        for size in [16, 24, 29, 32] * 1000:
            tokens.append(encode(chance.randbytes(size)).decode())
    (tmp_path / "red").write_text("\n".join(tokens))
    client = rig.client(rig.proxy(rig.server(named("")), route=RED))
    for token in tokens[:17] + tokens[::1001]:
        assert client.call("/t.T/M", bearer(token)).status() == (0, ""), token


def check(tmp_path, listener="", upstream="", route=""):
    """What --check says of a configuration that must be wrong."""
    (tmp_path / "check.conf").write_text(
        f"listeners: {{address: 127.0.0.1:0, {listener}}}\n"
        f"upstreams: {{main: {{endpoints: [127.0.0.1:1], {upstream}}}}}\n"
        f"routes: {{match: /, upstream: main, {route}}}\n"
    )
    command = [BINARY, "--check", "-c", "check.conf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1
    return done.stderr


def test_a_doubtful_token_file_gets_a_message_that_quotes_none_of_it(tmp_path):
    for content, expected in {
        b"": "has no tokens",
        b"# s3cret\n\n": "has no tokens",
        "s3cret\n".encode("utf-16"): "is UTF-16",
        b"a\r\nBearer s3cret": 'line 2 of bearer_tokens_file "red" has a space',
        b"a,s3cret": "one token on each line",
        b'"s3cret"': "has quotes",
        "s3cret\u00a0".encode(): "not printable ASCII",
    }.items():
        (tmp_path / "red").write_bytes(content)
        said = check(tmp_path, route=RED)
        assert "check.conf:3: " in said and expected in said and "s3cret" not in said


def test_a_line_that_anyone_could_guess_is_no_token(tmp_path):
    for expected, lines in {
        "heading or markup": "billing: --- - ... === | [tokens] [] { <token> (null) *all //a a:[]",
        "variable": "${UNSET} ${A:-} pre${A} $UNSET $(pwgen) %TOKEN% {{token}} @TOKEN@ __TOKEN__",
        "NAME=VALUE": "KEY=value a==b =x TOKEN= API_KEY= billing= apiKey= BILLING_API_TOKEN_2=",
        "anyone could guess": "null NULL None undefined true token Bearer EOF REPLACE_ME -n",
    }.items():
        for line in lines.split():
            (tmp_path / "red").write_text(f"s3cret\n  {line} # why\n")
            said = check(tmp_path, route=RED)
            assert 'line 2 of bearer_tokens_file "red"' in said and expected in said, line


def test_a_random_token_may_have_any_signs(tmp_path):
    chance, signs = random.Random(1), sorted(set(string.printable[:94]) - set("\"',;#"))
    tokens = ["".join(chance.choices(signs, k=32)) for _ in range(100)]
    (tmp_path / "red").write_text("\n".join([*tokens, "---"]))
    assert "line 101 of" in check(tmp_path, route=RED)


def test_no_slip_in_the_file_leaves_a_door_open(tmp_path, ca):
    own = ca.loopback()
    for place, text, expected in [
        ("route", "auth: ", "auth checks nothing"),
        ("route", "auth: {client_names: [], bearer_tokens_file: red}", "client_names is empty"),
        ("route", "auth: {client_names: alice}", "give a listener's tls a client_ca"),
        ("route", "auth: {bearer_tokens_file: none}", "No such file"),
        ("listener", "tls: ", 'tls lacks "cert"'),
        ("listener", "tls: []", 'tls lacks "cert"'),
        ("listener", f"tls: [{{{own}}}, {{{own}, client_ca: red}}]", 'client_ca "red" cannot be'),
        ("upstream", f"tls: {{ca: {own.key}}}", "it holds no PEM certificate"),
        ("upstream", "tls: {ca: none}", "No such file"),
        ("upstream", f"tls: {{cert: {own.cert}}}", 'tls lacks "key"'),
        ("upstream", "tls: {server_name: 'a.test:443'}", "with no port"),
    ]:
        assert expected in check(tmp_path, **{place: text}), text


def test_a_reload_rereads_tokens_for_open_connections(guarded, tmp_path):
    (tmp_path / "red").write_text("new\n")
    assert "reloaded" in guarded.gateway.reload()
    assert guarded.client.call("/red/M", bearer("red")).status()[0] == UNAUTHENTICATED
    assert guarded.client.call("/red/M", bearer("new")).status() == (0, "")


FORGED = """
    x-forwarded-for x-forwarded-proto forwarded x_forwarded_for x.forwarded.for x-forwarded
    x-forwarded-client-cert x_forwarded_client_cert x-forwarded-host x-forwarded-user x-real-ip
    x_real_ip true-client-ip x-client-ip cf-connecting-ip x-envoy-external-address
    x-envoy-internal ssl-client-cert ssl_client_s_dn x-ssl-client-verify client-cert
    client-cert-chain x-client-cert remote-user remote_user x-remote-user x-remote-extra-scopes
    x-auth-request-email x-original-url x-original-forwarded-for x-goog-authenticated-user-email
    x-amzn-mtls-clientcert x-ms-client-principal-name l5d-client-id""".split()


def origin_of(stream):
    return [field for field in stream.blocks[0] if field[0] in FORGED]


def test_a_client_cannot_forge_where_it_came_from(rig, https, ca, tmp_path):
    server = rig.server(named(""))
    secure = f"{{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}"
    extra = f"listeners: [127.0.0.1:0, {secure}, 'unix:{tmp_path}/s']"
    gateway = rig.proxy(server, upstream="protocol: http2", extra=extra, listeners=3)
    for address in gateway.addresses[::2]:
        rig.client(address).call("/t.T/M", *[(name, "forged") for name in FORGED * 2]).await_end()
    fields = [f"{name.title()}: forged" for name in FORGED] + ["Connection: x-forwarded-for"]
    https(gateway.addresses[1], ca.context()).request("GET /", *fields).reply()
    assert list(map(origin_of, server.streams)) == [
        [("x-forwarded-for", address), ("x-forwarded-proto", scheme)]
        for address, scheme in [("127.0.0.1", "http"), ("unix:", "http"), ("127.0.0.1", "https")]
    ]


def test_headers_that_only_resemble_a_proxys_pass(rig):
    client, server = rig.pair()
    names = """x-user x-client-id x-client-version x-request-id x-forwardedness x-hostname scheme
        consumer-id remote-username-hint x-envoyage x- x x-goog-iap-jwt-assertion""".split()
    client.call("/t.T/M", *[(name, "own") for name in names])
    assert [name for name, value in server.next().await_end().blocks[0] if value == "own"] == names


@pytest.mark.parametrize("host, address", [("::1", "::1"), ("::ffff:127.0.0.1", "127.0.0.1")])
def test_an_ipv6_listener_gives_bare_addresses(rig, host, address):
    need_ipv6()
    client, server = rig.pair(extra=f"listeners: ['[{host}]:0']")
    client.call()
    assert server.next().await_head()["x-forwarded-for"] == address


def test_a_gather_passes_on_its_callers_origin_and_no_other(guarded):
    forgeries = [["open", (name.upper(), "forged")] for name in FORGED]
    assert guarded.gather([], ["open"], *forgeries) == ["", *[INVALID_ARGUMENT] * len(FORGED)]
    (served,) = guarded.server.streams
    assert origin_of(served) == [("x-forwarded-for", "127.0.0.1"), ("x-forwarded-proto", "http")]
