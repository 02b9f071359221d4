"""Ops that run on the host."""

import math

import numpy as np

from tilecast import _core
from tilecast._core import Arithmetic, GridInterpolation, GridPadding, Value
from tilecast._frontends import bounded
from tilecast._frontends.bounded import Size
from tilecast._frontends.torch.node import Node, op
from tilecast._frontends.values import flat


@op("topk", ignoring=["sorted"], host=True)
def top_k(x: Value, k: Size, dim: int, largest: bool) -> list[Value]:
    return bounded.top_k(x, k, dim, largest) if x.rank else [x, x.scalar(0)]


@op("sort.default", "sort.stable", ignoring=["stable"], host=True)
def sort(x: Value, dim: int, descending: bool) -> list[Value]:
    return top_k(x, bounded.sizes_of(x)[dim] if x.rank else 1, dim, descending)


@op("kthvalue", host=True)
def kth_value(x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    results = [each.slice(dim, k - 1, 1) if x.rank else each for each in top_k(x, k, dim, largest=False)]
    return results if keepdim or not x.rank else [each.squeeze(dim) for each in results]


@op("nonzero", host=True)
def non_zero(node: Node, x: Value) -> Value:
    known = x.contents()
    return x.non_zero().transpose([1, 0]) if known is None else node.constant(np.argwhere(known), np.int64)


@op("masked_select", host=True)
def masked_select(node: Node, x: Value, mask: Value) -> Value:
    shape = node.builder.broadcast_shape(x.shape, mask.shape)
    return flat(x.broadcast(shape)).compress(flat(mask.broadcast(shape)), 0)


@op("_unique2", "unique_dim", ignoring=["sorted", "return_inverse", "return_counts"], host=True)
def unique(node: Node, x: Value, dim: int | None = None) -> list[Value | None]:
    values, _, inverse, counts = (flat(x) if dim is None else x).unique(dim or 0, True)
    details = [inverse.reshape(x.shape) if dim is None else inverse, counts]
    return [values, *(each if node.uses(1 + at) else None for at, each in enumerate(details))]


@op("grid_sampler_2d", "grid_sampler_3d", host=True)
def grid_sample(x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Value:
    interpolation = [GridInterpolation.LINEAR, GridInterpolation.NEAREST, GridInterpolation.CUBIC][interpolation_mode]
    padding = [GridPadding.ZEROS, GridPadding.BORDER, GridPadding.REFLECTION][padding_mode]
    return x.grid_sample(grid, interpolation, padding, align_corners)


@op("_linalg_det", host=True)
def determinant(a: Value) -> list[Value]:
    return [a.determinant()]


@op("torchvision.nms", host=True)
def non_max_suppression(dets: Value, scores: Value, iou_threshold: float) -> Value:
    count = dets.extent(0)
    limits = dets.scalar(iou_threshold), dets.scalar(-math.inf)
    # The composition would swap the corners of an inverted box, which here overlaps nothing.
    near = dets.slice(1, 0, 2)
    boxes = _core.concat([near, near.apply(Arithmetic.MAX, dets.slice(1, 2, 2))], 1).unsqueeze(0)
    return boxes.non_max_suppression(scores.reshape([1, 1, count]), count, *limits, False).slice(1, 2, 1).squeeze(1)


@op("torchvision.roi_align", host=True)
def roi_align(
    x: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    images, bins = rois.slice(1, 0, 1).squeeze(1).convert(np.int64), [pooled_height, pooled_width]
    return x.roi_align(rois.slice(1, 1, 4), images, bins, max(sampling_ratio, 0), spatial_scale, aligned, False)
