"""Keys, as `balance.hash` and `share_by` use them; `spill`; and the timeouts on a reply."""

import socket
from contextlib import closing

import pytest
from grpc import StatusCode as Code

from admin_support import ADMIN, Admin, reload
from fanout_support import METHOD, Client, Worker, listed, outcome
from gateway import PATIENCE
from grpc_backend import failure
from http1_client import Http1Client
from http1_server import CHUNKED, Http1Server, response
from model_support import ASK, MODELS, Prompt, ask, served_by, signing, web_model
from typed_backend import BUILTIN, post

pytest_plugins = ["pki", "rig"]

USERS = range(1, 25)


# Hashing. With three servers, 24 keys all land on one of them once in 10^11 runs.


@pytest.fixture
def hashed(serve, cleanup):
    servers = listed(*(web_model(cleanup, name) for name in "abc"))

    def start(key, route="", extra=""):
        return serve(
            f"upstreams:\n"
            f"  web: {{protocol: http1, endpoints: {servers}, balance: {{hash: {key}}}}}"
            f"\nroutes: [{{match: /, upstream: web, {route}}}]\n{extra}"
        )

    return start


def test_a_value_goes_to_one_endpoint_whether_it_is_a_header_or_a_field(hashed):
    gateway = hashed("x-user")
    homes = [ask(gateway, b"", f"X-User: {user}") for user in USERS]
    assert len(set(homes)) > 1
    reload(gateway, ("x-user", "{header: X-Other}"))
    assert [ask(gateway, b"", f"X-Other: {user}") for user in USERS] == homes
    reload(gateway, ("{header: X-Other}", "{field: user.id}"))
    for spell in str, int, float:
        assert [ask(gateway, {"user": {"id": spell(user)}}) for user in USERS] == homes
    for body in {}, b"not json":
        assert {ask(gateway, body) for _ in range(6)} == set("abc")
    assert ask(gateway, b'{"user": {"id": 1, "id": 2}}')[0] == 400


def test_long_values_that_differ_only_at_the_end_are_different_keys(hashed):
    gateway = hashed("{field: prompt}", "fields: {model: m}")
    bodies = [{"model": "m", "prompt": f"{'x' * 5000}{user}"} for user in USERS]
    homes = [ask(gateway, body) for body in bodies]
    assert len(set(homes)) > 1 and [ask(gateway, body) for body in bodies] == homes


def test_a_token_is_a_key_although_auth_removes_it(hashed, tmp_path):
    tokens = [f"9f2c41d7e0b35a86c1f4d2097be3a5{user:02}" for user in USERS]
    (tmp_path / "tokens").write_text("\n".join(tokens))
    gateway = hashed("authorization", "auth: {bearer_tokens_file: tokens}")
    homes = [{ask(gateway, b"", f"Authorization: Bearer {t}") for _ in range(2)} for t in tokens]
    assert set(map(len, homes)) == {1} and len(set.union(*homes)) > 1


def test_a_clients_address_is_a_key_that_it_cannot_forge(hashed):
    host, port = hashed("{client: address}").address.split(":")

    def ask_from(user, claimed):
        link = socket.create_connection((host, int(port)), PATIENCE, (f"127.0.0.{user}", 0))
        with closing(Http1Client(link)) as client:
            return served_by(client.request("GET /", f"X-Forwarded-For: {claimed}").reply(), b"")

    homes = [ask_from(user, "10.0.0.1") for user in USERS]
    assert len(set(homes)) > 1 and [ask_from(user, f"10.0.1.{user}") for user in USERS] == homes


def test_a_certificates_name_is_the_key_that_a_header_of_that_value_is(hashed, ca, https):
    tls = f"{ca.loopback()}, client_ca: {ca.cert}"
    listener = f"listeners: {{address: 127.0.0.1:0, tls: {{{tls}}}}}"
    by_name, by_header = hashed("{client: name}", extra=listener), hashed("x-user")
    for name, identity in ("localhost", ca.loopback()), ("billing", ca.issue("billing")):
        client = https(by_name, ca.context(identity))
        homes = {served_by(client.request("GET /").reply(), b"") for _ in range(3)}
        assert homes == {ask(by_header, b"", f"X-User: {name}")}


