"""One server counts once in a fan-out or a Gather, however it is spelt."""

import grpc
import pytest

from name_server import NameServer
from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from proxy_support import UNAVAILABLE, answer, named
from typed_backend import BUILTIN

pytest_plugins = ["config_support", "rig"]
ALL = "fanout: all, merge: concat"


def file_with(endpoints, route=ALL, extra=""):
    return (
        f"listeners: [127.0.0.1:0]\nupstreams: {{main: {{endpoints: [{endpoints}]}}}}\n"
        f"routes: [{{match: /, upstream: main, {route}}}{extra}]\n"
    )


@pytest.fixture
def dns(cleanup):
    server = NameServer()
    cleanup.callback(server.close)
    return server


@pytest.mark.parametrize(
    "endpoints",
    [
        "127.0.0.1:9, 127.0.0.2:9, 127.0.0.1:009",
        "127.0.0.1:9, localhost:9",
        'LOCALHOST.:9, "[0:0::1]:9"',
        '"[::ffff:127.0.0.1]:9", 127.0.0.1:9',
        "0.0.0.0:9, 127.0.0.1:9",
        "a.test:9, A.test.:9",
        "a.test:9, {discover: a.test:9, expect: 2}",
        "{discover: a.test:9, expect: 1}, {discover: a.test:9, expect: 1, family: ipv6}",
        "unix:run/a, unix:./run//a",
        "unix:FOLDER/a, unix:a",
        "unix:folder-link/a, unix:a",
        "unix:socket-link, unix:a",
    ],
)
def test_a_file_that_repeats_a_server_in_a_fan_out_is_a_mistake(check, tmp_path, endpoints):
    (tmp_path / "folder-link").symlink_to(tmp_path)
    (tmp_path / "socket-link").symlink_to("a")
    endpoints = endpoints.replace("FOLDER", str(tmp_path))
    (mistake,) = check(file_with(endpoints))
    assert "g.conf:2:" in mistake and "is the same server as" in mistake
    assert check(file_with(endpoints, route="")) == []


def test_different_servers_are_no_mistake(check):
    endpoints = '127.0.0.1:9, 127.0.0.1:10, 127.0.0.2:9, "[::1]:9", a:9, b:9, unix:a, unix:b/a'
    assert check(file_with(endpoints)) == []


def test_a_fan_out_over_discover_must_say_what_it_expects(check):
    (mistake,) = check(file_with("{discover: a.test:9}"))
    assert "`expect: N`, or `expect: any`" in mistake
    assert check(file_with("{discover: a.test:9, expect: any}")) == []
    (mistake,) = check(file_with("{address: a.test:9, expect: any}"))
    assert "no effect without discover" in mistake


@pytest.mark.parametrize(
    "endpoints",
    [
        "one.test:PORT, same.test:PORT, two.test:PORT",
        "127.0.1.1:PORT, one.test:PORT, 127.0.1.2:PORT",
        "127.0.1.1:PORT, {discover: both.test:PORT, expect: 2}",
        "{discover: one.test:PORT, expect: 1}, {discover: both.test:PORT, expect: 2}",
        "both.test:PORT, 127.0.1.1:PORT, {discover: two.test:PORT, expect: any}",
    ],
)
def test_a_server_that_dns_repeats_counts_once(rig, dns, endpoints):
    one = rig.server(named("1;"), ("127.0.1.1", 0))
    two = rig.server(named("2;"), ("127.0.1.2", one.port))
    dns.names.update({"one.test": [one.host], "same.test": [one.host], "two.test": [two.host]})
    dns.names["both.test"] = [one.host, two.host]
    gateway = rig.serve(file_with(endpoints.replace("PORT", str(one.port))) + dns.setting)
    gateway.await_log("is the same server as .*, and counts once")
    client = rig.client(gateway)
    eventually(lambda: client.call().status()[0] == 0)
    call = client.call()
    assert (answer(call), dict(call.blocks[-1])["fangate-succeeded"]) == ("1;2;", "2/2")


