"""What one call does must not cost the other calls on its connection to a backend."""

import base64
import subprocess

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from gateway import eventually
from http2_peer import GRPC_HEAD, http_request, message
from proxy_support import RESOURCE_EXHAUSTED, answer, assert_serves, named, program

pytest_plugins = ["rig"]
DOWNLOAD = 4 << 20
NODE = f"""
let posts = 0;
const server = require("http2").createServer().on("stream", (stream, head) => {{
    stream.on("error", () => {{}}).resume().respond();
    stream.end(head[":path"] == "/big" ? Buffer.alloc({DOWNLOAD}) : String(++posts));
}}).listen(0, "127.0.0.1", () => console.log("127.0.0.1:" + server.address().port));
"""


@pytest.fixture
def node(cleanup):
    """Node's own HTTP/2 server, as it comes. It numbers the requests for any path but /big."""
    process = subprocess.Popen([program("node"), "-e", NODE], stdout=subprocess.PIPE, text=True)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)
    return process.stdout.readline().strip()


def echoing(client):
    """An open stream to a server that echoes, and a function that checks that it still does."""
    stream = client.open()

    def check():
        size = len(stream.body)
        stream.data(message(b"x")).await_body(size + len(message(b"x")))

    check()
    return check


# Headers.


@pytest.mark.parametrize("extra", [[], [("grpc-timeout", "60S")], [("k", "v")] * 20])
def test_headers_over_a_grpc_servers_limit_fail_alone_and_only_then(rig, backend, extra):
    gateway = rig.proxy(backend(options=[("grpc.max_metadata_size", 8192)]))
    still_echoes, client = echoing(rig.client(gateway)), rig.client(gateway)

    def send(size):
        return client.call("/t.T/Call", ("x-big", "a" * size), *extra).status()

    code, why = send(9000)
    assert code == RESOURCE_EXHAUSTED and "takes at most 8192 (MAX_HEADER_LIST_SIZE)" in why
    most = 9000 - (int(why.split()[4]) - 8192)
    assert send(most) == (0, "")
    assert "headers are 8193 bytes" in send(most + 1)[1]
    still_echoes()


def test_a_binary_header_counts_as_the_grpc_server_counts_it(rig, backend):
    client = rig.client(rig.proxy(backend(options=[("grpc.max_metadata_size", 8192)])))
    for size, code in (7000, 0), (8000, RESOURCE_EXHAUSTED):
        value = base64.b64encode(bytes(size)).decode()
        assert client.call("/t.T/Call", ("x-bin", value)).status()[0] == code


def test_a_low_header_limit_gives_an_http_caller_431_and_ejects_nobody(rig):
    servers = [rig.server(named("ok"), MAX_HEADER_LIST_SIZE=size) for size in (1000, 1 << 20)]
    gateway = rig.proxy(*servers, upstream="protocol: http2, balance: round_robin")
    client, head = rig.client(gateway), http_request("GET", "/", ("x-big", "a" * 1000))
    statuses = [client.request(head, end=True).await_head()[":status"] for _ in range(20)]
    assert statuses == ["431", "200"] * 10
    assert servers[0].streams == []


@pytest.mark.parametrize(
    "fields",
    [
        [("x-big", "a" * 9000)],
        [(f"k{index}", "v") for index in range(100)],
        [("x-name", "é")],
        [("x-name", "padded ")],
        [("te", "Trailers")],
        [("x-bin", "!")],
    ],
    ids=["large", "many", "not-ascii", "white-space", "te", "not-base64"],
)
def test_a_head_that_some_servers_close_the_connection_for_goes_alone(rig, fields):
    client, server = rig.pair(upstream="protocol: http2")
    call, served = client.call(), server.next()
    client.call("/t.T/Odd", *fields)
    first = server.next()
    client.call("/t.T/Odd", *fields)
    assert len({served.peer, first.peer, server.next().peer}) == 3
    assert_serves(client, server)
    assert len(first.peer.streams) == 1
    served.reply(b"unharmed")
    assert answer(call) == "unharmed"


def test_a_header_that_makes_nginx_close_the_connection_costs_no_other_call(rig, cleanup, tmp_path):
    folders = "client_body proxy fastcgi uwsgi scgi".split()
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off;"
        + "".join(f"{name}_temp_path {name};" for name in folders)
        + f"server {{ listen unix:{tmp_path}/s http2; root .; dav_methods PUT; }} }}"
    )
    nginx = subprocess.Popen([program("/usr/sbin/nginx"), "-p", tmp_path, "-c", "nginx.conf"])
    cleanup.enter_context(nginx)
    cleanup.callback(nginx.kill)
    eventually((tmp_path / "nginx.pid").exists)
    client = rig.client(rig.proxy(f"unix:{tmp_path}/s", upstream="protocol: http2"))
    upload = client.request(http_request("PUT", "/file")).data(b"begun")
    client.request(http_request("GET", "/none"), end=True).await_end()
    huge = client.request(http_request("GET", "/", ("x-big", "a" * 20000)), end=True)
    assert huge.await_head()[":status"] >= "400"
    assert upload.data(b" and ended", end=True).await_head()[":status"] == "201"


