"""Which tokens `auth.jwt` admits, and what backends and logs are told of the caller."""

import hmac
import json
import time

import pytest

from admin_support import read_lines
from gateway import PATIENCE, await_clock
from http2_peer import http_request, message
from jwt_support import Key, bearer, encode, jwt, key_set
from proxy_support import PERMISSION_DENIED, UNAUTHENTICATED, answer, mirror, named
from rest_support import LIBRARY, ask
from typed_backend import BUILTIN, SEARCH, Answer, Question
from web_support import FORMS, TYPES, Http, Request

pytest_plugins = ["rig", "pki"]

Gather, Response = BUILTIN["fangate.v1.GatherRequest"], BUILTIN["fangate.v1.GatherResponse"]
KEY, FORWARD = Key(), "forward: {x-user: sub}"


@pytest.fixture(autouse=True)
def keys(tmp_path):
    (tmp_path / "keys.json").write_text(key_set(KEY))
    return tmp_path / "keys.json"


def tell(stream):
    """Replies with the headers that concern identity."""
    fields = stream.await_end().blocks[0]
    told = [f"{k}={v}" for k, v in fields if k.endswith("user") or k == "authorization"]
    stream.reply(" ".join(told).encode())


def outcome(client, token, path="/t.T/M"):
    code, text = client.call(path, bearer(token)).status()
    return text.rpartition("this token: ")[2] if code == UNAUTHENTICATED else code


def test_every_algorithm_verifies_its_own_signatures_only(rig, keys):
    names = [f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)]
    signers = [Key(name, kid=name) for name in [*names, "Ed25519", "Ed448"]]
    keys.write_text(key_set(*signers))
    client = rig.client(rig.proxy(rig.server(named("")), route=jwt()))
    for key in signers:
        good, other = key.token(), key.token(sub="eve")
        assert [outcome(client, one) for one in (good, good, key.token({"kid": None}))] == [0] * 3
        spliced = f"{other.rpartition('.')[0]}.{good.rpartition('.')[2]}"
        assert outcome(client, spliced) == "its signature is wrong", key.kid


def test_the_key_decides_the_algorithm(rig, keys):
    key = Key("RS256")
    del key.jwk["alg"]
    keys.write_text(key_set(key))
    client = rig.client(rig.proxy(rig.server(named("")), route=jwt()))
    assert outcome(client, key.token()) == 0
    claims = key.token().split(".")[1]
    keyed = f"{encode({'alg': 'HS256', 'kid': 'one'})}.{claims}"
    keyed += "." + encode(hmac.digest(key.jwk["n"].encode(), keyed.encode(), "sha256"))
    own_key = KEY.token({"jwk": KEY.jwk})
    for token in keyed, own_key, Key("PS256").token(), key.token({"alg": "none"}):
        assert outcome(client, token) == "its issuer has no key with its kid and alg"
    assert "signature is missing" in outcome(client, f"{encode({'alg': 'none'})}.{claims}.")


def test_a_refusal_names_its_cause_and_reaches_no_backend(rig):
    server = rig.server(named(""))
    client, now = rig.client(rig.proxy(server, route=jwt())), int(time.time())
    for token, cause in [
        (KEY.token(exp=now), "it has expired"),
        (KEY.token(exp=None), "no expiry time"),
        (KEY.token(exp="4000000000"), "no expiry time"),
        (KEY.token(nbf=now + 600), "not valid yet"),
        (KEY.token(iss="https://id.test/"), "another issuer"),
        (KEY.token(iss=None), "no issuer"),
        (KEY.token(aud=["api2", "x api"]), "another audience"),
        (KEY.token(aud=None), "no audience"),
        (KEY.token({"crit": ["b64"]}), "crit"),
        (KEY.token(big="x" * 16384), "over 16 KiB"),
        (KEY.token() + "==", "malformed"),
        (KEY.token() + ".a.b", "malformed"),
        ("a.b.c", "not a well-formed JWT"),
    ]:
        assert cause in outcome(client, token)
    call = client.call("/t.T/M")
    assert call.status() == (UNAUTHENTICATED, "/t.T/M needs a token (authorization: Bearer TOKEN)")
    assert dict(call.blocks[0])["www-authenticate"] == "Bearer"
    assert server.peers == []
    assert outcome(client, KEY.token(aud=["other", "api"], nbf=now + 2, exp=4e9)) == 0


