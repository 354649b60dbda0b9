"""Failed allocations, as in server/shortage_test.py, in model calls and in scans of the folder."""

import json

import numpy
import pytest

from engine_support import builtin_message
from http2_peer import grpc_request, message
from models_support import adder, identity, infer_request, model, needs_runtime, node, save, value
from shortage import FOR_EVER, ShortGateway, ask_http1, ask_http2

pytest_plugins = ["models_support"]
pytestmark = needs_runtime

CONFIGURATION = """
workers: 1
devices: {"cpu:0": {slots: 1}}
engine: {models: models}
routes: [{match: /, upstream: local}]
"""
CONFIG = 'max_batch_size: 4 output {name: "y" data_type: TYPE_FP32 dims: 2}'
X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
WORDS = builtin_message("inference.ModelInferRequest")(
    **infer_request("words", numpy.array([b"a" * 100, b""], object), id="7")).SerializeToString()


def by_http(method, path, body=None):
    return lambda gateway: ask_http1(gateway.address, method, path, {}, body and json.dumps(body))


def by_grpc(method, body):
    head = grpc_request(f"/inference.GRPCInferenceService/{method}")
    return lambda gateway: ask_http2(gateway.address, head, message(body))


CALLS = {
    "json": by_http("POST", "/v2/models/m/infer", {"id": "7", "inputs": [X]}),
    "binary": by_http("POST", "/v2/models/m/infer", {
        "inputs": [X], "outputs": [{"name": "y", "parameters": {"binary_data": True}}]}),
    "strings": by_grpc("ModelInfer", WORDS),
    "metadata": by_http("GET", "/v2/models/m"),
    "config": by_http("GET", "/v2/models/m/config"),
    "index": by_http("POST", "/v2/repository/index"),
    "load": by_http("POST", "/v2/repository/models/m/load"),
}


@pytest.fixture
def gateway(cleanup, folder, tmp_path):
    fill = model([node("ConstantOfShape", "x", "y")], [value("x", "INT64", [1])],
                 [value("y", "FP32", ["n"])])
    for name, content in {"m/1/model.onnx": adder(1), "m/config.pbtxt": CONFIG,
                          "words.onnx": identity("BYTES"), "fill.onnx": fill}.items():
        save(folder, name, content)
    gateway = ShortGateway(tmp_path, CONFIGURATION, listeners=1)
    cleanup.callback(gateway.stop)
    # glibc aborts if it cannot allocate a thread's C++ exception state, so throw one now.
    too_large = {"name": "x", "datatype": "INT64", "shape": [1], "data": [1 << 50]}
    assert is_shortage(by_http("POST", "/v2/models/fill/infer", {"inputs": [too_large]})(gateway))
    return gateway


def is_shortage(reply):
    return reply is None or reply.head[":status"] == "429" or (
        reply.head[":status"] == "200" and reply.code == 8)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_answered_truly_or_fails_truly_and_the_model_stays_available(gateway, name):
    call = CALLS[name]
    good, index = call(gateway), CALLS["index"](gateway).body
    assert good.code == 0
    with gateway.shortage(first=FOR_EVER):
        call(gateway)
    for number in range(1, gateway.controls.allocations + 1):
        for last in number, FOR_EVER:
            with gateway.shortage(first=number, last=last):
                reply = call(gateway)
            assert is_shortage(reply) or reply.body == good.body, (number, reply)
            assert CALLS["index"](gateway).body == index, number
    assert gateway.controls.failures and call(gateway).body == good.body
