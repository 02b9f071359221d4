"""Ops that run on the host."""

import math

import numpy as np

from tilecast._core import Arithmetic, GridInterpolation, GridPadding, Value
from tilecast._frontends import bounded
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.values import flat

_REDUCTIONS = {
    "none": Arithmetic.CONVERT,
    "add": Arithmetic.ADD,
    "mul": Arithmetic.MUL,
    "max": Arithmetic.MAX,
    "min": Arithmetic.MIN,
}
_INTERPOLATIONS = {
    "nearest": GridInterpolation.NEAREST,
    "linear": GridInterpolation.LINEAR,
    "bilinear": GridInterpolation.LINEAR,
    "cubic": GridInterpolation.CUBIC,
    "bicubic": GridInterpolation.CUBIC,
}


def _along_axis_or_flat(node: Node) -> tuple[Value, int]:
    axis = node.get("axis")
    return (flat(node.input()), 0) if axis is None else (node.input(), axis)


@op("TopK", host=True)
def top_k(node: Node) -> list[Value]:
    node.accept("sorted")  # where any order will do, so will this one
    (k,) = node.sizes("K" if node.version >= 10 else "k")
    return bounded.top_k(node.input(), k, node.get("axis"), bool(node.get("largest", 1)))


@op("NonZero", host=True)
def non_zero(node: Node) -> Value:
    return node.input().non_zero()


@op("Compress", host=True)
def compress(node: Node) -> Value:
    x, axis = _along_axis_or_flat(node)
    return x.compress(node.input(1), axis)


@op("Unique", host=True)
def unique(node: Node) -> list[Value]:
    x, axis = _along_axis_or_flat(node)
    return x.unique(axis, bool(node.get("sorted")))


@op("Scatter", "ScatterElements", host=True)
def scatter_elements(node: Node) -> Value:
    (x, indices, updates), reduction = node.inputs(), node.choice("reduction", _REDUCTIONS, "none")
    return x.scatter_elements(indices, updates, node.get("axis"), reduction)


@op("ScatterND", host=True)
def scatter_nd(node: Node) -> Value:
    x, indices, updates = node.inputs()
    return x.scatter_slices(indices, updates, node.choice("reduction", _REDUCTIONS, "none"))


@op("MaxUnpool", host=True)
def max_unpool(node: Node) -> Value:
    x, kernel = node.input(), node.get("kernel_shape")
    strides, pads = node.get("strides", [1] * len(kernel)), node.get("pads", [0] * 2 * len(kernel))
    shape = x.shape[:2] + [
        (size - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axis + len(kernel)]
        for axis, size in enumerate(x.shape[2:])
    ]
    shape = node.static("output_shape", shape)
    zeros = x.scalar(0).broadcast([math.prod(shape)])
    return zeros.scatter_elements(flat(node.input(1)), flat(x), 0, Arithmetic.CONVERT).reshape(shape)


@op("NonMaxSuppression", host=True)
def non_max_suppression(node: Node) -> Value:
    boxes, (most,) = node.input(), node.static("max_output_boxes_per_class", [0])
    max_overlap = node.optional(3) or boxes.scalar(0)
    min_score = node.optional(4) or boxes.scalar(-np.inf)
    centred = node.choice("center_point_box", {0: False, 1: True})
    return boxes.non_max_suppression(node.input(1), most, max_overlap, min_score, centred)


@op("RoiAlign", host=True)
def roi_align(node: Node) -> Value:
    x, regions, images = node.inputs()
    half_pixel = node.choice(
        "coordinate_transformation_mode", {"half_pixel": True, "output_half_pixel": False}, "output_half_pixel"
    )
    bins, samples = [node.get("output_height"), node.get("output_width")], node.get("sampling_ratio")
    maximum = node.choice("mode", {"avg": False, "max": True})
    return x.roi_align(regions, images, bins, samples, node.get("spatial_scale"), half_pixel, maximum)


@op("GridSample", host=True)
def grid_sample(node: Node) -> Value:
    padding = node.choice("padding_mode", {padding.name.lower(): padding for padding in GridPadding})
    interpolation = node.choice("mode", _INTERPOLATIONS)
    return node.input().grid_sample(node.input(1), interpolation, padding, bool(node.get("align_corners")))


@op("Det", host=True)
def determinant(node: Node) -> Value:
    return node.input().determinant()
