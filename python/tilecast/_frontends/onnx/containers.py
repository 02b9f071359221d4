"""Sequences and optionals, whose structure is known when compiling. They never reach the graph: their tensors do.

An optional that holds something is that thing itself. A narrow tensor counts as a container of its bytes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tilecast._core import Value
from tilecast._frontends.onnx.narrow import Narrow


@dataclass(frozen=True)
class Items:
    """A sequence."""

    tensors: tuple[Value, ...]


@dataclass(frozen=True)
class Nothing:
    """An empty optional."""


Container = Items | Nothing | Narrow


def with_each_tensor(operand: Any, change: Callable[[Value], Value]) -> Any:
    if isinstance(operand, Items):
        return Items(tuple(map(change, operand.tensors)))
    if isinstance(operand, Narrow):
        return Narrow(operand.dtype, change(operand.stored))
    return change(operand) if isinstance(operand, Value) else operand


def flattened(operands: Iterable[Any]) -> list[Any]:
    """Each container gives way to its tensors."""
    return [x for each in operands for x in as_ports("", each).values()]


def regrouped(tensors: Iterable[Value], like: Iterable[Any]) -> list[Any]:
    """Undoes `flattened`. Tensors that are left over follow."""
    rest: Iterator[Value] = iter(tensors)
    taken = [
        with_each_tensor(each, lambda _: next(rest)) if isinstance(each, Container) else next(rest) for each in like
    ]
    return [*taken, *rest]


def structure_of(operand: Any) -> str:
    if isinstance(operand, Items):
        return f"a sequence of {len(operand.tensors)}"
    if isinstance(operand, Narrow):
        return f"of type {operand.dtype.name}"
    return "an empty optional" if isinstance(operand, Nothing) else "a tensor"


def item_name(name: str, position: int) -> str:
    return f"{name}_{position}"


def as_ports(name: str, operand: Any) -> dict[str, Any]:
    """The tensors of a model's input or output, by name."""
    if isinstance(operand, Items):
        return {item_name(name, position): x for position, x in enumerate(operand.tensors)}
    if isinstance(operand, Narrow):
        return {name: operand.stored}
    return {} if isinstance(operand, Nothing) else {name: operand}
