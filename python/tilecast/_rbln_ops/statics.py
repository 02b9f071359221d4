"""Static tensors, which stay in the device's DRAM between calls, as the states of one graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch
from torch.fx import Node

from tilecast._core import GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.node import short_name
from tilecast._frontends.torch.weights import dtype_of

_RESHAPES = ("view", "_unsafe_view", "alias", "squeeze", "unsqueeze")


@dataclass(frozen=True)
class Static:
    """Graphs that give one name share one buffer. A paged cache may have more blocks than it was traced with."""

    name: str
    shape: Sequence[int]


@dataclass(frozen=True)
class PagedCache:
    """A static [blocks, heads, block size, width]. Only attention reads it, so its layout is attention's to choose."""

    name: str
    blocks: int
    is_fp8: bool


class Statics:
    def __init__(self, builder: GraphBuilder, statics: Mapping[str, Static]) -> None:
        self._builder = builder
        self._statics = statics
        self._written: dict[str, tuple[Value, Value]] = {}

    def behind(self, node: Node) -> Node | None:
        """The static input that a node is all of, in any shape."""
        while short_name(node.target) in _RESHAPES and node.op == "call_function":
            node = node.all_input_nodes[0]
        return node if node.op == "placeholder" and node.name in self._statics else None

    def plain(self, node: Node) -> Value:
        """In the shape that the model gives it."""
        static, example = self._statics[node.name], node.meta["val"]
        if list(static.shape) != list(example.shape):
            raise UnsupportedError(f"'{static.name}' cannot be resized, since it is not a paged cache of attention")
        return self._builder.state(static.name, dtype_of(example.dtype), static.shape)

    def paged(self, operand: Node, heads: int, block_size: int) -> PagedCache:
        node, example = self._own(operand), operand.meta["val"]
        if example.dim() != 5 or list(example.shape[1:4]) != [heads, 1, block_size]:
            raise UnsupportedError(
                f"its cache must be [blocks, {heads}, 1, {block_size}, width], not {list(example.shape)}"
            )
        static = self._statics[node.name]
        blocks = math.prod(static.shape) // math.prod(example.shape[1:])
        return PagedCache(static.name, blocks, example.dtype == torch.float8_e4m3fn)

    def pool(self, cache: PagedCache, block_rows: int, like: Value) -> Value:
        """[rows, heads, width], for rows like those of `like` [..., heads, width]."""
        shape = [cache.blocks * block_rows, *like.shape[-2:]]
        storage = ml_dtypes.float8_e4m3fn if cache.is_fp8 else None
        return self._builder.state(cache.name, like.dtype, shape, spread_axis=1, storage=storage)

    def counters(self, name: str, count: int) -> Value:
        return self._builder.state(name, np.int32, [count])

    def write(self, name: str, state: Value, places: Value, rows: Value, axis: int = 0) -> Value:
        """Takes effect once the graph has ended. Until then, all read what the state held at its start."""
        _, before = self._written.get(name, (state, state))
        self._written[name] = state, before.scatter(places, rows, axis)
        return self._written[name][1]

    def update(self, cache: Node, part: Value, position: Value, axis: int) -> Value:
        """`part` replaces as much of the cache, from `position` on along `axis`."""
        node = self._own(cache)
        state = self.plain(node)
        if state.shape != list(cache.meta["val"].shape):
            raise UnsupportedError("it must update a static tensor in that tensor's own shape")
        steps = self._builder.constant(np.arange(part.extent(axis), dtype=np.int32))
        places = position.convert(np.int32).reshape([1]) + steps
        return self.write(self._statics[node.name].name, state, places, part.convert(state.dtype), state.axis(axis))

    def finish(self) -> None:
        for state, value in self._written.values():
            self._builder.update(state, value)

    def _own(self, operand: Node) -> Node:
        if (node := self.behind(operand)) is None:
            raise UnsupportedError("its cache must be an input that CompileContext.mark_static_address has marked")
        return node
