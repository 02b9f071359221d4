"""Ops on sequences and optionals. They only rearrange which tensors are meant, unless they join or split some."""

import itertools

import numpy as np

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.onnx.containers import Items, Nothing, structure_of
from tilecast._frontends.onnx.node import Node, Operand, op
from tilecast._frontends.values import stack


def _items(node: Node, index: int = 0) -> tuple[Value, ...]:
    operand = node.operands[index]
    if not isinstance(operand, Items):
        raise ModelError(f"input {index} must be a sequence, but is {structure_of(operand)}")
    return operand.tensors


def _position(node: Node, last: int) -> int:
    """`last` is the largest that is allowed, and the default."""
    count, (position,) = len(_items(node)), node.static("position", [last])
    if not -count <= position <= last:
        raise ModelError(f"position {position} is outside a sequence of {count}")
    return int(position + count if position < 0 else position)


@op("SequenceEmpty")
def sequence_empty(node: Node) -> Items:
    node.accept("dtype")
    return Items(())


@op("SequenceConstruct")
def sequence_construct(node: Node) -> Items:
    return Items(tuple(node.inputs()))


@op("SequenceLength")
def sequence_length(node: Node) -> Value:
    return node.builder.constant(np.array(len(_items(node)), np.int64))


@op("SequenceAt")
def sequence_at(node: Node) -> Value:
    items, position = _items(node), node.input(1)
    are_alike = len({tuple(x.shape) for x in items}) == 1 and all(x.bounded_axis is None for x in items)
    if are_alike and position.contents() is None:
        return stack(items, 0).gather(position.reshape([]))
    return items[_position(node, len(items) - 1)]


@op("SequenceInsert")
def sequence_insert(node: Node) -> Items:
    items = _items(node)
    at = _position(node, len(items))
    return Items((*items[:at], node.input(1), *items[at:]))


@op("SequenceErase")
def sequence_erase(node: Node) -> Items:
    items = _items(node)
    at = _position(node, len(items) - 1)
    return Items(items[:at] + items[at + 1 :])


@op("SplitToSequence")
def split_to_sequence(node: Node) -> Items:
    x, split, keeps_axis = node.input(), node.optional(1), node.get("keepdims")
    axis = x.axis(node.get("axis"))
    total, sizes = x.extent(axis), node.sizes("split", [1])
    is_list = split is not None and split.rank > 0
    if is_list and len(sizes) == 1 and x.bounded_axis == axis:
        return Items((x,))
    if x.bounded_axis == axis:
        raise UnsupportedError("the size that it splits depends on data, and so would the sequence's structure")
    sizes = node.static("split", [1])
    if min(sizes, default=0) < (0 if is_list else 1) or (is_list and sum(sizes) != total):
        raise ModelError(f"the sizes {sizes} do not split {total} elements")
    if not is_list:
        if total > sizes[0] * _core.MAX_UNROLLED_STEPS:
            raise UnsupportedError(f"its sequence is beyond the limit of {_core.MAX_UNROLLED_STEPS} tensors")
        sizes = [min(sizes[0], total - start) for start in range(0, total, sizes[0])]
    parts = (x.slice(axis, end - size, size) for size, end in zip(sizes, itertools.accumulate(sizes), strict=True))
    return Items(tuple(part if split or keeps_axis else part.squeeze(axis) for part in parts))


@op("ConcatFromSequence")
def concat_from_sequence(node: Node) -> Value:
    items, axis = _items(node), node.get("axis")
    if not items:
        raise ModelError("its sequence is empty")
    if node.get("new_axis"):
        items = tuple(x.unsqueeze(axis + x.rank + 1 if axis < 0 else axis) for x in items)
    axis = items[0].axis(axis) - items[0].rank
    return _core.concat(bounded.matched(items, but=[axis], broadcasts=False), axis)


@op("SequenceMap")
def sequence_map(node: Node) -> list[Items]:
    body, count = node.get("body"), len(_items(node))
    columns = [
        each.tensors if isinstance(each, Items) else (node.input(at),) * count for at, each in enumerate(node.operands)
    ]
    if {len(column) for column in columns} != {count}:
        raise ModelError(f"its sequences have the lengths {[len(column) for column in columns]}, which must be equal")
    rows = [node.run_subgraph(body, arguments) for arguments in zip(*columns, strict=True)]
    return [Items(tuple(row[at] for row in rows)) for at in range(len(body.output))]


def _element(node: Node) -> Operand:
    return (node.operands[0] if node.operands else None) or Nothing()


@op("Optional")
def optional(node: Node) -> Operand:
    node.accept("type")
    return _element(node)


@op("OptionalHasElement")
def optional_has_element(node: Node) -> Value:
    return node.builder.constant(np.array(not isinstance(_element(node), Nothing)))


@op("OptionalGetElement")
def optional_get_element(node: Node) -> Operand:
    if isinstance(_element(node), Nothing):
        raise ModelError("its optional is empty")
    return _element(node)
