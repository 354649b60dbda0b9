"""A fan-out route's policies: when the outcome is decided, and what the caller is told."""

import pytest
from grpc import StatusCode as Code

from fanout_support import Fanout, Worker, answering, coverage, failing, outcome
from gateway import PATIENCE
from grpc_backend import dead_address
from many_ports import ManyPorts


@pytest.fixture
def shards(cleanup):
    return [Worker(cleanup) for _ in range(3)]


@pytest.fixture
def fan_out(serve, shards):
    """Returns the client, its call, and the calls that this became at the three shards."""

    def start(route):
        client = Fanout(serve, shards, route)
        return client, client.start(b"query"), [shard.next() for shard in shards]

    return start


def test_every_endpoint_gets_the_request_and_its_metadata(serve, shards):
    client = Fanout(serve, shards, "fanout: all, merge: one")
    client.start(b"query", metadata=[("x-user", "ann")])
    for shard in shards:
        call = shard.next()
        assert call.request == b"query"
        assert dict(call.context.invocation_metadata())["x-user"] == "ann"
        assert shard.paths == ["/t.T/Work"]


def test_all_succeeds_once_every_call_has(fan_out):
    client, call, (a, b, c) = fan_out("fanout: all, merge: concat")
    client.reply(c, b"c")
    client.reply(a, b"a")
    assert not call.done()
    b.reply(b"b")
    assert (call.result(), coverage(call)) == (b"abc", ["3/3"])


def test_all_is_decided_by_the_first_failure_and_cancels_the_rest(fan_out, shards):
    client, call, (a, b, c) = fan_out("fanout: all, merge: concat")
    client.reply(a, b"a")
    b.context.set_trailing_metadata([("x-why", "gone")])
    b.fail(Code.NOT_FOUND, "no such índex")
    assert outcome(call) == (Code.NOT_FOUND, "no such índex")
    assert coverage(call) == ["1/3", f"{shards[1].address} NOT_FOUND"]
    assert dict(call.trailing_metadata())["x-why"] == "gone"
    assert c.ended.wait(PATIENCE)


def test_partial_waits_for_every_call_and_answers_with_the_successes(fan_out, shards):
    client, call, (a, b, c) = fan_out("fanout: partial, merge: concat")
    client.reply(a, b"a")
    client.fail(b, Code.INTERNAL)
    assert not call.done()
    c.reply(b"c")
    assert (call.result(), coverage(call)) == (b"ac", ["2/3", f"{shards[1].address} INTERNAL"])


def test_partial_answers_at_its_deadline_with_what_it_has(serve, backend, cleanup):
    straggler = Worker(cleanup)
    client = Fanout(
        serve, [backend(answering(b"a")), straggler], "fanout: partial, merge: concat, timeout: 2s"
    )
    call = client.start()
    assert call.result() == b"a"
    assert coverage(call) == ["1/2", f"{straggler.address} DEADLINE_EXCEEDED"]
    assert straggler.next().ended.wait(PATIENCE)


def test_the_calls_of_partial_carry_a_deadline_that_is_50_ms_shorter(fan_out):
    _, _, calls = fan_out("fanout: partial, merge: concat, timeout: 20s")
    for call in calls:
        assert 0 < call.context.time_remaining() < 19.96  # grpcio rounds up.


@pytest.mark.parametrize("policy", ["all", "partial", "first", "quorum"])
def test_a_deadline_that_no_call_meets_is_exceeded(serve, shards, policy):
    call = Fanout(serve, shards, f"fanout: {policy}, merge: one, timeout: 50ms").start()
    assert (call.code(), coverage(call)[0]) == (Code.DEADLINE_EXCEEDED, "0/3")


def test_first_outlasts_a_failure_and_is_decided_by_a_success(fan_out, shards):
    client, call, (a, b, c) = fan_out("fanout: first")
    client.fail(a, Code.ABORTED)
    c.reply(b"c")
    assert (call.result(), coverage(call)) == (b"c", ["1/3", f"{shards[0].address} ABORTED"])
    assert b.ended.wait(PATIENCE)


def test_a_message_does_not_win_until_its_call_has_succeeded(fan_out):
    client, call, (a, b, _) = fan_out("fanout: first")
    a.send(b"a")
    client.fail(a, Code.DATA_LOSS)
    b.reply(b"b")
    assert call.result() == b"b"


def test_a_quorum_is_a_majority_of_successes_that_need_not_agree(fan_out):
    client, call, (a, b, c) = fan_out("fanout: quorum")
    client.reply(c, b"yes")
    assert not call.done()
    a.reply(b"no")
    assert (call.result(), coverage(call)) == (b"yes", ["2/3"])
    assert b.ended.wait(PATIENCE)


def test_half_is_not_a_majority(serve, backend):
    endpoints = [backend(), backend(failing(Code.ABORTED, "no"))]
    assert outcome(Fanout(serve, endpoints, "fanout: quorum").start()) == (Code.ABORTED, "no")


