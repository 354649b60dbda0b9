"""A name keeps its value until a new one is whole."""

import os

import numpy
import pytest

from engine_support import ROUTES, delay, refusal, request
from gateway import eventually
from grpc_backend import dead_address

ROWS = [[1, 0], [0, 2]]
BAD = request("matmul", "v", [1, 2, 3], store_as="v")


def assert_intact(client):
    info = client.objects()["v"]
    assert (info.first_id, info.code, info.pending) == (100, 0, False)
    assert client.get("v").tolist() == ROWS


@pytest.fixture
def client(engine, cleanup):
    dead = dead_address(cleanup)
    client = engine(f"""
devices: {{"cpu:0": {{slots: 1, queue_limit: 1, memory: 1MiB}}}}
upstreams: {{others: {{endpoints: [{dead}]}}}}
engine: {{peers: others}}""")
    client.copy = {"name": "v", "source": dead}
    client.put("v", ROWS, first_id=100)
    return client


def test_a_run_or_a_copy_that_fails_leaves_the_value(client):
    wide = request("matmul", numpy.ones((1000, 1)), numpy.ones((1, 1000)), store_as="v")
    for method, fields, code in [
        ("Engine/Run", BAD, "INVALID_ARGUMENT"),
        ("Engine/Run", request("mul", store_as="v"), "INVALID_ARGUMENT"),
        ("Engine/Run", request("sha256", "missing", store_as="v"), "NOT_FOUND"),
        ("Engine/Run", wide, "RESOURCE_EXHAUSTED"),
        ("Objects/Copy", client.copy, "UNAVAILABLE"),
    ]:
        assert refusal(client.call, method, fields)[0] == code
        assert_intact(client)
    assert client.devices()["cpu:0"].used_bytes == 16


def test_a_run_that_is_refused_cancelled_or_late_leaves_the_value(client):
    holder, queued = client.occupy(store_as="v"), client.start(delay("0", store_as="v"))
    client.await_load(1, 1)
    assert "queue" in refusal(client.call, "Engine/Run", delay("0", store_as="v"))[1]
    info = client.objects()["v"]
    assert (info.first_id, info.shape, info.pending) == (100, [2, 2], True)
    queued.cancel()
    holder.cancel()
    assert_intact(client)
    late = refusal(client.call, "Engine/Run", delay("1h", store_as="v"), 0.05)
    assert late[0] == "DEADLINE_EXCEEDED"
    eventually(lambda: not client.objects()["v"].pending)
    assert_intact(client)


def test_steps_that_fail_or_are_skipped_leave_the_value_and_fail_those_that_waited(client):
    holder = client.occupy()
    send, call = client.executor()
    send({"run": delay("0")}, {"run": BAD}, {"run": delay("0", store_as="v")})
    send({"clear_error": {}}, {"copy": client.copy}, {"clear_error": {}})
    send({"run": request("sha256", "v", store_as="new")}, None)
    eventually(lambda: "new" in client.objects())
    holder.cancel()
    assert [reply.code for reply in call] == [0, 3, 3, 0, 14, 0, 14]
    assert_intact(client)
    assert refusal(client.get, "new")[0] == "UNAVAILABLE"


def test_the_output_of_an_op_keeps_the_first_id_of_its_name(client):
    client.run("add", "v", numpy.zeros((2, 2)), store_as="v")
    assert_intact(client)
    client.run("add", "v", "v", store_as="w")
    client.run("add", "w", "w", store_as="v")
    assert client.search("v", [0, 1], 1) == [(101, 8)]
    assert client.objects()["w"].first_id == 0


def test_a_delete_takes_the_value_and_what_is_pending(client):
    holder = client.occupy(store_as="v")
    assert client.call("Objects/Delete", {"name": "v"}).first_id == 100
    holder.cancel()
    client.await_load(0, 0)
    assert not client.objects() and client.devices()["cpu:0"].used_bytes == 0


def test_a_reload_replaces_a_value_only_if_its_file_entry_has_changed(engine, tmp_path):
    numpy.save(tmp_path / "v.npy", [7.0])
    client = engine("engine: {objects: {v: v.npy}}")
    client.put("v", ROWS, first_id=100)
    client.gateway.reload()
    assert_intact(client)

    client.call("Objects/Delete", {"name": "v"})
    client.gateway.reload()
    assert client.get("v") == [7]

    client.put("v", ROWS, first_id=100)
    numpy.save(tmp_path / "new.npy", [8.0])
    os.replace(tmp_path / "new.npy", tmp_path / "v.npy")
    client.gateway.reload()
    assert client.get("v") == [8]

    client.put("v", ROWS, first_id=100)
    client.gateway.reload(ROUTES)
    assert_intact(client)
