"""JWTs, rate limits, header edits, splits, mirrors and tracing, on the same routes."""

from collections import Counter

import pytest

from admin_support import ADMIN, Admin, read_lines, reload
from config_support import edited, in_route
from gateway import PATIENCE
from http2_peer import message
from jwt_support import Key, bearer, jwt, key_set
from proxy_support import PERMISSION_DENIED, RESOURCE_EXHAUSTED, UNAUTHENTICATED, answer, named
from rest_support import ask
from typed_backend import BUILTIN
from web_support import FORMS, TYPES, Http, Request

pytest_plugins = ["config_support", "rig", "tracing_support"]

Gather, Response = BUILTIN["fangate.v1.GatherRequest"], BUILTIN["fangate.v1.GatherResponse"]
KEY = Key()
AUTH = jwt("forward: {x-user: sub}")
EDITS = """request_headers: {set: {x-env: prod}, remove: [cookie]},
    reply_headers: {set: {x-served-by: edge}}"""
FORGED = [("x-user", "root"), ("x-env", "test"), ("cookie", "c")]
EXPECTED = [("x-user", "ada"), ("x-env", "prod")]


@pytest.fixture(autouse=True)
def keys(tmp_path):
    (tmp_path / "keys.json").write_text(key_set(KEY))


@pytest.fixture
def start(rig):
    def start(route, a, b, extra="", more_of_a="", more_of_b=""):
        return rig.serve(f"""{ADMIN}{extra}
upstreams:
  a: {{endpoints: [{a.address}], {more_of_a}}}
  b: {{endpoints: [{b.address}], {more_of_b}}}
routes:
  - {{match: /, name: api, {route}}}
  - {{match: /fangate.v1.Fanout/, upstream: local}}""")

    return start


def identity(stream):
    names = "x-user", "x-env", "cookie", "authorization", "x-api-key"
    return [field for field in stream.await_end().blocks[0] if field[0] in names]


def test_a_splits_upstreams_share_the_routes_filters(rig, start):
    seen = []

    def backend(name):
        return rig.server(lambda stream: (seen.append(identity(stream)), named(name)(stream)))

    route = f"split: {{a: 3, b: 1}}, {AUTH}, {EDITS}, rate_limit: {{rate: 8/h, by: {{claim: sub}}}}"
    gateway = start(route, backend("a"), backend("b"))
    client, token = rig.client(gateway), bearer(KEY.token())
    names = Counter()
    for _ in range(8):
        assert client.call("/t.T/M").status()[0] == UNAUTHENTICATED  # It takes no turn.
        call = client.call("/t.T/M", token, *FORGED)
        names[answer(call)] += 1
        assert ("x-served-by", "edge") in call.blocks[0]
    assert (names, seen) == ({"a": 6, "b": 2}, [EXPECTED] * 8)
    reload(gateway, ("a: 3, b: 1", "a: 0, b: 1"))
    assert client.call("/t.T/M", token).status()[0] == RESOURCE_EXHAUSTED
    assert answer(client.call("/t.T/M", bearer(KEY.token(sub="bob")))) == "b"
    assert Admin(gateway).family("refusals_total") == {("api", "auth"): 8, ("api", "rate_limit"): 1}


@pytest.mark.parametrize("split", ["a: 95, b: 5", "b: 5, a: 95"])
def test_a_canary_does_not_get_the_first_call(rig, start, split):
    client = rig.client(start(f"split: {{{split}}}", *(rig.server(named(one)) for one in "ab")))
    names = [answer(client.call()) for _ in range(20)]
    assert (names[0], names.count("b")) == ("a", 1)


@pytest.mark.parametrize("balance", ["", "balance: {hash: {field: text}}", "balance: {hash: x-k}"])
def test_a_split_takes_one_token_for_a_fields_value(rig, start, typed, balance):
    route = "split: {a: 1, b: 1}, rate_limit: {rate: 4/h, by: {field: user_id}}"
    gateway = start(route, typed(TYPES), typed(TYPES), more_of_b=balance)
    http = Http(rig, gateway)
    for user, form in enumerate(FORMS, 1):
        codes = [form.call(http, "Echo", Request(user_id=user)).code for _ in range(6)]
        assert codes == ["OK"] * 4 + ["RESOURCE_EXHAUSTED"] * 2, form
    gather = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", Gather.SerializeToString, Response.FromString
    )
    calls = [dict(method="/search.Search/Echo", payload=Request(user_id=99).SerializeToString())]
    results = gather(Gather(calls=calls * 6, policy="TRY"), PATIENCE).results
    assert Counter(one.code for one in results) == {0: 4, RESOURCE_EXHAUSTED: 2}
    assert Admin(gateway).family("refusals_total") == {("api", "rate_limit"): 2 * len(FORMS) + 2}


