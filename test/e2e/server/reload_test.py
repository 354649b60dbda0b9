"""SIGHUP: what changes, what carries on, and that no call is lost to it."""

import signal
import socket

import pytest
from grpc import StatusCode as Code

from fanout_support import Client, Worker, coverage, listed, outcome
from gateway import Gateway, eventually
from grpc_backend import dead_address
from http2_peer import dial
from proxy_support import RESOURCE_EXHAUSTED, UNIMPLEMENTED, answer, named
from typed_backend import SEARCH, post

pytest_plugins = ["rig"]


def proxy(*endpoints, upstream="", route="", extra=""):
    return (
        f"upstreams: {{main: {{endpoints: {listed(*endpoints)}, {upstream}}}}}\n"
        f"routes: [{{match: /t., upstream: main, {route}}}]\n{extra}"
    )


def on_gpu(worker, device="slots: 1"):
    endpoint = f"{{address: {worker.address}, device: gpu0}}"
    return proxy(endpoint, extra=f"devices: {{gpu0: {{{device}}}}}")


def test_a_reload_applies_to_open_connections_on_every_reactor(rig):
    old, new = rig.server(named("old")), rig.server(named("new"))
    gateway = rig.serve(proxy(old, extra="workers: 2"))
    clients = [rig.client(gateway) for _ in range(2)]
    assert [answer(client.call()) for client in clients] == ["old"] * 2
    assert f"reloaded {gateway.path}" in gateway.reload(proxy(new, extra="workers: 2"))
    assert [answer(client.call()) for client in clients] == ["new"] * 2
    assert [client.goaways for client in clients] == [[], []]


def test_a_call_in_flight_outlives_its_route_and_then_its_connection_closes(rig):
    server = rig.server()
    gateway = rig.serve(proxy(server))
    client = rig.client(gateway)
    call, served = client.call(), server.next()
    gateway.reload("routes: [{match: /other., upstream: local}]")
    assert client.call().status()[0] == UNIMPLEMENTED
    served.await_end().reply(b"late")
    assert answer(call) == "late"
    served.peer.await_close()


def test_an_endpoint_that_stays_keeps_its_connection(rig):
    kept, added = rig.server(named("kept")), rig.server(named("added"))
    gateway = rig.serve(proxy(kept))
    client = rig.client(gateway)
    assert answer(client.call()) == "kept"
    gateway.reload(proxy(added, kept, upstream="balance: round_robin"))
    assert {answer(client.call()) for _ in range(2)} == {"kept", "added"}
    assert len(kept.peers) == 1


def test_new_limits_apply(rig):
    server = rig.server(named("x" * 100))
    route = "fanout: all, merge: concat"
    gateway = rig.serve(proxy(server, route=route))
    client = rig.client(gateway)
    assert answer(client.call()) == "x" * 100
    gateway.reload(proxy(server, route=route, extra="limits: {message_size: 50}"))
    assert client.call().status()[0] == RESOURCE_EXHAUSTED


@pytest.mark.parametrize(
    "text, cause",
    [
        ("routes: [{match: /t., upstream: mian}]", ':1: there is no upstream "mian"'),
        ("routes: [{match: /t.", ".conf:"),
    ],
)
def test_a_bad_file_is_logged_and_ignored(rig, text, cause):
    gateway = rig.serve(proxy(rig.server(named("kept"))))
    log = gateway.reload(text)
    assert cause in log and "the reload failed: keeping the configuration in force" in log
    gateway.path.unlink()
    assert "cannot be read: No such file" in gateway.reload()
    assert answer(rig.client(gateway).call()) == "kept"


def test_a_listener_that_cannot_open_leaves_everything_as_it_was(rig, cleanup, tmp_path):
    old, new = rig.server(named("old")), rig.server(named("new"))
    gateway = rig.serve(proxy(old))
    taken = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    log = gateway.reload(proxy(new, extra=f"listeners: [unix:a.sock, 127.0.0.1:{taken}]"))
    assert f"cannot listen on 127.0.0.1:{taken}: Address already in use" in log
    assert "listening on" not in log and not (tmp_path / "a.sock").exists()
    assert answer(rig.client(gateway).call()) == "old"


def test_listeners_come_and_go_and_the_clients_of_one_that_goes_are_drained(rig, tmp_path):
    server = rig.server()
    gateway = rig.serve(proxy(server))
    staying = rig.client(gateway)
    gateway.reload(proxy(server, extra="listeners: [unix:a.sock, 127.0.0.1:0]"))
    leaving = rig.client(f"unix:{tmp_path}/a.sock")
    call, served = leaving.call(), server.next()

    assert "closed the listener at unix:" in gateway.reload(proxy(server))
    with pytest.raises(OSError):
        dial(f"unix:{tmp_path}/a.sock")
    leaving.wait(lambda: leaving.goaways)
    served.await_end().reply(b"finished")
    assert answer(call) == "finished"
    assert set(leaving.await_close()) == {0}
    staying.sync()
    assert staying.goaways == []
    rig.client(gateway).sync()


def test_a_setting_that_needs_a_restart_is_named_and_the_rest_applies(rig):
    old, new = rig.server(named("old")), rig.server(named("new"))
    gateway = rig.serve(proxy(f"localhost:{old.port}", extra="resolvers: [127.0.0.1:1]"))
    log = gateway.reload(proxy(new, extra="workers: 3\nresolvers: [127.0.0.1:2]"))
    assert "workers stays at 1: a change needs a restart" in log
    assert "resolvers stay as they were: a change needs a restart" in log
    assert answer(rig.client(gateway).call()) == "new"


