"""The bounds of docs/limits.md, each met exactly, passed by one, and passed by far.

The gateway's memory is capped, unless it has a sanitizer, whose shadow no cap could hold.
"""

import json
import os
import re
import resource
import struct
import subprocess
from contextlib import suppress

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from h2.errors import ErrorCodes

from gateway import BINARY, IS_SANITIZED, PATIENCE, ROOT, completed, eventually
from http2_peer import grpc_request, message
from proxy_support import INTERNAL, RESOURCE_EXHAUSTED, UNAVAILABLE
from proxy_support import answer, assert_serves, named, run
from typed_backend import BUILTIN, SEARCH, post

pytest_plugins = ["rig"]

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CAP = 256 * MIB
LOCAL = "routes: [{match: /, upstream: local}]\n"
GATHER, HEALTH = "/fangate.v1.Fanout/Gather", "/grpc.health.v1.Health/Check"
GatherRequest = BUILTIN["fangate.v1.GatherRequest"]


def capped(gateway, cap=CAP):
    if not IS_SANITIZED:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return gateway


def assert_bound(attempt, limit, far, cause):
    """`attempt` returns why it was refused, or nothing. Last, the refusals have done no harm."""
    for size in limit + 1, far:
        assert re.search(cause, attempt(size) or "accepted"), size
    assert not attempt(limit)


def test_the_page_has_every_limits_key_with_its_default():
    usage = run(BINARY, "--help", text=True)
    keys = re.findall(r"^  (limits\.\w+)  \(default: (.*)\)", usage, re.MULTILINE)
    page = (ROOT / "docs/limits.md").read_text()
    assert keys and re.findall(r"`(limits\.\w+)` \| `(\S+)`", page) == keys


# Files.


