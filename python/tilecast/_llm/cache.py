"""Attention over keys and values that stay on the device: paged pools, and rings for sliding layers."""

from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.sizes import Sizes

KV_PRECISIONS = ("fp8", "int8")
_LARGEST_CODE = 127
_LEAST_FACTOR = 1e-6


@dataclass(frozen=True)
class _Pages:
    """What the layers with one kind of cache share."""

    rows: int
    block_rows: int
    tables: Value
    lengths: Value
    slots: Value
    new_bias: Value
    pool_bias: Value | None = None


def mixed_values(carry: Value, sinks: Value | None) -> Value:
    """Normalises the result of paged attention."""
    width = carry.extent(-1) - 2
    total = carry.slice(-1, width + 1, 1)
    if sinks is not None:
        total = total + (sinks - carry.slice(-1, width, 1)).apply(Arithmetic.EXP)
    return carry.slice(-1, 0, width) / total


class Cache:
    """`window` is how many tokens a token sees in a sliding layer, itself included."""

    def __init__(self, blocks: Blocks, sizes: Sizes, window: int, precision: str | None) -> None:
        self.batch = sizes.batch
        self._blocks = blocks
        self._builder = blocks.builder
        self._sizes = sizes
        self._window = window
        self._precision = precision
        self._newest: dict[str, list[Value]] = {}
        self._states: dict[str, list[list[tuple[Value, Value]]]] = {}
        self._declared: dict[str, tuple[DTypeLike, list[int], DTypeLike | None]] = {}

    def copy_rows(self, blocks: Blocks) -> None:
        """Makes `blocks` an entry that copies some rows of each state that this one has."""
        builder = blocks.builder
        sources, slots = (blocks.input(name, [blocks.tokens]) for name in ("source_slots", "slots"))
        for name, (dtype, shape, storage) in self._declared.items():
            builder.set_layer(name)
            pool = builder.state(name, dtype, shape, spread_axis=1, storage=storage)
            builder.update(pool, pool.scatter(slots, pool.gather(sources)))
        builder.output("done", slots.slice(0, 0, 1).convert(np.float32))

    def newest(self, name: str) -> list[Value]:
        """The keys and values that an earlier layer of this call attended to."""
        return self._newest[name]

    def attend(
        self,
        name: str,
        queries: Value,
        keys: Value,
        values: Value | int,
        *,
        scale: float,
        slides: bool = False,
        chunked: bool = False,
        soft_cap: float = 0,
        sinks: Value | None = None,
        home: str | None = None,
    ) -> Value:
        """Attends, and then caches the new keys and values. The result is [tokens, heads * group * value width].

        Args:
            name: The layer's, which also names its states.
            queries: [tokens, heads, group, width].
            keys: [tokens, heads, width].
            values: [tokens, heads, value width]. Or, for a latent cache, how many of the keys' first columns they are.
            scale: Of the scores.
            slides: Whether the window applies.
            chunked: With `slides`, cuts a sequence into windows. A token then sees only the one that it lies in.
            soft_cap: Unless it is 0, a scaled score x becomes soft_cap * tanh(x / soft_cap).
            sinks: [heads, group, 1], the scores of a key that has no value.
            home: An earlier layer whose cache this one reads. The keys and values are then its `newest`.
        """
        pages = (self._chunked_ring if chunked else self._ring) if slides and self._sizes.ring_rows else self._pool
        self._builder.set_layer(name)
        if home is None:
            fresh = {"keys": keys} | ({} if isinstance(values, int) else {"values": values})
            self._newest[name] = list(fresh.values())
            self._states[name] = [self._stored(f"{name}.{kind}", rows, pages.rows) for kind, rows in fresh.items()]
        stored = self._states[home or name]
        key_pool, value_pool = stored[0][0][0], stored[-1][0][0]
        if isinstance(values, int):
            value_pool, values = key_pool.slice(2, 0, values), keys.slice(2, 0, values)

        batch = [self._blocks.sequences, self._blocks.queries]
        operands = [x.reshape([*batch, *x.shape[1:]]) for x in (queries, keys, values)]
        operands += [pages.new_bias, key_pool, value_pool, pages.tables, pages.lengths]
        operands += [] if pages.pool_bias is None else [pages.pool_bias]
        operands += [factors for each in (stored[0], stored[-1]) for factors, _ in each[1:]]
        carry = _core.paged_attention(operands, scale, soft_cap, pages.block_rows, self._sizes.attends_by_blocks)
        for pool, rows in (pair for each in stored for pair in each if home is None):
            self._builder.update(pool, pool.scatter(pages.slots, rows))

        width = queries.extent(1) * queries.extent(2) * values.extent(-1)
        return mixed_values(carry, sinks).reshape([self._blocks.tokens, width])

    def _stored(self, name: str, rows: Value, capacity: int) -> list[tuple[Value, Value]]:
        """The pool and its new rows. In int8, also the pool of each head's factor, and the new factors."""
        shape = [capacity, *rows.shape[1:]]
        if self._precision != "int8":
            storage = ml_dtypes.float8_e4m3fn if self._precision == "fp8" else None
            return [(self._state(name, np.float32, shape, storage), rows)]
        largest = rows.apply(Arithmetic.ABS).reduce(Arithmetic.MAX, [2])
        factors = (largest / _LARGEST_CODE).apply(Arithmetic.MAX, _LEAST_FACTOR)
        codes = (rows / factors).quantise(rows.scalar(1), self._builder.constant(np.zeros((), np.int8)))
        return [
            (self._state(name, np.int8, shape), codes),
            (self._state(f"{name}.factors", np.float32, shape[:2]), factors.squeeze(2)),
        ]

    def _state(self, name: str, dtype: DTypeLike, shape: list[int], storage: DTypeLike | None = None) -> Value:
        self._declared[name] = dtype, shape, storage
        return self._builder.state(name, dtype, shape, spread_axis=1, storage=storage)

    def _causal_bias(self, window: int) -> Value:
        queries = self._blocks.queries
        distance = np.subtract.outer(np.arange(queries), np.arange(queries))
        bias = np.where((distance >= 0) & (distance < window), np.float32(0), np.float32(-np.inf))
        return self._builder.constant(bias).broadcast([self._blocks.sequences, queries, queries])

    @cached_property
    def _pool(self) -> _Pages:
        blocks, sizes = self._blocks, self._sizes
        return _Pages(
            sizes.spare_row + 1,
            sizes.block_size,
            blocks.input("tables", [blocks.sequences, sizes.table_blocks]),
            blocks.input("lengths", [blocks.sequences]),
            blocks.input("slots", [blocks.tokens]),
            self._causal_bias(blocks.queries),
        )

    @cached_property
    def _ring(self) -> _Pages:
        blocks, sizes = self._blocks, self._sizes
        self._builder.set_layer("attention_mask")
        may_see_too_far = sizes.ring_rows + blocks.queries > self._window
        return _Pages(
            sizes.batch * sizes.ring_block_rows,
            sizes.ring_block_rows,
            blocks.input("places", [blocks.sequences]).unsqueeze(1),
            blocks.input("ring_lengths", [blocks.sequences]),
            blocks.input("ring_slots", [blocks.tokens]),
            self._causal_bias(self._window),
            self._ring_bias(self._whole([[self._window - 1]])) if may_see_too_far else None,
        )

    @cached_property
    def _chunked_ring(self) -> _Pages:
        blocks, ring = self._blocks, self._ring
        reach = blocks.positions().reshape([blocks.sequences, blocks.queries, 1]).apply(Arithmetic.REM, self._window)
        distance = self._whole(np.subtract.outer(np.arange(blocks.queries), np.arange(blocks.queries)))
        new_bias = ring.new_bias + self._bias(distance.apply(Arithmetic.LESS_EQUAL, reach))
        return replace(ring, new_bias=new_bias, pool_bias=self._ring_bias(reach))

    def _ring_bias(self, reach: Value) -> Value:
        """Each query sees `reach` tokens before it.

        Row r of a ring holds the token that lies (length - 1 - r) mod its rows before the newest cached one.
        """
        blocks, ring_rows = self._blocks, self._sizes.ring_rows
        lengths = blocks.positions().reshape([blocks.sequences, blocks.queries, 1]).slice(1, 0, 1)
        behind = self._whole(ring_rows - 1 - np.arange(self._sizes.ring_block_rows))
        age = (lengths + behind).apply(Arithmetic.REM, ring_rows)
        return self._bias(age.apply(Arithmetic.LESS, reach - self._whole(np.arange(blocks.queries)[:, None])))

    def _whole(self, numbers: ArrayLike) -> Value:
        return self._builder.constant(np.array(numbers, np.int32))

    def _bias(self, is_seen: Value) -> Value:
        return is_seen.select(*(self._builder.constant(np.array(each, np.float32)) for each in (0, -np.inf)))
