"""Ops that run on the host."""

import math

from tilecast._core import GridInterpolation, GridPadding, Value
from tilecast._frontends.torch.node import op

_INTERPOLATIONS = (GridInterpolation.LINEAR, GridInterpolation.NEAREST, GridInterpolation.CUBIC)


@op("topk", ignoring=["sorted"], host=True)
def top_k(x: Value, k: int, dim: int, largest: bool) -> list[Value]:
    return (
        [each.reshape([]) for each in x.reshape([1]).top_k(k, 0, largest)] if x.rank == 0 else x.top_k(k, dim, largest)
    )


@op("sort.default", "sort.stable", ignoring=["stable"], host=True)
def sort(x: Value, dim: int, descending: bool) -> list[Value]:
    return top_k(x, x.extent(dim) if x.rank else 1, dim, descending)


@op("grid_sampler_2d", "grid_sampler_3d", host=True)
def grid_sample(x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Value:
    return x.grid_sample(grid, _INTERPOLATIONS[interpolation_mode], list(GridPadding)[padding_mode], align_corners)


@op("nonzero.default", host=True)
def non_zero(x: Value) -> Value:
    return x.non_zero().transpose([1, 0])


@op("torchvision.nms", host=True)
def non_max_suppression(dets: Value, scores: Value, iou_threshold: float) -> Value:
    boxes, thresholds = dets.unsqueeze(0), (dets.scalar(iou_threshold), dets.scalar(-math.inf))
    kept = boxes.non_max_suppression(scores.reshape([1, 1, scores.extent(0)]), scores.extent(0), *thresholds, False)
    return kept.slice(1, 2, 1).squeeze(1)
