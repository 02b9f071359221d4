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
from tilecast._llm.weights import Weights

Shapes = Sequence[tuple[int, ...]]

# Each works along the rows of a matrix: its ONNX op, and how many vectors of weights it takes.
ROW_OPS = {"rmsnorm": ("RMSNormalization", 1), "layernorm": ("LayerNormalization", 2), "softmax": ("Softmax", 0)}
KERNELS = ("add", "matmul", "chain", *ROW_OPS)


def kernel_graph(fields: Mapping[str, Any]) -> _core.Graph:
    """Its tensors are bf16, unless the precision is f32."""
    workload, is_wide = fields["workload"], fields.get("precision") == "f32"
    if workload == "add":
        return _one_op("Add", ((1, fields["elements"]),), ((),), is_wide=is_wide)
    if workload == "chain":
        return _products(fields["rows"], fields["width"], [fields["width"]] * fields["layers"], is_wide=is_wide)
    if workload == "matmul" and fields.get("constant", True):
        return _products(fields["rows"], fields["depth"], [fields["columns"]], is_wide=is_wide)
    if workload == "matmul":
        operands = ((fields["rows"], fields["depth"]), (fields["depth"], fields["columns"]))
        return _one_op("MatMul", operands, (), is_wide=is_wide)
    op, vectors = ROW_OPS[workload]
    return _one_op(op, ((fields["rows"], fields["columns"]),), ((fields["columns"],),) * vectors, is_wide=is_wide)


def _products(rows: int, depth: int, widths: Sequence[int], *, is_wide: bool) -> _core.Graph:
    """The weights have shapes but no data, which would take gigabytes."""
    builder, weights, dtype = _core.GraphBuilder(), Weights(None), np.float32 if is_wide else ml_dtypes.bfloat16
    x = builder.input("x", dtype, [rows, depth])
    for layer, width in enumerate(widths):
        builder.set_layer(f"product.{layer}")
        x = x.matmul(builder.literal(weights.stored(f"weight.{layer}", [x.extent(1), width]), dtype))
    builder.output("y", x)
    return builder.finish()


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
