"""The work of reading a Gather is bounded by limits.fanout_calls, not by the message's size."""

import grpc
import pytest

from gateway import PATIENCE
from grpc_backend import failure
from typed_backend import BUILTIN

Request, Response = BUILTIN["fangate.v1.GatherRequest"], BUILTIN["fangate.v1.GatherResponse"]
HEALTH = dict(method="/grpc.health.v1.Health/Check", payload=b"")
MOST_FIELDS = 100 * 64 + 65536 // 8
UNKNOWN = b"\x78\0"


def nested(number, content):
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def encode(**fields):
    return Request(policy="TRY", **fields).SerializeToString()


@pytest.fixture
def gather(serve):
    gateway = serve("routes: {match: /fangate.v1., upstream: local}\nlimits: {fanout_calls: 100}")
    method = gateway.channel().unary_unary("/fangate.v1.Fanout/Gather", None, Response.FromString)
    return lambda wire: method(wire, PATIENCE).results


def test_fields_count_at_every_depth(gather):
    for depth, wrap in [
        (0, lambda fields: fields),
        (1, lambda fields: nested(1, fields)),
        (1, lambda fields: nested(2, fields)),
        (2, lambda fields: nested(1, nested(5, fields))),
        (2, lambda fields: nested(1, nested(6, fields))),
    ]:
        gather(encode() + wrap(UNKNOWN * (MOST_FIELDS - depth - 1)))
        error = failure(gather, encode() + wrap(UNKNOWN * (MOST_FIELDS - depth)))
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert f"over {MOST_FIELDS} fields" in error.details()
    assert "it has a group" in failure(gather, b"\x7b" + UNKNOWN * 10**5 + b"\x7c").details()
    assert "at most 100 calls" in failure(gather, nested(1, b"") * 10**5).details()


def test_every_call_may_have_ample_metadata_and_one_may_have_the_most(gather):
    ample = dict(HEALTH, metadata={f"k{i}": "v" for i in range(19)}, timeout=dict(seconds=60))
    most = dict(HEALTH, metadata={f"{i:x}": "" for i in range(1800)})
    assert [result.code for result in gather(encode(calls=[ample] * 99 + [most]))] == [0] * 100


def test_metadata_counts_though_it_is_trimmed_refused_or_split(gather):
    for value in " " * 60000, "v" * 60000 + "\n":
        wire = encode(calls=[dict(HEALTH, metadata={"k": value})] * 20)
        assert "metadata adds up" in failure(gather, wire).details()
    for commas in 1000, 5000:
        wire = encode(defaults=dict(HEALTH, metadata={"k-bin": "," * commas}), calls=[{}] * 100)
        assert "metadata adds up" in failure(gather, wire).details()