def test_a_quorum_fails_as_soon_as_it_is_out_of_reach(fan_out):
    client, call, (a, b, c) = fan_out("fanout: quorum")
    client.fail(b, Code.ABORTED, "stale")
    assert not call.done()
    a.fail(Code.ABORTED, "stale")
    assert outcome(call) == (Code.ABORTED, "2 of 3 calls failed: 2 x ABORTED (stale)")
    assert c.ended.wait(PATIENCE)


def test_a_quorum_can_be_named(fan_out):
    client, call, (a, b, c) = fan_out("fanout: {policy: quorum, quorum: 3}, merge: concat")
    client.reply(a, b"a")
    client.reply(b, b"b")
    c.reply(b"c")
    assert call.result() == b"abc"


def test_wait_for_all_lets_the_rest_finish_after_a_success(fan_out, shards):
    client, call, (a, b, c) = fan_out("fanout: {policy: first, wait_for_all: true}")
    client.reply(b, b"b")
    client.reply(a, b"a")
    assert not call.done() and not c.ended.is_set()
    c.fail(Code.INTERNAL)
    assert (call.result(), coverage(call)) == (b"b", ["2/3", f"{shards[2].address} INTERNAL"])


def test_wait_for_all_lets_the_rest_finish_after_a_failure(fan_out, shards):
    client, call, (a, b, c) = fan_out("fanout: {policy: all, wait_for_all: true}, merge: one")
    client.fail(a, Code.ABORTED, "no")
    client.reply(b, b"b")
    c.reply(b"c")
    assert outcome(call) == (Code.ABORTED, "no")
    assert coverage(call) == ["2/3", f"{shards[0].address} ABORTED"]


@pytest.mark.parametrize("policy", ["all", "{policy: first, wait_for_all: true}"])
def test_a_clients_cancel_reaches_every_endpoint(fan_out, policy):
    client, call, calls = fan_out(f"fanout: {policy}, merge: one")
    client.cancel(call)
    assert [each.ended.wait(PATIENCE / 2) for each in calls] == [True] * 3


# Endpoints that are down.


def test_an_endpoint_that_is_down_is_a_failure_every_time(serve, backend, cleanup):
    dead = dead_address(cleanup)
    client = Fanout(serve, [dead, backend()], "fanout: partial, merge: concat")
    for _ in ("finding out", "already knowing"):
        call = client.start(b"x")
        assert (call.result(), coverage(call)) == (b"x", ["1/2", f"{dead} UNAVAILABLE"])


def test_an_endpoint_that_is_down_fails_all(serve, cleanup):
    dead = dead_address(cleanup)
    call = Fanout(serve, [Worker(cleanup), dead], "fanout: all, merge: concat").start()
    message = f"upstream shards: {dead} is down: Connection refused"
    assert outcome(call) == (Code.UNAVAILABLE, message)
    assert coverage(call) == ["0/2", f"{dead} UNAVAILABLE"]


def test_wait_for_ready_waits_for_an_endpoint_to_come_up(serve, backend, cleanup):
    late, early = dead_address(cleanup), backend()
    client = Fanout(serve, [late, early], "fanout: all, merge: concat, wait_for_ready: true")
    call = client.start(b"x")
    client.gateway.await_log("is down")
    backend(address=late)
    assert (call.result(), coverage(call), len(early.paths)) == (b"xx", ["2/2"], 1)


def test_wait_for_ready_ends_at_the_deadline(serve, cleanup):
    dead = dead_address(cleanup)
    client = Fanout(serve, [dead], "fanout: first, wait_for_ready: true, timeout: 50ms")
    client.start()
    client.gateway.await_log("is down")
    message = f"the deadline passed while waiting for upstream shards: {dead} to come up"
    assert outcome(client.start()) == (Code.DEADLINE_EXCEEDED, message)


# Causes.


def test_the_root_cause_is_the_first_failure_that_is_not_a_cancellation(fan_out):
    client, call, (a, b, c) = fan_out("fanout: partial, merge: concat")
    client.fail(a, Code.CANCELLED)
    client.fail(c, Code.DATA_LOSS, "bad disk")
    b.fail(Code.INTERNAL, "bug")
    assert outcome(call) == (
        Code.DATA_LOSS,
        "3 of 3 calls failed: 1 x DATA_LOSS (bad disk); 1 x CANCELLED; 1 x INTERNAL (bug)",
    )


def test_details_that_every_failure_shares_pass_with_their_message(serve, cleanup):
    shard = ManyPorts(
        cleanup, 3, failing(Code.INVALID_ARGUMENT, "bad", [("grpc-status-details-bin", b"\1\2")])
    )
    call = Fanout(serve, shard.addresses, "fanout: first").start()
    assert outcome(call) == (Code.INVALID_ARGUMENT, "bad")
    assert dict(call.trailing_metadata())["grpc-status-details-bin"] == b"\1\2"


def test_details_are_dropped_from_a_summary_that_they_would_contradict(serve, backend):
    details = [("grpc-status-details-bin", b"\1\2")]
    shards = [backend(failing(Code.ABORTED, message, details)) for message in "ab"]
    call = Fanout(serve, shards, "fanout: first").start()
    assert call.code() == Code.ABORTED
    assert "grpc-status-details-bin" not in dict(call.trailing_metadata())


