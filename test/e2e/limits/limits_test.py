"""The limits on calls and connections."""

import re
import resource
import struct
from contextlib import suppress

import pytest
from h2.errors import ErrorCodes

from admin_support import ADMIN, Admin
from gateway import BINARY, ROOT, eventually
from http1_server import Http1Server, response
from http2_peer import GRPC_HEAD, OK, STAMP, grpc_request, http_request, message
from limits_support import GIB, KIB, LOCAL, MIB, assert_bound, capped
from proxy_support import INTERNAL, RESOURCE_EXHAUSTED, UNAVAILABLE
from proxy_support import answer, assert_serves, named, run
from typed_backend import BUILTIN, post

pytest_plugins = ["rig"]

GATHER, HEALTH = "/fangate.v1.Fanout/Gather", "/grpc.health.v1.Health/Check"
GatherRequest = BUILTIN["fangate.v1.GatherRequest"]


def test_the_page_has_every_limits_key_with_its_default():
    usage = run(BINARY, "--help", text=True)
    keys = re.findall(r"^  (limits\.\w+)  \(default: (.*)\)", usage, re.MULTILINE)
    page = (ROOT / "docs/reference/limits.md").read_text()
    assert keys and re.findall(r"`(limits\.\w+)` \| `(\S+)`", page) == keys


# Requests.


def refusal(call):
    code, why = call.status()
    return code and f"{code} {why}"


@pytest.fixture
def local(rig):
    return lambda extra="": capped(rig.serve(LOCAL + extra))


def size_of(fields):
    return sum(len(name + value) + 32 for name, value in fields)


def padded(fields, size):
    count, rest = divmod(size - size_of(fields), 2000)
    return fields + [("x", "p" * 1967)] * (count - 1) + [("y", "p" * (1967 + rest))]


def test_header_size_in_http2(rig, local):
    gateway = local()

    def send(size):
        call = rig.client(gateway).request(padded(grpc_request(HEALTH), size))
        return call.data(message(b""), end=True)

    for size in MIB + 64 * KIB + 1, 8 * MIB:
        assert send(size).await_reset() == ErrorCodes.INTERNAL_ERROR
    cause = r"^8 .*limits.header_size"
    assert_bound(lambda size: refusal(send(size)), 64 * KIB, MIB + 64 * KIB, cause)


def test_header_size_in_http1(rig, local):
    gateway = local()
    room = 64 * KIB - len(HEALTH) - size_of([("Host", "test"), ("x", "")])

    def attempt(size):
        client = rig.http1(gateway)
        with suppress(ConnectionError):
            client.request(f"POST {HEALTH}", "x: " + "p" * size)
        return client.reply().status

    assert [attempt(size) for size in [room + 1, 32 * MIB, room]] == [431, 431, 200]


def test_header_size_of_a_backends_trailers(rig):
    server = rig.server()
    client = rig.client(capped(rig.proxy(server)))

    def attempt(size):
        call = client.call()
        server.next().headers(GRPC_HEAD).headers(padded(OK, size), end=True)
        return refusal(call)

    assert_bound(attempt, 64 * KIB, MIB, r"^8 .*limits.header_size")


def test_message_size_of_grpc(rig):
    route, limits = "fanout: all, merge: concat", "limits: {message_size: 1MiB}"
    client = rig.client(capped(rig.proxy(rig.server(named("")), route=route, extra=limits)))

    def attempt(size):
        call = client.open().data(struct.pack(">BI", 0, size))
        return refusal(call.data(bytes(min(size, 2 * MIB)), end=True))

    assert_bound(attempt, MIB, 4 * GIB - 1, r"^8 .*\(limits.message_size\)")


def test_message_size_of_json(rig, local):
    gateway = local("limits: {message_size: 1MiB}")

    def attempt(size):
        client = rig.http1(gateway).request(f"POST {HEALTH}", f"Content-Length: {size}")
        with suppress(ConnectionError):
            client.send(b"{" + b" " * (min(size, 2 * MIB) - 2) + b"}")
        reply = client.reply()
        return reply.status != 200 and reply.body.decode()

    assert_bound(attempt, MIB, 1024 * GIB, r"\(limits.message_size\)")


