"""A wide fan-out's shards, for the price of one server."""

from concurrent.futures import ThreadPoolExecutor

import grpc

from grpc_backend import Backend, echo


class ManyPorts(Backend):
    """A Backend that listens at each of `addresses`."""

    def __init__(self, cleanup, count, handler=echo):
        self.handler, self.paths = handler, []
        options = [("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(64), [self], options=options)
        ports = [self._server.add_insecure_port("127.0.0.1:0") for _ in range(count)]
        self.addresses = [f"127.0.0.1:{port}" for port in ports]
        self._server.start()
        cleanup.callback(self.stop)
