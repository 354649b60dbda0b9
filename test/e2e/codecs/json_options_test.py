"""A route's `json` options apply to plain JSON, REST, Connect and a Gather's calls."""

import json

import pytest
from google.protobuf import json_format

from admin_support import reload
from rest_support import LIBRARY, ask
from typed_backend import Types
from web_support import STREAM_JSON, UNARY_JSON, WEB_JSON, Http

pytest_plugins = ["rest_support", "rig"]
Query = LIBRARY["library.Query"]
GET, GATHER = "POST /library.Books/Get", "POST /fangate.v1.Fanout/Gather"
CONNECT = "Connect-Protocol-Version: 1", "Content-Type: application/json"
SENT = {"book": {"pageCount": 3}, "related": [{}], "byChance": False, "genres": ["POETRY"]}


def route(options):
    return f"{{match: /library., upstream: library, rest: true, json: {{{options}}}}}"


@pytest.mark.parametrize("defaults, names", [(True, False), (False, True), (True, True)])
def test_replies_are_written_as_protobufs_own_library_writes_them(library, defaults, names):
    gateway = library(route(f"defaults: {defaults}, proto_names: {names}".lower()))
    for sent in SENT, {}:
        expected = json_format.MessageToDict(json_format.ParseDict(sent, Query()), defaults, names)
        assert ask(gateway, GET, sent).json == expected
        assert ask(gateway, "POST /v1/books", sent).json == expected
        assert ask(gateway, GET, sent, *CONNECT).json == expected


@pytest.mark.parametrize("form", [UNARY_JSON, STREAM_JSON, WEB_JSON])
def test_the_options_apply_to_connect_and_grpc_web(library, rig, form):
    http = Http(rig, library(route("ignore_unknown: true, proto_names: true, defaults: true")))
    body = form.body(b'{"pageSize": 1, "colour": "red"}')
    (reply,) = form.read(http("POST", "/library.Books/Get", form.headers, body)).replies
    assert json.loads(reply).items() >= {"page_size": 1, "name": ""}.items()


def test_ignore_unknown_skips_fields_enum_names_and_parameters(library):
    gateway = library(route("ignore_unknown: true"))
    sent = {
        "colour": {"a": [1, {"b": None}]},
        "book": {"weight": 2, "title": "t"},
        "genre": "JAZZ",
        "genres": ["JAZZ", "POETRY"],
        "shelves": {"a": "JAZZ", "b": "TRAVEL"},
    }
    known = {"book": {"title": "t"}, "genres": ["POETRY"], "shelves": {"b": "TRAVEL"}}
    assert ask(gateway, GET, sent).json == known
    assert ask(gateway, "POST /v1/books?id=1", sent).json == known
    assert ask(gateway, "GET /v1/books/7?utm=x&book.x=1&id=8&genre=JAZZ").json == {"id": "7"}
    assert ask(gateway, GET, b'{"colour": [1,]}').status == 400
    assert ask(gateway, GET, {"id": "seven"}).status == 400


def test_ignore_unknown_does_not_drop_a_field_that_the_backend_has_just_gained(library):
    gateway = library(route("ignore_unknown: true"))
    assert ask(gateway, GET, {"id": 7}).json == {"id": "7"}
    newer = ("string name = 2;", "string name = 2; string colour = 99;")
    gateway.server.types = Types("library.proto", edits=[newer])
    assert ask(gateway, GET, {"colour": "red"}).json == {"colour": "red"}


def test_each_call_of_a_gather_follows_its_own_route(library):
    lenient = "{match: /library.Books/Get, upstream: library, json: %s}"
    gateway = library(
        lenient % "{ignore_unknown: true, proto_names: true}"
        + ", {match: /library., upstream: library}, {match: /fangate., upstream: local}"
    )
    calls = [{"method": f"/library.Books/{name}"} for name in ("Get", "List")]
    defaults = {"json": {"pageSize": 1, "colour": "red"}}
    reply = ask(gateway, GATHER, {"calls": calls, "defaults": defaults, "policy": "PARTIAL"})
    lenient, strict = reply.json["results"]
    assert lenient["json"] == {"page_size": 1}
    assert 'no field "colour"' in strict["message"]


def test_the_options_follow_a_reload(library):
    gateway = library(route("proto_names: true"))
    assert ask(gateway, "GET /v1/books?pageSize=1").json == {"page_size": 1}
    reload(gateway, ("proto_names: true", "proto_names: false"))
    assert ask(gateway, "GET /v1/books?pageSize=1").json == {"pageSize": 1}
