"""Endpoints with host names. Every gateway here asks only a scripted server on loopback."""

import socket
import struct
import threading
from contextlib import suppress

import pytest

from gateway import eventually
from proxy_support import UNAVAILABLE, answer, named

pytest_plugins = ["rig"]

TYPE_A, TYPE_AAAA, NO_SUCH_NAME, TRUNCATED = 1, 28, 3, 0x200


def bind_both():
    """A UDP socket and a TCP listener, on one port."""
    for _ in range(100):
        listener = socket.create_server(("127.0.0.1", 0))
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            datagrams.bind(listener.getsockname())
            return datagrams, listener
        listener.close()
        datagrams.close()
    raise AssertionError("no port is free for both UDP and TCP")


class NameServer:
    """Answers from `names`, which maps a name to its addresses, unless `is_mute`."""

    def __init__(self):
        self.names, self.asked, self.is_mute = {}, [], False
        self._socket, self._listener = bind_both()
        self.setting = "resolvers: [%s:%d]" % self._socket.getsockname()
        self._threads = [
            threading.Thread(target=serve, daemon=True) for serve in [self._serve, self._accept]
        ]
        for thread in self._threads:
            thread.start()

    def _serve(self):
        for query, sender in iter(lambda: self._socket.recvfrom(512), None):
            if not query:
                return
            name, reply = self._answer(query, 512)
            if not self.is_mute:
                self._socket.sendto(reply, sender)
            self.asked.append(name)

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._converse, args=[connection], daemon=True).start()

    def _converse(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as source:
            while query := source.read(int.from_bytes(source.read(2), "big")):
                _, reply = self._answer(query, 65535)
                connection.sendall(struct.pack(">H", len(reply)) + reply)

    def _answer(self, query, room):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, question, kind = ".".join(labels).lower(), query[12 : at + 5], query[at + 2]
        known = self.names.get(name, [])
        family, size = (socket.AF_INET6, 16) if kind == TYPE_AAAA else (socket.AF_INET, 4)
        start = struct.pack(">HHHIH", 0xC00C, kind, 1, 0, size)
        fitting = [one for one in known if kind == (TYPE_AAAA if ":" in one else TYPE_A)]
        records = [start + socket.inet_pton(family, address) for address in fitting]
        flags = 0x8180 | (0 if known else NO_SUCH_NAME)
        if 12 + len(question) + sum(map(len, records)) > room:
            flags, records = flags | TRUNCATED, []
        head = query[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0)
        return name, head + question + b"".join(records)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._socket.close()
        self._listener.close()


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
