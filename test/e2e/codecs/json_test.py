"""Plain curl reaches gRPC methods, with no .proto file on the gateway."""

import base64
import http.client
import itertools
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path

import grpc
import pytest
from google.protobuf import any_pb2

from gateway import PATIENCE
from grpc_backend import Latched, dead_address
from http2_peer import Client, dial, message
from typed_backend import BUILTIN, SEARCH, fails, hits, post

Hit, Request = SEARCH["search.Hit"], SEARCH["search.Request"]
both_protocols = pytest.mark.parametrize("protocol", ["--http1.1", "--http2-prior-knowledge"])


@pytest.fixture
def search(serve, typed):
    """Starts a gateway in front of one search server with those methods."""

    def start(upstream="", route="", more="", **methods):
        server = typed(SEARCH, methods)
        gateway = serve(f"""
            upstreams: {{search: {{endpoints: [{server.address}], {upstream}}}}}
            routes: [{{match: /, upstream: search, {route}}}]
            {more}""")
        gateway.server = server
        return gateway

    return start


def thread_names(gateway):
    return {name.read_text() for name in Path(f"/proc/{gateway.process.pid}/task").glob("*/comm")}


@both_protocols
def test_a_bare_curl_makes_a_unary_call(search, protocol):
    sent = {"text": "né", "user_id": 2**63 - 1, "page": {"size": 3}}
    response = post(search(), "/search.Search/Echo", sent, protocol)
    assert response.status == 200
    assert response.header("content-type") == ["application/json"]
    assert response.text == '{"text":"né","userId":"9223372036854775807","page":{"size":3}}\n'


@pytest.mark.parametrize("body", ["", "\ufeff{\r\n}\r\n", " \n"])
def test_an_empty_body_or_one_saved_on_windows_is_the_empty_message(search, body):
    assert post(search(), "/search.Search/Echo", body).text == "{}\n"


def test_a_message_of_many_frames_crosses_both_ways(search):
    text = "0123456789" * 300_000
    gateway = search()
    assert post(gateway, "/search.Search/Echo", {"text": text}).json == {"text": text}
    threads = thread_names(gateway)
    assert "json\n" in threads and "urgent\n" not in threads  # Where merges would wait behind it.


@pytest.mark.parametrize(
    "body, cause",
    [
        ('{"page": {"sise": 1}}', '"sise"'),
        ('{"userId": "many"}', "userId"),
        ('{\n"text": }', "line 2, column 9"),
        ("{} {}", "line 1, column 4"),
        ("text=hello", "line 1, column 1"),
    ],
)
def test_bad_json_is_a_400_that_names_the_place_and_reaches_no_backend(search, body, cause):
    gateway = search()
    response = post(gateway, "/search.Search/Echo", body)
    assert (response.status, response.json["code"]) == (400, 3)
    assert cause in response.json["message"]
    assert gateway.server.calls == []


@pytest.mark.parametrize(
    "code, status",
    [("NOT_FOUND", 404), ("UNAUTHENTICATED", 401), ("UNAVAILABLE", 503), ("DATA_LOSS", 500)],
)
def test_a_failure_has_its_true_http_status(search, code, status):
    code = grpc.StatusCode[code]
    response = post(search(Query=fails(code, 'no "such"\n% é')), "/search.Search/Query")
    assert response.status == status
    assert response.json == {"code": code.value[0], "message": 'no "such"\n% é'}


def test_a_failure_after_the_reply_message_is_still_a_failure(search):
    def regret(requests, context):
        yield b""
        context.abort(grpc.StatusCode.ABORTED, "rolled back")

    response = post(search(Query=regret), "/search.Search/Query")
    assert (response.status, response.json) == (409, {"code": 10, "message": "rolled back"})


def test_status_details_are_json_where_their_types_are_known(search):
    def detail(name, value):
        packed = any_pb2.Any(type_url=f"type.googleapis.com/{name}", value=value)
        return b"\x1a" + bytes([packed.ByteSize()]) + packed.SerializeToString()

    standard = BUILTIN["google.rpc.ErrorInfo"](reason="Q")
    details = (
        detail("google.rpc.ErrorInfo", standard.SerializeToString())
        + detail("search.Hit", Hit(id="a").SerializeToString())
        + detail("other.Thing", b"\x08\x01")
    )
    handler = fails(grpc.StatusCode.ABORTED, "m", [("grpc-status-details-bin", details)])
    assert post(search(Query=handler), "/search.Search/Query").json["details"] == [
        {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "Q"},
        {"@type": "type.googleapis.com/search.Hit", "id": "a"},
        {"@type": "type.googleapis.com/other.Thing", "value": "CAE="},
    ]


