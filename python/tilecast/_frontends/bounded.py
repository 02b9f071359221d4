"""Ops that take a size which depends on data, or work along such an axis. src/graph/bounded.h defines the terms."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.given_bounds import has_bound, needed_bound, within_bound
from tilecast._frontends.values import without_axes

Size = int | Value  # a Value is one integer
Sizes = Sequence[Size]


def simplified(size: Size) -> Size:
    if not isinstance(size, Value):
        return size
    known = size.known_size()
    return size.as_size() if known is None else known


def folded(x: Value) -> Value:
    """A part of a shape is a constant if it leaves out the sizes that depend on data."""
    if x.shape not in ([], [1]) or x.dtype != np.int64 or x.contents() is not None:
        return x
    known = x.known_size()
    return x if known is None else x.indices([known]).reshape(x.shape)


def _limited(size: Size) -> Size:
    return simplified(within_bound(size)) if isinstance(size, Value) else size


def bound_of(size: Size) -> int:
    return int(within_bound(size).ends()[1]) if isinstance(size, Value) else size


def as_value(x: Value, size: Size) -> Value:
    """A size in the graph that x is in."""
    return size.as_size() if isinstance(size, Value) else x.indices([size]).reshape([])


def sizes_of(x: Value) -> list[Size]:
    counts = x.counts
    return [counts.get(axis, extent) for axis, extent in enumerate(x.shape)]


def element_count(x: Value, axes: Sequence[int] | None = None) -> Value:
    count = as_value(x, 1)
    for axis in range(x.rank) if axes is None else axes:
        count = count * x.size_along(axis)
    return count.as_size()


def checked(x: Value, holds: Value) -> Value:
    """Traps, as an index out of range, unless the condition holds."""
    return x.unsqueeze(0).gather(holds.invert().convert(np.int64))


def _with_extent(x: Value, axis: int, extent: int) -> Value:
    return x.padded_along([axis]).with_extent(axis, extent)


def _stretched(x: Value, axis: int, extent: int, size: Value, *, broadcasts: bool) -> Value:
    """The whole axis with this extent. Its count must be `size`, or 1 if it broadcasts."""
    count = x.size_along(axis)
    fits = count.apply(Arithmetic.EQUAL, size)
    count = count.checked_size(fits.apply(Arithmetic.OR, count.apply(Arithmetic.EQUAL, 1)) if broadcasts else fits)
    return count.apply(Arithmetic.EQUAL, 1).select(_with_extent(x, axis, 1), _with_extent(x, axis, extent))


def _matched_along(operands: Sequence[Value], axes: Sequence[int], *, broadcasts: bool) -> list[Value]:
    """Each operand's own axis counts from the end."""
    present = {at: (x, axis) for at, (x, axis) in enumerate(zip(operands, axes, strict=True)) if x.rank >= -axis}
    varying = {at: (x, axis) for at, (x, axis) in present.items() if x.is_bounded(axis)}
    results = list(operands)
    if not varying:
        return results
    fixed = {x.extent(axis) for at, (x, axis) in present.items() if at not in varying} - ({1} if broadcasts else set())
    extent = max(fixed or (x.extent(axis) for x, axis in varying.values()))
    size, *others = (x.size_along(axis) for x, axis in varying.values())
    if not fixed and (not broadcasts or all(size.is_equal(other) for other in others)):
        for at, (x, axis) in varying.items():
            if x.extent(axis) != extent:
                results[at] = _with_extent(x, axis, extent).bounded(axis, x.size_along(axis))
        return results
    for other in others:
        size = size.apply(Arithmetic.EQUAL, 1).select(other, size)
    for at, (x, axis) in varying.items():
        whole = _stretched(x, axis, extent, size.scalar(extent) if fixed else size, broadcasts=broadcasts)
        results[at] = whole if fixed else whole.bounded(axis, size)
    return results


def matched(operands: Sequence[Value], *, but: Collection[int] = (), broadcasts: bool = True) -> list[Value]:
    """Gives operands one size along each axis where some size depends on data, by NumPy's rules or else a trap.

    Axes count from the end, and those in `but` need not match.
    """
    results = list(operands)
    for axis in sorted({axis - x.rank for x in operands for axis in x.counts}.difference(but)):
        results = _matched_along(results, [axis] * len(results), broadcasts=broadcasts)
    return results


