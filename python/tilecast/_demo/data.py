"""Seeded images, and the measure by which outputs are compared."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]

# The relative L2 error that a whole model may have. bf16 has two fraction bits fewer than dlf16.
TOLERANCES = {"f32": 1e-4, "f16": 2e-2, "dlf16": 2e-2, "bf16": 8e-2, "int8": 5e-2, "fp8": 0.15}


def seeded_images(count: int, seed: int, size: int = 224) -> Floats:
    """Images with a spectrum like a photograph's. White noise would not do: pooled, all of it looks the same."""
    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) + 1 / size
    falloff = rng.uniform(0.9, 1.4, (count, 1, 1, 1))
    spectrum = np.fft.rfft2(rng.standard_normal((count, 3, size, size))) / frequency**falloff
    images = np.fft.irfft2(spectrum, (size, size))
    return np.asarray(images / images.std(axis=(1, 2, 3), keepdims=True), np.float32)


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The L2 norm of the difference over that of `expected`."""
    reference = np.asarray(expected, np.float64)
    return float(np.linalg.norm(np.asarray(actual, np.float64) - reference) / np.linalg.norm(reference))
