#!/usr/bin/python3
"""A simulated model server on 127.0.0.1:PORT. It sleeps instead of computing.

Its "GPU" is a lock on the file gpu0, in the current folder. A request that finds the lock taken
fails, as it would on a GPU with memory for only one request.
"""

import fcntl
import json
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECONDS = 0.25


def compute() -> tuple[int, dict[str, str]]:
    with open("gpu0", "w") as gpu:
        try:
            fcntl.flock(gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return 500, {"error": "out of GPU memory"}
        time.sleep(SECONDS)
        return 200, {"result": "done"}


class Model(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        status, answer = compute()
        body = f"{json.dumps(answer)}\n".encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit("Usage: model.py PORT")
    with suppress(KeyboardInterrupt):
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Model).serve_forever()