@pytest.fixture
def check(tmp_path):
    def attempt(text=None):
        if text is not None:
            (tmp_path / "g.conf").write_text(completed(text))
        cap = [] if IS_SANITIZED else ["prlimit", f"--data={CAP}"]
        command = [*cap, BINARY, "--check", "-c", tmp_path / "g.conf"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == bool(done.stderr), done.stderr
        return done.stderr

    return attempt


def write_padded(path, start, size):
    """Ends in a comment. What no reader should reach is a hole."""
    path.write_text(f"{start}#".ljust(min(size, 32 * MIB), "x"))
    os.truncate(path, size)


def test_the_configurations_size(check, tmp_path):
    def attempt(size):
        write_padded(tmp_path / "g.conf", completed(LOCAL), size)
        return check()

    assert_bound(attempt, 4 * MIB, 8 * GIB, "is over 4 MiB")


def test_a_token_files_size(check, tmp_path):
    def attempt(size):
        write_padded(tmp_path / "tokens", "secret\n", size)
        return check("routes: [{match: /, upstream: local, auth: {bearer_tokens_file: tokens}}]")

    assert_bound(attempt, 16 * MIB, 8 * GIB, "is over 16 MiB")


def test_a_descriptor_files_size(check, tmp_path):
    def attempt(size):
        """The types, then an unknown field that fills the rest."""
        length = size - len(SEARCH.protoset) - 6
        varint = [length >> shift & 127 | 128 * (shift < 28) for shift in range(0, 35, 7)]
        (tmp_path / "set").write_bytes(SEARCH.protoset + bytes([15 << 3 | 2, *varint]))
        os.truncate(tmp_path / "set", size)
        return check(LOCAL + "upstreams: {u: {endpoints: [127.0.0.1:9], descriptors: set}}")

    assert_bound(attempt, 64 * MIB, 8 * GIB, "is over 64 MiB")


def fields(count):
    numbers = range(20000, 20000 + count)
    return {"name": "M", "field": [dict(name=f"f{n}", number=n, type=8, label=1) for n in numbers]}


def nested_package(parts):
    return {"package": ".".join("p" * (parts - 1)), "message_type": [{"name": "M"}]}


@pytest.mark.parametrize(
    "file, limit, far",
    [
        (lambda size: {"message_type": [{"name": "M" * size}]}, 512, 30 * MIB),
        (nested_package, 32, 1_000_000),
        (lambda count: {"message_type": [fields(count)]}, 16384, 100_000),
    ],
    ids=["name", "parts", "fields"],
)
def test_what_descriptors_may_hold(check, tmp_path, file, limit, far):
    def attempt(size):
        more = FileDescriptorSet(file=[{"name": "more.proto", **file(size)}]).SerializeToString()
        (tmp_path / "set").write_bytes(SEARCH.protoset + more)
        return check(LOCAL + "upstreams: {u: {endpoints: [127.0.0.1:9], descriptors: set}}")

    assert_bound(attempt, limit, far, "not a usable descriptor set .*(too|over|more than)")


def repeated(pattern, count):
    return ",".join(pattern.replace("#", str(number)) for number in range(count))


def merges(depth):
    return LOCAL + "limits: " + "{<<: " * depth + "{streams: 1}" + "}" * depth


def variables(depth):
    return LOCAL + "drain_timeout: " + "${FANGATE_UNSET:-" * depth + "1s" + "}" * depth


def sums(count):
    return (
        "upstreams: {u: {endpoints: [127.0.0.1:9]}}\n"
        "routes: [{match: /, upstream: u, fanout: all, merge: {sum: [%s]}}]" % repeated("f#", count)
    )


@pytest.mark.parametrize(
    "text, limit, far, cause",
    [
        (lambda n: f"{LOCAL}devices: {{{repeated('d#: ', n)}}}", 16384, 100_000, "16384 entries"),
        (merges, 16, 500_000, "over (16|32) deep"),
        (variables, 8, 100_000, "nested over 8 deep"),
        (sums, 32, 10_000, "at most 32"),
    ],
    ids=["entries", "merges", "variables", "sums"],
)
def test_what_a_configuration_may_hold(check, text, limit, far, cause):
    assert_bound(lambda size: check(text(size)), limit, far, cause)


def test_the_most_upstreams_devices_and_routes_start_and_reload(rig):
    server = rig.server(named("reached"))

    def text(numbers):
        def each(pattern):
            return "".join(pattern.replace("#", str(number)) + "\n" for number in numbers)

        upstreams = each(f" u#: {{endpoints: {{address: {server.address}, device: d#}}}}")
        routes = each("- {match: /#, upstream: u#}")
        return f"devices:\n{each(' d#:')}upstreams:\n{upstreams}routes:\n{routes}"

    gateway = capped(rig.serve(text(range(16384))), 2 * CAP)
    client = rig.client(gateway)
    assert answer(client.call("/16383")) == "reached"
    assert "reloaded" in gateway.reload(text(range(24000, 24000 - 16384, -1)))
    assert answer(client.call("/16383")) == "reached" and len(server.peers) == 1


# Requests.


def refusal(call):
    code, why = call.status()
    return code and f"{code} {why}"


@pytest.fixture
def local(rig):
    return lambda extra="", cap=CAP: capped(rig.serve(LOCAL + extra), cap)


def test_header_size_in_http2(rig, local):
    gateway = local()

    def send(size):
        fields = grpc_request(HEALTH)
        count, rest = divmod(size - sum(len(name + value) + 32 for name, value in fields), 2000)
        padding = [("x", "p" * 1967)] * (count - 1) + [("y", "p" * (1967 + rest))]
        return rig.client(gateway).request(fields + padding).data(message(b""), end=True)

    assert send(8 * MIB).await_reset() == ErrorCodes.INTERNAL_ERROR
    assert_bound(lambda size: refusal(send(size)), 64 * KIB, MIB, r"^8 .*limits.header_size")


def test_header_size_in_http1(rig, local):
    gateway = local()

    def attempt(size):
        client = rig.http1(gateway)
        with suppress(ConnectionError):
            client.request(f"POST {HEALTH}", "x: " + "p" * size)
        return client.reply().status

    assert [attempt(size) for size in [64 * KIB, 32 * MIB, 63 * KIB]] == [431, 431, 200]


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


def test_the_metadata_of_a_gather(local):
    """The bound is 8 KiB for each call that it might make, and one `header_size` more."""
    gateway = local("limits: {fanout_calls: 100}")

    def attempt(kibibytes):
        metadata = {f"k{number}": "v" * 980 for number in range(kibibytes)}
        request = {"defaults": {"method": HEALTH, "metadata": metadata}, "calls": [{}] * 100}
        response = post(gateway, GATHER, request)
        return response.status != 200 and response.text

    assert_bound(attempt, 8, 10_000, "metadata")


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
    assert "limits.buffered_bytes" in calls[-1].status()[1]
    assert 28 <= sum(not call.events for call in calls) <= 32


def test_connections(rig):
    server = rig.server()
    gateway = capped(rig.proxy(server, extra="limits: {connections: 20}"))
    clients = [rig.client(gateway) for _ in range(20)]
    assert {rig.socket(gateway).recv(1) for _ in range(400)} == {b""}
    assert_serves(clients[-1], server)


def test_connections_to_one_endpoint(rig):
    server = rig.server(MAX_CONCURRENT_STREAMS=1)
    client = rig.client(capped(rig.proxy(server)))
    for _ in range(1000):
        client.call()
    running = [server.next() for _ in range(256)]
    running[0].await_end().reply()
    assert server.next().peer is running[0].peer and len(server.peers) == 256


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


# The engine.

ENGINE_CAP = CAP * (2 + os.cpu_count())  # OpenBLAS maps a large buffer for each thread.
ONE = {"tensor": {"floats": [1]}}


def delay(**fields):
    return {"op": "delay", "attributes": {"duration": "1ms"}, **fields}


@pytest.mark.parametrize(
    "step, limit, cause",
    [
        (lambda n: delay(inputs=[ONE] * n), 16, "at most 16 inputs"),
        (lambda n: delay(inputs=[{"tensor": {"floats": [1], "shape": [1] * n}}]), 8, "at most 8 d"),
        (lambda n: {"op": "add", "inputs": [ONE, ONE], "storeAs": "n" * n}, 255, "1 to 255 bytes"),
    ],
    ids=["inputs", "dimensions", "name"],
)
def test_what_an_op_may_be_given(local, step, limit, cause):
    gateway = local(cap=ENGINE_CAP)

    def attempt(size):
        response = post(gateway, "/fangate.v1.Engine/Run", step(size))
        return response.status != 200 and response.text

    assert_bound(attempt, limit, 100_000, cause)


def test_an_ops_attributes(local):
    gateway = local(cap=ENGINE_CAP)

    def attempt(size):
        duration = "1ms".rjust(size - len("duration"), "0")
        response = post(gateway, "/fangate.v1.Engine/Run", delay(attributes={"duration": duration}))
        return "exceed" in response.text and response.text

    assert_bound(attempt, 16 * KIB, 8 * MIB, "exceed 16384 bytes")


def test_the_number_of_objects(local):
    step = json.dumps({"run": {"op": "add", "inputs": [ONE, ONE], "storeAs": "#"}})
    gateway, codes = local(cap=ENGINE_CAP), []
    for first in range(0, 110_000, 10_000):
        steps = "".join(step.replace("#", str(first + number)) for number in range(10_000))
        response = post(gateway, "/fangate.v1.Engine/Enqueue", steps)
        codes += [line.get("code", 0) for line in response.lines]
    assert codes == [0] * 100_000 + [RESOURCE_EXHAUSTED] * 10_000
