"""Deadlines are enforced here, and what remains of them is passed on."""

import grpc
import pytest
from h2.errors import ErrorCodes

from gateway import PATIENCE
from grpc_backend import Latched, dead_address, failure
from http2_peer import GRPC_HEAD
from proxy_support import DEADLINE_EXCEEDED, INVALID_ARGUMENT, assert_serves

pytest_plugins = ["rig"]

SECOND = 10**9
UNITS = {"n": 1, "u": 10**3, "m": 10**6, "S": SECOND, "M": 60 * SECOND, "H": 3600 * SECOND}
CENTURY = 36525 * 24 * UNITS["H"]


def nanoseconds(timeout):
    return int(timeout[:-1]) * UNITS[timeout[-1]]


def forwarded(client, server, *fields):
    client.call("/t.T/Call", *fields)
    timeout = server.next().await_head()["grpc-timeout"]
    assert len(timeout) <= 9
    return nanoseconds(timeout)


def test_every_unit_is_read_and_never_lengthened(rig):
    client, server = rig.pair()
    for timeout in "99000000000n", "99999999u", "99999999m", "99999999S", "99999999M", "99999999H":
        asked = min(nanoseconds(timeout), CENTURY)
        passed_on = forwarded(client, server, ("grpc-timeout", timeout))
        assert asked - asked // 10**6 - PATIENCE * SECOND < passed_on <= asked


def test_the_shorter_of_the_callers_and_the_routes_timeouts_is_passed_on(rig):
    client, server = rig.pair(route="timeout: 600s")
    for asked, seconds in (None, 600), ("1H", 600), ("100S", 100):
        fields = [("grpc-timeout", asked)] if asked else []
        assert seconds - PATIENCE < forwarded(client, server, *fields) / SECOND <= seconds


def test_a_call_without_a_deadline_is_given_none(rig):
    client, server = rig.pair()
    client.call()
    assert "grpc-timeout" not in server.next().await_head()


@pytest.mark.parametrize("head", [None, GRPC_HEAD], ids=["before the head", "in mid-stream"])
def test_the_deadline_ends_the_call_and_cancels_it_upstream(rig, head):
    client, server = rig.pair()
    assert_serves(client, server)
    call, served = client.call("/t.T/Call", ("grpc-timeout", "500m")), server.next()
    if head:
        served.headers(head)
    why = f"the deadline passed while waiting for upstream main: {server.address}"
    assert call.status() == (DEADLINE_EXCEEDED, why)
    assert served.await_reset() == ErrorCodes.CANCEL


def test_a_spent_or_garbled_timeout_never_reaches_the_backend(rig):
    client, server = rig.pair()
    assert_serves(client, server)
    for timeout in "0S", "1n":
        assert client.call("/t.T/Call", ("grpc-timeout", timeout)).status()[0] == DEADLINE_EXCEEDED
    for timeout in "", "S", "10", "-1S", "1.5S", "1s", "9" * 30 + "H":
        assert client.call("/t.T/Call", ("grpc-timeout", timeout)).status()[0] == INVALID_ARGUMENT
    assert_serves(client, server)


def test_a_routes_timeout_ends_a_real_call(rig, backend):
    gateway = rig.proxy(backend(Latched()), route="timeout: 100ms")
    error = failure(gateway.channel().unary_unary("/t.T/Wait"), b"")
    assert error.code() == grpc.StatusCode.DEADLINE_EXCEEDED


def test_the_deadline_ends_a_wait_for_an_endpoint(rig, cleanup):
    gateway = rig.proxy(dead_address(cleanup), route="wait_for_ready: true")
    client = rig.client(gateway)
    client.call()
    gateway.await_log("is down")
    why = "the deadline passed while waiting for upstream main to come up"
    assert client.call("/t.T/Call", ("grpc-timeout", "20m")).status() == (DEADLINE_EXCEEDED, why)
    client.close()