@both_protocols
def test_metadata_crosses_both_ways(search, protocol):
    seen = {}

    def handler(requests, context):
        seen.update(context.invocation_metadata(), remaining=context.time_remaining())
        context.send_initial_metadata([("x-shard", "7")])
        context.set_trailing_metadata([("x-cost", "12"), ("x-trace-bin", b"\xff\x00\x01")])
        yield b""

    flags = [protocol, "-H", "X-User: ann", "-H", "grpc-timeout: 100S"]
    response = post(search(Query=handler), "/search.Search/Query", "", *flags)
    assert seen["x-user"] == "ann" and 0 < seen["remaining"] <= 101
    assert (response.header("x-shard"), response.header("x-cost")) == (["7"], ["12"])
    assert base64.b64decode(response.header("x-trace-bin")[0]) == b"\xff\x00\x01"
    assert not [name for name, _ in response.headers if name.startswith("grpc-")]


@pytest.mark.parametrize(
    "replies, cause",
    [([], "without a whole reply"), ([b""] * 2, "second"), ([b"\x0a\x7f"], "JSON")],
)
def test_a_faulty_unary_reply_is_the_backends_fault(search, replies, cause):
    response = post(search(Query=lambda *_: iter(replies)), "/search.Search/Query")
    assert (response.status, response.json["code"]) == (500, 13)
    assert cause in response.json["message"]


def test_a_gzip_reply_is_inflated(search):
    def handler(requests, context):
        context.set_compression(grpc.Compression.Gzip)
        yield Request(text="z" * 9000).SerializeToString()

    assert post(search(Echo=handler), "/search.Search/Echo").json == {"text": "z" * 9000}


@both_protocols
def test_a_server_stream_is_json_lines_and_a_late_failure_is_the_last(search, protocol):
    def follow(requests, context):
        yield Hit(id="a").SerializeToString()
        yield Hit(id="b").SerializeToString()
        context.abort(grpc.StatusCode.DATA_LOSS, "disk")

    response = post(search(Follow=follow), "/search.Search/Follow", "", protocol)
    assert (response.status, response.header("content-type")) == (200, ["application/x-ndjson"])
    assert response.lines == [{"id": "a"}, {"id": "b"}, {"error": {"code": 15, "message": "disk"}}]


def test_a_stream_that_fails_before_its_first_message_has_its_true_status(search):
    def follow(requests, context):
        context.send_initial_metadata([])
        context.abort(grpc.StatusCode.NOT_FOUND, "no index")

    assert post(search(Follow=follow), "/search.Search/Follow").status == 404


def test_an_empty_stream_is_an_empty_success(search):
    response = post(search(Follow=lambda *_: iter([])), "/search.Search/Follow")
    assert (response.status, response.text) == (200, "")


def test_a_line_is_sent_as_it_comes_and_hanging_up_cancels_the_call(search):
    follow = Latched()
    connection = http.client.HTTPConnection(search(Follow=follow).address, timeout=PATIENCE)
    connection.request("POST", "/search.Search/Follow", "{}")
    call = follow.next()
    call.send(Hit(id="a").SerializeToString())
    with connection.getresponse() as response:
        assert response.readline() == b'{"id":"a"}\n'
    connection.close()
    assert call.ended.wait(PATIENCE)


def test_a_compressed_stream_is_inflated_no_faster_than_it_is_read(search):
    ids = [f"{serial:04}" * 65536 for serial in range(200)]

    def follow(requests, context):
        context.set_compression(grpc.Compression.Gzip)
        yield from (Hit(id=one).SerializeToString() for one in ids)

    gateway = search(Follow=follow, more="limits: {buffered_bytes: 8MiB}")
    connection = http.client.HTTPConnection(gateway.address, timeout=PATIENCE)
    connection.request("POST", "/search.Search/Follow", "{}")
    with connection.getresponse() as response:
        assert gateway.server.stop(grace=PATIENCE)  # All 50 MiB fit in one window.
        assert [json.loads(line).get("id") for line in response] == ids
    connection.close()


def index(requests, context):
    yield SEARCH["search.Reply"](hits=map(Hit.FromString, requests)).SerializeToString()


