"""Convolution whose taps are moved by offsets. Each tap gathers the pixels around it, with their channels as a row."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError


def _interpolated(builder: _core.GraphBuilder, image: Value, places: Sequence[Value]) -> Value:
    """Of an image [batch, spatial..., channels] with zeros around it, at [batch, points] along each axis."""
    batch, *sizes, channels = image.shape
    pixels, terms = image.reshape([batch * math.prod(sizes), channels]), []
    for corner in itertools.product([0, 1], repeat=len(sizes)):
        index, weight = _core.iota(builder, batch).unsqueeze(1), places[0].scalar(1)
        for place, size, step in zip(places, sizes, corner, strict=True):
            pixel = place.apply(Arithmetic.FLOOR) + step
            inside = pixel.clip(pixel.scalar(0), pixel.scalar(size - 1))
            share = place.scalar(1) - (place - pixel).apply(Arithmetic.ABS)
            weight *= inside.apply(Arithmetic.EQUAL, pixel).select(share, share.scalar(0))
            index = index * size + inside.convert(np.int64)
        terms.append(pixels.gather(index) * weight.convert(image.dtype).unsqueeze(2))
    return sum(terms[1:], terms[0])


def deformable_conv(
    builder: _core.GraphBuilder,
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
) -> Value:
    """The operands are as in ONNX's DeformConv. Both numbers of groups follow from their shapes."""
    (batch, channels, *sizes), (outputs, group_channels, *kernel) = x.shape, weights.shape
    count, taps = len(sizes), math.prod(kernel)
    before, after = np.reshape(pads, (2, count))
    results = ((before + sizes + after - np.multiply(dilations, np.subtract(kernel, 1)) - 1) // strides + 1).tolist()
    groups, points = offsets.extent(1) // (taps * count), math.prod(results)
    if offsets.shape != [batch, groups * taps * count, *results]:
        raise ModelError(f"offsets of shape {offsets.shape} do not fit {results} windows of {kernel}")
    moves, places = offsets.convert(np.float32).reshape([batch * groups, taps, count, points]), []
    for axis in range(count):
        regular = np.add.outer(np.indices(kernel)[axis] * dilations[axis], np.indices(results)[axis] * strides[axis])
        fixed = builder.constant((regular - before[axis]).astype(np.float32).reshape(taps * points))
        places.append(moves.slice(2, axis, 1).reshape([batch * groups, taps * points]) + fixed)
    samples = _interpolated(builder, x.reshape([batch * groups, channels // groups, *sizes]).move_axis(1, -1), places)
    if mask:
        samples *= mask.reshape([batch * groups, taps * points, 1])
    columns = samples.move_axis(2, 1).reshape([batch, channels, taps, points])
    sliding = _core.Sliding([taps, 1], [1, 1], [1, 1], [0, 0], [0, 0])
    y = columns.conv(weights.reshape([outputs, group_channels, taps, 1]), bias, sliding, channels // group_channels)
    return y.reshape([batch, outputs, *results])
