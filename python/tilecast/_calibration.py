"""Runs calibration data through a model, for the compiler to choose the scales of its activations."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tilecast import _core
from tilecast._errors import InputError
from tilecast._executable import Executable, Port
from tilecast._inputs import arguments_of, arrays_for, bind_inputs

Samples = Iterable[Any]
Observer = Callable[[int, NDArray[Any]], None]


@dataclass(frozen=True)
class StandIn:
    """One graph that is calibrated for all of a model's entries, whose layers have the same names."""

    make_graph: Callable[[], _core.Graph]
    samples_for: Callable[[Sequence[Port]], Samples]

    def calibrate(self, probe: _core.Executable, observe: Observer) -> None:
        calibration_on(self.samples_for(Executable(probe).inputs), is_shared=False)(probe, observe)


def check_samples(samples: Samples) -> None:
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(
            f"calibration must be an iterable of inputs, such as [{{'input': array}}], not {reprlib.repr(samples)}"
        )


def _without_nan(ports: Sequence[Port], sample: Any) -> list[NDArray[Any]]:
    arrays = bind_inputs(ports, arguments_of(sample), copy=False)
    for port, array in zip(ports, arrays, strict=True):
        if np.isnan(array).any():
            raise InputError(f"input {port.name!r} holds NaN, from which no scale follows; leave this sample out")
    return arrays


def _window(array: NDArray[Any], shape: Sequence[int], number: int) -> NDArray[Any]:
    """The array repeated or cut to this shape. Each further window lies further along the first axis."""
    for axis, size in enumerate(shape):
        array = array.take(np.arange(size) + (0 if axis else number * size), axis, mode="wrap")
    return array


def _fitted(ports: Sequence[Port], sample: Any) -> Iterator[Any]:
    """The sample in a bucket's shapes, or nothing if it is another entry's."""
    try:
        pairs = list(zip(arrays_for(ports, arguments_of(sample)), ports, strict=True))
    except InputError:
        return
    if all(array.ndim == len(port.shape) and array.size for array, port in pairs):
        counts = [-(-len(array) // max(port.shape[0], 1)) for array, port in pairs if port.shape]
        for number in range(max(counts, default=1)):
            yield [_window(array, port.shape, number) for array, port in pairs]


def calibration_on(samples: Samples, *, is_shared: bool) -> Callable[[_core.Executable, Observer], None]:
    """If `is_shared`, the samples serve several entries or buckets."""
    samples = list(samples) if is_shared else samples

    def calibrate(probe: _core.Executable, observe: Observer) -> None:
        ports, runtime = Executable(probe).inputs, _core.Runtime(probe, 0, None, is_recorded=False)
        is_empty = True
        for number, sample in enumerate(samples, 1):
            for inputs in _fitted(ports, sample) if is_shared else [sample]:
                is_empty = False
                try:
                    activations = runtime.run(0, _without_nan(ports, inputs), lambda: None)
                except InputError as error:
                    raise InputError(f"calibration sample {number}: {error}") from None
                for output, values in enumerate(activations):
                    observe(output, cast("NDArray[Any]", values))
        if is_empty and is_shared:
            raise InputError(f"no calibration sample has the inputs {', '.join(map(str, ports))}; give one")
        if is_empty:
            raise InputError("calibration is empty; give at least one sample, or leave it out for timing only")

    return calibrate