def test_a_protobuf_field_hashes_alike_in_grpc_json_and_a_gather(serve, typed):
    servers = listed(*(typed(MODELS, signing(name)) for name in "abc"))
    gateway = serve(f"""
        upstreams: {{pool: {{endpoints: {servers}, balance: {{hash: {{field: user.id}}}}}}}}
        routes: [{{match: /models., upstream: pool}}, {{match: /fangate., upstream: local}}]""")
    method = gateway.channel().unary_unary(ASK, Prompt.SerializeToString, Prompt.FromString)
    prompts = [{"user": {"id": user}} for user in USERS]
    homes = [method(Prompt(**prompt), PATIENCE).text for prompt in prompts]
    assert len(set(homes)) > 1
    assert [post(gateway, ASK, prompt).json["text"] for prompt in prompts[:6]] == homes[:6]
    batch = {"defaults": {"method": ASK}, "calls": [{"json": prompt} for prompt in prompts]}
    results = post(gateway, "/fangate.v1.Fanout/Gather", batch).json["results"]
    assert [result["json"]["text"] for result in results] == homes
    assert {method(Prompt(user={}), PATIENCE).text for _ in range(6)} == set("abc")


# Slots.


@pytest.fixture
def worker(cleanup):
    return Worker(cleanup)


@pytest.fixture
def pool(serve):
    def start(*workers, upstream="slots: 1", route=""):
        return serve(f"""
            {ADMIN}
            upstreams: {{pool: {{endpoints: {listed(*workers)}, {upstream}}}}}
            routes:
              - {{match: /t., upstream: pool, {route}}}
              - {{match: /t.T/High, upstream: pool, priority: high}}
              - {{match: /fangate., upstream: local}}""")

    return start


def start_as(client, tenant, request=None, method=METHOD):
    return client.start(request or tenant.encode(), method, metadata=[("x-tenant", tenant)])


def answer(worker, count):
    """Answers that many calls, one after another, and returns their requests."""
    calls = []
    for _ in range(count):
        calls.append(worker.next())
        calls[-1].reply()
    return b" ".join(call.request for call in calls).decode()


def test_groups_take_turns_within_a_priority(pool, worker):
    client = Client(pool(worker, route="share_by: x-tenant"))
    for request in "a0 a1 a2 a3 b1 b2".split():
        start_as(client, request[0], request.encode())
    for request in b"none1", b"none2":
        client.start(request)
    start_as(client, "a", b"high", "/t.T/High")
    assert answer(worker, 9) == "a0 high a1 b1 none1 a2 b2 none2 a3"


@pytest.mark.parametrize("connections", [1, 9])
def test_a_light_tenant_is_never_refused_and_waits_at_most_two_services(pool, worker, connections):
    gateway = pool(worker, upstream="slots: 1, queue_limit: 8", route="share_by: x-tenant")
    heavy = [Client(gateway) for _ in range(connections)]
    light, sent = heavy[0], 0
    start_as(heavy[0], "heavy")
    running = worker.next()
    for _ in range(5):
        while not start_as(heavy[(sent := sent + 1) % connections], "heavy").done():
            assert sent < 200, "the queue never filled"
        call, services = start_as(light, "light"), 0
        assert start_as(heavy[-1], "heavy").code() == Code.RESOURCE_EXHAUSTED
        while running.request != b"light":
            running.reply()
            running, services = worker.next(), services + 1
        running.reply()
        assert call.result() == b"light" and services <= 2
        running = worker.next()


def test_a_gathers_calls_share_by_their_own_keys(pool, worker):
    client = Client(pool(worker, route="share_by: x-tenant"))
    calls = [
        {"method": METHOD, "payload": name.encode(), "metadata": {"x-tenant": name[0]}}
        for name in "a0 a1 a2 b1".split()
    ]
    request = BUILTIN["fangate.v1.GatherRequest"](calls=calls).SerializeToString()
    client.start(request, "/fangate.v1.Fanout/Gather")
    assert answer(worker, 4) == "a0 a1 b1 a2"


def test_a_gathers_calls_do_not_join_the_group_of_the_gather(serve, worker):
    client = Client(serve(f"""
        upstreams: {{pool: {{endpoints: {listed(worker)}, slots: 1}}}}
        routes:
          - {{match: /t.T/, upstream: pool}}
          - {{match: /fangate.v1., upstream: local, share_by: x-tenant}}"""))
    for request in b"0", b"1", b"2":
        client.start(request)
    request = BUILTIN["fangate.v1.GatherRequest"](calls=[{"method": METHOD, "payload": b"3"}])
    start_as(client, "a", request.SerializeToString(), "/fangate.v1.Fanout/Gather")
    assert answer(worker, 4) == "0 1 2 3"


@pytest.fixture
def web(cleanup):
    server = Http1Server()
    cleanup.callback(server.close)
    return server


