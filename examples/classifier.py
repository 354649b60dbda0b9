#!/usr/bin/python3
"""Writes models/classifier.onnx, which tells whether a point is above or below the diagonal."""
from pathlib import Path

import onnx
from onnx import TensorProto, helper


def classifier() -> onnx.ModelProto:
    weights = helper.make_tensor("weights", TensorProto.FLOAT, [2, 2], [1, -1, -1, 1])
    nodes = [
        helper.make_node("MatMul", ["points", "weights"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["above"], axis=1, keepdims=0),
    ]
    points = helper.make_tensor_value_info("points", TensorProto.FLOAT, ["rows", 2])
    above = helper.make_tensor_value_info("above", TensorProto.INT64, ["rows"])
    graph = helper.make_graph(nodes, "classifier", [points], [above], [weights])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 16)])


if __name__ == "__main__":
    onnx.save(classifier(), str(Path(__file__).parent / "models/classifier.onnx"))
