"""The gateway answers reflection for all that is routed, and health for itself."""

import json
import signal
import socket

import grpc
import pytest
from google.protobuf import descriptor_pb2

from gateway import PATIENCE
from grpc_backend import dead_address, failure
from proxy_support import run
from typed_backend import BILLING, BUILTIN, SEARCH, Answer, Question, Types, post

OWN = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
]


def ask(gateway, *questions, version="v1", metadata=()):
    method = gateway.channel().stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        Question.SerializeToString,
        Answer.FromString,
    )
    return list(method((Question(**q) for q in questions), PATIENCE, metadata))


def services(gateway, **options):
    (answer,) = ask(gateway, dict(list_services=""), **options)
    return sorted(service.name for service in answer.list_services_response.service)


def files(answer):
    serialized = answer.file_descriptor_response.file_descriptor_proto
    return [descriptor_pb2.FileDescriptorProto.FromString(file) for file in serialized]


@pytest.fixture
def two(serve, typed):
    return serve(f"""
        upstreams:
          search: {{endpoints: [{typed(SEARCH).address}]}}
          billing: {{endpoints: [{typed(BILLING, reflection="v1alpha").address}]}}
        routes:
          - {{match: /search., upstream: search}}
          - {{match: /billing.Billing/, upstream: billing}}
          - {{match: /fangate.v1.Fanout/, upstream: local}}""")


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_the_list_is_the_union_of_what_is_routed(two, version):
    expected = ["billing.Billing", "fangate.v1.Fanout", *OWN, "search.Search"]
    assert services(two, version=version) == expected


def test_a_symbols_file_comes_with_its_imports(two):
    service, method, message, by_name, unknown = ask(
        two,
        dict(file_containing_symbol="search.Search"),
        dict(file_containing_symbol="billing.Billing.Echo"),
        dict(file_containing_symbol="search.Hit"),
        dict(file_by_filename="common.proto"),
        dict(file_containing_symbol="search.Nothing"),
    )
    imports = ["common.proto", "google/protobuf/timestamp.proto"]
    assert [file.name for file in files(service)] == ["search.proto", *imports]
    assert [file.name for file in files(method)] == ["billing.proto", "common.proto"]
    assert files(message) == files(service)
    assert files(by_name) == [SEARCH.files["common.proto"]]
    assert unknown.error_response.error_code == 5
    assert unknown.original_request.file_containing_symbol == "search.Nothing"


def test_a_service_is_described_by_the_upstream_that_its_calls_go_to(serve, typed):
    newer = Types("search.proto", "billing.proto", edits=[("int32 size", "int32 count")])
    gateway = serve(f"""
        upstreams:
          new: {{endpoints: [{typed(newer).address}]}}
          old: {{endpoints: [{typed(SEARCH).address}]}}
        routes: [{{match: /, upstream: new}}, {{match: /search., upstream: old}}]""")
    answers = ask(
        gateway,
        dict(file_containing_symbol="search.Search"),
        dict(file_by_filename="common.proto"),
        dict(file_containing_symbol="billing.Billing"),
        dict(file_by_filename="common.proto"),
    )
    assert [files(a)[0].message_type[0].field[0].name for a in answers[1::2]] == ["size", "count"]
    assert services(gateway) == ["billing.Billing", *OWN[1:], "search.Search"]


@pytest.fixture
def namesakes(serve, typed):
    """Two upstreams whose search.proto and common.proto have nothing in common but the name."""
    edits = [("package search", "package lookup"), ("package common", "package paging")]
    other = Types("search.proto", edits=[*edits, ("common.Page", "paging.Page")])
    return serve(f"""
        upstreams:
          a: {{endpoints: [{typed(SEARCH).address}]}}
          b: {{endpoints: [{typed(other).address}]}}
        routes: [{{match: /search., upstream: a}}, {{match: /lookup., upstream: b}}]""")


def test_unrelated_files_of_one_name_are_told_apart(namesakes, serve):
    service, renamed, first = ask(
        namesakes,
        dict(file_containing_symbol="lookup.Search"),
        dict(file_by_filename="b/common.proto"),
        dict(file_by_filename="common.proto"),
    )
    imports = ["b/common.proto", "google/protobuf/timestamp.proto"]
    assert [file.name for file in files(service)] == ["b/search.proto", *imports]
    assert files(service)[0].dependency == imports
    assert (files(renamed)[0].package, files(first)[0].package) == ("paging", "common")
    outer = serve(f"""
        upstreams: {{inner: {{endpoints: [{namesakes.address}]}}}}
        routes: [{{match: /, upstream: inner}}]""")
    for path in "/search.Search/Echo", "/lookup.Search/Echo":
        assert post(outer, path, {"page": {"size": 1}}).json == {"page": {"size": 1}}


def test_grpcurl_describes_every_service_though_files_share_a_name(namesakes):
    described = run("grpcurl", "-plaintext", namesakes.address, "describe", text=True)
    assert "search.Search is a service" in described and "lookup.Search is a service" in described


