"""The blocks that a model family builds one entry from. Activations are [tokens, width]."""

from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Value
from tilecast._llm.description import RotaryConfig
from tilecast._llm.rotary import rotary_table
from tilecast._llm.weights import Weights


class Blocks:
    """An entry that takes `queries` new tokens of each of `sequences` sequences. calls.py describes its inputs."""

    def __init__(self, weights: Weights, sequences: int, queries: int, max_len: int) -> None:
        self.builder = _core.GraphBuilder()
        self.sequences = sequences
        self.queries = queries
        self.tokens = sequences * queries
        self._weights = weights
        self._max_len = max_len
        self._inputs: dict[str, Value] = {}

    def input(self, name: str, shape: Sequence[int]) -> Value:
        """An entry has only the inputs that its model asks for."""
        if name not in self._inputs:
            self._inputs[name] = self.builder.input(name, np.int32, shape)
        return self._inputs[name]

    def positions(self) -> Value:
        return self.input("positions", [self.sequences, self.queries]).reshape([self.tokens])

    def weight(self, name: str, *shape: int) -> Value:
        return self.builder.literal(self._weights.stored(name, shape), np.float32)

    def embed(self, name: str, vocabulary: int, width: int) -> Value:
        self.builder.set_layer(name)
        tokens = self.input("tokens", [self.sequences, self.queries]).reshape([self.tokens])
        return self.weight(f"{name}.weight", vocabulary, width).gather(tokens)

    def angles(self, name: str, config: RotaryConfig, width: int) -> Value:
        """The tokens' rows of the rotary table, for `rotary.rotate`."""
        self.builder.set_layer(name)
        shape = (self._max_len, 3, width // 2)
        table = self._weights.computed((config, width), shape, lambda: rotary_table(config, shape[0], shape[2]))
        return self.builder.literal(table, np.float32).gather(self.positions())

    def rms_norm(self, name: str, x: Value, epsilon: float) -> Value:
        self.builder.set_layer(name)
        return x.rms_normalise([x.rank - 1], epsilon) * self.weight(f"{name}.weight", x.extent(-1))

    def linear(self, name: str, x: Value, outputs: int, *, bias: bool = False) -> Value:
        self.builder.set_layer(name)
        product = x.matmul(self.weight(f"{name}.weight", outputs, x.extent(-1)).transpose([1, 0]))
        return product + self.weight(f"{name}.bias", outputs) if bias else product

    def last_tokens(self, x: Value) -> Value:
        """One row for each sequence."""
        self.builder.set_layer("last_tokens")
        return x.gather(self.input("last_rows", [self.sequences])) if self.queries > 1 else x
