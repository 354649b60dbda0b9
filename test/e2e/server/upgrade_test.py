"""SIGUSR2 hands the listeners to the binary that is now on disk."""

import os
import queue
import re
import signal
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import pytest

from admin_support import ADMIN, Admin, read_lines
from gateway import BINARY, PATIENCE, eventually
from grpc_backend import failure
from http1_client import Http1Client
from http2_peer import Client, dial, message
from proxy_support import answer, named, program, run
from upgrades import ServiceManager

pytest_plugins = ["rig", "pki", "upgrades"]

LOCAL = "routes: [{match: /, upstream: local}]\n"
CHECK, SERVING = "/grpc.health.v1.Health/Check", b"\x08\x01"


def proxy(server, upstream=""):
    return (
        f"upstreams: {{main: {{endpoints: [{server.address}], {upstream}}}}}\n"
        "routes: [{match: /t., upstream: main}]\n"
    )


def assert_serving(address):
    with closing(Client(dial(address))) as client:
        assert answer(client.open(CHECK).data(message(b""), end=True)) == SERVING.decode()


def test_ten_upgrades_under_load_fail_no_call(upgradable, backend, tmp_path):
    log, body = tmp_path / "access.log", tmp_path / "body"
    body.write_bytes(message(b"load"))
    (tmp_path / "json").write_text("{}")
    gateway = upgradable(
        f"{proxy(backend(), 'slots: 16')}{ADMIN}workers: 2\naccess_log: {log}\ndrain_timeout: 9m"
    )
    admin, channel, is_over = Admin(gateway), gateway.channel(), threading.Event()

    def h2load(path, *options):
        report = run("h2load", "-c4", *options, f"http://{gateway.address}{path}", text=True)
        return int(re.search(r"(\d+) succeeded", report)[1])

    def h2load_grpc(*options):
        fields = "-Hcontent-type:application/grpc", "-Hte:trailers"
        return h2load("/t.T/Load", *options, *fields, "-d", body)

    # h2load does not reconnect after a GOAWAY, and counts the calls that it then never sends as
    # failed. So a burst sends all its calls at once, and the access log accounts for a long run.
    def burst():
        assert h2load_grpc("-n64", "-m16") == 64
        return 64

    def http1():
        assert h2load(CHECK, "-n400", "--h1", "-d", tmp_path / "json") == 400
        return 400

    def call():
        assert channel.unary_unary("/t.T/Unary")(b"one", timeout=PATIENCE) == b"one"
        return 1

    def probe():
        assert admin.get("/readyz").status == 200
        return 0

    loads = [call, probe, burst, http1, lambda: h2load_grpc("-n200", "-m4")]
    counts = [[] for _ in loads]

    def repeat(load, count):
        while not is_over.is_set():
            count.append(load())

    streams = []
    with ThreadPoolExecutor(len(loads)) as pool:
        running = [pool.submit(repeat, *pair) for pair in zip(loads, counts)]
        try:
            for _ in range(10):
                requests, own = queue.SimpleQueue(), gateway.channel()
                replies = own.stream_stream("/t.T/Stream")(iter(requests.get, None))
                streams.append((requests, replies))
                for requests, replies in streams:
                    requests.put(b"more")
                    assert next(replies) == b"more"
                before = [len(count) for count in counts]
                eventually(
                    lambda: all(len(count) > n for count, n in zip(counts, before))
                    or any(one.done() for one in running)
                )
                assert gateway.upgrade() is None
        finally:
            is_over.set()
            for requests, _ in streams:
                requests.put(b"last")
                requests.put(None)
    for one in running:
        one.result()
    assert [list(replies) for _, replies in streams] == [[b"last"]] * 10
    gateway.stop()
    codes = [line["code"] for line in read_lines(log)]
    assert set(codes) == {"OK"} and len(codes) == sum(map(sum, counts)) + 10


def test_the_new_configuration_keeps_adds_and_removes_listeners(upgradable, tmp_path):
    kept, removed, added = (tmp_path / name for name in ["kept", "removed", "added"])
    listeners = f'listeners: [127.0.0.1:0, "unix:{kept}", 127.0.0.1:0, "unix:{removed}"]\n'
    gateway = upgradable(f"{LOCAL}{ADMIN}{listeners}", 4)
    admin, descriptors = Admin(gateway), gateway.descriptors()
    gateway.edit("removed", "added")
    gateway.edit("workers: 1", "workers: 2")
    assert gateway.upgrade() is None
    assert gateway.process.wait(PATIENCE) == 0
    assert gateway.await_log(r"listening on (\S+)", 8)[4:7] == gateway.addresses[:3]
    for address in *gateway.addresses[:3], f"unix:{added}":
        assert_serving(address)
    assert not removed.exists() and admin.status()["workers"] == 2

    gateway.edit("workers: 2", "workers: 1")
    assert gateway.upgrade() is None
    eventually(lambda: len(os.listdir(f"/proc/{gateway.pid}/fd")) <= descriptors)
    gateway.stop()
    assert not kept.exists() and not added.exists()


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda gateway: gateway.link.unlink(), "cannot start .*: No such file"),
        (lambda gateway: gateway.install("exit 3"), "exited with status 3"),
        (lambda gateway: gateway.install("kill -KILL $$"), "ended by signal 9"),
        (lambda gateway: gateway.edit("routes", "rutes"), "exited with status 1"),
        (lambda gateway: gateway.edit('s"]', 's", "unix:/none/s"]'), "exited with status 1"),
    ],
    ids=["missing", "exits", "dies", "invalid", "cannot listen"],
)
def test_the_old_process_carries_on_if_the_new_one_fails(upgradable, tmp_path, spoil, cause):
    gateway = upgradable(f'{LOCAL}listeners: ["unix:{tmp_path}/s"]')
    text = gateway.path.read_text()
    spoil(gateway)
    assert re.search(cause, gateway.upgrade())
    assert_serving(gateway.address)
    with pytest.raises(ProcessLookupError):
        os.kill(int((re.findall(r"as process (\d+)", gateway.log) or [2**31 - 1])[0]), 0)

    gateway.link.unlink(missing_ok=True)
    gateway.link.symlink_to(BINARY)
    gateway.path.write_text(text)
    assert gateway.upgrade() is None
    assert_serving(gateway.address)


