"""Convolutions and pools."""

import math
from dataclasses import dataclass

from tilecast import _core
from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.node import Node, op

_AUTO_PADS = {name: name for name in ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]} | {"": "NOTSET"}


@dataclass
class _Window:
    """A node's window attributes, with their defaults."""

    sizes: list[int]
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    pads: list[int]
    auto_pad: str

    @classmethod
    def of(cls, node: Node, sizes: list[int], kernel: list[int] | None) -> "_Window":
        ones = [1] * len(sizes)
        kernel, strides, dilations = node.get("kernel_shape", kernel), node.get("strides"), node.get("dilations")
        window = cls(
            sizes,
            kernel or [],
            strides or ones,
            dilations or ones,
            node.get("pads") or [0, 0] * len(sizes),
            node.choice("auto_pad", _AUTO_PADS, "NOTSET"),
        )
        if {len(window.kernel), len(window.strides), len(window.dilations), len(window.pads) / 2} != {len(sizes)}:
            raise ModelError(f"the kernel, strides, dilations and pads must all be for {len(sizes)} spatial axes")
        if window.auto_pad == "VALID" and any(window.pads):
            raise ModelError(f"it has both auto_pad VALID and the pads {window.pads}")
        return window

    def span(self, axis: int, positions: int) -> int:
        """The length that so many windows cover."""
        return (positions - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def share_padding(self, totals: list[int]) -> None:
        before = [total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2 for total in totals]
        self.pads = before + [total - first for total, first in zip(totals, before, strict=True)]

    def sliding(self) -> _core.Sliding:
        count = len(self.sizes)
        return _core.Sliding(self.kernel, self.strides, self.dilations, self.pads[:count], self.pads[count:])


def sliding_of(node: Node, kernel: list[int] | None = None) -> _core.Sliding:
    window = _Window.of(node, node.input().shape[2:], kernel)
    if window.auto_pad.startswith("SAME"):
        if any(axis > 1 and window.strides[axis - 2] > 1 for axis in node.input().counts):
            raise UnsupportedError("with a stride, its auto_pad would depend on data; give explicit pads")
        sizes = enumerate(window.sizes)
        window.share_padding(
            [max(window.span(axis, -(-size // window.strides[axis])) - size, 0) for axis, size in sizes]
        )
    return window.sliding()


def _rounds_up(node: Node) -> bool:
    """With auto_pad, the standard's formulas give the same size whatever ceil_mode is."""
    return bool(node.get("ceil_mode")) and node.choice("auto_pad", _AUTO_PADS) == "NOTSET"


@op("Conv")
def conv(node: Node) -> Value:
    weights = node.input(1)
    return node.input().conv(weights, node.optional(2), sliding_of(node, weights.shape[2:]), node.get("group"))


@op("ConvTranspose")
def conv_transpose(node: Node) -> Value:
    weights = node.input(1)
    window = _Window.of(node, node.input().shape[2:], weights.shape[2:])
    count = len(window.sizes)
    extra, wanted = node.get("output_padding", [0] * count), node.get("output_shape") or None
    if wanted is not None and any(axis > 1 for axis in node.input().counts):
        raise UnsupportedError("with an output_shape, its pads would depend on data; give explicit pads")
    if wanted is None and window.auto_pad.startswith("SAME"):
        wanted = [size * stride for size, stride in zip(window.sizes, window.strides, strict=True)]
    if wanted is not None:
        totals = [window.span(axis, window.sizes[axis]) + extra[axis] - wanted[axis - count] for axis in range(count)]
        # An output_shape beyond the full result adds to its end.
        growth = [max(-total, 0) if node.get("output_shape") else 0 for total in totals]
        window.share_padding([total + more for total, more in zip(totals, growth, strict=True)])
        extra = [extra[axis] + growth[axis] for axis in range(count)]
    for axis in range(count):
        window.pads[count + axis] -= extra[axis]
    return node.input().conv_transpose(weights, node.optional(2), window.sliding(), node.get("group"))


@op("Col2Im")
def col2im(node: Node) -> Value:
    x, window = node.input(), _Window.of(node, node.static("image_shape"), node.static("block_shape"))
    taps, count, blocks = math.prod(window.kernel), len(window.sizes), []
    for axis, size in enumerate(window.sizes):
        room = window.pads[axis] + size + window.pads[count + axis] - window.span(axis, 1)
        blocks.append(room // window.strides[axis] + 1)
        window.pads[count + axis] -= room % window.strides[axis]
    if x.rank != 3 or x.extent(1) % taps or x.extent(2) != math.prod(blocks):
        raise ModelError(f"the shape {x.shape} does not hold {blocks} blocks of {window.kernel}")
    return x.reshape([x.extent(0), x.extent(1) // taps, *window.kernel, *blocks]).overlap_add(window.sliding())


@op("MaxPool")
def max_pool(node: Node) -> list[Value]:
    x, sliding, column_major = node.input(), sliding_of(node), bool(node.get("storage_order"))
    maxima = x.max_pool(sliding, _rounds_up(node))
    return [maxima] if node.output_count == 1 else [maxima, x.max_pool_positions(maxima, sliding, column_major)]


@op("AveragePool")
def average_pool(node: Node) -> Value:
    x, sliding, count_padding = node.input(), sliding_of(node), bool(node.get("count_include_pad"))
    result = x.average_pool(sliding, _rounds_up(node), count_padding)
    # As in PyTorch, what a last window reaches beyond the padding is not counted. But PyTorch has no dilations.
    is_dilated = max(node.get("dilations", []), default=1) > 1
    if count_padding and is_dilated and result.shape != x.average_pool(sliding, False, True).shape:
        raise UnsupportedError(
            "with dilations, ceil_mode and count_include_pad together, ONNX Runtime and the onnx package disagree on "
            "what the last window is divided by; give explicit pads in place of ceil_mode"
        )
    return result


@op("LpPool")
def lp_pool(node: Node) -> Value:
    return node.input().lp_pool(sliding_of(node), _rounds_up(node), node.get("p"))


@op("GlobalAveragePool")
def global_average_pool(node: Node) -> Value:
    return node.input().mean(range(2, node.input().rank))


@op("GlobalMaxPool")
def global_max_pool(node: Node) -> Value:
    return node.input().reduce(Arithmetic.MAX, range(2, node.input().rank))


@op("GlobalLpPool")
def global_lp_pool(node: Node) -> Value:
    return node.input().lp_norm(range(2, node.input().rank), node.get("p"))
