"""Fan-out to plain HTTP backends: what each is sent, and how its status and headers count."""

import json

import pytest

from http1_server import CHUNKED, Http1Server, chunk, response

pytest_plugins = ["rig"]

PAGING = "{field: hits, by: n, top_k: {from: limit, default: 2}, offset: {from: offset}}"
JSON = "Content-Type: application/json"


@pytest.fixture
def tier(rig, cleanup):
    """Returns a client of a gateway over two scripted shards, and the shards."""

    def start(merge, fanout="all", extra=""):
        shards = [Http1Server(), Http1Server()]
        for shard in shards:
            cleanup.callback(shard.close)
        route = f"fanout: {fanout}, merge: {merge}"
        gateway = rig.proxy(*shards, upstream="protocol: http1", route=route, extra=extra)
        return rig.http1(gateway), shards

    return start


def answer(shards, *replies):
    exchanges = [shard.next() for shard in shards]
    bodies = [exchange.body() for exchange in exchanges]
    for exchange, reply in zip(exchanges, replies):
        exchange.send(reply)
    return exchanges[0], bodies[0]


def test_a_merge_asks_for_whole_plain_bodies_and_describes_its_own(tier):
    client, shards = tier("concat")
    client.request("GET /x?a=b", "Accept-Encoding: gzip", "Range: bytes=0-1", 'If-None-Match: "1"')
    first = response(b'{"a":[1]}', JSON, 'ETag: "1"', "X-Shard: first")
    sent, _ = answer(shards, first, CHUNKED + chunk(b'{"a":') + chunk(b"[2.50]}") + chunk(b""))
    assert sent.line == "GET /x?a=b HTTP/1.1" and sent.fields["accept-encoding"] == "identity"
    assert not {"range", "if-none-match", "content-length", "transfer-encoding"} & set(sent.fields)
    reply = client.reply()
    assert (reply.status, reply.body) == (200, b'{"a":[1,2.50]}')
    assert reply.headers == {
        "content-type": "application/json",
        "x-shard": "first",
        "content-length": "14",
        "fangate-succeeded": "2/2",
    }


def test_one_relays_the_earliest_2xx_whatever_it_holds(tier):
    client, shards = tier("one", "first")
    client.request("PUT /x", "Accept-Encoding: gzip", body=b"\xff\x00")
    created = response(b"\x1f\x8b", "Content-Encoding: gzip", 'ETag: "1"', status="201 Created")
    sent, body = answer(shards, response(b"no", status="500 Oops"), created)
    assert (sent.fields["accept-encoding"], body) == ("gzip", b"\xff\x00")
    reply = client.reply()
    assert (reply.status, reply.body, reply.headers["etag"]) == (201, b"\x1f\x8b", '"1"')


