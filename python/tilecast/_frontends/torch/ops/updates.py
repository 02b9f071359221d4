"""Ops that replace part of a tensor, which is what an assignment in place becomes."""

import math
import operator
from collections.abc import Sequence
from typing import cast

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size
from tilecast._frontends.torch.node import Ints, Node, Operand, op, short_name
from tilecast._frontends.torch.ops import indexing, rows
from tilecast._frontends.torch.ops.rows import Rows, Write
from tilecast._frontends.torch.ops.shapes import diagonal, places_from, strided_places
from tilecast._frontends.values import flat

_REDUCTIONS = {
    **dict.fromkeys(["add", "sum", "mean"], Arithmetic.ADD),
    **dict.fromkeys(["multiply", "prod"], Arithmetic.MUL),
    "amax": Arithmetic.MAX,
    "amin": Arithmetic.MIN,
}


def _write_up_to(x: Value, src: Value, axis: int, start: int, step: int) -> Value:
    """As in `slots[:n] = found`, where n depends on data."""
    if (start, step) != (0, 1) or src.bounded_axis != axis or x.bounded_axis is not None:
        raise UnsupportedError("an end that depends on data needs a start of 0, a step of 1 and a tensor of fixed size")
    longer = _core.concat([src.padded(), x], axis).slice(axis, 0, x.extent(axis))
    return x.positions_along(axis).apply(Arithmetic.LESS, src.size_along(axis)).select(longer, x)


def _joined(x: Value, src: Value, axis: int, places: range) -> Value:
    extent = x.extent(axis)
    if places.step == 1:
        before, after = x.slice(axis, 0, places.start), x.slice(axis, places.stop, extent - places.stop)
        return _core.concat([before, src, after], axis)
    sources = np.arange(extent)
    sources[places] = extent + np.arange(len(places))
    return _core.concat([x, src], axis).take(axis, sources.tolist())


@op("slice_scatter")
def slice_scatter(node: Node, x: Value, src: Value, dim: int, start: Size | None, end: Size | None, step: int) -> Value:
    axis, src = x.axis(dim), node.cast(src)
    if isinstance(start, Value):
        places: Value | range = places_from(node, start, node.example(1).shape[axis], step)
    elif isinstance(end, Value):
        return _write_up_to(x, src, axis, start or 0, step)
    else:
        places = range(x.extent(axis))[start:end:step]
    if 0 in src.shape:
        return x
    inner = rows.written_to_view(node, [0, None, None, 1]) or (lambda: Rows.everywhere(src))

    def part() -> Rows:
        if places == range(x.extent(axis)):
            return inner()
        return inner().sliced(axis, places if isinstance(places, Value) else node.constant(places, np.int64))

    write = Write.of(node, x, part)
    result = write.made(node, on_device=isinstance(places, Value) or write.is_small_part(node))
    return result or _joined(x, src, axis, cast(range, places))


@op("select_scatter")
def select_scatter(node: Node, x: Value, src: Value, dim: int, index: Size) -> Value:
    axis, src = x.axis(dim), node.cast(src)
    inner = rows.written_to_view(node, []) or (lambda: Rows.everywhere(src))
    write = Write.of(node, x, lambda: inner().selected(axis, node.cast(index, np.int64)))
    if result := write.made(node, on_device=isinstance(index, Value) or write.is_small_part(node)):
        return result
    start = operator.index(index) % x.extent(axis)  # type: ignore[arg-type]
    return _joined(x, src.unsqueeze(axis), axis, range(start, start + 1))


def _on_device(node: Node, x: Value, part: Rows, combine: Arithmetic) -> Value | None:
    """Writes the rows, unless a gather or the host would do better."""
    is_plain = combine == Arithmetic.CONVERT
    if not is_plain and not part.can_combine(x):
        return None
    is_known = all(each.contents() is not None for each in part.indices.values())
    on_device = rows.is_state(node, node.fx.args[0]) or (part.picks <= rows.MANY_ROWS and not (is_known and is_plain))
    write = Write.of(node, x, lambda: part if is_plain else part.combined(node, x, combine))
    return write.made(node, on_device=on_device)


