"""A scripted DNS server on loopback."""

import socket
import struct
import threading
from contextlib import suppress

TYPE_A, TYPE_SOA, TYPE_AAAA, TRUNCATED = 1, 6, 28, 0x200
SERVFAIL, NO_SUCH_NAME, REFUSED, SILENCE = 2, 3, 5, None
# It lets a cache keep an answer with no address for an hour.
SOA = struct.pack(">BHHIH2x5I", 0, TYPE_SOA, 1, 3600, 22, 1, *[3600] * 4)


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
    """Answers from `names`, which maps a name to its addresses, unless `is_mute`.

    `faults` maps a name and a query type to the error code that it gets instead, or to SILENCE.
    Each answer over UDP is `delay` seconds late.
    """

    def __init__(self):
        self.names, self.asked, self.is_mute = {}, [], False
        self.faults, self.delay = {}, 0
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
            if self.delay:
                threading.Timer(self.delay, self._send, [reply, sender]).start()
            else:
                self._send(reply, sender)
            self.asked.append(name)

    def _send(self, reply, receiver):
        if reply and not self.is_mute:
            with suppress(OSError):
                self._socket.sendto(reply, receiver)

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
        code = self.faults.get((name, kind), 0 if known else NO_SUCH_NAME)
        if code is SILENCE:
            return name, b""
        family, size = (socket.AF_INET6, 16) if kind == TYPE_AAAA else (socket.AF_INET, 4)
        start = struct.pack(">HHHIH", 0xC00C, kind, 1, 0, size)
        fitting = [one for one in known if kind == (TYPE_AAAA if ":" in one else TYPE_A)]
        records = [start + socket.inet_pton(family, address) for address in fitting if not code]
        flags, authority = 0x8180 | code, [SOA] * (not records and code in (0, NO_SUCH_NAME))
        if 12 + len(question) + sum(map(len, records)) > room:
            flags, records = flags | TRUNCATED, []
        head = query[:2] + struct.pack(">5H", flags, 1, len(records), len(authority), 0)
        return name, head + question + b"".join(records + authority)

    def fail(self, name, fault, kinds=(TYPE_A, TYPE_AAAA)):
        self.faults.update({(name, kind): fault for kind in kinds})

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._listener.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._socket.close()
        self._listener.close()
