"""Views, joins and padding."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Border, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.node import Ints, Node, Sizes, bound_of, op, sizes_of, spread
from tilecast._frontends.torch.weights import memory_order

_BORDERS = {"reflect": Border.REFLECT, "replicate": Border.EDGE, "circular": Border.WRAP}


def flat(x: Value) -> Value:
    return x.reshape([math.prod(x.shape)])


@op("view", "_unsafe_view")
def view(x: Value, size: Sizes) -> Value:
    extents = [bound_of(each) for each in size]
    others = math.prod(extent for extent in extents if extent != -1)
    return x.reshape([math.prod(x.shape) // max(others, 1) if extent == -1 else extent for extent in extents])


@op("permute")
def permute(x: Value, dims: Ints) -> Value:
    return x.transpose(dims)


@op("expand", ignoring=["implicit"])
def expand(x: Value, size: Sizes) -> Value:
    own = sizes_of(x)
    return spread(x, [own[axis - len(size)] if each == -1 else each for axis, each in enumerate(size)])


@op("squeeze.dim", "squeeze.dims")
def squeeze(x: Value, dim: int | Ints) -> Value:
    axes = {x.axis(axis) for axis in ([dim] if isinstance(dim, int) else dim) if x.rank}
    return x.reshape([extent for axis, extent in enumerate(x.shape) if extent != 1 or axis not in axes])


@op("unsqueeze")
def unsqueeze(x: Value, dim: int) -> Value:
    return x.unsqueeze(dim)


@op("slice")
def slice_between(x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return x.slice_between(dim, start or 0, x.extent(dim) if end is None else end, step)


@op("select")
def select(node: Node, x: Value, dim: int, index: int | Value) -> Value:
    return x.gather(node.cast(index, np.int64), dim)


@op("split_with_sizes")
def split(x: Value, split_sizes: Ints, dim: int) -> list[Value]:
    return [
        x.slice(dim, end - size, size) for size, end in zip(split_sizes, itertools.accumulate(split_sizes), strict=True)
    ]


@op("cat")
def cat(node: Node, tensors: Sequence[Value], dim: int) -> Value:
    # A tensor of shape [0] joins those of any rank.
    parts = [node.cast(each) for each in tensors if each.shape != [0]]
    return _core.concat(parts, dim) if parts else tensors[0]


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
def repeat(x: Value, repeats: Ints) -> Value:
    return x.reshape([1] * (len(repeats) - x.rank) + x.shape).tile(repeats)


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


@op("as_strided")
def as_strided(node: Node, x: Value, size: Ints, stride: Ints, storage_offset: int | None) -> Value:
    """Strides address PyTorch's memory, so the input is first put in the order that it has there."""
    example = node.example(0)
    positions = np.asarray(sum(np.ix_(*(np.arange(n) * step for n, step in zip(size, stride, strict=True)))), np.int64)
    positions = positions + (0 if storage_offset is None else storage_offset - int(example.storage_offset()))
    is_inside = np.all((positions >= 0) & (positions < math.prod(x.shape)))
    order = memory_order(example)
    if not is_inside or not example.permute(order).is_contiguous():
        raise UnsupportedError("it may read memory outside its input; call contiguous() or clone() on that first")
    return flat(x.transpose(order)).gather(node.constant(positions))


def _amounts(x: Value, pad: Ints) -> tuple[list[int], list[int]]:
    """PyTorch lists pairs, from the last axis backwards."""
    full = [*pad, *[0] * (2 * x.rank - len(pad))]
    return full[0::2][::-1], full[1::2][::-1]


@op("pad", "constant_pad_nd")
def pad_any(node: Node, x: Value, pad: Ints, value: float | None, mode: str = "constant") -> Value:
    if mode == "constant":
        return x.pad_with(*_amounts(x, pad), node.cast(value or 0))
    if min(pad, default=0) >= 0 or mode == "circular":
        return x.pad_border(*_amounts(x, pad), _BORDERS[mode])
    grown = x.pad_border(*_amounts(x, [max(amount, 0) for amount in pad]), _BORDERS[mode])
    return pad_any(node, grown, [min(amount, 0) for amount in pad], 0)


@op(*(f"{kind}_pad{count}d" for kind in ("reflection", "replication") for count in (1, 2, 3)))
def pad_border(node: Node, x: Value, padding: Ints) -> Value:
    return pad_any(node, x, padding, None, "reflect" if node.op.startswith("reflection") else "replicate")
