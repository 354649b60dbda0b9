"""Makes the models of models.py, and runs them with ONNX Runtime's own Python module."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
import numpy
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from tritonclient.grpc import service_pb2

# Each model's input, and the weights of its layers: a convolution's if they have four dimensions.
MODELS: dict[str, tuple[list[int], list[list[int]]]] = {
    "small": ([1, 16], [[16, 64], [64, 64], [64, 4]]),
    "wide": ([1, 256], [[256, 1024], [1024, 1024], [1024, 16]]),
    "images": ([1, 3, 64, 64], [[64, 3, 3, 3], [64, 64, 3, 3], [64, 64, 3, 3], [1, 64, 3, 3]]),
}
RANDOM = numpy.random.default_rng(0)


def random(shape: list[int]) -> Any:
    return RANDOM.standard_normal(shape, numpy.float32) / 8


def save() -> None:
    """Also writes a request for each model, without the model's name."""
    Path("models").mkdir()
    for name, (shape, layers) in MODELS.items():
        nodes, weights = [], []
        for i, layer in enumerate(layers):
            weights.append(numpy_helper.from_array(random(layer), f"w{i}"))
            op = "Conv" if len(layer) == 4 else "MatMul"
            nodes.append(helper.make_node(op, [f"x{i}", f"w{i}"], [f"sum{i}"]))
            nodes.append(helper.make_node("Relu", [f"sum{i}"], [f"x{i + 1}"]))
        x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["n", *shape[1:]])
        y = helper.make_tensor_value_info(f"x{len(layers)}", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(nodes, name, [x], [y], weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 16)])
        onnx.save(model, f"models/{name}.onnx")
        request = service_pb2.ModelInferRequest(
            inputs=[{"name": "x0", "datatype": "FP32", "shape": shape}],
            raw_input_contents=[random(shape).tobytes()])
        Path(f"{name}.request").write_bytes(request.SerializeToString())


def session_of(name: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(f"models/{name}.onnx", options)


def repeat(name: str) -> None:
    """Reads a count, runs the model so many times, and writes the count back."""
    session, inputs = session_of(name), {"x0": random(MODELS[name][0])}
    for line in sys.stdin:
        for _ in range(int(line)):
            session.run(None, inputs)
        print(int(line), flush=True)


def serve(name: str, port: str) -> None:
    session = session_of(name)

    def infer(request: Any, context: Any) -> Any:
        x = request.inputs[0]
        values = numpy.frombuffer(request.raw_input_contents[0], numpy.float32).reshape(x.shape)
        (y,) = session.run(None, {x.name: values})
        return service_pb2.ModelInferResponse(
            model_name=name, outputs=[{"name": "y", "datatype": "FP32", "shape": y.shape}],
            raw_output_contents=[y.tobytes()])

    handler = grpc.unary_unary_rpc_method_handler(
        infer, service_pb2.ModelInferRequest.FromString,
        service_pb2.ModelInferResponse.SerializeToString)
    service = grpc.method_handlers_generic_handler(
        "inference.GRPCInferenceService", {"ModelInfer": handler})
    server = grpc.server(ThreadPoolExecutor(1), [service])  # More threads are slower on one core.
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