def test_a_cached_token_ends_at_its_expiry_and_with_its_key(rig, keys):
    gateway = rig.proxy(rig.server(named("")), route=jwt())
    client, expiry, lasting = rig.client(gateway), int(time.time()) + 2, KEY.token()
    brief = KEY.token(exp=expiry)
    assert outcome(client, lasting) == 0
    assert outcome(client, brief) == 0 or time.time() >= expiry
    await_clock(expiry)
    assert outcome(client, brief) == "it has expired"
    keys.write_text(key_set(Key()))
    gateway.reload()
    assert outcome(client, lasting) == "its signature is wrong"


def test_a_token_that_one_route_has_cached_does_not_pass_anothers_keys(rig, tmp_path):
    (tmp_path / "other.json").write_text(key_set(other := Key()))
    client = rig.client(rig.serve(f"""
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes:
          - {{match: /a/, upstream: main, {jwt()}}}
          - {{match: /b/, upstream: main, {jwt(source="jwks_file: other.json")}}}
          - {{match: /c/, upstream: main, {jwt(issuer="c")}}}"""))
    mine, theirs, untrusted = KEY.token(), other.token(), "its key is not one of the issuer's"
    assert [outcome(client, mine, f"/{to}/M") for to in "abca"] == [
        0, untrusted, "it is from another issuer", 0]
    assert [outcome(client, theirs, f"/{to}/M") for to in "ab"] == [untrusted, 0]


def test_require_takes_a_value_a_word_or_an_entry(rig):
    route = jwt("require: {scope: search, realm.level: 3, ok: true}")
    client = rig.client(rig.proxy(rig.server(named("")), route=route))
    rest = dict(realm={"level": 3}, ok=True)
    for scope in "search", "read search", ["read", "search"]:
        assert outcome(client, KEY.token(scope=scope, **rest)) == 0
    for scope in None, "", "searching", "Search", ["a search"], {"search": "search"}:
        assert outcome(client, KEY.token(scope=scope, **rest)) == PERMISSION_DENIED
    assert outcome(client, KEY.token(scope="search", ok=True)) == PERMISSION_DENIED


