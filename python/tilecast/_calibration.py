"""Runs calibration data through a model, for the compiler to choose the scales of its activations."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import InputError
from tilecast._executable import Executable
from tilecast._inputs import arguments_of, bind_inputs
from tilecast._runtime import Runtime

Samples = Iterable[Any]
Observer = Callable[[int, NDArray[Any]], None]


def _without_nan(executable: Executable, sample: Any) -> list[NDArray[Any]]:
    arrays = bind_inputs(executable.inputs, arguments_of(sample), copy=False)
    for port, array in zip(executable.inputs, arrays, strict=True):
        if np.isnan(array).any():
            raise InputError(f"input {port.name!r} holds NaN, from which no scale follows; leave this sample out")
    return arrays


def calibration_on(samples: Samples) -> Callable[[_core.Executable, Observer], None]:
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(
            f"calibration must be an iterable of inputs, such as [{{'input': array}}], not {reprlib.repr(samples)}"
        )

    def calibrate(probe: _core.Executable, observe: Observer) -> None:
        executable = Executable(probe)
        runtime, count = Runtime(executable), 0
        for count, sample in enumerate(samples, 1):
            try:
                activations = runtime.run(*_without_nan(executable, sample))
            except InputError as error:
                raise InputError(f"calibration sample {count}: {error}") from None
            for output, values in enumerate(activations):
                observe(output, values)
        if count == 0:
            raise InputError("calibration is empty; give at least one sample, or leave it out for timing only")

    return calibrate
