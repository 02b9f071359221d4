"""Normalisations."""

import math

import numpy as np

from tilecast._core import Value
from tilecast._frontends.torch.node import Ints, Node, op


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    scaled = x * weight.convert(x.dtype) if weight else x
    return scaled + bias.convert(x.dtype) if bias else scaled


def _affine_channels(x: Value, weight: Value | None, bias: Value | None) -> Value:
    return _affine(x, weight and weight.along_axis(x, 1), bias and bias.along_axis(x, 1))


@op("native_layer_norm")
def layer_norm(x: Value, normalized_shape: Ints, weight: Value | None, bias: Value | None, eps: float) -> list[Value]:
    standardised, *statistics = x.standardise(range(-len(normalized_shape), 0), eps)
    return [_affine(standardised, weight, bias), *statistics]


@op("rms_norm")
def rms_norm(x: Value, normalized_shape: Ints, weight: Value | None, eps: float | None) -> Value:
    default = float(np.finfo(np.float64 if x.dtype == np.float64 else np.float32).eps)
    return _affine(x.rms_normalise(range(-len(normalized_shape), 0), default if eps is None else eps), weight, None)


@op("native_group_norm", ignoring=["N", "C", "HxW"])
def group_norm(x: Value, weight: Value | None, bias: Value | None, group: int, eps: float) -> list[Value]:
    inner = [math.prod(x.shape[1:]) // group] if x.bounded_axis is None else [x.extent(1) // group, *x.shape[2:]]
    standardised, *statistics = x.reshape([x.extent(0), group, *inner]).standardise(range(2, 2 + len(inner)), eps)
    statistics = [each.reshape(each.shape[:2]) for each in statistics]
    return [_affine_channels(standardised.reshape(x.shape), weight, bias), *statistics]


@op(
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "native_batch_norm",
    ignoring=["momentum"],
)
def batch_norm(
    node: Node,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = False,
) -> list[Value]:
    if training or running_mean is None or running_var is None:
        return [_affine_channels(x.standardise([0, *range(2, x.rank)], eps)[0], weight, bias)]
    return [x.batch_norm(weight or node.cast(1), bias or node.cast(0), running_mean, running_var, eps)]