@both_protocols
@pytest.mark.parametrize(
    "body", ['{"id":"a"}\n{"id":"b"}', '\ufeff{\r\n "id": "a"\r\n}\r\n\r\n{"id":"b"}\r\n']
)
def test_a_client_stream_is_read_from_json_lines(search, protocol, body):
    response = post(search(Index=index), "/search.Search/Index", body, protocol)
    assert response.json == {"hits": [{"id": "a"}, {"id": "b"}]}


def test_files_joined_by_cat_may_each_have_a_byte_order_mark(search):
    body = '\ufeff{"id":"a"}\n\ufeff\ufeff{"id":"b"}\ufeff{"id":"c"}\n\ufeff'
    response = post(search(Index=index), "/search.Search/Index", body)
    assert response.json == {"hits": [{"id": "a"}, {"id": "b"}, {"id": "c"}]}


def test_utf_16_and_utf_32_are_refused_by_name(search):
    gateway = search(Index=index)
    for method, bits, order, start in itertools.product(
        ["Echo", "Index"], [16, 32], ["le", "be"], ["", "\ufeff", "\n"]
    ):
        body = f"{start}{{}}\n".encode(f"utf-{bits}-{order}")
        response = post(gateway, f"/search.Search/{method}", body)
        assert response.status == 400 and f"is in UTF-{bits}" in response.json["message"]


def test_a_query_is_refused_rather_than_ignored(search):
    gateway = search()
    response = post(gateway, "/search.Search/Echo?text=a")
    assert response.status == 400 and '"text=a"' in response.json["message"]
    assert gateway.server.calls == []


@pytest.mark.parametrize(
    "trailers, delay",
    [([], "1"), ([("retry-after", "7")], "7"), ([("grpc-retry-pushback-ms", "2500")], "3")],
)
def test_a_429_has_one_retry_after(search, trailers, delay):
    handler = fails(grpc.StatusCode.RESOURCE_EXHAUSTED, "busy", trailers)
    response = post(search(Query=handler), "/search.Search/Query")
    assert (response.status, response.header("retry-after")) == (429, [delay])


def test_a_small_reply_that_is_slow_to_convert_leaves_the_reactor(search):
    reply = SEARCH["search.Reply"](hits=[dict(score=i * 1.1e-35) for i in range(1, 4000)])
    assert reply.ByteSize() < 32 << 10
    gateway = search(Query=lambda *_: iter([reply.SerializeToString()]))
    assert len(post(gateway, "/search.Search/Query").json["hits"]) == 3999
    assert "json\n" in thread_names(gateway)


def test_a_quiet_stream_sends_its_head_and_then_its_lines(search):
    released = threading.Event()

    def follow(requests, context):
        context.send_initial_metadata([("x-shard", "7")])
        released.wait(PATIENCE)
        yield Hit(id="a").SerializeToString()

    connection = http.client.HTTPConnection(search(Follow=follow).address, timeout=PATIENCE / 2)
    connection.request("POST", "/search.Search/Follow", "{}")
    with closing(connection), connection.getresponse() as response:
        assert (response.status, response.getheader("x-shard")) == (200, "7")
        released.set()
        assert response.read() == b'{"id":"a"}\n'


def test_a_bad_line_fails_a_client_stream_and_is_named(search):
    response = post(search(Index=index), "/search.Search/Index", '{}\n{}\n{"idd":1}\n{}')
    assert response.status == 400 and "line 3" in response.json["message"]


@both_protocols
def test_a_stream_of_many_windows_crosses_both_ways(search, protocol):
    lines = [{"text": f"{i:04}" * 250} for i in range(4000)]
    body = "\n".join(map(json.dumps, lines))
    assert post(search(), "/search.Search/Chat", body, protocol).lines == lines


@both_protocols
@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_large_messages_keep_their_place_in_a_stream(search, protocol, compression):
    def handler(requests, context):
        context.set_compression(compression)
        yield from requests

    lengths = random.Random(1).choices([1, 100, 40_000, 70_000], k=40)
    lines = [{"text": f"{i:04}" * length} for i, length in enumerate(lengths)]
    body = "\n".join(map(json.dumps, lines))
    assert post(search(Chat=handler), "/search.Search/Chat", body, protocol).lines == lines


