"""Rotary position embedding, from a table that is computed in double."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Value, concat
from tilecast._errors import ModelError, UnsupportedError
from tilecast._llm.config import Settings, check_understood

_ORIGINAL = "original_max_position_embeddings"
_Rates = NDArray[np.float64]


@dataclass(frozen=True)
class Rotary:
    """Turns pairs among a head's first columns. A pair is two neighbours, or one column from each half."""

    rates: tuple[float, ...]  # each pair's radians per position
    amplitude: float = 1
    neighbours: bool = False
    positions: int = 0  # that its scaling stretches the context to
    plain_length: int = 0  # unless it is 0, a longer sequence has other rates...
    long_rates: tuple[float, ...] = ()  # ...which are these, if they do not depend on its length

    def long_start(self, max_len: int) -> int:
        """The table's first row of `long_rates`, or 0 if no sequence is that long."""
        if not 0 < self.plain_length < max_len:
            return 0
        if not self.long_rates:
            raise UnsupportedError(
                f"the rope_type 'dynamic' is supported only within max_position_embeddings. Compile with max_len="
                f"{self.plain_length} or less"
            )
        return self.plain_length

    def table(self, max_len: int) -> NDArray[np.float32]:
        """Each position's cosines, negated sines and sines."""
        start = self.long_start(max_len)
        parts = [(start, self.rates), (max_len, self.long_rates)] if start else [(max_len, self.rates)]
        angles = np.concatenate([np.outer(np.arange(count), rates) for count, rates in parts])
        cosines, sines = ((self.amplitude * wave(angles)).astype(np.float32) for wave in (np.cos, np.sin))
        return np.stack([cosines, -sines, sines], axis=1)

    def turn(self, x: Value, rows: Value) -> Value:
        """Turns `x` [tokens, ..., width] by the table's `rows` [tokens, 3, pairs].

        Neighbours end up in two halves. That is the same for queries and keys, so no score changes.
        """
        pairs, outer, rest = len(self.rates), x.shape[:-1], x.extent(-1) - 2 * len(self.rates)
        axis, turning = len(outer), x.slice(-1, 0, 2 * pairs)
        if self.neighbours:
            halves = turning.reshape([*outer, pairs, 2]).move_axis(axis + 1, axis)
        else:
            halves = turning.reshape([*outer, 2, pairs])
        while rows.rank < halves.rank:
            rows = rows.unsqueeze(1)
        # Swapping the halves is a view, where the usual concatenation would be a copy.
        swapped = halves.slice(axis, 1, 2, -1)
        turned = (halves * rows.slice(axis, 0, 1) + swapped * rows.slice(axis, 1, 2)).reshape(turning.shape)
        return concat([turned, x.slice(-1, 2 * pairs, rest)], axis) if rest else turned


def rope_settings(settings: Settings, section: Mapping[str, Any] | None = None) -> Settings:
    """Before version 5, transformers wrote rope_theta and rope_scaling; since then, rope_parameters."""
    outer = {}
    if section is None:
        section = settings.section("rope_scaling") or settings.section("rope_parameters")
        outer = {} if settings.get(_ORIGINAL) is None else {_ORIGINAL: settings.get(_ORIGINAL)}
    if any(isinstance(value, dict) for value in section.values()):
        raise UnsupportedError(f"the rope_parameters {section!r:.200} are not supported; give one set of numbers")
    rope = Settings({**section, **outer})
    rope.default(
        rope_type=section.get("type"),
        **{key: settings.get(key) for key in ("rope_theta", "partial_rotary_factor", "max_position_embeddings")},
        **{_ORIGINAL: settings.get("max_position_embeddings")},
    )
    return rope


def read_rotary(rope: Settings, head_size: int, *, partial: bool = False) -> Rotary:
    """`rope` is from `rope_settings`. `partial` says whether the family follows partial_rotary_factor."""
    kind = rope.choice("rope_type", _SCALINGS, "default")
    share = 1 if kind == "proportional" else rope.number("partial_rotary_factor", 1)
    if not partial:
        check_understood("partial_rotary_factor", share, (1,))
    width = int(head_size * share)
    if width % 2 or not 0 < width <= head_size:
        raise ModelError(f"rotary embeddings need an even number of a head's {head_size} columns, not {width}")
    return _SCALINGS[kind](rope, rope.number("rope_theta", 10000) ** (-np.arange(0, width, 2) / width))


def yarn_gain(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def _of(rates: _Rates) -> Rotary:
    return Rotary(tuple(rates.tolist()))


def _stretch(rope: Settings) -> float:
    return rope.number("factor", rope.number("max_position_embeddings") / rope.number(_ORIGINAL))


def _linear(rope: Settings, plain: _Rates) -> Rotary:
    factor = rope.number("factor")
    return replace(_of(plain / factor), positions=int(rope.number("max_position_embeddings") * factor))


def _dynamic(rope: Settings, plain: _Rates) -> Rotary:
    return replace(_of(plain), plain_length=rope.size("max_position_embeddings"))


def _proportional(rope: Settings, plain: _Rates) -> Rotary:
    turning = np.arange(len(plain)) < int(rope.number("partial_rotary_factor", 1) * len(plain))
    return _of(plain * turning / rope.number("factor", 1))


def _llama3(rope: Settings, plain: _Rates) -> Rotary:
    """Slows only the pairs that turn seldom within the original context, and blends between two counts of turns."""
    slowed, turns = plain / rope.number("factor"), rope.number(_ORIGINAL) * plain / (2 * np.pi)
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    kept = np.interp(turns, (low, high), (0, 1)) if low < high else turns >= low
    return _of(slowed + (plain - slowed) * kept)


def _yarn(rope: Settings, plain: _Rates) -> Rotary:
    """As Llama 3, but the blend is even in the pairs' numbers, and the scores grow with the stretch."""
    factor, original, theta = _stretch(rope), rope.number(_ORIGINAL), rope.number("rope_theta", 10000)
    if theta == 1:
        raise ModelError("rope_theta must not be 1 with the rope_type 'yarn'")
    rope.default(truncate=True)
    first, last = (
        len(plain) * math.log(original / (2 * math.pi * turns), theta)
        for turns in (rope.number_or_zero("beta_fast") or 32, rope.number_or_zero("beta_slow") or 1)
    )
    if rope.flag("truncate"):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * len(plain) - 1)
    slowed = np.clip((np.arange(len(plain)) - first) / (last - first or 0.001), 0, 1)
    own, shared = rope.number_or_zero("mscale"), rope.number_or_zero("mscale_all_dim")
    gain = yarn_gain(factor, own) / yarn_gain(factor, shared) if own and shared else yarn_gain(factor)
    rotary = _of(plain + (plain / factor - plain) * slowed)
    return replace(rotary, amplitude=rope.number("attention_factor", gain), positions=int(original * factor))


def _longrope(rope: Settings, plain: _Rates) -> Rotary:
    original = rope.size(_ORIGINAL, lowest=2)
    gain = math.sqrt(1 + math.log(max(_stretch(rope), 1), original))
    short, long = (_of(plain / rope.numbers(key, len(plain))).rates for key in ("short_factor", "long_factor"))
    return Rotary(short, rope.number("attention_factor", gain), plain_length=original, long_rates=long)


_SCALINGS: dict[str, Callable[[Settings, _Rates], Rotary]] = {
    "default": lambda _, plain: _of(plain),
    "linear": _linear,
    "dynamic": _dynamic,
    "proportional": _proportional,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
