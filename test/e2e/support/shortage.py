"""A gateway whose allocations a test can make fail, and clients that tell a hang from a close."""

import ctypes
import http.client
import json
import mmap
import os
import re
import ssl
from contextlib import closing, contextmanager
from typing import NamedTuple

import grpc
import h2.connection
import h2.events

from gateway import BINARY, Gateway, completed
from http2_peer import dial
from web_support import STREAMING_FORMS, Form

FOR_EVER = 2**63


class Controls(ctypes.Structure):
    """`struct shortage` in test/shortage/allocator.c."""

    names = ["last", "first", "one_in", "seed", "allocations", "failures"]
    _fields_ = [(name, ctypes.c_uint64) for name in names]


class ShortGateway(Gateway):
    def __init__(self, folder, text, listeners):
        with open(folder / "shortage", "w+b") as file:
            file.truncate(ctypes.sizeof(Controls))
            self.controls = Controls.from_buffer(mmap.mmap(file.fileno(), 0))
        (folder / "short.conf").write_text(completed(text))
        super().__init__(
            ["-c", folder / "short.conf"],
            listeners,
            executable=BINARY.parent / "test/shortage/fangate_in_shortage",
            env={**os.environ, "FANGATE_SHORTAGE": file.name, "OCL_ICD_VENDORS": f"{folder}/none"},
        )
        self.reload()  # It listens before every reactor has its routes, and reloads only after.

    @contextmanager
    def shortage(self, first, last=FOR_EVER, one_in=1, seed=0):
        """Of the allocations from now, those from `first` to `last` fail; or one in so many."""
        controls = self.controls
        controls.first, controls.one_in, controls.seed = first, one_in, seed << 32
        controls.allocations = 0
        controls.last = last
        try:
            yield
        finally:
            controls.last = 0


def code_number(code):
    return code if isinstance(code, int) else grpc.StatusCode[code.upper()].value[0]


class Reply(NamedTuple):
    head: dict
    body: bytes
    trailers: dict

    @property
    def code(self):
        """The gRPC status that it reports, in whichever form."""
        fields = {**self.head, **self.trailers}
        if fields.get("content-type") == "application/grpc":
            return int(fields["grpc-status"])
        if (form := Form(fields.get("content-type"))) in STREAMING_FORMS:
            return code_number(form.read((200, self.head, self.body)).code)
        if self.head[":status"] != "200":
            return code_number(json.loads(self.body)["code"])
        failure = re.search(rb'^(?:{"error":)?{"code":(\d+)', self.body, re.MULTILINE)
        return int(failure[1]) if failure else 0  # A stream's failure is a line of it.


# The clients return None if the connection or the stream was broken off. A hang is a TimeoutError.
BROKEN_OFF = (ConnectionError, ssl.SSLError, http.client.IncompleteRead)


def connect(address, tls):
    return tls.wrap_socket(dial(address)) if tls else dial(address)


def ask_http2(address, fields, body, tls=None):
    session = h2.connection.H2Connection(h2.config.H2Configuration(header_encoding="utf-8"))
    session.initiate_connection()
    session.send_headers(1, fields)
    for at in range(0, len(body), 16384):
        session.send_data(1, body[at : at + 16384])
    session.end_stream(1)
    blocks, reply = [], b""
    try:
        with closing(connect(address, tls)) as connection:
            while True:
                connection.sendall(session.data_to_send())
                if not (data := connection.recv(1 << 16)):
                    return None
                for event in session.receive_data(data):
                    if isinstance(event, (h2.events.ResponseReceived, h2.events.TrailersReceived)):
                        blocks.append(dict(event.headers))
                    elif isinstance(event, h2.events.DataReceived):
                        reply += event.data
                    elif isinstance(event, h2.events.StreamEnded):
                        return Reply(blocks[0], reply, blocks[1] if blocks[1:] else {})
                    elif isinstance(event, h2.events.StreamReset):
                        return None
    except BROKEN_OFF:
        return None


def ask_http1(address, method, path, fields, body, tls=None):
    try:
        with closing(http.client.HTTPConnection("test")) as client:
            client.sock, client.auto_open = connect(address, tls), False
            client.request(method, path, body, fields)
            response = client.getresponse()
            head = {name.lower(): value for name, value in response.getheaders()}
            return Reply({":status": str(response.status), **head}, response.read(), {})
    except BROKEN_OFF:
        return None
