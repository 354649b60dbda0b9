"""Small ONNX models, and a grpcio client of the Open Inference Protocol."""

import json
import queue
import struct
import subprocess

import numpy
import onnx
import pytest
from onnx import helper, numpy_helper

from engine_support import ENVIRONMENT, Engine, builtin_message
from gateway import BINARY, PATIENCE

ROUTES = """
routes:
  - {match: /inference.GRPCInferenceService/, upstream: local}
  - {match: /v2/, upstream: local}
  - {match: /fangate.v1., upstream: local}
"""
DATATYPES = {
    "BOOL": "?", "UINT8": "u1", "UINT16": "u2", "UINT32": "u4", "UINT64": "u8", "INT8": "i1",
    "INT16": "i2", "INT32": "i4", "INT64": "i8", "FP16": "f2", "FP32": "f4", "FP64": "f8",
    "BYTES": "O",
}
NAMES = {numpy.dtype(code): name for name, code in DATATYPES.items()}
ONE_SLOT = 'devices: {"cpu:0": {slots: 1}}'

_check = [BINARY, "--check", "--listen", "127.0.0.1:0", "--models", "/"]
HAS_RUNTIME = b"built without" not in subprocess.run(_check, capture_output=True).stderr
needs_runtime = pytest.mark.skipif(not HAS_RUNTIME, reason="the build has no ONNX Runtime")

# Building models.


def value(name, datatype, shape):
    kind = onnx.TensorProto.BFLOAT16
    if datatype != "BF16":
        kind = numpy_helper.from_array(numpy.empty(0, DATATYPES[datatype])).data_type
    return helper.make_tensor_value_info(name, kind, shape)


def node(op, inputs, outputs, **attributes):
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def graph(nodes, inputs, outputs, **constants):
    weights = [numpy_helper.from_array(numpy.asarray(x), name) for name, x in constants.items()]
    return helper.make_graph(nodes, "graph", inputs, outputs, weights)


def model(*arguments, **constants):
    opsets = [helper.make_opsetid("", 16), helper.make_opsetid("ai.onnx.ml", 2)]
    return helper.make_model(graph(*arguments, **constants), opset_imports=opsets)


def identity(datatype="FP32", shape=None):
    ends = [[value(name, datatype, shape)] for name in "xy"]
    return model([node("Identity", "x", "y")], *ends)


def adder(amount, rows="n"):
    """y = x + amount, for FP32 [rows, 2]."""
    ends = [[value(name, "FP32", [rows, 2])] for name in "xy"]
    return model([node("Add", "x amount", "y")], *ends, amount=numpy.float32(amount))


def lookup(table):
    """y = table[x], which fails for an index that is out of range."""
    table = numpy.asarray(table)
    ends = [value("x", "INT64", ["n"])], [value("y", NAMES[table.dtype], ["n", *table.shape[1:]])]
    return model([node("Gather", "table x", "y")], *ends, table=table)


def counter():
    """Loops max(x) times, and returns x."""
    body = graph(
        [node("Identity", "go", "again"), node("Identity", "a", "b")],
        [value("i", "INT64", []), value("go", "BOOL", []), value("a", "INT64", ["n"])],
        [value("again", "BOOL", []), value("b", "INT64", ["n"])],
    )
    nodes = [node("ReduceMax", "x", "count", keepdims=0),
             node("Loop", "count on x", "y", body=body)]
    return model(nodes, [value("x", "INT64", ["n"])], [value("y", "INT64", ["n"])], on=True)


def save(folder, name, content):
    """Writes a model, text or bytes, by a rename as a careful operator would."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, onnx.ModelProto):
        content = content.SerializeToString()
    (folder / ".new").write_bytes(content.encode() if isinstance(content, str) else content)
    (folder / ".new").rename(path)


# Calling them.


def raw(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(struct.pack("<I", len(item)) + item for item in array.flat)


def from_raw(datatype, shape, data):
    if datatype != "BYTES":
        return numpy.frombuffer(data, DATATYPES[datatype]).reshape(shape)
    items = []
    while data:
        end = 4 + struct.unpack_from("<I", data)[0]
        items.append(data[4:end])
        data = data[end:]
    return numpy.array(items, object).reshape(shape)


def described(name, array):
    return {"name": name, "datatype": NAMES[array.dtype], "shape": list(array.shape)}


def infer_request(name, inputs, **fields):
    """`inputs` maps names to arrays. A lone array is the input x."""
    inputs = inputs if isinstance(inputs, dict) else {"x": inputs}
    return {
        "model_name": name,
        "inputs": [described(*pair) for pair in inputs.items()],
        "raw_input_contents": [raw(array) for array in inputs.values()],
        **fields,
    }


def outputs_of(response):
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {one.name: from_raw(one.datatype, one.shape, data) for one, data in pairs}


def extremes(datatype):
    kind = numpy.dtype(DATATYPES[datatype])
    if kind.kind in "bO":
        return numpy.array([[True], [False]] if kind == bool else [[b""], [b"a\0\xff"]], kind)
    limits = numpy.finfo(kind) if kind.kind == "f" else numpy.iinfo(kind)
    return numpy.array([[limits.min], [limits.max]], kind)


def floats(*rows):
    return numpy.array(rows, "f4")


def integers(*rows):
    return numpy.array(rows, "i8")


class Models(Engine):
    def inference(self, name, kind="unary_unary"):
        request = "ModelInfer" if name == "ModelStreamInfer" else name
        return getattr(self.channel, kind)(
            f"/inference.GRPCInferenceService/{name}",
            lambda fields: builtin_message(f"inference.{request}Request")(**fields)
            .SerializeToString(),
            builtin_message(f"inference.{name}Response").FromString,
        )

    def ask(self, method, timeout=PATIENCE, **fields):
        return self.inference(method)(fields, timeout=timeout)

    def infer(self, name, inputs, **fields):
        """Returns the output y, as nested lists."""
        response = self.ask("ModelInfer", **infer_request(name, inputs, **fields))
        return outputs_of(response)["y"].tolist()

    def begin(self, name, inputs, **fields):
        request = infer_request(name, inputs, **fields)
        self._calls.append(self.inference("ModelInfer").future(request, timeout=PATIENCE * 4))
        return self._calls[-1]

    def stream(self):
        """Returns a queue of requests, which None ends, and the call."""
        requests = queue.SimpleQueue()
        method = self.inference("ModelStreamInfer", "stream_stream")
        self._calls.append(method(iter(requests.get, None), PATIENCE))
        return requests, self._calls[-1]

    def index(self, **fields):
        listed = self.ask("RepositoryIndex", **fields).models
        return {f"{one.name}/{one.version}": one.reason or one.state for one in listed}

    def statistics(self, name):
        return self.ask("ModelStatistics", name=name).model_stats[0]

    def loaded(self):
        return {name.removeprefix("model:") for name, one in self.objects().items() if one.devices}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


@pytest.fixture
def models(serve, folder):
    """Saves files in the folder, and starts a gateway that serves it."""

    def start(files, text="", batch=None, **variables):
        for name, content in files.items():
            save(folder, name, content)
        section = json.dumps({"models": {"path": "models", "batch": batch or {}}})
        routes = "" if "routes:" in text else ROUTES
        environment = {**ENVIRONMENT, **variables}
        return Models(serve(f"engine: {section}\n{text}\n{routes}", env=environment))

    return start
