"""ModelInfer and ModelStreamInfer over gRPC."""

import os

import numpy
import onnx
import pytest
from onnx import helper

from engine_support import builtin_message, refusal
from gateway import eventually
from models_support import (
    DATATYPES, ONE_SLOT, adder, counter, described, extremes, floats, identity, infer_request,
    integers, lookup, model, needs_runtime, node, outputs_of, value)

pytest_plugins = ["models_support"]
pytestmark = needs_runtime

CONTENTS = {
    "BOOL": "bool", "UINT8": "uint", "UINT16": "uint", "UINT32": "uint", "UINT64": "uint64",
    "INT8": "int", "INT16": "int", "INT32": "int", "INT64": "int64", "FP32": "fp32",
    "FP64": "fp64", "BYTES": "bytes",
}
FOREVER = 1 << 62


def test_every_datatype_comes_back_unchanged_from_raw_and_typed_contents(models):
    server = models({f"{name}.onnx": identity(name) for name in [*DATATYPES, "BF16"]})
    for name in DATATYPES:
        array = extremes(name)
        assert server.infer(name, array) == array.tolist()
        assert server.infer(name, array[:0]) == []
        assert server.infer(name, array[1].reshape(())) == array[1].item()
        if name in CONTENTS:
            contents = {f"{CONTENTS[name]}_contents": array.flatten().tolist()}
            typed = {**described("x", array), "contents": contents}
            response = server.ask("ModelInfer", model_name=name, inputs=[typed])
            assert outputs_of(response)["y"].tolist() == array.tolist()
    half = {"name": "x", "datatype": "BF16", "shape": [1]}
    response = server.ask("ModelInfer", model_name="BF16", id="é", inputs=[half],
                          raw_input_contents=[b"\x80\x3f"])
    assert (response.outputs[0].datatype, response.raw_output_contents) == ("BF16", [b"\x80\x3f"])
    assert (response.model_name, response.model_version, response.id) == ("BF16", "1", "é")


def arithmetic(datatype="INT64"):
    nodes = [node("Add", "a b", "sum"), node("Div", "a b", "quotient"), node("Mod", "a b", "rest")]
    inputs = [value(name, datatype, ["n"]) for name in "ab"]
    return model(nodes, inputs, [value(one.output[0], datatype, ["n"]) for one in nodes])


def test_inputs_go_by_name_and_a_caller_chooses_its_outputs(models):
    server = models({"m.onnx": arithmetic()})

    def ask(*names):
        request = infer_request("m", {"b": integers(2), "a": integers(7)},
                                outputs=[{"name": name} for name in names])
        return [(k, v.item()) for k, v in outputs_of(server.ask("ModelInfer", **request)).items()]

    assert ask() == [("sum", 9), ("quotient", 3), ("rest", 1)]
    assert ask("rest", "sum") == [("rest", 1), ("sum", 9)]


