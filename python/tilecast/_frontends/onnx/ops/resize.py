"""Resize, and Upsample before it."""

import numpy as np

from tilecast import _core
from tilecast._core import Coordinates, Sampling, Value
from tilecast._errors import ModelError
from tilecast._frontends.onnx.node import Node, op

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


@op("Resize", "Upsample")
def resize(node: Node) -> Value:
    x = node.input()
    coordinates = node.choice("coordinate_transformation_mode", _COORDINATES, "asymmetric")
    nearest = node.choice("nearest_mode", _NEAREST, "floor")
    sampling = node.choice("mode", {"nearest": nearest, "linear": Sampling.LINEAR, "cubic": Sampling.CUBIC})
    how = _core.Resampling(coordinates, sampling)
    how.cubic_coefficient, how.outside = node.get("cubic_coeff_a", 0), node.get("extrapolation_value", 0)
    how.antialias = bool(node.get("antialias")) and sampling != nearest
    how.exclude_outside = bool(node.get("exclude_outside"))
    axes = node.get("axes", range(x.rank))
    crop = (coordinates == Coordinates.CROP and node.static("roi")) or [0] * len(axes) + [1] * len(axes)
    targets = _targets(node, [x.extent(axis) for axis in axes])
    for axis, (size, scale), start, end in zip(axes, targets, crop[: len(axes)], crop[len(axes) :], strict=True):
        if (size, scale, start, end) != (x.extent(axis), 1, 0, 1):
            how.crop_start, how.crop_end = start, end
            x = x.resize(axis, size, scale, how)
    return x
