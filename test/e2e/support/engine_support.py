"""A grpcio client of the engine, and gateways that serve it."""

import os
import queue

import grpc
import numpy
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from gateway import BINARY, PATIENCE, ROOT, eventually

ROUTES = "routes: [{match: /fangate.v1., upstream: local}]\n"
COMPILING = 600  # seconds that PoCL may take over its kernels, with a cold cache on a busy machine
CODES = {code.value[0]: code for code in grpc.StatusCode}

# Every build and every test shares the kernels that PoCL has compiled.
ENVIRONMENT = {
    **os.environ,
    "POCL_DEVICES": "pthread pthread",
    "POCL_CACHE_DIR": str(ROOT / "build/pocl-cache"),
}

_pool = descriptor_pool.DescriptorPool()
_protoset = BINARY.with_name("builtin.protoset").read_bytes()
for _file in descriptor_pb2.FileDescriptorSet.FromString(_protoset).file:
    _pool.Add(_file)
_factory = message_factory.MessageFactory(_pool)
# The classes are made now, because making them is not thread-safe.
_factory.GetMessages(["fangate/v1/engine.proto", "inference/inference.proto"])


def builtin_message(full_name):
    return _factory.GetPrototype(_pool.FindMessageTypeByName(full_name))


def message(name):
    return builtin_message(f"fangate.v1.{name}")


def method_named(name):
    service, method = name.split("/")
    return _pool.FindServiceByName(f"fangate.v1.{service}").methods_by_name[method]


def serialized(name, fields):
    """A request of that method."""
    return message(method_named(name).input_type.name)(**fields).SerializeToString()


def tensor(value):
    if isinstance(value, bytes):
        return {"data": value}
    array = numpy.asarray(value, numpy.float32)
    return {"type": "FLOAT32", "shape": array.shape, "data": array.tobytes()}


def request(op, *inputs, **fields):
    """An input is an object's name, a Tensor's fields, bytes, or an array."""
    listed = [
        {"object": x} if isinstance(x, str) else {"tensor": x if isinstance(x, dict) else tensor(x)}
        for x in inputs
    ]
    return {"op": op, "inputs": listed, **fields}


def delay(duration, *inputs, **fields):
    return request("delay", *inputs, attributes={"duration": duration}, **fields)


def array_of(output):
    values = numpy.frombuffer(output.data, numpy.float32) if output.data else output.floats
    return numpy.array(values, numpy.float32).reshape(output.shape)


def refusal(function, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        function(*arguments, **fields)
    return caught.value.code().name, caught.value.details()


def random(*shape, seed=0):
    return numpy.random.default_rng(seed).standard_normal(shape, numpy.float32)


def best(matrix, query, k, first_id=0):
    """NumPy's top k, as (id, score)."""
    scores = (matrix.astype(numpy.float64) @ query.astype(numpy.float64)).astype(numpy.float32)
    rows = numpy.argsort(-scores, kind="stable")[:k]
    return [(first_id + int(row), float(scores[row])) for row in rows]


def hits_of(response):
    return [(hit.id, hit.score) for hit in response.hits]


class Engine:
    def __init__(self, gateway):
        self.gateway = gateway
        self.address = gateway.address
        self.channel = gateway.channel(("grpc.max_receive_message_length", -1))
        self._calls = []  # grpcio cancels a call that is garbage.

    def method(self, name, kind="unary_unary"):
        """Takes its requests as dictionaries."""
        return getattr(self.channel, kind)(
            f"/fangate.v1.{name}",
            lambda fields: serialized(name, fields),
            message(method_named(name).output_type.name).FromString,
        )

    def call(self, name, fields=None, timeout=COMPILING):
        return self.method(name)(fields or {}, timeout=timeout)

    def start(self, fields, name="Engine/Run", timeout=COMPILING):
        self._calls.append(self.method(name).future(fields, timeout=timeout))
        return self._calls[-1]

    def run(self, *arguments, **fields):
        return self.call("Engine/Run", request(*arguments, **fields))

    def search(self, name, query, k, **fields):
        fields.update(object=name, query=query, k=k)
        return hits_of(self.call("Engine/Search", fields))

    def put_messages(self, *messages):
        return self.method("Objects/Put", "stream_unary")(iter(messages), timeout=PATIENCE)

    def put(self, name, value, piece=1 << 16, **fields):
        whole = tensor(value)
        data = whole["data"]
        rest = [{"tensor": {"data": data[i : i + piece]}} for i in range(piece, len(data), piece)]
        first = {"name": name, "tensor": {**whole, "data": data[:piece]}, **fields}
        return self.put_messages(first, *rest)

    def get(self, name):
        replies = list(self.method("Objects/Get", "unary_stream")({"name": name}, timeout=PATIENCE))
        data, info = b"".join(reply.data for reply in replies), replies[0].info
        return numpy.frombuffer(data, numpy.float32).reshape(info.shape) if info.type == 1 else data

    def objects(self):
        return {info.name: info for info in self.call("Objects/List").objects}

    def devices(self):
        return {device.name: device for device in self.call("Engine/ListDevices").devices}

    def await_load(self, running, queued, device="cpu:0"):
        eventually(lambda: (d := self.devices()[device]).running == running and d.queued == queued)

    def occupy(self, *inputs, **fields):
        """Takes the one slot of cpu:0 until the call that it returns is cancelled."""
        call = self.start(delay("1h", *inputs, device="cpu:0", **fields))
        self.await_load(1, 0)
        return call

    def executor(self):
        """Returns a function that sends steps, and the call."""
        steps = queue.SimpleQueue()
        call = self.method("Engine/Enqueue", "stream_stream")(iter(steps.get, None), COMPILING)
        self._calls.append(call)
        return lambda *more: [steps.put(step) for step in more], call
