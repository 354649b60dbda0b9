"""Shards with replicas: a fan-out makes one call for each shard, to one of its replicas."""

from collections import Counter
from contextlib import closing

import grpc
import pytest

from admin_support import ADMIN, Admin
from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from http1_server import Http1Server, response
from name_server import NameServer
from proxy_support import DEADLINE_EXCEEDED, INVALID_ARGUMENT, UNAVAILABLE, answer, named
from typed_backend import BUILTIN

pytest_plugins = ["config_support", "rig"]
ALL = "fanout: all, merge: concat"
PARTIAL = "fanout: partial, merge: concat"


def replicas(**shards):
    """A YAML list of endpoints, from the servers or addresses of each shard."""
    return ", ".join(
        f"{{shard: {shard}, address: '{getattr(one, 'address', one)}'}}"
        for shard, servers in shards.items()
        for one in servers
    )


def file_with(endpoints, route=ALL, upstream="", extra=""):
    return f"""listeners: [127.0.0.1:0]
upstreams: {{main: {{endpoints: [{endpoints}], {upstream}}}}}
routes:
  - {{match: /t., upstream: main, {route}}}
  - {{match: /plain., upstream: main}}
  - {{match: /fangate.v1., upstream: local}}
{ADMIN}{extra}
"""


def coverage(call):
    call.status()
    return [value for name, value in call.blocks[-1] if name.startswith("fangate-")]


def failing(code):
    fields = [(":status", "200"), ("content-type", "application/grpc"), ("grpc-status", str(code))]
    return lambda stream: stream.await_end().headers(fields, end=True)


def tally(client, count, *arguments):
    """How often each server answered, over that many calls in turn."""
    answers = [answer(client.call(*arguments)) for _ in range(count)]
    return Counter(name for one in answers for name in one.split())


def queued(gateway):
    return sum(device["queued"] for device in Admin(gateway).status()["devices"])


@pytest.fixture
def servers(rig):
    """Starts a server for each word, which answers with that word."""
    return lambda names: [rig.server(named(f"{name} ")) for name in names.split()]


@pytest.fixture
def dns(cleanup):
    server = NameServer()
    cleanup.callback(server.close)
    return server


# The configuration.

TWO_BY_TWO = replicas(a=["127.0.0.1:1", "127.0.0.1:2"], b=["127.0.0.1:3", "127.0.0.1:4"])


@pytest.mark.parametrize(
    "text, error",
    [
        (file_with(f"{TWO_BY_TWO}, 127.0.0.1:5"), 'lacks "shard"'),
        (file_with(f"127.0.0.1:5, {TWO_BY_TWO}", route=""), 'lacks "shard"'),
        (file_with(replicas(a=["x:1"], b=["x:1"]), route=""), 'of shard b is the same server as'),
        (file_with(replicas(a=["localhost:1"], b=["127.0.0.1:1"])), "is the same server as"),
        (file_with(replicas(a=["x:1", "x:1"])), "is the same server as"),
        (file_with("{shard: 'a b', address: 'x:1'}"), 'shard cannot be "a b"'),
        (file_with("{shard: '*', address: 'x:1'}"), 'shard cannot be "*"'),
        (file_with("{shard: %s, address: 'x:1'}" % ("s" * 101)), "at most 100"),
        (file_with("{shard: a}"), 'lacks "address"'),
        (file_with("x:1, x:2", f"{ALL}, hedge: 5ms"), 'group the replicas with "shard"'),
        (file_with(TWO_BY_TWO, "fanout: {policy: quorum, quorum: 3}"), "write at most 2"),
        (file_with(TWO_BY_TWO, extra="limits: {fanout_calls: 1}"), "fanout to the 2 "),
    ],
    ids=lambda value: value if len(value) < 50 else "",
)
def test_errors(check, text, error):
    (line,) = check(text)
    assert error in line


def test_a_shard_needs_no_expect_and_allows_a_hedge(check):
    endpoints = f"{TWO_BY_TWO}, {{shard: 0, discover: 'c.test:1'}}"
    text = file_with(endpoints, f"{ALL}, hedge: 5ms", extra="limits: {fanout_calls: 3}")
    assert check(text) == []


