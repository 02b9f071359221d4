"""Fourier transforms and mel filters. The windows come from their function bodies in the standard."""

import numpy as np

from tilecast._core import Arithmetic, Value
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends import fourier
from tilecast._frontends.onnx.node import Node, op
from tilecast._frontends.onnx.tensors import dtype_of

_MAX_FILTER_WEIGHTS = 2**26
_LEAST_IMAGINARY = 2**-23  # every 16-bit format holds it


@op("DFT")
def dft(node: Node) -> Value:
    x, inverse, one_sided = node.input(), bool(node.get("inverse")), bool(node.get("onesided"))
    axis = x.axis(node.static("axis", [-2])[0])
    if axis == x.rank - 1:
        raise ModelError("its axis is the last, which holds the real and imaginary parts")
    if one_sided and not inverse and x.extent(-1) == 2:
        raise ModelError("a complex signal has no one-sided spectrum")
    (length,) = node.static("dft_length", [2 * x.extent(axis) - 2 if inverse and one_sided else x.extent(axis)])
    scale = 1 / max(length, 1) if inverse else 1
    return fourier.transform(node.builder, x, axis, length, inverse=inverse, one_sided=one_sided, scale=scale)


def _off_the_real_axis(spectra: Value, length: int) -> Value:
    """Exporters spell a phase as atan(imaginary / real), and in 16 bits both are often 0, which would give NaN.

    The side decides between pi and -pi. ONNX Runtime gives -pi for frames of a power of two, and mostly pi for others.
    """
    least = spectra.scalar(_LEAST_IMAGINARY if length & (length - 1) else -_LEAST_IMAGINARY)
    is_imaginary = spectra.positions_along(-1).convert(np.bool_)
    is_lost = spectra.apply(Arithmetic.EQUAL, 0)
    return is_imaginary.apply(Arithmetic.AND, is_lost).select(least, spectra)


@op("STFT")
def stft(node: Node) -> Value:
    x, window, (step,) = node.input(), node.optional(2), node.static("frame_step")
    x = x.unsqueeze(2) if x.rank == 2 else x  # as PyTorch exports it
    if x.rank != 3:
        raise ModelError(f"its signal must be [batch, samples, 1 or 2], not {x.shape}")
    (length,) = node.static("frame_length", [window.extent(0) if window else x.extent(1)])
    if window and window.shape != [length]:
        raise ModelError(f"its window has the shape {window.shape}, but its frames have {length} samples")
    window = window or x.scalar(1).broadcast([length])
    spectra = fourier.short_time(node.builder, x, window, step, one_sided=bool(node.get("onesided")))
    return _off_the_real_axis(spectra, length) if node.feeds("Atan") else spectra


@op("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> Value:
    """As in ONNX Runtime, each triangle's corners are rounded down to whole bins."""
    bands, length, rate, lowest, highest = (node.static(each.name)[0] for each in node.schema.inputs)
    bins = length // 2 + 1
    if min(bands, length, rate) < 1 or not 0 <= lowest <= highest or (length + 1) * highest // rate > bins:
        raise ModelError(f"{bands} bands from {lowest} to {highest} Hz do not fit {length} points at {rate} Hz")
    if bands * bins > _MAX_FILTER_WEIGHTS:
        raise UnsupportedError(f"its {bands * bins} weights are beyond the limit of {_MAX_FILTER_WEIGHTS}")
    mels = np.linspace(np.log1p(lowest / 700), np.log1p(highest / 700), bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    offsets = np.arange(bins)[:, None] - peak
    weights = 1 - abs(offsets) / np.maximum(np.where(offsets < 0, peak - left, right - peak), 1)
    return node.builder.constant(weights.clip(0).astype(dtype_of(node.get("output_datatype"), "the result")))
