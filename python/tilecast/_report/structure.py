"""The data of a report's graph and of its roll-up by module."""

from collections.abc import Iterator, Sequence

from tilecast._analysis.modules import Module, roll_up
from tilecast._analysis.nodes import FIGURES, Node, Outline, tensor_bytes
from tilecast._wording import Record, printable

_EXPORTERS_PREFIX = "node_"


def _figures(outline: Outline, nodes: Sequence[Node]) -> Record:
    weights = {at for node in nodes for at in node.inputs if outline.tensors[at]["role"] == "weights"}
    totals = {key: sum(node.figures[key] for node in nodes) for key in FIGURES}
    return totals | {"weights_bytes": sum(tensor_bytes(outline.tensors[at]) for at in weights)}


def _ends(outline: Outline, nodes: Sequence[Node]) -> Record:
    """The first tensor that comes in from outside, and the last that is written."""
    written = [at for node in nodes for at in node.outputs]
    inside = set(written)
    read = (at for node in nodes for at in node.inputs if at not in inside and outline.tensors[at]["role"] != "weights")
    return {"input": next(read, None), "output": written[-1] if written else None}


def _rows(outline: Outline, module: Module, depth: int) -> Iterator[Record]:
    """What is in a module, in the order in which it starts. A row with a `node` is a single layer."""
    children = {child.members[0]: child for child in module.children}
    for first in sorted([*module.own, *children]):
        child = children.get(first)
        nodes = [outline.nodes[at] for at in (child.members if child else [first])]
        row = {"name": printable(child.name if child else nodes[0].name), "depth": depth, "layers": len(nodes)}
        yield row | {"node": None if nodes[1:] else first} | _figures(outline, nodes) | _ends(outline, nodes)
        if child and nodes[1:]:
            yield from _rows(outline, child, depth + 1)


def structure_data(outline: Outline) -> Record:
    joins: dict[str, int] = {}
    nodes = [
        {
            "name": printable(node.name),
            "kind": printable(node.kind),
            "sources": list(map(printable, node.sources)),
            "module": printable(".".join(node.module)),
            "join": None if node.join is None else joins.setdefault(node.join, len(joins)),
            "limit": node.limit,
            "inputs": node.inputs,
            "outputs": node.outputs,
            **_figures(outline, [node]),
        }
        for node in outline.nodes
    ]
    return {
        "nodes": nodes,
        "tensors": [each | {"name": printable(each["name"]), "bytes": tensor_bytes(each)} for each in outline.tensors],
        "edges": list(outline.edges()),
        "modules": list(_rows(outline, roll_up([node.module for node in outline.nodes]), 0)),
    }


def layer_labels(outline: Outline, layers: Sequence[str]) -> list[Record]:
    """For each layer, a short name and a module: those of its first node."""
    first = {node.join: node for node in reversed(outline.nodes)} | {node.name: node for node in outline.nodes}

    def labels(layer: str) -> Record:
        node = first.get(layer) or Node(layer, "", [layer])
        label = node.sources[0].removeprefix(_EXPORTERS_PREFIX) + ("" if node.name == layer else "+")
        return {"label": printable(label), "module": list(map(printable, node.module))}

    return list(map(labels, layers))
