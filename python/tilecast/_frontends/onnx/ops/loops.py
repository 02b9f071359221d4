"""Loop: on the Command Processor where every trip has the same shapes, and otherwise unrolled."""

import numpy as np
import onnx

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import NeedsConstantError, Node, op
from tilecast._frontends.onnx.ordering import needed_nodes, subgraphs
from tilecast._frontends.values import stack


def _keeps_condition(graph: onnx.GraphProto) -> bool:
    """Whether the body only hands its condition on."""
    steps = needed_nodes(graph.node, [graph.output[0].name])
    if not steps:
        return bool(graph.output[0].name == graph.input[1].name)
    return all(step.op_type == "Identity" for step in steps) and steps[0].input[0] == graph.input[1].name


def _constant(node: Node, value: bool | int) -> Value:
    return node.builder.constant(np.array(value))


def _max_trips(node: Node, *, needed: bool) -> int | None:
    limit = node.optional(0)
    if limit is None or (limit.contents() is None and not needed):
        return None
    trips: int = node.static("M")[0]
    return max(trips, 0)


def _on_command_processor(node: Node, graph: onnx.GraphProto, initial: list[Value]) -> list[Value]:
    stacks = len(graph.output) - 1 - len(initial)
    limit, given, max_trips = node.optional(0), node.optional(1), _max_trips(node, needed=stacks > 0)
    if stacks and (max_trips is None or max_trips > _core.MAX_LOOP_TRIPS):
        raise UnsupportedError(
            f"its stacked outputs need a bound; give it a trip count of at most {_core.MAX_LOOP_TRIPS}"
        )
    body = _core.Body(node.builder, node.layer)
    holds = body.capture(_constant(node, True))
    trip, state = body.carry(_constant(node, 0)), [body.carry(x) for x in initial]
    again, *results = node.run_body(body, graph, [trip, holds, *state])
    # Without a condition input, the body's is ignored.
    first, again = (_constant(node, True), holds) if given is None else (given.reshape([]), again.reshape([]))
    if limit is not None and max_trips is None:
        first = first.apply(Arithmetic.AND, limit.scalar(0).apply(Arithmetic.LESS, limit))
        again = again.apply(Arithmetic.AND, (trip + 1).apply(Arithmetic.LESS, body.capture(limit)))
    for position, row in enumerate(results[len(state) :], len(state)):
        rows = body.carry(node.builder.constant(np.zeros((), row.dtype)).broadcast([max_trips or 0, *row.shape]))
        results[position] = rows.scatter(trip.reshape([1]), row.unsqueeze(0)) if max_trips else rows
    ends_early = not all(known is not None and known.all() for known in (first.contents(), again.contents()))
    trips, *last = _core.loop(body, first, again, [trip + 1, *results], max_trips)
    return last[: len(state)] + [x.bounded(0, trips) if ends_early else x for x in last[len(state) :]]


def _unrolled(node: Node, graph: onnx.GraphProto, state: list[Value], trips: int) -> list[Value]:
    if not 0 < trips <= _core.MAX_UNROLLED_STEPS:
        raise UnsupportedError(f"its shapes vary, and only 1 to {_core.MAX_UNROLLED_STEPS} trips can be unrolled")
    rows = []
    for trip in range(trips):
        _, *results = node.run_subgraph(graph, [_constant(node, trip), _constant(node, True), *state])
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return state + [stack(column, 0) for column in zip(*rows, strict=True)]


def _has_loop(graph: onnx.GraphProto) -> bool:
    return any(step.op_type == "Loop" or any(map(_has_loop, subgraphs(step))) for step in graph.node)


@op("Loop")
def loop(node: Node) -> list[Value]:
    graph, initial = node.get("body"), [node.input(index) for index in range(2, len(node.operands))]
    if len(graph.input) != 2 + len(initial) or len(graph.output) < 1 + len(initial):
        raise ModelError(f"its body must take {2 + len(initial)} inputs, and give at least {1 + len(initial)} outputs")
    try:
        return _on_command_processor(node, graph, initial)
    except UnsupportedError as error:
        # Unrolling only the innermost loop keeps a refusal from trying every combination.
        can_unroll = node.optional(0) is not None and not _has_loop(graph)
        if not can_unroll or (node.optional(1) is not None and not _keeps_condition(graph)):
            raise
        if isinstance(error, NeedsConstantError) and error.inputs:
            raise
        trips = _max_trips(node, needed=True) or 0
        if trips > _core.MAX_UNROLLED_STEPS:
            raise
    return _unrolled(node, graph, initial, trips if node.static("cond", [True])[0] else 0)
