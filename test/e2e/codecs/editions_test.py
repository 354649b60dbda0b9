"""The features of protobuf's editions, in descriptors that buf compiles."""

from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pb2

from proxy_support import run
from typed_backend import PROTOS, post

# A method, its JSON, and the wire bytes of that in hex. These convert both ways.
PAIRS = [
    ("Defaults", {"count": 0}, "0800"),
    ("Defaults", {"packed": [1, 2], "expanded": [1, 2]}, "1a020102 2001 2002"),
    ("Defaults", {"child": {"count": 1}, "delimited": {"count": 1}}, "3a020801 43 0801 44"),
    ("Defaults", {"open": 7, "closed": "ONE"}, "4807 5001"),
    ("Defaults", {"clash": {"foo_bar": 1, "fooBar": 2}}, "7204 0801 1002"),
    ("Inherit", {"numbers": [1, 2]}, "1001 1002"),
    ("Inherit", {"hits": [{"distance": 0}, {}]}, "23 0800 24 2324"),
    ("Inherit", {"byId": {"1": {"id": 2}}, "prefixed": {}}, "2a06 0801 12021002 3200"),
    ("Inherit", {"chosen": {}, "[editions.extra]": {"id": 1}}, "3b3c 53 1001 54"),
    ("Inherit", {"other": 0}, "4000"),
]
REQUESTS = [("Defaults", {"implicit": 0}, ""), ("Inherit", {"count": 0, "text": ""}, "")]
REPLIES = [
    ("Defaults", {}, "1000"),
    ("Defaults", {"loose": "\ufffd", "looseMap": {"1": "\ufffd"}}, "3201ff 6a05 0801 1201ff"),
    ("Defaults", {"closed": "ONE", "closedList": ["ONE"]}, "5001 5007 5a020701"),
    ("Defaults", {}, "5a0107 5807 6204 0801 1007"),
    ("Inherit", {"text": "\ufffd"}, "0800 1a01ff 4807"),
]


@pytest.fixture(scope="module")
def types():
    protoset = run("buf", "build", PROTOS / "editions", "--as-file-descriptor-set", "-o", "-")
    files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(protoset).file}
    services = {"editions.Editions": files["defaults.proto"]}
    return SimpleNamespace(files=files, services=services, symbols=services)


@pytest.fixture
def exchange(serve, typed, types):
    """Makes a call whose reply is given in hex. Returns the response, and the requests in hex."""
    requests, replies = [], []

    def handler(messages, context):
        requests.append(next(messages).hex())
        yield bytes.fromhex(replies[-1])

    server = typed(types, {"Defaults": handler, "Inherit": handler})
    gateway = serve(f"""
        upstreams: {{one: {{endpoints: [{server.address}]}}}}
        routes: [{{match: /, upstream: one}}]""")

    def call(method, body, reply=""):
        requests.clear()
        replies.append(reply)
        return post(gateway, f"/editions.Editions/{method}", body), requests

    return call


def test_requests_are_encoded_by_their_features(exchange):
    for method, body, wire in PAIRS + REQUESTS:
        assert exchange(method, body)[1] == [wire.replace(" ", "")], body
    for method, body in ("Defaults", {"closedList": [7]}), ("Inherit", {"kind": 0}):
        response, requests = exchange(method, body)
        assert (response.status, requests) == (400, [])
        assert "is not a value of editions." in response.json["message"]


def test_replies_are_decoded_by_their_features(exchange):
    for method, body, wire in PAIRS + REPLIES:
        assert exchange(method, {}, wire)[0].json == body
    response, _ = exchange("Defaults", {}, "2a01ff")
    assert response.status == 500 and "UTF-8" in response.json["message"]


def test_a_merge_ranks_delimited_entries_and_puts_an_unset_distance_last(serve, typed, types):
    shards = [
        typed(types, {"Inherit": lambda *_, wire=wire: iter([bytes.fromhex(wire)])}).address
        for wire in ["0801 23 1009 24 23 0805 24", "0802 23 0800 24 23 0806 24"]
    ]
    gateway = serve(f"""
        upstreams: {{shards: {{endpoints: [{", ".join(shards)}]}}}}
        routes:
          - match: /
            upstream: shards
            fanout: all
            merge: {{top_k: 2, field: hits, by: distance, order: ascending, sum: [count]}}""")
    expected = {"count": 3, "hits": [{"distance": 0}, {"distance": 5}]}
    assert post(gateway, "/editions.Editions/Inherit").json == expected
