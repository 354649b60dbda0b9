"""The operator's side of a gateway: its admin address, its access log, and reloads."""

import json
import re
from contextlib import closing

from gateway import eventually
from http1_client import Http1Client
from http2_peer import dial

ADMIN = "admin: 127.0.0.1:0\n"
HOSTILE = '<img src=x onerror="document.title=1">\\"} 1 é'

LABEL = r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"'
SAMPLE = re.compile(rf"(\w+)(\{{{LABEL}(?:,{LABEL})*\}})? (?P<value>[\d.]+)")


def yaml_text(text):
    return json.dumps(text, ensure_ascii=False)


def parse_metrics(text):
    """Maps a name, less its prefix, and its labels' values to the sample's value."""
    samples = {}
    for line in text.splitlines():
        if not line.startswith("# "):
            found = SAMPLE.fullmatch(line)
            assert found, line
            labels = [json.loads(f'"{value}"') for _, value in re.findall(LABEL, found[2] or "")]
            name = found[1].removeprefix("fangate_")
            key = (name, *labels) if labels else name
            assert key not in samples, line
            samples[key] = float(found["value"])
    return samples


class Admin:
    """The `count`th admin address that the gateway has logged."""

    authority = "localhost"

    def __init__(self, gateway, count=1):
        self.address = gateway.await_log(r"admin on (\S+)", count)[count - 1]

    def get(self, path):
        with closing(Http1Client(dial(self.address), self.authority)) as client:
            return client.request(f"GET {path}").reply()

    def status(self):
        return json.loads(self.get("/status").body)

    def metrics(self):
        return parse_metrics(self.get("/metrics").body.decode())

    def family(self, name):
        """The samples of that name that are not zero, by their labels."""
        return {key[1:]: n for key, n in self.metrics().items() if key[0] == name and n}

    def await_metric(self, key, value):
        eventually(lambda: self.metrics().get(key) == value)


def read_lines(path, count=0):
    """Waits until an access log has that many lines, and returns all that it has."""
    eventually(lambda: path.read_bytes().count(b"\n") >= count)
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def reload(gateway, *edits):
    """Makes replacements in the file, and returns once the gateway has taken or refused it."""
    text = gateway.path.read_text()
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    gateway.reload(text)
