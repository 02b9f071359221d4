"""Ops that replace part of a tensor, which is what an assignment in place becomes."""

import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Node, Operand, op
from tilecast._frontends.torch.ops import indexing
from tilecast._frontends.torch.ops.shapes import diagonal, view

_REDUCTIONS = {
    **dict.fromkeys(["add", "sum", "mean"], Arithmetic.ADD),
    **dict.fromkeys(["multiply", "prod"], Arithmetic.MUL),
    "amax": Arithmetic.MAX,
    "amin": Arithmetic.MIN,
}


@op("slice_scatter")
def slice_scatter(node: Node, x: Value, src: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    extent, src = x.extent(dim), node.cast(src)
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
    chosen = view(mask.broadcast(shape), [-1])
    places = chosen.convert(np.int64).cumulate(Arithmetic.ADD, 0, exclusive=True, reverse=False)
    picked = view(source, [-1]).gather(chosen.select(places, places.scalar(0)))
    return mask.select(picked.reshape(shape), x)


def _places(node: Node, x: Value) -> Value:
    return _core.iota(node.builder, math.prod(x.shape)).reshape(x.shape)


def _put(node: Node, x: Value, places: Value, updates: Value, combine: Arithmetic | None) -> Value:
    """Writes each update at its place in the flattened x. Of several for one place, the last wins unless combined."""
    flat, places, updates = view(x, [-1]), view(places, [-1]), view(updates.broadcast(places.shape), [-1])
    contents = places.contents()
    if contents is None or combine is not None:
        return flat.scatter_elements(places, updates, 0, combine or Arithmetic.CONVERT).reshape(x.shape)
    sources = np.arange(flat.extent(0))
    sources[contents] = flat.extent(0) + np.arange(len(contents))
    return _core.concat([flat, updates], 0).gather(node.constant(sources)).reshape(x.shape)


@op("diagonal_scatter")
def diagonal_scatter(node: Node, x: Value, src: Value, offset: int, dim1: int, dim2: int) -> Value:
    return _put(node, x, diagonal(_places(node, x), offset, dim1, dim2), node.cast(src), None)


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
    places = indexing.index(node, _places(node, x), indices)
    values = node.cast(values).reshape(values.shape[max(values.rank - places.rank, 0) :])
    return _put(node, x, places, values, Arithmetic.ADD if accumulate else None)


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
    updates = node.cast(value if src is None else src)
    for axis in range(updates.rank):
        updates = updates.slice(axis, 0, index.extent(axis))
    places = indexing.gather(_places(node, x), dim, index)
    combine = Arithmetic.ADD if node.op == "scatter_add" else _REDUCTIONS.get(reduce or "")
    if not include_self:
        is_extreme = combine in (Arithmetic.MAX, Arithmetic.MIN)
        x = _put(node, x, places, updates if is_extreme else x.scalar(combine == Arithmetic.MUL), None)
    result = _put(node, x, places, updates, combine)
    if reduce != "mean":
        return result
    counts = _put(node, x.scalar(include_self).broadcast(x.shape), places, x.scalar(1), combine).apply(
        Arithmetic.MAX, 1
    )
    return result / counts if x.is_float else (result - result.modulo(counts)) / counts
