"""Reflected types that are incomplete, that nothing imports, or that differ between endpoints."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import descriptor_pb2, json_format

from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from proxy_support import run
from typed_backend import SEARCH, Question, Types, fails, post

GOODS = Types("parcels.proto", "goods.proto", "common.proto")
BOX = {"@type": "type.googleapis.com/goods.Box", "label": "a"}
PAGE = {"@type": "type.googleapis.com/common.Page", "size": 3}
NESTED = {"contents": [{**BOX, "inside": PAGE}]}


def proxy(serve, *endpoints, route=""):
    return serve(f"""
        upstreams: {{one: {{endpoints: [{", ".join(endpoints)}]}}}}
        routes: [{{match: /, upstream: one, {route}}}]""")


def wire(types, name, value):
    parsed = json_format.ParseDict(value, types[name](), descriptor_pool=types.pool)
    return parsed.SerializeToString()


def replies(message):
    return lambda *_: iter([message])


# Incomplete descriptors.


@pytest.mark.parametrize("aborts", [False, True], ids=["error reply", "error status"])
def test_a_missing_import_spoils_only_the_methods_that_need_it(serve, typed, aborts):
    types = Types("billing.proto", "search.proto")
    del types.files["common.proto"], types.symbols["common.Page"]
    server = typed(types, {"Index": replies(b"\x10\x05")}, aborts_if_unknown=aborts)
    gateway = proxy(serve, server.address)
    assert post(gateway, "/search.Search/Index", {"id": "a"}).json == {"total": "5"}
    refusal = post(gateway, "/billing.Billing/Echo").json
    assert refusal["code"] == 9 and "import is missing: common.proto" in refusal["message"]
    gateway.await_log("upstream one describes some types that cannot be used")


def test_a_missing_import_is_found_by_its_types_or_among_the_built_in_files(serve, typed):
    types = Types("search.proto")
    del types.files["google/protobuf/timestamp.proto"], types.symbols["google.protobuf.Timestamp"]
    types.files.pop("common.proto").name = "vendor/common.proto"
    body = {"page": {"size": 1}, "since": "2024-05-17T09:30:00Z"}
    assert post(proxy(serve, typed(types).address), "/search.Search/Echo", body).json == body


# Types that no service imports.


@pytest.mark.parametrize("value", [NESTED, {"[goods.weight]": 4}], ids=["any", "extension"])
def test_a_type_in_a_request_or_a_reply_is_fetched(serve, typed, value):
    message = wire(GOODS, "parcels.Parcel", value)
    server = typed(GOODS, {"Echo": replies(message)})
    assert post(proxy(serve, server.address), "/parcels.Parcels/Echo").json == value
    response = post(proxy(serve, server.address), "/parcels.Parcels/Chat", json.dumps(value) * 2)
    assert response.lines == [value, value]


def test_a_type_in_error_details_is_fetched(serve, typed):
    detail = wire(GOODS, "google.protobuf.Any", BOX)
    trailers = [("grpc-status-details-bin", b"\x1a" + bytes([len(detail)]) + detail)]
    server = typed(GOODS, {"Fail": fails(grpc.StatusCode.ABORTED, "m", trailers)})
    response = post(proxy(serve, server.address), "/parcels.Parcels/Fail")
    assert (response.status, response.json["details"]) == (409, [BOX])


def test_a_gather_fetches_the_types_of_its_json(serve, typed):
    server = typed(GOODS, {"Fail": replies(wire(GOODS, "parcels.Parcel", {"[goods.weight]": 4}))})
    for method, sent, expected in ("Echo", NESTED, NESTED), ("Fail", {}, {"[goods.weight]": 4}):
        gateway = serve(f"""
            upstreams: {{one: {{endpoints: [{server.address}]}}}}
            routes: [{{match: /, upstream: one}}, {{match: /fangate.v1., upstream: local}}]""")
        calls = [{"method": f"/parcels.Parcels/{method}", "json": sent}] * 2
        results = post(gateway, "/fangate.v1.Fanout/Gather", {"calls": calls}).json["results"]
        assert [result["json"] for result in results] == [expected] * 2


def test_a_large_message_may_need_many_types(serve, typed):
    types = Types("parcels.proto")
    for i in range(100):
        file = descriptor_pb2.FileDescriptorProto(name=f"{i}.proto")
        types.symbols[file.message_type.add(name=f"T{i}").name] = file
    body = {"contents": [{"@type": f"x/T{i % 100}"} for i in range(5000)]}
    assert post(proxy(serve, typed(types).address), "/parcels.Parcels/Echo", body).json == body


def test_grpcurl_describes_a_type_that_no_service_imports(serve, typed):
    gateway = proxy(serve, typed(GOODS).address)
    describe = ["grpcurl", "-plaintext", gateway.address, "describe"]
    assert "message Box" in run(*describe, "goods.Box", text=True)
    assert "message Page" in run(*describe, "common.Page", text=True)


def test_what_nobody_can_describe_is_asked_about_once(serve, typed):
    unknown_field = b"\x78\x01"
    server = typed(GOODS, {"Echo": replies(unknown_field)})
    gateway = proxy(serve, server.address)
    for _ in range(3):
        response = post(gateway, "/parcels.Parcels/Echo", {"contents": [{"@type": "x/no.Such"}]})
        assert response.status == 400 and 'contents[0]: "@type"' in response.json["message"]
    assert server.questions.count(Question(file_containing_symbol="no.Such")) < 3
    rounds = server.questions.count(Question(list_services="*"))
    for _ in range(10):
        assert post(gateway, "/parcels.Parcels/Echo").json == {}
    assert server.questions.count(Question(list_services="*")) - rounds < 5


def test_a_stalled_fetch_holds_up_neither_its_call_nor_the_exit(serve, typed, cleanup):
    server = typed(GOODS)
    gateway = proxy(serve, server.address, route="timeout: 1s")
    eventually(lambda: post(gateway, "/parcels.Parcels/Echo").status == 200)
    released = threading.Event()
    cleanup.callback(released.set)
    server.before_reflecting = lambda: released.wait(PATIENCE)
    assert post(gateway, "/parcels.Parcels/Echo", NESTED).status in (400, 504)
    gateway.stop()


# Rollouts.

OLD = Types("search.proto", edits=[("string text = 1;", "string text = 1; bool gone = 8;")])
NEW = Types(
    "search.proto",
    edits=[
        ("string text = 1;", "string text = 1; string locale = 9;"),
        ("float score = 2;", "float score = 2; float boost = 3;"),
        ("rpc Echo", "rpc Suggest(Request) returns (Request); rpc Echo"),
    ],
)
BOOSTED = {"hits": [{"id": "new", "boost": 2}]}
NEW_METHODS = {"Query": replies(wire(NEW, "search.Reply", BOOSTED))}


@pytest.mark.parametrize("order", [1, -1])
def test_a_rollout_has_the_fields_of_both_versions(serve, typed, order):
    old = typed(OLD, {"Query": replies(b"")})
    gateway = proxy(serve, *[old.address, typed(NEW, NEW_METHODS).address][::order])
    body = {"gone": True, "locale": "fr"}
    assert [post(gateway, "/search.Search/Echo", body).json for _ in range(2)] == [body] * 2
    seen = [post(gateway, "/search.Search/Query").json for _ in range(4)]
    assert BOOSTED in seen and all(reply in (BOOSTED, {}) for reply in seen)
    described = run("grpcurl", "-plaintext", gateway.address, "describe", "search.Hit", text=True)
    assert "boost" in described


@pytest.mark.parametrize("first_sign", ["reply", "request", "reflection"])
def test_a_version_that_comes_up_later_is_learned(serve, typed, cleanup, first_sign):
    address = dead_address(cleanup)
    gateway = proxy(serve, typed(SEARCH, {"Query": replies(b"")}).address, address)
    assert post(gateway, "/search.Search/Query").json == {}
    typed(NEW, NEW_METHODS, address=address)
    if first_sign == "reply":
        assert eventually(lambda: post(gateway, "/search.Search/Query").json) == BOOSTED
    elif first_sign == "request":  # Well within the 30 s after which types are renewed anyway.
        body = {"locale": "fr"}
        eventually(lambda: post(gateway, "/search.Search/Echo", body).json == body, patience=20)
    else:
        describe = ["grpcurl", "-plaintext", gateway.address, "describe", "search.Hit"]
        eventually(lambda: "boost" in run(*describe, text=True), patience=20)


def test_an_endpoint_that_reflects_late_holds_up_nothing_and_is_still_heard(serve, typed, cleanup):
    new, released = typed(NEW), threading.Event()
    cleanup.callback(released.set)
    new.before_reflecting = lambda: released.wait(PATIENCE)
    gateway = proxy(serve, new.address, typed(SEARCH).address)
    assert post(gateway, "/search.Search/Echo").status == 200
    released.set()
    eventually(lambda: post(gateway, "/search.Search/Suggest").status == 200, patience=20)


def test_concurrent_calls_share_their_questions(serve, typed):
    server = typed(GOODS)
    gateway = proxy(serve, server.address)
    with ThreadPoolExecutor(8) as pool:
        calls = pool.map(lambda _: post(gateway, "/parcels.Parcels/Echo", NESTED).json, range(16))
        assert list(calls) == [NESTED] * 16
    assert server.questions.count(Question(list_services="*")) < 6
