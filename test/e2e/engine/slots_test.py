"""Device slots: who runs, who waits, and that every slot comes back."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc import StatusCode as Code

from fanout_support import HEALTH, METHOD, PING, Client, Worker, coverage, listed, outcome
from gateway import PATIENCE
from grpc_backend import Latched, dead_address

HIGH, LOW, HASTY, FANOUT = "/t.T/High", "/t.T/Low", "/t.T/Hasty", "/t.T/Fanout"
ROUTES = f"""
            routes:
              - {{match: /t., upstream: pool}}
              - {{match: /grpc., upstream: pool}}
              - {{match: {HIGH}, upstream: pool, priority: high}}
              - {{match: {LOW}, upstream: pool, priority: low}}
              - {{match: {HASTY}, upstream: pool, timeout: 500ms}}
              - {{match: {FANOUT}, upstream: pool, fanout: all, merge: concat}}"""


@pytest.fixture
def worker(cleanup):
    return Worker(cleanup)


@pytest.fixture
def on_device(serve):
    """Starts a gateway whose endpoints all use gpu0."""

    def start(*workers, device="slots: 1", reactors=1):
        endpoints = listed(*(f"{{address: {each.address}, device: gpu0}}" for each in workers))
        return serve(f"""
            workers: {reactors}
            devices: {{gpu0: {{{device}}}}}
            upstreams: {{pool: {{endpoints: {endpoints}}}}}{ROUTES}""")

    return start


@pytest.fixture
def on_their_own(serve):
    """Starts a gateway whose endpoints are each a device."""

    def start(*workers, upstream="slots: 1"):
        return serve(f"""
            upstreams: {{pool: {{endpoints: {listed(*workers)}, {upstream}}}}}{ROUTES}""")

    return start


def answer(worker, count):
    """Answers that many calls, one after another, and returns their requests."""
    requests = []
    for _ in range(count):
        call = worker.next()
        requests.append(call.request)
        call.reply()
    return requests


def arrived(client, worker):
    """How many calls the gateway has sent to its only worker: a health check follows them there."""
    assert client.start(b"?", HEALTH).result() == b"?"
    return len(worker.paths)


def test_a_device_runs_as_many_calls_as_it_has_slots(on_device, worker):
    client = Client(on_device(worker, device="slots: 2"))
    calls = [client.start(name) for name in (b"a", b"b", b"c", b"d")]
    first, second = worker.next(), worker.next()
    assert ({first.request, second.request}, arrived(client, worker)) == ({b"a", b"b"}, 2)
    second.reply()
    assert answer(worker, 2) == [b"c", b"d"]
    first.reply()
    assert [call.result() for call in calls] == [b"a", b"b", b"c", b"d"]


def test_calls_wait_by_priority_then_arrival(on_device, worker):
    client = Client(on_device(worker))
    for serial, method in enumerate([LOW, LOW, METHOD, HIGH, LOW, HIGH, METHOD]):
        client.start(bytes([serial]), method)
    assert list(b"".join(answer(worker, 7))) == [0, 3, 5, 2, 6, 1, 4]


def test_a_stream_keeps_its_slot_until_it_ends_even_in_failure(on_device, worker):
    client = Client(on_device(worker))
    replies = client.channel.unary_stream(METHOD)(b"", timeout=PATIENCE)
    stream = worker.next()
    client.start(b"next")
    stream.send(b"part")
    assert (next(replies), arrived(client, worker)) == (b"part", 1)
    stream.fail(Code.INTERNAL)
    assert answer(worker, 1) == [b"next"]


def test_a_request_larger_than_a_window_waits_in_the_queue_intact(on_device, worker):
    client, request = Client(on_device(worker)), random.Random(0).randbytes(3 << 20)
    client.start(b"first")
    call = client.start(request)
    assert answer(worker, 2) == [b"first", request]
    assert call.result() == request


@pytest.mark.parametrize("limit", [0, 2])
def test_a_full_queue_refuses_a_call(on_device, worker, limit):
    client = Client(on_device(worker, device=f"queue_limit: {limit}"))
    calls = [client.start(b"x") for _ in range(1 + limit)]
    assert outcome(client.start()) == (
        Code.RESOURCE_EXHAUSTED,
        f"upstream pool: the queue of device gpu0 is full (queue_limit: {limit})",
    )
    answer(worker, len(calls))
    assert [call.result() for call in calls] == [b"x"] * len(calls)


@pytest.mark.parametrize("endpoints", [1, 2])
def test_a_call_displaces_the_newest_of_the_lowest_priority(on_their_own, cleanup, endpoints):
    latched = Latched()
    workers = [Worker(cleanup, latched) for _ in range(endpoints)]
    client = Client(on_their_own(*workers, upstream="slots: 1, queue_limit: 3"))
    running = [client.start() and latched.next() for _ in workers]
    old, new = client.start(b"old", LOW), client.start(b"new", LOW)
    client.start(b"normal")
    client.start(b"high", HIGH)
    assert new.code() == Code.RESOURCE_EXHAUSTED and "gave way" in new.details() and not old.done()
    running[0].reply()
    assert answer(latched, 3) == [b"high", b"normal", b"old"]


def test_a_client_that_fills_the_queue_gives_way_to_one_with_fewer_places(on_device, worker):
    gateway = on_device(worker, device="queue_limit: 4", reactors=2)
    greedy, modest = Client(gateway), Client(gateway)
    first = [greedy.start(bytes([serial])) for serial in range(5)]
    modest.start(b"a"), modest.start(b"b")
    for call in modest.start(), greedy.start(), *first[3:]:
        assert call.code() == Code.RESOURCE_EXHAUSTED
    assert answer(worker, 5) == [b"\0", b"\1", b"\2", b"a", b"b"]


def test_quick_calls_are_not_shed_because_earlier_ones_were_slow(on_device, backend):
    """The calls have less time left than any success took, and the last has more."""
    together, entered, may_go = threading.Barrier(16), threading.Semaphore(0), threading.Event()

    def handler(requests, context):
        request = next(requests)
        if request == b"slow":
            together.wait(PATIENCE)
            threading.Event().wait(3)
        elif request == b"first":
            entered.release()
            may_go.wait(PATIENCE)
            context.abort(Code.ABORTED, "")
        yield request

    client = Client(on_device(backend(handler), device="slots: 16"))
    assert [call.result() for call in [client.start(b"slow") for _ in range(16)]] == [b"slow"] * 16
    assert all(client.start(b"first") and entered.acquire(timeout=PATIENCE) for _ in range(16))
    calls = [client.start(b"quick", timeout=2.9) for _ in range(12)] + [client.start(b"quick")]
    may_go.set()
    assert [call.result() for call in calls] == [b"quick"] * 13


@pytest.mark.parametrize("on_cancel", ["release", "hold"])
def test_a_cancelled_call_leaves_the_queue_at_once(on_device, worker, on_cancel):
    client = Client(on_device(worker, device=f"queue_limit: 1, on_cancel: {on_cancel}"))
    client.start(b"running")
    client.cancel(client.start(b"cancelled"))
    client.start(b"queued")
    assert (answer(worker, 2), len(worker.paths)) == ([b"running", b"queued"], 2)


def test_an_expired_call_leaves_the_queue_at_once(on_device, worker):
    client = Client(on_device(worker, device="queue_limit: 1"))
    client.start(b"running")
    assert outcome(client.start(b"expired", HASTY)) == (
        Code.DEADLINE_EXCEEDED,
        "the deadline passed while waiting for a slot for upstream pool (device gpu0)",
    )
    client.start(b"queued")
    assert (answer(worker, 2), len(worker.paths)) == ([b"running", b"queued"], 2)


def test_a_closed_connection_gives_up_its_slot_and_its_places(on_device, worker):
    gateway = on_device(worker)
    leaver, stayer = Client(gateway), Client(gateway)
    leaver.start(b"running")
    running = worker.next()
    leaver.start(b"queued")
    stayer.start(b"other")
    leaver.channel.close()
    assert running.ended.wait(PATIENCE)
    while (call := worker.next()).request != b"other":  # grpcio resets them one by one.
        assert call.ended.wait(PATIENCE)


def test_a_health_check_takes_no_slot(on_device, worker):
    client = Client(on_device(worker, device="queue_limit: 0"))
    client.start()
    worker.next()
    assert client.start(b"well", HEALTH).result() == b"well"
    assert client.start(b"", PING).code() == Code.RESOURCE_EXHAUSTED


# Cancelling a running call.


def test_by_default_a_cancel_reaches_the_worker_and_frees_the_slot(on_device, worker):
    client = Client(on_device(worker))
    call, running = client.start(), worker.next()
    client.start(b"next")
    client.cancel(call)
    assert running.ended.wait(PATIENCE / 2)
    assert answer(worker, 1) == [b"next"]


def test_hold_keeps_the_slot_of_a_cancelled_call_until_the_worker_answers(on_device, worker):
    client = Client(on_device(worker, device="on_cancel: hold"))
    call, running = client.start(), worker.next()
    client.start(b"next")
    client.cancel(call)
    assert (arrived(client, worker), running.context.is_active()) == (1, True)
    running.reply(bytes(8 << 20))  # More than a window, with nobody to read it.
    assert answer(worker, 1) == [b"next"]


def test_hold_ends_the_call_at_its_deadline_without_telling_the_worker(on_device, worker):
    client = Client(on_device(worker, device="on_cancel: hold"))
    assert arrived(client, worker) == 0
    call, running = client.start(method=HASTY), worker.next()
    assert running.context.time_remaining() > 1e9
    client.start(b"next")
    assert call.code() == Code.DEADLINE_EXCEEDED
    assert (arrived(client, worker), running.context.is_active()) == (1, True)
    running.reply()
    assert answer(worker, 1) == [b"next"]


def test_hold_limit_cancels_a_worker_that_never_answers(on_their_own, worker):
    client = Client(on_their_own(worker, upstream="slots: 1, on_cancel: hold, hold_limit: 50ms"))
    call, running = client.start(), worker.next()
    client.start(b"next")
    client.cancel(call)
    assert answer(worker, 1) == [b"next"]
    assert running.ended.wait(PATIENCE)


def test_hold_does_not_wait_for_a_worker_that_never_got_a_message(on_device, backend, cleanup):
    has_begun, may_end = threading.Event(), threading.Event()
    cleanup.callback(may_end.set)

    def handler(requests, context):
        has_begun.set()
        yield from requests

    def silence():
        may_end.wait(PATIENCE)
        yield b""

    client = Client(on_device(backend(handler), device="on_cancel: hold"))
    call = client.channel.stream_unary(METHOD).future(silence(), timeout=PATIENCE)
    assert has_begun.wait(PATIENCE)
    client.cancel(call)
    assert client.start(b"next").result() == b"next"


def test_a_gateway_that_is_stopped_gives_back_held_slots(on_device, worker):
    gateway = on_device(worker, device="on_cancel: hold")
    client = Client(gateway)
    call, running = client.start(), worker.next()
    client.cancel(call)
    gateway.stop()
    assert running.ended.wait(PATIENCE)


# Several endpoints.


def test_a_queued_call_goes_to_whichever_worker_frees_a_slot(on_their_own, cleanup):
    workers = [Worker(cleanup), Worker(cleanup)]
    client = Client(on_their_own(*workers))
    for name in b"a", b"b", b"c", b"d", b"e":
        client.start(name)
    _, quick = (each.next() for each in workers)
    quick.reply()
    assert (answer(workers[1], 3), len(workers[0].paths)) == ([b"c", b"d", b"e"], 1)


def test_a_queued_call_goes_to_the_idle_one_of_the_workers_on_a_device(on_device, cleanup):
    workers = [Worker(cleanup), Worker(cleanup)]
    client = Client(on_device(*workers, device="slots: 2"))
    for name in b"a", b"b", b"c", b"d":
        client.start(name)
    _, quick = (each.next() for each in workers)
    quick.reply()
    assert (answer(workers[1], 2), len(workers[0].paths)) == ([b"c", b"d"], 1)


def test_an_endpoint_without_a_device_takes_what_the_device_cannot(serve, worker, backend):
    endpoints = listed(f"{{address: {worker.address}, device: gpu0}}", backend())
    client = Client(serve(f"""
            devices: {{gpu0: {{slots: 1}}}}
            upstreams: {{pool: {{endpoints: {endpoints}, balance: round_robin}}}}{ROUTES}"""))
    client.start()
    worker.next()
    assert [client.start(b"x").result() for _ in range(3)] == [b"x"] * 3


def test_upstreams_share_a_device(serve, cleanup):
    latched = Latched()
    embed, rank = Worker(cleanup, latched), Worker(cleanup, latched)
    client = Client(serve(f"""
        devices: {{gpu0: {{slots: 1, queue_limit: 2}}}}
        upstreams:
          embed: {{endpoints: [{{address: {embed.address}, device: gpu0}}]}}
          rank: {{endpoints: [{{address: {rank.address}, device: gpu0}}]}}
        routes:
          - {{match: /embed., upstream: embed}}
          - {{match: /rank., upstream: rank, priority: high}}"""))
    for name, method in (b"a", "/embed.E/E"), (b"b", "/embed.E/E"), (b"c", "/rank.R/R"):
        client.start(name, method)
    assert client.start(b"d", "/embed.E/E").code() == Code.RESOURCE_EXHAUSTED
    assert answer(latched, 3) == [b"a", b"c", b"b"]
    assert (embed.paths, rank.paths) == (["/embed.E/E"] * 2, ["/rank.R/R"])


def test_reactors_share_a_device_and_its_order(on_device, worker):
    gateway = on_device(worker, device="queue_limit: 5", reactors=3)
    clients = [Client(gateway) for _ in range(3)]
    for serial, method in enumerate([METHOD, METHOD, LOW, METHOD, HIGH, METHOD]):
        clients[serial % 3].start(bytes([serial]), method)
    assert [client.start(method=LOW).code() for client in clients] == [Code.RESOURCE_EXHAUSTED] * 3
    assert list(b"".join(answer(worker, 6))) == [0, 4, 1, 3, 5, 2]


def test_a_hashed_call_waits_for_its_own_worker_while_another_is_free(on_their_own, cleanup):
    latched = Latched()
    workers = [Worker(cleanup, latched), Worker(cleanup, latched)]
    client = Client(on_their_own(*workers, upstream="slots: 1, balance: {hash: x-key}"))
    for name in b"a", b"b", b"c":
        client.start(name, metadata=[("x-key", "ann")])
    assert answer(latched, 3) == [b"a", b"b", b"c"]
    assert sorted(len(each.paths) for each in workers) == [0, 3]


def test_the_calls_of_a_fanout_take_turns_on_a_shared_device(on_device, cleanup):
    workers = [Worker(cleanup) for _ in range(3)]
    client = Client(on_device(*workers))
    call = client.start(b"x", FANOUT)
    for turn, each in enumerate(workers):
        running = each.next()
        assert sum(len(other.paths) for other in workers) == turn + 1
        running.reply(b"%d" % turn)
    assert (call.result(), coverage(call)) == (b"012", ["3/3"])


def test_a_decided_fanout_takes_its_calls_out_of_the_queue(on_device, cleanup):
    latched = Latched()
    workers = [Worker(cleanup, latched) for _ in range(3)]
    client = Client(on_device(*workers))
    call = client.start(b"fanout", FANOUT)
    client.start(b"next")
    latched.next().fail(Code.ABORTED, "no")
    assert outcome(call) == (Code.ABORTED, "no")
    assert answer(latched, 1) == [b"next"]
    assert sum(each.paths.count(FANOUT) for each in workers) == 1


def test_a_full_queue_is_a_failed_call_of_a_fanout(on_device, cleanup):
    workers = [Worker(cleanup), Worker(cleanup)]
    call = Client(on_device(*workers, device="queue_limit: 0")).start(method=FANOUT)
    assert call.code() == Code.RESOURCE_EXHAUSTED
    assert coverage(call) == ["0/2", f"{workers[1].address} RESOURCE_EXHAUSTED"]


# Workers that die and come back.


def test_queued_calls_keep_their_order_when_a_worker_dies(on_their_own, cleanup):
    doomed, survivor = Worker(cleanup), Worker(cleanup)
    gateway = on_their_own(doomed, survivor)
    client = Client(gateway)
    calls = [client.start(name) for name in (b"a", b"b", b"c", b"d", b"e")]
    assert doomed.next().request == b"a"
    doomed.stop()
    assert calls[0].code() == Code.UNAVAILABLE
    gateway.await_log("is down")
    client.sync()
    assert answer(survivor, 4) == [b"b", b"c", b"d", b"e"]
    assert [call.result() for call in calls[1:]] == [b"b", b"c", b"d", b"e"]


def test_queued_calls_fail_when_the_last_worker_dies(on_device, worker):
    client = Client(on_device(worker))
    calls = [client.start() for _ in range(4)]
    worker.next()
    worker.stop()
    assert [call.code() for call in calls] == [Code.UNAVAILABLE] * 4
    assert calls[3].details() == f"upstream pool: {worker.address} is down: Connection refused"


def test_a_worker_that_comes_back_serves_the_queue_by_priority(on_their_own, worker, cleanup):
    late = dead_address(cleanup)
    gateway = on_their_own(late, worker)
    client = Client(gateway)
    client.start(b"stuck")
    assert worker.next().request == b"stuck"
    gateway.await_log("is down")
    for name, method in (b"low", LOW), (b"normal", METHOD), (b"high", HIGH), (b"high too", HIGH):
        client.start(name, method)
    assert answer(Worker(cleanup, address=late), 4) == [b"high", b"high too", b"normal", b"low"]


def test_calls_that_wait_for_ready_get_the_slots_by_priority(serve, cleanup):
    late = dead_address(cleanup)
    client = Client(serve(f"""
        upstreams: {{pool: {{endpoints: [{late}], slots: 1, queue_limit: 1}}}}
        routes:
          - {{match: {HIGH}, upstream: pool, wait_for_ready: true, priority: high}}
          - {{match: {LOW}, upstream: pool, wait_for_ready: true, priority: low}}"""))
    client.start(b"too late", LOW, timeout=0.2).exception()  # By now it is known to be down.
    client.start(b"low", LOW)
    surplus = client.start(b"surplus", LOW)
    client.start(b"high", HIGH)
    assert answer(Worker(cleanup, address=late), 2) == [b"high", b"low"]
    assert surplus.code() == Code.RESOURCE_EXHAUSTED


# Everything at once.


@pytest.mark.parametrize("on_cancel", ["hold", "release"])
def test_a_storm_never_exceeds_the_slots_and_leaves_them_all_free(on_device, backend, on_cancel):
    slots, lock, load = 3, threading.Lock(), Counter()
    everyone = threading.Barrier(slots)

    def handler(requests, context):
        request = next(requests)
        if request == b"together":
            everyone.wait(PATIENCE)
        with lock:
            load["now"] += 1
            load["most"] = max(load["most"], load["now"])
        threading.Event().wait(0.001)  # The work, which no cancel stops.
        with lock:
            load["now"] -= 1
        yield request

    device = f"slots: {slots}, queue_limit: 12, on_cancel: {on_cancel}"
    gateway = on_device(backend(handler), backend(handler), device=device, reactors=3)

    def storm(seed):
        client, dice, calls = Client(gateway), random.Random(seed), []
        for _ in range(40):
            for _ in range(4):
                method = client.channel.unary_unary(dice.choice([METHOD, HIGH, LOW, FANOUT]))
                calls.append(method.future(b"x", timeout=dice.choice([0.002, 0.01, PATIENCE])))
            dice.choice(calls[-4:]).cancel()
            dice.choice(calls[-4:]).code()
        codes = {call.code() for call in calls}
        client.sync()
        return codes

    with ThreadPoolExecutor(4) as pool:
        codes = set().union(*pool.map(storm, range(4)))
    assert codes <= {Code.OK, Code.CANCELLED, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED}
    client = Client(gateway)
    calls = [client.start(b"together") for _ in range(slots)]
    assert [call.result() for call in calls] == [b"together"] * slots
    if on_cancel == "hold":  # With release, a worker runs on after its slot has gone.
        assert load["most"] <= slots
