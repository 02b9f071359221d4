"""Puts a graph's nodes in an order in which they can be translated."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from tilecast._errors import ModelError


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from the scopes around them."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {entry.name for entry in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in names_read(inner)] + [output.name for output in graph.output]
        names += [name for name in read if name not in own]
    return names


def has_op(node: onnx.NodeProto, op: str) -> bool:
    """Whether the node is of this type, or a node within it is."""
    return node.op_type == op or any(has_op(inner, op) for graph in subgraphs(node) for inner in graph.node)


def downstream(nodes: Sequence[onnx.NodeProto], start: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Those of the ordered nodes that depend on `start`."""
    reached = set(filter(None, start.output))
    for node in nodes:
        if not reached.isdisjoint(names_read(node)):
            reached.update(filter(None, node.output))
            yield node


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, each after its operands, and otherwise in the file's order."""
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if makers.setdefault(name, position) != position:
                raise ModelError(f"two nodes both make the value '{name}'")
    operands = [[makers[name] for name in names_read(node) if name in makers] for node in nodes]
    needed = _depth_first(nodes, operands, [makers[name] for name in outputs if name in makers])
    return [nodes[position] for position in _depth_first(nodes, operands, sorted(needed))]


def _depth_first(nodes: Sequence[onnx.NodeProto], operands: list[list[int]], roots: list[int]) -> list[int]:
    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = roots[::-1]  # a position enters its node, and its complement leaves it
    while stack:
        position = stack.pop()
        if position < 0:
            done[~position] = None
        elif position not in entered:
            entered.add(position)
            stack += [~position, *operands[position]]
        elif position not in done:
            raise ModelError(f"the graph has a cycle through the value '{nodes[position].output[0]}'")
    return list(done)
