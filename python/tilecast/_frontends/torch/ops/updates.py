"""Ops that replace part of a tensor, which is what an assignment in place becomes."""

import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size
from tilecast._frontends.torch.node import Node, Operand, op
from tilecast._frontends.torch.ops import indexing
from tilecast._frontends.torch.ops.shapes import diagonal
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


@op("slice_scatter")
def slice_scatter(node: Node, x: Value, src: Value, dim: int, start: int | None, end: Size | None, step: int) -> Value:
    extent, src = x.extent(dim), node.cast(src)
    if isinstance(end, Value):
        return _write_up_to(x, src, x.axis(dim), start or 0, step)
    places = range(extent)[start:end:step]
    if not places:
        return x
    if step == 1:
        return _core.concat([x.slice(dim, 0, places.start), src, x.slice(dim, places.stop, extent - places.stop)], dim)
    sources = np.arange(extent)
    sources[places] = extent + np.arange(len(places))
    return _core.concat([x, src], dim).take(dim, sources.tolist())


@op("select_scatter")
def select_scatter(node: Node, x: Value, src: Value, dim: int, index: int) -> Value:
    start = index % x.extent(dim)
    return slice_scatter(node, x, src.unsqueeze(dim), dim, start, start + 1, 1)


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
    rows, picks, rest = math.prod(indexed), math.prod(coordinates.shape[:-1]), x.shape[len(indexed) :]
    sources = np.arange(rows).reshape(indexed)
    sources[tuple(known.reshape(picks, len(indexed)).T)] = rows + np.arange(picks)
    both = _core.concat([x.reshape([rows, *rest]), updates.reshape([picks, *rest])], 0)
    return both.take(0, sources.reshape(-1).tolist()).reshape(x.shape)


def _places(node: Node, x: Value) -> Value:
    return _core.iota(node.builder, math.prod(x.shape)).reshape(x.shape)


def _write_flat(x: Value, places: Value, updates: Value) -> Value:
    """Writes each update at its place in the flattened x."""
    return _put(flat(x), places.unsqueeze(-1), updates, Arithmetic.CONVERT).reshape(x.shape)


@op("diagonal_scatter")
def diagonal_scatter(node: Node, x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    return _write_flat(x, diagonal(_places(node, x), offset, dim1, dim2), node.cast(src))


@op("index_put", "_unsafe_index_put", host=True)
def index_put(node: Node, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    *skipped, mask = indices
    if mask is not None and indexing.is_mask(mask) and not any(skipped):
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
    result = _put(moved, chosen.coordinates, updates.broadcast(picks + moved.shape[indexed:]), combine)
    return result.transpose(_inverse(chosen.order))


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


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
        updates = updates.slice(axis, 0, index.extent(axis))
    places = indexing.not_negative(index, x.extent(dim))

    def put(into: Value, new: Value, how: Arithmetic) -> Value:
        if how == Arithmetic.CONVERT and index.contents() is not None:
            return _write_flat(into, indexing.gather(_places(node, into), dim, index), new.broadcast(index.shape))
        return bounded.scatter_elements(into, places, new.broadcast(index.shape), dim, how)

    combine = Arithmetic.ADD if node.op == "scatter_add" else _REDUCTIONS.get(reduce or "", Arithmetic.CONVERT)
    if not include_self:
        is_extreme = combine in (Arithmetic.MAX, Arithmetic.MIN)
        x = put(x, updates if is_extreme else x.scalar(combine == Arithmetic.MUL), Arithmetic.CONVERT)
    result = put(x, updates, combine)
    if reduce == "mean":
        counts = put(x.scalar(include_self).broadcast(x.shape), x.scalar(1), combine).apply(Arithmetic.MAX, 1)
        result = result / counts if x.is_float else (result - result.modulo(counts)) / counts
    return result.reshape(shape)
