"""Interpolation, and pools whose windows follow from the result's size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tilecast import _core
from tilecast._core import Arithmetic, Coordinates, Sampling, Value
from tilecast._errors import UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Sizes
from tilecast._frontends.torch.node import Ints, Node, op

_NEAREST = [f"{name}{count}d" for name in ("upsample_nearest", "_upsample_nearest_exact") for count in (1, 2, 3)]
_SMALL_SIDES = 128  # the height plus the width of a result
_FILTERED = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]


def _picks_directly(node: Node, sizes: Ints) -> bool:
    """PyTorch's CPU has two kernels for nearest pixels, which differ. One is for small or channels-last images."""
    example, layouts = node.example(0), {2: torch.channels_last, 3: torch.channels_last_3d}
    if len(sizes) == 2 and sum(sizes) <= _SMALL_SIDES:
        return True
    return len(sizes) > 1 and bool(example.is_contiguous(memory_format=layouts[len(sizes)]) and example.shape[1] > 3)


def _nearest(x: Value, axis: int, size: int, factor: float | None, *, exact: bool, directly: bool) -> Value:
    """Rounds as the kernel does, which decides the pixels that lie on a boundary."""
    real: Any = np.float64 if x.dtype == np.float64 and not directly else np.float32
    extent, index = x.extent(axis), np.arange(size)
    step = real(1 / factor) if factor else real(extent) / real(size)
    if not exact:
        places = index * extent // size if directly and size in (extent, 2 * extent) else index.astype(real) * step
    elif directly:
        places = ((index + 0.5) * float(step)).astype(real)
    else:
        places = ((index + 0.5) * float(step) - 0.5).astype(real).clip(0) + real(0.5)
    return x.take(axis, np.minimum(places.astype(np.int64), extent - 1).tolist())


def _resampling(name: str, *, align_corners: bool) -> _core.Resampling:
    coordinates = Coordinates.ALIGN_CORNERS if align_corners else Coordinates.HALF_PIXEL
    how = _core.Resampling(coordinates, Sampling.CUBIC if "cubic" in name else Sampling.LINEAR)
    if name.endswith("_aa"):
        if align_corners:
            raise UnsupportedError("antialias is supported only with align_corners=False")
        how.antialias, how.exclude_outside, how.cubic_coefficient = True, True, -0.5
    return how


@op(*_NEAREST, *_FILTERED, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
def interpolate(
    node: Node,
    x: Value,
    output_size: Sizes | None,
    align_corners: bool = False,
    scale_factors: Sequence[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Value:
    factors = scale_factors or [scales_d, scales_h, scales_w or scales][2 - x.rank :]
    if any(axis > 1 for axis in x.counts) or any(isinstance(size, Value) for size in output_size or []):
        how = _resampling(node.op, align_corners=align_corners)
        if node.op in _NEAREST:
            how = _core.Resampling(
                Coordinates.TF_HALF_PIXEL if "exact" in node.op else Coordinates.ASYMMETRIC, Sampling.FLOOR
            )
        for axis, factor in enumerate(factors, 2):
            x = bounded.resize(x, axis, None if factor or not output_size else output_size[axis - 2], factor, how)
        return x
    sizes = bounded.fixed_amounts(output_size or []) or [
        int(extent * (factor or 1)) for extent, factor in zip(x.shape[2:], factors, strict=True)
    ]
    for axis, (size, factor) in enumerate(zip(sizes, factors, strict=True), 2):
        scale = factor or size / x.extent(axis)
        if node.op in _NEAREST:
            x = _nearest(x, axis, size, factor, exact="exact" in node.op, directly=_picks_directly(node, sizes))
        elif size != x.extent(axis) or ("cubic" in node.op and scale != 1):
            x = x.resize(axis, size, scale, _resampling(node.op, align_corners=align_corners))
    return x


def _adaptive_windows(extent: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each window starts and ends, as columns."""
    index = np.arange(size)[:, None]
    return index * extent // size, -(-(index + 1) * extent // size)


def _adaptive_average(node: Node, x: Value, axis: int, size: int) -> Value:
    if x.is_bounded(axis) and size > 1:
        raise UnsupportedError("along an axis whose size depends on data, it can only pool to a size of 1")
    extent = x.extent(axis)
    if extent % size == 0:
        return (
            x.reshape([*x.shape[:axis], size, extent // size, *x.shape[axis + 1 :]]).mean([axis + 1]).squeeze(axis + 1)
        )
    starts, ends = _adaptive_windows(extent, size)
    taps, after = starts + np.arange((ends - starts).max()), [1] * (x.rank - 1 - axis)
    is_inside = node.constant((taps < ends).reshape([*taps.shape, *after]))
    windows = is_inside.select(x.gather(node.constant(np.minimum(taps, ends - 1)), axis), x.scalar(0))
    shares = node.cast(node.constant(1 / (ends - starts).reshape([size, *after])))
    return windows.reduce(Arithmetic.ADD, [axis + 1]).squeeze(axis + 1) * shares


@op("adaptive_avg_pool1d", *(f"{prefix}adaptive_avg_pool{count}d" for prefix in ("", "_") for count in (2, 3)))
def adaptive_average_pool(node: Node, x: Value, output_size: Ints) -> Value:
    sizes = dict(enumerate(output_size, x.rank - len(output_size)))
    x = x.mean([axis for axis, size in sizes.items() if size == 1]) if 1 in output_size else x
    for axis, size in sizes.items():
        x = x if size == x.extent(axis) else _adaptive_average(node, x, axis, size)
    return x


@op("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(node: Node, x: Value, output_size: Ints) -> list[Value]:
    for axis, size in enumerate(output_size, x.rank - len(output_size)):
        starts, ends = _adaptive_windows(x.extent(axis), size)
        taps = np.minimum(starts + np.arange((ends - starts).max()), ends - 1)
        x = x.gather(node.constant(taps), axis).reduce(Arithmetic.MAX, [axis + 1]).squeeze(axis + 1)
    return [x]
