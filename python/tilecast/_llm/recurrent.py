"""Layers that carry a state of a fixed size from token to token: a short convolution, and the gated delta rule.

A state has a row for each place in the batch, and a spare one for idle rows. It is spread over chiplets by heads.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilecast._core import Arithmetic, Value, builder_of, concat
from tilecast._llm.blocks import Blocks

# How many tokens the delta rule takes at once. A longer span has fewer steps, but a token's work grows with its square.
_SPAN = 64


class _Row(NamedTuple):
    """Each sequence's row of a state."""

    state: Value
    stored: Value
    is_new: Value

    def contents(self) -> Value:
        """A new sequence gets zeros, whatever its place held before."""
        return self.is_new.select(self.stored.scalar(0), self.stored)


class Recurrent:
    def __init__(self, blocks: Blocks, batch: int) -> None:
        self._blocks = blocks
        self._builder = blocks.builder
        self._batch = batch

    def convolve(self, name: str, x: Value, taps: Value) -> Value:
        """Each channel of `x` [tokens, heads, width] over its latest tokens, by `taps` [count, heads, width]."""
        self._builder.set_layer(name)
        sequences, queries, kept = self._blocks.sequences, self._blocks.queries, taps.extent(0) - 1
        if not kept:
            return x * taps
        row = self._row(f"{name}.inputs", [kept, *x.shape[1:]], heads_axis=1)
        inputs = concat([row.contents(), x.reshape([sequences, queries, *x.shape[1:]])], 1)
        terms = [inputs.slice(1, at, queries) * taps.slice(0, at, 1) for at in range(kept + 1)]
        if queries == 1:
            self._keep(row, inputs.slice(1, 1, kept))
        else:
            after_last = np.add.outer(np.arange(sequences) * kept, np.arange(kept) + 1).astype(np.int32)
            rows = self._last_rows + self._builder.constant(after_last)
            self._keep(row, inputs.reshape([sequences * (kept + queries), *x.shape[1:]]).gather(rows))
        return sum(terms[1:], terms[0]).reshape(x.shape)

    def delta_rule(
        self, name: str, queries: Value, keys: Value, values: Value, log_decays: Value, rates: Value
    ) -> Value:
        """Each token decays a head's memory, moves what that holds for its key towards its value, and queries it.

        Args:
            name: The layer's, which also names its state.
            queries: [tokens, heads, key width].
            keys: The same.
            values: [tokens, heads, group, value width], as is the result.
            log_decays: [tokens, heads, group].
            rates: The same. At 1, the value replaces what the memory held.
        """
        self._builder.set_layer(name)
        blocks = self._blocks
        _, heads, group, width = values.shape
        row = self._row(f"{name}.memory", [heads, group, keys.extent(-1), width], 0, np.float32)
        if blocks.queries > 1:
            log_decays, rates = (self._is_real.select(each, each.scalar(0)) for each in (log_decays, rates))
        operands = [
            each.reshape([blocks.sequences, blocks.queries, *each.shape[1:]]).move_axis(1, 3)
            for each in (queries.unsqueeze(2), keys.unsqueeze(2), values, log_decays.unsqueeze(3), rates.unsqueeze(3))
        ]
        results, memory = (_one_token if blocks.queries == 1 else _many_tokens)(row, *operands)
        self._keep(row, memory)
        return results.move_axis(3, 1).reshape(values.shape)

    def _row(self, name: str, shape: Sequence[int], heads_axis: int, storage: DTypeLike | None = None) -> _Row:
        state = self._builder.state(
            name, np.float32, [self._batch + 1, *shape], spread_axis=heads_axis + 1, storage=storage
        )
        return _Row(
            state, state.gather(self._places), self._is_new.reshape([self._blocks.sequences] + [1] * len(shape))
        )

    def _keep(self, row: _Row, contents: Value) -> None:
        self._builder.update(row.state, row.state.scatter(self._places, contents))

    @property
    def _places(self) -> Value:
        return self._blocks.input("places", [self._blocks.sequences])

    @property
    def _last_rows(self) -> Value:
        return self._blocks.input("last_rows", [self._blocks.sequences]).unsqueeze(1)

    @cached_property
    def _is_new(self) -> Value:
        positions = self._blocks.positions().reshape([self._blocks.sequences, self._blocks.queries])
        return positions.slice(1, 0, 1).apply(Arithmetic.EQUAL, 0)

    @cached_property
    def _is_real(self) -> Value:
        """[tokens, 1, 1]: false for padding."""
        rows = self._builder.constant(np.arange(self._blocks.tokens, dtype=np.int32).reshape(-1, self._blocks.queries))
        return rows.apply(Arithmetic.LESS_EQUAL, self._last_rows).reshape([self._blocks.tokens, 1, 1])


