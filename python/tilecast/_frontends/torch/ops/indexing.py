"""Ops that pick or mask elements by indices that may be known only at run time."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends import bounded
from tilecast._frontends.torch.node import Node, Operand, as_value, op
from tilecast._frontends.torch.ops.host import non_zero
from tilecast._frontends.values import row


def not_negative(indices: Value, extent: int) -> Value:
    """Moves negative indices out of range, for ops where they are errors and do not count from the end."""
    return indices.apply(Arithmetic.LESS, 0).select(indices.scalar(extent), indices)


@op("embedding", ignoring=["padding_idx", "scale_grad_by_freq", "sparse"])
def embedding(weight: Value, indices: Value) -> Value:
    return weight.gather(not_negative(indices, weight.extent(0)))


@op("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return x.gather(not_negative(index if index.rank else index.reshape([1]), x.extent(dim)), dim) if x.rank else x


@op("gather", ignoring=["sparse_grad"])
def gather(x: Value, dim: int, index: Value) -> Value:
    if 0 in index.shape:
        return x.scalar(0).broadcast(index.shape)
    table, places = (each if each.rank else each.reshape([1]) for each in (x, index))
    return table.gather_elements(not_negative(places, table.extent(dim)), dim).reshape(index.shape)


def is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (np.bool_, np.uint8)


def _without_masks(node: Node, indices: Sequence[Value | None]) -> Iterator[Value | None]:
    for each in indices:
        if each is not None and is_mask(each):
            places = non_zero(node, each).transpose([1, 0])
            yield from (row(places, axis) for axis in range(each.rank))
        else:
            yield each


@dataclass(frozen=True)
class Selection:
    """What NumPy's advanced indexing picks, as slices of the tensor with its indexed axes moved to the front."""

    order: list[int]  # of the axes after that move
    coordinates: Value  # [picks..., indexed axes]
    result_order: list[int]  # from [picks..., other axes...] to the result

    @classmethod
    def of(cls, node: Node, x: Value, indices: Sequence[Value | None]) -> "Selection":
        given = {axis: each for axis, each in enumerate(_without_masks(node, indices)) if each is not None}
        axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
        given = dict(zip(given, bounded.matched(list(given.values())), strict=True))
        shape = functools.reduce(node.builder.broadcast_shape, (each.shape for each in given.values()))
        columns = [each.convert(np.int64).broadcast(shape).unsqueeze(-1) for each in given.values()]
        # Neighbouring indices leave their axes in place. Otherwise these come first.
        ahead, new = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0, len(shape)
        result_order = [*range(new, new + ahead), *range(new), *range(new + ahead, new + len(others))]
        return cls(axes + others, _core.concat(columns, -1), result_order)


@op("index.Tensor", "_unsafe_index.Tensor", host=True)
def index(node: Node, x: Value, indices: Sequence[Value | None]) -> Value:
    chosen = Selection.of(node, x, indices)
    if chosen.coordinates.extent(-1) == 1:
        return x.pick(chosen.coordinates.squeeze(-1), chosen.order[0])
    return x.transpose(chosen.order).gather_slices(chosen.coordinates, 0).transpose(chosen.result_order)


@op("searchsorted", ignoring=["out_int32"])
def count_below(node: Node, sorted_sequence: Value, x: Operand, right: bool, side: str | None) -> Value:
    """A binary search would branch, so each value is compared with every edge."""
    edges = sorted_sequence
    values = as_value(node.builder, x)
    common = values.dtype if values.is_float and not edges.is_float else edges.dtype
    edges, values = (
        (edges.unsqueeze(-2) if edges.rank > 1 else edges).convert(common),
        values.unsqueeze(-1).convert(common),
    )
    above = values.apply(Arithmetic.LESS if right or side == "right" else Arithmetic.LESS_EQUAL, edges)
    return node.cast(above.invert()).reduce(Arithmetic.ADD, [-1]).squeeze(-1)


@op("bucketize", ignoring=["out_int32"])
def bucketize(node: Node, x: Operand, boundaries: Value, right: bool) -> Value:
    return count_below(node, boundaries, x, right, None)


@op("_embedding_bag", "_embedding_bag_forward_only", ignoring=["scale_grad_by_freq", "sparse"])
def embedding_bag(
    node: Node,
    weight: Value,
    indices: Value,
    offsets: Value,
    mode: int,
    per_sample_weights: Value | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Value]:
    """The modes are the sum, the mean and the maximum."""
    rows, total = embedding(weight, indices), indices.extent(0)
    rows = rows * per_sample_weights.unsqueeze(1) if per_sample_weights else rows
    edges = offsets if include_last_offset else offsets.pad_with([0], [1], offsets.scalar(total))
    reached = edges.convert(np.int64).unsqueeze(1).apply(Arithmetic.LESS_EQUAL, _core.iota(node.builder, total))
    in_bag = reached.slice_between(0, 0, -1, 1).apply(Arithmetic.XOR, reached.slice(0, 1, edges.extent(0) - 1))
    in_bag = in_bag.apply(Arithmetic.AND, indices.apply(Arithmetic.EQUAL, padding_idx).invert())
    counts = node.cast(in_bag).reduce(Arithmetic.ADD, [1])
    if mode == 2:
        largest = in_bag.unsqueeze(2).select(rows, rows.scalar(-np.inf)).reduce(Arithmetic.MAX, [1]).squeeze(1)
        return [counts.apply(Arithmetic.EQUAL, 0).select(counts, largest)]
    sums = node.cast(in_bag).matmul(rows)
    return [sums / counts.apply(Arithmetic.MAX, 1) if mode == 1 else sums]


@op("triu", "tril")
def triangle(node: Node, x: Value, diagonal: int) -> Value:
    return x.triangle(node.constant(diagonal, np.int64), node.op == "triu")
