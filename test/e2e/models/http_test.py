"""The protocol's HTTP form, under /v2."""

import gzip
import json
import zlib
from contextlib import closing

import numpy
import pytest

from http1_client import Http1Client
from http2_peer import dial
from models_support import (
    DATATYPES, ONE_SLOT, adder, counter, described, extremes, floats, identity, integers, model,
    needs_runtime, node, raw, value)
from proxy_support import curl

pytest_plugins = ["models_support"]
pytestmark = needs_runtime

X = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
TOKEN = "9f2c41d7e0b35a86c1f4d2097be3a5c8"


def send(server, line, body=b"", *fields):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    with closing(Http1Client(dial(server.address))) as client:
        return client.request(line, *fields, body=body).reply()


def ask(*arguments):
    reply = send(*arguments)
    assert reply.headers["content-type"] == "application/json"
    return reply.status, json.loads(reply.body, parse_constant=pytest.fail)


def echo(server, datatype, data, shape=None):
    tensor = {"data": data, "shape": shape or [len(data)], "datatype": datatype, "name": "x"}
    status, reply = ask(server, f"POST /v2/models/{datatype}/infer", {"inputs": [tensor]})
    return reply["outputs"][0]["data"] if status == 200 else reply["error"]


@pytest.mark.parametrize("version", ["--http1.1", "--http2-prior-knowledge"])
def test_curl_calls_a_model(models, version):
    server = models({"é m/3/model.onnx": adder(0.5)})
    url = f"http://{server.address}/v2/models/%C3%A9%20m/versions/3/infer"
    reply = curl(version, url, "-d", json.dumps({"id": "a\"", "inputs": [X]}), text=True)
    assert json.loads(reply) == {
        "model_name": "é m", "model_version": "3", "id": "a\"",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [1, 2], "data": [1.5, 2.5]}]}


def test_the_other_paths_answer_in_the_protocols_json(models):
    server = models({"m.onnx": adder(1), "bad/config.pbtxt": "?"}, batch={"m": 4})
    assert ask(server, "GET /v2/health/live") == (200, {"live": True})
    assert ask(server, "GET /v2/health/ready") == (200, {"ready": True})
    assert ask(server, "GET /v2")[1]["name"] == ask(server, "GET /v2/")[1]["name"] == "fangate"
    assert [ask(server, f"GET /v2/models/{name}/ready") for name in ("m", "bad", "no")] == [
        (200, {"ready": True}), (400, {"ready": False}), (400, {"ready": False})]
    x, y = ({"name": name, "datatype": "FP32", "shape": [-1, 2]} for name in "xy")
    assert ask(server, "GET /v2/models/m/versions/1")[1] == {
        "name": "m", "versions": ["1"], "platform": "onnxruntime_onnx", "inputs": [x],
        "outputs": [y]}
    config = ask(server, "GET /v2/models/m/config")[1]
    assert config["max_batch_size"] == 4
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [2]}]
    ask(server, "POST /v2/models/m/infer", {"inputs": [X]})
    (stats,) = ask(server, "GET /v2/models/m/stats")[1]["model_stats"]
    assert stats["inference_count"] == 1 and stats["inference_stats"]["fail"]["count"] == 0
    assert len(ask(server, "GET /v2/models/stats")[1]["model_stats"]) == 2
    assert ask(server, "POST /v2/repository/index", {"ready": True})[1] == [
        {"name": "m", "version": "1", "state": "READY", "reason": ""}]
    assert ask(server, "POST /v2/repository/models/m/unload") == (200, {})
    assert ask(server, "POST /v2/repository/index", {"ready": True})[1] == []
    assert ask(server, "POST /v2/repository/models/m/load", {}) == (200, {})
    assert server.loaded() == {"m/1"}


