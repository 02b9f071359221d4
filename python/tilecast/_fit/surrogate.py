"""A cheap stand-in for the simulator, near the values at which it was probed.

Each key is seen as a *cost*: a time or an energy as it is, and a rate as its inverse. Figures are close to linear in
costs. Vectors here hold the logarithms of costs, and an *error* is the logarithm of simulated over measured.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Vector = NDArray[np.float64]
Mask = NDArray[np.bool_]

_NOISE = 0.05  # of a figure. Larger errors count less than their squares, so that one odd point cannot bend the fit
_DOUBT = 1.5  # of a guess: a factor of about 4.5
_LEAST_FIGURE = 0.02  # of what was probed
_ALIKE = 0.9  # the correlation above which two keys cannot be told apart


def loss(errors: Vector, from_guesses: Vector) -> float:
    """As SciPy's "soft_l1"."""
    return float(np.hypot(1, _residuals(errors, from_guesses)).sum())


def _residuals(errors: Vector, from_guesses: Vector) -> Vector:
    return np.concatenate([errors / _NOISE, from_guesses / _DOUBT])


@dataclass(frozen=True)
class Surrogate:
    costs: Vector
    errors: Vector
    shares: Vector  # [points, keys]: how much of each figure is in proportion to each cost
    guesses: Vector
    least: Vector  # that each cost can be

    def errors_at(self, costs: Vector) -> Vector:
        return self.errors + np.log(np.maximum(1 + self.shares @ np.expm1(costs - self.costs), _LEAST_FIGURE))

    def best(self, reach: float, used: Mask | None = None) -> Vector:
        """The costs, within `reach` of those probed, that best suit the used points and the guesses."""
        chosen = slice(None) if used is None else used
        found = least_squares(
            lambda costs: _residuals(self.errors_at(costs)[chosen], costs - self.guesses),
            self.costs,
            bounds=(np.clip(self.least, self.costs - reach, self.costs), self.costs + reach),
            loss="soft_l1",
        )
        return np.asarray(found.x)

    @property
    def _covariance(self) -> Vector:
        precision = self.shares.T @ self.shares / _NOISE**2 + np.eye(len(self.costs)) / _DOUBT**2
        return np.asarray(np.linalg.inv(precision), np.float64)

    def doubts(self) -> Vector:
        """For each key, the factor of one standard deviation."""
        return np.exp(np.sqrt(np.diag(self._covariance)))

    def alike(self) -> list[tuple[int, int]]:
        """Pairs of keys, of which more of one and less of the other suit the points as well."""
        covariance = self._covariance
        deviations = np.sqrt(np.diag(covariance))
        correlation = np.abs(covariance / np.outer(deviations, deviations))
        return [pair for pair in combinations(range(len(deviations)), 2) if correlation[pair] > _ALIKE]
