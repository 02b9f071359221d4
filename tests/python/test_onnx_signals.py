"""Fourier transforms against NumPy's, and mel filters against ONNX Runtime's."""

import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilecast
from onnx_text import interpret, parse, run_on_chip, single_node
from tilecast import _core
from tilecast._frontends.fourier import frames_of

RANDOM = np.random.default_rng(0)


def signal(*shape):
    x = RANDOM.normal(size=shape).astype(np.float32)
    return x, x @ np.array([1, 1j][: shape[-1]])


def error(pairs, expected):
    assert pairs.shape == (*expected.shape, 2 if np.iscomplexobj(expected) else 1)
    return np.linalg.norm(pairs @ np.array([1, 1j][: pairs.shape[-1]]) - expected) / np.linalg.norm(expected)


# One table, two stages, a prime, and twice a prime.
@pytest.mark.parametrize("length", [1, 7, 12, 1000, 521, 1042])
@pytest.mark.parametrize(
    ("reference", "parts", "inverse", "onesided"),
    [
        (np.fft.fft, 2, 0, 0),
        (np.fft.ifft, 2, 1, 0),
        (np.fft.ifft, 1, 1, 0),
        (np.fft.rfft, 1, 0, 1),
        (np.fft.irfft, 2, 1, 1),
    ],
)
def test_dft(length, reference, parts, inverse, onesided):
    x, numbers = signal(2, length * 3 // 4 + 3, 3, parts)
    model = single_node("DFT", x, length, 1, opset=20, inverse=inverse, onesided=onesided)
    assert error(interpret(model, x)[0], reference(numbers, length, 1)) < 1e-6


def test_a_long_dft_is_fast_and_on_the_device():
    x, numbers = signal(2, 2**14, 2)
    executable = tilecast.compile(single_node("DFT", x), host="never")
    tilecast.verify(executable)
    assert error(tilecast.Runtime(executable).run(x)[0], np.fft.fft(numbers)) < 3e-3
    assert tilecast.profile(executable).summary()["macs"] == 2 * 2**14 * 4 * (128 + 128)


@pytest.mark.parametrize(("length", "step", "parts"), [(20, 5, 1), (400, 160, 1), (15, 20, 2), (4096, 1024, 1)])
def test_stft(length, step, parts):
    (x, numbers), window = signal(2, 3 * length + 7, parts), np.hanning(length).astype(np.float32)
    spectra = np.fft.fft(sliding_window_view(numbers, length, 1)[:, ::step] * window)
    (y,) = run_on_chip(single_node("STFT", x, step, window, onesided=2 - parts), x)
    assert error(y, spectra if parts == 2 else spectra[..., : length // 2 + 1]) < 1e-6


def test_frames_of_any_length_and_step():
    x = signal(2, 90, 2)[0]
    for length, step in [(90, 1), (90, 200), (1, 1), (0, 3), *RANDOM.integers(1, 40, (40, 2)).tolist()]:
        builder = _core.GraphBuilder()
        builder.output("y", frames_of(builder, builder.input("x", x.dtype, x.shape), 1, length, step))
        expected = sliding_window_view(x, length, 1)[:, ::step].swapaxes(2, 3)
        np.testing.assert_array_equal(builder.finish().interpret([x])[0], expected, strict=True)


@pytest.mark.parametrize("settings", [(80, 400, 16000, 0, 8000), (40, 1024, 22050, 125, 7600), (64, 33, 8000, 0, 3000)])
def test_mel_filters(settings):
    numbers = {
        name: np.array(each, "f4" if name in "de" else "i8") for name, each in zip("abcde", settings, strict=True)
    }
    model = parse("g() => (float[?, ?] y) { y = MelWeightMatrix(a, b, c, d, e) }", **numbers)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {})
    np.testing.assert_allclose(interpret(model), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("op", "operands", "message"),
    [("DFT", [0], "at least 1 point"), ("DFT", [2**30], "limit"), ("STFT", [2, None, 9], "cannot be taken from 8")],
)
def test_bad_lengths(op, operands, message):
    with pytest.raises(tilecast.Error, match=message):
        tilecast.compile(single_node(op, signal(1, 8, 1)[0], *operands))


_PHASES = """real = Gather <axis = 3> (spectra, zero)
    imaginary = Gather <axis = 3> (spectra, one)
    slope = Div (imaginary, real)
    y = Atan (slope)"""
_STFT = 'spectra = STFT (x, step, "", length)'
_STFT_IN_A_BRANCH = f"""yes = Constant <value = bool {{1}}> ()
    spectra = If (yes) <
        then_branch = a () => (float[] first) {{ {_STFT.replace("spectra", "first")} }},
        else_branch = b () => (float[] second) {{ {_STFT.replace("spectra", "second")} }}
    >"""


def spectra_and(tail, x, precision, head=_STFT):
    numbers = {name: np.array(number) for name, number in {"zero": 0, "one": 1, "step": 5, "length": 20}.items()}
    model = parse(f"f (float[1,200,1] x) => (float[] spectra, float[] y) {{ {head} \n {tail} }}", **numbers)
    return tilecast.Runtime(tilecast.compile(model, precision=precision)).run(x)


def test_an_atan_changes_only_the_zeros_of_a_spectrum_that_leads_to_it():
    x = signal(1, 200, 1)[0] * 1e-9
    plain, beside, before = (spectra_and(tail, x, "f32")[0] for tail in ("y = Neg (x)", "y = Atan (x)", _PHASES))
    assert (plain == 0).any()
    np.testing.assert_array_equal(beside, plain)
    np.testing.assert_array_equal(before[plain != 0], plain[plain != 0])


@pytest.mark.parametrize("head", [_STFT, _STFT_IN_A_BRANCH], ids=["plain", "branch"])
@pytest.mark.parametrize("precision", ["dlf16", "f16", "bf16", "f32"])
def test_the_phases_of_a_fading_signal_are_numbers(precision, head):
    x = signal(1, 200, 1)[0] * np.float32(np.r_[np.logspace(0, -16, 170), np.zeros(30)])[:, None]
    assert np.isfinite(spectra_and(_PHASES, x, precision, head)[1]).all()
