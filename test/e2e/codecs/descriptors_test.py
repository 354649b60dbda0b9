"""Where the gateway gets an upstream's types, and the merges that need them."""

import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from gateway import BINARY, PATIENCE, eventually
from grpc_backend import dead_address, failure
from typed_backend import BILLING, SEARCH, Types, hits, post

NEWER = Types("search.proto", edits=[("int32 size = 1;", "int32 size = 1; string token = 2;")])


def proxy(serve, address, upstream="", route="", workers=1):
    return serve(f"""
        workers: {workers}
        upstreams: {{search: {{endpoints: [{address}], {upstream}}}}}
        routes: [{{match: /, upstream: search, {route}}}]""")


def test_a_plain_proxy_makes_no_calls_of_its_own(serve, typed):
    server = typed(SEARCH)
    proxy(serve, server.address).channel().unary_unary("/search.Search/Echo")(b"", PATIENCE)
    assert server.paths == ["/search.Search/Echo"]


def test_types_are_learned_once_for_all_reactors(serve, typed):
    server = typed(SEARCH)
    gateway = proxy(serve, server.address, workers=3)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda _: post(gateway, "/search.Search/Echo").text, range(16))
        assert list(replies) == ["{}\n"] * 16
    assert len(server.paths) - len(server.calls) == 1


def test_v1alpha_is_tried_after_v1(serve, typed):
    server = typed(SEARCH, reflection="v1alpha")
    assert post(proxy(serve, server.address), "/search.Search/Echo").status == 200
    assert [path.split(".")[2] for path in server.paths[:2]] == ["v1", "v1alpha"]


def test_without_reflection_the_error_says_how_to_supply_the_types(serve, typed):
    response = post(proxy(serve, typed(SEARCH, reflection=None).address), "/search.Search/Echo")
    assert response.json["code"] == 9
    for words in ["upstream search", "descriptors: FILE", "protoc --include_imports"]:
        assert words in response.json["message"]


def test_a_service_that_is_listed_but_not_described_gets_that_advice_too(serve, typed):
    types = Types("search.proto")
    types.services["undescribed.Service"] = None
    response = post(proxy(serve, typed(types).address), "/undescribed.Service/Echo")
    assert response.status == 501 and "descriptors: FILE" in response.json["message"]


def test_a_descriptor_file_takes_the_place_of_reflection(serve, typed, tmp_path):
    (tmp_path / "search.protoset").write_bytes(SEARCH.protoset)
    server = typed(SEARCH, reflection=None)
    gateway = proxy(serve, server.address, "descriptors: search.protoset")
    assert post(gateway, "/search.Search/Echo", {"text": "a"}).json == {"text": "a"}
    assert server.paths == ["/search.Search/Echo"]


def test_a_dead_upstream_is_a_503_until_it_comes_up(serve, typed, cleanup):
    address = dead_address(cleanup)
    gateway = proxy(serve, address)
    response = post(gateway, "/search.Search/Echo")
    assert (response.status, response.json["code"]) == (503, 14)
    assert f"upstream search: {address} is down" in response.json["message"]
    typed(SEARCH, address=address)
    eventually(lambda: post(gateway, "/search.Search/Echo").status == 200)


def test_a_frozen_endpoint_does_not_hold_up_the_types(serve, typed, cleanup):
    frozen = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    endpoints = f"127.0.0.1:{frozen.getsockname()[1]}, {typed(SEARCH).address}"
    gateway = proxy(serve, endpoints, "connect_timeout: 1h", "fanout: first")
    assert post(gateway, "/search.Search/Echo").status == 200


def test_wait_for_ready_waits_for_the_types_too(serve, typed, cleanup):
    address = dead_address(cleanup)
    gateway = proxy(serve, address, route="wait_for_ready: true")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(post, gateway, "/search.Search/Echo")
        gateway.await_log("is down")
        typed(SEARCH, address=address)
        assert call.result().status == 200


def test_a_redeployed_backends_new_field_is_learned(serve, typed, cleanup):
    address = dead_address(cleanup)
    old = typed(SEARCH, address=address)
    gateway = proxy(serve, address)
    body = {"page": {"token": "t"}}
    assert post(gateway, "/search.Search/Echo", body).status == 400
    old.stop()
    typed(NEWER, address=address)
    # Well within the 30 s after which it would be renewed anyway.
    eventually(lambda: post(gateway, "/search.Search/Echo", body).json == body, patience=20)


def test_a_method_that_appears_with_no_reconnection_is_learned(serve, typed):
    server = typed(SEARCH)
    gateway = proxy(serve, server.address)
    assert post(gateway, "/billing.Billing/Echo").status == 501
    server.types = Types("search.proto", "billing.proto")
    eventually(lambda: post(gateway, "/billing.Billing/Echo").status == 200, patience=20)


