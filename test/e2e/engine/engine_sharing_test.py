"""The engine's queue and memory, beside slow and careless clients."""

import gzip
import hashlib
import struct
import threading

import numpy
import pytest

from engine_support import Engine, delay, message as message_class, refusal, request, serialized
from gateway import PATIENCE, eventually
from http2_peer import GRPC_HEAD, OK, message
from proxy_support import RESOURCE_EXHAUSTED

pytest_plugins = ["rig"]

MIB = 1 << 20
TEN_MIB = 'workers: 2\ndevices: {"cpu:0": {slots: 1, memory: 10MiB}}\n'
NINE_MIB = {"name": "big", "tensor": {"type": "BYTES", "shape": [9 * MIB]}}


def framed(method, fields):
    return message(serialized(method, fields))


def start(peer, method, *requests, end=False):
    body = b"".join(framed(method, fields) for fields in requests)
    return peer.open(f"/fangate.v1.{method}").data(body, end=end)


def await_cpu(client, **figures):
    def is_so():
        device = client.devices()["cpu:0"]
        return all(getattr(device, name) >= least for name, least in figures.items())

    eventually(is_so)


def test_a_full_queue_displaces_by_priority_and_then_by_client(engine):
    greedy = engine("""
devices: {"cpu:0": {slots: 1, queue_limit: 3}}
routes:
  - {match: /fangate.v1., upstream: local}
  - {match: /fangate.v1., headers: {x-tier: top}, upstream: local, priority: high}
""")
    holder, calls = greedy.occupy(), []
    for queued in range(3):
        calls.append(greedy.start(delay("0")))
        greedy.await_load(1, queued + 1)
    modest = Engine(greedy.gateway).start(delay("0"))
    assert "gave way" in refusal(calls[2].result)[1]
    assert refusal(greedy.call, "Engine/Run", delay("0"))[0] == "RESOURCE_EXHAUSTED"
    top = greedy.method("Engine/Run").future(delay("0"), PATIENCE, [("x-tier", "top")])
    assert "gave way" in refusal(modest.result)[1]
    holder.cancel()
    assert [call.result().device for call in (top, *calls[:2])] == ["cpu:0"] * 3


def test_puts_with_no_data_give_way_and_evict_nothing(engine, rig):
    client = engine(TEN_MIB)
    client.put("cached", bytes(2 * MIB), evictable=True)
    idle = [start(rig.client(client.gateway), "Objects/Put", NINE_MIB) for _ in range(20)]
    await_cpu(client, used_bytes=10 * MIB)
    assert client.put("mine", bytes(5 * MIB)).size_bytes == 5 * MIB  # It has no shape, and grows.
    assert client.get("cached") == bytes(2 * MIB)
    assert {call.status()[0] for call in idle} == {RESOURCE_EXHAUSTED}


def test_a_put_that_trickles_gives_way_but_not_while_it_is_alone(engine, rig):
    client = engine(TEN_MIB)
    call = start(rig.client(client.gateway), "Objects/Put", NINE_MIB)
    await_cpu(client, used_bytes=9 * MIB)
    piece = framed("Objects/Put", {"tensor": {"data": bytes(1000)}})
    for _ in range(15):
        call.data(piece)
        threading.Event().wait(0.1)  # The trickle's pace.
    assert not call.blocks
    mine = client.start(request("add", *[numpy.ones(MIB // 2)] * 2, store_as="mine"))
    while not mine.done():
        call.data(piece)
        threading.Event().wait(0.1)
    assert mine.result().device == "cpu:0"
    code, cause = call.status()
    assert code == RESOURCE_EXHAUSTED and "short of device memory" in cause


def test_a_get_that_is_not_read_gives_way_once_its_pin_is_in_the_way(engine, rig):
    client = engine(TEN_MIB)
    client.put("big", bytes(9 * MIB))
    client.put("small", b"x")
    deaf = rig.client(client.gateway, credits=False)
    calls = [start(deaf, "Objects/Get", {"name": "big"}, end=True) for _ in range(30)]
    eventually(lambda: client.objects()["big"].pins == len(calls))
    assert client.run("sha256", "small").output.data == hashlib.sha256(b"x").digest()
    assert client.objects()["big"].pins == len(calls)
    client.call("Objects/Delete", {"name": "big"})
    client.put("mine", numpy.ones(MIB))
    assert all(call.await_reset() for call in calls)


def test_an_executor_that_is_not_read_gives_way_to_work_that_waits_for_its_names(engine, rig):
    client = engine(TEN_MIB)
    client.put("v", numpy.ones(MIB // 4))
    steps = [{"run": request("add", "v", "v")}, {"run": request("add", "v", "v", store_as="v")}]
    call = start(rig.client(client.gateway, credits=False), "Engine/Enqueue", *steps)
    eventually(lambda: client.objects()["v"].pending)
    assert refusal(client.get, "v")[0] == "RESOURCE_EXHAUSTED" and call.await_reset()
    assert client.get("v").max() == 1


@pytest.fixture
def copying(engine, rig):
    """A client, its Copy, and the source's side of that."""
    source = rig.server()
    peers = f"upstreams: {{others: {{endpoints: [{source.address}]}}}}\nengine: {{peers: others}}"
    client = engine(TEN_MIB + peers)
    copy = client.start({"name": "big", "source": source.address}, "Objects/Copy")
    return client, copy, source.next()


def got(data):
    info = {"type": "BYTES", "shape": [9 * MIB]}
    return message_class("GetResponse")(info=info, data=data).SerializeToString()


def test_a_copy_whose_source_stalls_gives_way(copying):
    client, copy, source = copying
    source.headers(GRPC_HEAD).data(message(got(b"x")))
    await_cpu(client, used_bytes=9 * MIB)
    client.put("mine", numpy.ones(MIB))
    code, cause = refusal(copy.result)
    assert code == "RESOURCE_EXHAUSTED" and "coming too slowly" in cause


def test_a_copy_reads_a_large_compressed_message(copying):
    client, copy, source = copying
    data = bytes(range(256)) * (9 * MIB // 256)
    packed = gzip.compress(b"\x18\x00" * 100_000 + got(data), 1)
    source.headers([*GRPC_HEAD, ("grpc-encoding", "gzip")])
    source.data(struct.pack(">BI", 1, len(packed)) + packed).headers(OK, end=True)
    assert copy.result().size_bytes == len(data) and client.get("big") == data


@pytest.mark.parametrize(
    "path, fields",
    [
        ("/fangate.v1.Objects/Delete", b"\x0a\x01v"),
        ("/fangate.v1.Objects/Get", b"\x0a\x01v"),
        ("/fangate.v1.Objects/List", b""),
        ("/fangate.v1.Engine/ListDevices", b""),
        ("/fangate.v1.Engine/Run", serialized("Engine/Run", delay("0", store_as="v"))),
        ("/grpc.health.v1.Health/Check", b""),
        ("/grpc.health.v1.Health/Watch", b""),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else "",
)
def test_a_method_of_one_message_acts_only_on_exactly_one(engine, rig, path, fields):
    client = engine()
    client.put("v", [1])
    peer, whole = rig.client(client.gateway), message(fields)
    for rest, code in (whole, 12), (whole[:3], 13), (message(b"ab")[:-1], 13):
        call = peer.open(path).data(whole)
        peer.sync()
        assert (call.data(rest, end=True).status()[0], call.body) == (code, b"")
    if "List" not in path:
        assert peer.open(path).data(message(fields + b"\x12\x05"), end=True).status()[0] == 3
    assert client.get("v") == [1]
