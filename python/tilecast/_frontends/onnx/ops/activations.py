"""Activation functions."""

import math
from collections.abc import Sequence

from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node, op


@op("Relu")
def relu(node: Node) -> Value:
    return node.input().relu()


@op("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return node.input().leaky_relu(node.input().scalar(node.get("alpha")))


@op("PRelu")
def prelu(node: Node) -> Value:
    return node.input().leaky_relu(node.input(1).broadcast(node.input().shape))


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
    return largest.apply(Arithmetic.EQUAL, rows.positions_along(axes[0])).convert(x.dtype).reshape(x.shape)
