"""Ops on 8-bit codes. Products multiply the codes themselves, and the rest work on what the codes stand for."""

from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.ops.microsoft.schemas import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    REQUIRED,
    STRINGS,
    WINDOW,
    as_standard,
    declared,
    plus,
    with_channels_first,
)
from tilecast._frontends.onnx.ops.quantisation import dequantize_linear, quantize_linear
from tilecast._frontends.values import without_axes

declared("QuantizeLinear", "x y_scale y_zero_point?", axis=1)(quantize_linear)
declared("DequantizeLinear", "x x_scale x_zero_point?", axis=1)(dequantize_linear)

_X = "X X_scale X_zero_point?"
_Y = "Y_scale Y_zero_point?"


def _real(node: Node, index: int) -> Value:
    """Of the codes at this index, which their scale and zero point follow."""
    codes = node.input(index)
    return codes.dequantise(
        node.input(index + 1).reshape([]), (node.optional(index + 2) or codes.scalar(0)).reshape([])
    )


def _codes(node: Node, y: Value, index: int) -> Value:
    """By the scale at this index and the zero point after it, without which they are of the first input's type."""
    return y.quantise(node.input(index).reshape([]), (node.optional(index + 1) or node.input().scalar(0)).reshape([]))


@declared("QLinearAdd", f"A A_scale A_zero_point? B B_scale B_zero_point? {_Y}")
def qlinear_add(node: Node) -> Value:
    return _codes(node, _real(node, 0) + _real(node, 3), 6)


@declared("QLinearMul", f"A A_scale A_zero_point? B B_scale B_zero_point? {_Y}")
def qlinear_mul(node: Node) -> Value:
    return _codes(node, _real(node, 0) * _real(node, 3), 6)


@declared("QLinearSigmoid", f"{_X} {_Y}")
def qlinear_sigmoid(node: Node) -> Value:
    return _codes(node, _real(node, 0).apply(Arithmetic.SIGMOID), 3)


@declared("QLinearLeakyRelu", f"{_X} {_Y}", alpha=0.01)
def qlinear_leaky_relu(node: Node) -> Value:
    return _codes(node, as_standard(node, "LeakyRelu", _real(node, 0)), 3)


@declared("QLinearSoftmax", f"{_X} {_Y}", axis=-1, opset=REQUIRED)
def qlinear_softmax(node: Node) -> Value:
    x = _real(node, 0)
    axis = x.axis(node.get("axis"))
    return _codes(node, x.softmax([axis] if node.get("opset") >= 13 else range(axis, x.rank)), 3)


@declared("QLinearConcat", f"{_Y} inputs*", axis=REQUIRED)
def qlinear_concat(node: Node) -> Value:
    parts = [_codes(node, _real(node, index), 0) for index in range(2, len(node.operands), 3)]
    return _core.concat(parts, node.get("axis"))


@declared("QLinearWhere", "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point")
def qlinear_where(node: Node) -> Value:
    return _codes(node, node.input(0).select(_real(node, 1), _real(node, 4)), 7)


@declared("QLinearAveragePool", f"{_X} {_Y}", **WINDOW, ceil_mode=0, count_include_pad=0, channels_last=0)
@declared("QLinearGlobalAveragePool", f"{_X} {_Y}", channels_last=0)
def qlinear_pool(node: Node) -> Value:
    name, is_last = node.schema.name.removeprefix("QLinear"), node.get("channels_last")
    return _codes(node, with_channels_first(_real(node, 0), is_last, lambda x: as_standard(node, name, x)), 3)


@declared("QLinearReduceMean", f"{_X} {_Y}", axes=INTS, keepdims=REQUIRED)
def qlinear_reduce_mean(node: Node) -> Value:
    x = _real(node, 0)
    axes = node.get("axes", list(range(x.rank)))
    return _codes(node, x.mean(axes) if node.get("keepdims") else without_axes(x.mean(axes), axes), 3)


@declared("QLinearConv", f"{_X} w w_scale w_zero_point {_Y} B?", **WINDOW, group=1, channels_last=0)
def qlinear_conv(node: Node) -> Value:
    others = [node.optional(index) for index in range(1, len(node.operands))]
    is_last = node.get("channels_last")
    return with_channels_first(node.input(), is_last, lambda x: as_standard(node, "QLinearConv", x, *others))


def integer_product(left: Value, left_zero: Value | None, right: Value, right_zero: Value | None) -> Value:
    return left.integer_matmul(left_zero or left.scalar(0), right, right_zero or right.scalar(0))


def scaled(sums: Value, left_scale: Value, right_scale: Value) -> Value:
    scale = left_scale.convert(np.float32) * right_scale.convert(np.float32)
    return sums.dequantise(scale, sums.scalar(0)).convert(left_scale.dtype)


@declared(
    "QGemm", "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?", alpha=1.0, transA=0, transB=0
)
def quantised_gemm(node: Node) -> Value:
    left = node.input(0).move_axis(-1, -2) if node.get("transA") else node.input(0)
    right = node.input(3).move_axis(-1, -2) if node.get("transB") else node.input(3)
    sums = plus(integer_product(left, node.input(2), right, node.input(5)), node.optional(6))
    y = scaled(sums, node.input(1) * float(node.get("alpha")), node.input(4))
    return _codes(node, y, 7) if node.optional(7) else y


@declared("MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?")
def matmul_integer_to_float(node: Node) -> Value:
    sums = integer_product(node.input(0), node.optional(4), node.input(1), node.optional(5))
    return plus(scaled(sums, node.input(2), node.input(3)), node.optional(6))


@declared("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?")
def dynamic_quantize_matmul(node: Node) -> Value:
    x = node.input()
    least, most = (
        x.reduce(step, range(x.rank)).reshape([]).apply(step, 0) for step in (Arithmetic.MIN, Arithmetic.MAX)
    )
    scale = most.apply(Arithmetic.EQUAL, least).select(x.scalar(1), (most - least) / 255)
    zero_point = least.negate().quantise(scale, x.scalar(0).convert(np.uint8))
    sums = integer_product(x.quantise(scale, zero_point), zero_point, node.input(1), node.optional(3))
    return plus(scaled(sums, scale, node.input(2)), node.optional(4))


@declared(
    "DynamicQuantizeLSTM",
    "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point",
    activation_alpha=FLOATS,
    activation_beta=FLOATS,
    activations=STRINGS,
    clip=FLOAT,
    direction="forward",
    hidden_size=INT,
    input_forget=0,
)
def dynamic_quantize_lstm(node: Node) -> Sequence[Value]:
    """The activations are not rounded to 8 bits at each step, as ONNX Runtime's are."""

    def weights(index: int, scale_index: int) -> Value:
        scale, zero_point = (
            each.reshape([each.extent(0), 1, each.extent(1) if each.rank > 1 else 1])
            for each in (node.input(scale_index), node.input(scale_index + 1))
        )
        return node.input(index).dequantise(scale, zero_point).move_axis(1, 2)

    others = [node.optional(index) for index in range(3, 8)]
    results: Sequence[Value] = as_standard(node, "LSTM", node.input(), weights(1, 8), weights(2, 10), *others)
    return results