# Balancing.


@pytest.mark.parametrize("balance", ["least_request", "round_robin", "{hash: x-key}"])
def test_each_shard_is_called_once_and_its_replicas_take_turns(rig, servers, balance):
    b1, a1, b2, c1, a2, b3 = servers("b1 a1 b2 c1 a2 b3")
    endpoints = f"{replicas(b=[b1], a=[a1])}, {replicas(b=[b2, b3], c=[c1], a=[a2])}"
    text = file_with(endpoints, upstream=f"balance: {balance}", extra="limits: {fanout_calls: 3}")
    client = rig.client(rig.serve(text))
    call = client.call()
    assert [name[0] for name in answer(call).split()] == ["b", "a", "c"]
    assert coverage(call) == ["3/3"]
    assert tally(client, 12) == dict(b1=4, b2=4, b3=4, a1=6, a2=6, c1=12)
    assert tally(client, 12, "/plain.T/Call") == dict(b1=2, b2=2, b3=2, a1=2, a2=2, c1=2)


def test_a_hash_key_keeps_to_one_replica_of_each_shard(rig, servers):
    endpoints = replicas(a=servers("a1 a2"), b=servers("b1 b2"))
    client = rig.client(rig.serve(file_with(endpoints, upstream="balance: {hash: x-key}")))
    used = [tally(client, 2, "/t.T/Call", ("x-key", str(key))) for key in range(30)]
    assert all(list(one.values()) == [2, 2] for one in used)
    assert set().union(*used) == {"a1", "a2", "b1", "b2"}


def test_least_request_avoids_a_busy_replica(rig, servers):
    busy = rig.server()
    client = rig.client(rig.serve(file_with(replicas(a=[busy, *servers("a2")], b=servers("b1")))))
    held, served = client.call(), busy.next()
    assert tally(client, 4) == dict(a2=4, b1=4)
    served.reply(b"a1 ")
    assert answer(held) == "a1 b1 "


# Failures.


def test_a_dead_replica_fails_over_unseen(rig, servers, cleanup):
    a, b = [dead_address(cleanup), *servers("a2")], [dead_address(cleanup), *servers("b2")]
    client = rig.client(rig.serve(file_with(replicas(a=a, b=b))))
    for call in [client.call() for _ in range(4)]:
        assert (answer(call), coverage(call)) == ("a2 b2 ", ["2/2"])


def test_a_shard_with_no_live_replica_is_named(rig, servers, cleanup):
    endpoints = replicas(a=servers("a1 a2"), b=[dead_address(cleanup), dead_address(cleanup)])
    gateway = rig.serve(file_with(endpoints, PARTIAL))
    client = rig.client(gateway)
    call = client.call()
    assert (answer(call), coverage(call)) == ("a1 ", ["1/2", "b UNAVAILABLE"])
    gateway.reload(file_with(endpoints))
    code, why = client.call().status()
    assert code == UNAVAILABLE and "shard b: " in why and "other replicas are down too" in why


def test_a_quorum_counts_shards(rig, servers, cleanup):
    b, c = [dead_address(cleanup)], [dead_address(cleanup)]
    endpoints = replicas(a=servers("a1 a2 a3"), b=b, c=c)
    client = rig.client(rig.serve(file_with(endpoints, "fanout: quorum")))
    assert client.call().status()[0] == UNAVAILABLE


def test_a_retry_stays_in_its_shard(rig, servers):
    a = [rig.server(failing(UNAVAILABLE)) for _ in range(2)]
    b = [rig.server(failing(UNAVAILABLE)), *servers("b2")]
    route = f"{PARTIAL}, retry: {{attempts: 4, backoff: 1ms}}"
    call = rig.client(rig.serve(file_with(replicas(a=a, b=b), route))).call()
    assert (answer(call), coverage(call)) == ("b2 ", ["1/2", "a UNAVAILABLE"])
    assert [len(server.streams) for server in a + b] == [2, 2, 1, 1]


