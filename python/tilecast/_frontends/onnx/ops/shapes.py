"""Ops that rearrange elements by a pattern that is known when compiling."""

import math

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._frontends import bounded
from tilecast._frontends.given_bounds import has_bound
from tilecast._frontends.onnx.node import Node, op


@op("Reshape")
def reshape(node: Node) -> Value:
    x, sizes, keep_zeros = node.input(), node.sizes("shape"), node.get("allowzero")
    if x.bounded_axis is None and all(isinstance(size, Value) and not has_bound(size) for size in sizes):
        sizes = node.static("shape")  # no bound would tell its -1 from a size
    own = bounded.sizes_of(x)
    wanted = [own[axis] if size == 0 and not keep_zeros else size for axis, size in enumerate(sizes)]
    if not bounded.is_fixed(x, wanted):
        return bounded.reshape(x, wanted)
    shape = bounded.fixed_amounts(wanted)
    if shape.count(-1) == 1:
        known = -math.prod(shape)
        if known <= 0 or math.prod(x.shape) % known:
            raise ModelError(f"the shape {x.shape} cannot be reshaped to {sizes}")
        shape[shape.index(-1)] = math.prod(x.shape) // known
    return x.reshape(shape)


@op("Flatten")
def flatten(node: Node) -> Value:
    x, axis = node.input(), node.get("axis")
    axis = axis if axis == x.rank else x.axis(axis)
    if x.bounded_axis is not None:
        return x.reshape_live([bounded.element_count(x, axes) for axes in (range(axis), range(axis, x.rank))])
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@op("Squeeze")
def squeeze(node: Node) -> Value:
    x = node.input()
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = {x.axis(axis) for axis in node.static("axes", ones)}
    if not axes.issubset([*ones, *x.counts]):
        raise ModelError(f"the axes {sorted(axes)} of the shape {x.shape} are not all of size 1")
    return bounded.squeeze(x, axes)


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


@op("Expand")
def expand(node: Node) -> Value:
    return bounded.expand(node.builder, node.input(), node.sizes("shape"))


@op("Tile")
def tile(node: Node) -> Value:
    return bounded.tile(node.input(), node.sizes("repeats"))


@op("Concat")
def concat(node: Node) -> Value:
    return bounded.concat(node.inputs(), node.get("axis"))


@op("Split")
def split(node: Node) -> list[Value]:
    x, axis, count = node.input(), node.get("axis"), node.output_count
    if node.get("num_outputs", count) != count:
        raise ModelError(f"num_outputs is {node.get('num_outputs')}, but it has {count} outputs")
    sizes = node.sizes("split")
    if x.is_bounded(axis) or any(isinstance(size, Value) for size in sizes or []):
        share = (x.size_along(axis) + (count - 1)) / count
        sizes = sizes or [
            (x.size_along(axis) - share * part).relu().apply(Arithmetic.MIN, share) for part in range(count)
        ]
        return bounded.split(x, axis, sizes)
    total, each = x.extent(axis), -(-x.extent(axis) // count)
    sizes = sizes or [max(min(each, total - part * each), 0) for part in range(count)]
    if len(sizes) != count or sum(sizes) != total:
        raise ModelError(f"the sizes {sizes} do not split {total} elements into {count} outputs")
    return [x.slice(axis, sum(sizes[:part]), size) for part, size in enumerate(sizes)]


@op("Slice")
def slice_(node: Node) -> Value:
    x, starts, ends = node.input(), node.sizes("starts"), node.sizes("ends")
    axes, steps = node.static("axes", range(len(starts))), node.static("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = bounded.slice_between(x, axis, start, end, step)
    return bounded.folded(x)


@op("Pad")
def pad(node: Node) -> Value:
    x = node.input()
    pads, axes = node.sizes("pads"), node.static("axes", range(x.rank))
    if len(pads) != 2 * len(axes):
        raise ModelError(f"it needs two amounts for each of {len(axes)} axes, but has {len(pads)} in all")
    before, after = [0] * x.rank, [0] * x.rank
    for position, axis in enumerate(axes):
        before[x.axis(axis)], after[x.axis(axis)] = pads[position], pads[position + len(axes)]
    fill = node.optional(2) or x.scalar(node.get("value", 0))
    border = node.choice("mode", {"constant": None} | {border.name.lower(): border for border in _core.Border})
    if border is None:
        return bounded.pad_with(x, before, after, fill)
    return x.pad_border(bounded.fixed_amounts(before), bounded.fixed_amounts(after), border)


@op("DepthToSpace", "SpaceToDepth")
def move_blocks(node: Node) -> Value:
    move = Value.depth_to_space if node.op == "DepthToSpace" else Value.space_to_depth
    return move(node.input(), node.get("blocksize"), node.choice("mode", {"DCR": False, "CRD": True}, "DCR"))
