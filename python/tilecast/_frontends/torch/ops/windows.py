"""Convolutions and pools."""

import math

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._frontends.torch.node import Ints, Node, op


def _each(values: int | Ints, count: int) -> list[int]:
    """One value may stand for all the axes."""
    given = [values] if isinstance(values, int) else list(values)
    return given * count if len(given) == 1 else given


@op("convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    strides, before, dilations, extra = (
        _each(each, x.rank - 2) for each in (stride, padding, dilation, output_padding)
    )
    after = [pad - more for pad, more in zip(before, extra, strict=True)] if transposed else before
    sliding = _core.Sliding(weight.shape[2:], strides, dilations, before, after)
    return x.conv_transpose(weight, bias, sliding, groups) if transposed else x.conv(weight, bias, sliding, groups)


def _pooling(
    node: Node, x: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> tuple[Value, _core.Sliding]:
    """The input with a batch axis, and its windows."""
    count = int(node.op.partition("pool")[2][0])
    windows = (_each(each, count) for each in (kernel_size, stride or kernel_size, dilation, padding, padding))
    return x if x.rank == count + 2 else x.unsqueeze(0), _core.Sliding(*windows)


def _like(result: Value, x: Value) -> Value:
    return result if result.rank == x.rank else result.squeeze(0)


@op("max_pool1d", "max_pool2d", "max_pool3d")
def max_pool(
    node: Node, x: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> Value:
    images, sliding = _pooling(node, x, kernel_size, stride, padding, dilation)
    return _like(images.max_pool(sliding, ceil_mode), x)


@op("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool_with_indices(
    node: Node, x: Value, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
) -> list[Value]:
    images, sliding = _pooling(node, x, kernel_size, stride, padding, dilation)
    maxima = images.max_pool(sliding, ceil_mode)
    if not node.uses(1):
        return [_like(maxima, x)]
    within_image = images.max_pool_positions(maxima, sliding, False).apply(Arithmetic.REM, math.prod(images.shape[2:]))
    return [_like(maxima, x), _like(within_image, x)]


@op("avg_pool1d", "avg_pool2d", "avg_pool3d")
def average_pool(
    node: Node,
    x: Value,
    kernel_size: Ints,
    stride: Ints,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Value:
    images, sliding = _pooling(node, x, kernel_size, stride, padding, [1])
    if divisor_override is None:
        return _like(images.average_pool(sliding, ceil_mode, count_include_pad), x)
    ones = images.scalar(1).broadcast([1, 1, *images.shape[2:]])
    return _like(
        images.average_pool(sliding, ceil_mode, False) * (ones.lp_pool(sliding, ceil_mode, 1) / divisor_override), x
    )
