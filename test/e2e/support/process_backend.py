"""A grpcio server in a process of its own, for a test to kill, freeze and restart.

It echoes. A method named Slow does so late, Sign adds the server's name, Fail aborts with the
request as its message, and Park holds the call until the server gets SIGUSR1. Its health is SERVING
until it is told to retire.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
import time

import grpc

from gateway import PATIENCE
from grpc_backend import Backend, dead_address, echo


class ProcessBackend:
    """It keeps its address across restarts."""

    def __init__(self, cleanup, name=""):
        self.address, self.name, self.process = dead_address(cleanup), name, None
        cleanup.callback(self.kill)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [sys.executable, __file__, self.address, self.name], stdout=subprocess.PIPE, text=True
        )
        self.lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=lambda: [*map(self.lines.put, self.process.stdout)])
        self._reader.start()
        self.await_line("ready")

    def await_line(self, line):
        assert self.lines.get(timeout=PATIENCE) == line + "\n"

    def _end(self, number):
        self.process.send_signal(number)
        self.process.wait(PATIENCE)
        self._reader.join()
        self.process.stdout.close()

    def kill(self):
        self._end(signal.SIGKILL)

    def stop(self):
        """With GOAWAY, finishing its calls."""
        self._end(signal.SIGTERM)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def unpark(self):
        self.process.send_signal(signal.SIGUSR1)

    def retire(self):
        self.process.send_signal(signal.SIGUSR2)


class Server(Backend):
    def __init__(self, address, name):
        self.name, self.may_go, self.is_serving = name, threading.Event(), True
        super().__init__(address=address)

    def service(self, details):
        return grpc.stream_stream_rpc_method_handler(
            getattr(self, details.method.rpartition("/")[2], echo)
        )

    def Check(self, requests, context):
        yield b"\x08\x01" if self.is_serving else b"\x08\x02"

    def Slow(self, requests, context):
        time.sleep(0.02)
        yield from requests

    def Sign(self, requests, context):
        for request in self.Slow(requests, context):
            yield b"%s@%s " % (request, self.name.encode())

    def Fail(self, requests, context):
        context.abort(grpc.StatusCode.ABORTED, next(requests).decode())

    def Park(self, requests, context):
        sys.stdout.write("parked\n")
        sys.stdout.flush()
        self.may_go.wait()
        yield from requests


if __name__ == "__main__":
    SIGNALS = {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    server = Server(*sys.argv[1:])
    print("ready", flush=True)
    while (number := signal.sigwait(SIGNALS)) != signal.SIGTERM:
        server.is_serving &= number != signal.SIGUSR2
        if number == signal.SIGUSR1:
            server.may_go.set()
    server.stop(PATIENCE)