def factors(left: Value, right: Value) -> list[Value]:
    """Matches the depths and the batches of a matmul's operands."""
    operands = _matched_along([left, right], [-1, -min(max(right.rank, 1), 2)], broadcasts=False)
    return matched(operands, but=[-2, -1])


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis = parts[0].axis(axis) - parts[0].rank
    return _core.concat(matched(parts, but=[axis], broadcasts=False), axis)


def squeeze(x: Value, axes: Collection[int]) -> Value:
    """Each of the axes has size 1, or traps if its size depends on data and is another."""
    for axis in x.counts.keys() & set(axes):
        x = _stretched(x, axis, 1, as_value(x, 1), broadcasts=False)
    return without_axes(x, axes)


def spread(builder: _core.GraphBuilder, x: Value, sizes: Sizes) -> Value:
    """Broadcasts x and the sizes together."""
    own = {axis - x.rank for axis in x.counts}
    new = {axis: _limited(size) for axis, size in enumerate(sizes, -len(sizes)) if axis not in own}
    extents = [bound_of(new.get(axis, 1)) for axis in range(-len(sizes), 0)]
    result = x.broadcast(builder.broadcast_shape(x.shape, extents))
    return result.bounded({result.axis(axis): size for axis, size in new.items() if isinstance(size, Value)})


def expand(builder: _core.GraphBuilder, x: Value, sizes: Sizes) -> Value:
    """Like `spread`, for sizes that a model gave: they need not be those of x where either depends on data."""
    wanted = spread(builder, builder.constant(np.array(True)), sizes)
    x, template = matched([x, wanted])
    if len(template.counts) < len(wanted.counts):
        x = template.select(x, x.scalar(0))  # which keeps its trap
    return spread(builder, x, sizes_of(template))


def is_fixed(x: Value, sizes: Sizes) -> bool:
    return x.bounded_axis is None and not any(isinstance(size, Value) for size in sizes)


def reshape(x: Value, sizes: Sizes) -> Value:
    """Where a size depends on data. One of -1 is what the others leave, as is a lone one without a bound."""
    left_out = [at for at, size in enumerate(sizes) if not isinstance(size, Value) and size < 0]
    if len(left_out) > 1 or any(sizes[at] != -1 for at in left_out):
        raise ModelError("of the sizes to reshape to, only one may be negative, and that is -1")
    unbounded = [at for at, size in enumerate(sizes) if isinstance(size, Value) and not has_bound(size)]
    if not left_out and len(unbounded) == 1 and x.bounded_axis is not None:
        left_out = unbounded
    return x.reshape_live([None if at in left_out else as_value(x, _limited(size)) for at, size in enumerate(sizes)])


def count_between(start: Value, end: Value, step: float) -> Value:
    """start, start + step, ..., up to but without the end, in the type of both."""
    if step == 0:
        raise ModelError("its step is 0")
    if step == int(step) and start.is_whole() and end.is_whole():
        distance = end.as_size() - start.as_size() if step > 0 else start.as_size() - end.as_size()
        count = (distance.relu() + (abs(step) - 1)) / abs(step)
    else:
        count = ((end - start).convert(np.float32) / step).ceil().reshape([]).convert(np.int64).relu()
    places = within_bound(count).count_to().convert(np.float32 if start.is_float else np.int64)
    places = places if step == 1 else places * step
    is_from_zero = start.ends() == (0, 0)
    return (places if is_from_zero else places + start.reshape([]).convert(places.dtype)).convert(start.dtype)


def slice_between(x: Value, axis: int, start: Size, end: Size, step: int) -> Value:
    if isinstance(start, Value) or isinstance(end, Value):
        return x.slice_live(axis, as_value(x, start), as_value(x, end), step)
    return x.slice_between(axis, start, end, step)


def split(x: Value, axis: int, sizes: Sizes) -> list[Value]:
    """Where the axis's size or the parts' depend on data. Traps unless they add up."""
    total = as_value(x, 0)
    ends = [total := total + as_value(x, size) for size in sizes]
    if x.is_bounded(axis):
        x = x.bounded(axis, x.size_along(axis).agreed_size(total))
    elif not total.is_equal(x.size_along(axis)):
        x = checked(x, total.apply(Arithmetic.EQUAL, x.extent(axis)))
    parts = []
    for size, end in zip(sizes, ends, strict=True):
        start = simplified(end - as_value(x, size))
        if isinstance(size, Value):
            part = slice_between(x, axis, start, end, 1)
            parts.append(part.bounded(axis, size) if part.is_bounded(axis) and has_bound(size) else part)
        else:
            parts.append(x.pick(as_value(x, size).count_to() + as_value(x, start), axis))
    return parts