def test_json_nesting(local):
    """A Gather and its call are two messages, and a list is two more."""
    gateway = local()

    def attempt(depth):
        value = "[" * depth + "]" * depth
        response = post(gateway, GATHER, '{"defaults": {"json": %s}}' % value)
        return response.status != 200 and response.text

    assert_bound(attempt, 49, 4_000_000, "nested")


def test_fanout_calls(rig, local):
    client = rig.client(local())
    defaults = GatherRequest(defaults={"method": HEALTH, "payload": b""}).SerializeToString()

    def attempt(count):
        return refusal(client.open(GATHER).data(message(defaults + b"\n\0" * count), end=True))

    assert_bound(attempt, 4096, 4_000_000, r"^8 .*\(limits.fanout_calls\)")


@pytest.mark.parametrize(
    "call, limit",
    [
        (lambda size: {"method": "/a/".ljust(size, "b")}, 1024),
        (lambda size: {"method": HEALTH, "metadata": {"k" * size: "v"}}, 256),
    ],
    ids=["method", "key"],
)
def test_names_in_a_gather(local, call, limit):
    gateway = local()

    def attempt(size):
        (result,) = post(gateway, GATHER, {"policy": "TRY", "calls": [call(size)]}).json["results"]
        return result.get("code") == 3 and result["message"]

    assert_bound(attempt, limit, 4 * MIB, f"is over {limit} bytes")


def test_the_metadata_of_a_gather(rig, local):
    """The bound is 8 KiB for each call that it might make, and one `header_size` more."""
    client = rig.client(local("limits: {fanout_calls: 100}"))
    shared = size_of(grpc_request(GATHER) + STAMP + [("k", "")])

    def attempt(size):
        each, rest = divmod(size - 100 * shared, 100)
        calls = [{"metadata": {"k": "v" * (each + (n < rest))}} for n in range(100)]
        request = GatherRequest(defaults={"method": HEALTH, "payload": b""}, calls=calls)
        return refusal(client.open(GATHER).data(message(request.SerializeToString()), end=True))

    assert_bound(attempt, (100 * 8 + 64) * KIB, 5 * MIB, "^8 .*metadata adds up")


def test_the_failures_that_a_fan_out_lists(rig):
    """Its one endpoint is a gateway, whose failures it passes on."""
    server = rig.server()
    client = rig.client(capped(rig.proxy(server, route="fanout: partial, merge: concat")))

    def listed(sizes):
        failures = [("fangate-failed", " ABORTED".rjust(size - 46, "e")) for size in sizes]
        counts = ("fangate-succeeded", f"1/{len(sizes) + 1}")
        call, served = client.call(), server.next()
        served.headers(GRPC_HEAD).data(message(b"")).headers([*OK, counts, *failures], end=True)
        assert call.status() == (0, "") and counts in call.blocks[-1]
        return size_of(field for field in call.blocks[-1] if field[0] == "fangate-failed")

    assert listed([64] * 47 + [65]) == 3 * KIB - 64
    assert listed([64] * 1000) == listed([64] * 48) == 3 * KIB


def test_what_a_fan_outs_summary_quotes(rig):
    servers = rig.server(), rig.server()
    route = "fanout: partial, merge: concat"
    client = rig.client(capped(rig.proxy(*servers, route=route)))

    def summary(size):
        call, ending = client.call(), [("grpc-status", "10"), ("grpc-message", "m" * size)]
        for server in servers:
            server.next().headers(GRPC_HEAD + ending, end=True)
        return call.status()[1]

    whole = "2 of 2 calls failed: 2 x ABORTED (" + "m" * 1000
    assert summary(1001) == summary(60_000) == f"{whole}...)"
    assert summary(1000) == f"{whole})"


def test_hops(rig, local):
    client = rig.client(local())

    def attempt(hops):
        call = client.open(HEALTH, ("fangate-hops", str(hops)))
        return refusal(call.data(message(b""), end=True))

    assert_bound(attempt, 7, 10**30, "fangate-hops")


# What is held.


def test_queue_limit(rig):
    server = rig.server()
    client = rig.client(capped(rig.proxy(server, upstream="slots: 1")))
    client.call()
    running = server.next()
    calls = [client.call() for _ in range(5000)]
    assert {call.status()[0] for call in calls[1024:]} == {RESOURCE_EXHAUSTED}
    assert not any(call.events for call in calls[:1024])
    running.reply()
    server.next().reply(b"next")
    assert answer(calls[0]) == "next"