def test_a_hedge_goes_to_another_replica_and_counts_once(rig):
    stalled, spare, lone = rig.server(), rig.server(), rig.server()
    endpoints = replicas(a=[stalled, spare], b=[lone])
    call = rig.client(rig.serve(file_with(endpoints, f"{ALL}, hedge: 50ms"))).call()
    loser = stalled.next()
    spare.next().reply(b"a2 ")
    loser.await_reset()
    lone.next().reply(b"b1 ")
    assert (answer(call), coverage(call), len(lone.streams)) == ("a2 b1 ", ["2/2"], 1)


@pytest.mark.parametrize("fail", [failing(UNAVAILABLE), lambda stream: stream.peer.close()])
def test_a_hedge_starts_at_once_when_a_replica_fails(rig, servers, fail):
    a, b = [rig.server(fail), *servers("a2")], [rig.server(fail)]
    c = [rig.server(failing(INVALID_ARGUMENT)), *servers("c2")]
    call = rig.client(rig.serve(file_with(replicas(a=a, b=b, c=c), f"{PARTIAL}, hedge: 1h"))).call()
    assert (answer(call), coverage(call)) == ("a2 ", ["1/3", "b UNAVAILABLE", "c INVALID_ARGUMENT"])
    assert [len(server.streams) for server in a + b + c] == [1, 1, 1, 1, 0]


def test_a_hedge_starts_at_once_after_a_503(rig, cleanup):
    busy, spare = (cleanup.enter_context(closing(Http1Server())) for _ in range(2))
    text = file_with(replicas(a=[busy, spare]), f"{ALL}, hedge: 1h", "protocol: http1")
    client = rig.http1(rig.serve(text)).request("POST /t.json", body=b"{}")
    busy.next().send(response(b"busy", status="503 Busy"))
    spare.next().send(response(b'{"a":[2]}'))
    assert client.reply().body == b'{"a":[2]}'


def test_an_unhealthy_replica_is_skipped(rig, servers):
    def serving(name, status):
        def handler(stream):
            is_check = "Health" in stream.await_end().await_head()[":path"]
            stream.reply(bytes([8, status]) if is_check else name)

        return rig.server(handler)

    endpoints = replicas(a=[serving(b"a1 ", 2), serving(b"a2 ", 1)], b=[serving(b"b1 ", 1)])
    gateway = rig.serve(file_with(endpoints, upstream="health_check: {interval: 20ms}"))
    gateway.await_log("shard a: .* is down")
    client = rig.client(gateway)
    eventually(lambda: tally(client, 4) == dict(a2=4, b1=4))


def test_a_replica_is_ejected_only_by_comparison_with_its_own_shard(rig, servers):
    a = [rig.server(failing(UNAVAILABLE)) for _ in range(2)]
    b = [rig.server(failing(UNAVAILABLE)), *servers("b2")]
    gateway = rig.serve(file_with(replicas(a=a, b=b, c=servers("c1")), PARTIAL))
    client = rig.client(gateway)
    tally(client, 30)
    states = [one["state"] for one in Admin(gateway).status()["upstreams"][0]["endpoints"]]
    assert states == ["up", "up", "ejected", "up", "up"]
    assert tally(client, 4) == dict(b2=4, c1=4)


@pytest.mark.parametrize("slots", ["", "slots: 1"])
def test_a_retry_uses_an_ejected_replica_when_the_others_keep_failing(rig, slots):
    """As in a rolling restart, where each replica in turn answers UNAVAILABLE while it loads."""
    handlers = [failing(UNAVAILABLE), named("a2 ")]
    a = [rig.server(lambda stream, i=i: handlers[i](stream)) for i in range(2)]
    route = f"{ALL}, retry: {{attempts: 3, backoff: 1ms}}"
    gateway = rig.serve(file_with(replicas(a=a), route, slots))
    client = rig.client(gateway)
    assert tally(client, 30) == dict(a2=30)
    gateway.await_log("is ejected")
    handlers[:] = [named("a1 "), failing(UNAVAILABLE)]
    assert tally(client, 10) == dict(a1=10)


def test_wait_for_ready_waits_for_a_replica_of_that_shard(rig, servers, cleanup):
    late, b = dead_address(cleanup), servers("b1")
    route = f"{ALL}, wait_for_ready: true"
    client = rig.client(rig.serve(file_with(replicas(a=[dead_address(cleanup), late], b=b), route)))
    code, why = client.call("/t.T/Call", ("grpc-timeout", "200m")).status()
    assert code == DEADLINE_EXCEEDED and "shard a" in why
    call = client.call()
    rig.server(named("a2 "), ("127.0.0.1", int(late.split(":")[1])))
    assert answer(call) == "a2 b1 "