def test_only_what_this_caller_may_call_is_shown(serve, typed):
    gateway = serve(f"""
        upstreams:
          both: {{endpoints: [{typed(Types("search.proto", "billing.proto")).address}]}}
        routes: [{{match: /billing., headers: {{x-team: finance}}, upstream: both}}]""")
    assert services(gateway) == OWN
    (answer,) = ask(gateway, dict(file_containing_symbol="billing.Billing"))
    assert answer.error_response.error_code == 5
    assert services(gateway, metadata=[("x-team", "finance")]) == ["billing.Billing", *OWN]


def test_one_routed_service_does_not_expose_the_others_of_its_upstream(serve, typed):
    gateway = serve(f"""
        upstreams:
          both: {{endpoints: [{typed(Types("search.proto", "billing.proto")).address}]}}
        routes: [{{match: /search., upstream: both}}]""")
    answers = ask(
        gateway,
        dict(file_containing_symbol="common.Page"),
        dict(file_containing_symbol="billing.Billing"),
        dict(file_containing_symbol="billing.Invoice"),
        dict(file_by_filename="billing.proto"),
    )
    assert [answer.error_response.error_code for answer in answers] == [0, 5, 5, 5]


def test_dead_and_silent_upstreams_do_not_hide_the_others(serve, typed, cleanup):
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    gateway = serve(f"""
        upstreams:
          dead: {{endpoints: [{dead_address(cleanup)}]}}
          silent: {{endpoints: [127.0.0.1:{silent.getsockname()[1]}], connect_timeout: 1h}}
          bare: {{endpoints: [{typed(BILLING, reflection=None).address}]}}
          search: {{endpoints: [{typed(SEARCH).address}]}}
        routes:
          - {{match: /a., upstream: dead}}
          - {{match: /b., upstream: silent}}
          - {{match: /billing., upstream: bare}}
          - {{match: /search., upstream: search}}""")
    assert services(gateway) == [*OWN, "search.Search"]


def test_a_gateway_learns_types_through_another(two, serve):
    outer = serve(f"""
        upstreams: {{inner: {{endpoints: [{two.address}]}}}}
        routes: [{{match: /, upstream: inner}}]""")
    assert post(outer, "/billing.Billing/Echo", {"number": "7"}).json == {"number": "7"}


def test_grpcurl_lists_describes_and_calls_both_servers(two):
    def grpcurl(*arguments, body="{}"):
        return run("grpcurl", "-plaintext", "-d", body, two.address, *arguments, text=True)

    assert {"billing.Billing", "search.Search"} < set(grpcurl("list").split())
    assert "rpc Echo ( .billing.Invoice )" in grpcurl("describe", "billing.Billing.Echo")
    assert "service Search" in grpcurl("describe") and "service Fanout" in grpcurl("describe")
    assert json.loads(grpcurl("search.Search/Echo", body='{"text":"a"}')) == {"text": "a"}
    assert json.loads(grpcurl("billing.Billing/Echo", body='{"number":"7"}')) == {"number": "7"}


def test_buf_curl_calls_both_servers(two):
    buf = ["buf", "curl", "--protocol", "grpc", "--http2-prior-knowledge", "-d"]
    bodies = {"search.Search/Echo": {"text": "a"}, "billing.Billing/Echo": {"number": "7"}}
    for path, body in bodies.items():
        assert json.loads(run(*buf, json.dumps(body), f"http://{two.address}/{path}")) == body


def health(gateway, method, service=""):
    stub = gateway.channel().unary_stream(f"/grpc.health.v1.Health/{method}")
    request = BUILTIN["grpc.health.v1.HealthCheckRequest"](service=service)
    replies = stub(request.SerializeToString(), PATIENCE)
    return (BUILTIN["grpc.health.v1.HealthCheckResponse"].FromString(r).status for r in replies)


def test_health_knows_the_gateway_and_its_routed_services(two):
    assert list(health(two, "Check")) == list(health(two, "Check", "search.Search")) == [1]
    assert failure(list, health(two, "Check", "other.Thing")).code() == grpc.StatusCode.NOT_FOUND
    assert next(health(two, "Watch", "other.Thing")) == 3
    assert post(two, "/grpc.health.v1.Health/Check").json == {"status": "SERVING"}


def test_a_watch_is_told_of_a_drain_and_does_not_hold_it_up(two):
    watch = health(two, "Watch")
    assert next(watch) == 1
    two.process.send_signal(signal.SIGTERM)
    assert next(watch) == 2
    assert failure(next, watch).code() == grpc.StatusCode.UNAVAILABLE
    assert two.process.wait(PATIENCE) == 0 and "drain_timeout" not in two.log


def test_a_route_that_matches_health_takes_it(serve, backend):
    server = backend(lambda *_: iter([b"\x08\x02"]))
    gateway = serve(f"""
        upstreams: {{one: {{endpoints: [{server.address}]}}}}
        routes: [{{match: /, upstream: one}}]""")
    assert list(health(gateway, "Check")) == [2]
