"""The inputs, tensors and simplest steps that a family builds one entry from. Activations are [tokens, width]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilecast import _core
from tilecast._core import Value
from tilecast._llm.rotary import Rotary
from tilecast._llm.weights import Weights

WHOLE = slice(None)


@dataclass(frozen=True)
class Stack:
    """Where a checkpoint keeps one matrix of each expert: apart, or all in one tensor."""

    apart: str  # with {} for the expert's number; each is a linear layer
    fused: str  # [experts, outputs, inputs]
    fused_outputs: int
    part: slice  # of the fused outputs
    inputs_first: bool = False  # the fused tensor is [experts, inputs, outputs]


def part_of(x: Value, part: slice) -> Value:
    """Slices the last axis."""
    chosen = range(x.extent(-1))[part]
    return x if len(chosen) == x.extent(-1) else x.slice(-1, chosen.start, len(chosen), chosen.step)


class Blocks:
    """An entry that takes `queries` new tokens of each of `sequences` sequences. ports.h describes its inputs."""

    def __init__(self, weights: Weights, sequences: int, queries: int, max_len: int) -> None:
        self.builder = _core.GraphBuilder()
        self.sequences = sequences
        self.queries = queries
        self.tokens = sequences * queries
        self.max_len = max_len
        self.parameters: dict[str, int] = {}  # of each tensor that was read
        self.keeps_all_tokens = False  # for calibration, whose head must see more than the last
        self.expert_banks = 1
        self._weights = weights
        self._inputs: dict[str, Value] = {}
        self._angles: dict[Rotary, Value] = {}

    def input(self, name: str, shape: Sequence[int]) -> Value:
        """An entry has only the inputs that its model asks for."""
        if name not in self._inputs:
            self._inputs[name] = self.builder.input(name, np.int32, shape)
        return self._inputs[name]

    def has_input(self, name: str) -> bool:
        return name in self._inputs

    def adjusted(self, name: str, size: int, scale: float = 1, offset: float = 0) -> Value:
        """A stored vector, times `scale` plus `offset`. It costs no op, even in a model without weights."""
        stored = self.weight(name, size)
        made = self._weights.computed((name, scale, offset), [size], lambda: stored.contents() * scale + offset)
        return self.builder.literal(made, np.float32)

    def positions(self) -> Value:
        return self.input("positions", [self.sequences, self.queries]).reshape([self.tokens])

    def weight(self, name: str, *shape: int) -> Value:
        """Any tensor but a linear layer's matrix."""
        self._count(name, shape)
        return self.builder.literal(self._weights.stored(name, shape), np.float32)

    def matrix(self, name: str, outputs: int, inputs: int, part: slice = WHOLE, *, inputs_first: bool = False) -> Value:
        """The linear layer `name`, wide, as [inputs, a part of its outputs]. `inputs_first` says it is stored so."""
        if inputs_first:
            return part_of(self.weight(f"{name}.weight", inputs, outputs), part)
        return part_of(self.weight(f"{name}.weight", outputs, inputs).transpose([1, 0]), part)

    def matrices(self, stack: Stack, experts: int, inputs: int) -> Value:
        """[experts, inputs, outputs]."""
        outputs = len(range(stack.fused_outputs)[stack.part])
        if packed := self._weights.packed_apart(stack.apart, [experts, outputs, inputs]):
            self._count(stack.apart, [experts, outputs, inputs])
            return packed.weights(self.builder)
        if self._weights.has(f"{stack.apart.format(0)}.weight"):
            return _core.stack([self.matrix(stack.apart.format(each), outputs, inputs) for each in range(experts)])
        shape = [experts, stack.fused_outputs, inputs]
        if packed := self._weights.packed_fused(
            stack.fused, stack.apart.format(0), shape, inputs_first=stack.inputs_first
        ):
            self._count(stack.fused, shape)
            return part_of(packed.weights(self.builder), stack.part)
        if stack.inputs_first:
            return part_of(self.weight(stack.fused, experts, inputs, stack.fused_outputs), stack.part)
        return part_of(self.weight(stack.fused, experts, stack.fused_outputs, inputs).transpose([0, 2, 1]), stack.part)

    def linear(
        self, name: str, x: Value, outputs: int, part: slice = WHOLE, *, bias: bool = False, inputs_first: bool = False
    ) -> Value:
        """A fused layer is best taken a `part` at a time, so that each is sharded as its readers are."""
        self.builder.set_layer(name)
        inputs = x.extent(-1)
        if packed := self._weights.packed(name, outputs, inputs, inputs_first=inputs_first):
            self._count(f"{name}.weight", [outputs, inputs])
            product = packed.arranged(self.builder, x).matmul(part_of(packed.weights(self.builder), part))
        else:
            product = x.matmul(self.matrix(name, outputs, inputs, part, inputs_first=inputs_first))
        return product + part_of(self.weight(f"{name}.bias", outputs), part) if bias else product

    def embed(self, name: str, vocabulary: int, width: int, part: slice = WHOLE) -> Value:
        self.builder.set_layer(name)
        tokens = self.input("tokens", [self.sequences, self.queries]).reshape([self.tokens])
        return part_of(self.weight(f"{name}.weight", vocabulary, width), part).gather(tokens)

    def rotate(self, name: str, x: Value, rotary: Rotary) -> Value:
        """Turns `x` [tokens, ..., width] by the tokens' positions."""
        if rotary not in self._angles:
            self._angles[rotary] = self._table_rows(rotary)
        self.builder.set_layer(name)
        return rotary.turn(x, self._angles[rotary])

    def last_tokens(self, x: Value) -> Value:
        """One row for each sequence."""
        self.builder.set_layer("last_tokens")
        return x if self.queries == 1 or self.keeps_all_tokens else x.gather(self.input("last_rows", [self.sequences]))

    def _table_rows(self, rotary: Rotary) -> Value:
        self.builder.set_layer("model.rotary_emb")
        long_start, rows = rotary.long_start(self.max_len), self.positions()
        if long_start:
            totals = self.input("totals", [self.sequences]).unsqueeze(1).broadcast([self.sequences, self.queries])
            is_short = totals.reshape([self.tokens]).apply(_core.Arithmetic.LESS_EQUAL, long_start)
            rows = is_short.select(rows, rows + long_start)
        shape = (long_start + self.max_len, 3, len(rotary.rates))
        table = self._weights.computed(rotary, shape, lambda: rotary.table(self.max_len))
        return self.builder.literal(table, np.float32).gather(rows)

    def _count(self, name: str, shape: Sequence[int]) -> None:
        self.parameters[self._weights.home(name)] = math.prod(shape)
