"""Writes to some rows of a tensor, as one scatter on the device. In a state, that touches nothing else.

PyTorch spells `cache[2, :, places] = x` as a write to a copy of `cache[2]`, which then replaces all of `cache[2]`. So
each write notes its rows, and a write of its result back to the same view takes them over.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Node, short_name
from tilecast._frontends.values import flat

# Each row costs the Command Processor some nanoseconds, so past this many another way is faster.
MANY_ROWS = 4096
_MANY_PAIRS = 2**22  # of elements, compared to combine equal indices
_RESHAPES = ("view", "_unsafe_view", "alias", "clone", "squeeze", "unsqueeze")


def _looked_up(node: Node, places: Sequence[int], index: Value) -> Value:
    """A negative index counts from the end, and one out of range traps, so it cannot land in a neighbouring row."""
    return node.constant(places, np.int64).gather(index)


@dataclass(frozen=True)
class Rows:
    indices: Mapping[int, Value]  # by axis, each [picks]
    values: Value  # [picks, the other axes...]

    @classmethod
    def everywhere(cls, values: Value) -> "Rows":
        return cls({}, values.unsqueeze(0))

    @property
    def picks(self) -> int:
        return self.values.extent(0)

    def selected(self, axis: int, index: Value) -> "Rows":
        """From the rows of `x.select(axis, index)` to those of x."""
        moved = {other + (other >= axis): each for other, each in self.indices.items()}
        return Rows(moved | {axis: index.reshape([1]).broadcast([self.picks])}, self.values)

    def sliced(self, axis: int, places: Value) -> "Rows":
        """From the rows of `x.index_select(axis, places)` to those of x."""
        if axis in self.indices:
            return Rows({**self.indices, axis: places.gather(self.indices[axis])}, self.values)
        pairs = [self.picks, places.extent(0)]
        indices = {other: flat(each.unsqueeze(1).broadcast(pairs)) for other, each in self.indices.items()}
        values = self.values.move_axis(1 + axis - sum(other < axis for other in self.indices), 1)
        return Rows(
            indices | {axis: flat(places.broadcast(pairs))}, values.reshape([math.prod(pairs), *values.shape[2:]])
        )

    def permuted(self, order: Sequence[int]) -> "Rows":
        """From the rows of x to those of `x.permute(order)`."""
        others = [axis for axis in order if axis not in self.indices]
        values = self.values.transpose([0, *(1 + sorted(others).index(axis) for axis in others)])
        return Rows({order.index(axis): each for axis, each in self.indices.items()}, values)

    def _as_table(self, node: Node, x: Value) -> tuple[Value, Value, Value]:
        """x as [before, rows, after], the numbers of the rows, and their values likewise."""
        first, last, rows = min(self.indices), max(self.indices), self
        for axis in range(first, last):
            rows = rows if axis in rows.indices else rows.sliced(axis, node.constant(range(x.extent(axis)), np.int64))
        numbers = rows.indices[first].convert(np.int64)
        if last > first:
            numbers = numbers.scalar(0)
            for axis, index in rows.indices.items():
                stride = math.prod(x.shape[axis + 1 : last + 1])
                numbers = numbers + _looked_up(node, range(0, x.extent(axis) * stride, stride), index)
        before, after = math.prod(x.shape[:first]), math.prod(x.shape[last + 1 :])
        table = x.reshape([before, math.prod(x.shape[first : last + 1]), after])
        return table, numbers, rows.values.reshape([rows.picks, before, after]).move_axis(0, 1)

    def written_to(self, node: Node, x: Value) -> Value:
        if not self.indices:
            return self.values.reshape(x.shape)
        table, numbers, values = self._as_table(node, x)
        known, (before, rows, after) = numbers.contents(), table.shape
        if known is not None and known[0] >= 0 and known[-1] < rows and np.all(np.diff(known) == 1):
            run = math.gcd(int(known[0]), len(known), rows)  # so many neighbours go as one row
            table, values = (each.reshape([before, each.extent(1) // run, run * after]) for each in (table, values))
            numbers = node.constant(known[::run] // run)
        return table.scatter(numbers, values, 1).reshape(x.shape)

    def can_combine(self, x: Value) -> bool:
        return self.picks * math.prod(self.values.shape) <= max(_MANY_PAIRS, 64 * math.prod(x.shape))

    def combined(self, node: Node, x: Value, step: Arithmetic) -> "Rows":
        """With what x holds there. Equal indices all get their common total, so it does not matter which wins."""
        table, numbers, _ = self._as_table(node, x)
        old = table.gather(numbers, 1).move_axis(1, 0)
        gaps = [x.extent(axis) for axis in range(min(self.indices), max(self.indices)) if axis not in self.indices]
        old = old.reshape([self.picks, math.prod(gaps), table.extent(0), table.extent(2)]).move_axis(1, 2)
        new = self.values.reshape([self.picks, math.prod(self.values.shape[1:])])
        if self.picks > 1:
            places = node.constant(0)
            for axis, index in self.indices.items():
                places = places * x.extent(axis) + _looked_up(node, range(x.extent(axis)), index)
            is_same = places.unsqueeze(1).apply(Arithmetic.EQUAL, places)
            is_extreme = step in (Arithmetic.MAX, Arithmetic.MIN)
            neutral = new.unsqueeze(1) if is_extreme else new.scalar(step == Arithmetic.MUL)
            new = is_same.unsqueeze(2).select(new, neutral).reduce(step, [1])
        return Rows(self.indices, old.reshape(self.values.shape).apply(step, new.reshape(self.values.shape)))


@dataclass(frozen=True)
class Write:
    """Replaces rows of x, which is the value of `base`. The rows are worked out only if they are needed."""

    base: torch.fx.Node
    x: Value
    rows: Callable[[], Rows]

    @classmethod
    def of(cls, node: Node, x: Value, rows: Callable[[], Rows]) -> "Write":
        return cls(node.fx.args[0], x, functools.cache(rows))

    def is_small_part(self, node: Node) -> bool:
        """Of a state. Any other tensor has to be copied, and for most of a state that is faster too."""
        return is_state(node, self.base) and 2 * math.prod(self.rows().values.shape) <= math.prod(self.x.shape)

    def made(self, node: Node, *, on_device: bool) -> Value | None:
        """Notes that the node is this write. Gives its result too, if `on_device`."""
        if 0 in self.x.shape or self.x.bounded_axis is not None:
            return None
        node.effects.writes[node.fx] = self
        if on_device and is_state(node, self.base):
            node.effects.states.add(node.fx)
        return self.rows().written_to(node, self.x) if on_device else None


def is_state(node: Node, operand: torch.fx.Node) -> bool:
    """Whether an operand is all of a state, in the state's own memory."""
    while operand not in node.effects.states and short_name(operand.target) in _RESHAPES:
        operand = operand.args[0]
    return operand in node.effects.states


