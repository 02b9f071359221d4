"""Random numbers, which the vector unit computes as a hash of the seed, the call and each element's place.

The only state is a count of calls, so the numbers do not depend on how a tensor is tiled or shared among devices.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded

CALL_NUMBER = "(random)"
# The constants of SplitMix64: Steele, Lea and Flood's step, and Stafford's mixing function.
_STEP = 0x9E3779B97F4A7C15
_ROUNDS = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]
_LAST_SHIFT = 31
_FLOAT_DIGITS = 24
_MAX_SAMPLING_DRAWS = 2**28
_DIGITS = {"float16": 11, "bfloat16": 8}


def _word(builder: _core.GraphBuilder, number: int) -> Value:
    return builder.constant(np.array(number % 2**64, np.uint64))


def _mixed(builder: _core.GraphBuilder, x: Value) -> Value:
    for shift, factor in _ROUNDS:
        x = x.apply(Arithmetic.XOR, x.apply(Arithmetic.SHIFT_RIGHT, shift)) * _word(builder, factor)
    return x.apply(Arithmetic.XOR, x.apply(Arithmetic.SHIFT_RIGHT, _LAST_SHIFT))


def _top(words: Value, bits: int) -> Value:
    return words.apply(Arithmetic.SHIFT_RIGHT, 64 - bits).convert(np.float32)


class Draws:
    """One model's source of random numbers. Each draw is independent of all others, and fresh in each call and trip."""

    def __init__(self, builder: _core.GraphBuilder, *, by_input: bool = False) -> None:
        """The first draw adds an integer that tells calls apart: a state that counts them, or else an input."""
        self._root = builder
        self._by_input = by_input
        self._call: Value | None = None
        self._bodies: list[tuple[_core.Body, Value | None]] = []
        self._drawn: Counter[float] = Counter()

    @contextmanager
    def inside(self, body: _core.Body, trip: Value | None = None) -> Iterator[None]:
        """While a branch or a loop is built. A loop gives the number of its trip."""
        self._bodies.append((body, trip))
        try:
            yield
        finally:
            self._bodies.pop()

    def _key(self, seed: float) -> tuple[_core.GraphBuilder, Value]:
        if self._call is None and self._by_input:
            self._call = self._root.input(CALL_NUMBER, np.int64, [])
        elif self._call is None:
            self._call = self._root.state(CALL_NUMBER, np.int64, [])
            self._root.update(self._call, self._call + 1)
        builder, key = self._root, self._call
        for body, trip in self._bodies:
            builder, key = body.builder, body.capture(key)
            if trip is not None:
                key = _mixed(builder, key.convert(np.uint64) + _word(builder, _STEP)) + trip.convert(np.uint64)
        self._drawn[seed] += 1
        stream = hashlib.sha256(f"{float(seed)} {self._drawn[seed]}".encode()).hexdigest()
        return builder, _mixed(builder, key.convert(np.uint64) + _word(builder, int(stream, 16)))

    def words(self, sizes: bounded.Sizes, seed: float = 0) -> Value:
        """Of 64 bits each."""
        builder, places = self._key(seed)
        shape = [bounded.bound_of(size) for size in sizes]
        for axis, extent in enumerate(shape):
            if extent > 1:
                steps = _core.iota(builder, extent).convert(np.uint64) * _word(
                    builder, _STEP * math.prod(shape[axis + 1 :])
                )
                places += steps.reshape([extent] + [1] * (len(shape) - axis - 1))
        return bounded.spread(builder, _mixed(builder, places), sizes)

    def uniform(self, sizes: bounded.Sizes, seed: float = 0, dtype: Any = np.float32) -> Value:
        """From 0 up to but without 1, in steps that the type can hold. The result is float32."""
        digits = _DIGITS.get(np.dtype(dtype).name, _FLOAT_DIGITS)
        return _top(self.words(sizes, seed), digits) * 2.0**-digits

    def exponential(self, sizes: bounded.Sizes, seed: float = 0) -> Value:
        """With a mean of 1, and never 0."""
        return _exponential(self.words(sizes, seed))

    def normal(self, sizes: bounded.Sizes, seed: float = 0) -> Value:
        """By Box and Muller's transform of a word's two halves."""
        words = self.words(sizes, seed)
        turns = words.apply(Arithmetic.AND, 2**_FLOAT_DIGITS - 1).convert(np.float32)
        cosine: Value = (turns * (2 * math.pi / 2**_FLOAT_DIGITS)).apply(Arithmetic.COS)
        return (_exponential(words) * 2).apply(Arithmetic.SQRT) * cosine

    def bernoulli(self, chance: Value, sizes: bounded.Sizes, seed: float = 0) -> Value:
        return self.uniform(sizes, seed).apply(Arithmetic.LESS, chance.convert(np.float32))

    def categorical(self, logits: Value, samples: int, seed: float = 0) -> Value:
        """Classes [..., samples] for logits [..., classes]: each is the largest logit once Gumbel noise is added."""
        *batch, classes = bounded.sizes_of(logits)
        if samples > 1 and (size := math.prod(logits.shape)) * samples > _MAX_SAMPLING_DRAWS:
            raise UnsupportedError(
                f"{samples} samples with replacement from {logits.shape} take {size * samples} random numbers, and the "
                f"limit is {_MAX_SAMPLING_DRAWS}; draw at most {max(_MAX_SAMPLING_DRAWS // size, 1)} in each call"
            )
        noise = self.exponential([*batch, samples, classes], seed).apply(Arithmetic.LOG)
        scores = logits.convert(np.float32).unsqueeze(logits.rank - 1) - noise
        return scores.position_of(Arithmetic.MAX, logits.rank, False).squeeze(logits.rank)


def _exponential(words: Value) -> Value:
    digits = _FLOAT_DIGITS - 1  # which leaves room for the half
    return ((_top(words, digits) + 0.5) * 2.0**-digits).apply(Arithmetic.LOG) * -1
