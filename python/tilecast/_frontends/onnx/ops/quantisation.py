"""Quantised models: conversions, and products of integers."""

import math

import numpy as np
from onnx import TensorProto

from tilecast._core import Value
from tilecast._frontends.onnx.narrow import NARROW_TYPES, Narrow, byte_type, is_integer
from tilecast._frontends.onnx.narrow_operands import numbers, type_of
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.onnx.ops.windows import sliding_of
from tilecast._frontends.onnx.tensors import any_dtype_of, dtype_of


def _spread(node: Node, parameter: Value, x: Value) -> Value:
    return parameter.spread_parameter(x, node.get("axis", 1), node.get("block_size", 0))


def _numbers(node: Node, index: int) -> Value:
    return numbers(node, index) or node.input(index)


@op("QuantizeLinear")
def quantize_linear(node: Node) -> Value | Narrow:
    x, scale, zero_point = node.input(0), _numbers(node, 1), numbers(node, 2)
    element_type, precision, saturate = node.get("output_dtype"), node.get("precision"), bool(node.get("saturate", 1))
    dtype = type_of(node, 2) if zero_point else any_dtype_of(element_type or TensorProto.UINT8, "the result")
    scale = _spread(node, scale.convert(dtype_of(precision, "precision")) if precision else scale, x)
    if dtype not in NARROW_TYPES.values():
        return x.quantise(scale, _spread(node, zero_point or x.scalar(0).convert(dtype), x))
    if is_integer(dtype):
        zero_point = zero_point or x.scalar(0).convert(byte_type(dtype))
        return Narrow.clipped(x.quantise(scale, _spread(node, zero_point, x)), dtype)
    steps = (x.convert(scale.dtype) / scale).convert(np.float32)
    if zero_point:
        steps += _spread(node, zero_point, x).convert(np.float32)
    return Narrow.cast(steps, dtype, saturate=saturate)


@op("DequantizeLinear")
def dequantize_linear(node: Node) -> Value:
    x, scale, element_type = _numbers(node, 0), _numbers(node, 1), node.get("output_dtype")
    zero_point = numbers(node, 2) or x.scalar(0)
    if element_type:
        scale = scale.convert(dtype_of(element_type, "the result"))
    return x.dequantise(_spread(node, scale, x), _spread(node, zero_point, x))


def _per_row(parameter: Value) -> Value:
    if math.prod(parameter.shape) == 1:
        return parameter.reshape([])
    return parameter.unsqueeze(1) if parameter.rank == 1 else parameter


def _integer_matmul(left: Value, left_zero: Value | None, right: Value, right_zero: Value | None) -> Value:
    return left.integer_matmul(_per_row(left_zero or left.scalar(0)), right, right_zero or right.scalar(0))


@op("MatMulInteger")
def matmul_integer(node: Node) -> Value:
    return _integer_matmul(node.input(0), node.optional(2), node.input(1), node.optional(3))


@op("QLinearMatMul")
def qlinear_matmul(node: Node) -> Value:
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = node.inputs()
    product = _integer_matmul(left, left_zero, right, right_zero)
    product_scale = _per_row(left_scale).convert(np.float32) * right_scale.convert(np.float32)
    return product.dequantise(product_scale, product.scalar(0)).quantise(
        _per_row(scale).convert(np.float32), _per_row(zero)
    )


def _integer_conv(node: Node, weights: Value, zero_points: tuple[int, int], bias: Value | None) -> Value:
    """`zero_points` says which inputs are those of the image and of the weights."""
    image_zero, weights_zero = (
        (node.optional(index) or x.scalar(0)).spread_parameter(x, axis, 0)
        for x, index, axis in zip([node.input(), weights], zero_points, [1, 0], strict=True)
    )
    sliding = sliding_of(node, weights.shape[2:])
    sums = node.input().integer_conv(image_zero, weights, weights_zero, sliding, node.get("group"))
    return sums + bias.spread_parameter(sums, 1, 0) if bias else sums


@op("ConvInteger")
def conv_integer(node: Node) -> Value:
    return _integer_conv(node, node.input(1), (2, 3), None)


@op("QLinearConv")
def qlinear_conv(node: Node) -> Value:
    product = _integer_conv(node, node.input(3), (2, 5), node.optional(8))
    product_scale = node.input(1).reshape([]) * node.input(4).spread_parameter(product, 1, 0)
    return product.dequantise(product_scale, product.scalar(0)).quantise(node.input(6), node.input(7))
