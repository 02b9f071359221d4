"""Changes that a model's owner could make, each as a graph and the options to compile it with."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilecast import _core
from tilecast._compile import NARROW_PRECISIONS
from tilecast._errors import Error
from tilecast._wording import Record, shortened
from tilecast.graph import Graph, Node, Value

_BATCH_FACTOR = 4
_MOST_SIZES = 2
_MOST_CUT = 0.125
_MOST_GROWTH = 0.25
_MOST_HOST_OPS = 3
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Variant:
    subject: str
    cause: str
    change: str
    graph: _core.Graph
    options: dict[str, Any] = field(default_factory=dict)
    caveat: str = ""
    samples: float = 1  # that a call handles, for each that it did
    least_gain: float = 0.01


def batch_variants(graph: _core.Graph) -> Iterator[Variant]:
    """The batch is the inputs' first axis, or their second if ops mix the first, as in a recurrent network."""
    shape = next((node.shape for node in _core.nodes_of(graph) if node.op == "input" and node.shape), [])
    for axis, size in enumerate(shape[:2]):
        # The last axis holds features, even where no op mixes them.
        larger = None if axis and axis + 1 == len(shape) else _core.change_size(graph, size, size * _BATCH_FACTOR, axis)
        if larger is not None:
            change = f"a batch of {size * _BATCH_FACTOR} in place of {size}"
            yield Variant("batch", "Batch", change, larger, samples=_BATCH_FACTOR)
            return


def precision_variants(graph: _core.Graph, summary: Record, options: Mapping[str, Any]) -> Iterator[Variant]:
    def variant(change: str, **changed: str) -> Variant:
        return Variant("precision", "Precision", change, graph, changed, "Test the values with `tilecast check`.")

    if summary["precision"] == "f32":
        yield variant("computing in f16", precision="f16")
    if summary["precision"] in NARROW_PRECISIONS or not summary["macs"]:
        return
    if options["weights"] is None:
        for precision in NARROW_PRECISIONS:
            yield variant(f"computing in {precision}", precision=precision)
        yield variant("storing the weights in int8", weights="int8")
    if options["weights"] != "int4":
        yield variant("storing the weights in int4", weights="int4")


def _macs_by_size(graph: _core.Graph) -> Counter[int]:
    """For each size, the MACs of the products that have it as their rows, depth or columns."""
    nodes, macs = _core.nodes_of(graph), Counter[int]()
    for node in nodes:
        if node.op not in ("matmul", "conv", "attention"):
            continue
        second = nodes[node.inputs[1]].shape
        work = math.prod(node.shape) * (math.prod(second[:-1]) if node.op == "conv" else second[-2])
        for size in {*second[-2:], *([] if node.op == "conv" else node.shape[-2:])}:
            macs[size] += work
    return macs


def size_variants(graph: _core.Graph, settings: Record) -> Iterator[Variant]:
    """The nearest sizes that fill the MAC array, for those that leave most of it idle."""
    steps = sorted({settings["engine.mac_depth"], settings["engine.mac_columns"]})
    macs = _macs_by_size(graph)
    idle = {size: work * (-size % steps[-1]) / size for size, work in macs.items() if size > steps[0]}
    tried = 0
    for size in sorted(idle, key=lambda size: -idle[size]):
        if tried == _MOST_SIZES or macs[size] <= _LEAST_SHARE * max(macs.values()) or not idle[size]:
            continue
        below = [other for step in steps if size * (1 - _MOST_CUT) <= (other := size - size % step) < size]
        above = [other for step in steps if size < (other := size + -size % step) <= size * (1 + _MOST_GROWTH)]
        changed = {other: _core.change_size(graph, size, other, None) for other in [*below[-1:], *above[-1:]]}
        tried += any(each is not None for each in changed.values())
        for other, each in changed.items():
            if each is not None:
                # Any smaller size saves its share of the work. An awkward one saves more.
                least_gain = max(0.01, 2 * (1 - other / size))
                caveat = "That changes the model." if other < size else "Padding can give that size."
                change = f"{other:,} in place of {size:,}"
                yield Variant("size", "An awkward size", change, each, caveat=caveat, least_gain=least_gain)


def _stand_in(node: Node) -> Value:
    """About the least work on the device that needs all the op's operands, and gives a result of its type."""
    operands = [each.value for each in node.inputs if each.op != "literal" and 0 not in each.shape]
    count, made = math.prod(node.shape), None
    for operand in sorted(operands, key=lambda each: -math.prod(each.shape)):
        flat = operand.reshape([math.prod(operand.shape)])
        part = flat.slice(0, 0, count if flat.shape[0] >= count else 1).convert(np.float32).broadcast([count])
        made = part if made is None else made + part
    return node.inputs[0].value if made is None else made.convert(node.dtype).reshape(node.shape)


def _without(graph: _core.Graph, layers: set[str]) -> _core.Graph | None:
    replaced = []

    def rule(node: Node) -> Value | None:
        if node.op != "host" or layers.isdisjoint(node.layers) or not node.inputs:
            return None
        replaced.append(node)
        return _stand_in(node)

    try:
        rewritten = Graph(graph).rewrite(rule)._core
    except Error:
        return None
    return rewritten if replaced else None


def host_variants(
    graph: _core.Graph, summary: Record, sources: Mapping[str, list[str]], options: Mapping[str, Any]
) -> Iterator[Variant]:
    """`sources` gives the model's layers in each of the summary's. Ops that are there for one reason go together."""
    if options["host"] == "needed":
        yield Variant("host", "Small work at the end", "leaving it to the host", graph, {"host": "faster"})
    time_us = {layer["name"]: layer["time_us"] for layer in summary["layers"]}
    by_reason: dict[str, list[str]] = defaultdict(list)
    for name in sorted(summary["host_ops"], key=lambda name: -time_us.get(name, 0)):
        by_reason[summary["host_reasons"][name]].append(name)
    for reason, names in list(by_reason.items())[:_MOST_HOST_OPS]:
        without = _without(graph, {source for name in names for source in sources.get(name, [name])})
        if without is not None:
            ops = shortened(names[0]) + (f" and {len(names) - 1} like it" if names[1:] else "")
            caveat = f"It is there because {reason.rstrip('.')}. What takes its place will cost some of that gain."
            yield Variant("host", "An op on the host", f"doing without {ops}", without, caveat=caveat)
