"""Ops that draw random numbers."""

import math
from typing import Any

import numpy as np

from tilecast._core import Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.onnx.tensors import dtype_of

_MAX_FIXED_MASK = 2**26


def _dtype(node: Node) -> np.dtype[Any]:
    element_type = node.get("dtype")
    return np.dtype(node.input().dtype) if element_type is None else dtype_of(element_type, "the result")


def _sizes(node: Node) -> bounded.Sizes:
    return bounded.sizes_of(node.input()) if node.op.endswith("Like") else list(node.get("shape"))


@op("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> Value:
    low, high = float(node.get("low")), float(node.get("high"))
    shares = node.draws.uniform(_sizes(node), node.get("seed", 0), _dtype(node))
    return (shares * (high - low) + low).convert(_dtype(node))


@op("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> Value:
    standard = node.draws.normal(_sizes(node), node.get("seed", 0))
    return (standard * float(node.get("scale")) + float(node.get("mean"))).convert(_dtype(node))


@op("Bernoulli")
def bernoulli(node: Node) -> Value:
    """Not by its function body in the standard, which gives 1 with the chance 1 - p."""
    chance = node.input()
    return node.draws.bernoulli(chance, bounded.sizes_of(chance), node.get("seed", 0)).convert(_dtype(node))


@op("Multinomial")
def multinomial(node: Node) -> Value:
    logits = node.input()
    if logits.rank != 2 or not logits.extent(1):
        raise ModelError(f"its input must be [batch, classes], not {logits.shape}")
    return node.draws.categorical(logits, node.get("sample_size"), node.get("seed", 0)).convert(_dtype(node))


@op("Dropout")
def dropout(node: Node) -> list[Value]:
    node.accept("ratio", "seed")
    x, seed = node.input(), node.get("seed")
    ratio = node.static("ratio", [0.5])[0] if node.static("training_mode", [False])[0] else 0
    if not 0 <= ratio < 1:
        raise ModelError(f"its ratio is {ratio}, but must be at least 0 and less than 1")
    if ratio == 0:
        ones = x.scalar(1).convert(np.bool_ if node.version >= 10 else x.dtype)
        return [x, bounded.spread(node.builder, ones, bounded.sizes_of(x))]
    if seed is None:
        kept = node.draws.bernoulli(x.scalar(1 - ratio), bounded.sizes_of(x))
    else:  # ONNX's reference implementation gives such a node one mask, NumPy's, in every call
        if math.prod(x.shape) > _MAX_FIXED_MASK:
            raise UnsupportedError(f"its seeded mask is beyond the limit of {_MAX_FIXED_MASK} elements; drop the seed")
        mask = np.random.RandomState(seed % 2**32).random_sample(x.shape) >= ratio
        kept = bounded.spread(node.builder, node.builder.constant(np.asarray(mask)), bounded.sizes_of(x))
    return [x * kept.convert(x.dtype) / (1 - ratio), kept]
