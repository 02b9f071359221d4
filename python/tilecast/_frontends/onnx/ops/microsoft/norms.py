"""Norms, with the sums and embeddings before them."""

from collections.abc import Callable

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.onnx.node import Node
from tilecast._frontends.onnx.ops.microsoft.schemas import (
    INT,
    REQUIRED,
    as_standard,
    declared,
    plus,
    with_channels_first,
)

_DEFAULT_DOMAIN = ""


def _layer_norm(node: Node, x: Value, scale: Value, shift: Value | None) -> list[Value]:
    standardised, *statistics = x.standardise([x.rank - 1], node.get("epsilon"))
    return [plus(standardised * scale.convert(x.dtype), shift), *(each.convert(np.float32) for each in statistics)]


@declared("SimplifiedLayerNormalization", "X scale", _DEFAULT_DOMAIN, axis=-1, epsilon=1e-5, stash_type=1)
def simplified_layer_normalization(node: Node) -> Value:
    normalised: Value = as_standard(node, "RMSNormalization", *node.inputs())
    return normalised


@declared("SkipLayerNormalization", "input skip gamma beta? bias?", epsilon=1e-12)
def skip_layer_normalization(node: Node) -> list[Value]:
    total = plus(node.input(0), node.optional(4)) + node.input(1)
    return [*_layer_norm(node, total, node.input(2), node.optional(3)), total]


@declared("SkipSimplifiedLayerNormalization", "input skip gamma bias?", epsilon=1e-12)
def skip_simplified_layer_normalization(node: Node) -> list[Value | None]:
    total = plus(node.input(0), node.optional(3)) + node.input(1)
    return [total.rms_normalise([total.rank - 1], node.get("epsilon")) * node.input(2), None, None, total]


def _embedded(node: Node, read: Callable[[int, Value | None], Value], positions: Value | None) -> list[Value]:
    """`read` gives some rows of the input at an index, or all of it."""
    ids, segments, mask = node.input(0), node.optional(1), node.optional(7)
    total = read(2, ids) + read(3, positions or _core.iota(node.builder, ids.extent(1)))
    total = total + read(4, segments) if segments else total
    is_token = (mask or ids.scalar(0).broadcast(ids.shape)).apply(Arithmetic.EQUAL, 1)
    lengths = is_token.convert(np.int32).reduce(Arithmetic.ADD, [1]).squeeze(1)
    return [_layer_norm(node, total, read(5, None), read(6, None))[0], lengths, total]


def _rows(table: Value, rows: Value | None) -> Value:
    return table.gather(rows) if rows else table


_TABLES = "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask?"


@declared("EmbedLayerNormalization", f"{_TABLES} position_ids?", epsilon=1e-12, mask_index_type=INT)
def embed_layer_normalization(node: Node) -> list[Value]:
    node.accept("mask_index_type")  # it says whether anything reads the lengths
    return _embedded(node, lambda index, rows: _rows(node.input(index), rows), node.optional(8))


_SCALES = "word_scale position_scale segment_scale? gamma_scale beta_scale"


@declared("QEmbedLayerNormalization", f"{_TABLES} {_SCALES} {_SCALES.replace('scale', 'zero_point')}", epsilon=1e-12)
def quantised_embed_layer_normalization(node: Node) -> list[Value]:
    def read(index: int, rows: Value | None) -> Value:
        return _rows(node.input(index), rows).dequantise(node.input(index + 6), node.input(index + 11))

    return _embedded(node, read, None)


def _group_norm(node: Node, x: Value) -> Value:
    scale, shift = (node.input(index).convert(x.dtype) for index in (1, 2))
    y = with_channels_first(
        x,
        node.get("channels_last"),
        lambda x: x.standardise_groups(node.get("groups"), node.get("epsilon")).scale_channels(scale, shift),
    )
    return y * y.apply(Arithmetic.SIGMOID) if node.choice("activation", {0: False, 1: True}) else y


_GROUPS = {"groups": REQUIRED, "activation": REQUIRED, "channels_last": 1, "epsilon": 1e-5}


@declared("GroupNorm", "X gamma beta", **_GROUPS)
def group_norm(node: Node) -> Value:
    return _group_norm(node, node.input())


@declared("SkipGroupNorm", "X gamma beta skip bias?", **_GROUPS)
def skip_group_norm(node: Node) -> list[Value]:
    node.choice("channels_last", {1: None})
    x, skip = node.input(0), node.input(3)
    skip = skip.reshape([skip.extent(0), 1, 1, skip.extent(1)]) if skip.rank == 2 else skip
    total = plus(x, node.optional(4)) + skip
    return [_group_norm(node, total), total]