def test_every_datatype_is_exact_in_json(models):
    server = models({f"{name}.onnx": identity(name) for name in [*DATATYPES, "BF16"]})
    for name in DATATYPES.keys() - {"BYTES"}:
        array = extremes(name)
        back = echo(server, name, array.tolist(), array.shape)
        assert numpy.array(back, array.dtype).tolist() == array.flatten().tolist()
    assert echo(server, "BYTES", ["", "é\0\"😀"]) == ["", "é\0\"😀"]
    assert echo(server, "FP32", [numpy.nan, -numpy.inf, "Infinity", 0.1]) == [
        "NaN", "-Infinity", "Infinity", 0.1]
    halves = numpy.arange(0x7c00, dtype="u2").view("f2").astype("f8")
    ties = -(halves[1:] + halves[:-1]) / 2
    for numbers in halves, ties, ties * 1.0001:
        assert numpy.array_equal(numpy.float16(echo(server, "FP16", numbers.tolist())),
                                 numbers.astype("f2"))
    assert echo(server, "BF16", [1.00390625, 1.01171875, -2.0**127]) == [1, 1.015625, -1.7014118e38]
    for name, number in [("FP16", 65520), ("FP32", 1e39), ("INT8", 128), ("UINT8", -1),
                         ("INT64", 1 << 63), ("UINT64", 1 << 64), ("INT32", 1.5)]:
        assert echo(server, name, [number]).endswith(f"does not fit in {name}")