def test_a_default_client_gets_the_status_of_hundreds_of_long_failures(serve, cleanup):
    serials = iter(range(300))
    shard = ManyPorts(
        cleanup, 300, lambda _, context: context.abort(Code.ABORTED, f"{next(serials)}{'é' * 600}")
    )
    call = Fanout(serve, shard.addresses, "fanout: partial, merge: concat").start()
    assert call.code() == Code.ABORTED
    assert call.details().startswith("300 of 300 calls failed: 1 x ABORTED (")
    assert call.details().endswith("é...); 294 more x ABORTED")
    succeeded, *failed = coverage(call)
    assert succeeded == "0/300" and failed
    assert set(failed) <= {f"{address} ABORTED" for address in shard.addresses}


def test_the_list_of_failures_leaves_room_for_large_details(serve, cleanup):
    details = [("grpc-status-details-bin", bytes(range(250)) * 12)]
    shard = ManyPorts(cleanup, 100, failing(Code.ABORTED, "m" * 3000, details))
    call = Fanout(serve, shard.addresses, "fanout: first").start()
    assert outcome(call) == (Code.ABORTED, "m" * 3000)
    assert coverage(call)[:2] == ["0/100", f"{shard.addresses[0]} ABORTED"]


def test_the_list_of_failures_leaves_room_for_the_trailers_of_a_success(serve, backend):
    def traced(requests, context):
        context.set_trailing_metadata([("x-trace", "t" * 7000)])
        yield from requests

    dead = [f"unix:/nonexistent/{index}" for index in range(200)]
    client = Fanout(serve, [backend(traced), *dead], "fanout: partial, merge: concat")
    call = client.start(b"x")
    assert (call.result(), coverage(call)[:2]) == (b"x", ["1/201", f"{dead[0]} UNAVAILABLE"])


# Trees of gateways.


def test_a_tree_adds_up_its_leaves(serve, backend):
    route = "fanout: all, merge: concat"
    a, b, c, d, e = (backend(answering(letter.encode())) for letter in "abcde")
    call = Fanout(serve, [Fanout(serve, [a, b], route), c, Fanout(serve, [d, e], route)], route)
    call = call.start()
    assert (call.result(), coverage(call)) == (b"abcde", ["5/5"])


def test_a_degraded_subtree_passes_partial_and_fails_all(serve, backend):
    good, bad = backend(), backend(failing(Code.DATA_LOSS))
    subtree = Fanout(serve, [good, bad], "fanout: partial, merge: concat")
    call = Fanout(serve, [subtree, good], "fanout: partial, merge: concat").start(b"x")
    assert (call.result(), coverage(call)) == (b"xx", ["2/3", f"{bad.address} DATA_LOSS"])

    call = Fanout(serve, [subtree], "fanout: all, merge: concat").start()
    assert outcome(call) == (
        Code.DATA_LOSS,
        f"upstream shards: {subtree.address} answered for only 1 of its 2 endpoints: "
        f"{bad.address} DATA_LOSS",
    )
    assert coverage(call) == ["1/2", f"{bad.address} DATA_LOSS"]


def test_replicas_that_needed_only_one_answer_do_not_fail_all_at_any_height(
    serve, backend, cleanup
):
    client = Fanout(serve, [Worker(cleanup), backend()], "fanout: first")
    for _ in range(2):
        client = Fanout(serve, [client], "fanout: all, merge: concat")
        call = client.start(b"x")
        assert (call.result(), coverage(call)) == (b"x", ["1/2"])


def test_a_degraded_subtree_fails_all_for_its_own_cause_and_not_a_spare_replicas(
    serve, backend, cleanup
):
    spare, bad = dead_address(cleanup), backend(failing(Code.DATA_LOSS))
    replicas = Fanout(serve, [spare, backend()], "fanout: {policy: first, wait_for_all: true}")
    subtree = Fanout(serve, [replicas, bad], "fanout: partial, merge: concat")
    call = Fanout(serve, [subtree], "fanout: all, merge: concat").start()
    assert call.code() == Code.DATA_LOSS
    assert coverage(call) == ["1/3", f"{bad.address} DATA_LOSS", f"{spare} UNAVAILABLE"]


def test_a_leafs_failure_and_a_clients_cancel_cross_a_tree(serve, shards):
    route = "fanout: all, merge: concat"
    client = Fanout(serve, [Fanout(serve, shards[:2], route), shards[2]], route)
    call = client.start()
    a, b, c = (shard.next() for shard in shards)
    a.fail(Code.NOT_FOUND, "gone")
    assert outcome(call) == (Code.NOT_FOUND, "gone")
    assert coverage(call) == ["0/3", f"{shards[0].address} NOT_FOUND"]
    assert b.ended.wait(PATIENCE) and c.ended.wait(PATIENCE)

    call = client.start()
    calls = [shard.next() for shard in shards]
    client.cancel(call)
    assert [each.ended.wait(PATIENCE / 2) for each in calls] == [True] * 3
