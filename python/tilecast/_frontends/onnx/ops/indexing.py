"""Ops that pick or mask elements by indices that may be known only at run time."""

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, op


@op("Gather")
def gather(node: Node) -> Value:
    return bounded.folded(node.input(0).pick(node.input(1), node.get("axis")))


@op("GatherElements")
def gather_elements(node: Node) -> Value:
    return node.input(0).gather_elements(node.input(1), node.get("axis"))


@op("GatherND")
def gather_nd(node: Node) -> Value:
    return node.input(0).gather_slices(node.input(1), node.get("batch_dims", 0))


@op("OneHot")
def one_hot(node: Node) -> Value:
    (depth,), values = node.static("depth"), node.input(2).reshape([2])
    return node.input().one_hot(int(depth), node.get("axis")).select(values.slice(0, 1, 1), values.slice(0, 0, 1))


@op("Trilu")
def trilu(node: Node) -> Value:
    diagonal = node.optional(1) or node.builder.constant(np.zeros((), np.int64))
    return node.input().triangle(diagonal, bool(node.get("upper")))


@op("ReverseSequence")
def reverse_sequence(node: Node) -> Value:
    x, time_axis = node.input(), node.get("time_axis")
    lengths, times = node.input(1).along_axis(x, node.get("batch_axis")), x.positions_along(time_axis)
    sources = times.apply(Arithmetic.LESS, lengths).select(lengths - times - 1, times)
    return x.gather_elements(sources.broadcast(x.shape), time_axis)