def test_inputs_and_outputs_may_each_be_json_or_bytes(models):
    nodes = [node("Identity", one, one.upper()) for one in "abc"]
    kinds = {"a": "BYTES", "b": "INT64", "c": "FP32"}
    ends = [[value(case(name), kind, ["n" + name]) for name, kind in kinds.items()]
            for case in (str.lower, str.upper)]
    server = models({"m.onnx": model(nodes, *ends)})
    a, c = raw(numpy.array([b" \xff"], object)), raw(floats(1, 2))
    inputs = [
        {"name": "a", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": 6}},
        {**described("b", integers(7)), "data": [7]},
        {**described("c", floats(1, 2)), "parameters": {"binary_data_size": 8}}]

    def infer(encode=lambda body: body, *fields, **members):
        head = json.dumps({"inputs": inputs, **members}).encode()
        reply = send(server, "POST /v2/models/m/infer", encode(head + a + c),
                     f"Inference-Header-Content-Length: {len(head)}", *fields)
        end = int(reply.headers.get("inference-header-content-length", len(reply.body)))
        return json.loads(reply.body[:end]), reply.body[end:]

    def chosen(name, is_binary):
        return {"name": name, "parameters": {"binary_data": is_binary}}

    everything = {"binary_data_output": True}
    assert infer(parameters=everything)[1] == a + raw(integers(7)) + c
    head, rest = infer(outputs=[{"name": "C"}, chosen("B", False), {"name": "A"}],
                       parameters=everything)
    assert rest == c + a and head["outputs"][1]["data"] == [7]
    assert head["outputs"][0]["parameters"] == {"binary_data_size": 8}
    for name, encode in ("gzip", gzip.compress), ("deflate", zlib.compress):
        assert infer(encode, f"Content-Encoding: {name}", outputs=[chosen("C", True)])[1] == c
    assert "ask for it with the parameter binary_data" in infer()[0]["error"]


def test_a_bad_request_gets_an_error_that_names_the_cause(models):
    server = models({"m.onnx": adder(1)}, "limits: {message_size: 1MiB}")
    infer, good = "POST /v2/models/m/infer", json.dumps({"inputs": [X]}).encode()

    def with_x(**members):
        return infer, {"inputs": [{**X, **members}]}

    def length(text):
        return f"Inference-Header-Content-Length: {text}"

    cases = [
        (("POST /v2/models/no/infer", good), 404, 'there is no model "no"'),
        (("POST /v2/models/m/generate", good), 404, "is not a path that the gateway serves"),
        (("POST /v2/models/a%2Fm/infer", good), 400, "has an encoded slash"),
        (("GET /v2/models/m/infer",), 405, "takes POST"),
        (("POST /v2/models/m",), 405, "takes GET"),
        ((infer,), 400, "expected an object, got the end of the input"),
        ((infer, good[:-1]), 400, "expected a comma or }"),
        ((infer, good + good), 400, "expected the end of the JSON"),
        ((infer, good.decode().encode("utf-16")), 400, "the JSON is in UTF-16"),
        ((infer, {"input": []}), 400, "input: there is no such member; there are id, inputs"),
        ((infer, good[:-1] + b',"inputs":[]}'), 400, "inputs: it is given twice"),
        ((infer, b'{"parameters":{"a":' + b"[" * 999), 400, "nested more than"),
        (with_x(data=[1]), 400, "the shape [1, 2] takes 2 values, and got 1"),
        (with_x(data=[[1], [2]]), 400, "does not match the shape [1, 2]"),
        (with_x(data=[[[1, 2]]]), 400, "nested deeper than the shape"),
        (with_x(data=[1, "2"]), 400, "inputs[0].data: expected a number, got a string"),
        (with_x(data=None), 400, "either data or the parameter binary_data_size"),
        (with_x(shape=[-1, 2]), 400, "inputs[0].shape[0]: -1 is not a size"),
        (with_x(shape=None), 400, "it needs a datatype and a shape"),
        (with_x(datatype="INT8"), 400, "is FP32 [-1, 2], not INT8 [1, 2]"),
        (with_x(parameters={"shared_memory_region": "a"}), 501, "is not supported"),
        (with_x(data=None, parameters={"binary_data_size": 8}), 400, "but 0 bytes are left"),
        ((infer, good + b"x", length(len(good))), 400, "1 bytes after the JSON belong to no input"),
        ((infer, good, length(999)), 400, "is 999, but the body has"),
        ((infer, good, length(-1)), 400, "is not a number"),
        ((infer, good, "Content-Encoding: br"), 415, "gzip and deflate"),
        ((infer, good, "Content-Encoding: gzip"), 400, "is corrupt"),
        ((infer, gzip.compress(bytes(2 << 20)), "Content-Encoding: gzip"), 429, "message_size"),
        ((infer, good, "Origin: https://page.test"), 403, "rigin"),
        (("POST /v2/repository/models/m/load", {"parameters": {"config": "{}"}}), 400, "refused"),
    ]
    for request, status, cause in cases:
        answer = ask(server, *request)
        assert (answer[0], list(answer[1]), cause in answer[1]["error"]) == (
            status, ["error"], True), answer
    saved = b"\xef\xbb\xbf" + good.replace(b", ", b",\r\n")
    assert ask(server, infer, saved)[1]["outputs"][0]["data"] == [2, 3]
    assert server.statistics("m").execution_count == 1


def test_a_route_guards_and_limits_one_model(models, tmp_path):
    (tmp_path / "tokens").write_text(TOKEN)
    server = models({"secret.onnx": adder(1), "slow.onnx": counter()}, f"""{ONE_SLOT}
routes:
  - {{match: /v2/, upstream: local}}
  - {{match: /v2/models/secret/, upstream: local, auth: {{bearer_tokens_file: tokens}}}}
  - {{match: /v2/models/slow/infer, upstream: local, timeout: 200ms}}""")
    infer, body = "POST /v2/models/secret/infer", {"inputs": [X]}
    status, reply = ask(server, infer, body)
    assert (status, list(reply)) == (401, ["error"])
    assert ask(server, infer.replace("se", "%73e"), body)[0] == 400
    assert ask(server, infer, body, f"Authorization: Bearer {TOKEN}")[0] == 200
    endless = {"inputs": [{**described("x", integers(1)), "data": [1 << 62]}]}
    assert ask(server, "POST /v2/models/slow/infer", endless)[0] == 504
    assert ask(server, infer, body, f"Authorization: Bearer {TOKEN}")[0] == 200


def test_a_caller_that_hangs_up_stops_its_run(models):
    server = models({"m.onnx": counter()}, ONE_SLOT)
    server.infer("m", integers(1))
    body = json.dumps({"inputs": [{**described("x", integers(1)), "data": [1 << 62]}]}).encode()
    with closing(Http1Client(dial(server.address))) as client:
        client.request("POST /v2/models/m/infer", body=body)
        server.await_load(1, 0)
    assert server.infer("m", integers(2)) == [2]
