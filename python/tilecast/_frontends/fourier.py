"""Fourier transforms, as products on the tensor unit.

A *signal* has a last axis of parts: 1 if it is real, and 2 if it is complex. A short transform is one product with a
table. A long one is split into two shorter ones, as Cooley and Tukey do, or else is Bluestein's convolution.
"""

import functools
import math
from typing import Any

import numpy as np

from tilecast import _core
from tilecast._core import Value
from tilecast._errors import ModelError, UnsupportedError

_LONGEST_TABLE = 512
_LONGEST_KERNEL = 2048  # of a short-time transform that is one convolution
_MOST_BLOCKS = 64
MAX_LENGTH = 2**24

_Table = np.ndarray[Any, Any]


def _roots(powers: _Table, length: int) -> _Table:
    """exp(-2 pi i * powers / length), exactly at the quarter turns."""
    powers = powers % length
    roots = np.exp(-2j * np.pi * powers / length)
    return np.asarray(np.where(4 * powers % length == 0, roots.round(), roots))


def _table(length: int, given: int, wanted: int) -> _Table:
    return _roots(np.outer(np.arange(given), np.arange(wanted)), length)


def _as_weights(table: _Table, parts: int, result_parts: int) -> _Table:
    """[given, parts, wanted, result parts] of real numbers."""
    pairs = [np.stack([each.real, each.imag][:result_parts], -1) for each in [table, 1j * table][:parts]]
    return np.stack(pairs, 1).astype(np.float32)


def resized(x: Value, axis: int, extent: int) -> Value:
    """Cut, or filled up with zeros."""
    more = [extent - size if other == x.axis(axis) else 0 for other, size in enumerate(x.shape)]
    return x.slice(axis, 0, extent) if extent <= x.extent(axis) else x.pad_with([0] * x.rank, more, x.scalar(0))


def _by_table(builder: _core.GraphBuilder, x: Value, table: _Table, result_parts: int = 2) -> Value:
    *batch, given, parts = x.shape
    weights = _as_weights(table, parts, result_parts).reshape(given * parts, -1)
    product = x.reshape([*batch, given * parts]).matmul(builder.constant(weights))
    return product.reshape([*batch, table.shape[1], result_parts])


def _times(builder: _core.GraphBuilder, x: Value, factors: _Table) -> Value:
    """Element by element."""
    terms = [
        x.slice(-1, part, 1) * builder.constant(np.stack([each.real, each.imag], -1).astype(np.float32))
        for part, each in enumerate([factors, 1j * factors][: x.extent(-1)])
    ]
    return functools.reduce(Value.__add__, terms)


def _conjugate(builder: _core.GraphBuilder, x: Value) -> Value:
    return x * builder.constant(np.array([1, -1][: x.extent(-1)], np.float32))


def _forward(builder: _core.GraphBuilder, x: Value) -> Value:
    """Of a signal [rows, length, parts]."""
    rows, length, parts = x.shape
    if length <= _LONGEST_TABLE:
        return _by_table(builder, x, _table(length, length, length))
    inner = next(each for each in range(math.isqrt(length), 0, -1) if length % each == 0)
    if inner == 1:
        return _by_convolution(builder, x)
    outer = length // inner
    columns = x.reshape([rows, outer, inner, parts]).transpose([0, 2, 1, 3]).reshape([rows * inner, outer, parts])
    turned = _times(builder, _forward(builder, columns).reshape([rows, inner, outer, 2]), _table(length, inner, outer))
    spectra = _forward(builder, turned.transpose([0, 2, 1, 3]).reshape([rows * outer, inner, 2]))
    return spectra.reshape([rows, outer, inner, 2]).transpose([0, 2, 1, 3]).reshape([rows, length, 2])


def _by_convolution(builder: _core.GraphBuilder, x: Value) -> Value:
    length = x.extent(1)
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _forward(builder, resized(_times(builder, x, chirp), 1, padded))
    filtered = _conjugate(builder, _times(builder, spectrum, np.fft.fft(kernel) / padded))
    return _times(builder, _conjugate(builder, _forward(builder, filtered).slice(1, 0, length)), chirp)