@pytest.fixture
def platform(rig):
    """Guarded and open routes to one backend, under two upstreams' names, and two to Gather."""
    address = rig.server(tell).address
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{address}]}}, alias: {{endpoints: [{address}]}}}}
        routes:
          - {{match: /open/, upstream: alias}}
          - {{match: /jwt/, upstream: main, {jwt(FORWARD)}}}
          - {{match: /kept/, upstream: main, {jwt("forward_token: true")}}}
          - {{match: /all/, upstream: main, fanout: all, merge: one, {jwt(FORWARD)}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}
          - {{match: /fangate.v1.Fanout/, headers: {{via: jwt}}, upstream: local, {jwt(FORWARD)}}}
        """)
    unary = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", Gather.SerializeToString, Response.FromString
    )

    def gather(metadata, *calls):
        calls = [dict(method=f"/{to}/M", payload=b"", metadata=dict(own)) for to, *own in calls]
        results = unary(Gather(calls=calls, policy="TRY"), PATIENCE, metadata).results
        return [result.code or result.payload.decode() for result in results]

    client = rig.client(gateway)
    client.gather = gather
    return client


FORGED = [(name, "root") for name in ("x-user", "x_user", "x.user", "grpc-metadata-x-user")]


def test_only_the_token_sets_a_forwarded_header(platform):
    ada = bearer(KEY.token())
    for path in "/jwt/M", "/all/M":
        assert answer(platform.call(path, *FORGED, bearer("first"), ada)) == "x-user=ada"
    assert answer(platform.call("/jwt/M", *FORGED, bearer(KEY.token(sub=None)))) == ""
    for path in "/open/M", "/kept/M":
        assert answer(platform.call(path, *FORGED, ada)) == "=".join(ada)
    for sub, told in [
        (" é\r\n100%", "%20%C3%A9%0D%0A100%25"), (["a,b", 7], "a%2Cb,7"), (2**63, str(2**63)),
    ]:
        assert answer(platform.call("/jwt/M", bearer(KEY.token(sub=sub)))) == f"x-user={told}"


def test_a_gathers_calls_are_checked_and_named_by_their_own_tokens(platform):
    ada, bob, eve = bearer(KEY.token()), bearer(KEY.token(sub="bob")), bearer(Key().token())
    calls = ["jwt", FORGED[0]], ["jwt", bob], ["jwt", eve], ["open", *FORGED[:3]], ["kept"]
    refused, kept = UNAUTHENTICATED, "=".join(ada)
    assert platform.gather([], *calls) == [refused, "x-user=bob", refused, "", refused]
    assert platform.gather([ada], *calls) == ["x-user=ada", "x-user=bob", refused, "", kept]
    assert platform.gather([ada, ("via", "jwt")], *calls) == [
        "x-user=ada", "x-user=bob", refused, "x-user=ada", kept]
    many = [["jwt", bearer(KEY.token(sub=f"u{i}"))] for i in range(50)]
    assert platform.gather([], *many) == [f"x-user=u{i}" for i in range(50)]


def test_trailers_cannot_carry_a_forwarded_header(rig):
    server = rig.server()
    client = rig.client(rig.proxy(server, upstream="protocol: http2", route=jwt(FORWARD)))
    for is_early in True, False:
        call = client.request(http_request("POST", "/", bearer(KEY.token()))).data(b"x")
        served = None if is_early else server.next()
        call.headers([*FORGED, ("x-sum", "1")], end=True)
        assert (served or server.next()).await_end().blocks[1] == [("x-sum", "1")]


def test_every_codec_is_checked_and_forwards_the_caller(rig, typed):
    seen = []

    def handler(requests, context):
        seen.append([one for one in context.invocation_metadata() if one[0][:2] in ("x-", "au")])
        yield from requests

    search, library = typed(TYPES, {"Echo": handler}), typed(LIBRARY, {"Get": handler})
    gateway = rig.serve(f"""
        upstreams:
          search: {{endpoints: [{search.address}]}}
          library: {{endpoints: [{library.address}]}}
          web: {{endpoints: [{rig.server(mirror).address}], protocol: http2}}
        routes:
          - {{match: /search., upstream: search, {jwt(FORWARD)}}}
          - {{match: /library., upstream: library, rest: true, {jwt(FORWARD)}}}
          - {{match: /web/, upstream: web, {jwt()}}}
          - {{match: /v2/, upstream: local, {jwt()}}}""")
    http, asked = Http(rig, gateway), Request(text="x" * 100_000)
    for form in FORMS:
        headers = dict([bearer(KEY.token()), *FORGED])
        assert form.call(http, "Echo", asked, headers=headers).replies
        assert form.call(http, "Echo", Request()).code == "UNAUTHENTICATED"
    for line, body, fields in [
        ("POST /search.Search/Echo", {}, ["content-type: application/json"]),
        ("GET /v1/books/2", b"", []),
        ("POST /web/page", b"body", []),
        ("GET /v2/health/live", b"", []),
    ]:
        assert ask(gateway, line, body, *fields, ": ".join(bearer(KEY.token()))).status == 200, line
        assert ask(gateway, line, body, *fields, ": ".join(bearer(Key().token()))).status == 401
    told = [[tuple(one) for one in fields if "forwarded" not in one[0]] for fields in seen]
    assert told == [[("x-user", "ada")]] * (len(FORMS) + 2)


def test_reflection_and_fields_go_by_the_token(rig, typed):
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{typed(SEARCH).address}]}}}}
        routes:
          - {{match: /search., upstream: main, fields: {{text: secret}},
              {jwt("require: {scope: secret}")}}}
          - {{match: /search., upstream: main, {jwt("require: {scope: search}")}}}""")
    reflect = gateway.channel().stream_stream(
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        Question.SerializeToString, Answer.FromString,
    )
    for scope, is_shown in ("search", True), ("other", False):
        asked = iter([Question(file_containing_symbol="search.Search")])
        (reply,) = reflect(asked, PATIENCE, [bearer(KEY.token(scope=scope))])
        assert reply.HasField("file_descriptor_response") == is_shown
    client = rig.client(gateway)
    for scope in "search", "secret":
        token = bearer(KEY.token(scope=scope))
        for text in "secret", "search":
            call = client.open("/search.Search/Echo", token)
            call.data(message(Request(text=text).SerializeToString()), end=True)
            assert call.status()[0] == (0 if text == scope else PERMISSION_DENIED)