def test_groups_can_go_by_a_field_of_the_body(pool, web, rig):
    upstream = "protocol: http1, slots: 1, keepalive: off"
    gateway = pool(web, upstream=upstream, route="share_by: {field: user}")
    admin, running, served = Admin(gateway), None, b""
    for queued, user in enumerate(b"aaab"):
        rig.http1(gateway).request("POST /t.T/Work", body=b'{"user": "%c"}' % user)
        running = running or web.next()
        admin.await_metric(("device_queued", f"pool/{web.address}"), queued)
    for remaining in 3, 2, 1, 0:
        served += running.body()[-3:-2]
        running.send(response())
        running = remaining and web.next()
    assert served == b"aaba"


def test_a_hashed_call_spills_to_a_free_endpoint_only_if_it_may(pool, cleanup):
    first = Worker(cleanup)
    second = Worker(cleanup, first.latched)
    gateway = pool(first, second, upstream="slots: 1, balance: {hash: x-tenant, spill: 1h}")
    client = Client(gateway)
    for name in b"1", b"2":
        start_as(client, "a", name)
    assert answer(first, 2) == "1 2"
    assert sorted([len(first.paths), len(second.paths)]) == [0, 2]

    reload(gateway, ("1h", "20ms"))
    calls = [start_as(client, "a", name) for name in (b"3", b"4", b"5")]
    at_home, spilt = first.next(), first.next()
    assert sorted([len(first.paths), len(second.paths)]) == [1, 3]
    spilt.reply()
    assert answer(first, 1) == "5"
    at_home.reply()
    assert [call.result() for call in calls] == [b"3", b"4", b"5"]


def test_a_hashed_call_spills_at_once_from_a_full_queue(pool, cleanup):
    first = Worker(cleanup)
    upstream = "slots: 1, queue_limit: 0, balance: {hash: x-tenant, spill: 1h}"
    client = Client(pool(first, Worker(cleanup, first.latched), upstream=upstream))
    calls = [start_as(client, "a") for _ in range(3)]
    assert calls[2].code() == Code.RESOURCE_EXHAUSTED
    assert answer(first, 2) == "a a"


# Timeouts.


@pytest.mark.parametrize("upstream", ["", "slots: 1", "slots: 1, on_cancel: hold"])
def test_a_silent_backend_times_out_and_frees_its_slot(pool, worker, upstream):
    gateway = pool(worker, upstream=upstream, route="first_reply_timeout: 300ms")
    client = Client(gateway)
    code, cause = outcome(client.start(b"silent"))
    assert code == Code.DEADLINE_EXCEEDED and "0.3 s (first_reply_timeout)" in cause
    assert worker.next().ended.wait(PATIENCE)
    client.start(b"next", "/t.T/High")
    assert answer(worker, 1) == "next"
    assert Admin(gateway).metrics()["endpoint_calls_total", "pool", worker.address,
                                    "DEADLINE_EXCEEDED"] == 1


def test_the_wait_for_a_slot_does_not_count_towards_the_first_reply(pool, worker):
    client = Client(pool(worker, route="first_reply_timeout: 100ms"))
    client.start(b"first", "/t.T/High")
    running, queued = worker.next(), client.start(b"queued")
    assert client.start(b"clock", "/t.T/High", timeout=0.3).code() == Code.DEADLINE_EXCEEDED
    assert not queued.done()
    running.reply()
    assert queued.code() == Code.DEADLINE_EXCEEDED


def test_a_head_is_not_the_first_reply(pool, web, rig):
    gateway = pool(web, upstream="protocol: http1", route="first_reply_timeout: 300ms")
    client = rig.http1(gateway).request("GET /t.T/Work")
    assert web.next().send(CHUNKED).rest() == b""
    assert client.head().status == 200


def test_a_stream_that_pauses_times_out_and_frees_its_slot(pool, worker):
    client = Client(pool(worker, route="stream_idle_timeout: 100ms"))
    replies = client.channel.unary_stream(METHOD)(b"", timeout=PATIENCE)
    stream = worker.next()
    assert client.start(b"clock", "/t.T/High", timeout=0.3).code() == Code.DEADLINE_EXCEEDED
    client.start(b"next", "/t.T/High")
    stream.send(b"token")  # The silence before the first byte did not count.
    assert next(replies) == b"token"
    code, cause = outcome(failure(next, replies))
    assert code == Code.DEADLINE_EXCEEDED and "stream_idle_timeout" in cause
    assert answer(worker, 1) == "next"


def test_a_retry_can_follow_a_first_reply_timeout(pool, worker):
    route = "first_reply_timeout: 300ms, retry: {attempts: 2, codes: deadline_exceeded}"
    assert Client(pool(worker, route=route)).start(b"x").code() == Code.DEADLINE_EXCEEDED
    assert [worker.next().request for _ in range(2)] == [b"x", b"x"]
