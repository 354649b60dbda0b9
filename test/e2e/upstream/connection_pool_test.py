"""When connections to an endpoint run short, stalled calls give way to those that are ready."""

import asyncio
import resource
import threading
import time

import pytest

from descriptor_limit import starved
from gateway import eventually
from http2_peer import http_request, message
from proxy_support import RESOURCE_EXHAUSTED, answer, named

pytest_plugins = ["rig"]


class PostServer:
    """An HTTP/1.1 server for thousands of connections. It answers once it has a whole body."""

    def __init__(self):
        self.heads = 0
        self._loop = asyncio.new_event_loop()
        start = asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=2048)
        self._server = self._loop.run_until_complete(start)
        self.address = "%s:%d" % self._server.sockets[0].getsockname()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    async def _serve(self, reader, writer):
        try:
            await reader.readuntil(b"\r\n\r\n")
            self.heads += 1
            await reader.readexactly(2)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        except (EOFError, OSError, asyncio.CancelledError):
            pass
        writer.close()

    async def _finish(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture
def posts(cleanup):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    server = PostServer()
    cleanup.callback(server.close)
    return server


def begin_post(client, path="/"):
    return client.request(http_request("POST", path, ("content-length", "2"))).data(b"a")


def post(client, path="/"):
    return begin_post(client, path).data(b"b", end=True).await_head()[":status"]


def count_ended(client, streams):
    client.sync()
    return sum(bool(stream.events) for stream in streams)


def test_unfinished_posts_give_way_only_to_a_call_that_is_ready(rig, posts):
    gateway = rig.proxy(posts, upstream="protocol: http1, connect_timeout: 60s")
    careless, honest = rig.client(gateway), rig.client(gateway)
    unfinished = [begin_post(careless) for _ in range(1100)]
    eventually(lambda: posts.heads == 1024)
    time.sleep(2)  # Long enough for all of them to stall, and for those that wait to be judged.
    assert count_ended(careless, unfinished) == 0
    assert [post(honest) for _ in range(3)] == ["200"] * 3
    assert 1 <= count_ended(careless, unfinished) <= 6
    evicted = next(stream for stream in unfinished if stream.events).await_end()
    assert evicted.await_head()[":status"] == "429" and b"short of connections to" in evicted.body


def narrow_endpoint(rig):
    """An endpoint that takes 256 calls, one on each connection, and two clients."""
    server = rig.server(MAX_CONCURRENT_STREAMS=1)
    gateway = rig.proxy(server, upstream="connect_timeout: 60s")
    return server, rig.client(gateway), rig.client(gateway)


def test_a_stalled_stream_gives_way_and_a_quiet_one_does_not(rig):
    server, careless, honest = narrow_endpoint(rig)
    quiet = [careless.open().data(message(b"whole")) for _ in range(255)]
    stalled = careless.open().data(message(b"half")[:-2])
    for _ in range(256):
        server.next()
    server.handler = named("served")
    assert answer(honest.call()) == "served"
    assert stalled.status()[0] == RESOURCE_EXHAUSTED
    assert count_ended(careless, quiet) == 0


def test_a_call_does_not_wait_behind_another_clients_backlog(rig):
    server, greedy, honest = narrow_endpoint(rig)
    for _ in range(300):
        greedy.call("/t.T/Greedy")
    running = [server.next() for _ in range(256)]
    greedy.sync()
    honest.call("/t.T/Honest")
    honest.sync()
    paths = [served.reply() and server.next().await_head()[":path"] for served in running[:2]]
    assert "/t.T/Honest" in paths


@pytest.mark.parametrize("path", ["/same", "/other"])
def test_out_of_descriptors_a_stalled_call_on_any_reactor_gives_way(rig, posts, path):
    upstream = f"{{endpoints: [{posts.address}], protocol: http1, connect_timeout: 60s}}"
    holder = rig.server()
    gateway = rig.serve(f"""
        workers: {1 if path == "/same" else 2}
        upstreams:
          same: {upstream}
          other: {upstream}
          held: {{endpoints: [{holder.address}]}}
        routes:
          - {{match: /, upstream: same}}
          - {{match: /other, upstream: other}}
          - {{match: /t.T/, upstream: held}}""")
    careless, honest = rig.client(gateway), rig.client(gateway)
    for client in careless, honest:  # Neither is then idle or wholly stalled, and so closed.
        client.call()
        holder.next()
    unfinished = [begin_post(careless) for _ in range(20)]
    eventually(lambda: posts.heads == 20)
    with starved(gateway):
        unfinished += [begin_post(careless) for _ in range(20)]
        assert post(honest, path) == "200"
    assert 1 <= count_ended(careless, unfinished) <= 6
    assert "is down" not in gateway.log


def test_our_own_lack_of_descriptors_is_not_the_endpoints_fault(rig, posts):
    upstream = "protocol: http1, connect_timeout: 200ms"
    gateway = rig.proxy(posts, upstream=upstream)
    client = rig.client(gateway)
    with starved(gateway):
        refused = begin_post(client).data(b"b", end=True).await_end()
        assert b"the gateway cannot open a connection (Too many open files)" in refused.body
    eventually(lambda: post(client) == "200")
    assert "is down" not in gateway.log
