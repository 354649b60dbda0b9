"""What 10,000 HTTP/2 connections cost once each has made a call and fallen silent."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import HOST, Failure, Figure, Ratio, Result, Setting, find, free_ports, usage
from proxies import Duty, proxy
from throughput import UNARY, backend, framed

CONNECTIONS, SILENCE_S, MOST_KIB = 10_000, 5, 32
DATA, HEADERS, SETTINGS, END_STREAM, END_HEADERS, ACK = 0, 1, 4, 1, 4, 1


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + bytes([kind, flags, 0, 0, 0, stream]) + payload


def one_call() -> bytes:
    fields = {
        ":method": "POST", ":scheme": "http", ":authority": HOST, ":path": "/bench.v1.Bench/Call",
        "content-type": "application/grpc", "te": "trailers",
    }
    indexed = "".join(f"\x40{chr(len(n))}{n}{chr(len(v))}{v}" for n, v in fields.items())
    return (
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0)
        + frame(HEADERS, END_HEADERS, 1, indexed.encode())
        + frame(DATA, END_STREAM, 1, framed(b"x" * 64))
    )


def connect(port: int) -> socket.socket:
    connection = socket.create_connection((HOST, port), 10)
    connection.sendall(one_call())
    reply = b""
    while b"x" * 64 not in reply:
        if not (more := connection.recv(4096)):
            raise Failure(f"an idle connection's call was answered with {reply!r}")
        reply += more
    connection.sendall(frame(SETTINGS, ACK, 0))
    return connection


def resident_kib(pid: int) -> int:
    return int(find(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))


def watched_by_each_loop(pid: int) -> list[int]:
    """How many descriptors each epoll has, the most first."""
    folder = Path(f"/proc/{pid}/fdinfo")
    return sorted((path.read_text().count("tfd:") for path in folder.iterdir()), reverse=True)


def idle(setting: Setting) -> Iterator[Result]:
    who = setting.of_kind("fangate")[0]
    port, *backends = free_ports(3)
    with ExitStack() as stack:
        stack.enter_context(backend(UNARY, backends, setting.cores))
        pid = stack.enter_context(proxy(who, Duty(reactors=2), port, backends, setting.cores))
        before = resident_kib(pid)
        for _ in range(CONNECTIONS):
            stack.enter_context(connect(port))
        time.sleep(1)
        start, _ = usage(pid)
        time.sleep(SILENCE_S)
        busy = usage(pid)[0] - start
        each = (resident_kib(pid) - before) / CONNECTIONS
        fuller, emptier = watched_by_each_loop(pid)[:2]
    yield Figure("idle-memory", who.name, each, "KiB a connection")
    yield Figure("idle-cpu", who.name, busy / SILENCE_S * 1e6, "µs of CPU a second")
    yield Ratio("idle-memory", MOST_KIB / each, 1.0, f"{MOST_KIB} KiB")
    yield Ratio("spread", emptier / fuller, 0.95, "the fuller reactor's connections")