def _has_fixed_size(*values: Value) -> bool:
    return all(each.bounded_axis is None and 0 not in each.shape for each in values)


@op("masked_scatter")
def masked_scatter(node: Node, x: Value, mask: Value, source: Value) -> Value:
    shape = node.builder.broadcast_shape(x.shape, mask.shape)
    chosen = flat(mask.broadcast(shape))
    places = chosen.convert(np.int64).cumulate(Arithmetic.ADD, 0, exclusive=True, reverse=False)
    picked = flat(source).gather(chosen.select(places, places.scalar(0)))
    return mask.select(picked.reshape(shape), x)


def _put(x: Value, coordinates: Value, updates: Value, combine: Arithmetic) -> Value:
    """Plain writes at places that are known when compiling are a gather, so they stay on the device."""
    known, indexed = coordinates.contents(), x.shape[: coordinates.extent(-1)]
    is_inside = known is not None and np.all((known < indexed) & (known >= np.negative(indexed)))
    if not is_inside or combine != Arithmetic.CONVERT or x.bounded_axis is not None:
        return x.scatter_slices(coordinates, updates, combine)
    count, picks, rest = math.prod(indexed), math.prod(coordinates.shape[:-1]), x.shape[len(indexed) :]
    sources = np.arange(count).reshape(indexed)
    sources[tuple(known.reshape(picks, len(indexed)).T)] = count + np.arange(picks)
    both = _core.concat([x.reshape([count, *rest]), updates.reshape([picks, *rest])], 0)
    return both.take(0, sources.reshape(-1).tolist()).reshape(x.shape)


def _places(node: Node, x: Value) -> Value:
    return _core.iota(node.builder, math.prod(x.shape)).reshape(x.shape)


def _write_flat(x: Value, places: Value, updates: Value) -> Value:
    """Writes each update at its place in the flattened x."""
    return _put(flat(x), places.unsqueeze(-1), updates, Arithmetic.CONVERT).reshape(x.shape)


