"""Rotary position embedding, from a table that is computed in double."""

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Value
from tilecast._llm.description import RotaryConfig


def radians_per_position(config: RotaryConfig, pairs: int) -> NDArray[np.float64]:
    plain = np.asarray(config.theta ** (-np.arange(pairs) / pairs), np.float64)
    slowed = plain / config.factor
    if config.band is None:
        return slowed
    turns = config.band.original_context * plain / (2 * np.pi)
    return slowed + (plain - slowed) * np.interp(turns, (config.band.low_turns, config.band.high_turns), (0, 1))


def rotary_table(config: RotaryConfig, positions: int, pairs: int) -> NDArray[np.float32]:
    """Each position's cosines, negated sines and sines."""
    angles = np.outer(np.arange(positions), radians_per_position(config, pairs))
    cosines, sines = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
    return np.stack([cosines, -sines, sines], axis=1)


def rotate(x: Value, rows: Value) -> Value:
    """Turns `x` [tokens, ..., 2 * pairs] by the table's `rows` [tokens, 3, pairs]."""
    halves = x.reshape([*x.shape[:-1], 2, rows.extent(-1)])
    while rows.rank < halves.rank:
        rows = rows.unsqueeze(1)
    axis = halves.rank - 2
    # Swapping the halves is a view, where the usual concatenation would be a copy.
    swapped = halves.slice(axis, 1, 2, -1)
    return (halves * rows.slice(axis, 0, 1) + swapped * rows.slice(axis, 1, 2)).reshape(x.shape)