def turned_back(node: Node, order: list[int]) -> Value | None:
    """For a `permute` that undoes the one through which its operand was written."""
    inner: Write | None = node.effects.writes.get(node.fx.args[0])
    if inner is None or short_name(inner.base.target) != "permute":
        return None
    if [inner.x.axis(inner.base.args[1][axis]) for axis in order] != sorted(order):
        return None
    write = Write(inner.base.args[0], inner.x.transpose(order), functools.cache(lambda: inner.rows().permuted(order)))
    return write.made(node, on_device=write.is_small_part(node))


def _is_same(a: Any, b: Any) -> bool:
    """PyTorch takes a view again wherever it needs it."""
    if not all(isinstance(each, torch.fx.Node) and each.op == "call_function" for each in (a, b)) or a is b:
        return bool(a == b)
    return (
        (a.target, a.args[1:], a.kwargs) == (b.target, b.args[1:], b.kwargs)
        and _is_view(a)
        and _is_same(a.args[0], b.args[0])
    )


def _is_view(node: torch.fx.Node) -> bool:
    return bool(getattr(node.target, "is_view", False))


def written_to_view(node: Node, defaults: Sequence[object]) -> Callable[[], Rows] | None:
    """For `slice_scatter` or `select_scatter`: the rows in which the source differs from the view it replaces."""
    base, source, *where = node.fx.args
    inner: Write | None = node.effects.writes.get(source)
    if inner is None:
        return None
    view = inner.base
    if short_name(view.target) != node.op.removesuffix("_scatter") or view.kwargs or node.fx.kwargs:
        return None
    is_there = [*view.args[1:], *defaults[len(view.args) - 1 :]] == [*where, *defaults[len(where) :]]
    return inner.rows if is_there and _is_same(view.args[0], base) else None