def test_a_copy_has_the_callers_identity_and_outlives_its_token_and_route(rig, start):
    main, next_ = rig.server(), rig.server()
    route = f"upstream: a, mirror: b, {AUTH}, {EDITS}, rate_limit: 1/h"
    keyed = "balance: {hash: {claim: sub}}"
    gateway = start(route, main, next_, more_of_a="headers: {x-api-key: k}", more_of_b=keyed)
    client, admin, token = rig.client(gateway), Admin(gateway), bearer(KEY.token())
    assert client.call("/t.T/Forged", bearer(Key().token())).status()[0] == UNAUTHENTICATED
    call, served, copy = client.call("/t.T/M", token, *FORGED), main.next(), next_.next()
    assert (identity(served), identity(copy)) == ([*EXPECTED, ("x-api-key", "k")], EXPECTED)
    assert (copy.await_head()[":path"], copy.body) == ("/t.T/M", served.body)
    served.reply(b"done")
    assert answer(call) == "done"
    assert client.call("/t.T/M", token).status()[0] == RESOURCE_EXHAUSTED
    reload(gateway, ("audience: api", "audience: other"), ("https://id.test", "https://new.test"))
    assert client.call("/t.T/M", token).status()[0] == UNAUTHENTICATED  # It leaves the cache.
    copy.reply(b"late")
    admin.await_metric(("mirrored_calls_total", "api", "succeeded"), 1)
    assert admin.family("mirrored_calls_total") == {("api", "succeeded"): 1}


def test_a_jwts_refusal_is_counted_in_every_codec(rig, typed):
    gateway = rig.proxy(typed(TYPES), route=f"{AUTH}, {EDITS}", extra=ADMIN)
    http, forged = Http(rig, gateway), dict([bearer(Key().token())])
    for form in FORMS:
        assert form.call(http, "Echo", Request(), headers=forged).code == "UNAUTHENTICATED"
    Admin(gateway).await_metric(("refusals_total", "/", "auth"), len(FORMS))


def test_only_a_trusted_proxy_chooses_the_bucket_of_an_address(rig):
    gateway = rig.serve(
        """
        listeners: [{address: 127.0.0.1:0, trusted_proxies: [127.0.0.1]}, 127.0.0.1:0]
        routes: [{match: /, upstream: local, rate_limit: {rate: 1/h, by: {client: address}}}]""",
        2,
    )
    trusted, direct = map(rig.client, gateway.addresses)

    def is_limited(client, addresses):
        call = client.open("/fangate.v1.Objects/List", ("x-forwarded-for", addresses))
        return call.data(message(b""), end=True).status()[0] == RESOURCE_EXHAUSTED

    claims = "192.0.2.1", "192.0.2.2", "192.0.2.9, 192.0.2.1", "192.0.2.2, 127.0.0.1"
    assert [is_limited(trusted, one) for one in claims] == [False, False, True, True]
    assert [is_limited(direct, one) for one in ("192.0.2.3", "192.0.2.4")] == [False, True]


def test_refused_calls_have_spans_and_no_token_is_recorded(rig, start, collector, tmp_path):
    auth = jwt("require: {scope: read}, forward_token: true")
    extra = "access_log: log\ntracing: {upstream: b, sample: 1}"
    route = f"upstream: a, {auth}, rate_limit: 1/h"
    gateway = start(route, rig.server(named("")), collector, extra)
    good, unfit, forged = KEY.token(scope="read"), KEY.token(), Key().token()
    client = rig.client(gateway)
    codes = [client.call("/t.T/M", bearer(one)).status()[0] for one in (forged, unfit, good, good)]
    assert codes == [UNAUTHENTICATED, PERMISSION_DENIED, 0, RESOURCE_EXHAUSTED]
    assert ask(gateway, f"GET /page?access_token={good}").status == 401

    servers, (attempt,), _ = collector.wait(6)
    calls = {one.get("rpc.grpc.status_code"): one for one in servers}
    assert set(calls) == {*codes, None} and attempt.parent == calls[0].id
    assert {(one["fangate.route"], one["client.address"]) for one in servers} == {
        ("api", "127.0.0.1")
    }
    lines = read_lines(tmp_path / "log", 5)
    assert Counter(line.get("caller") for line in lines) == {"ada": 3, None: 2}
    spans = [(one, one.name, one.status.message) for one in collector.spans]
    recorded = repr([spans, lines, gateway.log, Admin(gateway).status()])
    assert not any(part in recorded for one in (good, unfit, forged) for part in one.split("."))


@pytest.fixture
def warnings(fangate, tmp_path):
    def run(text):
        (tmp_path / "g.conf").write_text(text)
        result = fangate("--check", "-c", "g.conf")
        assert result.returncode == 0, result.stderr
        return result.stderr.splitlines()

    return run


def test_the_check_follows_edits_to_each_upstream_of_a_split(check, warnings):
    canary = "upstreams:\n  canary: {endpoints: [127.0.0.1:9003], balance: {hash: x-key}}"
    text = edited("upstreams:", canary).replace("upstream: search", "split: {search: 9, canary: 1}")
    (line,) = warnings(text + "    request_headers: {remove: [x-key]}\n")
    assert 'removes "x-key" before hash reads it' in line
    (line,) = check(text + "    reply_headers: {set: {a!b: c}}\n")
    assert "no name for gRPC metadata" in line


@pytest.mark.parametrize(
    "setting, warning",
    [
        ("headers: {x_user: ada}", "sees the caller's own \"x_user\""),
        ("request_headers: {remove: [x-user]}", 'drops the claim in "x-user"'),
    ],
)
def test_the_check_warns_of_a_misused_identity_header(warnings, setting, warning):
    (line,) = warnings(in_route(AUTH, setting))
    assert warning in line
