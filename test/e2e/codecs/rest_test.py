"""URLs and bodies become messages as google/api/http.proto says."""

import base64
import json
import random
import subprocess
from contextlib import closing

import grpc
import pytest

from gateway import PATIENCE, Gateway, completed
from grpc_backend import Latched
from http1_client import Http1Client
from http2_peer import dial
from rest_support import LIBRARY, ROUTE, ask, called
from typed_backend import TypedBackend, fails

pytest_plugins = ["rest_support"]
Query, Cover = LIBRARY["library.Query"], LIBRARY["library.Cover"]
HttpBody = LIBRARY["google.api.HttpBody"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    server = TypedBackend(LIBRARY)
    path = tmp_path_factory.mktemp("rest") / "gateway.conf"
    upstreams = f"upstreams: {{library: {{endpoints: [{server.address}]}}}}"
    path.write_text(completed(f"{upstreams}\nroutes: [{ROUTE}]"))
    gateway = Gateway(["-c", path])
    gateway.server = server
    yield gateway
    gateway.stop()
    server.stop()


@pytest.fixture
def echo(shared):
    """One gateway for all the tests that need only an echo."""
    shared.server.paths.clear()
    return shared


def curl(gateway, path, *flags, body=None):
    command = ["curl", "-sS", "--noproxy", "*", "-m", str(PATIENCE), *flags]
    return subprocess.run(
        [*command, f"http://{gateway.address}{path}"], input=body, capture_output=True
    )


@pytest.mark.parametrize(
    "line, method, message",
    [
        ("GET /v1/books/7", "Get", {"id": "7"}),
        ("GET /v1/%62ooks/-%37", "Get", {"id": "-7"}),
        ("GET /v1/books/newest", "Newest", {}),
        ("GET /v1/books", "List", {}),
        ("DELETE /v1/books/7", "Delete", {"id": "7"}),
        ("PURGE /v1/books/7", "Purge", {"id": "7"}),
        ("OPTIONS /v1/anything", "Purge", {}),
        ("POST /v1/books/7:lend", "Lend", {"id": "7"}),
        ("POST /v1/files/a/b:c:lend", "Lend", {"name": "a/b:c"}),
        ("GET /v1/shelves/a%20b/books/c%2Fd", "Get", {"name": "shelves/a b/books/c%2Fd"}),
        ("GET /v1/users/a%2Fb+c%25", "Find", {"name": "a/b+c%"}),
        ("GET /v1/users/urn:isbn:1", "Find", {"name": "urn:isbn:1"}),
        ("GET /v1/files/a%3Alend", "Find", {"name": "a:lend"}),
        ("GET /v1/files", "Find", {}),
        ("GET /v1/files/a//b/", "Find", {"name": "a//b/"}),
        ("GET /v1/files/" + "a/" * 500, "Find", {"name": "a/" * 500}),
        ("GET /v1/trees/a/leaves/b/leaves/3", "Find", {"name": "trees/a/leaves/b", "id": "3"}),
        ("GET /v1/trees/leaves/3", "Find", {"name": "trees", "id": "3"}),
        (
            "GET /v1/authors/Ono/x/POETRY",
            "Get",
            {"book": {"author": {"penName": "Ono"}}, "genre": "POETRY"},
        ),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_path_finds_its_method_and_sets_its_variables(echo, line, method, message):
    response = ask(echo, line)
    assert (response.status, response.json, called(echo.server)) == (200, message, [method])


@pytest.mark.parametrize(
    "query, message",
    [
        ("name=a+b%2B%26&&", {"name": "a b+&"}),
        ("tags=a&years=1&tags=&years=-2&tags=c,d", {"tags": ["a", "", "c,d"], "years": [1, -2]}),
        (
            "book.page_count=3&book.author.mentor.penName=x&book%2Etitle=t",
            {"book": {"title": "t", "pageCount": 3, "author": {"mentor": {"penName": "x"}}}},
        ),
        ("genre=2&genres=POETRY&genres=2", {"genre": "TRAVEL", "genres": ["POETRY", "TRAVEL"]}),
        ("inPrint=true&is_signed=False", {"inPrint": True, "isSigned": False}),
        ("price=-1.5e3&pageSize=0&token=-_8", {"price": -1500, "pageSize": 0, "token": "+/8="}),
        (
            "since=2024-05-17T10:30:00%2B01:00&within=1.5s",
            {"since": "2024-05-17T09:30:00Z", "within": "1.500s"},
        ),
        ("updateMask=page_count,author.penName", {"updateMask": "pageCount,author.penName"}),
        ("update_mask.paths=a&update_mask.paths=b", {"updateMask": "a,b"}),
        ("&".join(["years=1"] * 7000), {"years": [1] * 7000}),
        ("book.author.penName=" + "x" * 20000, {"book": {"author": {"penName": "x" * 20000}}}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_query_parameters_set_fields_of_every_type(echo, query, message):
    assert ask(echo, f"GET /v1/books?{query}").json == message


@pytest.mark.parametrize(
    "line, body, message",
    [
        ("POST /v1/books", {"id": 1, "tags": ["a"]}, {"id": "1", "tags": ["a"]}),
        ("POST /v1/books", b"", {}),
        ("PUT /v1/books/7", {"id": 8, "name": "n"}, {"id": "7", "name": "n"}),
        ("PUT /v1/books/0", {"id": 8}, {}),
        (
            "PATCH /v1/books/Emma?updateMask=title",
            {"title": "Other", "pageCount": 3},
            {"book": {"title": "Emma", "pageCount": 3}, "updateMask": "title"},
        ),
        ("PUT /v1/books/7/tags", ["a", "b"], {"id": "7", "tags": ["a", "b"]}),
        ("PUT /v1/books/7/name", "n", {"id": "7", "name": "n"}),
        ("DELETE /v1/books/7", {}, {"id": "7"}),
        ("GET /v1/tags?tags=a&tags=b&id=1", b"", ["a", "b"]),
        ("GET /v1/tags", b"", []),
        ("GET /v1/first?book.title=t&id=1", b"", {"title": "t"}),
        ("GET /v1/first", b"", {}),
        ("GET /v1/name?name=n", b"", "n"),
    ],
)
def test_body_and_response_body_choose_a_field_and_the_path_wins(echo, line, body, message):
    assert ask(echo, line, body).json == message


@pytest.mark.parametrize(
    "line, body, status, cause",
    [
        ("GET /v1/books/seven", b"", 400, 'path\'s value for "id": "seven" is not a valid int64'),
        ("GET /v1/users/%ff", b"", 400, "not UTF-8"),
        ("GET /v1/users/100%", b"", 400, "write % as %25"),
        ("GET /v1/books?name=%zz", b"", 400, '"name=%zz" has a % without'),
        ("GET /v1/books?nmae=x", b"", 400, 'parameter "nmae": library.Query has no such field'),
        ("GET /v1/books?book.x=1", b"", 400, "library.Book has no such field"),
        ("GET /v1/books?name.x=1", b"", 400, "name is not a message"),
        ("GET /v1/books?book=1", b"", 400, "as in book.FIELD"),
        ("GET /v1/books?id=1&id=2", b"", 400, "given twice"),
        ("GET /v1/books?within=1s&within.nanos=1", b"", 400, "given twice"),
        ("GET /v1/books?byField=a&by_chance=true", b"", 400, "same oneof"),
        ("GET /v1/books?inPrint=yes", b"", 400, "true or false"),
        ("GET /v1/books?genre=JAZZ", b"", 400, "is not a value of library.Genre"),
        ("GET /v1/books?pageSize=-1", b"", 400, "out of range"),
        ("GET /v1/books?related.title=x", b"", 400, "a list of messages"),
        ("GET /v1/books?shelves.key=x", b"", 400, "a map"),
        ("GET /v1/books?book.author" + ".mentor" * 200, b"", 400, "nested more than"),
        ("GET /v1/books/7?id=8", b"", 400, "the path sets this field"),
        ("PATCH /v1/books/Emma?book.pageCount=1", {}, 400, "belongs in the body"),
        ("POST /v1/books?id=1", {}, 400, "would be ignored"),
        ("DELETE /v1/books/7", {"id": 8}, 400, "the body would be ignored"),
        ("PATCH /v1/books/Emma", {"id": 1}, 400, 'library.Book has no field "id"'),
        ("PUT /v1/books/7/tags", b"[1", 400, "line 1, column 2"),
        ("GET /v1/books/", b"", 404, "no route or REST binding matches /v1/books/"),
        ("POST /v1/nothing", {}, 404, "no route or REST binding"),
        ("GET /v1/books/7:lend", b"", 405, "takes only POST"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_is_told_why_and_reaches_no_backend(echo, line, body, status, cause):
    response = ask(echo, line, body)
    assert response.status == status and cause in response.json["message"]
    assert not echo.server.calls


@pytest.mark.parametrize("body", [{"title": "Other", "pageCount": 3}, {"pageCount": 3}])
def test_the_backend_gets_each_field_once(library, body):
    latched = Latched()
    with closing(Http1Client(dial(library(Update=latched).address))) as client:
        client.request("PATCH /v1/books/Emma", body=json.dumps(body).encode())
        wire = latched.next().request
    expected = Query(book={"title": "Emma", "page_count": 3})
    assert Query.FromString(wire) == expected and len(wire) == expected.ByteSize()


def test_the_wrong_http_method_is_told_the_right_ones(echo):
    response = ask(echo, "POST /v1/books/7")
    assert response.status == 405
    (allowed,) = response.header("allow")
    assert set(allowed.split(", ")) == {"GET", "PUT", "PATCH", "DELETE", "PURGE"}


def test_a_json_body_must_be_json_and_uncompressed(echo):
    assert ask(echo, "POST /v1/books", {}, "Content-Type: image/png").status == 415
    assert ask(echo, "POST /v1/books", {}, "Content-Encoding: gzip").status == 415
    assert not echo.server.calls
    patch = "Content-Type: application/merge-patch+json"
    assert ask(echo, "PATCH /v1/books/Emma", {}, patch).status == 200


def test_the_methods_own_path_still_takes_json(echo):
    assert ask(echo, "POST /library.Books/Get", {"id": 7}).json == {"id": "7"}


@pytest.mark.parametrize("protocol", ["--http1.1", "--http2-prior-knowledge"])
@pytest.mark.parametrize("path, status", [("/v1/books/7", b"200"), ("/v1/books/x", b"400")])
def test_a_head_gets_the_head_of_a_get(echo, protocol, path, status):
    done = curl(echo, path, protocol, "-I")
    assert done.returncode == 0 and done.stdout.split()[1] == status
    assert b"content-length: %d\r\n" % len(curl(echo, path, protocol).stdout) in done.stdout


def test_a_head_of_an_endless_stream_ends_it(library):
    latched = Latched()
    gateway = library(Watch=latched)
    with closing(Http1Client(dial(gateway.address))) as client:
        client.request("HEAD /v1/books:watch")
        call = latched.next()
        call.send(b"")
        assert client.head().status == 200
        assert call.ended.wait(PATIENCE)
        assert client.request("GET /v1/books/7").reply().body == b'{"id":"7"}\n'


def test_a_backends_error_has_its_http_status(library):
    response = ask(library(Get=fails(grpc.StatusCode.NOT_FOUND, "lent out")), "GET /v1/books/7")
    assert (response.status, response.json) == (404, {"code": 5, "message": "lent out"})


def two_then_abort(requests, context):
    yield from (Query(id=i).SerializeToString() for i in (1, 2))
    context.abort(grpc.StatusCode.ABORTED, "closed")


@pytest.mark.parametrize("accept", ["*/*", "text/event-stream;q=0, */*"])
def test_a_stream_is_json_lines(library, accept):
    response = ask(library(Watch=two_then_abort), "GET /v1/books:watch", b"", f"Accept: {accept}")
    assert response.header("content-type") == ["application/x-ndjson"]
    error = {"error": {"code": 10, "message": "closed"}}
    assert response.lines == [{"id": "1"}, {"id": "2"}, error]


@pytest.mark.parametrize("line", ["GET /v1/books:watch", "POST /library.Books/Watch"])
def test_a_stream_is_events_where_accept_asks(library, line):
    gateway = library(Watch=two_then_abort)
    response = ask(gateway, line, b"", "Accept: text/html, Text/Event-Stream; q=0.5")
    assert response.header("content-type") == ["text/event-stream"]
    assert response.text == (
        'data: {"id":"1"}\n\ndata: {"id":"2"}\n\n'
        'event: error\ndata: {"error":{"code":10,"message":"closed"}}\n\n'
    )
    unary = ask(gateway, "GET /v1/books/7", b"", "Accept: text/event-stream")
    assert unary.json == {"id": "7"}


def test_each_message_of_a_client_stream_gets_the_urls_fields(echo):
    response = ask(echo, "POST /v1/shelves/7:import?name=n", b'{"title":"a"}\n{"title":"b"}')
    assert response.lines == [{"id": "7", "name": "n", "book": {"title": t}} for t in "ab"]


@pytest.mark.parametrize("path", ["/v1/mirror", "/v1/covers/7", "/v1/covers/7:pipe"])
@pytest.mark.parametrize("size", [0, 100, 2_000_000])
def test_an_http_body_crosses_both_ways_unchanged(echo, path, size):
    data = random.Random(size).randbytes(size)
    flags = ["--data-binary", "@-", "-HContent-Type: image/png", "-w%{stderr}%{content_type}"]
    done = curl(echo, path, *flags, body=data)
    assert (done.stderr, done.stdout) == (b"image/png", data)


def test_an_http_body_in_a_field_comes_with_the_urls_fields(echo):
    response = ask(echo, "PUT /v1/covers/7?caption=c", b"\xff{", "Content-Type: a/b")
    image = {"contentType": "a/b", "data": base64.b64encode(b"\xff{").decode()}
    assert response.json == {"id": "7", "caption": "c", "image": image}


def test_a_download_that_fails_is_an_error_or_is_broken_off(library):
    def download(requests, context):
        for _ in range(Cover.FromString(next(requests)).id):
            yield HttpBody(content_type="text/csv", data=b"a,b\n").SerializeToString()
        context.abort(grpc.StatusCode.DATA_LOSS, "torn")

    gateway = library(Download=download)
    early = ask(gateway, "GET /v1/covers/0")
    assert (early.status, early.header("content-type")) == (500, ["application/json"])
    for protocol in "--http1.1", "--http2-prior-knowledge":
        late = curl(gateway, "/v1/covers/2", protocol)
        assert late.returncode != 0 and b"a,b\na,b\n".startswith(late.stdout)


def test_a_backend_cannot_forge_a_header_through_content_type(library):
    forged = HttpBody(content_type="a/b\r\nset-cookie: x", data=b"x").SerializeToString()
    response = ask(library(Mirror=lambda requests, context: iter([forged])), "POST /v1/mirror")
    assert response.status == 500 and not response.header("set-cookie")
    assert "not a header value" in json.loads(response.text)["message"]


def test_a_raw_body_is_limited_by_message_size(library):
    response = ask(library(more="limits: {message_size: 1KiB}"), "POST /v1/mirror", b"x" * 2000)
    assert response.status == 429 and "limits.message_size" in response.json["message"]
