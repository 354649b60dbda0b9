"""Endpoints with host names. Every gateway here asks only a scripted server on loopback."""

import socket
import struct
import threading

import pytest

from gateway import eventually
from proxy_support import UNAVAILABLE, answer, named

pytest_plugins = ["rig"]

TYPE_A, NO_SUCH_NAME = 1, 3


class NameServer:
    """Answers from `names`, which maps a name to its IPv4 addresses, unless `is_mute`."""

    def __init__(self):
        self.names, self.asked, self.is_mute = {}, [], False
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.setting = "resolvers: [%s:%d]" % self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        for query, sender in iter(lambda: self._socket.recvfrom(512), None):
            if not query:
                return
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode())
                at += 1 + length
            name = ".".join(labels).lower()
            if not self.is_mute:
                self._socket.sendto(self._answer(name, query[:2], query[12 : at + 5]), sender)
            self.asked.append(name)

    def _answer(self, name, query_id, question):
        known = self.names.get(name)
        addresses = known if known and question[-3] == TYPE_A else []
        flags = 0x8180 | (0 if known else NO_SUCH_NAME)
        record = struct.pack(">HHHIH", 0xC00C, TYPE_A, 1, 0, 4)
        return (
            query_id + struct.pack(">5H", flags, 1, len(addresses), 0, 0) + question
            + b"".join(record + socket.inet_aton(address) for address in addresses)
        )

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()


@pytest.fixture
def dns(cleanup):
    server = NameServer()
    cleanup.callback(server.close)
    return server


def test_localhost_is_an_endpoint(rig, dns):
    gateway = rig.proxy(f"localhost:{rig.server(named('local')).port}", extra=dns.setting)
    assert answer(rig.client(gateway).call()) == "local"


def test_a_names_addresses_are_tried_in_turn_by_every_worker(rig, dns, cleanup):
    server = rig.server(named("second"), ("127.0.0.3", 0))
    cleanup.enter_context(socket.socket()).bind(("127.0.0.2", server.port))
    dns.names["backend.test"] = ["127.0.0.2", "127.0.0.3"]
    gateway = rig.proxy(f"backend.test:{server.port}", extra=f"{dns.setting}\nworkers: 2")
    assert [answer(rig.client(gateway).call()) for _ in range(2)] == ["second"] * 2


def test_an_unknown_name_is_unavailable_until_it_appears(rig, dns):
    endpoint = f"backend.test:{rig.server(named('found')).port}"
    gateway = rig.proxy(endpoint, extra=dns.setting, upstream="connect_timeout: 60s")
    client = rig.client(gateway)
    why = f"upstream main: {endpoint} is down: its name does not resolve (Domain name not found)"
    assert client.call().status() == (UNAVAILABLE, why)
    dns.names["backend.test"] = ["127.0.0.1"]
    gateway.await_log("is up")
    assert answer(client.call()) == "found"


def test_a_backend_is_followed_to_its_new_address(rig, dns):
    old = rig.server(named("old"), ("127.0.0.2", 0))
    rig.server(named("new"), ("127.0.0.3", old.port))
    dns.names["backend.test"] = ["127.0.0.2"]
    client = rig.client(rig.proxy(f"backend.test:{old.port}", extra=dns.setting))
    assert answer(client.call()) == "old"
    dns.names["backend.test"] = ["127.0.0.3"]
    old.close()
    eventually(lambda: client.call().status()[0] == 0)
    assert answer(client.call()) == "new"


def test_an_answer_outlives_a_failure_to_renew_it(rig, dns):
    server = rig.server(named("kept"))
    dns.names["backend.test"] = ["127.0.0.1"]
    gateway = rig.proxy(f"backend.test:{server.port}", extra=f"{dns.setting}\nworkers: 2")
    assert answer(rig.client(gateway).call()) == "kept"
    del dns.names["backend.test"]
    eventually(lambda: dns.asked.count("backend.test") >= 4)
    assert answer(rig.client(gateway).call()) == "kept"  # On the worker that has yet to connect.


def test_a_name_server_that_never_answers_holds_up_no_other_route(rig, dns):
    dns.is_mute = True
    gateway = rig.serve(f"""
        {dns.setting}
        upstreams:
          lost: {{endpoints: [lost.test:1], connect_timeout: 300ms}}
          alive: {{endpoints: [{rig.server(named("alive")).address}]}}
        routes: [{{match: /lost, upstream: lost}}, {{match: /, upstream: alive}}]""")
    client = rig.client(gateway)
    lost = client.call("/lost")
    eventually(lambda: dns.asked)
    assert answer(client.call()) == "alive"
    code, why = lost.status()
    assert code == UNAVAILABLE
    assert why.startswith("upstream lost: lost.test:1 is down: its name does not resolve")
