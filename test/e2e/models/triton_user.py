"""What real_clients_test.py does with tritonclient and onnxruntime. It prints a JSON result."""

import collections
import importlib.util
import json
import pickle
import queue
import shutil
import sys
from pathlib import Path

import numpy
import onnx
import onnxruntime
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

CASES = Path("/usr/share/libonnx-testdata/data")
onnxruntime.set_default_logger_severity(4)


def inputs_of(triton, arrays, **options):
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, **options)
    return inputs


def failure_of(function, *arguments):
    try:
        function(*arguments)
    except InferenceServerException as error:
        return error.message()


def tour(address, protocol):
    triton = getattr(tritonclient, protocol)
    client = triton.InferenceServerClient(address)
    as_json = {"as_json": True} if protocol == "grpc" else {}
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready("add", "1")
    assert not client.is_model_ready("other")
    assert "statistics" in client.get_server_metadata(**as_json)["extensions"]
    assert client.get_model_metadata("add", **as_json)["versions"] == ["1", "2"]
    config = client.get_model_config("add", **as_json)
    assert config.get("config", config)["max_batch_size"] == 8

    x = inputs_of(triton, {"x": numpy.float32([[1, 2]])})
    assert client.infer("add", x).as_numpy("y").tolist() == [[3, 4]]
    result = client.infer("add", x, "1", [triton.InferRequestedOutput("y")], request_id="7",
                          priority=1, timeout=10**7)
    assert result.as_numpy("y").tolist() == [[2, 3]] and result.get_response(**as_json)["id"] == "7"
    text = numpy.array([b"", b"\xff\0"], object)
    assert client.infer("text", inputs_of(triton, {"x": text})).as_numpy("y").tolist() == list(text)
    assert "is BYTES, not FP32" in failure_of(client.infer, "text", x)
    assert 'no model "other"' in failure_of(client.infer, "other", x)
    if protocol == "http":
        plain = inputs_of(triton, {"x": numpy.float32([[5, 6]])}, binary_data=False)
        outputs = [triton.InferRequestedOutput("y", binary_data=False)]
        results = [client.async_infer("add", plain, outputs=outputs).get_result(),
                   client.infer("add", plain, request_compression_algorithm="gzip",
                                response_compression_algorithm="gzip")]
    else:
        plain, replies = inputs_of(triton, {"x": numpy.float32([[5, 6]])}), queue.Queue()
        client.start_stream(lambda result, error: replies.put(result or error))
        for name in "other", "add":
            client.async_stream_infer(name, plain)
        client.stop_stream()
        assert 'no model "other"' in replies.get().message()
        results = [replies.get(), client.infer("add", plain, compression_algorithm="gzip")]
    assert [result.as_numpy("y").tolist() for result in results] == [[[7, 8]]] * 2

    (stats,) = client.get_inference_statistics("add", "2", **as_json)["model_stats"]
    assert int(stats["inference_stats"]["success"]["count"]) == 3
    index = client.get_model_repository_index(**as_json)
    assert len(index["models"] if as_json else index) == 3
    client.unload_model("add")
    assert not client.is_model_ready("add")
    client.load_model("add")
    assert client.is_model_ready("add")
    return "done"


# Each saved model has a hidden file beside it, with inputs and the runtime's outputs for them.


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run(session, inputs):
    return dict(zip([one.name for one in session.get_outputs()], session.run(None, inputs)))


def save_expected(folder, name, inputs, outputs):
    tensors = {key: one for key, one in outputs.items() if isinstance(one, numpy.ndarray)}
    (Path(folder) / f".{name}").write_bytes(pickle.dumps((inputs, tensors)))


def save_trained(folder):
    """Magika tells files' types. A scikit-learn classifier also has an output that is no tensor."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_digits
    from sklearn.ensemble import RandomForestClassifier

    package = Path(importlib.util.find_spec("magika").origin).parent
    shutil.copy(next(package.glob("models/*/model.onnx")), f"{folder}/magika.onnx")
    files = [list(Path(path).read_bytes()[:2048]) for path in (__file__, sys.executable)]
    images, digits = load_digits(return_X_y=True)
    forest = RandomForestClassifier(20, random_state=0).fit(images, digits)
    onnx.save(to_onnx(forest, numpy.float32(images[:1])), f"{folder}/forest.onnx")
    arrays = {"forest": numpy.float32(images[:100]), "magika": numpy.int32(files)}
    for name, array in arrays.items():
        session = open_session(f"{folder}/{name}.onnx")
        inputs = {session.get_inputs()[0].name: array}
        save_expected(folder, name, inputs, run(session, inputs))
    return list(arrays)


def is_carried(one):
    kind = one.type.removeprefix("optional(")
    return kind.startswith("tensor(") and "complex" not in kind


def read_tensors(case, kind):
    paths = sorted(case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda p: (len(p.name), p.name))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def are_close(actual, expected):
    if actual.dtype == object or actual.shape != expected.shape:
        return numpy.array_equal(actual, expected)
    return numpy.allclose(actual, expected, rtol=1e-3, atol=1e-6, equal_nan=True)


def save_case(folder, case):
    """Returns what became of the case."""
    try:
        session = open_session(case / "model.onnx")
        if not all(map(is_carried, [*session.get_inputs(), *session.get_outputs()])):
            return "not carried by the protocol"
        inputs = dict(zip([one.name for one in session.get_inputs()], read_tensors(case, "input")))
        outputs = run(session, inputs)
        assert all(map(are_close, outputs.values(), read_tensors(case, "output")))
    except Exception:
        return "failed in the runtime's own process"
    name = f"{case.parent.name}.{case.name}"
    (Path(folder) / f"{name}.onnx").symlink_to(case / "model.onnx")
    save_expected(folder, name, inputs, outputs)
    return "served"


def save_cases(folder, stride):
    cases = sorted(path.parent for path in CASES.glob("*/*/model.onnx"))
    return collections.Counter(save_case(folder, case) for case in cases[::int(stride)])


def are_same(actual, expected):
    if expected.dtype == object:
        expected = numpy.array([text.encode() for text in expected.flat], object).reshape(
            expected.shape)
        return numpy.array_equal(actual, expected)
    return (actual.shape, actual.tobytes()) == (expected.shape, expected.tobytes())


def compare(address, folder):
    """Both protocols must give the very bytes that the runtime gave."""
    clients = {triton: triton.InferenceServerClient(address)
               for triton in (tritonclient.grpc, tritonclient.http)}
    paths, different = sorted(Path(folder).glob(".*")), set()
    for path in paths:
        inputs, outputs = pickle.loads(path.read_bytes())
        for triton, client in clients.items():
            try:
                result = client.infer(path.name[1:], inputs_of(triton, inputs))
                assert all(are_same(result.as_numpy(key), one) for key, one in outputs.items())
            except (InferenceServerException, AssertionError) as error:
                different.add(f"{path.name[1:]}: {error}")
    return {"same": len(paths) - len(different), "different": sorted(different)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