# These take operands [sequences, heads, group or 1, tokens, width or 1], and give the answers and the new memory.


def _one_token(row: _Row, q: Value, k: Value, v: Value, log_decay: Value, rate: Value) -> tuple[Value, Value]:
    """Only the state reads the new memory, so one op makes it from the old, and no 16-bit value lies between."""
    lost = log_decay.expm1()  # sixteen bits would round a slow decay itself to 1
    read = concat([k, q], 3).matmul(row.contents())
    held, answer = (each + each * lost for each in (read.slice(3, 0, 1), read.slice(3, 1, 1)))
    change = (v - held) * rate
    added = _transposed(k) * change
    memory = row.is_new.select(added, row.stored + row.stored * lost + added)
    return answer + (q * k).reduce(Arithmetic.ADD, [-1]) * change, memory


def _many_tokens(row: _Row, *operands: Value) -> tuple[Value, Value]:
    """The chunked form of Yang, Kautz and Hatamizadeh, "Gated Delta Networks" (2024).

    Within a span, each token's change to the memory is linear in the changes before it. That triangular system is
    solved for all the spans at once, and only four products a span wait for the memory.
    """
    tokens = operands[0].extent(3)
    spans = -(-tokens // _SPAN)
    span = -(-tokens // spans)
    padded = (x.pad_with([0] * 5, [0, 0, 0, spans * span - tokens, 0], x.scalar(0)) for x in operands)
    q, k, v, log_decay, rate = (x.reshape([*x.shape[:3], spans, span, x.extent(-1)]) for x in padded)

    up_to, before = _matrix(q, np.tri(span)), _matrix(q, np.tri(span, k=-1))
    # Each stretch is summed apart. A difference of two running sums would lose a small decay after a large one.
    terms = _transposed(log_decay) * up_to
    since_start = terms.reduce(Arithmetic.ADD, [-1]).apply(Arithmetic.EXP)
    between = terms.matmul(before).apply(Arithmetic.EXP) * up_to
    solver = _inverse_of_unit_triangle(k.matmul(_transposed(k)) * between * rate) * _transposed(rate)
    scores = q.matmul(_transposed(k)) * between
    lasting_keys = _transposed(k) * between.slice(-2, span - 1, 1)

    results, memory = [], row.contents()
    for at in range(spans):

        def part(x: Value, at: int = at) -> Value:
            return x.slice(3, at, 1).squeeze(3)

        decay = part(since_start)
        changes = part(solver).matmul(part(v) - part(k).matmul(memory) * decay)
        results.append(part(q).matmul(memory) * decay + part(scores).matmul(changes))
        memory = memory * decay.slice(-2, span - 1, 1) + part(lasting_keys).matmul(changes)
    return concat(results, 3).slice(3, 0, tokens), memory


def _inverse_of_unit_triangle(x: Value) -> Value:
    """Of the matrix with ones on its diagonal and the elements of `x` below, from diagonal blocks that double in size.

    The series in powers of `x` is as short, but its terms grow huge and cancel when keys repeat.
    """
    size = x.extent(-1)
    row, column = np.indices((size, size))

    def corners(block: int) -> Value:
        return _matrix(x, (row // block % 2 == 1) & (column // block == row // block - 1))

    inverse = _matrix(x, row == column) - x * corners(1)
    for level in range(1, (size - 1).bit_length()):
        inverse = inverse - inverse.matmul(x).matmul(inverse) * corners(1 << level)
    return inverse


def _matrix(like: Value, elements: ArrayLike) -> Value:
    return builder_of(like).constant(np.asarray(elements, np.float32))


def _transposed(x: Value) -> Value:
    return x.move_axis(-1, -2)