def test_in_a_handover_a_second_upgrade_is_ignored_and_a_reload_waits(upgradable):
    gateway = upgradable(LOCAL)
    release = gateway.hold_upgrade()
    gateway.signal(signal.SIGHUP)
    gateway.signal(signal.SIGUSR2)
    gateway.await_log("ignoring SIGUSR2: an upgrade is under way")
    assert_serving(gateway.address)
    assert "reloaded" not in gateway.log
    release()
    assert gateway.outcome() is None
    gateway.await_log("reloaded ")
    assert gateway.log.count("upgrading:") == 1


def test_sigterm_in_a_handover_ends_both_processes(upgradable):
    gateway = upgradable(LOCAL)
    gateway.hold_upgrade()
    gateway.signal(signal.SIGTERM)
    assert gateway.outcome() == "the gateway is stopping"
    assert gateway.process.wait(PATIENCE) == 0
    assert not Path(f"/proc/{gateway.held}").exists()


def test_the_new_process_gives_up_if_the_old_one_dies(upgradable):
    gateway = upgradable(LOCAL)
    release = gateway.hold_upgrade()
    gateway.kill()
    release()
    assert os.waitstatus_to_exitcode(os.waitpid(gateway.held, 0)[1]) == 1
    gateway.await_log("cannot take over from the old process")


def test_a_replaced_process_finishes_its_calls_despite_signals(upgradable, rig):
    server = rig.server()
    gateway = upgradable(proxy(server))
    call, served = rig.client(gateway).call(), server.next()
    assert gateway.upgrade() is None
    gateway.process.send_signal(signal.SIGUSR2)
    gateway.await_log("ignoring SIGUSR2: this process is stopping")
    gateway.process.send_signal(signal.SIGTERM)
    served.reply(b"late")
    assert answer(call) == "late"


def test_process_1_refuses(serve, cleanup):
    unshare = [program("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow PID namespaces")
    # LeakSanitizer cannot find its threads without the namespace's own /proc.
    gateway = serve(LOCAL, command=[*unshare, BINARY], env={"ASAN_OPTIONS": "detect_leaks=0"})
    pid = int(Path("/proc/{0}/task/{0}/children".format(gateway.process.pid)).read_text())
    cleanup.callback(gateway.process.wait, PATIENCE)
    cleanup.callback(os.kill, pid, signal.SIGTERM)
    os.kill(pid, signal.SIGUSR2)
    gateway.await_log("the upgrade failed: this is process 1")
    assert_serving(gateway.address)


def test_a_health_watch_never_hears_not_serving(upgradable):
    gateway = upgradable(LOCAL)
    replies = gateway.channel().unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=PATIENCE)
    assert next(replies) == SERVING
    assert gateway.upgrade() is None
    assert failure(next, replies).code() == grpc.StatusCode.UNAVAILABLE


def test_an_unhealthy_endpoint_gets_no_call_from_the_new_process(upgradable, rig):
    sick, well = rig.server(named("\x08\x02")), rig.server(named("\x08\x01"))
    text = proxy(sick, "health_check: {interval: 1h}")
    gateway = upgradable(text.replace(sick.address, f"{sick.address}, {well.address}"))
    assert gateway.upgrade() is None
    client = rig.client(gateway)
    assert {answer(call) for call in [client.call() for _ in range(4)]} == {"\x08\x01"}


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_tls_session_resumes_in_the_new_process(upgradable, ca, version):
    gateway = upgradable(f"{LOCAL}listeners: [{{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}]")
    context, session, reuses = ca.context(version=version), None, []
    for _ in range(2):
        secured = context.wrap_socket(dial(gateway.address), session=session)
        with closing(Http1Client(secured)) as client:
            assert client.request(f"POST {CHECK}", body=b"{}").reply().status == 200
            session = secured.session
            reuses.append(secured.session_reused)
        assert gateway.upgrade() is None
    assert reuses == [False, True]


@pytest.mark.parametrize("name", ["{}/notify", "@{}/notify"])
def test_systemd_hears_of_each_change(upgradable, cleanup, tmp_path, name):
    systemd = ServiceManager(cleanup, name.format(tmp_path))
    gateway = upgradable(LOCAL, env=systemd.environment)
    ready = {"READY": "1", "STATUS": "serving"}
    assert systemd.next() == ready
    gateway.signal(signal.SIGHUP)
    assert set(systemd.next()) == {"RELOADING", "MONOTONIC_USEC"} and systemd.next() == ready

    gateway.install("exit 3")
    cause = gateway.upgrade()
    assert systemd.next() == {"STATUS": "upgrading"}
    assert systemd.next() == {"STATUS": f"the upgrade failed: {cause}"}

    gateway.install()
    assert gateway.upgrade() is None
    assert systemd.next() == {"STATUS": "upgrading"}
    assert systemd.next() == {"MAINPID": str(gateway.pid), **ready}
    assert gateway.process.wait(PATIENCE) == 0
    gateway.signal(signal.SIGHUP)
    assert "RELOADING" in systemd.next() and systemd.next() == ready
    gateway.stop()
    assert systemd.next() == {"STOPPING": "1", "STATUS": "draining"}
