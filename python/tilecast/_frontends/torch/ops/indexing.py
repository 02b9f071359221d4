"""Ops that pick or mask elements by indices that may be known only at run time."""

import functools
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Node, known, op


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
    table, places = (each if each.rank else each.reshape([1]) for each in (x, index))
    return table.gather_elements(not_negative(places, table.extent(dim)), dim).reshape(index.shape)


def is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (np.bool_, np.uint8)


def _without_masks(node: Node, indices: Sequence[Value | None]) -> list[Value | None]:
    result: list[Value | None] = []
    for each in indices:
        if each is not None and is_mask(each):
            result += [node.constant(places) for places in known(each, "the elements of a mask").nonzero()]
        else:
            result.append(each)
    return result


@op("index.Tensor", "_unsafe_index.Tensor")
def index(node: Node, x: Value, indices: Sequence[Value | None]) -> Value:
    """NumPy's advanced indexing."""
    given = {axis: each for axis, each in enumerate(_without_masks(node, indices)) if each is not None}
    axes = list(given)
    if len(axes) == 1:
        return x.gather(given[axes[0]], axes[0])
    shape = functools.reduce(node.builder.broadcast_shape, (each.shape for each in given.values()))
    coordinates = _core.concat([each.convert(np.int64).broadcast(shape).unsqueeze(-1) for each in given.values()], -1)
    picked = x.transpose(axes + [axis for axis in range(x.rank) if axis not in given]).gather_slices(coordinates, 0)
    # Neighbouring indices leave their axes in place. Otherwise these come first.
    ahead = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    new = len(shape)
    return picked.transpose([*range(new, new + ahead), *range(new), *range(new + ahead, picked.rank)])


@op("triu", "tril")
def triangle(node: Node, x: Value, diagonal: int) -> Value:
    return x.triangle(node.constant(diagonal, np.int64), node.op == "triu")
