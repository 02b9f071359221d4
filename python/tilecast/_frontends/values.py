"""Small steps on a graph's values that both front ends take."""

import math
from collections.abc import Collection, Sequence

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import UnsupportedError


def flat(x: Value) -> Value:
    return x.reshape([math.prod(x.shape)]) if x.bounded_axis is None else x.reshape_live([None])


def row(x: Value, index: int) -> Value:
    return x.slice(0, index, 1).squeeze(0)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return _core.concat([each.unsqueeze(axis) for each in parts], axis)


def without_axes(x: Value, axes: Collection[int]) -> Value:
    """Each of the axes has size 1."""
    dropped = {x.axis(axis) for axis in axes}
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in dropped])


def check_rank(result: Value) -> None:
    if result.rank > _core.MAX_MODEL_RANK:
        raise UnsupportedError(f"its result has {result.rank} axes, and the limit is {_core.MAX_MODEL_RANK}")
