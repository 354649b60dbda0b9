"""`rate_limit`. The rates are so low that no bucket refills during a test."""

from admin_support import ADMIN, Admin, reload
from gateway import PATIENCE
from http2_peer import message
from jwt_support import Key, bearer, jwt, key_set
from proxy_support import RESOURCE_EXHAUSTED, mirror, named
from rest_support import ask
from typed_backend import BUILTIN
from web_support import FORMS, TYPES, Http, Request

pytest_plugins = ["rig"]

Gather, Response = BUILTIN["fangate.v1.GatherRequest"], BUILTIN["fangate.v1.GatherResponse"]


def admitted(clients, count, *fields):
    calls = [client.call("/t.T/M", *fields) for _ in range(count) for client in clients]
    codes = [call.status()[0] for call in calls]
    assert set(codes) <= {0, RESOURCE_EXHAUSTED}
    return codes.count(0)


def test_reactors_share_a_bucket_which_survives_reloads(rig):
    route = "rate_limit: {rate: 1/h, burst: 30}"
    gateway = rig.proxy(rig.server(named("")), route=route, extra=f"workers: 4\n{ADMIN}")
    clients, admin = [rig.client(gateway) for _ in range(4)], Admin(gateway)
    assert admitted(clients, 5) == 20
    reload(gateway, ("routes: [", "routes: [{match: /new/, upstream: main}, "))
    assert admitted(clients, 10) == 10
    reload(gateway, ("1/h, burst: 30", "2/h, burst: 33"))
    assert admitted(clients, 2) == 3
    assert admin.family("refusals_total") == {("/", "rate_limit"): 35}
    assert [one["refusals"]["rate_limit"] for one in admin.status()["routes"]] == [0, 35, 0]
    reload(gateway, ("2/h, burst: 33", "10000000/s"))
    assert admitted(clients, 10) == 40


def test_each_value_has_a_bucket_and_requests_without_one_share_another(rig):
    route = "rate_limit: {rate: 2/h, by: x-key}, request_headers: {remove: [x-key]}"
    clients = [rig.client(rig.proxy(rig.server(named("")), route=route))]
    for fields in [("x-key", "a")], [("x-key", "b")], []:
        assert admitted(clients, 4, *fields) == 2


def test_only_a_verified_token_draws_on_its_claims_bucket(rig, tmp_path):
    (tmp_path / "keys.json").write_text(key_set(key := Key()))
    route = f"{jwt()}, rate_limit: {{rate: 3/h, by: {{claim: sub}}}}"
    client = rig.client(rig.proxy(rig.server(named("")), route=route))
    assert client.call("/t.T/M", bearer(Key().token())).status()[0] != 0
    tokens = key.token(), key.token(), key.token(sub="bob")
    assert [admitted([client], 2, bearer(token)) for token in tokens] == [2, 1, 2]


def test_http_callers_are_told_when_to_retry(rig):
    route = "rate_limit: {rate: 1/h, by: {field: user}}"
    gateway = rig.proxy(rig.server(mirror), upstream="protocol: http2", route=route)
    replies = [ask(gateway, "POST /", {"user": user}) for user in "aba"]
    assert [reply.status for reply in replies] == [200, 200, 429]
    assert 3000 < int(dict(replies[2].headers)["retry-after"]) <= 3600
    assert replies[2].json["message"] == "/ is limited to 1/h (rate_limit)"


def test_a_field_has_one_bucket_in_every_codec(rig, typed):
    route = "rate_limit: {rate: 1/h, by: {field: user_id}}"
    gateway = rig.proxy(typed(TYPES), route=route, extra=ADMIN)
    http, client = Http(rig, gateway), rig.client(gateway)
    for user, form in enumerate(FORMS, 1):
        asked = Request(user_id=user)
        codes = [form.call(http, "Echo", asked).code for _ in range(2)]
        assert codes == ["OK", "RESOURCE_EXHAUSTED"], form
        call = client.open("/search.Search/Echo").data(message(asked.SerializeToString()), end=True)
        assert call.status()[0] == RESOURCE_EXHAUSTED
    assert Admin(gateway).family("refusals_total") == {("/", "rate_limit"): 2 * len(FORMS)}


def test_each_call_of_a_gather_takes_one_token(rig, tmp_path):
    (tmp_path / "keys.json").write_text(key_set(key := Key()))
    gateway = rig.serve(f"""
        {ADMIN}
        upstreams: {{main: {{endpoints: [{rig.server(named("")).address}]}}}}
        routes:
          - {{match: /a., upstream: main, rate_limit: 3/h}}
          - {{match: /b., upstream: main, {jwt()}}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    gather = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", Gather.SerializeToString, Response.FromString
    )
    calls = [dict(method=f"/{to}.T/M", payload=b"") for to in "aaaaab"]
    results = gather(Gather(calls=calls, policy="TRY"), PATIENCE, [bearer(key.token())]).results
    assert [one.code for one in results] == [0, 0, 0, RESOURCE_EXHAUSTED, RESOURCE_EXHAUSTED, 0]
    assert Admin(gateway).family("refusals_total") == {("/a.", "rate_limit"): 2}
