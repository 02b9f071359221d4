"""Small ONNX models from text or from one node, run on the reference interpreter or on the simulated chip."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tilecast
from tilecast._frontends.onnx import import_onnx


def parse(text, opset=18, **initialisers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in initialisers.items())
    return model


def single_node(op, x, *constants, opset=18, outputs=1, **attributes):
    """A model with the run-time input x. Other operands are initialisers, or left out where they are None."""
    named = {f"c{at}": np.asarray(constant) for at, constant in enumerate(constants) if constant is not None}
    operands = ["x", *(f"c{at}" if f"c{at}" in named else "" for at in range(len(constants)))]
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, operands, results, **attributes)],
        op,
        [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in named.items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def interpret(model, *arrays, shapes=None):
    graph = import_onnx(model, shapes)
    graph.verify()
    return graph.interpret(arrays)


def run_on_chip(model, *arrays, shapes=None):
    executable = tilecast.compile(model, precision="f32", shapes=shapes)
    tilecast.verify(executable)
    return tilecast.Runtime(executable).run(*arrays)


with_each_engine = pytest.mark.parametrize("run", [interpret, run_on_chip])
