"""Resize, Upsample before it, and the grids that GridSample reads."""

import math
from collections.abc import Sequence

import numpy as np

from tilecast import _core
from tilecast._core import Coordinates, Sampling, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import stack

_COORDINATES = {
    "half_pixel": Coordinates.HALF_PIXEL,
    "half_pixel_symmetric": Coordinates.HALF_PIXEL_SYMMETRIC,
    "pytorch_half_pixel": Coordinates.PYTORCH_HALF_PIXEL,
    "tf_half_pixel_for_nn": Coordinates.TF_HALF_PIXEL,
    "align_corners": Coordinates.ALIGN_CORNERS,
    "asymmetric": Coordinates.ASYMMETRIC,
    "tf_crop_and_resize": Coordinates.CROP,
}
_NEAREST = {
    "floor": Sampling.FLOOR,
    "ceil": Sampling.CEIL,
    "round_prefer_floor": Sampling.NEAREST_OR_FLOOR,
    "round_prefer_ceil": Sampling.NEAREST_OR_CEIL,
}


def _targets(node: Node, extents: list[int]) -> list[tuple[int, float]]:
    """The new size and the scale of each resized axis."""
    scales, sizes = node.static("scales"), node.static("sizes")
    fit = node.choice("keep_aspect_ratio_policy", {"stretch": None, "not_larger": min, "not_smaller": max}, "stretch")
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(extents):
        raise ModelError(f"it needs either scales or sizes, for {len(extents)} axes")
    if scales:
        # Scales are fp32, and so is the product: in double, 10 * 0.7f falls short of 7.
        return [(int(np.float32(extent * scale)), scale) for extent, scale in zip(extents, scales, strict=True)]
    scales = [size / extent if extent else 1 for size, extent in zip(sizes, extents, strict=True)]
    if fit is None:
        return list(zip(sizes, scales, strict=True))
    return [(int(extent * fit(scales) + 0.5), fit(scales)) for extent in extents]


def _resampling(node: Node, scale: float) -> _core.Resampling:
    coordinates = node.choice("coordinate_transformation_mode", _COORDINATES, "asymmetric")
    # Before opset 11 there is no choice: shrinking rounds up, and growing down.
    nearest = node.choice("nearest_mode", _NEAREST, "ceil" if scale < 1 else "floor")
    sampling = node.choice("mode", {"nearest": nearest, "linear": Sampling.LINEAR, "cubic": Sampling.CUBIC})
    how = _core.Resampling(coordinates, sampling)
    how.cubic_coefficient, how.outside = node.get("cubic_coeff_a", 0), node.get("extrapolation_value", 0)
    how.antialias = bool(node.get("antialias")) and sampling != nearest
    how.exclude_outside = bool(node.get("exclude_outside"))
    return how


def _resize_live(node: Node, x: Value, axes: Sequence[int]) -> Value:
    """Where a size depends on data."""
    scales, sizes = node.static("scales"), node.sizes("sizes")
    node.choice("keep_aspect_ratio_policy", {"stretch": None}, "stretch")
    if node.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise UnsupportedError("it cannot crop where a size depends on data")
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(axes):
        raise ModelError(f"it needs either scales or sizes, for {len(axes)} axes")
    for at, axis in enumerate(axes):
        size, scale = (None, scales[at]) if scales else (sizes[at], None)
        if scale == 1 or (size is not None and bounded.as_value(x, size).is_equal(x.size_along(axis))):
            continue
        how = _resampling(node, scale or 1)
        if x.is_bounded(axis) or isinstance(size, Value):
            x = bounded.resize(x, axis, size, scale, how)
        elif size is None:
            x = x.resize(axis, int(np.float32(x.extent(axis) * scales[at])), scales[at], how)
        else:
            x = x.resize(axis, size, size / x.extent(axis), how)
    return x


@op("Resize", "Upsample")
def resize(node: Node) -> Value:
    x = node.input()
    axes = node.get("axes", range(x.rank))
    if any(map(x.is_bounded, axes)) or any(isinstance(size, Value) for size in node.sizes("sizes") or []):
        _resampling(node, 1)  # which reads the attributes, should no axis change
        return _resize_live(node, x, axes)
    crops = node.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    crop = (crops and node.static("roi")) or [0] * len(axes) + [1] * len(axes)
    targets = _targets(node, [x.extent(axis) for axis in axes])
    for axis, (size, scale), start, end in zip(axes, targets, crop[: len(axes)], crop[len(axes) :], strict=True):
        how = _resampling(node, scale)
        how.crop_start, how.crop_end = start, end
        if (size, scale, start, end) != (x.extent(axis), 1, 0, 1):
            x = x.resize(axis, size, scale, how)
    return x


@op("AffineGrid")
def affine_grid(node: Node) -> Value:
    """Not by its function body in the standard, which squeezes away a batch of 1."""
    theta, (batch, _, *sizes), align_corners = node.input(), node.static("size"), node.get("align_corners")
    if theta.shape != [batch, len(sizes), len(sizes) + 1]:
        raise ModelError(f"theta of shape {theta.shape} does not fit {batch} images of size {sizes}")
    columns = []
    for axis, size in enumerate(sizes):
        offsets = _core.iota(node.builder, size).convert(np.float64) * 2 - (size - 1)
        centres = offsets / (max(size - 1, 1) if align_corners else size)
        columns.append(centres.reshape([size, *[1] * (len(sizes) - 1 - axis)]).convert(theta.dtype).broadcast(sizes))
    points = stack([*columns[::-1], theta.scalar(1).broadcast(sizes)], -1).reshape([math.prod(sizes), len(sizes) + 1])
    return points.matmul(theta.move_axis(1, 2)).reshape([batch, *sizes, len(sizes)])
