"""Least squares on the logarithms of the figures and of the parameters, by Gauss-Newton steps."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import tilecast
from tilecast._fit.measurements import Measurement, Measurements
from tilecast._fit.workloads import simulate

Vector = NDArray[np.float64]

_MOST_STEPS = 8
_PROBE = 0.1  # wide, because schedules change in jumps
_LONGEST_STEP = 1.0
_LEAST_STEP = 0.02
_LEAST_EFFECT = 0.01  # of a parameter on some figure, below which the measurements say nothing about it
_DIGITS = 3


@dataclass(frozen=True)
class Result:
    measurement: Measurement
    simulated: float

    @property
    def error(self) -> float:
        return self.simulated / self.measurement.value - 1


def compare(measurements: Measurements, target: tilecast.Target) -> list[Result]:
    return list(map(Result, measurements.points, simulate(measurements.points, target)))


def fit(measurements: Measurements, start: tilecast.Target, report: Callable[[str], None]) -> dict[str, float]:
    """The best values for those of the keys that the measurements depend on."""
    keys = measurements.keys
    logs = np.log([_starting_value(start, key) for key in keys])
    limits = np.array([0 if key.endswith("sustained") else np.inf for key in keys])

    def values(at: Vector) -> dict[str, float]:
        return {key: float(f"{value:.{_DIGITS}g}") for key, value in zip(keys, np.exp(at), strict=True)}

    def residuals(at: Vector) -> Vector:
        results = compare(measurements, tilecast.target(start, values(at)))
        return np.log1p([result.error for result in results])

    errors, matters = residuals(logs), np.zeros(len(keys), bool)
    for number in range(1, _MOST_STEPS + 1 if keys else 0):
        report(f"Step {number}: mean absolute error {np.abs(np.expm1(errors)).mean():.1%}")
        slopes = np.stack([(errors - residuals(logs - _PROBE * unit)) / _PROBE for unit in np.eye(len(keys))], 1)
        has_effect = np.abs(slopes).max(0) >= _LEAST_EFFECT
        matters |= has_effect
        step = np.linalg.lstsq(slopes * has_effect, -errors, rcond=_LEAST_EFFECT)[0]
        step = np.minimum(logs + step.clip(-_LONGEST_STEP, _LONGEST_STEP), limits) - logs
        while np.abs(step).max() >= _LEAST_STEP:
            tried = residuals(logs + step)
            if np.linalg.norm(tried) < np.linalg.norm(errors):
                break
            step /= 2
        if np.abs(step).max() < _LEAST_STEP:
            break
        logs, errors = logs + step, tried
    return {key: value for (key, value), keep in zip(values(logs).items(), matters, strict=True) if keep}


def _starting_value(target: tilecast.Target, key: str) -> float:
    setting = target.settings.get(key)
    if setting is None or not isinstance(setting.value, float) or setting.value <= 0:
        raise tilecast.InputError(
            f"{key!r} cannot be fitted: choose a rate, a time or a fraction above 0 from `tilecast targets`"
        )
    return setting.value


def fitted_toml(start: tilecast.Target, values: dict[str, float]) -> str:
    """A complete target file, with these values marked as fitted."""
    text = tilecast.target(start, {**values, "calibrated": True}).to_toml()
    sections = re.split(r"(?m)^(?=\[)", re.sub(r"(?m)^calibrated = .*", "calibrated = true", text))
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        at = next(at for at, part in enumerate(sections) if not section or part.startswith(f"[{section}]"))
        line = f'{name} = {{ value = {value}, fitted = "tilecast fit" }}'
        sections[at] = re.sub(rf"(?m)^{name} = .*", line, sections[at])
    return "".join(sections)
