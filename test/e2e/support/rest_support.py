"""A gateway in front of library.proto's services, and an HTTP client for it."""

import json
from contextlib import closing

import pytest

from http1_client import Http1Client
from http2_peer import dial
from typed_backend import Response, Types

LIBRARY = Types("library.proto")
ROUTE = "{match: /library., upstream: library, rest: true}"


def ask(gateway, line, body=b"", *fields, host="test"):
    """`line` is a method and a target. The body is bytes, or a value to write as JSON."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with closing(Http1Client(dial(gateway.address), host)) as client:
        reply = client.request(line, *fields, body=body).reply()
    return Response(reply.status, list(reply.headers.items()), reply.body.decode("latin-1"))


def called(server):
    """The names of the methods that the server has run."""
    return [path.rpartition("/")[2] for path in server.calls]


@pytest.fixture
def library(serve, typed):
    """Starts a gateway in front of one server with those methods, which echoes the others."""

    def start(routes=ROUTE, more="", upstream="", types=LIBRARY, **methods):
        server = typed(types, methods)
        gateway = serve(
            f"upstreams: {{library: {{endpoints: [{server.address}], {upstream}}}}}\n"
            f"routes: [{routes}]\n{more}"
        )
        gateway.server = server
        return gateway

    return start
