"""A model's graph, for `tilecast.compile(passes=...)`: read it, rewrite it, or lower an op of your own into it."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tilecast import _core
from tilecast._errors import InputError

__all__ = ["Graph", "Lowering", "Node", "Value"]

_Operand: TypeAlias = "Value | ArrayLike"
_ARITHMETIC = {op.name.lower(): op for op in _core.Arithmetic if op != _core.Arithmetic.CONVERT}


def _arithmetic(name: str) -> _core.Arithmetic:
    if name not in _ARITHMETIC:
        raise InputError(f"there is no operation {reprlib.repr(name)}; the choices are {', '.join(_ARITHMETIC)}")
    return _ARITHMETIC[name]


class Value:
    """A tensor in the graph being built. Operands broadcast as in NumPy, and a number or an array takes its dtype."""

    __array_ufunc__ = None  # so that an array on the left defers to the operators below

    def __init__(self, core: _core.Value) -> None:
        self._core = core

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast("np.dtype[Any]", self._core.dtype)

    def contents(self) -> NDArray[Any] | None:
        """A copy of the elements, if the value is a constant."""
        return cast("NDArray[Any] | None", self._core.contents())

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A constant of the same graph; by default, of this value's dtype."""
        return Value(_core.builder_of(self._core).constant(np.array(array, dtype or self.dtype, order="C")))

    def apply(self, op: str, other: _Operand | None = None) -> Value:
        """An elementwise operation, such as "exp", "tanh", "sigmoid", "max" or "less"."""
        operands = () if other is None else (self._operand(other),)
        return Value(self._core.apply(_arithmetic(op), *operands))

    def where(self, condition: Value, other: _Operand) -> Value:
        """This value where the condition holds, and the other elsewhere."""
        return Value(self._operand(condition).select(self._core, self._operand(other)))

    def reduce(self, op: str, axes: Sequence[int]) -> Value:
        """By "add", "mul", "max" or "min". The axes stay, with size 1."""
        return Value(self._core.reduce(_arithmetic(op), axes))

    def convert(self, dtype: DTypeLike) -> Value:
        return Value(self._core.convert(dtype))

    def reshape(self, shape: Sequence[int]) -> Value:
        return Value(self._core.reshape(shape))

    def transpose(self, order: Sequence[int]) -> Value:
        return Value(self._core.transpose(order))

    def broadcast(self, shape: Sequence[int]) -> Value:
        return Value(self._core.broadcast(shape))

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Value:
        return Value(self._core.slice(axis, start, count, step))

    def gather(self, indices: Value, axis: int = 0) -> Value:
        return Value(self._core.gather(self._operand(indices), axis))

    def concat(self, others: Sequence[Value], axis: int) -> Value:
        return Value(_core.concat([self._core, *map(self._operand, others)], axis))

    def __matmul__(self, other: _Operand) -> Value:
        return Value(self._core.matmul(self._operand(other)))

    def __neg__(self) -> Value:
        return Value(self._core.negate())

    def __add__(self, other: _Operand) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: _Operand) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: _Operand) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: _Operand) -> Value:
        return self.apply("div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: ArrayLike) -> Value:
        return self.constant(other) - self

    def __rtruediv__(self, other: ArrayLike) -> Value:
        return self.constant(other) / self

    def __repr__(self) -> str:
        return f"<tilecast.graph.Value of {self.dtype.name} {list(self.shape)}>"

    def _operand(self, other: _Operand) -> _core.Value:
        return (other if isinstance(other, Value) else self.constant(other))._within(_core.builder_of(self._core))

    def _within(self, builder: _core.GraphBuilder) -> _core.Value:
        if _core.builder_of(self._core) is not builder:
            raise InputError("a value belongs to another graph; build only on the values that this call was given")
        return self._core


class Node:
    """One primitive of a graph."""

    def __init__(self, graph: Graph, number: int) -> None:
        self._graph = graph
        self._number = number
        self._core = graph._nodes[number]

    @property
    def op(self) -> str:
        """As in a dump: "matmul", "conv", "erf", "reduce_add", "literal" and so on."""
        return self._core.op

    @property
    def inputs(self) -> list[Node]:
        return [Node(self._graph, number) for number in self._core.inputs]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._core.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return cast("np.dtype[Any]", self._core.dtype)

    @property
    def layers(self) -> list[str]:
        """The model's layers that it stands for."""
        return [self._graph._layer_names[layer] for layer in self._core.layers]

    @property
    def value(self) -> Value:
        """Inside a rule, for a node before the rule's own: what it has become in the new graph."""
        if self._graph._new_value is None:
            raise InputError("a node has a value only while a rule of Graph.rewrite runs")
        return Value(self._graph._new_value(self._number))

    def __repr__(self) -> str:
        return f"%{self._number}: {self.dtype.name}{list(self.shape)} = {self._core.text}"


class Graph:
    """Values with static shapes, each made by one primitive. `str` gives its dump."""

    def __init__(self, core: _core.Graph) -> None:
        self._core = core
        self._nodes = _core.nodes_of(core)
        self._layer_names = _core.layer_names_of(core)
        self._new_value: Callable[[int], _core.Value] | None = None

    @property
    def nodes(self) -> list[Node]:
        """Each after its inputs."""
        return [Node(self, number) for number in range(len(self._nodes))]

    def rewrite(self, rule: Callable[[Node], Value | None]) -> Graph:
        """A new graph. `rule` sees each node, those in branches and loops too, and gives its replacement or None."""

        def replace(number: int, builder: _core.GraphBuilder, new_value: Callable[[int], _core.Value]) -> object:
            node, self._new_value = Node(self, number), new_value
            made = rule(node)
            if made is None:
                return None
            if not isinstance(made, Value) or (made.shape, made.dtype) != (node.shape, node.dtype):
                raise InputError(
                    f"a rule gave {made!r:.80} for the node {node!r}, of the layers {node.layers}. "
                    "Give None, or a Value of the node's shape and dtype"
                )
            return made._within(builder)

        try:
            return Graph(_core.rewritten(self._core, replace, lambda body: Graph(body).rewrite(rule)._core))
        finally:
            self._new_value = None

    def __str__(self) -> str:
        return str(self._core)


@dataclass(frozen=True)
class Lowering:
    """Among `passes`, this tells the importer how to build an op that it does not know, or to build one otherwise.

    Args:
        op: "domain.Name" for an ONNX op, with no domain for a standard one; "library.name" for a PyTorch op.
        build: Takes the op's inputs as Values and its attributes as keywords. Gives a Value, or one for each output.
    """

    op: str
    build: Callable[..., Value | Sequence[Value]]
