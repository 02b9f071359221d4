"""The `paged_*attn*` ops. Each attends to a sequence's cached tokens and its new ones, and then caches the new ones.

Queries are [S, H, G, Q, D], and keys and values [S, H, 1, Q, D]: S sequences, H heads of keys with G heads of queries
each, and Q new tokens. Where the new tokens go, and what they see, is worked out on the device once for all layers.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch.fx import Node

from tilecast import _core
from tilecast._core import Arithmetic, GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends.torch.node import known
from tilecast._frontends.torch.origins import layer_of
from tilecast._llm.cache import mixed_values
from tilecast._llm.sizes import GRANULE_ROWS
from tilecast._rbln.custom_ops import schemas
from tilecast._rbln.custom_ops.caches import Caches, PagedCache
from tilecast._rbln.idioms import spelling_of

_LAYERS_OWN = ("q", "k", "v", "kcache", "vcache", "scale", "k_scale", "v_scale", "s_aux")


@dataclass(frozen=True)
class _Pages:
    """As the operands of primitive::PagedAttention."""

    block_rows: int
    tables: Value
    lengths: Value
    slots: Value  # [S * Q], the pool's row for each new token
    new_bias: Value
    pool_bias: Value | None


class Attention:
    """Lowers the attention of one graph. `value_of` gives the value of an argument."""

    def __init__(self, builder: GraphBuilder, caches: Caches, value_of: Callable[[Node], Value]) -> None:
        self._builder = builder
        self._caches = caches
        self._value_of = value_of
        self._pages: dict[Hashable, _Pages] = {}

    def attend(self, node: Node) -> Value:
        name, given = schemas.name_of(node), schemas.arguments_of(node)
        queries = self._value_of(given["q"]).move_axis(3, 1)
        keys, values = (self._value_of(given[each]).squeeze(2).move_axis(2, 1) for each in "kv")
        keys, values = keys.convert(queries.dtype), values.convert(queries.dtype)
        shape, block_size = queries.shape, given["block_size"]
        if given.get("partition", block_size) != block_size:
            raise UnsupportedError(f"its partition must be one block, of {block_size} tokens")
        caches = [self._caches.paged(given[each], shape[2], block_size) for each in ("kcache", "vcache")]
        pages = self._pages_for(name, given, queries, caches[0])

        self._builder.set_layer(layer_of(node))
        if name in schemas.BIASED:  # its bias differs by head, so each head counts as a sequence with one head
            queries, keys, values = (
                x.reshape([shape[0] * shape[2], 1, 1, *x.shape[3:]]) for x in (queries, keys, values)
            )
            caches = [PagedCache(each.name, each.blocks * shape[2], each.is_fp8) for each in caches]
        scale, key_scale, value_scale = (self._number(given, each) for each in ("scale", "k_scale", "v_scale"))
        fresh = [x if factor == 1 else x / factor for x, factor in ((keys, key_scale), (values, value_scale))]
        pools = [self._caches.pool(cache, pages.block_rows, rows) for cache, rows in zip(caches, fresh, strict=True)]
        operands = [queries, *fresh, pages.new_bias, *pools, pages.tables, pages.lengths]
        operands += [] if pages.pool_bias is None else [pages.pool_bias]
        carry = _core.paged_attention(operands, scale * key_scale, 0, pages.block_rows, by_blocks=True)
        for cache, pool, rows in zip(caches, pools, fresh, strict=True):
            self._caches.write(cache.name, pool, pages.slots, rows.reshape([pages.slots.extent(0), *pool.shape[1:]]))

        sinks = given.get("s_aux") and self._value_of(given["s_aux"]).convert(carry.dtype).reshape([*shape[2:4], 1])
        mixed = mixed_values(carry, sinks)
        return (mixed if value_scale == 1 else mixed * value_scale).reshape(shape).move_axis(1, 3)

    def _number(self, given: dict[str, Any], name: str) -> float:
        if name not in given:
            return 1
        elements = np.unique(known(self._value_of(given[name]), f"its {name}").astype(np.float64))
        if elements.size != 1:
            raise UnsupportedError(f"its {name} must be one number for all heads")
        return float(elements[0])

    def _pages_for(self, name: str | None, given: dict[str, Any], queries: Value, cache: PagedCache) -> _Pages:
        shared = (spelling_of(each) for argument, each in given.items() if argument not in _LAYERS_OWN)
        key = (name, cache.blocks, queries.dtype, *shared)
        if key not in self._pages:
            self._builder.set_layer("cache_places")
            make = self._ring if name in schemas.SLIDING else self._by_head if name in schemas.BIASED else self._blocks
            self._pages[key] = make(given, queries, cache)
        return self._pages[key]

    def _blocks(self, given: dict[str, Any], queries: Value, cache: PagedCache) -> _Pages:
        """A mask is 1 for the keys that are seen. One of five axes says all; one of two says which keys are real."""
        (sequences, count), block_size = queries.shape[:2], given["block_size"]
        tables, lengths = self._tables(given, sequences, cache), self._whole_numbers(given["seq"], sequences)
        capacity = tables.extent(1) * block_size
        # Only padding can lie past the last row. It may overwrite that row, since no token can follow the one there.
        unbounded = lengths + self._whole(np.arange(count))
        positions = unbounded.apply(Arithmetic.MIN, capacity - 1)
        mask = given["mask"] and self._value_of(given["mask"])
        sees_all = given.get("is_bidirectional") or (mask is not None and mask.rank > 2)
        new_bias = self._floats(np.where(sees_all or np.tri(count), 0, -np.inf), queries)
        pool_bias = None
        if mask is not None:
            bias = self._mask_bias(mask.reshape([sequences, count if mask.rank > 2 else 1, mask.extent(-1)]), queries)
            new_bias = new_bias + self._columns(bias, positions)
            if count > 1:
                new_bias = new_bias + self._bias(unbounded.unsqueeze(1).apply(Arithmetic.LESS, capacity), queries)
            pool_bias = bias.slice(2, 0, capacity).broadcast([sequences, count, capacity])
        slots = self._slots(tables, positions, block_size)
        return _Pages(
            block_size, tables, lengths.squeeze(1), slots, new_bias.broadcast([sequences, count, count]), pool_bias
        )

    def _by_head(self, given: dict[str, Any], queries: Value, cache: PagedCache) -> _Pages:
        """For one new token. The mask is added to the scores."""
        sequences, _, heads = queries.shape[:3]
        rows, block_size = sequences * heads, given["block_size"]
        tables = self._tables(given, sequences, cache).unsqueeze(1) * heads + self._whole(np.arange(heads)[:, None])
        tables = tables.reshape([rows, tables.extent(2)])
        capacity = tables.extent(1) * block_size
        lengths = self._whole_numbers(given["seq"], sequences).broadcast([sequences, heads]).reshape([rows, 1])
        positions = lengths.apply(Arithmetic.MIN, capacity - 1)
        bias = self._value_of(given["mask"]).convert(queries.dtype)
        bias = bias.broadcast([sequences, heads, 1, 1, bias.extent(-1)]).reshape([rows, 1, bias.extent(-1)])
        slots = self._slots(tables, positions, block_size)
        return _Pages(
            block_size, tables, lengths.squeeze(1), slots, self._columns(bias, positions), bias.slice(2, 0, capacity)
        )

    def _ring(self, given: dict[str, Any], queries: Value, cache: PagedCache) -> _Pages:
        """A block holds the tokens of a window but the newest, as a ring, and then a spare row for padding.

        The op is told a length only up to the window's. Past that, a counter of each block says where its ring goes on.
        """
        (sequences, count), window = queries.shape[:2], given["block_size"]
        ring_rows = max(window - 1, 1)
        block_rows = (ring_rows // GRANULE_ROWS + 1) * GRANULE_ROWS
        blocks, seen, end = (
            self._whole_numbers(given[each], sequences) for each in ("block_table", "cache_seq_len", "cache_offset")
        )
        name = f"{cache.name}.ring"
        counters = self._caches.counters(name, cache.blocks)
        start = seen.apply(Arithmetic.LESS, window).select(seen, counters.gather(blocks))
        real, steps = end - seen, self._whole(np.arange(count))
        following = (start + real).apply(Arithmetic.REM, ring_rows)
        self._caches.write(name, counters, blocks.squeeze(1), following.squeeze(1))

        rows = (start + steps).apply(Arithmetic.REM, ring_rows)
        if count > 1:
            is_recent = (real - ring_rows).apply(Arithmetic.LESS_EQUAL, steps)
            is_kept = steps.apply(Arithmetic.LESS, real).apply(Arithmetic.AND, is_recent)
            rows = is_kept.select(rows, rows.scalar(ring_rows))
        slots = (blocks * block_rows + rows).reshape([sequences * count])
        ages = (start + self._whole((-1 - np.arange(block_rows)) % ring_rows)).apply(Arithmetic.REM, ring_rows)
        # A decode step's mask only restates the length.
        if count > 1 and given["attn_mask"] is not None:
            new_bias, pool_bias = self._window_by_mask(self._value_of(given["attn_mask"]), seen, ages, queries)
        else:
            new_bias = self._window_among_new(window, real if given.get("is_bidirectional") else None, queries)
            is_near = ages.unsqueeze(1).apply(Arithmetic.LESS, self._whole(window - 1 - np.arange(count)[:, None]))
            pool_bias = self._bias(is_near, queries)
        lengths = seen.apply(Arithmetic.MIN, ring_rows).squeeze(1)
        return _Pages(block_rows, blocks, lengths, slots, new_bias, pool_bias if ring_rows + count > window else None)

    def _window_among_new(self, window: int, real: Value | None, queries: Value) -> Value:
        """With a count of `real` tokens, each also sees those of them that come after it."""
        sequences, count = queries.shape[:2]
        distance = np.subtract.outer(np.arange(count), np.arange(count))
        bias = self._floats(np.where((distance >= 0) & (distance < window), 0, -np.inf), queries)
        if real is not None:
            is_real = self._whole(np.arange(count)).apply(Arithmetic.LESS, real.unsqueeze(1))
            bias = self._builder.constant(distance < 0).apply(Arithmetic.AND, is_real).select(bias.scalar(0), bias)
        return bias.broadcast([sequences, count, count])

    def _window_by_mask(self, mask: Value, seen: Value, ages: Value, queries: Value) -> tuple[Value, Value]:
        """The mask's columns are the `seen` cached tokens, oldest first, and then the new ones.

        It hides every key from padding. That sees itself here, or its results would be NaN.
        """
        sequences, count = queries.shape[:2]
        bias = self._mask_bias(mask.reshape([sequences, count, mask.extent(-1)]), queries)
        among_new = self._columns(bias, seen + self._whole(np.arange(count)))
        return (
            self._builder.constant(np.eye(count, dtype=bool)).select(bias.scalar(0), among_new),
            self._columns(bias, (seen - 1 - ages).apply(Arithmetic.MAX, 0)),
        )

    def _tables(self, given: dict[str, Any], sequences: int, cache: PagedCache) -> Value:
        """No sequence has more blocks than the cache."""
        tables = self._whole_numbers(given["block_table"], sequences)
        return tables.slice(1, 0, min(tables.extent(1), cache.blocks))

    def _slots(self, tables: Value, positions: Value, block_size: int) -> Value:
        if tables.extent(1) > 1:
            is_own = (positions / block_size).unsqueeze(2).apply(Arithmetic.EQUAL, self._whole(range(tables.extent(1))))
            tables = is_own.select(tables.unsqueeze(1), tables.scalar(0)).reduce(Arithmetic.ADD, [2]).squeeze(2)
            positions = positions.apply(Arithmetic.REM, block_size)
        return (tables * block_size + positions).reshape([positions.extent(0) * positions.extent(1)])

    def _columns(self, bias: Value, positions: Value) -> Value:
        """From [S, queries, keys] and each sequence's positions [S, Q], to [S, queries, Q]."""
        sequences, queries, keys = bias.shape
        places = positions + self._whole(keys * np.arange(sequences)[:, None])
        return bias.move_axis(2, 1).reshape([sequences * keys, queries]).gather(places).move_axis(1, 2)

    def _whole_numbers(self, argument: Node, sequences: int) -> Value:
        """A row for each sequence."""
        value = self._value_of(argument).convert(np.int32)
        return value.reshape([sequences, int(np.prod(value.shape)) // sequences])

    def _whole(self, numbers: ArrayLike) -> Value:
        return self._builder.constant(np.array(numbers, np.int32))

    def _floats(self, numbers: ArrayLike, like: Value) -> Value:
        return self._builder.constant(np.array(numbers, like.dtype))

    def _mask_bias(self, mask: Value, like: Value) -> Value:
        return self._bias(mask.scalar(0).apply(Arithmetic.LESS, mask), like)

    def _bias(self, is_seen: Value, like: Value) -> Value:
        return is_seen.select(self._floats(0, like), self._floats(-np.inf, like))
