"""torch.fft, torch.stft and torch.istft."""

import math

from tilecast import _core
from tilecast._core import Value
from tilecast._frontends import fourier
from tilecast._frontends.torch.node import Ints, Node, complex_op
from tilecast._frontends.torch.pairs import Complex


def _signal(x: Complex | Value) -> Value:
    return x.joined() if isinstance(x, Complex) else x.unsqueeze(x.rank)


def _along(node: Node, signal: Value, axes: Ints, normalization: int, *, inverse: bool) -> Value:
    """`normalization` is how often the result is divided by the length's square root."""
    for axis in axes:
        length = signal.extent(axis)
        scale = length ** (-normalization / 2)
        signal = fourier.transform(node.builder, signal, axis, length, inverse=inverse, scale=scale)
    return signal


@complex_op("_fft_c2c")
def complex_to_complex(node: Node, x: Complex, dim: Ints, normalization: int, forward: bool) -> Complex:
    return Complex.split(_along(node, x.joined(), dim, normalization, inverse=not forward))


@complex_op("_fft_r2c")
def real_to_complex(node: Node, x: Value, dim: Ints, normalization: int, onesided: bool) -> Complex:
    length = x.extent(dim[-1])
    scale = length ** (-normalization / 2)
    spectrum = fourier.transform(node.builder, _signal(x), dim[-1], length, one_sided=onesided, scale=scale)
    return Complex.split(_along(node, spectrum, dim[:-1], normalization, inverse=False))


@complex_op("_fft_c2r")
def complex_to_real(node: Node, x: Complex, dim: Ints, normalization: int, last_dim_size: int) -> Value:
    spectrum, scale = (
        _along(node, x.joined(), dim[:-1], normalization, inverse=True),
        last_dim_size ** (-normalization / 2),
    )
    signal = fourier.transform(
        node.builder, spectrum, dim[-1], last_dim_size, inverse=True, one_sided=True, scale=scale
    )
    return signal.squeeze(-1)


def _centred_window(node: Node, window: Value | None, win_length: int | None, n_fft: int) -> Value:
    given = node.cast(window or 1).broadcast([win_length or n_fft])
    before = (n_fft - given.extent(0)) // 2
    return given.pad_with([before], [n_fft - given.extent(0) - before], given.scalar(0))


@complex_op("stft.default", ignoring=["return_complex"])
def stft(
    node: Node,
    x: Complex | Value,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    normalized: bool,
    onesided: bool | None,
) -> Complex | Value:
    signal, weights = _signal(x), _centred_window(node, window, win_length, n_fft)
    spectra = fourier.short_time(
        node.builder,
        signal if signal.rank == 3 else signal.unsqueeze(0),
        weights / math.sqrt(n_fft) if normalized else weights,
        hop_length or n_fft // 4,
        one_sided=isinstance(x, Value) if onesided is None else onesided,
    ).transpose([0, 2, 1, 3])
    spectra = spectra if signal.rank == 3 else spectra.squeeze(0)
    return Complex.split(spectra) if node.fx.meta["val"].is_complex() else spectra


@complex_op("istft", ignoring=["onesided", "length"])
def istft(
    node: Node,
    x: Complex,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Value | None,
    center: bool,
    normalized: bool,
    return_complex: bool,
) -> Complex | Value:
    is_batch, weights = x.real.rank == 3, _centred_window(node, window, win_length, n_fft).unsqueeze(1)
    spectra, scale = x.joined() if is_batch else x.joined().unsqueeze(0), n_fft ** (-0.5 if normalized else -1)
    frames = fourier.transform(node.builder, spectra, 1, n_fft, inverse=True, one_sided=not return_complex, scale=scale)
    sliding = _core.Sliding([n_fft], [hop_length or n_fft // 4], [1], [n_fft // 2 if center else 0], [0])
    sums = (frames.move_axis(3, 1) * weights).overlap_add(sliding)
    envelope = (weights * weights).broadcast([1, 1, n_fft, frames.extent(2)]).overlap_add(sliding)
    signal = fourier.resized(sums / envelope, 2, int(node.fx.meta["val"].shape[-1])).move_axis(1, 2)
    signal = signal if is_batch else signal.squeeze(0)
    return Complex.split(signal) if return_complex else signal.squeeze(-1)
