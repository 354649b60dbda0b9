"""An OTLP collector that decodes spans with OpenTelemetry's own descriptors.

They come from the package opentelemetry-proto, in the Python that FANGATE_MODEL_PYTHON names.
"""

import functools
import os
import subprocess

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gateway import PATIENCE, eventually

INTERNAL, SERVER, CLIENT = 1, 2, 3
ERROR = 2
PACKAGE = "opentelemetry.proto.collector.trace.v1"
DUMP_DESCRIPTORS = f"""
import sys
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from {PACKAGE} import trace_service_pb2
found = FileDescriptorSet()
def add(file):
    for dependency in file.dependencies:
        add(dependency)
    if all(known.name != file.name for known in found.file):
        file.CopyToProto(found.file.add())
add(trace_service_pb2.DESCRIPTOR)
sys.stdout.buffer.write(found.SerializeToString())
"""


@functools.cache
def otlp_type(name):
    python = os.environ.get("FANGATE_MODEL_PYTHON") or pytest.skip("set FANGATE_MODEL_PYTHON")
    dump = subprocess.check_output([python, "-c", DUMP_DESCRIPTORS], timeout=PATIENCE)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(dump).file:
        pool.Add(file)
    descriptor = pool.FindMessageTypeByName(f"{PACKAGE}.{name}")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    return message_factory.MessageFactory(pool).GetPrototype(descriptor)


def attributes(message):
    values = {one.key: one.value for one in message.attributes}
    return {key: getattr(value, value.WhichOneof("value")) for key, value in values.items()}


class Span(dict):
    """A span's attributes, with its other fields as members."""

    def __init__(self, span, service):
        super().__init__(attributes(span))
        self.service, self.name, self.kind, self.status = service, span.name, span.kind, span.status
        self.trace, self.id = span.trace_id.hex(), span.span_id.hex()
        self.parent = span.parent_span_id.hex()
        self.start, self.end = span.start_time_unix_nano, span.end_time_unix_nano


class Collector:
    def __init__(self, backend):
        self.spans, self.reply = [], b""
        self._type = otlp_type("ExportTraceServiceRequest")
        self.server = backend(self._export)
        self.address = self.server.address

    def _export(self, requests, context):
        for batch in self._type.FromString(next(requests)).resource_spans:
            service = attributes(batch.resource)["service.name"]
            self.spans += [Span(one, service) for scope in batch.scope_spans for one in scope.spans]
        yield self.reply

    def wait(self, count):
        """Returns the spans once there are exactly that many, by kind."""
        eventually(lambda: len(self.spans) >= count)
        assert len(self.spans) == count
        assert set(self.server.paths) == {f"/{PACKAGE}.TraceService/Export"}
        kinds = SERVER, CLIENT, INTERNAL
        return [[one for one in self.spans if one.kind == kind] for kind in kinds]


@pytest.fixture
def collector(backend):
    return Collector(backend)
