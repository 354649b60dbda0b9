"""fangate.v1.Fanout: many calls for the price of one round trip."""

import queue
import socket
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import any_pb2, json_format

from gateway import PATIENCE
from grpc_backend import Latched, dead_address, failure
from typed_backend import BUILTIN, SEARCH, fails, hits, post

Gather, Response, Result = (
    BUILTIN[f"fangate.v1.{name}"] for name in ["GatherRequest", "GatherResponse", "Result"]
)
ECHO, QUERY, HELD = "/search.Search/Echo", "/search.Search/Query", "/search.Search/Chat"
FAIL = "/search.Search/Index"
Code = grpc.StatusCode


@pytest.fixture
def farm(serve, typed, cleanup):
    """Two shards, which hold calls to HELD and fail those to FAIL; and a dead endpoint."""
    held, dead = Latched(), dead_address(cleanup)
    broken = fails(Code.DATA_LOSS, "disk é" * 200)
    shards = [
        typed(SEARCH, {"Query": hits((name, 1)), "Chat": held, "Index": broken}) for name in "ab"
    ]
    names = [shard.address for shard in shards]
    gateway = serve(f"""
        upstreams:
          shards: {{endpoints: [{names[0]}, {names[1]}]}}
          mixed: {{endpoints: [{names[0]}, {dead}]}}
          slotted: {{endpoints: [{names[0]}], slots: 1}}
        routes:
          - {{match: /search., upstream: shards}}
          - {{match: /search., headers: {{via: mixed}}, upstream: mixed}}
          - {{match: /search., headers: {{via: slot}}, upstream: slotted}}
          - {{match: /search., headers: {{via: all}}, upstream: shards, fanout: all, merge: concat}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")
    channel = gateway.channel(("grpc.max_receive_message_length", -1))
    path = "/fangate.v1.Fanout/Gather"
    unary = channel.unary_unary(path, Gather.SerializeToString, Response.FromString)
    stream = channel.unary_stream(path + "Stream", Gather.SerializeToString, Result.FromString)
    return SimpleNamespace(
        gateway=gateway,
        channel=channel,
        shards=shards,
        names=names,
        dead=dead,
        held=held,
        gather=lambda timeout=PATIENCE, **fields: unary(Gather(**fields), timeout),
        start=lambda **fields: unary.future(Gather(**fields), PATIENCE),
        stream=lambda **fields: stream(Gather(**fields), PATIENCE),
    )


def echoes(count, tag=b""):
    return [dict(method=ECHO, payload=b"%s%d" % (tag, i)) for i in range(count)]


def codes(response):
    return [result.code for result in response.results]


def details_of(error):
    """The GatherResponse in a google.rpc.Status, whose last field is the Any that holds it."""
    status = dict(error.trailing_metadata())["grpc-status-details-bin"]
    url = b"type.googleapis.com/fangate.v1.GatherResponse"
    return Response.FromString(any_pb2.Any.FromString(status[status.index(url) - 2 :]).value)


@pytest.mark.parametrize("policy", ["ALL", "TRY", "PARTIAL", "FIRST", "QUORUM"])
def test_no_calls_is_a_success_with_no_results(farm, policy):
    assert farm.gather(policy=policy) == Response()
    assert list(farm.stream(policy=policy)) == []


@pytest.mark.parametrize("count", [1, 20, 4096])
def test_results_come_in_the_order_of_the_calls(farm, count):
    response = farm.gather(calls=echoes(count))
    expected = [(i, b"%d" % i) for i in range(count)]
    assert [(r.index, r.payload) for r in response.results] == expected
    assert (response.succeeded, response.failed, response.cancelled) == (count, 0, 0)
    assert all(r.target in farm.names and r.elapsed.ToNanoseconds() > 0 for r in response.results)


def test_ten_gathers_of_twenty_at_once_keep_their_own_results(farm):
    batches = [echoes(20, b"%d-" % i) for i in range(10)]
    for calls, gather in [(calls, farm.start(calls=calls)) for calls in batches]:
        assert [r.payload for r in gather.result().results] == [c["payload"] for c in calls]


@pytest.mark.parametrize(
    "calls",
    [
        echoes(4097),
        [dict(method=ECHO, target="*")] * 2049,
        [dict(method=ECHO, metadata={"via": "all"})] * 2049,
    ],
    ids=["listed", "by broadcasts", "by fan-out routes"],
)
def test_4097_calls_are_refused_before_any_is_made(farm, calls):
    error = failure(farm.gather, calls=calls)
    assert error.code() == Code.RESOURCE_EXHAUSTED and "limits.fanout_calls" in error.details()
    assert farm.shards[0].paths == farm.shards[1].paths == []


def test_a_star_calls_every_endpoint_and_a_name_calls_that_one(farm):
    calls = [dict(target="*"), dict(target=farm.names[1]), dict(metadata={"via": "all"})]
    response = farm.gather(calls=calls, defaults=dict(method=QUERY))
    found = [
        (r.index, r.target, [hit["id"] for hit in json_format.MessageToDict(r.json)["hits"]])
        for r in response.results
    ]
    a, b = farm.names
    assert found == [(0, a, ["a"]), (0, b, ["b"]), (1, b, ["b"]), (2, "", ["a", "b"])]


def test_good_and_bad_methods_targets_and_requests_alternate(farm):
    reserved = [":authority", "Connection", "trailer", "grpc-timeout", "fangate-hops", "host"]
    bad = [
        (dict(method="/other.Thing/Do"), 12, "no route"),
        (dict(method="/search.Search/Nope", payload=b""), 12, "Method not found"),
        (dict(method="/search.Search/Nope", json=dict(struct_value={})), 12, "has no method"),
        (dict(), 3, "no method"),
        (dict(method="/search.Search/../x"), 3, "dot segment"),
        (dict(method="/search.Search/E\r\ncho"), 3, "not of the form"),
        (dict(method="/fangate.v1.Fanout/Gather"), 3, "nested"),
        (dict(method=ECHO, target=farm.dead), 3, "not an endpoint of upstream shards"),
        (dict(method=ECHO, target=farm.dead, metadata={"via": "mixed"}), 14, "is down"),
        (dict(method=ECHO, json=dict(string_value="x")), 3, "expected an object"),
        (dict(method=ECHO, timeout=dict(seconds=-1)), 3, "negative"),
        (dict(method=ECHO, metadata={"x": "a\nb"}), 3, "printable"),
        (dict(method=ECHO, metadata={"x-bin": "two words"}), 3, "base64"),
        *((dict(method=ECHO, metadata={key: "1"}), 3, key) for key in reserved),
    ]
    calls = [call for pair in zip(echoes(len(bad)), (call for call, *_ in bad)) for call in pair]
    response = farm.gather(calls=calls, policy="TRY")
    assert codes(response)[::2] == [0] * len(bad)
    for result, (_, code, cause) in zip(response.results[1::2], bad):
        assert (result.code, cause in result.message) == (code, True), result
    assert (response.succeeded, response.failed) == (len(bad), len(bad))


def test_a_target_is_never_dialled(farm, cleanup):
    stranger = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    call = dict(method=ECHO, target="127.0.0.1:%d" % stranger.getsockname()[1])
    assert failure(farm.gather, calls=[call]).code() == Code.INVALID_ARGUMENT
    stranger.setblocking(False)
    pytest.raises(BlockingIOError, stranger.accept)


def test_gather_is_unreachable_unless_routed(serve, typed):
    gateway = serve(f"""
        upstreams: {{search: {{endpoints: [{typed(SEARCH).address}]}}}}
        routes: [{{match: /search., upstream: search}}]""")
    assert post(gateway, "/fangate.v1.Fanout/Gather").status == 404


def test_metadata_is_the_callers_then_the_defaults_then_the_calls(farm):
    unary = farm.channel.unary_unary("/fangate.v1.Fanout/Gather")
    request = Gather(
        defaults=dict(method=HELD, payload=b"", metadata={"a": "default", "b": "default"}),
        calls=[dict(metadata={"B": "own"})],
    )
    gather = unary.future(request.SerializeToString(), PATIENCE, [("c", "caller")])
    call = farm.held.next()
    metadata = [pair for pair in call.context.invocation_metadata() if len(pair[0]) == 1]
    assert sorted(metadata) == [("a", "default"), ("b", "own"), ("c", "caller")]
    call.reply()
    assert Response.FromString(gather.result()).succeeded == 1


def test_each_call_has_its_own_timeout(farm):
    short, long = dict(nanos=50_000_000), dict(seconds=1000)
    calls = [dict(method=HELD, payload=b"", timeout=short), dict(method=ECHO, timeout=long)] * 3
    assert codes(farm.gather(calls=calls, policy="TRY")) == [4, 0] * 3


def test_all_fails_with_the_root_cause_and_cancels_the_rest(farm):
    gather = farm.start(calls=[dict(method=HELD, payload=b"%d" % i) for i in range(3)])
    first, *others = sorted((farm.held.next() for _ in range(3)), key=lambda call: call.request)
    first.fail(Code.NOT_FOUND, "no such row")
    error = gather.exception()
    assert (error.code(), error.details()) == (Code.NOT_FOUND, "no such row")
    details = details_of(error)
    assert (details.succeeded, details.failed, details.cancelled) == (0, 1, 2)
    assert [(r.index, r.code, r.message) for r in details.results] == [(0, 5, "no such row")]
    assert all(call.ended.wait(PATIENCE) for call in others)


def test_the_status_of_hundreds_of_failures_fits_in_4_kib(farm):
    calls = [dict(method=FAIL, payload=b"")] * 300 + echoes(1)
    error = failure(farm.gather, calls=calls, wait_for_all=True)
    details = details_of(error)
    assert (error.code(), details.failed, details.succeeded) == (Code.DATA_LOSS, 300, 1)
    assert details.results and not any(r.HasField("payload") for r in details.results)
    encoded = len(dict(error.trailing_metadata())["grpc-status-details-bin"]) * 4 / 3
    assert encoded + 3 * len(error.details().encode()) <= 4096


@pytest.mark.parametrize(
    "terms, good, bad, code",
    [
        (dict(policy="TRY"), 0, 2, Code.OK),
        (dict(policy="PARTIAL"), 1, 2, Code.OK),
        (dict(policy="PARTIAL"), 0, 2, Code.DATA_LOSS),
        (dict(policy="FIRST"), 1, 2, Code.OK),
        (dict(policy="FIRST"), 0, 2, Code.DATA_LOSS),
        (dict(policy="QUORUM"), 2, 1, Code.OK),
        (dict(policy="QUORUM"), 2, 2, Code.DATA_LOSS),
        (dict(policy="QUORUM", quorum=1), 1, 3, Code.OK),
        (dict(policy="QUORUM", quorum=3), 2, 0, Code.INVALID_ARGUMENT),
        (dict(policy=9), 1, 0, Code.INVALID_ARGUMENT),
    ],
)
def test_the_policy_decides(farm, terms, good, bad, code):
    calls = [dict(method=FAIL, payload=b"")] * bad + echoes(good)
    assert farm.start(calls=calls, **terms).code() == code


def test_first_marks_the_calls_that_it_cancelled(farm):
    response = farm.gather(calls=[dict(method=HELD, payload=b""), *echoes(1)], policy="FIRST")
    assert [(r.code, r.cancelled) for r in response.results] == [(1, True), (0, False)]
    assert (response.succeeded, response.failed, response.cancelled) == (1, 0, 1)
    assert response.results[0].target in farm.names


@pytest.mark.parametrize("via", ["shards", "slot"])
def test_a_call_that_is_cut_short_names_its_endpoint(farm, via):
    calls = [dict(payload=b"cut", metadata={"via": via}), dict(payload=b"answered")]
    gather = farm.start(defaults=dict(method=HELD), calls=calls, policy="FIRST")
    held = {call.request: call for call in [farm.held.next(), farm.held.next()]}
    held[b"answered"].reply(b"")
    cut, _ = gather.result().results
    assert cut.cancelled and cut.target in farm.names


def test_partial_answers_before_the_deadline_with_what_it_has(farm):
    body = dict(calls=[dict(method=HELD), dict(method=ECHO)], policy="PARTIAL")
    # curl has no deadline of its own to race with.
    response = post(farm.gateway, "/fangate.v1.Fanout/Gather", body, "-H", "grpc-timeout: 2S")
    assert [result.get("code", 0) for result in response.json["results"]] == [4, 0]


def test_wait_for_ready_waits_for_a_dead_target(farm, typed):
    call = dict(method=ECHO, payload=b"x", target=farm.dead, metadata={"via": "mixed"})
    gather = farm.start(calls=[call], wait_for_ready=True)
    farm.gateway.await_log("is down")
    typed(SEARCH, address=farm.dead)
    assert gather.result().results[0].payload == b"x"


def test_a_stream_sends_each_result_as_it_arrives_then_the_status(farm):
    results = farm.stream(calls=[dict(method=HELD, payload=b""), *echoes(1)])
    assert next(results).index == 1
    farm.held.next().fail(Code.ABORTED, "late")
    assert next(results).code == 10
    error = failure(next, results)
    assert (error.code(), details_of(error).succeeded) == (Code.ABORTED, 1)


def test_curl_gathers_json_and_is_warned_of_rounded_integers(farm):
    ids = ["9007199254740993", 5, 2**53]
    calls = [dict(method=ECHO[1:], json={"user_id": i}) for i in ids]
    response = post(farm.gateway, "/fangate.v1.Fanout/Gather", dict(calls=calls, policy="TRY"))
    exact, small, rounded = response.json["results"]
    assert (exact["json"], small["json"]) == ({"userId": ids[0]}, {"userId": "5"})
    assert rounded["code"] == 3 and "string" in rounded["message"]

    response = post(farm.gateway, "/fangate.v1.Fanout/Gather", dict(calls=[dict(method=FAIL)]))
    assert (response.status, response.json["details"][0]["failed"]) == (500, 1)


def test_with_no_request_and_no_types_the_result_is_a_payload(farm):
    farm.shards[0].reflection = farm.shards[1].reflection = None
    (result,) = farm.gather(calls=[dict(method=QUERY, target=farm.names[0])]).results
    assert SEARCH["search.Reply"].FromString(result.payload).hits[0].id == "a"


def test_a_default_payload_is_held_once(serve, typed):
    sink = typed(SEARCH, {"Echo": lambda requests, _: iter([b"%d" % len(next(requests))])})
    gateway = serve(f"""
        upstreams: {{sink: {{endpoints: [{sink.address}]}}}}
        routes: [{{match: /search., upstream: sink}}, {{match: /fangate., upstream: local}}]
        limits: {{buffered_bytes: 8MiB}}""")
    request = Gather(calls=[{}] * 30, defaults=dict(method=ECHO, payload=bytes(1 << 20)))
    unary = gateway.channel().unary_unary("/fangate.v1.Fanout/Gather")
    response = Response.FromString(unary(request.SerializeToString(), PATIENCE))
    assert [result.payload for result in response.results] == [b"1048576"] * 30


def test_default_json_is_read_as_each_calls_own_type(farm):
    calls = [{}, dict(method="/grpc.health.v1.Health/Check")] * 2
    body = dict(policy="TRY", calls=calls, defaults=dict(method=ECHO, json={"text": "a"}))
    results = post(farm.gateway, "/fangate.v1.Fanout/Gather", body).json["results"]
    assert [result.get("json") or result["code"] for result in results] == [{"text": "a"}, 3] * 2


def test_each_of_many_metadata_keys_overrides_its_own_default(farm):
    own = {f"k{i}": "own" for i in range(0, 100, 2)}
    default = {f"k{i}": "default" for i in range(0, 100, 3)}
    defaults = dict(method=HELD, payload=b"", metadata=default)
    gather = farm.start(calls=[dict(metadata=own)], defaults=defaults)
    call = farm.held.next()
    seen = [tuple(pair) for pair in call.context.invocation_metadata() if pair[0][0] == "k"]
    assert sorted(seen) == sorted({**default, **own}.items())
    call.reply()
    assert gather.result().succeeded == 1


def test_default_metadata_cannot_multiply_a_small_request(farm):
    defaults = dict(method="/no.Such/Route", metadata={"bulk": "x" * 60000})
    error = failure(farm.gather, policy="TRY", calls=[{}] * 4096, defaults=defaults)
    assert error.code() == Code.RESOURCE_EXHAUSTED and "metadata adds up" in error.details()
    assert codes(farm.gather(policy="TRY", calls=[{}] * 20, defaults=defaults)) == [12] * 20


# A cancel at every stage. After each, the gateway's clean exit shows that nothing was left behind.


def test_a_cancel_before_the_request_has_ended_makes_no_call(farm):
    requests = queue.SimpleQueue()
    requests.put(Gather(calls=echoes(1)).SerializeToString())
    gather = farm.channel.stream_unary("/fangate.v1.Fanout/Gather").future(iter(requests.get, None))
    assert farm.gather() == Response()
    gather.cancel()
    requests.put(None)
    assert farm.gather() == Response()
    assert farm.shards[0].paths == farm.shards[1].paths == []


def test_a_cancel_while_the_types_are_being_learned_makes_no_call(farm):
    learning = Latched()
    farm.shards[0]._reflect = farm.shards[1]._reflect = learning
    gather = farm.start(calls=[dict(method=ECHO)])
    reflection = learning.next()
    gather.cancel()
    assert farm.gather() == Response()
    reflection.fail(Code.INTERNAL)
    assert farm.gather(calls=[dict(method=QUERY, payload=b"")]).succeeded == 1
    assert farm.shards[0].calls + farm.shards[1].calls == [QUERY]


def test_a_cancel_while_waiting_for_an_endpoint_leaves_nothing_to_send(farm, typed):
    call = dict(method=ECHO, payload=b"", target=farm.dead, metadata={"via": "mixed"})
    gather = farm.start(calls=[call], wait_for_ready=True)
    farm.gateway.await_log("is down")
    gather.cancel()
    assert farm.gather() == Response()
    revived = typed(SEARCH, address=farm.dead)
    assert farm.gather(calls=[{**call, "method": QUERY}], wait_for_ready=True).succeeded == 1
    assert revived.paths == [QUERY]


def test_a_cancel_reaches_the_running_call_and_empties_the_queue(farm):
    slotted = dict(payload=b"", metadata={"via": "slot"})
    gather = farm.start(calls=[dict(method=HELD, **slotted)] * 3)
    running = farm.held.next()
    gather.cancel()
    assert running.ended.wait(PATIENCE)
    assert farm.gather(calls=[dict(method=ECHO, **slotted)]).succeeded == 1
    assert farm.shards[0].paths == [HELD, ECHO]


def test_a_cancel_after_some_results_reaches_the_rest(farm):
    results = farm.stream(calls=[dict(method=HELD, payload=b"")] * 2)
    first, second = farm.held.next(), farm.held.next()
    first.reply()
    assert next(results).code == 0
    results.cancel()
    assert second.ended.wait(PATIENCE)


def test_cancels_that_race_the_completion_leave_the_gateway_working(farm):
    for _ in range(50):
        gather = farm.start(calls=[dict(method=HELD, payload=b"")])
        farm.held.next().reply()
        gather.cancel()
    assert farm.gather(calls=echoes(2)).succeeded == 2