def test_a_name_that_resolves_late_makes_no_quorum_of_one_server(rig, dns, cleanup):
    server = rig.server(named("1;"))
    endpoints = f"{server.address}, late.test:{server.port}, {dead_address(cleanup)}"
    route = "fanout: quorum, wait_for_ready: true, timeout: 60s"
    gateway = rig.serve(file_with(endpoints, route) + dns.setting)
    client = rig.client(gateway)
    call = client.call()
    eventually(lambda: server.streams)
    dns.names["late.test"] = [server.host]
    gateway.await_log("counts once")
    gateway.reload(file_with(server.address) + dns.setting)
    assert call.status()[0] == UNAVAILABLE and len(server.streams) == 1


def test_names_that_share_only_some_addresses_are_not_guessed_at(rig, dns):
    server = rig.server(named("1;"), ("127.0.1.1", 0))
    dns.names.update({"a.test": [server.host], "b.test": [server.host, "127.0.1.2"]})
    gateway = rig.serve(file_with(f"a.test:{server.port}, b.test:{server.port}") + dns.setting)
    code, why = rig.client(gateway).call().status()
    assert code == UNAVAILABLE and "shares an address with a.test" in why


def test_a_gathers_star_calls_a_repeated_server_once(rig, backend):
    server = backend()
    mapped = server.address.replace("127.0.0.1", "[::ffff:127.0.0.1]")
    gateway = rig.serve(file_with(f'{server.address}, "{mapped}", {server.address}', "", GATHER))
    results = broadcast(gateway).result().results
    assert [result.code for result in results] == [grpc.StatusCode.OK.value[0]]


GATHER = ", {match: /fangate.v1., upstream: local}"


def broadcast(gateway, **fields):
    """The results of a Gather to every endpoint."""
    request, response = (BUILTIN[f"fangate.v1.Gather{kind}"] for kind in ("Request", "Response"))
    gather = gateway.channel().unary_unary(
        "/fangate.v1.Fanout/Gather", request.SerializeToString, response.FromString
    )
    calls = [dict(method="/t.T/Echo", target="*", payload=b"")]
    return gather.future(request(calls=calls, **fields), PATIENCE)


def test_a_shard_whose_address_passes_to_another_counts_as_failed(rig, dns):
    first = rig.server(named("1;"), ("127.0.1.1", 0))
    second = rig.server(named("2;"), ("127.0.1.2", first.port))
    dns.names.update({"a.test": [first.host], "b.test": [second.host]})
    gateway = rig.serve(file_with(f"a.test:{first.port}, b.test:{first.port}") + dns.setting)
    client = rig.client(gateway)
    assert answer(client.call()) == "1;2;"
    dns.names["a.test"] = [second.host]
    eventually(lambda: "shares an address" in client.call().status()[1])
    gateway.reload()
    assert client.call().status()[0] == UNAVAILABLE
    dns.names["a.test"] = [first.host]
    eventually(lambda: client.call().status()[0] == 0)


def test_routing_gather_takes_no_endpoint_from_plain_calls(rig, dns):
    server = rig.server(named("served"), ("127.0.1.1", 0))
    dns.names.update({"dead.test": ["127.0.1.9"], "pool.test": [server.host, "127.0.1.9"]})
    endpoints = f"dead.test:{server.port}, pool.test:{server.port}"
    gateway = rig.serve(file_with(endpoints, "", GATHER) + dns.setting)
    assert answer(rig.client(gateway).call()) == "served"
    assert "could call one server twice" in broadcast(gateway).details()


def test_a_server_that_is_listed_for_each_of_its_devices_keeps_them_all(rig):
    server = rig.server()
    endpoints = ", ".join(f"{{address: {server.address}, device: gpu{i}}}" for i in range(2))
    gateway = rig.serve(file_with(endpoints, "", GATHER) + "devices: {gpu0: {}, gpu1: {}}")
    client = rig.client(gateway)
    calls = [client.call() for _ in range(2)]
    for served in [server.next() for _ in calls]:
        served.reply(b"side by side")
    assert {answer(call) for call in calls} == {"side by side"}


def test_a_star_under_all_needs_expect(rig, dns):
    server = rig.server(named("served"))
    dns.names["s.test"] = [server.host]
    text = file_with(f"{{discover: 's.test:{server.port}'}}", "", GATHER) + dns.setting
    gateway = rig.serve(text)
    assert "expect: any" in broadcast(gateway).details()
    assert broadcast(gateway, policy="TRY").result().succeeded == 1
    gateway.reload(text.replace("{discover", "{expect: any, discover"))
    assert broadcast(gateway).result().succeeded == 1
