"""Loop: on the Command Processor where every trip has the same shapes, and otherwise unrolled or given room."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.given_bounds import given_bound, has_bound, needed_bound
from tilecast._frontends.onnx.node import NeedsConstantError, Node, op
from tilecast._frontends.onnx.ordering import has_op, needed_nodes, subgraphs
from tilecast._frontends.values import stack


def _keeps_condition(graph: onnx.GraphProto) -> bool:
    """Whether the body only hands its condition on."""
    steps = needed_nodes(graph.node, [graph.output[0].name])
    if not steps:
        return bool(graph.output[0].name == graph.input[1].name)
    return all(step.op_type == "Identity" for step in steps) and steps[0].input[0] == graph.input[1].name


def _constant(node: Node, value: bool | int) -> Value:
    return node.builder.constant(np.array(value))


class _NeedsRoomError(UnsupportedError):
    """A trip changes the size of a value that the loop carries."""

    def __init__(self, before: list[Value], after: list[Value]) -> None:
        super().__init__("a trip changes the size of a value that it carries")
        self.before, self.after = before, after


def _given_rows(node: Node, position: int) -> int | None:
    return given_bound(node.outputs[position : position + 1])


def _max_trips(node: Node, stacked: Sequence[int] = ()) -> int | None:
    """The most that there can be. Each trip adds to the stacked results, so there are no more than their rows."""
    limit, bounds = node.optional(0), [given_bound(), *(_given_rows(node, at) for at in stacked)]
    if limit is not None and limit.contents() is not None:
        bounds.append(max(int(node.static("M")[0]), 0))
    elif limit is not None and has_bound(limit.as_size()):
        bounds.append(max(int(limit.as_size().ends()[1]), 0))
    elif limit is not None and stacked and not any(bounds):
        bounds.append(bounded.bound_of(bounded.as_value(limit, node.sizes("M")[0]).relu()))
    return min((each for each in bounds if each is not None), default=None)


def _is_appended_to(graph: onnx.GraphProto, position: int, initial: Value) -> bool:
    """Whether the body only puts rows after those of a carried value."""
    old, new = graph.input[2 + position].name, graph.output[1 + position].name
    readers = [step for step in graph.node if {old, new} & set(_all_inputs(step))]
    if len(readers) != 1 or sum(each.name in (old, new) for each in graph.output) != 1:
        return False
    (step,) = readers
    is_concat = step.op_type == "Concat" and [each.i for each in step.attribute] == [0] and initial.bounded_axis is None
    return bool(is_concat and step.output == [new] and step.input[0] == old and old not in step.input[1:])


def _all_inputs(step: onnx.NodeProto) -> Iterator[str]:
    yield from step.input
    for graph in subgraphs(step):
        yield from (each.name for each in graph.output)
        for inner in graph.node:
            yield from _all_inputs(inner)


def _stacked(node: Node, body: _core.Body, trip: Value, row: Value, max_trips: int | None) -> Value:
    if row.bounded_axis is not None:
        raise UnsupportedError("it stacks a value whose size depends on data; pad that first")
    rows = body.carry(node.builder.constant(np.zeros((), row.dtype)).broadcast([max_trips or 0, *row.shape]))
    return rows.scatter(trip.reshape([1]), row.unsqueeze(0)) if max_trips else rows


def _on_command_processor(
    node: Node, graph: onnx.GraphProto, initial: list[Value], rooms: list[dict[int, int]], appended: set[int]
) -> list[Value]:
    """The rows that are appended to a value are stacked, rather than carried with all before them."""
    carried = [at for at in range(len(initial)) if at not in appended]
    stacked = [at for at in range(len(graph.output) - 1) if at not in carried]
    limit, given, max_trips = node.optional(0), node.optional(1), _max_trips(node, stacked)
    if stacked and (max_trips is None or max_trips > _core.MAX_LOOP_TRIPS):
        max_trips = needed_bound("its number of trips")
    body = _core.Body(node.builder, node.layer)
    holds, trip = body.capture(_constant(node, True)), body.carry(_constant(node, 0))
    state = [
        body.capture(x.slice(0, 0, 0)) if at in appended else body.carry(x, rooms[at]) for at, x in enumerate(initial)
    ]
    again, *results = node.run_body(body, graph, [trip, holds, *state])
    if any(bounded.changes_size(state[at], results[at], rooms[at]) for at in carried):
        raise _NeedsRoomError(state, [x if at in carried else state[at] for at, x in enumerate(results[: len(state)])])
    # Without a condition input, the body's is ignored.
    first, again = (_constant(node, True), holds) if given is None else (given.reshape([]), again.reshape([]))
    ends_early = not all(known is not None and known.all() for known in (first.contents(), again.contents()))
    if limit is not None and limit.contents() is None:
        limit = limit.as_size().relu()
        # A loop that may end early can keep to its bound whatever its limit.
        limit = limit if max_trips is None or ends_early else limit.limited_size(max_trips)
        first = first.apply(Arithmetic.AND, limit.scalar(0).apply(Arithmetic.LESS, limit))
        again = again.apply(Arithmetic.AND, (trip + 1).apply(Arithmetic.LESS, body.capture(limit)))
    count, most = trip + 1, max_trips
    if max_trips is not None and (limit is None or limit.ends()[1] > max_trips):
        # The bound is the user's, so one more trip traps.
        count, most = count.limited_size(max_trips), max_trips + 1
        trip = count - 1  # or else its write would trap first, and not name the bound
    nexts = [results[at] for at in carried] + [_stacked(node, body, trip, results[at], max_trips) for at in stacked]
    trips, *last = _core.loop(body, first, again, [count, *nexts], most)
    ends = dict(zip(carried + stacked, last, strict=True))
    for at in stacked:
        ends[at] = ends[at].bounded(0, trips if ends_early or limit is None else limit.as_size().relu())
        if at in appended:
            rows = ends[at].reshape([ends[at].extent(0) * ends[at].extent(1), *ends[at].shape[2:]])
            ends[at] = bounded.concat([initial[at], rows], 0)
    return [ends[at] for at in range(len(results))]


def _with_room(node: Node, graph: onnx.GraphProto, initial: list[Value], rooms: list[dict[int, int]]) -> list[Value]:
    """Translates the body until each carried value has room for the sizes that it takes."""
    try:
        return _on_command_processor(node, graph, initial, rooms, set())
    except _NeedsRoomError as error:
        trips = _max_trips(node)
        trips = trips if trips is not None and trips <= _core.MAX_LOOP_TRIPS else None
        rooms = [
            bounded.room_for(before, after, room, trips, _given_rows(node, at))
            for at, (before, after, room) in enumerate(zip(error.before, error.after, rooms, strict=True))
        ]
    return _with_room(node, graph, initial, rooms)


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
    return any(has_op(step, "Loop") for step in graph.node)


@op("Loop")
def loop(node: Node) -> list[Value]:
    graph, initial = node.get("body"), [node.input(index) for index in range(2, len(node.operands))]
    if len(graph.input) != 2 + len(initial) or len(graph.output) < 1 + len(initial):
        raise ModelError(f"its body must take {2 + len(initial)} inputs, and give at least {1 + len(initial)} outputs")
    appended = {at for at, x in enumerate(initial) if x.rank and _is_appended_to(graph, at, x)}
    try:
        return _on_command_processor(node, graph, initial, [{} for _ in initial], appended)
    except UnsupportedError as error:
        if isinstance(error, NeedsConstantError) and error.inputs:
            raise
        # Unrolling only the innermost loop keeps a refusal from trying every combination.
        limit = node.optional(0)
        is_fixed = limit is not None and (limit.contents() is not None or node.prefers_constants)
        can_unroll = is_fixed and not _has_loop(graph) and (node.optional(1) is None or _keeps_condition(graph))
        if not can_unroll or node.static("M")[0] > _core.MAX_UNROLLED_STEPS:
            if not appended and not isinstance(error, _NeedsRoomError):
                raise
            return _with_room(node, graph, initial, [{} for _ in initial])
    return _unrolled(node, graph, initial, max(node.static("M")[0], 0) if node.static("cond", [True])[0] else 0)
