#!/usr/bin/python3
"""Stand-ins for a platform's servers, for docs/walkthroughs/front_door.md.

Usage: echo.py NAME:PORT...

Each argument starts an HTTP server on 127.0.0.1, which answers a GET with its name and the
headers. The name `otel` starts an OTLP collector instead, which appends its batches to spans.bin.
Needs Debian's python3-grpcio. Stop it with Ctrl-C.
"""

import json
import re
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import grpc


def start_echo(name: str, port: str) -> Any:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            headers = {key.lower(): value for key, value in self.headers.items()}
            body = json.dumps({"backend": name, **headers}).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", int(port)), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def start_collector(name: str, port: str) -> Any:
    def export(batch: bytes, context: Any) -> bytes:
        with open("spans.bin", "ab") as file:
            file.write(batch)
        return b""

    service = "opentelemetry.proto.collector.trace.v1.TraceService"
    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    handler = grpc.method_handlers_generic_handler(service, methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    return server


if __name__ == "__main__":
    if not sys.argv[1:] or not all(re.fullmatch(r"\w+:\d+", one) for one in sys.argv[1:]):
        sys.exit(__doc__)
    servers = [
        (start_collector if name == "otel" else start_echo)(name, port)
        for name, port in (one.split(":") for one in sys.argv[1:])
    ]
    with suppress(KeyboardInterrupt):
        signal.pause()
