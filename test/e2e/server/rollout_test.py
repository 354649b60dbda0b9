"""Reloads, restarts and kills under h2load. It sees only HTTP 200, so the gateway's counts by
grpc-status are the judge, and must account for every reply that it got."""

import subprocess
import threading
from contextlib import contextmanager

from admin_support import ADMIN, Admin
from fanout_support import listed
from gateway import PATIENCE, Gateway, completed, eventually
from http2_peer import message
from process_backend import ProcessBackend
from proxy_support import UNAVAILABLE, answer, program

pytest_plugins = ["rig"]

CONNECTIONS, STREAMS, BATCH = 4, 8, 500
CHECKS = "health_check: {interval: 50ms, timeout: 30s}, "
HEALTH = "/grpc.health.v1.Health/Check"


def configuration(backends, upstream="", route=""):
    return (
        f"{ADMIN}workers: 2\nupstreams: {{main: {{endpoints: {listed(*backends)}, {upstream}}}}}\n"
        f"routes: [{{match: /, upstream: main, {route}}}]"
    )


class Load:
    """h2load, over and over. `codes` is what the gateway says of the calls."""

    def __init__(self, gateway, folder, path):
        self.admin, self.replies, self.reports = Admin(gateway), 0, []
        (folder / "request").write_bytes(message(b""))
        self.command = [
            program("h2load"), f"-n{BATCH}", f"-c{CONNECTIONS}", f"-m{STREAMS}", f"-N{PATIENCE}",
            "-d", folder / "request", "-H", "content-type: application/grpc", "-H", "te: trailers",
            f"http://{gateway.address}{path}",
        ]

    def codes(self):
        return {code: count for (_, code), count in self.admin.family("calls_total").items()}

    def await_progress(self):
        before = sum(self.codes().values())
        eventually(lambda: sum(self.codes().values()) > before + 2 * CONNECTIONS * STREAMS)

    @contextmanager
    def running(self):
        enough = threading.Event()

        def repeat():
            while not enough.is_set():
                self.reports.append(subprocess.run(self.command, capture_output=True, text=True))

        thread = threading.Thread(target=repeat)
        thread.start()
        try:
            self.await_progress()
            yield
            self.await_progress()
        finally:
            enough.set()
            thread.join()
        for report in self.reports:
            assert f"{BATCH} succeeded" in report.stdout, report
        assert sum(self.codes().values()) == BATCH * len(self.reports)


def roll(gateway, load, backends, restart, upstream=""):
    """Twenty reloads that each change something, and every backend restarted among them."""
    with load.running():
        for turn in range(20):
            settings = f"{upstream}connect_timeout: {20 + turn // 4}s"
            order = backends[turn % 3 :] + backends[: turn % 3]
            text = configuration(order, settings, f"timeout: {turn + 60}s")
            assert "reloaded" in gateway.reload(text)
            load.await_progress()
            if turn % 6 == 2:
                restart(backends[turn // 6])
                load.await_progress()
    assert set(load.codes()) == {"OK"}, gateway.log


class GatewayBackend:
    """A backend that stops as HTTP/2 means it to, by GOAWAY alone."""

    def __init__(self, cleanup, folder):
        self.address = f"unix:{folder}/{id(self)}.sock"
        self.path = folder / f"{id(self)}.conf"
        self.path.write_text(
            completed(f"listeners: [{self.address}]\nroutes: [{{match: /, upstream: local}}]")
        )
        self.start()
        cleanup.callback(lambda: self.gateway.stop())

    def start(self):
        self.gateway = Gateway(["-c", self.path])


def test_no_call_fails_while_it_reloads_and_backends_restart_by_goaway(serve, cleanup, tmp_path):
    backends = [GatewayBackend(cleanup, tmp_path) for _ in range(3)]
    gateway = serve(configuration(backends))

    def restart(backend):
        backend.gateway.stop()
        backend.start()
        load.admin.await_metric(("endpoint_up", "main", backend.address), 1)

    load = Load(gateway, tmp_path, HEALTH)
    roll(gateway, load, backends, restart)


def test_no_call_fails_while_it_reloads_and_grpcio_servers_retire(serve, cleanup, tmp_path):
    """A grpcio server that stops cancels the calls that it has accepted and not yet begun, so it
    must fail its health check first."""
    backends = [ProcessBackend(cleanup) for _ in range(3)]
    gateway = serve(configuration(backends, CHECKS))

    def restart(backend):
        backend.retire()
        load.admin.await_metric(("endpoint_up", "main", backend.address), 0)
        load.await_progress()
        backend.stop()
        backend.start()
        load.admin.await_metric(("endpoint_up", "main", backend.address), 1)

    load = Load(gateway, tmp_path, "/t.T/Echo")
    roll(gateway, load, backends, restart, CHECKS)


def test_a_backend_killed_under_load_costs_no_more_calls_than_were_out(serve, cleanup, tmp_path):
    backends = [ProcessBackend(cleanup) for _ in range(2)]
    load = Load(serve(configuration(backends)), tmp_path, "/t.T/Echo")
    with load.running():
        backends[0].kill()
    codes = load.codes()
    assert set(codes) <= {"OK", "UNAVAILABLE"}
    assert codes.get("UNAVAILABLE", 0) <= CONNECTIONS * STREAMS


def test_a_killed_backend_costs_exactly_the_calls_that_were_on_it(rig, cleanup):
    doomed, spared = ProcessBackend(cleanup), ProcessBackend(cleanup)
    client = rig.client(rig.proxy(doomed, spared, upstream="slots: 2, balance: round_robin"))
    calls = [client.call("/t.T/Park") for _ in range(7)]
    for backend in [doomed, spared] * 2:
        backend.await_line("parked")
    doomed.kill()
    assert [call.status()[0] for call in (calls[0], calls[2])] == [UNAVAILABLE] * 2
    spared.unpark()
    assert [answer(call) for call in (calls[1], *calls[3:])] == ["ask"] * 5
