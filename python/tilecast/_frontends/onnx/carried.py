"""Takes containers through If and Loop, and narrow tensors through views, whose translations see only plain tensors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.onnx.containers import Container, flattened, regrouped, structure_of
from tilecast._frontends.onnx.narrow import Narrow
from tilecast._frontends.onnx.node import NeedsConstantError, Node, Operand
from tilecast._frontends.onnx.tensors import StoredTensor
from tilecast._frontends.values import stack

_Translate = Callable[[Node], Sequence[Any]]
_CONTROLS = 2  # a Loop's trip count and condition, and its body's
_MOVES = {
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
}
_MEASURES = {"Shape", "Size"}


class _StructureChangesError(Exception):
    """A trip changes the structure of what the loop carries."""


def _structures(operands: Sequence[Any]) -> list[str]:
    return [structure_of(each) for each in operands]


def _branch(node: Node, translate: _Translate) -> Sequence[Operand | None]:
    branches: list[list[Any]] = []

    def run_body(body: _core.Body, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        branches.append(node.run_body(body, graph, arguments))
        first, last = _structures(branches[0]), _structures(branches[-1])
        if first != last and len(first) == len(last):
            raise NeedsConstantError(
                f"its branches give {first} and {last}; make them give one structure", node.input().inputs_behind()
            )
        return flattened(branches[-1])

    results = translate(replace(node, run_body=run_body))
    return regrouped(results, branches[0]) if branches else results


def _steady_loop(node: Node, translate: _Translate) -> Sequence[Operand | None]:
    carried = node.operands[_CONTROLS:]

    def run(runner: Callable[[list[Any]], list[Any]], arguments: Sequence[Value]) -> list[Value]:
        results = runner([*arguments[:_CONTROLS], *regrouped(arguments[_CONTROLS:], carried)])
        if _structures(results[1 : 1 + len(carried)]) != _structures(carried):
            raise _StructureChangesError
        return flattened(results)

    def for_each_tensor(names: Sequence[str]) -> list[str]:
        repeated = [name for name, each in zip(names, carried, strict=False) for _ in flattened([each])]
        return [*repeated, *names[len(carried) :]]

    # The translation counts the body's inputs and outputs, so it is shown a body with one for each tensor.
    graph, shown = node.get("body"), onnx.AttributeProto()
    shown.CopyFrom(node.attributes["body"])
    for ports, start in [(shown.g.input, _CONTROLS), (shown.g.output, 1)]:
        names = [port.name for port in ports]
        del ports[start:]
        ports.extend(onnx.ValueInfoProto(name=name) for name in for_each_tensor(names[start:]))
    flat = replace(
        node,
        operands=flattened(node.operands),
        attributes={"body": shown},
        outputs=for_each_tensor(node.outputs),
        run_subgraph=lambda _, arguments: run(lambda given: node.run_subgraph(graph, given), arguments),
        run_body=lambda body, _, arguments: run(lambda given: node.run_body(body, graph, given), arguments),
    )
    return regrouped(translate(flat), carried)


def _growing_loop(node: Node) -> Sequence[Operand | None]:
    """Unrolled, for as long as its condition is known to hold."""
    graph, limit = node.get("body"), _core.MAX_UNROLLED_STEPS
    state = [each if isinstance(each, Container) else node.input(at) for at, each in enumerate(node.operands) if at > 1]
    (trips,), (holds,) = node.static("M", [limit + 1]), node.static("cond", [True])
    rows: list[list[Value]] = []
    while holds and len(rows) < trips:
        if len(rows) == limit:
            raise UnsupportedError(f"its sequences change, and only {limit} trips can be unrolled")
        controls = [node.builder.constant(np.array(each)) for each in (len(rows), True)]
        again, *results = node.run_subgraph(graph, [*controls, *state])
        state = list(results[: len(state)])
        rows.append(results[len(state) :])
        if node.optional(1) is not None:
            if (known := again.contents()) is None:
                raise UnsupportedError(
                    "the length of a sequence that it carries depends on data; write into a tensor of a fixed size"
                )
            holds = known.item()
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _moved(node: Node, translate: _Translate) -> Sequence[Operand | None]:
    operands = [each.loaded(node.builder) if isinstance(each, StoredTensor) else each for each in node.operands]
    if not isinstance(first := operands[0], Narrow):
        return translate(node)
    results = translate(
        replace(node, operands=[each.stored if isinstance(each, Narrow) else each for each in operands])
    )
    return results if node.op in _MEASURES else [Narrow(first.dtype, each) for each in results]


def with_containers(node: Node, translate: _Translate) -> Sequence[Operand | None]:
    if node.op in _MOVES | _MEASURES:
        return _moved(node, translate)
    if node.op == "If":
        return _branch(node, translate)
    if node.op != "Loop" or not any(isinstance(each, Container) for each in node.operands):
        return translate(node)
    try:
        return _steady_loop(node, translate)
    except _StructureChangesError:
        return _growing_loop(node)
