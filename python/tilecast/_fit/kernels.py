"""The single ops that kernel benchmarks time, as graphs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from tilecast import _core
from tilecast._frontends import import_model

Shapes = Sequence[tuple[int, ...]]

# Each works along the rows of a matrix: its ONNX op, and how many vectors of weights it takes.
ROW_OPS = {"rmsnorm": ("RMSNormalization", 1), "layernorm": ("LayerNormalization", 2), "softmax": ("Softmax", 0)}
KERNELS = ("add", "matmul", *ROW_OPS)


def kernel_graph(fields: Mapping[str, Any]) -> _core.Graph:
    """Its tensors are bf16, unless the precision is f32."""
    workload, is_wide = fields["workload"], fields.get("precision") == "f32"
    if workload == "add":
        return _one_op("Add", ((1, fields["elements"]),), ((),), is_wide=is_wide)
    if workload == "matmul":
        operands = ((fields["rows"], fields["depth"]), (fields["depth"], fields["columns"]))
        inputs = 1 if fields.get("constant", True) else 2
        return _one_op("MatMul", operands[:inputs], operands[inputs:], is_wide=is_wide)
    op, vectors = ROW_OPS[workload]
    return _one_op(op, ((fields["rows"], fields["columns"]),), ((fields["columns"],),) * vectors, is_wide=is_wide)


@cache
def _one_op(op: str, input_shapes: Shapes, constant_shapes: Shapes, *, is_wide: bool) -> _core.Graph:
    dtype = np.dtype(np.float32 if is_wide else ml_dtypes.bfloat16)
    element = helper.np_dtype_to_tensor_dtype(dtype)
    inputs = [helper.make_tensor_value_info(f"x{at}", element, shape) for at, shape in enumerate(input_shapes)]
    constants = [numpy_helper.from_array(_weights(shape, dtype), f"w{at}") for at, shape in enumerate(constant_shapes)]
    node = helper.make_node(op, [each.name for each in inputs] + [each.name for each in constants], ["y"])
    graph = helper.make_graph([node], op, inputs, [onnx.ValueInfoProto(name="y")], constants)
    return import_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)]), None, None)


def _weights(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """A vector of ones would be optimised away."""
    return np.linspace(1, 2, shape[0]).astype(dtype) if len(shape) == 1 else np.ones(shape, dtype)
