"""Ops that draw random numbers."""

import math

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size, Sizes, sizes_of
from tilecast._frontends.torch.node import Node, Operand, op


def _wide(node: Node, operand: Operand) -> Value:
    return node.cast(operand, np.float32)


@op("rand", ignoring=["dtype"])
def rand(node: Node, size: Sizes) -> Value:
    return node.effects.draws.uniform(size, dtype=node.dtype)


@op("rand_like", "uniform", ignoring=["dtype"])
def uniform(node: Node, x: Value, start: float = 0, to: float = 1) -> Value:
    return rand(node, sizes_of(x)) * float(to - start) + float(start)


@op("randn", "normal", ignoring=["dtype"])
def normal(node: Node, size: Sizes | None = None, mean: Operand = 0, std: Operand = 1) -> Value:
    centre, spread = _wide(node, mean), _wide(node, std)
    return node.effects.draws.normal(sizes_of(centre + spread) if size is None else size) * spread + centre


@op("randn_like", "normal_functional", ignoring=["dtype"])
def normal_like(node: Node, x: Value, mean: float = 0, std: float = 1) -> Value:
    return normal(node, sizes_of(x), mean, std)


@op("log_normal")
def log_normal(node: Node, x: Value, mean: float, std: float) -> Value:
    return normal_like(node, x, mean, std).apply(Arithmetic.EXP)


@op("exponential")
def exponential(node: Node, x: Value, lambd: float) -> Value:
    return node.effects.draws.exponential(sizes_of(x)) / float(lambd)


@op("geometric")
def geometric(node: Node, x: Value, p: float) -> Value:
    return exponential(node, x, -math.log1p(-p)).ceil()


@op("cauchy")
def cauchy(node: Node, x: Value, median: float, sigma: float) -> Value:
    return ((node.effects.draws.uniform(sizes_of(x)) - 0.5) * math.pi).tan() * float(sigma) + float(median)


@op("randint", ignoring=["dtype"])
def randint(node: Node, size: Sizes, high: Size, low: Size = 0) -> Value:
    if isinstance(low, int) and isinstance(high, int) and low >= high:
        raise ModelError(f"there is no integer from {low} up to {high}")
    first, count = node.cast(low, np.int64), node.cast(high, np.int64) - node.cast(low, np.int64)
    return node.effects.draws.words(size).apply(Arithmetic.REM, count.convert(np.uint64)).convert(np.int64) + first


@op("randint_like", ignoring=["dtype"])
def randint_like(node: Node, x: Value, high: Size, low: Size = 0) -> Value:
    return randint(node, sizes_of(x), high, low)


@op("random.to")
def random(node: Node, x: Value, to: int) -> Value:
    return randint(node, sizes_of(x), to)


@op("randperm", ignoring=["dtype"], host=True)
def randperm(node: Node, n: int) -> Value:
    return bounded.top_k(node.effects.draws.words([n]).convert(np.int64), n, 0, largest=True)[1]


@op("bernoulli")
def bernoulli(node: Node, x: Value, p: Operand | None = None) -> Value:
    return node.effects.draws.bernoulli(_wide(node, x if p is None else p), sizes_of(x))


@op("multinomial", host=True)
def multinomial(node: Node, x: Value, num_samples: int, replacement: bool) -> Value:
    draws, logits = node.effects.draws, _wide(node, x).log()
    if replacement or num_samples == 1:
        return draws.categorical(logits, num_samples)
    return bounded.top_k(logits - draws.exponential(sizes_of(x)).log(), num_samples, -1, largest=True)[1]


@op("native_dropout")
def dropout(node: Node, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False or not p:
        return [x, node.constant(True).broadcast(x.shape)]
    kept = bernoulli(node, x, 1 - p)
    return [x * node.cast(kept) * (1 / (1 - p) if p < 1 else 0), kept]