@op("diagonal_scatter")
def diagonal_scatter(node: Node, x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    return _write_flat(x, diagonal(_places(node, x), offset, dim1, dim2), node.cast(src))


@op("as_strided_scatter")
def as_strided_scatter(node: Node, x: Value, src: Value, size: Ints, stride: Ints, storage_offset: int | None) -> Value:
    order, places = strided_places(node, x, size, stride, storage_offset)
    return _write_flat(x.transpose(order), places, node.cast(src)).transpose(_inverse(order))


@op("index_put", "_unsafe_index_put", host=True)
def index_put(node: Node, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    *skipped, mask = indices
    is_sparse = mask is not None and mask.contents() is not None and rows.is_state(node, node.fx.args[0])
    if mask is not None and indexing.is_mask(mask) and not any(skipped) and not is_sparse:
        trailing = x.rank - len(skipped) - mask.rank
        if math.prod(values.shape[: max(values.rank - trailing, 0)]) == 1:
            update = node.cast(values).reshape(values.shape[max(values.rank - trailing, 0) :])
            return (
                mask.convert(np.bool_)
                .reshape(mask.shape + [1] * trailing)
                .select(x + update if accumulate else update, x)
            )
    chosen = indexing.Selection.of(node, x, indices)
    moved, rank = x.transpose(chosen.order), len(chosen.result_order)
    updates = (
        node.cast(values).reshape(([1] * rank + values.shape)[values.rank :]).transpose(_inverse(chosen.result_order))
    )
    *picks, indexed = chosen.coordinates.shape
    combine = Arithmetic.ADD if accumulate else Arithmetic.CONVERT
    updates = updates.broadcast(picks + moved.shape[indexed:])
    if _has_fixed_size(x, chosen.coordinates, updates):
        columns = {axis: flat(chosen.coordinates.slice(-1, at, 1)) for at, axis in enumerate(chosen.order[:indexed])}
        part = Rows(columns, updates.reshape([math.prod(picks), *moved.shape[indexed:]]))
        if result := _on_device(node, x, part, combine):
            return result
    return _put(moved, chosen.coordinates, updates, combine).transpose(_inverse(chosen.order))


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _scattered_rows(x: Value, axis: int, places: Value, updates: Value, repeats: Sequence[int]) -> Rows:
    """`places` repeats along some axes. Where it also spans x, whole rows are written."""
    whole = [each for each in repeats if each != axis and places.extent(each) == x.extent(each)]
    indexed = [each for each in range(x.rank) if each not in whole]
    values = updates.broadcast(places.shape).transpose(indexed + whole)
    for each in whole:
        places = places.slice(each, 0, 1)
    columns = {each: places if each == axis else places.positions_along(each) for each in indexed}
    return Rows(
        {each: flat(column.broadcast(places.shape)) for each, column in columns.items()},
        values.reshape([math.prod(places.shape), *values.shape[len(indexed) :]]),
    )


def _repeating_axes(node: Node, index: Value) -> list[int]:
    """Those along which a scatter's index is known to be the same."""
    source, is_reduce = node.fx.args[2], node.op == "index_reduce"
    if is_reduce or short_name(source.target) not in ("expand", "repeat"):
        return [axis for axis in range(index.rank) if is_reduce or index.extent(axis) == 1]
    sizes = [1] * index.rank + list(source.args[0].meta["val"].shape)
    return [axis for axis, size in enumerate(sizes[-index.rank :]) if isinstance(size, int) and size == 1]


@op("index_reduce", host=True)
def index_reduce(node: Node, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool) -> Value:
    places = flat(index).along_axis(source, dim).broadcast(source.shape) if source.rank else index.reshape([])
    return scatter(node, x, dim, places, source, 0, reduce, include_self)


@op("scatter", "scatter_add", "scatter_reduce", host=True)
def scatter(
    node: Node,
    x: Value,
    dim: int,
    index: Value,
    src: Value | None = None,
    value: Operand = 0,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    shape, updates = x.shape, node.cast(value if src is None else src)
    if 0 in index.shape:
        return x
    x, index = (each if each.rank else each.reshape([1]) for each in (x, index))
    for axis in range(updates.rank):
        if updates.extent(axis) != index.extent(axis):
            updates = bounded.slice_between(updates, axis, 0, bounded.sizes_of(index)[axis], 1)
    places = indexing.not_negative(index, x.extent(dim))

    def put(into: Value, new: Value, how: Arithmetic) -> Value:
        if how == Arithmetic.CONVERT and index.contents() is not None:
            return _write_flat(into, indexing.gather(_places(node, into), dim, index), new.broadcast(index.shape))
        return into.scatter_elements(places, new.broadcast(index.shape), dim, how)

    combine = Arithmetic.ADD if node.op == "scatter_add" else _REDUCTIONS.get(reduce or "", Arithmetic.CONVERT)
    if include_self and reduce != "mean" and shape and _has_fixed_size(x, index, updates):
        part = _scattered_rows(x, x.axis(dim), places, updates, _repeating_axes(node, index))
        if result := _on_device(node, x, part, combine):
            return result
    if not include_self:
        is_extreme = combine in (Arithmetic.MAX, Arithmetic.MIN)
        x = put(x, updates if is_extreme else x.scalar(combine == Arithmetic.MUL), Arithmetic.CONVERT)
    result = put(x, updates, combine)
    if reduce == "mean":
        counts = put(x.scalar(include_self).broadcast(x.shape), x.scalar(1), combine).apply(Arithmetic.MAX, 1)
        result = result / counts if x.is_float else (result - result.modulo(counts)) / counts
    return result.reshape(shape)
