"""Gives the tests the same types twice: in Python's protobuf, and in a transcode process."""

import os
import subprocess
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

HERE = Path(__file__).resolve().parent


class Types:
    def __init__(self, protoset):
        self.pool = descriptor_pool.DescriptorPool()
        files = descriptor_pb2.FileDescriptorSet.FromString(protoset.read_bytes()).file
        for file in files:
            self.pool.Add(file)
        self.factory = message_factory.MessageFactory(self.pool)
        self.factory.GetMessages([file.name for file in files])  # Registers the extensions.

    def new(self, name):
        return self.factory.GetPrototype(self.pool.FindMessageTypeByName(name))()


class Transcoder:
    def __init__(self, process):
        self.process = process

    def attempt(self, direction, name, data):
        """Returns the status code's name, and the result or the error's message."""
        self.process.stdin.write(f"{direction} {name} {data.hex()}\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, "transcode has died"
        code, _, result = line.partition(" ")
        return code, bytes.fromhex(result)

    def to_json(self, name, wire):
        code, result = self.attempt("to_json", name, wire)
        assert code == "OK", result
        return result.decode()

    def from_json(self, name, text):
        code, result = self.attempt("from_json", name, text.encode())
        assert code == "OK", result
        return result


@pytest.fixture(scope="session")
def protoset(tmp_path_factory):
    path = tmp_path_factory.mktemp("protobuf") / "test.protoset"
    sources = sorted(HERE.glob("*.proto"))
    subprocess.run(["protoc", f"-I{HERE}", "--include_imports", "-o", path, *sources], check=True)
    return path


@pytest.fixture(scope="session")
def types(protoset):
    return Types(protoset)


@pytest.fixture(scope="session")
def transcoder(protoset):
    build = Path(os.environ.get("FANGATE_BUILD", HERE.parents[1] / "build"))
    command = [build / "test" / "transcode", protoset]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield Transcoder(process)
    assert process.returncode == 0  # A sanitizer reports leaks at exit.