# Flow control.


def test_unread_downloads_from_node_cost_no_other_call(rig, node):
    gateway = rig.proxy(node, upstream="protocol: http2")
    stalled, honest = rig.client(gateway, credits=False), rig.client(gateway)

    def post():
        return honest.request(http_request("POST", "/")).data(b"x", end=True)

    posts = [post().await_end()]
    downloads = [stalled.request(http_request("GET", "/big"), end=True) for _ in range(8)]
    posts += [post() for _ in range(8)]
    assert [one.await_head()[":status"] for one in downloads] == ["200"] * 8
    posts += [post() for _ in range(8)]
    assert sorted(int(one.await_end().body) for one in posts) == list(range(1, 18))
    assert len(downloads[-1].resume().await_end().body) == DOWNLOAD


def test_enhance_your_calm_from_another_server_than_node_is_never_a_refusal(rig):
    server = rig.server(MAX_HEADER_LIST_SIZE=8192)
    client = rig.client(rig.proxy(server))
    download, call = client.call(), client.call()
    server.next().headers(GRPC_HEAD).data(message(bytes(200_000)))
    download.await_body(200_000)
    server.next().reset(ErrorCodes.ENHANCE_YOUR_CALM)
    assert call.status()[0] == RESOURCE_EXHAUSTED and len(server.streams) == 2


@pytest.mark.parametrize("size", [0, 200_000])
def test_enhance_your_calm_is_no_refusal_beside_streams_that_have_been_read(rig, size):
    client, server = rig.pair()
    watch = client.call()
    server.next().headers(GRPC_HEAD).data(message(bytes(size)))
    watch.await_body(len(message(bytes(size))))
    call = client.call()
    server.next().reset(ErrorCodes.ENHANCE_YOUR_CALM)
    assert call.status()[0] == RESOURCE_EXHAUSTED
    assert_serves(client, server)


def test_new_calls_avoid_a_connection_whose_reply_is_held_back(rig):
    server = rig.server()
    gateway = rig.proxy(server)
    call = rig.client(gateway, credits=False).call()
    server.next().headers(GRPC_HEAD).fill(call)
    honest = rig.client(gateway)
    eventually(lambda: honest.call() and server.next().reply().peer is not server.peers[0])


def test_new_calls_avoid_a_connection_whose_window_an_unread_upload_has_used_up(rig):
    server = rig.server(is_mute=True, INITIAL_WINDOW_SIZE=1 << 20)
    client = rig.client(rig.proxy(server, upstream="connect_timeout: 60s"))
    client.open().data(bytes(100_000))
    first = eventually(lambda: server.peers)[0]
    server.is_mute = False
    first.send(frames.SettingsFrame(0, settings=first.settings))  # And no larger window.
    first._reader.start()
    server.next().await_body(65535)
    assert_serves(client, server)


# Resets.


def resets(peer):
    return sum(stream.error is not None for stream in list(peer.streams.values()))


def test_a_mass_cancel_reaches_the_backend_within_every_servers_limit(rig):
    server = rig.server()
    gateway = rig.proxy(server)
    honest, fickle = rig.client(gateway), rig.client(gateway)
    call, served = honest.call(), server.next()
    for _ in range(450):
        fickle.call()
    cancelled = [server.next() for _ in range(450)]
    fickle.close()
    assert {stream.await_reset() for stream in cancelled} == {ErrorCodes.CANCEL}
    assert max(map(resets, server.peers)) <= 100
    served.reply(b"unharmed")
    assert answer(call) == "unharmed"
    eventually(lambda: sum(not peer.is_closed for peer in server.peers) <= 1)


def test_a_fan_outs_cancels_move_to_a_new_connection_before_any_limit(rig):
    slow = rig.server()
    client = rig.client(rig.proxy(fast := rig.server(), slow, route="fanout: first"))
    for _ in range(15):
        calls = [client.call() for _ in range(10)]
        losers = [slow.next() for _ in calls]
        assert [fast.next().reply(b"won") and answer(call) for call in calls] == ["won"] * 10
        assert {loser.await_reset() for loser in losers} == {ErrorCodes.CANCEL}
    assert max(map(resets, slow.peers)) <= 100


def test_a_backend_that_tolerates_fewer_resets_is_not_ejected_and_gets_fewer(rig):
    strict, fast = rig.server(), rig.server()
    gateway = rig.proxy(fast, strict, upstream="eject: 1", route="fanout: first")
    client = rig.client(gateway)

    def lose_a_race():
        call, loser = client.call(), strict.next()
        fast.next().reply()
        assert call.status()[0] == 0 and loser.await_reset() == ErrorCodes.CANCEL
        return loser.peer

    (peer,) = {lose_a_race() for _ in range(20)}
    call, lost = client.call(), strict.next()
    peer.goaway(lost.id, ErrorCodes.ENHANCE_YOUR_CALM)
    peer.sync()
    peer.close()
    fast.next().reply()
    assert call.status()[0] == 0
    assert max(map(resets, {lose_a_race() for _ in range(30)})) <= 10
    assert "ejected" not in gateway.log