def test_a_wrong_request_is_told_what_was_expected(models):
    server = models({"m.onnx": adder(1), "s.onnx": identity("BYTES"), "b.onnx": identity("INT8")})
    good = floats([1, 2])
    x = described("x", good)

    def typed(name, datatype, **contents):
        tensor = {"name": "x", "datatype": datatype, "shape": [1], "contents": contents}
        return {"model_name": name, "inputs": [tensor]}

    def changed(**fields):
        return {**infer_request("m", good), **fields}

    cases = [
        (infer_request("m", {"z": good}), 'the model has no input "z"; it has "x"'),
        (infer_request("m", {}), 'the request lacks the input "x", FP32 [-1, 2]'),
        (infer_request("m", good.astype("f8")), '"x" is FP32 [-1, 2], not FP64 [1, 2]'),
        (infer_request("m", floats([1, 2, 3])), '"x" is FP32 [-1, 2], not FP32 [1, 3]'),
        (infer_request("m", floats(1, 2)), '"x" is FP32 [-1, 2], not FP32 [2]'),
        (changed(outputs=[{"name": "x"}]), 'the model has no output "x"; it has "y"'),
        (changed(outputs=[{"name": "y"}] * 2), 'the request has the output "y" twice'),
        (changed(inputs=[x, x], raw_input_contents=[bytes(8)] * 2), 'the input "x" twice'),
        (changed(inputs=[x, x]), "needs one entry for each of the 2 inputs, and has 1"),
        (changed(inputs=[x] * 1025), "at most 1024 inputs"),
        (changed(raw_input_contents=[bytes(4)]), "the shape [1, 2] takes 2 values, and got 1"),
        (changed(raw_input_contents=[bytes(7)]), "7 bytes are not a whole number of FP32"),
        (changed(inputs=[{**x, "shape": [-1, 2]}]), "the shape [-1, 2] is negative or too large"),
        (changed(inputs=[{**x, "shape": [1 << 62, 4]}]), "is negative or too large"),
        (changed(inputs=[{**x, "shape": [1] * 17}]), "at most 16 dimensions"),
        (changed(inputs=[{**x, "datatype": "float32"}]), 'the datatype "float32" is unknown'),
        (changed(inputs=[{**x, "contents": {"fp32_contents": [1]}}]), "both contents and raw"),
        (typed("m", "FP32", fp64_contents=[1]), "FP32 values go in fp32_contents"),
        (typed("m", "FP16", fp32_contents=[1]), "FP16 values go in raw_input_contents"),
        (typed("b", "INT8", int_contents=[-129]), 'input "x": -129 does not fit in INT8'),
        ({**typed("s", "BYTES"), "raw_input_contents": [b"\5\0\0\0a"]}, "are cut short"),
    ]
    for request, expected in cases:
        code, message = refusal(server.ask, "ModelInfer", **request)
        assert (code, expected in message) == ("INVALID_ARGUMENT", True), message
    count = builtin_message("inference.InferParameter")(int64_param=1)
    top = [{"name": "y", "parameters": {"classification": count}}]
    assert refusal(server.infer, "m", good, outputs=top) == (
        "UNIMPLEMENTED", "the parameter classification is not supported")
    assert server.infer("m", good) == [[2, 3]]


@pytest.mark.parametrize("datatype", ["INT32", "INT64", "UINT8", "INT16"])
def test_a_division_by_zero_fails_only_its_call(models, datatype):
    server = models({"m.onnx": arithmetic(datatype)})
    ones = numpy.ones(37, DATATYPES[datatype])
    for output in "quotient", "rest":
        request = infer_request("m", {"a": ones, "b": ones * 0}, outputs=[{"name": output}])
        if os.uname().machine == "x86_64":  # Other processors give a result.
            code, message = refusal(server.ask, "ModelInfer", **request)
            assert (code, "by zero" in message) == ("INVALID_ARGUMENT", True)
    response = server.ask("ModelInfer", **infer_request("m", {"a": ones * 7, "b": ones * 2}))
    assert outputs_of(response)["quotient"].tolist() == [3] * 37


def test_a_request_cannot_make_a_model_take_more_than_the_memory_or_reply_with_too_much(models):
    fill = model([node("ConstantOfShape", "x", "y")], [value("x", "INT64", [1])],
                 [value("y", "FP32", ["n"])])
    server = models({"m.onnx": fill}, 'devices: {"cpu:0": {memory: 16MiB, slots: 4}}\n'
                                      "limits: {message_size: 14MiB}")
    for count, cause in (1 << 40, "memory"), (17 << 18, "memory"), (15 << 18, "message_size"):
        code, message = refusal(server.infer, "m", integers(count))
        assert (code, message.endswith(f".{cause})")) == ("RESOURCE_EXHAUSTED", True), message
    response = server.ask("ModelInfer", **infer_request("m", integers(13 << 18)))
    assert response.raw_output_contents[0] == bytes(13 << 20)


def test_outputs_that_the_protocol_cannot_carry_are_left_out(models):
    scores = onnx.TypeProto()
    scores.map_type.key_type = onnx.TensorProto.INT64
    scores.map_type.value_type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    maps = helper.make_value_info("scores", helper.make_sequence_type_proto(scores))
    zip_map = node("ZipMap", "x", "scores", domain="ai.onnx.ml", classlabels_int64s=[0, 1])
    inputs, label = [value("x", "FP32", ["n", 2])], value("y", "INT64", ["n"])
    nodes = [zip_map, node("ArgMax", "x", "y", axis=1, keepdims=0)]
    server = models({"m.onnx": model(nodes, inputs, [maps, label]),
                     "maps.onnx": model([zip_map], inputs, [maps])})
    assert server.infer("m", floats([1, 5], [5, 1])) == [1, 0]
    assert [one.name for one in server.ask("ModelMetadata", name="m").outputs] == ["y"]
    assert "none of its outputs is a tensor" in refusal(server.infer, "maps", floats([1, 5]))[1]


