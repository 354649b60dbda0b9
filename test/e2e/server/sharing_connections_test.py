"""At the limit on connections or descriptors, one that is idle or stalled makes room."""

import resource

import pytest
from h2.errors import ErrorCodes

from admin_support import ADMIN, Admin
from descriptor_limit import starved
from gateway import PATIENCE
from http2_peer import GRPC_HEAD, OK, message
from proxy_support import answer, named

pytest_plugins = ["rig"]


def quiet_stream(client, server):
    """A call that has had a message each way, and so is waiting for nobody."""
    call, served = client.open().data(message(b"ask")), server.next()
    served.headers(GRPC_HEAD).data(message(b"news"))
    call.await_body(1)
    return call, served


def assert_finishes(call, served):
    served.headers(OK, end=True)
    assert call.status() == (0, "")


@pytest.mark.parametrize("workers", [1, 3])
def test_an_idle_connection_makes_room_and_a_busy_one_stays(rig, workers):
    server = rig.server()
    gateway = rig.proxy(server, extra=f"limits: {{connections: 4}}\nworkers: {workers}")
    busy = [quiet_stream(rig.client(gateway), server) for _ in range(3)]
    idle = rig.client(gateway)
    busy.append(quiet_stream(rig.client(gateway), server))
    assert idle.await_close() == [ErrorCodes.NO_ERROR]
    for each in busy:
        assert_finishes(*each)


def silent(rig, gateway):
    rig.socket(gateway)


def idle_http1(rig, gateway):
    assert rig.http1(gateway).request("GET /..").reply().status == 400


def half_a_head(rig, gateway):
    rig.socket(gateway).sendall(b"POST /t.T/Call HTTP/1.1\r\nHost:")


def half_a_body(rig, gateway):
    fields = "Content-Type: application/grpc", "Content-Length: 100"
    rig.http1(gateway).request("POST /t.T/Call", *fields).send(b"\0")


def only_headers(rig, gateway):
    rig.client(gateway).open()


def unread_reply(rig, gateway):
    rig.client(gateway, INITIAL_WINDOW_SIZE=0).call().await_head()


@pytest.mark.parametrize(
    "take", [silent, idle_http1, half_a_head, half_a_body, only_headers, unread_reply]
)
def test_connections_that_make_no_progress_do_not_keep_a_client_out(rig, take):
    limits = "limits: {connections: 5, handshake_timeout: 1h, header_timeout: 1h}"
    gateway = rig.proxy(rig.server(named("served")), extra=limits)
    for _ in range(5):
        take(rig, gateway)
    assert answer(rig.client(gateway).call()) == "served"


def with_descriptors(count):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))


def test_idle_clients_make_room_at_the_descriptor_limit(rig):
    gateway = rig.serve(
        f"""
        {ADMIN}        limits: {{handshake_timeout: 1h}}
        upstreams: {{main: {{endpoints: [{rig.server(named("served")).address}]}}}}
        routes: [{{match: /, upstream: main}}]""",
        preexec_fn=with_descriptors(96),
    )
    for _ in range(150):
        rig.socket(gateway)
    assert Admin(gateway).get("/healthz").status == 200
    assert answer(rig.client(gateway).call()) == "served"


def test_probes_are_answered_with_no_descriptor_to_spare(rig):
    gateway = rig.proxy(rig.server(), extra=ADMIN)
    admin = Admin(gateway)
    assert admin.get("/healthz").status == 200
    with starved(gateway):
        rig.socket(gateway)
        assert {admin.get("/healthz").status for _ in range(20)} == {200}


def test_an_idle_connection_is_closed_gracefully_and_a_quiet_stream_is_not(rig):
    server = rig.server()
    gateway = rig.proxy(server, extra="limits: {idle_timeout: 300ms}")
    client = rig.client(gateway)
    stream = quiet_stream(client, server)
    idle, http1 = rig.client(gateway), rig.http1(gateway).request("GET /..")
    assert http1.reply().status == 400 and http1.read() == b""
    assert set(idle.await_close()) == {ErrorCodes.NO_ERROR}
    assert_finishes(*stream)
    assert set(client.await_close()) == {ErrorCodes.NO_ERROR}


def test_an_old_connection_finishes_its_calls_and_is_closed(rig):
    server = rig.server()
    client = rig.client(rig.proxy(server, extra="limits: {connection_age: 1s}"))
    stream = quiet_stream(client, server)
    client.wait(lambda: len(client.goaways) == 2)
    assert_finishes(*stream)
    assert set(client.await_close()) == {ErrorCodes.NO_ERROR}


def test_a_real_client_loses_no_call_to_connection_age(rig, backend):
    gateway = rig.proxy(backend(), extra=f"{ADMIN}limits: {{connection_age: 50ms}}")
    echo = gateway.channel().unary_unary("/t.T/Echo")
    assert all(echo(b"%d" % i, PATIENCE) == b"%d" % i for i in range(600))