def test_buffered_bytes(rig):
    """The calls send more than the cap, to a backend that does not read."""
    server = rig.server(credits=False, INITIAL_WINDOW_SIZE=0)
    client = rig.client(capped(rig.proxy(server, extra="limits: {buffered_bytes: 8MiB}"), 48 * MIB))
    calls = [client.open().data(bytes(256 * KIB)) for _ in range(256)]
    client.sync()
    eventually(lambda: sum(not call.events for call in calls) <= 32)
    assert not any(call.events for call in calls[:28])
    assert all("limits.buffered_bytes" in call.status()[1] for call in calls if call.events)


def test_connections(rig):
    server = rig.server()
    gateway = capped(rig.proxy(server, extra="limits: {connections: 20}"))
    clients = [rig.client(gateway) for _ in range(20)]
    running = [client.call() and server.next() for client in clients]
    assert {late.recv(1) for late in [rig.socket(gateway) for _ in range(400)]} == {b""}
    assert_serves(clients[-1], server)
    assert not any(stream.error for stream in running)


def test_connections_to_the_admin_port(rig):
    admin = Admin(capped(rig.serve(LOCAL + ADMIN)))

    def visit(client):
        assert client.request("GET /healthz").reply().status == 200
        return client

    oldest, *others = [visit(client) for client in [visit(rig.http1(admin)) for _ in range(64)]]
    others.append(visit(rig.http1(admin)))
    assert oldest.read() == b"" and all(map(visit, others))


PATIENT = "connect_timeout: 600s"


def assert_more_calls_wait(gateway, client, call):
    at_the_limit = gateway.descriptors()
    for count in 1, 3000:
        calls = [call() for _ in range(count)]
        client.sync()
        assert gateway.descriptors() == at_the_limit and not any(one.events for one in calls)


def test_connections_to_one_endpoint(rig):
    server = rig.server(MAX_CONCURRENT_STREAMS=1)
    gateway = capped(rig.proxy(server, upstream=PATIENT))
    client = rig.client(gateway)
    running = [client.call() and server.next() for _ in range(256)]
    assert_more_calls_wait(gateway, client, client.call)
    running[0].await_end().reply()
    assert server.next().peer is running[0].peer and len(server.peers) == 256


def test_connections_to_one_http1_endpoint(rig, cleanup):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    server = Http1Server()
    cleanup.callback(server.close)
    gateway = capped(rig.proxy(server, upstream=f"protocol: http1, {PATIENT}"))
    client = rig.client(gateway)

    def get(path="/waiting"):
        return client.request(http_request("GET", path), end=True)

    running = [get("/running") and server.next() for _ in range(1024)]
    assert_more_calls_wait(gateway, client, get)
    assert running[0].send(response()).head().line == "GET /waiting HTTP/1.1"
    assert len(server.exchanges) == 1024


@pytest.mark.parametrize("count", [100, 101, 3000])
def test_streams(rig, count):
    server = rig.server()
    gateway = capped(rig.proxy(server, extra="limits: {streams: 100}"))
    client = rig.client(gateway)
    client.sync()
    for _ in range(count):
        client.open()
    if count == 100:
        eventually(lambda: len(server.streams) == 100)
        client.sync()
    else:
        assert client.await_close() == [ErrorCodes.PROTOCOL_ERROR]
    assert len(server.streams) <= 100 and rig.client(gateway).remote


@pytest.mark.parametrize(
    "route, error, limit, code",
    [
        ("", ErrorCodes.REFUSED_STREAM, 4 * MIB + KIB, UNAVAILABLE),
        ("retry: {codes: internal}", ErrorCodes.INTERNAL_ERROR, 64 * KIB, INTERNAL),
    ],
    ids=["refusal", "retry"],
)
def test_what_is_kept_to_send_again(rig, route, error, limit, code):
    def fail_once(stream):
        is_repeat = len(stream.await_end().body) in failed
        failed.add(len(stream.body))
        return stream.reply() if is_repeat else stream.reset(error)

    failed = set()
    client = rig.client(capped(rig.proxy(rig.server(fail_once), route=route), 48 * MIB))

    def attempt(size):
        return refusal(client.open().data(bytes(size), end=True))

    assert_bound(attempt, limit, 64 * MIB, f"^{code} ")
