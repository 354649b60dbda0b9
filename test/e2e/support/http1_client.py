"""An HTTP/1.1 client that sends the bytes it is given, and reads replies strictly."""

from dataclasses import dataclass, field


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""
    trailers: dict = field(default_factory=dict)


class Http1Client:
    def __init__(self, connection, host="test"):
        self.connection, self.host = connection, host
        self._source = connection.makefile("rb")

    def send(self, wire):
        self.connection.sendall(wire)
        return self

    def request(self, line, *fields, body=b""):
        """Adds the version, a Host, and the length of a body if there is one."""
        length = [f"Content-Length: {len(body)}"] if body else []
        head = "\r\n".join([f"{line} HTTP/1.1", f"Host: {self.host}", *fields, *length, "", ""])
        return self.send(head.encode() + body)

    def _line(self):
        line = self._source.readline()
        assert line.endswith(b"\r\n"), f"the reply broke off at {line}"
        return line[:-2].decode()

    def _fields(self):
        return dict(line.split(": ", 1) for line in iter(self._line, ""))

    def read(self, size=-1):
        """That many bytes; or, by default, all until the connection closes."""
        return self._source.read(size)

    def head(self):
        version, status, _ = self._line().split(" ", 2)
        assert version == "HTTP/1.1"
        return Reply(int(status), self._fields())

    def reply(self):
        reply = self.head()
        if reply.headers.get("transfer-encoding") != "chunked":
            reply.body = self.read(int(reply.headers.get("content-length", -1)))
            return reply
        chunks = []
        while size := int(self._line(), 16):
            chunks.append(self.read(size))
            assert self._line() == ""
        reply.body, reply.trailers = b"".join(chunks), self._fields()
        return reply

    def close(self):
        self._source.close()
        self.connection.close()