# Slots.


def test_a_call_waits_for_a_slot_of_its_own_shard(rig, servers):
    b, a = servers("b1 b2"), [rig.server(), rig.server()]
    gateway = rig.serve(file_with(replicas(b=b, a=a), upstream="slots: 1, queue_limit: 1"))
    client = rig.client(gateway)
    calls = [client.call() for _ in range(3)]
    first, second = a[0].next(), a[1].next()
    eventually(lambda: len(b[0].streams + b[1].streams) == 3 and queued(gateway) == 2)
    assert "shard a: the queue of device" in client.call().status()[1]
    second.reply(b"a2 ")
    a[1].next().reply(b"a2 ")
    first.reply(b"a1 ")
    assert [answer(call).split()[1] for call in calls] == ["a1", "a2", "a2"]


def test_shards_may_share_devices(rig):
    a1, a2, b1, b2 = everyone = [rig.server() for _ in range(4)]
    endpoints = ", ".join(
        f"{{shard: {shard}, address: {server.address}, device: {device}}}"
        for shard, server, device in zip("aabb", everyone, "xyyx")
    )
    gateway = rig.serve(file_with(endpoints, extra="devices: {x: {slots: 1}, y: {slots: 1}}"))
    client = rig.client(gateway)
    first, second = client.call(), client.call()
    on_x, on_y = a1.next(), b1.next()
    eventually(lambda: queued(gateway) == 4)
    on_y.reply(b"b1 ")
    a2.next().reply(b"a2 ")
    b1.next().reply(b"b1 ")
    on_x.reply(b"a1 ")
    assert (answer(first), answer(second), b2.streams) == ("a1 b1 ", "a2 b1 ", [])


# Reloads and DNS.


@pytest.fixture
def waiting(rig, servers):
    """A fan-out whose call to shard a waits for the slot of the only replica, `busy`."""

    class Waiting:
        busy, (b,) = rig.server(), servers("b1")
        gateway = rig.serve(file_with(replicas(a=[busy], b=[b]), PARTIAL, "slots: 1"))
        client = rig.client(gateway)
        earlier, served = client.call(), busy.next()
        call = client.call()

        def reload(self, **shards):
            assert "reloaded" in self.gateway.reload(
                file_with(replicas(**shards), PARTIAL, "slots: 1")
            )

    eventually(lambda: len(Waiting.b.streams) == 2 and queued(Waiting.gateway) == 1)
    return Waiting()


def test_a_waiting_call_follows_its_shard_through_a_reload(waiting, servers):
    waiting.reload(c=servers("c1"), b=[waiting.busy, waiting.b], a=servers("a2"))
    assert (answer(waiting.call), coverage(waiting.call)) == ("a2 b1 ", ["2/2"])
    waiting.served.reply(b"a1 ")
    assert answer(waiting.earlier) == "a1 b1 "


@pytest.mark.parametrize("names", [["xy"], ["ba"], ["bc"], ["ca"], ["xy", "ba"]], ids="-".join)
def test_a_waiting_call_survives_the_renaming_of_its_shard(waiting, names):
    for first, second in names:
        waiting.reload(**{first: [waiting.busy], second: [waiting.b]})
    assert len(waiting.b.streams) == 2
    waiting.served.reply(b"a1 ")
    waiting.busy.next().reply(b"a1 ")
    assert answer(waiting.call) == "a1 b1 "


def test_a_waiting_call_does_not_follow_a_server_into_another_shard(waiting):
    waiting.reload(b=[waiting.b, waiting.busy])
    assert (answer(waiting.call), coverage(waiting.call)) == ("b1 ", ["1/2", "a UNAVAILABLE"])
    waiting.served.reply(b"a1 ")
    assert answer(waiting.earlier) == "a1 b1 " and len(waiting.busy.streams) == 1


