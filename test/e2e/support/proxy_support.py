"""What the proxy's tests share: status codes, stock handlers and checks, and outside programs."""

import shutil
import socket
import subprocess

import pytest

from gateway import PATIENCE
from http2_peer import message

CANCELLED, UNKNOWN, INVALID_ARGUMENT, DEADLINE_EXCEEDED = 1, 2, 3, 4
PERMISSION_DENIED, RESOURCE_EXHAUSTED = 7, 8
UNIMPLEMENTED, INTERNAL, UNAVAILABLE, UNAUTHENTICATED = 12, 13, 14, 16


def mirror(stream):
    """A plain HTTP handler that sends the request's body back."""
    body = stream.await_end().body
    stream.headers([(":status", "200"), ("content-length", str(len(body)))]).data(body, end=True)


def named(name):
    """A handler that replies with its name."""
    return lambda stream: stream.await_end().reply(name.encode())


def answer(call):
    """The name that a call to such a handler was given."""
    assert call.status() == (0, "")
    return call.body[len(message(b"")) :].decode()


def assert_serves(client, server):
    """A fresh call is the next thing that the backend sees, and it succeeds."""
    call, served = client.call("/t.T/Fresh"), server.next()
    assert served.await_head()[":path"] == "/t.T/Fresh"
    served.await_end().reply(b"fresh")
    assert answer(call) == "fresh"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def run(name, *arguments, **options):
    """Runs a program that must succeed, and returns its output."""
    done = subprocess.run(
        [program(name), *map(str, arguments)], capture_output=True, timeout=PATIENCE * 2, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def curl(*arguments, **options):
    return run("curl", "--disable", "--noproxy", "*", "-sS", *arguments, **options)


def make_calls(gateway, path, count):
    """Makes that many gRPC calls with no message, quickly. Each must get some gRPC status."""
    headers = ["-H", ":method: POST", "-H", "content-type: application/grpc"]
    report = run("h2load", "-n", count, "-m", 50, *headers, f"http://{gateway.address}{path}")
    assert b" %d succeeded" % count in report


def need_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
