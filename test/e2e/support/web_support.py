"""gRPC-Web and Connect as bytes: each of their forms, and a client for both HTTP versions."""

import base64
import json
import re
import struct
from typing import NamedTuple
from urllib.parse import unquote

import grpc
from google.protobuf import any_pb2, json_format

from http2_peer import http_request
from typed_backend import Types

QUERY = "rpc Query(Request) returns (Reply)"
TYPES = Types(
    "search.proto", edits=[(QUERY + ";", QUERY + " {option idempotency_level = NO_SIDE_EFFECTS;}")]
)
Request, Reply, Hit = (TYPES[f"search.{name}"] for name in ("Request", "Reply", "Hit"))


def frame(payload, flags=0):
    return struct.pack(">BI", flags, len(payload)) + payload


def frames(body):
    """Each (flags, payload). The body must be whole frames."""
    body, found = bytes(body), []
    while body:
        flags, length = struct.unpack(">BI", body[:5])
        assert len(body) >= 5 + length
        found.append((flags, body[5 : 5 + length]))
        body = body[5 + length :]
    return found


def from_base64(body):
    return b"".join(base64.b64decode(part) for part in re.findall(rb"[^=]+=*", body))


def details_of(code, message, detail):
    """The value of grpc-status-details-bin: a short google.rpc.Status."""
    packed = any_pb2.Any()
    packed.Pack(detail)
    fields = (0x12, message.encode()), (0x1A, packed.SerializeToString())
    return bytes([8, code.value[0]]) + b"".join(bytes([tag, len(v)]) + v for tag, v in fields)


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes


class Result(NamedTuple):
    """What a client makes of a response. `code` is gRPC's name for it."""

    code: str
    message: str
    replies: list
    headers: dict
    trailers: dict
    details: list = []


class Http:
    """Makes whole requests, on one connection of that HTTP version."""

    def __init__(self, rig, gateway, version=2):
        self.version = version
        self.client = rig.client(gateway) if version == 2 else rig.http1(gateway)

    def __call__(self, method, path, headers, body=b""):
        if self.version == 1:
            self.client.request(f"{method} {path}", *map(": ".join, headers.items()), body=body)
            reply = self.client.head() if method == "OPTIONS" else self.client.reply()
            assert reply.trailers == {}
            return Response(reply.status, reply.headers, reply.body)
        stream = self.client.request(http_request(method, path, *headers.items()), end=not body)
        (head,) = (stream.data(body, end=True) if body else stream).await_end().blocks
        return Response(int(dict(head)[":status"]), dict(head), bytes(stream.body))


def connect_result(error, replies, headers, trailers):
    code = error.get("code", "ok").upper().replace("CANCELED", "CANCELLED")
    return Result(
        code, error.get("message", ""), replies, headers, trailers, error.get("details", [])
    )


class Form(NamedTuple):
    """One content type."""

    type: str

    @property
    def is_web(self):
        return "grpc-web" in self.type

    @property
    def is_unary(self):
        return "+" not in self.type

    @property
    def is_json(self):
        return self.type.endswith("json")

    @property
    def headers(self):
        version = {} if self.is_web else {"connect-protocol-version": "1"}
        return {"content-type": self.type, **version}

    def timeout(self, ms):
        return {"grpc-timeout": f"{ms}m"} if self.is_web else {"connect-timeout-ms": str(ms)}

    def compressed(self, name):
        if self.is_web:
            return {"grpc-encoding": name}
        return {"content-encoding" if self.is_unary else "connect-content-encoding": name}

    def encode(self, message):
        if self.is_json:
            return json_format.MessageToJson(message).encode()
        return message.SerializeToString()

    def decode(self, payload, type):
        return json_format.Parse(payload, type()) if self.is_json else type.FromString(payload)

    def body(self, *payloads, flags=0):
        body = b"".join(one if self.is_unary else frame(one, flags) for one in payloads)
        return base64.b64encode(body) if "-text" in self.type else body

    def read(self, response):
        status, headers, body = response
        if self.is_unary:
            assert headers["content-type"] == (self.type if status == 200 else "application/json")
            trailers = {k[8:]: v for k, v in headers.items() if k.startswith("trailer-")}
            error, replies = ({}, [body]) if status == 200 else (json.loads(body), [])
            return connect_result(error, replies, headers, trailers)
        assert (status, headers["content-type"]) == (200, self.type)
        parts = frames(from_base64(body) if "-text" in self.type else body)
        replies = [payload for _, payload in parts[:-1]]
        assert not parts or parts[-1][0] == (0x80 if self.is_web else 2)
        if not self.is_web:
            end = json.loads(parts[-1][1])
            trailers = {name: ",".join(values) for name, values in end.get("metadata", {}).items()}
            return connect_result(end.get("error", {}), replies, headers, trailers)
        trailers = dict(re.findall(r"(.*?):(.*)\r\n", parts[-1][1].decode())) if parts else headers
        code = list(grpc.StatusCode)[int(trailers["grpc-status"])].name
        return Result(code, unquote(trailers.get("grpc-message", "")), replies, headers, trailers)

    def call(self, http, method, *messages, headers={}):
        body = self.body(*map(self.encode, messages))
        path = method if "/" in method else f"/search.Search/{method}"
        return self.read(http("POST", path, {**self.headers, **headers}, body))


WEB, WEB_TEXT, WEB_JSON = (
    Form(f"application/grpc-web{suffix}") for suffix in ("+proto", "-text+proto", "+json")
)
STREAM, STREAM_JSON = Form("application/connect+proto"), Form("application/connect+json")
UNARY, UNARY_JSON = Form("application/proto"), Form("application/json")
STREAMING_FORMS = [WEB, WEB_TEXT, WEB_JSON, STREAM, STREAM_JSON]
FORMS = [*STREAMING_FORMS, UNARY, UNARY_JSON]
