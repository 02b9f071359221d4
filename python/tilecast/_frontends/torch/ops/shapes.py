"""Views, joins and padding."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch.fx.experimental.symbolic_shapes import free_symbols

from tilecast import _core
from tilecast._core import Border, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size, Sizes
from tilecast._frontends.torch.node import Ints, Node, op
from tilecast._frontends.torch.ops.rows import turned_back
from tilecast._frontends.torch.weights import memory_order
from tilecast._frontends.values import flat, without_axes

_BORDERS = {"reflect": Border.REFLECT, "replicate": Border.EDGE, "circular": Border.WRAP}


@op("view", "_unsafe_view")
def view(x: Value, size: Sizes) -> Value:
    if not bounded.is_fixed(x, size):
        return bounded.reshape(x, size)
    extents = bounded.fixed_amounts(size)
    others = math.prod(extent for extent in extents if extent != -1)
    return x.reshape([math.prod(x.shape) // max(others, 1) if extent == -1 else extent for extent in extents])


@op("permute")
def permute(node: Node, x: Value, dims: Ints) -> Value:
    return turned_back(node, [x.axis(dim) for dim in dims]) or x.transpose(dims)


@op("expand", ignoring=["implicit"])
def expand(node: Node, x: Value, size: Sizes) -> Value:
    return bounded.spread(node.builder, x, [1 if each == -1 else each for each in size])


@op("squeeze.dim", "squeeze.dims")
def squeeze(x: Value, dim: int | Ints) -> Value:
    axes = [dim] if isinstance(dim, int) else dim
    return without_axes(x, [axis for axis in axes if x.rank and x.extent(axis) == 1])


@op("unsqueeze")
def unsqueeze(x: Value, dim: int) -> Value:
    return x.unsqueeze(dim)


def places_from(node: Node, start: Value, count: Any, step: int) -> Value:
    """Those of a slice whose start depends on data. `count` is its size as traced."""
    if free_symbols(count):
        raise UnsupportedError("a start that depends on data needs a fixed length; use narrow, or index with a tensor")
    return node.constant(np.arange(int(count)) * step) + start.convert(np.int64)


@op("slice")
def slice_between(node: Node, x: Value, dim: int, start: Size | None, end: Size | None, step: int) -> Value:
    if isinstance(start, Value) and not free_symbols(node.fx.meta["val"].shape[dim]):
        return x.gather(places_from(node, start, node.fx.meta["val"].shape[dim], step), dim)
    return bounded.slice_between(x, dim, start or 0, x.extent(dim) if end is None else end, step)


@op("select")
def select(node: Node, x: Value, dim: int, index: Size) -> Value:
    return x.pick(node.cast(index, np.int64), dim)


@op("split_with_sizes")
def split(x: Value, split_sizes: Sizes, dim: int) -> list[Value]:
    if x.is_bounded(dim) or any(isinstance(size, Value) for size in split_sizes):
        return bounded.split(x, dim, split_sizes)
    sizes = bounded.fixed_amounts(split_sizes)
    return [x.slice(dim, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


@op("cat")
def cat(node: Node, tensors: Sequence[Value], dim: int) -> Value:
    # A tensor of shape [0] joins those of any rank.
    parts = [node.cast(each) for each in tensors if each.shape != [0]]
    return bounded.concat(parts, dim) if parts else tensors[0]


@op("flip")
def flip(x: Value, dims: Ints) -> Value:
    for axis in dims if x.rank else []:
        x = x.flip(axis)
    return x


@op("roll")
def roll(x: Value, shifts: Ints, dims: Ints) -> Value:
    if not dims:
        return roll(flat(x), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, dims, strict=True):
        cut = -shift % max(x.extent(axis), 1)
        x = _core.concat([x.slice(axis, cut, x.extent(axis) - cut), x.slice(axis, 0, cut)], axis)
    return x


@op("repeat")
def repeat(x: Value, repeats: Sizes) -> Value:
    return bounded.tile(x.reshape([1] * (len(repeats) - x.rank) + x.shape), repeats)


@op("unfold")
def unfold(node: Node, x: Value, dimension: int, size: int, step: int) -> Value:
    axis, starts = x.axis(dimension), np.arange(0, x.extent(dimension) - size + 1, step)
    return x.gather(node.constant(starts[:, None] + np.arange(size)), axis).move_axis(axis + 1, -1)


@op("diagonal")
def diagonal(x: Value, offset: int, dim1: int, dim2: int) -> Value:
    pair, rows, columns = [x.axis(dim1), x.axis(dim2)], x.extent(dim1), x.extent(dim2)
    moved = x.transpose([axis for axis in range(x.rank) if axis not in pair] + pair)
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    first = max(offset, -offset * columns) if count else 0
    return moved.reshape([*moved.shape[:-2], rows * columns]).slice(-1, first, count, columns + 1)


def strided_places(node: Node, x: Value, size: Ints, stride: Ints, offset: int | None) -> tuple[list[int], Value]:
    """Strides address PyTorch's memory. Gives the order of x's axes there, and a view's places in x so flattened."""
    example = node.example(0)
    positions = np.asarray(sum(np.ix_(*(np.arange(n) * step for n, step in zip(size, stride, strict=True)))), np.int64)
    positions = positions + (0 if offset is None else offset - int(example.storage_offset()))
    is_inside = np.all((positions >= 0) & (positions < math.prod(x.shape)))
    order = memory_order(example)
    if not is_inside or not example.permute(order).is_contiguous():
        raise UnsupportedError("it may read memory outside its input; call contiguous() or clone() on that first")
    return order, node.constant(positions)


@op("as_strided")
def as_strided(node: Node, x: Value, size: Ints, stride: Ints, storage_offset: int | None) -> Value:
    order, places = strided_places(node, x, size, stride, storage_offset)
    return flat(x.transpose(order)).gather(places)


@op("pad", "constant_pad_nd")
def pad_any(node: Node, x: Value, pad: Sizes, value: float | None, mode: str = "constant") -> Value:
    # PyTorch lists pairs, from the last axis backwards.
    amounts: Sizes = [*pad, *[0] * (2 * x.rank - len(pad))][::-1]
    if mode == "constant":
        return bounded.pad_with(x, amounts[1::2], amounts[::2], node.cast(value or 0))
    fixed = np.array(bounded.fixed_amounts(amounts))
    # Only circular padding crops first.
    grown = fixed if mode == "circular" else np.maximum(fixed, 0)
    result = x.pad_border(grown[1::2].tolist(), grown[::2].tolist(), _BORDERS[mode])
    return result.pad_with((fixed - grown)[1::2].tolist(), (fixed - grown)[::2].tolist(), node.cast(0))


@op(*(f"{kind}_pad{count}d" for kind in ("reflection", "replication") for count in (1, 2, 3)))
def pad_border(node: Node, x: Value, padding: Ints) -> Value:
    return pad_any(node, x, padding, None, "reflect" if node.op.startswith("reflection") else "replicate")
