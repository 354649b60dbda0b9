"""A client that floods the gateway with frames loses its own connection, and nothing else."""

import pytest
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import (
    ContinuationFrame, DataFrame, HeadersFrame, PingFrame, PriorityFrame, RstStreamFrame,
    SettingsFrame,
)

from http2_peer import GRPC_HEAD, PREFACE
from proxy_support import answer, assert_serves

pytest_plugins = ["rig"]

POST = b"\x83\x86\x84\1\1t"  # POST http://t/
OPEN = HeadersFrame(1, data=POST, flags=["END_HEADERS"]).serialize()
UNFINISHED = HeadersFrame(1, data=POST).serialize()
PING = PingFrame(0, opaque_data=bytes(8)).serialize()

# What opens each flood, and the frame that it repeats.
FLOODS = {
    "PING": (b"", PING),
    "PING acknowledgements": (b"", PingFrame(0, opaque_data=bytes(8), flags=["ACK"]).serialize()),
    "SETTINGS": (b"", SettingsFrame(0).serialize()),
    "PRIORITY": (b"", PriorityFrame(1).serialize()),
    "unknown frames": (b"", b"\0\0\0\xee\0\0\0\0\0"),
    "empty DATA": (OPEN, DataFrame(1).serialize()),
    "resets of one stream": (OPEN, RstStreamFrame(1).serialize()),
    "empty CONTINUATION": (UNFINISHED, ContinuationFrame(1).serialize()),
    "CONTINUATION": (UNFINISHED, ContinuationFrame(1, data=b"\0\1x\1y").serialize()),
}


@pytest.fixture
def crowd(rig):
    """A gateway with a call in flight, which must come to no harm."""
    server, sink = rig.server(), rig.server(is_mute=True)
    gateway = rig.serve(f"""
        upstreams:
          main: {{endpoints: [{server.address}]}}
          sink: {{endpoints: [{sink.address}], protocol: http2, connect_timeout: 600s}}
        routes: [{{match: /t.T/, upstream: main}}, {{match: /, upstream: sink}}]""")
    bystander = rig.client(gateway)
    call, served = bystander.call(), server.next()
    yield gateway
    served.reply(b"unharmed")
    assert answer(call) == "unharmed"
    assert_serves(bystander, server)


def test_each_flood_ends_its_own_connection(rig, crowd):
    for name, (opening, frame) in FLOODS.items():
        offender = rig.client(crowd)
        offender.send(opening)
        for _ in range(100):
            offender.send(frame * 5000)
            if offender.goaways:
                break
        assert offender.await_close() == [ErrorCodes.ENHANCE_YOUR_CALM], name


def test_a_flooder_that_does_not_read_is_cut_off_too(rig, crowd):
    offender = rig.http1(crowd).send(PREFACE + SettingsFrame(0).serialize() + PING * 200_000)
    assert 0 < len(offender.read()) < len(PING) * 100_000


def test_settings_cost_more_when_they_visit_many_streams(rig, crowd):
    offender = rig.client(crowd)
    heads = (HeadersFrame(i, data=POST, flags=["END_HEADERS"]) for i in range(1, 4000, 2))
    resize = SettingsFrame(0, settings={SettingCodes.INITIAL_WINDOW_SIZE: 1000}).serialize()
    offender.send(*heads, resize * 5000)
    assert offender.await_close() == [ErrorCodes.ENHANCE_YOUR_CALM]


def test_a_busy_client_may_ping_without_end(rig):
    client, server = rig.pair()
    call, served = client.open(), server.next()
    pong = PingFrame(0, opaque_data=bytes(8), flags=["ACK"]).serialize()  # Needs no answer.
    client.send((DataFrame(call.id, data=b"x").serialize() + pong * 2) * 50_000)
    served.headers(GRPC_HEAD).await_body(50_000)
    assert_serves(client, server)