@pytest.mark.parametrize(
    "method, merge, reply, status",
    [
        ("DELETE", "one", b"HTTP/1.1 204 No Content\r\n\r\n", 204),
        ("GET", "one", response(), 200),
        ("HEAD", "concat", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nETag: x\r\n\r\n", 200),
    ],
)
def test_a_reply_may_be_only_a_head(tier, method, merge, reply, status):
    client, shards = tier(merge)
    client.request(f"{method} /x")
    answer(shards, reply, reply)
    head = client.head()
    assert (head.status, head.headers["fangate-succeeded"]) == (status, "2/2")
    assert "etag" not in head.headers


@pytest.mark.parametrize(
    "bad, code, status, words",
    [
        (response(b"no such index\n", status="404 X"), "NOT_FOUND", 404, "HTTP 404: no such index"),
        (response(status="422 X"), "INVALID_ARGUMENT", 422, "answered HTTP 422"),
        (response(b"", "Location: /", status="302 X"), "UNKNOWN", 502, "answered HTTP 302"),
        (response(b"<html>"), "INTERNAL", 502, "invalid JSON: expected a value"),
        (response(b'{"hits":{}}'), "INTERNAL", 502, '"hits" is not an array'),
        (response(b"[" * 200 + b"]" * 200), "INTERNAL", 502, "nested over 100 levels"),
        (response(b" " * 5000), "RESOURCE_EXHAUSTED", 429, "limits.message_size"),
    ],
    ids=["404", "422", "302", "html", "shape", "deep", "large"],
)
def test_a_reply_that_is_not_2xx_json_is_a_failed_call(tier, bad, code, status, words):
    good = response(b'{"hits":[{"n":1}]}')
    for fanout in "partial", "all":
        client, shards = tier(PAGING, fanout, "limits: {message_size: 4KiB}")
        client.request("GET /x")
        answer(shards, good, bad)
        reply = client.reply()
        assert reply.headers["fangate-failed"] == f"{shards[1].address} {code}"
        if fanout == "partial":
            assert (reply.status, reply.body) == (200, b'{"hits":[{"n":1}]}')
        else:
            assert reply.status == status and words in json.loads(reply.body)["message"]


def test_replies_that_contradict_each_other_are_a_bad_gateway(tier):
    client, shards = tier("concat")
    client.request("GET /x")
    answer(shards, response(b'{"a":[]}'), response(b'{"a":{}}'))
    reply = client.reply()
    assert reply.status == 502 and '"a" has different types' in json.loads(reply.body)["message"]


def test_the_page_is_rewritten_in_a_body_of_the_right_length(tier):
    client, shards = tier(PAGING)
    client.request("POST /x", JSON, body=b'{"id": 12345678901234567890, "offset": 9}')
    many = response(json.dumps({"hits": [{"n": n} for n in range(6)]}).encode())
    _, body = answer(shards, many, many)
    assert body == b'{"id":12345678901234567890,"offset":0,"limit":11}'
    assert json.loads(client.reply().body) == {"hits": [{"n": 1}, {"n": 0}]}


@pytest.mark.parametrize(
    "type_, body, line, sent",
    [
        ("Application/JSON", b'{"offset":2}', "/x", b'{"offset":0,"limit":4}'),
        ("application/octet-stream", b'\n {"offset":2}', "/x", b'{"offset":0,"limit":4}'),
        ("text/plain", b'{"offset":2}', "/x", b'{"offset":0,"limit":4}'),
        ("text/plain", b"SELECT n", "/x?limit=2", b"SELECT n"),
    ],
)
def test_a_json_body_is_recognised_whatever_its_type_says(tier, type_, body, line, sent):
    client, shards = tier(PAGING)
    client.request("POST /x", f"Content-Type: {type_}", body=body)
    exchange, received = answer(shards, response(b"{}"), response(b"{}"))
    assert (exchange.line, received) == (f"POST {line} HTTP/1.1", sent)


def test_the_page_is_rewritten_in_the_query_of_an_http2_backend(rig):
    server = rig.server()
    gateway = rig.proxy(server, upstream="protocol: http2", route=f"fanout: all, merge: {PAGING}")
    client = rig.http1(gateway).request("GET /x?offset=1&q=a")
    served = server.next().await_end()
    assert dict(served.blocks[0])[":path"] == "/x?q=a&limit=3&offset=0"
    served.headers([(":status", "200")]).data(b'{"hits":[{"n":1},{"n":2}]}', end=True)
    assert client.reply().body == b'{"hits":[{"n":1}]}'


@pytest.mark.parametrize(
    "line, fields, body, status",
    [
        ("GET /x?offset=-1", [], b"", 400),
        ("POST /x", [JSON], b'{"limit": 1', 400),
        ("POST /x", ["Content-Type: application/x-www-form-urlencoded"], b"offset=3", 400),
        ("POST /x", [JSON, "Content-Encoding: gzip"], b"\x1f\x8b", 415),
        ("POST /x", [JSON], b" " * 5000, 429),
    ],
    ids=["negative", "cut short", "form", "gzip", "large"],
)
def test_a_request_whose_page_cannot_be_read_reaches_no_shard(tier, line, fields, body, status):
    client, shards = tier(PAGING, extra="limits: {message_size: 4KiB}")
    assert client.request(line, *fields, body=body).reply().status == status
    assert [shard.exchanges for shard in shards] == [[], []]


def test_coverage_adds_up_through_a_tree(rig, tier):
    inner, shards = tier("concat", "partial")
    address = "%s:%d" % inner.connection.getpeername()
    outer = rig.proxy(address, upstream="protocol: http1", route="fanout: partial, merge: concat")
    client = rig.http1(outer).request("GET /x")
    answer(shards, response(b"[1]"), response(status="503 Busy"))
    reply = client.reply()
    assert (reply.body, reply.headers["fangate-succeeded"]) == (b"[1]", "1/2")
    assert reply.headers["fangate-failed"] == f"{shards[1].address} UNAVAILABLE"
