"""`retry` and `hedge`, with real gRPC servers that the test steps."""

import grpc
import pytest

from fanout_support import METHOD, Client, Worker, listed
from gateway import PATIENCE
from grpc_backend import dead_address, failure
from proxy_support import answer, named
from typed_backend import BUILTIN, SEARCH, fails, hits, post

pytest_plugins = ["rig"]
Code = grpc.StatusCode


@pytest.fixture
def route(serve):
    def start(endpoints, route, upstream=""):
        gateway = serve(f"""
            upstreams:
              main: {{endpoints: {listed(*endpoints)}, eject: off, {upstream}}}
            routes:
              - {{match: /t., upstream: main, {route}}}
              - {{match: /search., upstream: main, {route}}}
              - {{match: /t.T/Plain, upstream: main}}
              - {{match: /fangate.v1.Fanout/, upstream: local}}""")
        client = Client(gateway)
        client.gateway = gateway
        return client

    return start


def in_turn(*handlers):
    rest = iter(handlers)
    return lambda requests, context: next(rest)(requests, context)


def test_retries_alternate_and_the_last_failure_is_the_callers(route, cleanup):
    a, b = Worker(cleanup), Worker(cleanup)
    call = route([a, b], "retry: {attempts: 4, codes: [ABORTED, unavailable]}").start(b"ask")
    for number, worker in enumerate([a, b, a, b]):
        served = worker.next()
        assert served.request == b"ask"
        served.context.set_trailing_metadata([("x-attempt", str(number))])
        served.fail(Code.ABORTED, f"failure {number}")
    assert (call.code(), call.details()) == (Code.ABORTED, "failure 3")
    assert dict(call.trailing_metadata()) == {"x-attempt": "3"}


def test_a_retry_says_so_and_has_less_time(rig):
    client, server = rig.pair(route="retry: 2, timeout: 60s")
    call, first = client.call(), server.next()
    first.reset(7)  # REFUSED_STREAM, which is sent again for free and is no attempt.
    second = server.next()
    second.peer.close()
    third = server.next()
    heads = [served.await_head() for served in [first, second, third]]
    assert [head.get("grpc-previous-rpc-attempts") for head in heads] == [None, None, "1"]
    assert int(heads[2]["grpc-timeout"][:-1]) < int(heads[0]["grpc-timeout"][:-1])
    third.await_end().reply(b"at last")
    assert answer(call) == "at last"


def test_a_retired_connection_does_not_move_a_call_off_its_hashed_endpoint(rig):
    servers = [rig.server(named(name)) for name in "ab"]
    client = rig.client(rig.proxy(*servers, upstream="balance: {hash: key}", route="retry: 2"))
    home = answer(client.call("/t.T/Call", ("key", "k")))
    server = servers["ab".index(home)]
    server.handler = None
    call, crossed = client.call("/t.T/Call", ("key", "k")), server.next()
    server.handler = named(home)
    crossed.peer.goaway(crossed.id - 2)
    assert answer(call) == home


def test_a_call_whose_reply_has_begun_is_not_retried(route, cleanup):
    worker = Worker(cleanup)
    replies = route([worker], "retry: 3").channel.unary_stream(METHOD)(b"", timeout=PATIENCE)
    served = worker.next()
    served.send(b"first")
    served.fail(Code.UNAVAILABLE, "too late")
    assert next(replies) == b"first" and failure(next, replies).details() == "too late"


@pytest.mark.parametrize("size, attempts", [(65536 - 5, 3), (65536 - 4, 1)])
def test_only_64_kib_are_kept(route, backend, size, attempts):
    def handler(requests, context):
        context.abort(Code.UNAVAILABLE, str(len(next(requests))))

    server = backend(handler)
    assert route([server], "retry: 3").start(bytes(size)).details() == str(size)
    assert len(server.paths) == attempts


def test_a_backend_can_refuse_a_retry(route, backend):
    server = backend(fails(Code.UNAVAILABLE, "go away", [("grpc-retry-pushback-ms", "-1")]))
    assert route([server], "retry: 3").start().details() == "go away"
    assert len(server.paths) == 1


