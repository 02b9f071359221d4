"""Static tensors, which stay in the device's DRAM between calls, as the states of one graph."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import torch
from torch.fx import Node

from tilecast._core import GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.weights import Weights, dtype_of
from tilecast._rbln.idioms import behind_reshapes
from tilecast._rbln.statics import Static


@dataclass(frozen=True)
class PagedCache:
    """A static [blocks, heads, block size, width]. Only attention reads it, so its layout is attention's to choose."""

    name: str
    blocks: int
    is_fp8: bool


class Caches:
    def __init__(self, builder: GraphBuilder, weights: Weights, statics: Mapping[str, Static]) -> None:
        self._builder = builder
        self._weights = weights
        self._statics = statics
        self._written: dict[str, tuple[Value, Value]] = {}

    def plain(self, node: Node) -> Value:
        """In the shape that the model gives it."""
        static, example = self._statics[node.name], node.meta["val"]
        if list(static.shape) != list(example.shape):
            raise UnsupportedError(f"'{static.name}' cannot be resized, since it is not a paged cache of attention")
        initial = None if static.initial is None else self._weights.value_of(static.initial)
        return self._builder.state(static.name, dtype_of(static.dtype), static.shape, initial)

    def paged(self, operand: Node, heads: int, block_size: int) -> PagedCache:
        node, example = self._own(operand), operand.meta["val"]
        if example.dim() != 5 or list(example.shape[1:4]) != [heads, 1, block_size]:
            raise UnsupportedError(
                f"its cache must be [blocks, {heads}, 1, {block_size}, width], not {list(example.shape)}"
            )
        static = self._statics[node.name]
        if static.initial is not None:
            raise UnsupportedError(f"its cache '{static.name}' must start as zeros, or be a meta tensor")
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

    def _own(self, node: Node) -> Node:
        """The static input that a node is all of, in any shape."""
        if (node := behind_reshapes(node)).name not in self._statics:
            raise UnsupportedError("its cache must be an input that CompileContext.mark_static_address has marked")
        return node