def test_a_claim_is_a_key(rig):
    servers = [rig.server(named(str(i))) for i in range(4)]
    client = rig.client(rig.proxy(*servers, upstream="balance: {hash: {claim: org}}", route=jwt()))
    homes = [
        {answer(client.call("/t.T/M", bearer(KEY.token(org=org, sub=sub)))) for sub in "abc"}
        for org in range(16)
    ]
    assert {len(home) for home in homes} == {1} and len(set.union(*homes)) > 1


def test_the_log_names_the_caller_and_never_the_token(rig, ca, tmp_path):
    gateway = rig.serve(f"""
        access_log: log
        listeners: {{address: 127.0.0.1:0, tls: {{{ca.loopback()}, client_ca: {ca.cert}}}}}
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes: [{{match: /, upstream: main}}, {{match: /jwt/, upstream: main, {jwt()}}}]""")
    tokens = [KEY.token(sub='a"\n'), Key().token(sub="root"), KEY.token(sub="root", exp=1)]
    with ca.channel(gateway, ca.issue("billing")) as channel:
        for path, token in [("/open/M", tokens[0]), *(("/jwt/M", token) for token in tokens)]:
            channel.unary_unary(path).future(b"", PATIENCE, [bearer(token)]).code()
    lines = read_lines(tmp_path / "log", 4)
    assert [line["caller"] for line in lines] == ["billing", 'a"\n', "billing", "billing"]
    logged = json.dumps(lines) + gateway.log
    assert not any(part in logged for token in tokens for part in token.split("."))


def test_callers_may_leave_while_their_tokens_are_checked(rig):
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes:
          - {{match: /t., upstream: main, {jwt()}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    leaver, tokens = rig.client(gateway), [bearer(KEY.token()) for _ in range(100)]
    calls = [dict(method="/t.T/M", payload=b"", metadata=dict([token])) for token in tokens]
    request = message(Gather(calls=calls).SerializeToString())
    leaver.open("/fangate.v1.Fanout/Gather").data(request, end=True)
    for token in tokens:
        leaver.open("/t.T/M", token).reset()
    leaver.close()
    assert outcome(rig.client(gateway), KEY.token()) == 0


def test_a_flood_of_forged_tokens_does_not_go_before_another_clients_new_one(rig, keys, tmp_path):
    """Each forged token is tried with eight slow keys, so the flood queues for the workers."""
    keys.write_text(key_set(KEY, *(Key("ES512", kid=str(i)) for i in range(8))))
    gateway = rig.proxy(rig.server(named("")), route=jwt(), extra="workers: 1\naccess_log: log")
    flooder, other = rig.client(gateway), rig.client(gateway)
    forged, new = bearer(Key("ES512", kid=None).token()), KEY.token()
    flood = [flooder.call("/t.T/M", forged) for _ in range(200)]
    assert flooder.call("/t.T/M").status()[0] == UNAUTHENTICATED  # The flood has all arrived.
    assert outcome(other, new) == 0
    assert {call.status()[0] for call in flood} == {UNAUTHENTICATED}
    callers = [line.get("caller") for line in read_lines(tmp_path / "log", 202)]
    assert callers.index("ada") < 180
