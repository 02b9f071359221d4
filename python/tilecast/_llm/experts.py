"""Mixtures of experts, as builder calls. docs/experts.md explains how they run.

Choosing and sorting are both done by counting: an element's place in an order is the number of elements before it.
That is one fused op for all the elements at once, where a sort would be a chain of them.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tilecast._core import Arithmetic, Value, stack
from tilecast._errors import ModelError

__all__ = ["Linear", "mix_experts", "ranks", "stack", "top_k"]


class Linear(Protocol):
    def __call__(self, rows: Value, weight: Value, bias: Value | None = None, scales: Value | None = None) -> Value:
        """Multiplies each of the sorted rows by its own expert's part of `weight` [experts, in, out].

        The product is then multiplied by `scales` and added to `bias`, both [experts, out].
        """


def _positions(x: Value, axis: int) -> Value:
    """0, 1, 2... along one axis of `x`, in a shape that broadcasts against it."""
    return x.positions_along(axis).convert(np.int32)


def _sum(x: Value) -> Value:
    return x.reduce(Arithmetic.ADD, [-1]).squeeze(-1)


def _count(holds: Value) -> Value:
    return _sum(holds.convert(np.int32))


def _pick(holds: Value, values: Value) -> Value:
    """Along the last axis, the one value for which the condition holds."""
    return _sum(holds.select(values, values.scalar(0)))


def _is_at(places: Value, count: int) -> Value:
    """[..., count, n]: whether each of the n elements has each of the first places."""
    spread = places.unsqueeze(-2).broadcast([*places.shape[:-1], count, places.extent(-1)])
    return spread.apply(Arithmetic.EQUAL, _positions(spread, -2))


def ranks(scores: Value) -> Value:
    """Each score's place along the last axis, as int32: 0 for the largest. Ties go to the first, and NaN is largest."""
    if scores.is_float:
        scores = scores.is_nan().select(scores.scalar(math.inf), scores)
    own, other = scores.unsqueeze(-1), scores.unsqueeze(-2)
    is_earlier = _positions(other, -1).apply(Arithmetic.LESS, _positions(own, -2))
    return _count(is_earlier.select(own.apply(Arithmetic.LESS_EQUAL, other), own.apply(Arithmetic.LESS, other)))


def top_k(scores: Value, k: int, by: Value | None = None) -> tuple[Value, Value]:
    """The k largest scores along the last axis, largest first, and their indices. `by` chooses in their place."""
    if not 1 <= k <= scores.extent(-1):
        raise ModelError(f"cannot choose {k} of {scores.extent(-1)} experts; check the model's config")
    places = ranks(scores if by is None else by)
    is_chosen = _is_at(places, k)
    return _pick(is_chosen, scores.unsqueeze(-2)), _pick(is_chosen, _positions(is_chosen, -1))


def _sum_by_bank(results: Value, indices: Value, weights: Value, bank_experts: int) -> Value:
    """`results` is [T, k, banks, hidden]. Each bank first adds up its own, so only a row a token leaves a device."""
    owners = (indices.convert(np.int32) / bank_experts).unsqueeze(-1).unsqueeze(-1)
    is_own = owners.apply(Arithmetic.EQUAL, _positions(results, 2))
    weighed = is_own.select(results * weights.unsqueeze(-1).unsqueeze(-1), results.scalar(0))
    by_bank = weighed.reduce(Arithmetic.ADD, [1]).squeeze(1)
    return by_bank.reduce(Arithmetic.ADD, [1]).squeeze(1)


def mix_experts(
    x: Value,
    indices: Value,
    weights: Value,
    experts: int,
    expert: Callable[[Value, Linear], Value],
    *,
    weighs_inputs: bool = False,
    banks: int = 1,
) -> Value:
    """For each token of `x` [T, hidden], the sum of the results of its experts `indices` [T, k], times `weights`.

    `expert` gets a row for each token and each of its experts, sorted by expert, and must treat the rows alike.
    With `weighs_inputs`, the weights multiply those rows in place of the results. With `banks`, that many devices each
    hold whole experts, and `linear` gives [rows, banks, out].
    """
    if x.rank != 2 or indices.rank != 2 or indices.extent(0) != x.extent(0) or weights.shape != indices.shape:
        raise ModelError(
            f"experts take tokens [T, hidden] with indices and weights [T, k], not {x.shape}, {indices.shape} and "
            f"{weights.shape}"
        )
    tokens, picks = indices.shape
    count = tokens * picks
    banks = 1 if experts % banks else banks  # the compiler refuses that layout, and names others
    chosen = indices.convert(np.int32).reshape([count])
    sizes = _count(_is_at(chosen, experts))
    keys = chosen * count + _positions(chosen, 0)
    places = _count(keys.unsqueeze(0).apply(Arithmetic.LESS, keys.unsqueeze(1)))

    def linear(rows: Value, weight: Value, bias: Value | None = None, scales: Value | None = None) -> Value:
        return rows.grouped_matmul(weight, sizes, picks, bias, scales, banks)

    is_at = _is_at(places, count)
    rows = x.broadcast([count, x.extent(1)]) if tokens == 1 else x.gather(_pick(is_at, _positions(is_at, -1) / picks))
    if weighs_inputs:
        rows = rows * _pick(is_at, weights.reshape([count])).unsqueeze(1)
        weights = weights.scalar(1).broadcast(weights.shape)
    results = expert(rows, linear)
    if banks > 1:
        return _sum_by_bank(results.gather(places.reshape([tokens, picks])), indices, weights, experts // banks)
    if tokens == 1:
        return _pick(is_at, weights).unsqueeze(0).matmul(results)
    return weights.unsqueeze(1).matmul(results.gather(places.reshape([tokens, picks]))).squeeze(1)