def test_a_binary_header_that_is_not_base64_costs_only_its_own_call(search):
    gateway = search()
    with closing(Client(dial(gateway.address))) as client:
        bystander = client.open("/search.Search/Chat")
        bystander.data(message(b""))
        bystander.await_body(5)
        for value in ["", "YQ", "YQ==", "YWI", "YWI=", "+/+/", "YQ==, YWI,"]:
            assert client.call("/search.Search/Echo", ("x-bin", value)).status()[0] == 0
        for value in ["Y", "YR", "YWJ", "Y=Q", "YQ,Y", "a-b_", "two words"]:
            code, cause = client.call("/search.Search/Echo", ("x-bin", value)).status()
            assert code == 3 and '"x-bin"' in cause and "base64" in cause
            assert post(gateway, "/search.Search/Echo", {}, "-H", f"x-bin: {value}").status == 400
        assert client.call("/search.Search/Echo", ("x-bin", "," * 9000)).status()[0] == 8
        bystander.data(end=True)
        assert bystander.status()[0] == 0


def test_a_list_of_binary_values_arrives_as_those_values(search):
    def handler(requests, context):
        values = [value for name, value in context.invocation_metadata() if name == "x-bin"]
        yield Request(text=b"|".join(values).decode()).SerializeToString()

    reply = post(search(Echo=handler), "/search.Search/Echo", {}, "-H", "x-bin: YQ==, YmM")
    assert reply.json == {"text": "a|bc"}


def test_a_web_page_cannot_post(search):
    gateway = search()
    response = post(gateway, "/search.Search/Echo", "{}", "-H", "Origin: https://example.com")
    assert (response.status, response.json["code"], gateway.server.paths) == (403, 7, [])


def test_a_compressed_body_is_refused_by_name(search):
    response = post(search(), "/search.Search/Echo", "x", "-H", "Content-Encoding: gzip")
    assert response.status == 415 and "Content-Encoding" in response.json["message"]


def test_an_unknown_method_is_a_501(search):
    response = post(search(), "/search.Search/Qurey")
    assert response.status == 501
    assert "upstream search has no method /search.Search/Qurey" in response.json["message"]


def test_json_over_message_size_is_refused(search):
    gateway = search(more="limits: {message_size: 2KiB}")
    assert post(gateway, "/search.Search/Echo", {"text": "x" * 2030}).status == 200
    response = post(gateway, "/search.Search/Echo", {"text": "x" * 2048})
    assert response.status == 429 and "limits.message_size" in response.json["message"]


def test_a_routes_timeout_is_a_504(search):
    response = post(search(route="timeout: 200ms", Query=Latched()), "/search.Search/Query")
    assert (response.status, response.json["code"]) == (504, 4)


def test_json_calls_wait_for_a_device_slot(search):
    worker = Latched()
    gateway = search(upstream="slots: 1, queue_limit: 1", Echo=worker)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, gateway, "/search.Search/Echo", {"text": "1"})
        running = worker.next()
        rest = [pool.submit(post, gateway, "/search.Search/Echo", {"text": "2"}) for _ in range(2)]
        refused = next(as_completed(rest, PATIENCE))
        assert refused.result().status == 429 and refused.result().header("retry-after")
        running.reply()
        worker.next().reply()
        assert first.result().json == {"text": "1"}
        assert sorted(call.result().status for call in rest) == [200, 429]


def test_a_fan_out_answers_json_with_its_coverage_in_headers(serve, typed, cleanup):
    shards = [typed(SEARCH, {"Query": hits((name, 1))}).address for name in "ab"]
    dead = dead_address(cleanup)
    gateway = serve(f"""
        upstreams: {{shards: {{endpoints: [{dead}, {", ".join(shards)}]}}}}
        routes:
          - {{match: /, upstream: shards, fanout: partial, merge: concat}}
          - {{match: /, host: lines, upstream: shards, fanout: partial, merge: stream}}
          - {{match: /, host: all, upstream: shards, fanout: all, merge: concat}}""")
    response = post(gateway, "/search.Search/Query")
    assert [hit["id"] for hit in response.json["hits"]] == ["a", "b"]
    assert response.header("fangate-succeeded") == ["2/3"]
    assert response.header("fangate-failed") == [f"{dead} UNAVAILABLE"]

    response = post(gateway, "/search.Search/Query", "", "-H", "Host: lines")
    assert sorted(line["hits"][0]["id"] for line in response.lines) == ["a", "b"]
    assert response.header("fangate-succeeded") == ["2/3"]

    response = post(gateway, "/search.Search/Query", "", "-H", "Host: all")
    assert (response.status, response.header("fangate-failed")) == (503, [f"{dead} UNAVAILABLE"])
