"""Clients that take a shared resource and then make no progress. Each returns its calls."""

import gzip
import struct

from http2_peer import message


def compressed(payload):
    """One length-prefixed gRPC message, in gzip."""
    packed = gzip.compress(payload, 9 if len(payload) < 8 << 20 else 6)
    return struct.pack(">BI", 1, len(packed)) + packed


def never_reads(client, path, request, count):
    """`client` must have a window of zero."""
    return [client.open(path).data(message(request), end=True) for _ in range(count)]


def withholds_the_last_byte(client, path, wire, count, *fields):
    return [client.open(path, *fields).data(wire[:-1]) for _ in range(count)]


def never_half_closes(client, path, request, count):
    return [client.open(path).data(message(request)) for _ in range(count)]


def sends_only_headers(client, path, count):
    return [client.open(path) for _ in range(count)]
