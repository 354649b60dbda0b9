"""Real gRPC servers with .proto types and server reflection, and curl as their client."""

import functools
import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gateway import PATIENCE, ROOT
from grpc_backend import Backend, echo

PROTOS = Path(__file__).with_name("protos")


class Types:
    """Compiles .proto files. `edits` are replacements in them, to make another version."""

    def __init__(self, *files, edits=()):
        with tempfile.TemporaryDirectory() as folder:
            for path in PROTOS.glob("*.proto"):
                text = functools.reduce(lambda t, edit: t.replace(*edit), edits, path.read_text())
                Path(folder, path.name).write_text(text)
            folders = [folder, ROOT / "proto", ROOT / "test/support/protos"]
            command = ["protoc", *(f"-I{f}" for f in folders), "--include_imports"]
            subprocess.run([*command, f"-o{folder}/set", *files], check=True)
            self.protoset = Path(folder, "set").read_bytes()
        self.files = {
            file.name: file
            for file in descriptor_pb2.FileDescriptorSet.FromString(self.protoset).file
        }
        self.pool = descriptor_pool.DescriptorPool()
        for file in self.files.values():
            self.pool.Add(file)
        self._factory = message_factory.MessageFactory(self.pool)
        self._factory.GetMessages(list(self.files))  # Now: making classes is not thread-safe.
        self.services = {
            f"{file.package}.{service.name}": file
            for file in self.files.values()
            for service in file.service
        }
        self.symbols = {
            f"{file.package}.{definition.name}": file
            for file in self.files.values()
            for definition in [*file.message_type, *file.extension]
        }

    def __getitem__(self, name):
        return self._factory.GetPrototype(self.pool.FindMessageTypeByName(name))


SEARCH, BILLING = Types("search.proto"), Types("billing.proto")
BUILTIN = Types(
    "fangate/v1/fanout.proto",
    "google/rpc/error_details.proto",
    "grpc/health/v1/health.proto",
    "grpc/reflection/v1/reflection.proto",
)
Question = BUILTIN["grpc.reflection.v1.ServerReflectionRequest"]
Answer = BUILTIN["grpc.reflection.v1.ServerReflectionResponse"]


class TypedBackend(Backend):
    """Serves `methods`, by name, and echoes any other method of its services.

    Its reflection sends one file at a time, so the imports have to be asked for.
    """

    def __init__(self, types, methods=None, reflection="v1", aborts_if_unknown=False, **options):
        self.types, self.methods, self.reflection = types, methods or {}, reflection
        self.aborts_if_unknown = aborts_if_unknown
        self.before_reflecting = lambda: None
        self.questions = []
        super().__init__(**options)

    def service(self, details):
        self.paths.append(details.method)
        _, service, method = details.method.split("/")
        if service == f"grpc.reflection.{self.reflection}.ServerReflection":
            return grpc.stream_stream_rpc_method_handler(self._reflect)
        file = self.types.services.get(service)
        if file and method in [m.name for s in file.service for m in s.method]:
            return grpc.stream_stream_rpc_method_handler(self.methods.get(method, echo))
        return None

    def _find_file(self, question):
        extension, symbol = question.file_containing_extension, question.file_containing_symbol
        wanted = (f".{extension.containing_type}", extension.extension_number)
        for file in self.types.files.values():
            if wanted in [(field.extendee, field.number) for field in file.extension]:
                return file
        by_symbol = self.types.services.get(symbol) or self.types.symbols.get(symbol)
        return self.types.files.get(question.file_by_filename) or by_symbol

    def _reflect(self, requests, context):
        self.before_reflecting()
        for question in map(Question.FromString, requests):
            answer = Answer()
            self.questions.append(question)
            file = self._find_file(question)
            if question.HasField("list_services"):
                for name in self.types.services:
                    answer.list_services_response.service.add(name=name)
            elif file:
                answer.file_descriptor_response.file_descriptor_proto.append(
                    file.SerializeToString()
                )
            elif self.aborts_if_unknown:
                context.abort(grpc.StatusCode.NOT_FOUND, "no such name")
            else:
                answer.error_response.error_code = 5
            yield answer.SerializeToString()

    @property
    def calls(self):
        return [path for path in self.paths if not path.startswith("/grpc.reflection.")]


def hits(*pairs, total=0):
    """A handler for Query that replies with these ids and scores."""
    reply = SEARCH["search.Reply"](hits=[dict(id=i, score=s) for i, s in pairs], total=total)
    return lambda requests, context: iter([reply.SerializeToString()])


def fails(code, message, trailers=()):
    def handler(requests, context):
        context.set_trailing_metadata(trailers)
        context.abort(code, message)

    return handler


class Response(NamedTuple):
    status: int
    headers: list  # Of (name, value), with any trailers.
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def lines(self):
        return [json.loads(line) for line in self.text.splitlines()]

    def header(self, name):
        return [value for key, value in self.headers if key == name]


def post(gateway, path, body="", *flags):
    """A bare `curl -d`. The body is bytes, text, or a value to write as JSON."""
    body = body if isinstance(body, (str, bytes)) else json.dumps(body)
    done = subprocess.run(
        ["curl", "-sS", "--noproxy", "*", "-m", str(PATIENCE), "-D", "/dev/stderr", *flags]
        + ["-H", "Expect:", "--data-binary", "@-", f"http://{gateway.address}{path}"],
        input=body.encode() if isinstance(body, str) else body,
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    first, *lines = done.stderr.decode().splitlines()
    headers = [tuple(line.split(": ", 1)) for line in lines if line]
    return Response(int(first.split()[1]), headers, done.stdout.decode())