def test_a_refresh_that_stalls_does_not_spend_a_calls_deadline(serve, typed, cleanup):
    lost, kept = typed(SEARCH), typed(SEARCH)
    gateway = proxy(serve, f"{lost.address}, {kept.address}", route="timeout: 900ms")
    for server in lost, kept:
        eventually(lambda: post(gateway, "/search.Search/Echo").status == 200 and server.calls)
    asked, released = threading.Event(), threading.Event()
    cleanup.callback(released.set)

    def stall(requests, context):
        asked.set()
        released.wait(PATIENCE)
        yield from ()

    kept._reflect = stall
    lost.stop()
    eventually(lambda: post(gateway, "/search.Search/Echo") and asked.is_set())
    assert post(gateway, "/search.Search/Echo").status == 200


def test_two_versions_of_one_file_do_not_collide(serve, typed):
    gateway = serve(f"""
        upstreams:
          search: {{endpoints: [{typed(NEWER).address}]}}
          billing: {{endpoints: [{typed(BILLING).address}]}}
        routes: [{{match: /search., upstream: search}}, {{match: /billing., upstream: billing}}]""")
    body = {"page": {"token": "t"}}
    assert post(gateway, "/search.Search/Echo", body).json == body
    assert post(gateway, "/billing.Billing/Echo", body).status == 400


@pytest.fixture
def shards(typed):
    first = hits(("a", 0.5), ("nan", float("nan")), ("b", 3), total=10)
    second = hits(("c", 3), ("d", 7), ("e", -1), total=32)
    return ", ".join(typed(SEARCH, {"Query": query}).address for query in (first, second))


@pytest.mark.parametrize(
    "merge, ids, total",
    [
        ("top_k: 3, field: hits, by: score, sum: [total]", "d b c", 42),
        ("top_k: 9, field: hits, by: score, order: ascending, others: last", "e a b c d nan", 32),
        ("sum: total", "a nan b c d e", 42),
    ],
)
def test_field_merges_rank_and_add_for_grpc_and_json_callers(serve, shards, merge, ids, total):
    gateway = proxy(serve, shards, route=f"fanout: all, merge: {{{merge}}}")
    wire, call = gateway.channel().unary_unary("/search.Search/Query").with_call(b"", PATIENCE)
    reply = SEARCH["search.Reply"].FromString(wire)
    assert ([hit.id for hit in reply.hits], reply.total) == (ids.split(), total)
    assert ("fangate-succeeded", "2/2") in call.trailing_metadata()
    reply = post(gateway, "/search.Search/Query").json
    assert ([hit["id"] for hit in reply["hits"]], reply["total"]) == (ids.split(), str(total))


def test_a_misspelt_field_is_logged_when_reflection_shows_it(serve, shards):
    gateway = proxy(serve, shards, route="fanout: all, merge: {top_k: 1, field: hits, by: scor}")
    error = failure(gateway.channel().unary_unary("/search.Search/Query"), b"", PATIENCE)
    assert error.code() == grpc.StatusCode.FAILED_PRECONDITION and '"scor"' in error.details()
    gateway.await_log(r'\.conf:4: merge: .*"scor".*score')


@pytest.mark.parametrize(
    "protoset, merge, line, words",
    [
        (SEARCH.protoset, "{top_k: 1, field: hitz, by: score}", 4, ['"hitz"', "hits"]),
        (SEARCH.protoset, "{sum: [totl]}", 4, ['"totl"', "total"]),
        (SEARCH.protoset, "{top_k: 1, field: hits}", 4, ['"by"', "by: score"]),
        (b'syntax = "proto3";\n', "concat", 2, ["s.protoset", "--include_imports"]),
        (b"", "concat", 2, ["no service", "--include_imports"]),
        (None, "concat", 2, ["s.protoset", "No such file"]),
    ],
    ids=["field", "sum", "half a ranking", "a .proto file", "empty", "missing"],
)
def test_check_reports_mistakes_about_descriptors(tmp_path, protoset, merge, line, words):
    if protoset is not None:
        (tmp_path / "s.protoset").write_bytes(protoset)
    (tmp_path / "g.conf").write_text(
        "listeners: [127.0.0.1:0]\n"
        "upstreams: {s: {endpoints: [127.0.0.1:1], descriptors: s.protoset}}\n"
        "routes:\n"
        f"  - {{match: /search.Search/Query, upstream: s, fanout: all, merge: {merge}}}\n"
    )
    command = [BINARY, "--check", "-c", "g.conf"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"g.conf:{line}: ")
    assert [word for word in words if word not in done.stderr] == []
