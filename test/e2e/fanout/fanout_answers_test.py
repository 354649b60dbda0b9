"""A fan-out's status, its encodings, and the size of what it holds."""

import grpc
import pytest

from fanout_support import METHOD, Fanout, Worker, answering, coverage, failing, listed
from gateway import PATIENCE
from grpc_backend import dead_address
from http2_peer import GRPC_HEAD, OK, message
from misbehaving import compressed
from proxy_support import RESOURCE_EXHAUSTED, UNIMPLEMENTED
from typed_backend import BUILTIN

pytest_plugins = ["rig"]

Code = grpc.StatusCode
GZIP = ("grpc-encoding", "gzip")
GATHER = "/fangate.v1.Fanout/Gather"


@pytest.mark.parametrize(
    "policy", ["all", "quorum", "first", "partial", "{policy: all, wait_for_all: true}"]
)
def test_what_the_live_endpoints_agree_on_outranks_a_dead_one(serve, backend, cleanup, policy):
    live = [backend(failing(Code.ALREADY_EXISTS, "taken")) for _ in range(2)]
    call = Fanout(serve, [dead_address(cleanup), *live], f"fanout: {policy}, merge: one").start()
    assert call.code() == Code.ALREADY_EXISTS and "UNAVAILABLE" in call.details()


def test_a_dead_endpoint_fails_all_without_waiting_for_a_hung_one(serve, cleanup):
    endpoints = [dead_address(cleanup), Worker(cleanup)]
    call = Fanout(serve, endpoints, "fanout: all, merge: one").start()
    assert call.code() == Code.UNAVAILABLE and coverage(call)[0] == "0/2"


@pytest.mark.parametrize("policy", ["quorum", "first"])
def test_a_hung_replica_does_not_make_a_met_policy_late(serve, backend, cleanup, policy):
    hung, live = Worker(cleanup), [backend(answering(b"stored")) for _ in range(2)]
    fanout = Fanout(serve, [*live, hung], f"fanout: {{policy: {policy}, wait_for_all: true}}")
    fanout.ping()
    call = fanout.start(timeout=1.5)
    assert call.result() == b"stored"
    assert coverage(call) == ["2/3", f"{hung.address} DEADLINE_EXCEEDED"]


def gateway_over(rig, servers, route="fanout: all, merge: concat", limits="{}"):
    return rig.serve(f"""
        limits: {limits}
        upstreams: {{shards: {{endpoints: {listed(*servers)}}}}}
        routes:
          - {{match: /t.T/, upstream: shards, {route}}}
          - {{match: /fangate.v1., upstream: local}}""")


@pytest.mark.parametrize(
    "path", [METHOD, GATHER, "/fangate.v1.Objects/List", "/grpc.health.v1.Health/Check"]
)
def test_an_encoding_that_we_cannot_read_is_refused_before_anything_runs(rig, path):
    server = rig.server()
    call = rig.client(gateway_over(rig, [server])).call(path, ("grpc-encoding", "zstd"))
    code, why = call.status()
    assert code == UNIMPLEMENTED and "zstd" in why and not server.peers
    assert dict(call.blocks[-1])["grpc-accept-encoding"] == "identity,deflate,gzip"


def test_neither_side_is_offered_an_encoding_that_we_cannot_read(rig):
    server, offer = rig.server(), "grpc-accept-encoding"
    call = rig.client(gateway_over(rig, [server])).call(METHOD, (offer, "gzip"), (offer, "zstd"))
    served = server.next()
    assert [value for name, value in served.blocks[0] if name == offer] == ["identity,deflate,gzip"]
    served.headers([*GRPC_HEAD, (offer, "zstd")]).data(message(b"")).headers(OK, end=True)
    assert call.status() == (0, "") and offer not in call.await_head()


def to_every_shard():
    request = BUILTIN["fangate.v1.GatherRequest"]()
    request.calls.add(method=METHOD, target="*", payload=b"ask")
    return request.SerializeToString()


@pytest.mark.parametrize("path", [METHOD, GATHER])
@pytest.mark.parametrize("frame", [message, compressed])
def test_replies_that_add_up_to_too_much_are_refused_as_they_come(rig, path, frame):
    servers = [rig.server() for _ in range(3)]
    gateway = gateway_over(rig, servers, limits="{message_size: 1MiB}")
    call = rig.client(gateway).open(path).data(message(to_every_shard()), end=True)
    served = [server.next() for server in servers]
    for one in served[:2]:
        one.headers([*GRPC_HEAD, GZIP]).data(frame(bytes(600_000))[:-1])
    code, why = call.status()
    assert code == RESOURCE_EXHAUSTED and "limits.message_size" in why


def test_replies_that_lose_a_race_do_not_count_towards_the_total(rig):
    servers = [rig.server() for _ in range(2)]
    gateway = gateway_over(rig, servers, "fanout: first, merge: concat", "{message_size: 1MiB}")
    call, wire = rig.client(gateway).call(METHOD), message(bytes(600_000))
    served = [server.next().headers(GRPC_HEAD).data(wire[:-1]) for server in servers]
    served[0].peer.sync()
    served[1].data(wire[-1:]).headers(OK, end=True)
    assert call.status() == (0, "") and call.body == wire


def test_large_compressed_replies_are_merged_whole(serve, backend):
    parts = [bytes([i]) * (3 << 20) for i in range(3)]
    shards = [backend(answering(part, compression=grpc.Compression.Gzip)) for part in parts]
    gateway = Fanout(serve, shards, "fanout: all, merge: concat").gateway
    channel = gateway.channel(("grpc.max_receive_message_length", -1))
    assert channel.unary_unary(METHOD)(b"", PATIENCE) == b"".join(parts)


def test_a_large_compressed_gather_is_read_whole(rig, backend):
    payload = bytes(range(256)) * 8000
    request = BUILTIN["fangate.v1.GatherRequest"]()
    request.calls.add(method=METHOD, target="*", payload=payload)
    gather = gateway_over(rig, [backend()]).channel().unary_unary(GATHER)
    reply = gather(request.SerializeToString(), PATIENCE, compression=grpc.Compression.Gzip)
    assert BUILTIN["fangate.v1.GatherResponse"].FromString(reply).results[0].payload == payload