def _check(x: Value, length: int) -> None:
    if x.rank < 2 or x.extent(-1) not in (1, 2):
        raise ModelError(f"a signal's last axis must hold 1 or 2 parts, but its shape is {x.shape}")
    if length < 1:
        raise ModelError(f"a transform needs at least 1 point, not {length}")
    if length > MAX_LENGTH:
        raise UnsupportedError(f"a transform of {length} points is beyond the limit of {MAX_LENGTH}")


def transform(
    builder: _core.GraphBuilder,
    x: Value,
    axis: int,
    length: int,
    *,
    inverse: bool = False,
    one_sided: bool = False,
    scale: float = 1,
) -> Value:
    """Of a signal that is cut or filled up to `length`. Nothing but `scale` divides the result, an inverse's included.

    With `one_sided`, the spectrum is the first half of a real signal's: the result, or else an inverse's operand.
    """
    _check(x, length)
    if x.is_bounded(axis):
        raise UnsupportedError("the length of its signal depends on data; pad the signal to a fixed length first")
    half, to_real = length // 2 + 1, inverse and one_sided
    given, wanted = min(x.extent(axis), half if to_real else length), half if one_sided and not inverse else length
    signal = x.slice(axis, 0, given).convert(np.float32).move_axis(axis, x.rank - 2)
    # The half that is left out mirrors all but the ends, so the others count twice.
    weights = scale * (np.where(2 * np.arange(given) % length, 2, 1) if to_real else np.ones(given))[:, None]
    if length <= _LONGEST_TABLE:
        table = _table(length, given, wanted) * weights
        result = _by_table(builder, signal, table.conj() if inverse else table, 1 if to_real else 2)
    else:
        batch = signal.shape[:-2]
        if (weights != 1).any():
            signal *= builder.constant(weights.astype(np.float32))
        rows = resized(signal, -2, length).reshape([math.prod(batch), length, x.extent(-1)])
        result = (
            _conjugate(builder, _forward(builder, _conjugate(builder, rows))) if inverse else _forward(builder, rows)
        )
        result = result.reshape([*batch, length, 2]).slice(-2, 0, wanted).slice(-1, 0, 1 if to_real else 2)
    return result.move_axis(x.rank - 2, axis).convert(x.dtype)


def frames_of(builder: _core.GraphBuilder, x: Value, axis: int, length: int, step: int) -> Value:
    """An axis of frames and one of their samples take the place of `axis`."""
    count, blocks = (x.extent(axis) - length) // step + 1, -(-length // step)
    if blocks > _MOST_BLOCKS or x.bounded_axis == axis:
        return x.gather(_core.iota(builder, count).unsqueeze(1) * step + _core.iota(builder, length), axis)
    # Each frame is a few neighbouring blocks of `step` samples. Those move much faster than single samples do.
    rows = count + blocks - 1
    cut = resized(x, axis, rows * step).reshape([*x.shape[:axis], rows, step, *x.shape[axis + 1 :]])
    joined = _core.concat([cut.slice(axis, first, count) for first in range(blocks)], axis + 1)
    return joined.slice(axis + 1, 0, length)


def short_time(builder: _core.GraphBuilder, x: Value, window: Value, step: int, *, one_sided: bool) -> Value:
    """Spectra [batch, frames, bins, 2] of a signal [batch, samples, parts]."""
    (length,), (batch, samples, parts) = window.shape, x.shape
    _check(x, length)
    if step < 1 or length > samples:
        raise ModelError(f"frames of {length} samples, {step} apart, cannot be taken from {samples} samples")
    if length > _LONGEST_KERNEL:
        frames = frames_of(builder, x, 1, length, step)
        return transform(builder, frames * window.unsqueeze(1), 2, length, one_sided=one_sided)
    bins = length // 2 + 1 if one_sided else length
    table = _as_weights(_table(length, length, bins), parts, 2).reshape(length, parts, 2 * bins)
    weights = builder.constant(np.ascontiguousarray(table.T)) * window.convert(np.float32)
    sliding = _core.Sliding([length], [step], [1], [0], [0])
    spectra = x.convert(np.float32).transpose([0, 2, 1]).conv(weights, None, sliding, 1).transpose([0, 2, 1])
    return spectra.reshape([batch, spectra.extent(1), bins, 2]).convert(x.dtype)
