"""Reductions and running totals."""

from collections.abc import Callable, Sequence
from functools import partial

from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node, op


def _fold(step: Arithmetic, x: Value, axes: Sequence[int]) -> Value:
    folds_padding = x.bounded_axis in {x.axis(axis) for axis in axes}
    return (x.neutrally_padded(step) if folds_padding else x).reduce(step, axes)


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": partial(_fold, Arithmetic.ADD),
    "ReduceProd": partial(_fold, Arithmetic.MUL),
    "ReduceMax": partial(_fold, Arithmetic.MAX),
    "ReduceMin": partial(_fold, Arithmetic.MIN),
    "ReduceMean": Value.mean,
    "ReduceL1": lambda x, axes: x.lp_norm(axes, 1),
    "ReduceL2": lambda x, axes: x.lp_norm(axes, 2),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce(Arithmetic.ADD, axes),
    "ReduceLogSum": lambda x, axes: x.reduce(Arithmetic.ADD, axes).apply(Arithmetic.LOG),
    "ReduceLogSumExp": Value.log_sum_exp,
}


def _apply_keepdims(node: Node, reduced: Value, axes: Sequence[int]) -> Value:
    dropped = set() if node.get("keepdims") else {reduced.axis(axis) for axis in axes}
    return reduced.reshape([size for axis, size in enumerate(reduced.shape) if axis not in dropped])


@op(*_REDUCTIONS)
def reduce(node: Node) -> Value:
    x = node.input()
    by_default = [] if node.get("noop_with_empty_axes") else range(x.rank)
    axes = node.static("axes") or by_default
    return _apply_keepdims(node, _REDUCTIONS[node.op](x, axes), axes)


@op("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Value:
    extreme, axis = Arithmetic.MAX if node.op == "ArgMax" else Arithmetic.MIN, node.get("axis")
    return _apply_keepdims(node, node.input().position_of(extreme, axis, bool(node.get("select_last_index"))), [axis])


@op("CumSum", "CumProd")
def cumulate(node: Node) -> Value:
    (axis,), step = node.static("axis"), Arithmetic.ADD if node.op == "CumSum" else Arithmetic.MUL
    return node.input().cumulate(step, axis, bool(node.get("exclusive")), bool(node.get("reverse")))
