"""A user's passes, and the ops that they lower themselves."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tilecast import _core
from tilecast._errors import InputError
from tilecast.graph import Graph, Lowering, Value

Pass = Callable[[Graph], Graph] | Lowering

_LOWERINGS: ContextVar[Sequence[Lowering]] = ContextVar("lowerings", default=())


def checked_passes(passes: Sequence[Pass] | None) -> Sequence[Pass]:
    if passes is None:
        return ()
    if not isinstance(passes, Sequence) or not all(callable(each) or isinstance(each, Lowering) for each in passes):
        raise InputError(f"passes must be a list of functions from graph to graph, not {reprlib.repr(passes)}")
    return passes


@contextmanager
def lowering_by(passes: Sequence[Pass]) -> Iterator[None]:
    token = _LOWERINGS.set([each for each in passes if isinstance(each, Lowering)])
    try:
        yield
    finally:
        _LOWERINGS.reset(token)


def users_lowering(op: str) -> Lowering | None:
    return next((each for each in _LOWERINGS.get() if each.op == op), None)


def lower(
    lowering: Lowering, builder: _core.GraphBuilder, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> list[_core.Value]:
    def public(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return list(map(public, argument))
        return Value(argument) if isinstance(argument, _core.Value) else argument

    made = lowering.build(*public(arguments), **{name: public(each) for name, each in keywords.items()})
    values: Sequence[Any] = made if isinstance(made, list | tuple) else [made]
    if not all(isinstance(value, Value) for value in values):
        raise InputError(f"the lowering of {lowering.op} must give a Value for each output, not {reprlib.repr(made)}")
    return [value._within(builder) for value in values]


def run_passes(passes: Sequence[Pass], graph: _core.Graph) -> _core.Graph:
    for each in passes:
        if isinstance(each, Lowering):
            continue
        made = each(Graph(graph))
        if not isinstance(made, Graph):
            name = getattr(each, "__name__", repr(each))
            raise InputError(f"the pass {name} gave {reprlib.repr(made)}; it must return its graph, or a rewritten one")
        graph = made._core
    return graph