def test_flags_leave_nothing_to_reload(rig, cleanup):
    gateway = Gateway(["--listen", "127.0.0.1:0", "--upstream", rig.server(named("up")).address])
    cleanup.callback(gateway.stop)
    gateway.process.send_signal(signal.SIGHUP)
    gateway.await_log("there is no file to reload")
    assert answer(rig.client(gateway).call()) == "up"


@pytest.mark.parametrize("shorthand", [False, True])
def test_a_device_keeps_its_running_and_queued_calls(serve, cleanup, shorthand):
    worker = Worker(cleanup)

    def text(slots, extra=""):
        if shorthand:
            return proxy(worker, upstream=f"slots: {slots}, queue_limit: 3, {extra}")
        return on_gpu(worker, f"slots: {slots}, queue_limit: 3")

    gateway = serve(text(1))
    client = Client(gateway)
    calls = [client.start(b"%d" % i) for i in range(3)]
    first = worker.next()
    gateway.reload(text(1, "connect_timeout: 20s"))  # Which makes new connections.
    calls.append(client.start(b"3"))
    assert outcome(client.start(b"too many"))[0] == Code.RESOURCE_EXHAUSTED

    gateway.reload(text(2))
    second = worker.next()
    assert second.request == b"1"
    first.reply()
    third = worker.next()
    second.reply()
    fourth = worker.next()
    assert (third.request, fourth.request) == (b"2", b"3")
    third.reply()
    fourth.reply()
    assert [call.result() for call in calls] == [b"0", b"1", b"2", b"3"]


def test_queued_calls_move_to_the_new_workers_in_their_order(serve, cleanup):
    old, new = Worker(cleanup), Worker(cleanup)
    gateway = serve(proxy(old, upstream="slots: 1"))
    client = Client(gateway)
    calls = [client.start(b"%d" % i) for i in range(4)]
    running = old.next()
    gateway.reload(proxy(new, upstream="slots: 1"))
    for expected in b"1", b"2", b"3":
        call = new.next()
        assert call.request == expected
        call.reply()
    running.reply()
    assert [call.result() for call in calls] == [b"0", b"1", b"2", b"3"]


def test_a_held_slot_stays_taken_while_its_device_is_removed_and_restored(serve, cleanup):
    worker = Worker(cleanup)
    text = on_gpu(worker, "slots: 1, on_cancel: hold, queue_limit: 0")
    gateway = serve(text)
    client = Client(gateway)
    call, held = client.start(), worker.next()
    client.cancel(call)
    gateway.reload("routes: [{match: /t., upstream: local}]")
    gateway.reload(text)
    assert outcome(client.start())[0] == Code.RESOURCE_EXHAUSTED
    assert not held.ended.is_set()


def test_a_call_that_waits_for_an_endpoint_is_given_a_new_one(serve, cleanup):
    worker = Worker(cleanup)
    gateway = serve(proxy(dead_address(cleanup), route="wait_for_ready: true"))
    call = Client(gateway).start(b"patient")
    gateway.await_log("is down")
    gateway.reload(proxy(worker))
    worker.next().reply()
    assert call.result() == b"patient"


def test_a_fan_out_keeps_its_endpoints_and_stops_waiting_for_one_that_is_removed(serve, cleanup):
    worker, dead = Worker(cleanup), dead_address(cleanup)
    gateway = serve(proxy(worker, dead, route="fanout: partial, merge: concat, wait_for_ready: on"))
    call, served = Client(gateway).start(b"ask"), worker.next()
    gateway.await_log("is down")
    gateway.reload(proxy(Worker(cleanup)))
    served.reply()
    assert call.result() == b"ask"
    assert coverage(call) == ["1/2", f"{dead} UNAVAILABLE"]


def test_learned_types_are_kept(serve, typed):
    server = typed(SEARCH)
    text = f"""
        upstreams: {{main: {{endpoints: [{server.address}]}}}}
        routes: [{{match: /, upstream: main}}]"""
    gateway = serve(text)
    assert post(gateway, "/search.Search/Echo").status == 200
    server.paths.clear()
    gateway.reload(text)
    assert post(gateway, "/search.Search/Echo").status == 200
    assert server.paths == ["/search.Search/Echo"]


def test_many_reloads_leave_no_descriptor_behind(rig):
    servers = [rig.server(named("one")), rig.server(named("two"))]
    gateway = rig.serve(proxy(servers[0]))
    client = rig.client(gateway)
    assert answer(client.call()) == "one"
    at_rest = gateway.descriptors()
    for turn in range(1, 21):
        gateway.reload(proxy(servers[turn % 2]))
        assert answer(client.call()) == ["one", "two"][turn % 2]
    eventually(lambda: gateway.descriptors() == at_rest)


def test_queued_calls_that_a_hash_ties_to_a_worker_move_when_it_goes(rig):
    old, new = rig.server(), rig.server(named("new"))
    upstream = "slots: 1, balance: {hash: user}"
    gateway = rig.serve(proxy(old, upstream=upstream))
    client = rig.client(gateway)
    running, queued = (client.call("/t.T/Call", ("user", "ada")) for _ in range(2))
    served = old.next()
    client.sync()
    gateway.reload(proxy(new, upstream=upstream))
    assert answer(queued) == "new"
    served.await_end().reply(b"old")
    assert answer(running) == "old"
