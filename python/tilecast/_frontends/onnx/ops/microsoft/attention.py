"""The forms of attention, and their positions. Between steps, heads are [batch, heads, tokens, size]."""

import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.ops.caches import written
from tilecast._frontends.onnx.ops.microsoft.quantised import integer_product, scaled
from tilecast._frontends.onnx.ops.microsoft.schemas import FLOAT, INTS, REQUIRED, declared, plus, refuse_inputs
from tilecast._frontends.values import flat, row, stack

_HEADS = {"num_heads": REQUIRED, "scale": 0.0, "mask_filter_value": -10000.0, "unidirectional": 0}
_MERGED = {**_HEADS, "do_rotary": 0, "past_present_share_buffer": 0}


def _split_heads(x: Value, heads: int) -> Value:
    return x.reshape([*x.shape[:2], heads, x.extent(2) // heads]).move_axis(2, 1)


def _join_heads(x: Value) -> Value:
    return x.move_axis(1, 2).reshape([x.extent(0), x.extent(2), x.extent(1) * x.extent(3)])


def _parts(x: Value, sizes: Sequence[int]) -> list[Value]:
    if sum(sizes) != x.extent(-1):
        raise ModelError(f"queries, keys and values of {list(sizes)} do not make up {x.extent(-1)} columns")
    return [x.slice(-1, sum(sizes[:at]), size) for at, size in enumerate(sizes)]


def _scale(node: Node, q: Value) -> float:
    return float(node.get("scale") or q.extent(-1) ** -0.5)


def _is_hidden(mask: Value, batch: int, queries: int, keys: int) -> Value:
    """From ones for what is seen, or from where each sequence ends and perhaps where it starts."""
    if mask.rank == 4:  # a square for the longest sequence
        return mask.slice(2, keys - queries, queries).slice(3, 0, keys).apply(Arithmetic.LESS_EQUAL, 0)
    if mask.rank > 1:
        return mask.reshape([mask.extent(0), 1, *[1, *mask.shape[1:]][-2:]]).apply(Arithmetic.LESS_EQUAL, 0)
    bounds = mask.reshape([mask.extent(0), 1, 1, 1])
    places = bounds.broadcast([mask.extent(0), 1, 1, keys]).positions_along(3).convert(mask.dtype)
    is_after = bounds.slice(0, 0, batch).apply(Arithmetic.LESS_EQUAL, places)
    if mask.extent(0) != 2 * batch:
        return is_after
    return is_after.apply(Arithmetic.OR, places.apply(Arithmetic.LESS, bounds.slice(0, batch, batch)))


def _attend(node: Node, heads: Sequence[Value], past_rows: int, mask: Value | None, bias: Value | None) -> Value:
    (q, k, v), penalty = heads, node.get("mask_filter_value")
    if mask:
        is_hidden = _is_hidden(mask, q.extent(0), q.extent(2), k.extent(2))
        bias = plus(is_hidden.select(q.scalar(penalty), q.scalar(0)), bias)
    is_causal = node.get("unidirectional") and q.extent(2) > 1
    return _join_heads(q.attention(k, v, bias, past_rows if is_causal else None, _scale(node, q)))


def _merged(node: Node, parts: list[Value], mask: Value | None, past: Value | None, bias: Value | None) -> list[Value]:
    for name in ("do_rotary", "past_present_share_buffer"):
        node.choice(name, {0: None})
    q, k, v = (_split_heads(each, node.get("num_heads")) for each in parts)
    if past:
        k, v = _core.concat([row(past, 0), k], 2), _core.concat([row(past, 1), v], 2)
    y = _attend(node, [q, k, v], past.extent(3) if past else 0, mask, bias)
    return [y, stack([k, v], 0)] if node.output_count > 1 else [y]


@declared(
    "Attention",
    "input weights bias? mask_index? past? attention_bias? past_sequence_length?",
    **_MERGED,
    qkv_hidden_sizes=INTS,
    rotary_embedding_dim=0,
)
def attention(node: Node) -> list[Value]:
    node.accept("rotary_embedding_dim")
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    sizes = node.get("qkv_hidden_sizes", [weights.extent(1) // 3] * 3)
    biases: Sequence[Value | None] = _parts(bias, sizes) if bias else [None] * 3
    parts = [x.gemm(*each, 1, 1) for each in zip(_parts(weights, sizes), biases, strict=True)]
    return _merged(node, parts, node.optional(3), node.optional(4), node.optional(5))


@declared(
    "QAttention",
    "input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point? past?",
    **_MERGED,
)
def quantised_attention(node: Node) -> list[Value]:
    sums = integer_product(node.input(0), node.optional(6), node.input(1), node.optional(7))
    projected = scaled(sums, node.input(3), node.input(4)) + node.input(2)
    return _merged(node, _parts(projected, [projected.extent(-1) // 3] * 3), node.optional(5), node.optional(8), None)


def _given_heads(node: Node) -> list[Value]:
    """Some come packed as [batch, tokens, heads, parts, size], and keys and values may be in heads already."""
    count, heads, bias = node.get("num_heads"), [], node.optional(3)
    for x in filter(None, map(node.optional, range(3))):
        if x.rank == 5:
            heads += [row(x.move_axis(3, 0), part).move_axis(2, 1) for part in range(x.extent(3))]
        else:
            heads.append(x if x.rank == 4 else _split_heads(x, count))
    if not bias:
        return heads
    biases = [
        each.reshape([count, 1, each.extent(0) // count]) for each in _parts(bias, [count * x.extent(3) for x in heads])
    ]
    is_cached = (keys := node.optional(1)) is not None and keys.rank == 4
    return [x if at and is_cached else x + biases[at] for at, x in enumerate(heads)]


@declared(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? past_sequence_length? "
    "cache_indirection?",
    **_HEADS,
)
def multi_head_attention(node: Node) -> list[Value]:
    refuse_inputs(node, "past_sequence_length", "cache_indirection")
    (q, k, v), past = _given_heads(node), node.optional(6)
    if past:
        k, v = _core.concat([past, k], 2), _core.concat([node.input(7), v], 2)
    return [_attend(node, [q, k, v], past.extent(2) if past else 0, node.optional(4), node.optional(5)), k, v]


@declared("RelativePositionBias", "bias_table query_length key_length", max_distance=REQUIRED, is_bidirectional=0)
def relative_position_bias(node: Node) -> Value:
    """T5's: near distances each have a bucket, and far ones share them by their logarithm."""
    (buckets, heads), (queries,), (keys,) = node.input().shape, node.static("query_length"), node.static("key_length")
    table = node.input().reshape([1, heads, buckets])  # it is stored by columns
    ahead = np.arange(1 - queries, keys)
    distances, first = np.maximum(-ahead, 0), np.zeros_like(ahead)
    if node.get("is_bidirectional"):
        buckets //= 2
        distances, first = abs(ahead), (ahead > 0) * buckets
    near = buckets // 2
    shares = np.log(np.float32(np.maximum(distances, near) / near)) / math.log(node.get("max_distance") / near)
    far = np.minimum(near + (shares * (buckets - near)).astype(np.int64), buckets - 1)
    by_offset = table.take(2, (first + np.where(distances < near, distances, far)).tolist())
    return by_offset.gather(
        _core.iota(node.builder, keys) - _core.iota(node.builder, queries).unsqueeze(1) + (queries - 1), 2
    )


def _rotated(x: Value, positions: Value, tables: Sequence[Value], size: int, is_interleaved: bool) -> Value:
    """Turns the first `size` elements of each head. `positions` is [batch, tokens]."""
    half = size // 2
    cos, sin = (each.slice(1, 0, half).gather(positions).unsqueeze(1).convert(x.dtype) for each in tables)
    first, second = (x.slice(3, at, half, 2) if is_interleaved else x.slice(3, at * half, half) for at in range(2))
    parts = [first * cos - second * sin, second * cos + first * sin]
    if is_interleaved:
        parts = [stack(parts, 4).reshape([*x.shape[:3], size])]
    return _core.concat([*parts, x.slice(3, size, x.extent(3) - size)], 3)


def _counted_from(starts: Value, node: Node, tokens: int) -> Value:
    return flat(starts).convert(np.int64).unsqueeze(1) + _core.iota(node.builder, tokens)


@declared(
    "RotaryEmbedding",
    "input position_ids cos_cache sin_cache",
    interleaved=0,
    is_packed_batching=0,
    num_heads=0,
    rotary_embedding_dim=0,
    scale=1.0,
)
def rotary_embedding(node: Node) -> Value:
    node.accept("is_packed_batching")  # it only lifts a check
    node.choice("scale", {1.0: None})
    x, positions, tables, count = node.input(0), node.input(1), node.inputs()[2:], node.get("num_heads")
    size = node.get("rotary_embedding_dim")
    heads = x if x.rank == 4 else _split_heads(x, count if size else x.extent(2) // (2 * tables[0].extent(1)))
    if math.prod(positions.shape) == 1:
        positions = _counted_from(positions, node, heads.extent(2))
    y = _rotated(heads, positions, tables, size or 2 * tables[0].extent(1), node.get("interleaved"))
    return y if x.rank == 4 else _join_heads(y)


def _appended(past: Value | None, new: Value, places: Value, rows: int) -> Value:
    """A cache of so many rows, with each sequence's new ones at their places."""
    kept = [past] if past else []
    blank = new.scalar(0).broadcast([*new.shape[:2], rows - sum(each.extent(2) for each in kept), new.extent(3)])
    return written(_core.concat([*kept, blank], 2), new, places, 2)


def _spelt_out(node: Node, q: Value, k: Value, v: Value, bias: Value) -> Value:
    """With a cap on the scores, or a sink: one more score in each row, which no value goes with."""
    grouped = q.reshape([*k.shape[:2], q.extent(1) // k.extent(1) * q.extent(2), q.extent(3)])
    scores = grouped.matmul(k.move_axis(2, 3)).reshape([*q.shape[:3], k.extent(2)]) * _scale(node, q)
    if cap := float(node.get("softcap")):
        scores = (scores / cap).apply(Arithmetic.TANH) * cap
    columns = [scores + bias]
    if (sink := node.optional(11)) or node.get("smooth_softmax") == 1:
        columns.append((sink.reshape([q.extent(1), 1, 1]) if sink else q.scalar(0)).broadcast([*q.shape[:3], 1]))
    weights = _core.concat(columns, 3).softmax([3]).slice(3, 0, k.extent(2))
    return weights.reshape([*grouped.shape[:3], k.extent(2)]).matmul(v).reshape([*q.shape[:3], v.extent(3)])


def _grouped_heads(node: Node, places: Value) -> list[Value]:
    counts, query = [node.get("num_heads"), *[node.get("kv_num_heads")] * 2], node.input(0)
    if node.optional(1):
        parts = [query, node.input(1), node.input(2)]
    else:
        parts = _parts(query, [count * query.extent(2) // sum(counts) for count in counts])
    heads = [_split_heads(x, count) for x, count in zip(parts, counts, strict=True)]
    for at, name in enumerate("qk"):
        epsilon = node.get(f"{name}_norm_epsilon", node.get("qk_norm_epsilon"))
        if weights := node.optional(14 + at):
            heads[at] = heads[at].rms_normalise([3], epsilon) * weights
        if node.get("do_rotary"):
            tables, positions = [node.input(7), node.input(8)], node.optional(9) or places
            heads[at] = _rotated(heads[at], positions, tables, 2 * tables[0].extent(1), node.get("rotary_interleaved"))
    return heads


def _causal_bias(node: Node, q: Value, places: Value, rows: int) -> Value:
    ages = places.reshape([places.extent(0), 1, places.extent(1), 1]) - _core.iota(node.builder, rows)
    is_hidden = ages.apply(Arithmetic.LESS, 0)
    if (window := node.get("local_window_size")) >= 0:
        is_hidden = is_hidden.apply(Arithmetic.OR, ages.scalar(window).apply(Arithmetic.LESS_EQUAL, ages))
    bias = node.optional(10)
    if bias:
        bias = _core.concat([bias, bias.scalar(0).broadcast([*bias.shape[:3], rows - bias.extent(3)])], 3)
    return is_hidden.select(q.scalar(-math.inf), bias or q.scalar(0))


_FIXED = {"causal": 1, "k_quant_type": "NONE", "v_quant_type": "NONE", "qk_output": 0, "sliding_window_cache": 0}


@declared(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? position_ids? "
    "attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? query_seqlens?",
    **_FIXED,
    num_heads=REQUIRED,
    kv_num_heads=REQUIRED,
    scale=0.0,
    softcap=0.0,
    smooth_softmax=-1,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    qk_norm_epsilon=1e-6,
    q_norm_epsilon=FLOAT,
    k_norm_epsilon=FLOAT,
    kv_cache_bit_width=0,
)
def group_query_attention(node: Node) -> list[Value]:
    """The caches that come out have the rows of those that go in, or `total_sequence_length` if that is more."""
    refuse_inputs(node, "k_scale", "v_scale", "query_seqlens")
    for name, value in _FIXED.items():
        node.choice(name, {value: None})
    node.accept("kv_cache_bit_width", "rotary_interleaved", "smooth_softmax")
    (total,), (batch, tokens), past = node.static("total_sequence_length"), node.input().shape[:2], node.optional(3)
    # A first prompt may be padded at its end, and starts at row 0 all the same.
    starts = node.input(5).scalar(0).broadcast([batch]) if total == tokens else node.input(5) + (1 - tokens)
    places, rows = _counted_from(starts, node, tokens), max(total, past.extent(2) if past else 0)
    q, k, v = _grouped_heads(node, places)
    if rows > tokens:
        k, v = _appended(past, k, places, rows), _appended(node.optional(4), v, places, rows)
    bias = _causal_bias(node, q, places, rows)
    is_plain = not (node.get("softcap") or node.optional(11) or node.get("smooth_softmax") == 1)
    y = q.attention(k, v, bias, None, _scale(node, q)) if is_plain else _spelt_out(node, q, k, v, bias)
    return [_join_heads(y), k, v]
