"""Reductions and running totals."""

from collections.abc import Callable, Sequence

from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import without_axes

_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda x, axes: x.reduce(Arithmetic.ADD, axes),
    "ReduceProd": lambda x, axes: x.reduce(Arithmetic.MUL, axes),
    "ReduceMax": lambda x, axes: x.reduce(Arithmetic.MAX, axes),
    "ReduceMin": lambda x, axes: x.reduce(Arithmetic.MIN, axes),
    "ReduceMean": Value.mean,
    "ReduceL1": lambda x, axes: x.lp_norm(axes, 1),
    "ReduceL2": lambda x, axes: x.lp_norm(axes, 2),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce(Arithmetic.ADD, axes),
    "ReduceLogSum": lambda x, axes: x.reduce(Arithmetic.ADD, axes).apply(Arithmetic.LOG),
    "ReduceLogSumExp": Value.log_sum_exp,
}


def _apply_keepdims(node: Node, reduced: Value, axes: Sequence[int]) -> Value:
    return reduced if node.get("keepdims") else without_axes(reduced, axes)


@op(*_REDUCTIONS)
def reduce(node: Node) -> Value:
    x = node.input()
    by_default = [] if node.get("noop_with_empty_axes") else range(x.rank)
    axes = node.static("axes") or by_default
    return _apply_keepdims(node, _REDUCTIONS[node.op](x, axes), axes)


@op("ArgMax", "ArgMin")
def arg_extreme(node: Node) -> Value:
    extreme, axis = Arithmetic.MAX if node.op == "ArgMax" else Arithmetic.MIN, node.get("axis")
    positions = node.input().position_of(extreme, axis, bool(node.get("select_last_index")))
    return _apply_keepdims(node, positions, [axis])


@op("CumSum", "CumProd")
def cumulate(node: Node) -> Value:
    (axis,), step = node.static("axis"), Arithmetic.ADD if node.op == "CumSum" else Arithmetic.MUL
    return node.input().cumulate(step, axis, bool(node.get("exclusive")), bool(node.get("reverse")))
