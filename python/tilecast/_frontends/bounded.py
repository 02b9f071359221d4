"""Ops that take a size which depends on data, or work along such an axis. src/graph/bounded.h defines the terms."""

from collections.abc import Collection, Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.values import without_axes

Size = int | Value  # a Value is one integer, computed from counts and constants
Sizes = Sequence[Size]


def _ends(size: Size) -> tuple[int, int]:
    """The least and the most that a size can be."""
    if not isinstance(size, Value):
        return size, size
    known = size.size_range()
    if known is None:
        raise UnsupportedError(f"a size depends on the values of {size.inputs_behind()}, and has no bound")
    least, most = sorted(known.at_zero + known.at_bounds)
    return least, most


def bound_of(size: Size) -> int:
    return _ends(size)[1]


def sizes_of(x: Value) -> list[Size]:
    return [x.size_along(axis) if axis == x.bounded_axis else extent for axis, extent in enumerate(x.shape)]


def element_count(x: Value) -> Value:
    return x.shape_of(0, x.rank).reduce(Arithmetic.MUL, [0]).reshape([])


def _is_bounded(x: Value, axes: Sequence[int]) -> bool:
    return x.bounded_axis in {x.axis(axis) for axis in axes}


def checked(x: Value, holds: Value) -> Value:
    """Traps, as an index out of range, unless the condition holds."""
    return x.unsqueeze(0).gather(holds.invert().convert(np.int64))


def _stretched(x: Value, axis: int, extent: int, size: Value, *, broadcasts: bool) -> Value:
    """The whole tensor with this extent along its bounded axis, whose count must be `size`, or 1 if it broadcasts."""
    count, whole = x.size_along(axis), x.padded()
    fits = count.apply(Arithmetic.EQUAL, size)
    count = checked(count, fits.apply(Arithmetic.OR, count.apply(Arithmetic.EQUAL, 1)) if broadcasts else fits)
    room = [extent - x.extent(axis) if other == x.axis(axis) else 0 for other in range(x.rank)]
    resized = whole.pad_with([0] * x.rank, room, x.scalar(0))
    return count.apply(Arithmetic.EQUAL, 1).select(whole.slice(axis, 0, 1), resized)


def matched(operands: Sequence[Value], *, but: Collection[int] = (), broadcasts: bool = True) -> list[Value]:
    """Gives operands one size along an axis where some size depends on data, by NumPy's rules or else a trap.

    Axes count from the end, and those in `but` need not match.
    """
    axes = {x.bounded_axis - x.rank for x in operands if x.bounded_axis is not None}.difference(but)
    results = list(operands)
    for axis in sorted(axes):
        varying = {at: x for at, x in enumerate(results) if x.bounded_axis == x.rank + axis}
        fixed = {x.extent(axis) for at, x in enumerate(results) if at not in varying and x.rank >= -axis}
        fixed -= {1} if broadcasts else set()
        size, *others = (x.size_along(axis) for x in varying.values())
        if not fixed and all(size.is_same(other) for other in others):
            continue
        for other in others:
            size = size.apply(Arithmetic.EQUAL, 1).select(other, size)
        extent = max(fixed or (x.extent(axis) for x in varying.values()))
        for at, x in varying.items():
            whole = _stretched(x, axis, extent, size.scalar(extent) if fixed else size, broadcasts=broadcasts)
            results[at] = whole if fixed else whole.bounded(axis, size)
    return results


def squeeze(x: Value, axes: Collection[int]) -> Value:
    """Each of the axes has size 1, or traps if its size depends on data and is another."""
    if x.bounded_axis in axes:
        (x, _) = matched([x, x.scalar(0).broadcast([1] * x.rank)], broadcasts=False)
    return without_axes(x, axes)


def spread(builder: _core.GraphBuilder, x: Value, sizes: Sizes) -> Value:
    """Broadcasts x and the sizes together."""
    result = x.broadcast(builder.broadcast_shape(x.shape, [bound_of(size) for size in sizes]))
    for axis, size in enumerate(sizes, -len(sizes)):
        if isinstance(size, Value) and not _is_bounded(result, [axis]):
            result = result.bounded(axis, size)
    return result


def expand(builder: _core.GraphBuilder, x: Value, sizes: Sizes) -> Value:
    """Like `spread`, for sizes that a model gave: they need not be those of x where either depends on data."""
    wanted = spread(builder, builder.constant(np.array(True)), sizes)
    x, template = matched([x, wanted])
    if wanted.bounded_axis is not None and template.bounded_axis is None:
        x = template.select(x, x.scalar(0))  # which keeps its trap
    return spread(builder, x, sizes_of(template))