def test_a_cancel_or_a_deadline_stops_a_long_run(models):
    server = models({"m.onnx": counter()}, ONE_SLOT)
    assert server.infer("m", integers(3)) == [3]
    endless = server.begin("m", integers(FOREVER))
    server.await_load(1, 0)
    assert server.objects()["model:m/1"].pins == 1
    endless.cancel()
    assert server.infer("m", integers(4)) == [4]
    assert refusal(server.infer, "m", integers(FOREVER), timeout=0.2)[0] == "DEADLINE_EXCEEDED"
    assert server.infer("m", integers(5)) == [5]
    stats = server.statistics("m").inference_stats
    assert (stats.success.count, stats.fail.count) == (3, 2)


def test_a_routes_priority_orders_the_queue(models):
    server = models({"m.onnx": counter()}, f"""{ONE_SLOT}
routes:
  - {{match: /, upstream: local}}
  - {{match: /inference.GRPCInferenceService/ModelStreamInfer, upstream: local, priority: high}}""")
    server.infer("m", integers(1))
    holder, endless = server.occupy(), server.begin("m", integers(FOREVER))
    server.await_load(1, 1)
    requests, replies = server.stream()
    requests.put(infer_request("m", integers(2)))
    server.await_load(1, 2)
    holder.cancel()
    assert outputs_of(next(replies).infer_response)["y"].tolist() == [2]
    assert not endless.done()
    endless.cancel()
    requests.put(None)


def test_the_runtime_starts_no_thread(models):
    server = models({f"m{i}.onnx": adder(i) for i in range(4)})

    def threads():
        return len(os.listdir(f"/proc/{server.gateway.process.pid}/task"))

    server.run("add", [1], [2])
    before = threads()
    assert [server.infer(f"m{i}", floats([0, 0]))[0][0] for i in range(4)] == [0, 1, 2, 3]
    assert threads() == before


def test_a_stream_answers_in_order_and_outlives_a_bad_request(models):
    server = models({"m.onnx": lookup(floats(5, 6))})
    requests, replies = server.stream()
    for name, index in ("m", 1), ("m", 9), ("other", 0), ("m", 0):
        requests.put(infer_request(name, integers(index), id=f"{name}{index}"))
    requests.put(None)
    first, bad, unknown, last = answers = list(replies)
    assert [one.infer_response.id for one in answers] == ["m1", "m9", "other0", "m0"]
    assert [outputs_of(one.infer_response)["y"].item() for one in (first, last)] == [6, 5]
    assert "out of data bounds" in bad.error_message and not first.error_message
    assert unknown.error_message == 'there is no model "other"'


def test_large_tensors_go_through_whole(models):
    server = models({"m.onnx": identity("INT32")})
    array = numpy.arange(3 << 20, dtype="i4")
    response = server.ask("ModelInfer", **infer_request("m", array))
    assert numpy.array_equal(outputs_of(response)["y"], array)
    eventually(lambda: server.devices()["cpu:0"].pinned_bytes == 0)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two nodes need two CPUs")
def test_a_busy_model_spreads_to_a_second_numa_node(models):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    topology = f"numa:2 pu:1(indexes={cpus[0]},{cpus[-1]})"
    server = models({"m.onnx": counter()}, HWLOC_SYNTHETIC=topology)
    assert [server.infer("m", integers(i)) for i in range(3)] == [[0], [1], [2]]
    assert server.objects()["model:m/1"].devices == ["cpu:0"]
    endless = [server.begin("m", integers(FOREVER)) for _ in range(2)]
    server.await_load(1, 1)
    assert server.infer("m", integers(3)) == [3]
    assert server.objects()["model:m/1"].devices == ["cpu:0", "cpu:1"]
    for call in endless:
        call.cancel()
