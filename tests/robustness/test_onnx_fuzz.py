"""ONNX's own node tests, changed at random, are refused or else imported."""

import copy
import functools

import numpy as np
import onnx
import pytest
from isolation import assert_survives
from mutations import decode_protobuf, encode_protobuf, mutate_protobuf, mutated_bytes

import compiler_ops as co
from compiler_ops.benchmarks.onnx_nodes import node_tests

NODES, INITIALIZERS, GRAPH = 1, 5, 7
TENSOR, VALUE = {13: {}}, {2: {1: {2: {1: {}}}}}
MODEL = {GRAPH: {NODES: {5: {5: TENSOR}}, INITIALIZERS: TENSOR, 11: VALUE, 12: VALUE}, 8: {}}


@functools.cache
def seeds():
    """One for each operator. Its small inputs become initializers, and the first of those external."""
    found = {}
    for case in node_tests():
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type not in found:
            model, data = copy.deepcopy(case.model), b""
            for x, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
                if isinstance(value, np.ndarray | np.generic) and value.size <= 64:
                    model.graph.initializer.append(onnx.numpy_helper.from_array(value, x.name))
            for tensor in model.graph.initializer[:1]:
                data = tensor.raw_data
                onnx.external_data_helper.set_external_data(tensor, "data", 0, len(data))
                tensor.ClearField("raw_data")
            found[model.graph.node[0].op_type] = model.SerializeToString(), data
    return list(found.values())


@pytest.mark.parametrize(
    "count",
    [pytest.param(600, marks=pytest.mark.wide), pytest.param(20_000, marks=pytest.mark.slow)],
)
def test_models(tmp_path, count):
    def trial(draw):
        (written, data), (other, _) = draw.choices(seeds(), k=2)
        model, donor = (decode_protobuf(each, MODEL) for each in (written, other))
        (graph,) = (value for number, _, value in model if number == GRAPH)
        parts = [value for number, _, value in graph if number in (NODES, INITIALIZERS)]
        for _ in range(draw.choice((1, 1, 2, 3))):
            mutate_protobuf(draw, draw.choice([model, *parts, *parts]), donor)
        written = encode_protobuf(model)
        for name, held in (("data", data), ("model.onnx", written)):
            (tmp_path / name).write_bytes(
                mutated_bytes(draw, held) if draw.random() < 0.15 else held
            )
        co.load_onnx_model(tmp_path / "model.onnx")
        return "used"

    seeds()
    assert_survives(trial, count)