def reshape_extents(sizes: Sizes) -> list[int]:
    """A lone size that depends on data becomes -1, since an axis can be longer than its count's bound."""
    is_lone = sum(isinstance(size, Value) or size == -1 for size in sizes) == 1
    return [-1 if is_lone and isinstance(size, Value) else bound_of(size) for size in sizes]


def count_to(builder: _core.GraphBuilder, end: Value, start: float, step: float) -> Value:
    """0, 1, ..., end - 1 as int64."""
    if (start, step) != (0, 1):
        raise UnsupportedError("an end that depends on data needs a start of 0 and a step of 1")
    least, most = _ends(end)
    return _core.iota(builder, max(most, 0)).bounded(0, end.relu() if least < 0 else end)


def slice_between(x: Value, axis: int, start: int, end: Size, step: int) -> Value:
    if isinstance(end, Value):
        if min(start, step, _ends(end)[0]) < 0:
            raise UnsupportedError("an end that depends on data must not be negative, nor must its start and its step")
        whole = x.padded() if _is_bounded(x, [axis]) else x
        x = whole.bounded(axis, end.convert(np.int64).apply(Arithmetic.MIN, x.size_along(axis)))
    return x.slice_between(axis, start, bound_of(end), step)


def fixed_amounts(amounts: Sizes) -> list[int]:
    fixed = [amount for amount in amounts if not isinstance(amount, Value)]
    if len(fixed) != len(amounts):
        raise UnsupportedError("only constant padding at the end of an axis whose size depends on data may do so too")
    return fixed


def pad_with(x: Value, before: Sizes, after: Sizes, fill: Value) -> Value:
    """The axis whose size depends on data is usually padded up to a fixed size."""
    axis, after = x.bounded_axis, list(after)
    if axis is not None and isinstance(amount := after[axis], Value):
        size = x.size_along(axis) + amount.convert(np.int64)
        least, most = _ends(size)
        room = [most - extent if other == axis else 0 for other, extent in enumerate(x.shape)]
        x, after[axis] = x.padded(fill.reshape([])).pad_with([0] * x.rank, room, fill), 0
        x = x if least == most else x.bounded(axis, size)
    return x.pad_with(fixed_amounts(before), fixed_amounts(after), fill)


def reduce(x: Value, step: Arithmetic, axes: Sequence[int]) -> Value:
    return (x.neutrally_padded(step) if _is_bounded(x, axes) else x).reduce(step, axes)


def mean(x: Value, axes: Sequence[int]) -> Value:
    axis = x.bounded_axis
    if axis is None or not _is_bounded(x, axes) or not x.is_float:
        return x.mean(axes)
    return reduce(x, Arithmetic.ADD, [axis]).mean(axes) / x.size_along(axis).convert(x.dtype)


def _if_at_least(result: Value, count: Value, least: int) -> Value:
    """Traps where padding would otherwise stand in for missing elements."""
    return checked(result, count.apply(Arithmetic.LESS, least).invert())


def position_of(x: Value, extreme: Arithmetic, axis: int, *, last: bool) -> Value:
    if last or not _is_bounded(x, [axis]):
        return x.position_of(extreme, axis, last)
    return _if_at_least(x.neutrally_padded(extreme).position_of(extreme, axis, last), x.size_along(axis), 1)


def top_k(x: Value, k: Size, axis: int, largest: bool) -> list[Value]:
    results = x.top_k(bound_of(k), axis, largest)
    if isinstance(k, Value):
        return [each.bounded(axis, k) for each in results]
    return [_if_at_least(each, x.size_along(axis), k) for each in results] if _is_bounded(x, [axis]) else results


def scatter_elements(x: Value, indices: Value, updates: Value, axis: int, reduction: Arithmetic) -> Value:
    if indices.bounded_axis is None or x.bounded_axis is not None:
        return x.scatter_elements(indices, updates, axis, reduction)
    # The padding writes to a spare slice at the end, which no real index can name.
    extent, given = x.extent(axis), indices.convert(np.int64)
    places = given.apply(Arithmetic.EQUAL, extent).select(given + 1, given)
    places = given.apply(Arithmetic.LESS, 0).select(given - 1, places)
    longer = _core.concat([x, x.slice(axis, 0, 1)], axis)
    result = longer.scatter_elements(places.padded(places.scalar(extent)), updates.padded(), axis, reduction)
    return result.slice(axis, 0, extent)
