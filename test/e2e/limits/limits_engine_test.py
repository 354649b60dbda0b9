"""The engine's limits."""

import json
import os

import pytest

from engine_support import Engine, request
from engine_support import message as message_class
from gateway import eventually
from http2_peer import message
from limits_support import CAP, KIB, LOCAL, MIB, assert_bound, capped
from proxy_support import RESOURCE_EXHAUSTED
from typed_backend import post

pytest_plugins = ["rig"]

ENGINE_CAP = CAP * (2 + os.cpu_count())  # OpenBLAS maps a large buffer for each thread.
ONE = {"tensor": {"floats": [1]}}


@pytest.fixture
def gateway(serve):
    return capped(serve(LOCAL + 'devices: {"cpu:0": {slots: 1}}'), ENGINE_CAP)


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
def test_what_an_op_may_be_given(gateway, step, limit, cause):
    def attempt(size):
        response = post(gateway, "/fangate.v1.Engine/Run", step(size))
        return response.status != 200 and response.text

    assert_bound(attempt, limit, 100_000, cause)


def test_an_ops_attributes(gateway):
    def attempt(size):
        duration = "1ms".rjust(size - len("duration"), "0")
        response = post(gateway, "/fangate.v1.Engine/Run", delay(attributes={"duration": duration}))
        return "exceed" in response.text and response.text

    assert_bound(attempt, 16 * KIB, 8 * MIB, "exceed 16384 bytes")


def test_the_number_of_objects(gateway):
    step = json.dumps({"run": {"op": "add", "inputs": [ONE, ONE], "storeAs": "#"}})
    codes = []
    for first in range(0, 110_000, 10_000):
        steps = "".join(step.replace("#", str(first + number)) for number in range(10_000))
        response = post(gateway, "/fangate.v1.Engine/Enqueue", steps)
        codes += [line.get("code", 0) for line in response.lines]
    assert codes == [0] * 100_000 + [RESOURCE_EXHAUSTED] * 10_000


def settle(client):
    """Twice, because the answer to a PING may overtake a WINDOW_UPDATE."""
    client.sync()
    client.sync()


def hashing(name, size):
    """A step whose message is of that size."""

    def step(length):
        run = request("sha256", bytes(length), store_as=name, device="cpu:0")
        return message_class("EnqueueRequest")(run=run).SerializeToString()

    return message(step(2 * size - len(step(size))))


@pytest.mark.parametrize(
    "sizes, read",
    [([100] * 65, 64), ([MIB] * 16 + [100], 16), ([MIB] * 15 + [MIB - 1, 100, 100], 17)],
    ids=["steps", "bytes", "a byte less"],
)
def test_how_far_an_executor_reads_ahead(rig, gateway, sizes, read):
    """The one slot is taken, so no step ends. Each that has been read shows as a pending name."""
    engine, client = Engine(gateway), rig.client(gateway)
    occupant = engine.occupy()
    call = client.open("/fangate.v1.Engine/Enqueue")
    call.data(b"".join(hashing(str(number), size) for number, size in enumerate(sizes)))
    eventually(lambda: len(engine.objects()) >= read)

    settle(client)
    more = b"".join(hashing(f"more{number}", 32 * KIB) for number in range(100))
    taken = call.window()
    call.data(more[:taken])
    settle(client)
    assert call.window() == 0 and len(engine.objects()) == read

    occupant.cancel()
    assert call.data(more[taken:], end=True).status() == (0, "")
    assert [info.size_bytes for info in engine.objects().values()] == [32] * (len(sizes) + 100)