def test_a_waiting_call_avoids_a_server_that_came_from_another_shard(waiting, servers):
    waiting.reload(a=[waiting.busy, waiting.b], b=servers("b2"))
    waiting.served.reply(b"a1 ")
    eventually(lambda: len(waiting.busy.streams + waiting.b.streams) == 4)
    assert len(waiting.b.streams) == 2
    waiting.busy.next().reply(b"a1 ")
    assert answer(waiting.call) == "a1 b1 "


@pytest.fixture
def discovered(rig, dns):
    """Starts a gateway that discovers shards a and b. The server at 127.0.1.N answers N."""

    def start(route):
        port = rig.server(named("1 "), ("127.0.1.1", 0)).port
        for number in [2, 3]:
            rig.server(named(f"{number} "), (f"127.0.1.{number}", port))
        endpoints = ", ".join(f"{{shard: {s}, discover: '{s}.test:{port}'}}" for s in "ab")
        return rig.serve(file_with(endpoints, route, extra=dns.setting))

    return start


def test_the_addresses_of_a_name_are_replicas(rig, dns, discovered):
    dns.names["a.test"] = ["127.0.1.1", "127.0.1.2"]
    gateway = discovered(PARTIAL)
    client = rig.client(gateway)
    assert tally(client, 4) == {"1": 2, "2": 2}
    assert coverage(client.call()) == ["1/2", "b UNAVAILABLE"]
    gateway.reload(gateway.path.read_text().replace(PARTIAL, f"{ALL}, wait_for_ready: true"))
    call = client.call()
    client.sync()
    dns.names["b.test"] = ["127.0.1.3"]
    assert answer(call).split()[1:] == ["3"]


def test_an_address_that_dns_gives_to_two_shards_serves_neither(rig, dns, discovered):
    dns.names.update({"a.test": ["127.0.1.1", "127.0.1.2"], "b.test": ["127.0.1.2", "127.0.1.3"]})
    gateway = discovered(ALL)
    gateway.await_log(r"shard a: 127.0.1.2:\d+ is down: shard b has the same address")
    client = rig.client(gateway)
    assert tally(client, 4) == {"1": 4, "3": 4}
    dns.names["a.test"] = ["127.0.1.1"]
    eventually(lambda: tally(client, 2) == {"1": 2, "2": 1, "3": 1})


def test_a_literal_address_keeps_its_shard_against_dns(rig, dns):
    server = rig.server(named("b1 "), ("127.0.1.1", 0))
    dns.names["a.test"] = [server.host]
    endpoints = f"{{shard: a, address: 'a.test:{server.port}'}}, {replicas(b=[server])}"
    call = rig.client(rig.serve(file_with(endpoints, PARTIAL, extra=dns.setting))).call()
    assert (answer(call), coverage(call)) == ("b1 ", ["1/2", "a UNAVAILABLE"])


# Gather.


def test_a_gather_targets_shards_and_endpoints(rig, servers, cleanup):
    a1, a2, b2 = servers("a1 a2 b2")
    dead = [dead_address(cleanup) for _ in range(3)]
    endpoints = replicas(a=[a1, a2], b=[dead[0], b2], c=dead[1:])
    gateway = rig.serve(file_with(endpoints, PARTIAL, extra="limits: {fanout_calls: 4}"))
    request, response = (BUILTIN[f"fangate.v1.Gather{kind}"] for kind in ("Request", "Response"))
    method = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", request.SerializeToString, response.FromString
    )

    def gather(*targets):
        calls = [dict(method="/t.T/Call", target=target, payload=b"") for target in targets]
        results = method(request(calls=calls, policy="TRY"), PATIENCE).results
        return [(result.target, result.code, result.payload) for result in results]

    everyone = [(a1.address, 0, b"a1 "), (b2.address, 0, b"b2 "), ("c", UNAVAILABLE, b"")]
    assert gather("*") == everyone
    assert gather("b", a2.address, "d") == [
        (b2.address, 0, b"b2 "),
        (a2.address, 0, b"a2 "),
        ("d", INVALID_ARGUMENT, b""),
    ]
    assert gather("", "b")[0][1:] == (0, b"a2 b2 ")
    with pytest.raises(grpc.RpcError, match="at most 4 calls"):
        gather("*", "a", "b")
