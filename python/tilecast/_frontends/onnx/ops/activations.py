"""Activation functions."""

import math
from collections.abc import Sequence

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, op


@op("Relu")
def relu(node: Node) -> Value:
    return node.input().relu()


@op("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return node.input().leaky_relu(node.input().scalar(node.get("alpha")))


@op("PRelu")
def prelu(node: Node) -> Value:
    x, slope = bounded.matched(node.inputs())
    return x.leaky_relu(slope.broadcast(x.shape))


def _truncated_sum(x: Value, addend: float) -> Value:
    """Of integers and a float, without the rounding that converting them would bring."""
    low = x + math.floor(addend)
    return low if addend == math.floor(addend) else low.apply(Arithmetic.LESS, 0).select(low + 1, low)


@op("Shrink")
def shrink(node: Node) -> Value:
    """Not by its function body in the standard, which converts the attributes to integers."""
    given, bias, limit = node.input(), float(node.get("bias")), float(node.get("lambd"))
    if given.is_float:
        x, raised, lowered = given, given + bias, given - bias
    else:
        x, limit = given.convert(np.int64), math.floor(limit)
        raised, lowered = _truncated_sum(x, bias), _truncated_sum(x, -bias)
    above = x.scalar(limit).apply(Arithmetic.LESS, x).select(lowered, x.scalar(0))
    return x.apply(Arithmetic.LESS, -limit).select(raised, above).convert(given.dtype)


@op("Elu")
def elu(node: Node) -> Value:
    return node.input().elu(node.get("alpha"))


@op("Selu")
def selu(node: Node) -> Value:
    return node.input().elu(node.get("alpha")) * float(node.get("gamma"))


@op("HardSigmoid")
def hard_sigmoid(node: Node) -> Value:
    return node.input().hard_sigmoid(node.get("alpha"), node.get("beta"))


@op("Softplus")
def softplus(node: Node) -> Value:
    return node.input().softplus()


@op("Softsign")
def softsign(node: Node) -> Value:
    return node.input().softsign()


@op("Gelu")
def gelu(node: Node) -> Value:
    x = node.input()
    return x.tanh_gelu() if node.choice("approximate", {"none": False, "tanh": True}) else x.apply(Arithmetic.GELU)


def _row_axes(node: Node) -> Sequence[int]:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = node.input().axis(node.get("axis"))
    return [axis] if node.version >= 13 else range(axis, node.input().rank)


@op("Softmax")
def softmax(node: Node) -> Value:
    return node.input().softmax(_row_axes(node))


@op("LogSoftmax")
def log_softmax(node: Node) -> Value:
    return node.input().log_softmax(_row_axes(node))


@op("Hardmax")
def hardmax(node: Node) -> Value:
    x, axes = node.input(), _row_axes(node)
    rows = x.reshape([*x.shape[: axes[0]], math.prod(x.shape[axis] for axis in axes), *x.shape[axes[-1] + 1 :]])
    largest = rows.position_of(Arithmetic.MAX, axes[0], last=False)
    is_largest = largest.apply(Arithmetic.EQUAL, rows.positions_along(axes[0])).bounded(rows.counts)
    return is_largest.convert(x.dtype).reshape(x.shape)
