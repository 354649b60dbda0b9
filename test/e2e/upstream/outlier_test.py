"""Only an endpoint's own failures eject it, and failing does not attract calls."""

import itertools

import grpc
import pytest

from gateway import PATIENCE, eventually
from grpc_backend import failure
from http2_peer import GRPC_HEAD, message
from proxy_support import INTERNAL, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNAVAILABLE, named

pytest_plugins = ["rig"]
FOR_LONG = "eject: {time: 1h}"


def failing(code):
    return lambda stream: stream.await_end().headers([*GRPC_HEAD, ("grpc-status", code)], end=True)


def choking(stream):
    """A sound handler, but for a request that says "poison"."""
    (failing(INTERNAL) if b"poison" in stream.await_end().body else named("ok"))(stream)


def send(client, payload, *head):
    return client.open(*head).data(message(payload), end=True).status()[0]


def assert_none_ejected(gateway):
    gateway.reload()  # Its line comes after any that the calls caused.
    assert "ejected" not in gateway.log


def test_calls_that_make_a_real_handler_raise_eject_nobody(rig, backend):
    def handler(requests, context):
        yield str(1 // int(next(requests))).encode()

    gateway = rig.proxy(*(backend(handler) for _ in range(3)), upstream=FOR_LONG)
    call = gateway.channel().unary_unary("/t.T/Divide")
    for poison in 14, 40:
        assert {call(b"1", timeout=PATIENCE) for _ in range(6)} == {b"1"}
        codes = {failure(call, b"0", timeout=PATIENCE).code() for _ in range(poison)}
        assert codes == {grpc.StatusCode.UNKNOWN}
    assert_none_ejected(gateway)


@pytest.mark.parametrize("balance", ["least_request", "round_robin", "{hash: user}"])
@pytest.mark.parametrize("count, burst", [(2, 1), (3, 2), (3, 17)])
def test_poison_ejects_nobody_while_other_clients_succeed(rig, balance, count, burst):
    servers = [rig.server(choking) for _ in range(count)]
    gateway = rig.proxy(*servers, upstream=f"{FOR_LONG}, balance: {balance}")
    careless, honest = rig.client(gateway), rig.client(gateway)
    for index in range(51):
        assert send(careless, b"poison", "/t.T/Call", ("user", "careless")) == INTERNAL
        if index % burst == 0:
            assert send(honest, b"fine", "/t.T/Call", ("user", str(index))) == 0
    assert_none_ejected(gateway)


@pytest.mark.parametrize("clients", [1, 2, 12])
def test_broken_endpoints_are_ejected_in_spite_of_poison_and_healthy_ones_are_not(rig, clients):
    broken = [rig.server(failing(UNAVAILABLE)) for _ in range(2)]
    gateway = rig.proxy(*broken, rig.server(choking), rig.server(choking), upstream=FOR_LONG)
    careless = rig.client(gateway)
    honest = itertools.cycle([rig.client(gateway) for _ in range(clients)])
    for _ in range(40):
        send(careless, b"poison")
        for _ in range(4):
            send(next(honest), b"fine")
    assert sorted(gateway.await_log(r"(\S+) is ejected", 2)) == sorted(b.address for b in broken)


def test_a_broken_endpoint_is_ejected_though_two_clients_take_turns(rig):
    broken = rig.server(failing(UNAVAILABLE))
    gateway = rig.proxy(broken, rig.server(choking), upstream=f"{FOR_LONG}, balance: round_robin")
    for client in [rig.client(gateway), rig.client(gateway)] * 10:
        send(client, b"fine")
    gateway.await_log(f"{broken.address} is ejected")


def test_a_lost_connection_is_one_failure(rig):
    server = rig.server()
    upstream = f"{FOR_LONG}, balance: round_robin"
    gateway = rig.proxy(server, rig.server(choking), upstream=upstream)
    client = rig.client(gateway)
    calls = [client.call() for _ in range(20)]
    [server.next() for _ in range(10)][0].peer.close()
    assert sorted(call.status()[0] for call in calls) == [0] * 10 + [UNAVAILABLE] * 10
    server.handler = failing(UNAVAILABLE)
    eventually(lambda: send(client, b"fine") == UNAVAILABLE and len(server.streams) == 12)
    assert_none_ejected(gateway)


# Balancing.


@pytest.mark.parametrize("code", [RESOURCE_EXHAUSTED, INVALID_ARGUMENT])
def test_an_endpoint_that_fails_fast_attracts_no_calls_and_recovers(rig, code):
    quick, *slow = servers = [rig.server(failing(code)), rig.server(), rig.server()]
    client = rig.client(rig.proxy(*servers))

    def place():
        before = [len(server.streams) for server in slow]
        call = client.call()
        client.sync()
        eventually(lambda: "END" in call.events or before != [len(one.streams) for one in slow])

    for _ in range(36):
        place()
    assert 0 < len(quick.streams) <= 9
    quick.handler, failed = named("recovered"), len(quick.streams)
    for _ in range(36):
        place()
    assert len(quick.streams) - failed > 18


@pytest.mark.parametrize("endpoints", [2, 3])
def test_bad_calls_that_recur_in_step_with_the_rotation_eject_nobody(rig, endpoints):
    servers = [rig.server(choking) for _ in range(endpoints)]
    for bad_calls in range(1, endpoints):
        gateway = rig.proxy(*servers)
        client = rig.client(gateway)
        for number in range(30 * endpoints):
            request = b"poison" if number % endpoints < bad_calls else b"sound"
            client.open().data(message(request), end=True).status()
        assert "reloaded" in gateway.reload() and "is ejected" not in gateway.log


def test_a_worker_that_fails_fast_does_not_empty_the_queue(rig):
    quick, busy = rig.server(failing(8)), rig.server()
    client = rig.client(rig.proxy(quick, busy, upstream="slots: 1"))
    while len(quick.streams) < 3:
        call = client.call()
        eventually(lambda: "END" in call.events or busy.streams and busy.streams.pop().reply())
    before = len(quick.streams)
    for _ in range(20):
        client.call()
        for peer in [client, *quick.peers] * 3:
            peer.sync()
    assert len(quick.streams) - before <= 11


def test_long_calls_on_different_reactors_spread(rig):
    servers = [rig.server() for _ in range(16)]
    gateway = rig.proxy(*servers, extra="workers: 8")
    clients = [rig.client(gateway) for _ in range(8)]
    for count in 8, 16:
        for index, client in enumerate(clients, count - 7):
            client.call()
            eventually(lambda: sum(len(server.streams) for server in servers) == index)
        assert max(len(server.streams) for server in servers) == 1