def test_an_endpoint_that_fails_everything_gets_only_its_share(route, backend):
    bad, good = backend(fails(Code.UNAVAILABLE, "broken")), backend()
    call = route([bad, good], "retry: {backoff: 0}").channel.unary_unary(METHOD)
    assert [call(b"x", timeout=PATIENCE) for _ in range(20)] == [b"x"] * 20
    assert len(bad.paths) == 10


def test_the_budget_bounds_a_storm(route, backend):
    server = backend(fails(Code.UNAVAILABLE, "broken"))
    client = route([server], "retry: {backoff: 0}", "retry_budget: {percent: 25, floor: 0}")
    call = client.channel.unary_unary(METHOD)
    assert {failure(call, b"", timeout=PATIENCE).details() for _ in range(40)} == {"broken"}
    assert 40 < len(server.paths) <= 50


def test_a_retry_queues_for_a_slot_on_another_endpoint(route, cleanup):
    a, b = Worker(cleanup), Worker(cleanup)
    client = route([a, b], "retry: {backoff: 0}", "slots: 1")
    call, first = client.start(b"retried"), a.next()
    _, blocker = client.start(b"blocker"), b.next()
    client.start(b"later", "/t.T/Plain")
    first.fail(Code.UNAVAILABLE)
    later = a.next()
    assert later.request == b"later"
    later.reply()
    blocker.reply()
    b.next().reply()
    assert call.result() == b"retried" and len(a.paths) == 2


def test_a_fanout_retries_each_endpoint_on_its_own(route, cleanup):
    a, b = Worker(cleanup), Worker(cleanup)
    call = route([a, b], "fanout: all, merge: concat, retry: 2").start()
    a.next().reply(b"a")
    b.next().fail(Code.UNAVAILABLE)
    b.next().reply(b"b")
    assert call.result() == b"ab" and len(a.paths) == 1


def test_json_and_gather_calls_are_retried(route, typed):
    flaky = in_turn(*[fails(Code.UNAVAILABLE, "once"), hits(total=7)] * 2)
    client = route([typed(SEARCH, {"Query": flaky})], "retry: 2")
    assert post(client.gateway, "/search.Search/Query", {}).json == {"total": "7"}
    gather = BUILTIN["fangate.v1.GatherRequest"](calls=[{"method": "/search.Search/Query"}])
    reply = client.start(gather.SerializeToString(), "/fangate.v1.Fanout/Gather").result()
    assert BUILTIN["fangate.v1.GatherResponse"].FromString(reply).succeeded == 1


@pytest.mark.parametrize("upstream", ["", "slots: 1"])
@pytest.mark.parametrize("winner", [0, 1])
def test_the_first_to_answer_wins_and_the_other_is_cancelled(route, cleanup, winner, upstream):
    a, b = Worker(cleanup), Worker(cleanup)
    client = route([a, b], "hedge: 5ms", upstream)
    replies = client.channel.unary_stream(METHOD)(b"ask", timeout=PATIENCE)
    attempts = [a.next(), b.next()]
    attempts[winner].send(b"1")
    assert next(replies) == b"1" and attempts[1 - winner].ended.wait(PATIENCE)
    attempts[winner].reply(bytes(3 << 20))
    assert list(replies) == [bytes(3 << 20)]


def test_a_cancel_ends_both_attempts(route, cleanup):
    a, b = Worker(cleanup), Worker(cleanup)
    client = route([a, b], "hedge: 5ms")
    call, attempts = client.start(), [a.next(), b.next()]
    client.cancel(call)
    assert all(attempt.ended.wait(PATIENCE) for attempt in attempts)


def test_a_hedge_never_goes_to_the_same_endpoint(route, cleanup):
    worker = Worker(cleanup)
    client = route([worker, dead_address(cleanup)], "hedge: 5ms")
    call, served = client.start(b"ask"), worker.next()
    client.gateway.await_log("is down")
    client.start(method="/t.T/Plain")
    worker.next().reply()
    served.reply()
    assert call.result() == b"ask" and worker.paths == [METHOD, "/t.T/Plain"]
