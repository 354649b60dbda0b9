"""An upgrade keeps the objects, and its processes share the device slots."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import numpy

from admin_support import ADMIN, Admin
from engine_support import ENVIRONMENT, ROUTES, Engine, delay, random, refusal, request
from gateway import PATIENCE, eventually
from http2_peer import message
from proxy_support import DEADLINE_EXCEEDED, answer, assert_serves

pytest_plugins = ["rig", "upgrades"]


def with_slots(server, slots, more=""):
    return (
        f"{ADMIN}devices: {{gpu: {{slots: {slots}, {more}}}}}\n"
        f"upstreams: {{main: {{endpoints: [{{address: {server.address}, device: gpu}}]}}}}\n"
        "routes: [{match: /, upstream: main}]\n"
    )


def await_queued(gateway, count):
    eventually(lambda: Admin(gateway).status()["devices"][0]["queued"] == count)


def path_of(served):
    return served.await_head()[":path"]


def test_a_slot_passes_from_the_oldest_call_to_the_newest(upgradable, rig):
    server = rig.server()
    gateway = upgradable(with_slots(server, 1))
    calls, served = [rig.client(gateway).call("/t.T/0")], server.next()
    for number in 1, 2, 3:
        calls.append(rig.client(gateway).call(f"/t.T/{number}"))
        await_queued(gateway, 1)
        assert gateway.upgrade() is None
    for number, call in enumerate(calls):
        served = server.next() if number else served
        assert path_of(served) == f"/t.T/{number}" and len(server.streams) == number + 1
        served.reply(b"done")
        assert answer(call) == "done"


def test_the_new_process_gets_the_spare_slots_and_those_of_a_dead_one(upgradable, rig):
    server = rig.server()
    gateway = upgradable(with_slots(server, 2, "queue_limit: 0"))
    rig.client(gateway).call()
    server.next()
    assert gateway.upgrade() is None
    client = rig.client(gateway)
    calls, served = [client.call(), client.call()], [server.next()]
    await_queued(gateway, 1)
    gateway.kill()
    for one in *served, server.next():
        one.reply(b"done")
    assert [answer(call) for call in calls] == ["done"] * 2


def test_a_held_slot_outlives_its_client_and_the_upgrade(upgradable, rig):
    server = rig.server()
    gateway = upgradable(with_slots(server, 1, "on_cancel: hold"))
    client = rig.client(gateway)
    client.call()
    held = server.next().await_end()
    client.close()
    assert gateway.upgrade() is None
    client = rig.client(gateway)
    assert client.call("/t.T/Early", ("grpc-timeout", "100m")).status()[0] == DEADLINE_EXCEEDED
    assert len(server.streams) == 1 and gateway.process.poll() is None
    held.reply()
    assert_serves(client, server)
    assert gateway.process.wait(PATIENCE) == 0


def test_a_silent_stream_in_the_old_process_lends_its_slot_and_gets_it_back(upgradable, rig):
    server = rig.server()
    gateway = upgradable(with_slots(server, 1))
    silent, opened = rig.client(gateway).open("/t.T/Silent"), server.next()
    assert gateway.upgrade() is None
    call, served = rig.client(gateway).call("/t.T/Busy"), server.next()
    opened.await_reset()
    silent.data(message(b"now"), end=True)
    assert path_of(served) == "/t.T/Busy"
    served.reply(b"first")
    server.next().await_end().reply(b"second")
    assert (answer(call), answer(silent)) == ("first", "second")


def test_a_backend_never_runs_more_calls_than_its_slots(upgradable, backend):
    seats, peaks, is_over = [], [], threading.Event()

    def handler(requests, context):
        request = next(requests)
        seats.append(request)
        peaks.append(len(seats))
        is_over.wait(0.01)
        seats.remove(request)
        yield request

    server = backend(handler)
    gateway = upgradable(
        f"upstreams: {{main: {{endpoints: [{server.address}], slots: 2}}}}\n"
        "routes: [{match: /, upstream: main}]\nworkers: 2"
    )

    def load(channel):
        while not is_over.is_set():
            assert channel.unary_unary("/t.T/Work")(b"x", timeout=PATIENCE) == b"x"

    with ThreadPoolExecutor(8) as pool:
        running = [pool.submit(load, gateway.channel()) for _ in range(8)]
        try:
            for _ in range(5):
                count = len(peaks)
                eventually(lambda: len(peaks) > count + 12)
                assert gateway.upgrade() is None
        finally:
            is_over.set()
    for one in running:
        one.result()
    assert max(peaks) == 2


def test_a_local_device_is_shared_too(upgradable):
    gateway = upgradable(f'{ROUTES}devices: {{"cpu:0": {{slots: 1}}}}', env=ENVIRONMENT)
    holder = Engine(gateway).occupy()
    assert gateway.upgrade() is None
    new = Engine(gateway)
    call = new.start(delay("1ms", device="cpu:0"))
    new.await_load(0, 1)
    assert refusal(new.call, "Engine/Run", delay("1ms", device="cpu:0"), 0.1)[0] == (
        "DEADLINE_EXCEEDED"
    )
    holder.cancel()
    call.result()


def test_objects_are_carried_over(upgradable, tmp_path):
    numpy.save(tmp_path / "old.npy", random(2, 2))
    files = "engine: {objects: {filed: old.npy, replaced: old.npy}}"
    gateway = upgradable(ROUTES + files, env=ENVIRONMENT)
    old = Engine(gateway)
    values = {"large": random(700, 1001), "bytes": b"abc", "empty": b"", "replaced": random(3)}
    for name, value in values.items():
        old.put(name, value, first_id=len(name), evictable=name == "bytes")
    release = gateway.hold_upgrade()
    values["late"] = random(5)
    old.put("late", values["late"], first_id=4)
    numpy.save(tmp_path / "new.npy", fresh := random(4, 4))
    gateway.edit("filed: old.npy", "filed: new.npy")
    release()
    assert gateway.outcome() is None and "objects carried over: 5" in gateway.log
    new = Engine(gateway)
    for name, value in values.items():
        assert numpy.array_equal(new.get(name), value)
        assert new.objects()[name].first_id == len(name)
    assert numpy.array_equal(new.get("filed"), fresh)


def test_objects_that_do_not_fit_fail_the_upgrade(upgradable):
    gateway = upgradable(f'{ROUTES}devices: {{"cpu:0": {{memory: 8MiB}}}}', env=ENVIRONMENT)
    old = Engine(gateway)
    old.put("large", value := bytes(2 << 20))
    gateway.edit("8MiB", "1MiB")
    assert gateway.upgrade()
    gateway.await_log('cannot take over the object "large"')
    assert old.get("large") == value
    old.put("more", b"the objects are no longer sealed")


def test_a_pending_object_is_waited_for_while_changes_are_refused(upgradable):
    gateway = upgradable(f'{ROUTES}devices: {{"cpu:0": {{slots: 1}}}}', env=ENVIRONMENT)
    old = Engine(gateway)
    old.put("a", [1, 2])
    holder = old.occupy()
    sum_call = old.start(request("add", "a", "a", store_as="sum"))
    old.await_load(1, 1)
    gateway.begin_upgrade()
    eventually(lambda: refusal(old.call, "Objects/Delete", {"name": "none"})[0] == "UNAVAILABLE")
    assert "handing its objects to a new process" in refusal(old.put, "b", b"late")[1]
    holder.cancel()
    sum_call.result()
    assert gateway.outcome() is None
    assert list(Engine(gateway).get("sum")) == [2, 4]


def test_every_put_that_succeeded_is_kept(upgradable):
    gateway = upgradable(ROUTES, env=ENVIRONMENT)
    client, stored, is_over = Engine(gateway), [], threading.Event()

    def put_more():
        while not is_over.is_set():
            with suppress(grpc.RpcError):
                client.put(name := str(len(stored)), name.encode())
                stored.append(name)

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(put_more)
        try:
            for _ in range(4):
                count = len(stored)
                eventually(lambda: len(stored) > count + 5)
                assert gateway.upgrade() is None
        finally:
            is_over.set()
    running.result()
    assert set(Engine(gateway).objects()) == set(stored)
