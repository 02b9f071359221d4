"""Ops that rearrange elements by a pattern that is known when compiling."""

import math

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import Node, op


@op("Reshape")
def reshape(node: Node) -> Value:
    x, (wanted, varying), keep_zeros = node.input(), node.sizes("shape"), node.get("allowzero")
    shape = [x.extent(axis) if size == 0 and not keep_zeros else size for axis, size in enumerate(wanted)]
    if shape.count(-1) == 1:
        known = -math.prod(shape)
        if known <= 0 or math.prod(x.shape) % known:
            raise ModelError(f"the shape {x.shape} cannot be reshaped to {wanted}")
        shape[shape.index(-1)] = math.prod(x.shape) // known
    y = x.reshape(shape)
    follows_data = varying.keys() | {axis for axis, size in enumerate(wanted) if size <= 0}
    if y.bounded_axis not in follows_data if y.bounded_axis is not None else varying:
        raise UnsupportedError("it moves a size that depends on data to another axis; cut the model before this layer")
    return y


@op("Flatten")
def flatten(node: Node) -> Value:
    x, axis = node.input(), node.get("axis")
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze")
def squeeze(node: Node) -> Value:
    x = node.input()
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {x.axis(axis) for axis in node.static("axes", ones)}
    if not axes.issubset(ones):
        raise ModelError(f"the axes {sorted(axes)} of the shape {x.shape} are not all of size 1")
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


@op("Unsqueeze")
def unsqueeze(node: Node) -> Value:
    x, given = node.input(), node.static("axes")
    rank = x.rank + len(given)
    axes = {axis % rank for axis in given if -rank <= axis < rank}
    if len(axes) != len(given):
        raise ModelError(f"the axes {given} must be distinct axes of a result of rank {rank}")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in axes else next(sizes) for axis in range(rank)])


@op("Transpose")
def transpose(node: Node) -> Value:
    return node.input().transpose(node.get("perm", range(node.input().rank)[::-1]))


def broadcast_to_sizes(node: Node, x: Value, name: str) -> Value:
    sizes, varying = node.sizes(name)
    y = x.broadcast(node.builder.broadcast_shape(x.shape, sizes))
    for position, count in varying.items():
        if y.bounded_axis != y.axis(position - len(sizes)):
            y = y.bounded(position - len(sizes), count)
    return y


@op("Expand")
def expand(node: Node) -> Value:
    return broadcast_to_sizes(node, node.input(), "shape")


@op("Tile")
def tile(node: Node) -> Value:
    return node.input().tile(node.static("repeats"))


@op("Concat")
def concat(node: Node) -> Value:
    return _core.concat(node.inputs(), node.get("axis"))


@op("Split")
def split(node: Node) -> list[Value]:
    x, axis, count = node.input(), node.get("axis"), node.output_count
    if node.get("num_outputs", count) != count:
        raise ModelError(f"num_outputs is {node.get('num_outputs')}, but it has {count} outputs")
    total, each = x.extent(axis), -(-x.extent(axis) // count)
    sizes = node.static("split") or [max(min(each, total - part * each), 0) for part in range(count)]
    if len(sizes) != count or sum(sizes) != total:
        raise ModelError(f"the sizes {sizes} do not split {total} elements into {count} outputs")
    return [x.slice(axis, sum(sizes[:part]), size) for part, size in enumerate(sizes)]


def _first(x: Value, axis: int, count: Value, *, forwards: bool) -> Value:
    known = count.size_range()
    if not forwards or known is None or min(known.at_zero + known.at_bounds) < 0:
        raise UnsupportedError("an end that depends on data must not be negative, nor must its start and its step")
    whole = x.padded() if x.bounded_axis == x.axis(axis) else x
    return whole.bounded(axis, count.convert("int64").apply(Arithmetic.MIN, x.size_along(axis)))


def _pad_real_end(x: Value, axis: int, amount: Value, fill: Value) -> Value:
    """Pads an axis whose size depends on data, usually up to a fixed size."""
    size = x.size_along(axis) + amount
    known = size.size_range()
    if known is None or known.at_bounds < known.at_zero:
        raise UnsupportedError("it pads to a size that has no bound; cut the model before this layer")
    after = [known.at_bounds[0] - x.extent(axis) if other == axis else 0 for other in range(x.rank)]
    y = x.padded(fill).pad_with([0] * x.rank, after, fill)
    return y.bounded(axis, size) if known.varies[0] else y


@op("Slice")
def slice_(node: Node) -> Value:
    x, starts, (ends, varying) = node.input(), node.static("starts"), node.sizes("ends")
    axes, steps = node.static("axes", range(len(starts))), node.static("steps", [1] * len(starts))
    for position, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        if position in varying:
            x = _first(x, axis, varying[position], forwards=min(start, step) >= 0)
        x = x.slice_between(axis, start, end, step)
    return x


@op("Pad")
def pad(node: Node) -> Value:
    x = node.input()
    (pads, varying), axes = node.sizes("pads"), node.static("axes", range(x.rank))
    if len(pads) != 2 * len(axes):
        raise ModelError(f"it needs two amounts for each of {len(axes)} axes, but has {pads}")
    before, after = [0] * x.rank, [0] * x.rank
    for position, axis in enumerate(axes):
        before[x.axis(axis)], after[x.axis(axis)] = pads[position], pads[position + len(axes)]
    fill = node.optional(2) or x.scalar(node.get("value", 0))
    border = node.choice("mode", {"constant": None} | {border.name.lower(): border for border in _core.Border})
    for position, amount in varying.items():
        axis = x.axis(axes[position - len(axes)])
        if position < len(axes) or axis != x.bounded_axis or border is not None:
            raise UnsupportedError("only constant padding at the end of an axis may depend on data")
        x, after[axis] = _pad_real_end(x, axis, amount, fill.reshape([])), 0
    return x.pad_with(before, after, fill) if border is None else x.pad_border(before, after, border)


@op("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Value:
    move = Value.depth_to_space if node.op == "DepthToSpace" else Value.space_to_depth
    return move(node.input(), node.get("blocksize"), node.choice("mode", {"DCR": False, "CRD": True}, "DCR"))
