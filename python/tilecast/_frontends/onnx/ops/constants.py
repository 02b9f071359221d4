"""Constants, and ops that read only their operands' shapes or sizes."""

import math

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, Operand, op
from tilecast._frontends.onnx.tensors import StoredTensor, dtype_of

_LISTED = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


@op("Constant")
def constant(node: Node) -> Operand:
    if "value" in node.attributes:
        return StoredTensor(node.get("value"), node.file)
    for name, dtype in _LISTED.items():
        if name in node.attributes:
            return node.builder.constant(np.array(node.get(name), dtype))
    raise UnsupportedError(f"only dense numbers are supported, but its attributes are {list(node.attributes)}")


@op("ConstantOfShape")
def constant_of_shape(node: Node) -> Value:
    given = node.get("value")
    fill = (
        StoredTensor(given, node.file).value(node.builder) if given else node.builder.constant(np.zeros(1, np.float32))
    )
    return bounded.spread(node.builder, fill.reshape([]), node.sizes("input"))


@op("Shape")
def shape(node: Node) -> Value:
    axes = range(node.input().rank)[node.get("start") : node.get("end")]
    return node.input().shape_of(axes.start, axes.stop)


@op("Size")
def size(node: Node) -> Value:
    return bounded.element_count(node.input())


@op("Range")
def range_(node: Node) -> Value:
    node.accept("stash_type")  # each element is worked out on its own, in fp32 at least
    (start,), (limit,), (delta,) = node.sizes("start"), node.sizes("limit"), node.static("delta")
    first = node.input(0).reshape([])
    if isinstance(start, Value) or isinstance(limit, Value):
        return bounded.count_between(first, node.input(1).reshape([]), delta)
    count = math.ceil((limit - start) / delta) if first.is_float else -((start - limit) // delta)
    wide = np.float64 if first.is_float else np.int64
    steps = _core.iota(node.builder, max(count, 0)).convert(wide) * node.input(2).reshape([]).convert(wide)
    return (first.convert(wide) + steps).convert(first.dtype)


@op("EyeLike")
def eye_like(node: Node) -> Value:
    x, element_type = node.input(), node.get("dtype")
    if x.bounded_axis is not None:
        raise UnsupportedError("the size of its input depends on data")
    diagonal = (x.positions_along(1) - x.positions_along(0)).apply(Arithmetic.EQUAL, node.get("k"))
    return diagonal.convert(x.dtype if element_type is None else dtype_of(element_type, "the result")).reshape(x.shape)
