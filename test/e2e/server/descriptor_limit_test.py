"""With no file descriptor to spare, the gateway serves what it has, waits, and recovers."""

import re
import signal
import time
from pathlib import Path

from descriptor_limit import starved
from gateway import eventually
from proxy_support import UNAVAILABLE, answer, named

pytest_plugins = ["rig", "pki"]


def assert_rests(gateway):
    """Each thread is seen asleep ten times in a row, which one that spins never is."""
    threads = list(Path(f"/proc/{gateway.process.pid}/task").glob("*/status"))

    def is_asleep():
        time.sleep(0.002)
        return all(re.search(r"State:\sS", thread.read_text()) for thread in threads)

    eventually(lambda: all(is_asleep() for _ in range(10)))


def test_new_clients_wait_without_the_gateway_spinning(rig):
    gateway = rig.proxy(rig.server())
    with starved(gateway):
        late = [rig.http1(gateway).request("GET /..") for _ in range(20)]
        gateway.await_log("cannot accept a connection: Too many open files")
        assert_rests(gateway)
    assert {client.reply().status for client in late} == {400}


def test_a_call_that_needs_a_new_connection_fails_or_waits(rig):
    gateway = rig.serve(f"""
        upstreams: {{main: {{endpoints: [{rig.server(named("served")).address}]}}}}
        routes:
          - {{match: /, upstream: main}}
          - {{match: /patient, upstream: main, wait_for_ready: true}}""")
    client = rig.client(gateway)
    with starved(gateway):
        patient = client.call("/patient")
        code, why = client.call().status()
        assert code == UNAVAILABLE and "Too many open files" in why
        assert_rests(gateway)
    assert answer(patient) == "served"


def test_a_reload_fails_and_leaves_the_old_configuration(rig, ca, https):
    extra = f"listeners: [127.0.0.1:0, {{address: 127.0.0.1:0, tls: {{{ca.loopback()}}}}}]"
    gateway = rig.proxy(rig.server(named("served")), extra=extra, listeners=2)
    client = rig.client(gateway)
    assert answer(client.call()) == "served"
    with starved(gateway):
        gateway.process.send_signal(signal.SIGHUP)
        gateway.await_log("Too many open files")
        assert answer(client.call()) == "served"
        assert_rests(gateway)
    assert "reloaded" in gateway.reload()
    assert https(gateway.addresses[1], ca.context()).request("GET /..").reply().status == 400
