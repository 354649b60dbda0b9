"""Backends that a test steps one call at a time, and a client that knows what the gateway has read.
"""

import grpc

from gateway import PATIENCE
from grpc_backend import Backend, Latched, echo, failure

METHOD = "/t.T/Work"
PING = "/t.Ping/Ping"
HEALTH = "/grpc.health.v1.Health/Check"


class Worker(Backend):
    """Holds each call until the test answers it, but echoes pings and health checks at once."""

    def __init__(self, cleanup, latched=None, **options):
        self.latched = latched or Latched()
        super().__init__(self.latched, **options)
        cleanup.callback(self.stop)

    def service(self, details):
        if details.method in (PING, HEALTH):
            return grpc.stream_stream_rpc_method_handler(echo)
        return super().service(details)

    def next(self):
        return self.latched.next()


class Client:
    """One connection to a gateway that has no route for /unrouted/."""

    def __init__(self, gateway, *options):
        self.channel = gateway.channel(*options)
        self._calls = []  # grpcio cancels a call that is garbage.
        self.sync()

    def sync(self):
        """Returns once the gateway has acted on all that was sent on this connection before."""
        error = failure(self.channel.unary_unary("/unrouted/"), b"", timeout=PATIENCE)
        assert error.details() == "no route matches /unrouted/"

    def start(self, request=b"", method=METHOD, timeout=PATIENCE, **options):
        """Returns a unary call's future, once the gateway has the call."""
        call = self.channel.unary_unary(method).future(request, timeout=timeout, **options)
        self._calls.append(call)
        self.sync()
        return call

    def cancel(self, call):
        assert call.cancel()
        self.sync()


def listed(*endpoints):
    """A YAML list of backends, gateways and addresses."""
    return "[%s]" % ", ".join(getattr(endpoint, "address", endpoint) for endpoint in endpoints)


def outcome(call):
    return call.code(), call.details()


def coverage(call):
    """The value of fangate-succeeded, then those of fangate-failed."""
    trailers = call.trailing_metadata()
    (succeeded,) = [value for name, value in trailers if name == "fangate-succeeded"]
    return [succeeded, *(value for name, value in trailers if name == "fangate-failed")]


def answering(*messages, compression=None):
    def handler(requests, context):
        next(requests)
        if compression:
            context.set_compression(compression)
        yield from messages

    return handler


def failing(code, message="", trailers=()):
    def handler(requests, context):
        context.set_trailing_metadata(trailers)
        context.abort(code, message)

    return handler


class Fanout(Client):
    """A gateway with one fan-out route, and a client of it."""

    def __init__(self, serve, endpoints, route, limits="{}"):
        self.gateway = serve(f"""
            limits: {limits}
            upstreams: {{shards: {{endpoints: {listed(*endpoints)}}}}}
            routes:
              - {{match: /t.T/, upstream: shards, {route}}}
              - {{match: {PING}, upstream: shards, fanout: partial, merge: one}}""")
        self.address = self.gateway.address
        super().__init__(self.gateway)

    def ping(self):
        """Returns once the gateway has read all that its Workers had sent."""
        self.channel.unary_unary(PING)(b"", timeout=PATIENCE)

    def reply(self, call, message):
        call.reply(message)
        self._await_end(call)

    def fail(self, call, code, message=""):
        call.fail(code, message)
        self._await_end(call)

    def _await_end(self, call):
        assert call.ended.wait(PATIENCE)
        self.ping()

    def stream(self, request=b""):
        return self.channel.unary_stream(METHOD)(request, timeout=PATIENCE)
