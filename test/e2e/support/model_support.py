"""Model servers that say who they are, and a caller of the HTTP ones."""

import hashlib
import json
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from http1_client import Http1Client
from http2_peer import dial
from typed_backend import Types

MODELS = Types("models.proto")
Prompt = MODELS["models.Prompt"]
ASK, CHAT = "/models.Models/Ask", "/models.Models/Chat"
JSON = "Content-Type: application/json"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = f"{self.server.name} {hashlib.sha256(body).hexdigest()}".encode()
        self.send_response(200)
        self.send_header("content-length", len(reply))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


def web_model(cleanup, name):
    """Starts an HTTP server that replies with its name and the body's digest; gives its address."""
    server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.name = name
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    cleanup.callback(server.shutdown)
    return "%s:%d" % server.server_address


def served_by(reply, body):
    """The name of the web_model that got exactly `body`; or else the gateway's status and cause."""
    if reply.status != 200:
        return reply.status, json.loads(reply.body)["message"]
    name, digest = reply.body.decode().split()
    assert digest == hashlib.sha256(body).hexdigest()
    return name


def ask(gateway, body, *fields, line="POST /v1/chat/completions"):
    """Sends bytes, or a value as JSON, and returns what served_by does."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    if not any(field.startswith("Content-Type") for field in fields):
        fields = [JSON, *fields]
    with closing(Http1Client(dial(gateway.address))) as client:
        return served_by(client.request(line, *fields, body=body).reply(), body)


def signing(name):
    """The methods of a gRPC server that puts its name in each reply's text."""

    def handler(requests, context):
        for request in requests:
            yield request + Prompt(text=name).SerializeToString()

    return {"Ask": handler, "Chat": handler}
