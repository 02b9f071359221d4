"""Follows values whose rank depends on data.

A Squeeze that names no axes drops an axis whose size depends on data if that size is 1. The graph keeps the axis, and
an output says through its count that it is gone. An op to which the rank would matter traps in that case.
"""

from collections.abc import Sequence

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import TRANSLATIONS, Node, Operand
from tilecast._frontends.onnx.ops import activations, arithmetic

_ALONG_AXES = {"Softmax", "LogSoftmax", "Hardmax"}
_ELEMENTWISE = {
    name
    for name, translation in TRANSLATIONS.items()
    if translation.__module__ in (activations.__name__, arithmetic.__name__) and name not in _ALONG_AXES
}


def _squeezes_all(node: Node) -> bool:
    return node.op == "Squeeze" and node.optional(1) is None and not node.get("axes")


def _ignores_rank(node: Node) -> bool:
    if node.op.startswith("Reduce"):
        return not (node.get("keepdims") or node.static("axes") or node.get("noop_with_empty_axes"))
    return node.op == "Size" or (node.op == "Reshape" and 0 not in node.sizes("shape"))


class SqueezedValues:
    def __init__(self) -> None:
        self._values: dict[int, Value] = {}  # by id

    def translate(self, node: Node) -> Sequence[Operand | None]:
        squeezed = {at: x for at, x in enumerate(node.operands) if isinstance(x, Value) and id(x) in self._values}
        hands_on = _squeezes_all(node)
        if squeezed and node.op in _ELEMENTWISE:
            # The other operands must not supply the axis, or any before it.
            others = [node.optional(at) for at in range(len(node.operands)) if at not in squeezed]
            places = {(x.bounded_axis or 0) - x.rank for x in squeezed.values()}
            widest = max((x.rank for x in others if x), default=0)
            hands_on = len(places) == 1 and widest < -min(places)
            is_safe = hands_on or (len(places) == 1 and all(x.bounded_axis == 0 for x in squeezed.values()))
        elif squeezed:
            is_list = node.input().rank == 1
            hands_on |= (node.op == "Gather" and 0 not in squeezed) or (node.op == "Unsqueeze" and is_list)
            is_safe = hands_on or _ignores_rank(node)
        if squeezed and not is_safe:
            node.operands = [
                _unless_single(squeezed[at]) if at in squeezed else x for at, x in enumerate(node.operands)
            ]
        translated = TRANSLATIONS[node.op](node)
        results = translated if isinstance(translated, Sequence) else [translated]
        if hands_on:
            self._values |= {id(x): x for x in results if isinstance(x, Value) and x.bounded_axis is not None}
        return results

    def as_output(self, x: Value) -> Value:
        if id(x) not in self._values or x.bounded_axis is None:
            return x
        count = x.size_along(x.bounded_axis)
        count = count.apply(Arithmetic.EQUAL, 1).select(count.scalar(_core.SQUEEZED_COUNT), count)
        return x.bounded(x.bounded_axis, count)


def _unless_single(x: Value) -> Value:
    axis = x.bounded_axis or 0
    count = x.size_along(axis)
    return x.bounded(axis, count.checked_size(count.apply(Arithmetic.EQUAL, 1).invert()))
