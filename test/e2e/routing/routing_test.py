"""Which route a call takes, and which calls take none."""

import json

import pytest

from grpc_backend import dead_address
from proxy_support import (
    INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNIMPLEMENTED, answer, assert_serves, named,
)

pytest_plugins = ["rig"]


@pytest.fixture
def routed(rig):
    """Takes routes by name, and returns a function that says which of them a call takes."""

    def start(**routes):
        gateway = rig.serve(
            "upstreams:\n"
            + "".join(f"  {n}: {{endpoints: [{rig.server(named(n)).address}]}}\n" for n in routes)
            + "routes:\n"
            + "".join(f"  - {{{route}, upstream: {name}}}\n" for name, route in routes.items())
        )
        client = rig.client(gateway)

        def route_of(*arguments, **options):
            call = client.call(*arguments, **options)
            return None if call.status()[0] == UNIMPLEMENTED else answer(call)

        return route_of

    return start


def test_the_longest_match_wins_whatever_the_order(routed):
    route_of = routed(package="match: /a.", method="match: /a.S/Get", service="match: /a.S/")
    assert route_of("/a.S/Get") == "method"
    assert route_of("/a.S/Get?x=1") == "method"
    assert route_of("/a.S/GetAll") == "service"
    assert route_of("/a.Sx/Get") == "package"
    assert route_of("/ab.S/Get") is None
    assert route_of("/A.S/Get") is None


def test_a_host_matches_in_any_case_and_on_any_port_unless_one_is_given(routed):
    route_of = routed(port='match: /, host: "b.test:81"', name="match: /, host: a.test")
    hosts = ["a.test", "A.Test:8080", "b.test:81", "b.test:82", "b.test", "a.test.evil", "xa.test"]
    assert [route_of(authority=host) for host in hosts] == ["name", "name", "port"] + [None] * 4


def test_every_header_of_a_route_must_match_exactly(routed):
    route_of = routed(both="match: /, headers: {X-Tier: gold, x-zone: eu}")
    assert route_of("/x", ("x-zone", "eu"), ("x-tier", "tin"), ("x-tier", "gold")) == "both"
    assert route_of("/x", ("x-zone", "eu"), ("x-tier", "Gold")) is None
    assert route_of("/x", ("x-tier", "gold")) is None


def test_length_comes_before_conditions_and_conditions_before_order(routed):
    route_of = routed(
        plain="match: /a.",
        header="match: /a., headers: {x-tier: gold}",
        host="match: /a., host: a.test",
        both="match: /a., host: a.test, headers: {x-zone: eu}",
        longer="match: /a.Long/",
        unmet="match: /a.S/, host: other.test",
    )
    gold, eu = ("x-tier", "gold"), ("x-zone", "eu")
    assert route_of("/a.S/M") == "plain"
    assert route_of("/a.S/M", authority="a.test") == "host"
    assert route_of("/a.S/M", gold, authority="a.test") == "header"
    assert route_of("/a.S/M", gold, eu, authority="a.test") == "both"
    assert route_of("/a.Long/M", gold, eu, authority="a.test") == "longer"


def test_a_grpc_upstream_gets_no_dot_segment_or_disguised_slash(rig):
    client, server = rig.pair()
    for path in "/a/../b /a/./b /a/.. /a/%2e%2E/b /a/.%2e?q /a/..;x/b /a%2Fb /a%5cb /a\\b".split():
        assert client.call(path).status()[0] == INVALID_ARGUMENT, path
    assert_serves(client, server)


def test_a_fragment_cannot_hide_a_dot_segment(rig):
    gateway = rig.proxy(rig.server(named("reached")), upstream="protocol: http2")
    assert rig.client(gateway).call("/a/..#b").status()[0] == INVALID_ARGUMENT
    assert rig.http1(gateway).request("GET /a/..#b").reply().status == 400


def test_dots_that_are_no_segment_pass(rig):
    client, server = rig.pair()
    for path in "/a/.../b", "/.well-known/x", "/a..b/c.", "/a?next=/../%2f":
        client.call(path)
        assert server.next().await_head()[":path"] == path


def test_hops_are_counted_up_to_eight(rig):
    client, server = rig.pair()
    assert client.call("/x", ("fangate-hops", "8")).status()[0] == RESOURCE_EXHAUSTED
    assert client.call("/x", ("fangate-hops", "-1")).status()[0] == INVALID_ARGUMENT
    client.call("/x", ("fangate-hops", "7"))
    assert server.next().await_head()["fangate-hops"] == "8"


def test_a_gateway_that_routes_to_itself_ends_the_loop(rig, tmp_path):
    address = f"unix:{tmp_path}/s"
    gateway = rig.proxy(address, extra=f'listeners: ["{address}"]')
    why = "the call has passed through 8 gateways (fangate-hops): their routes probably form a loop"
    assert rig.client(gateway).call().status() == (RESOURCE_EXHAUSTED, why)


def test_other_callers_get_errors_as_an_http_status_and_json(rig, cleanup):
    address = dead_address(cleanup)
    client = rig.http1(rig.proxy(address, upstream="protocol: http2"))
    reply = client.request("GET /x").reply()
    assert (reply.status, reply.headers["content-type"]) == (503, "application/json")
    why = f"upstream main: {address} is down: Connection refused"
    assert json.loads(reply.body) == {"code": 14, "message": why}
    assert client.request("GET /a/../b").reply().status == 400