def tile(x: Value, repeats: Sizes) -> Value:
    x = x.tile([1 if isinstance(times, Value) else times for times in repeats])
    for axis, times in enumerate(repeats):
        if isinstance(times, Value):
            size = x.size_along(axis)
            x = x.pick(within_bound(size * times.as_size()).count_to().apply(Arithmetic.REM, size), axis)
    return x


def fixed_amounts(amounts: Sizes) -> list[int]:
    fixed = [amount for amount in amounts if not isinstance(amount, Value)]
    if len(fixed) != len(amounts):
        raise UnsupportedError("only constant padding may have amounts that depend on data")
    return fixed


def _padded_by(x: Value, axis: int, before: Size, after: Size, fill: Value) -> Value:
    """Where either amount depends on data. A negative one crops."""
    size = within_bound(x.size_along(axis) + as_value(x, before) + as_value(x, after))
    if not isinstance(before, Value) and before == 0:
        room = [max(bound_of(size) - x.extent(axis), 0) if other == axis else 0 for other in range(x.rank)]
        return x.padded_along([axis], fill).pad_with([0] * x.rank, room, fill).refitted(axis, size)
    sources = size.count_to() - as_value(x, before)
    is_inside = sources.scalar(0).apply(Arithmetic.LESS_EQUAL, sources)
    is_inside = is_inside.apply(Arithmetic.AND, sources.apply(Arithmetic.LESS, x.size_along(axis)))
    rows = x.padded_along([axis]).gather(is_inside.select(sources, sources.scalar(0)), axis)
    return is_inside.along_axis(rows, axis).select(rows, fill)


def pad_with(x: Value, before: Sizes, after: Sizes, fill: Value) -> Value:
    before, after = list(before), list(after)
    for axis in range(x.rank):
        if isinstance(before[axis], Value) or isinstance(after[axis], Value):
            x, before[axis], after[axis] = _padded_by(x, axis, before[axis], after[axis], fill.reshape([])), 0, 0
    return x.pad_with(fixed_amounts(before), fixed_amounts(after), fill)


def resize(x: Value, axis: int, size: Size | None, scale: float | None, how: _core.Resampling) -> Value:
    """Where the axis's size, or its new one, depends on data. Without a size, it goes by the scale."""
    return x.resize_live(axis, scale, None if size is None else as_value(x, _limited(size)), how)


def top_k(x: Value, k: Size, axis: int, largest: bool) -> list[Value]:
    """Traps where padding would otherwise stand in for missing elements."""
    if not isinstance(k, Value) and not x.is_bounded(axis):
        return x.top_k(k, axis, largest)
    size = x.size_along(axis)
    holds = as_value(x, k).apply(Arithmetic.LESS_EQUAL, size)
    if not isinstance(k, Value):
        return [checked(each, holds) for each in x.top_k(k, axis, largest)]
    k = k.as_size().limited_size(int(min(max(k.as_size().ends()[1], 0), x.extent(axis))))
    k = k if k.is_equal(size) else k.checked_size(holds)
    return [each.bounded(axis, k) for each in x.top_k(bound_of(k), axis, largest)]


def _changed_axes(before: Value, after: Value, room: Mapping[int, int]) -> dict[int, tuple[int, int]]:
    """The most elements before and after a loop's trip, along the axes where a value has no room for the change."""
    changed = {}
    for axis in range(before.rank if before.rank == after.rank else 0):
        old, new = (int(x.size_along(axis).ends()[1]) for x in (before, after))
        fits = new <= old if before.is_bounded(axis) else new == old and not after.is_bounded(axis)
        if axis not in room and not fits:
            changed[axis] = old, new
    return changed


def changes_size(before: Value, after: Value, room: Mapping[int, int]) -> bool:
    return bool(_changed_axes(before, after, room))


def room_for(
    before: Value, after: Value, room: Mapping[int, int], trips: int | None, given: int | None
) -> dict[int, int]:
    """Unless a bound is given, every trip is taken to add as much as this one could. A call that adds more traps."""
    needed = dict(room)
    for axis, (old, new) in _changed_axes(before, after, room).items():
        if new <= old or given is not None:
            needed[axis] = max(old, given or 0)
        else:
            needed[axis] = old + (needed_bound("its number of trips") if trips is None else trips) * (new - old)
    return needed
