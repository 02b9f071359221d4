"""Finds the values that best suit the measurements, and judges them on points that were left out.

Each round compiles the workloads, times them again with each key changed a little, and moves to the best values of the
surrogate that this gives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import tilecast
from tilecast._fit.measurements import Measurement, Measurements
from tilecast._fit.surrogate import Surrogate, Vector, loss
from tilecast._fit.workloads import STACK_PREFIX, Compiled, Trial, may_depend
from tilecast._llm.build import open_stack

_MOST_ROUNDS = 8
_PROBE = 0.2
_REACH = 2.0  # of one round
_HELD_OUT_REACH = 8.0
_HALVINGS = 2
_LEAST_CHANGE = 0.02  # of some figure, below which a round is not worth its time
_LEAST_SHARE = 0.01  # of some figure, below which the measurements say nothing about a key
_WEAK = 1.3
_DIGITS = 3
_RATES = ("sustained", "_per_s", "_per_ns", "_rate", "_ghz", "_throughput")


@dataclass(frozen=True)
class Result:
    measurement: Measurement
    simulated: float

    @property
    def error(self) -> float:
        return self.simulated / self.measurement.value - 1


@dataclass(frozen=True)
class Fit:
    trial: Trial  # with the keys that the measurements depend on
    doubts: dict[str, float]  # for each, the factor within which they fix it
    alike: list[tuple[str, str]]
    results: list[Result]
    held_out: list[Result]  # each from a fit without its group; none if there is only one group

    def source_of(self, key: str) -> str:
        """Summaries tell a weakly fitted number by this first word."""
        doubt = self.doubts[key]
        return f"weakly, within a factor of {doubt:.1f}, by tilecast fit" if doubt > _WEAK else "tilecast fit"


def compare(measurements: Measurements, target: tilecast.Target | Trial) -> list[Result]:
    compiled = Compiled(target if isinstance(target, Trial) else Trial(target, {}))
    return list(map(Result, measurements.points, compiled.figures(measurements.points)))


def _signs(names: Sequence[str]) -> Vector:
    return np.array([-1.0 if name.endswith(_RATES) else 1.0 for name in names])


class _Problem:
    """Turns costs into errors, as surrogate.py has them."""

    def __init__(self, measurements: Measurements, start: tilecast.Target) -> None:
        self.points, self.keys, self._start = measurements.points, measurements.keys, start
        guesses = measurements.guesses
        values = [_starting_value(measurements, start, key) for key in self.keys]
        self._key_signs = _signs(self.keys)
        self.first_costs = self._key_signs * np.log(values)
        self.guesses = self._key_signs * np.log([guesses[key] or x for key, x in zip(self.keys, values, strict=True)])
        self._figure_signs = _signs([point.figure for point in self.points])
        self._measured = np.array([point.value for point in self.points])

    def trial(self, costs: Vector) -> Trial:
        values = (float(f"{value:.{_DIGITS}g}") for value in np.exp(self._key_signs * costs))
        return Trial(self._start, dict(zip(self.keys, values, strict=True)))

    def compile(self, costs: Vector) -> Compiled:
        return Compiled(self.trial(costs))

    def errors(self, compiled: Compiled, chosen: Sequence[int] | None = None) -> Vector:
        rows = list(range(len(self.points)) if chosen is None else chosen)
        figures = compiled.figures([self.points[at] for at in rows])
        errors: Vector = self._figure_signs[rows] * np.log(figures / self._measured[rows])
        return errors

    def results(self, errors: Vector) -> list[Result]:
        return list(map(Result, self.points, (self._measured * np.exp(self._figure_signs * errors)).tolist()))

    def surrogate(self, costs: Vector, compiled: Compiled, errors: Vector) -> Surrogate:
        shares, trial = np.zeros((len(self.points), len(self.keys))), self.trial(costs)
        before = np.array(compiled.figures(self.points, roughly=True))
        for column, key in enumerate(self.keys):
            rows = [at for at, point in enumerate(self.points) if may_depend(point, key)]
            probe = trial.with_value(key, trial.values[key] * (1 + _PROBE) ** self._key_signs[column])
            after = compiled.figures([self.points[at] for at in rows], probe, roughly=True)
            shares[rows, column] = ((after / before[rows]) ** self._figure_signs[rows] - 1) / _PROBE
        least = np.array([0 if key.endswith("sustained") else -np.inf for key in self.keys])
        return Surrogate(costs, errors, shares, self.guesses, least)


def fit(measurements: Measurements, start: tilecast.Target, report: Callable[[str], None]) -> Fit:
    if not measurements.keys:
        return Fit(Trial(start, {}), {}, [], [], [])
    problem = _Problem(measurements, start)
    compiled = problem.compile(problem.first_costs)
    surrogate = problem.surrogate(problem.first_costs, compiled, problem.errors(compiled))
    del compiled  # large models' commands take much memory
    first_shares = surrogate.shares
    for number in range(1, _MOST_ROUNDS + 1):
        report(f"Round {number}: mean absolute error {np.abs(np.expm1(surrogate.errors)).mean():.1%}")
        if (better := _step(problem, surrogate)) is None:
            break
        surrogate = better

    # A key may have been lowered until nothing depends on it.
    matters = np.abs([first_shares, surrogate.shares]).max((0, 1)) >= _LEAST_SHARE
    kept = [key for key, keep in zip(problem.keys, matters, strict=True) if keep]
    values, doubts = problem.trial(surrogate.costs).values, dict(zip(problem.keys, surrogate.doubts(), strict=True))
    return Fit(
        Trial(start, {key: values[key] for key in kept}),
        {key: float(doubts[key]) for key in kept},
        [(problem.keys[one], problem.keys[other]) for one, other in surrogate.alike()],
        problem.results(surrogate.errors),
        _held_out(problem, surrogate),
    )


def _step(problem: _Problem, surrogate: Surrogate) -> Surrogate | None:
    step = surrogate.best(_REACH) - surrogate.costs
    for halvings in range(_HALVINGS):
        costs = surrogate.costs + step / 2**halvings
        if np.abs(surrogate.errors_at(costs) - surrogate.errors).max() < _LEAST_CHANGE:
            break
        compiled = problem.compile(costs)
        errors = problem.errors(compiled)
        if loss(errors, costs - problem.guesses) < loss(surrogate.errors, surrogate.costs - problem.guesses):
            return problem.surrogate(costs, compiled, errors)
    return None


def _held_out(problem: _Problem, surrogate: Surrogate) -> list[Result]:
    """The surrogate gives the values that suit the other groups, and the group is then simulated with those."""
    groups = np.array([point.group for point in problem.points])
    errors = np.zeros(len(groups))
    if len(set(groups)) < 2:
        return []
    for group in set(groups):
        rows = np.flatnonzero(groups == group).tolist()
        errors[rows] = problem.errors(problem.compile(surrogate.best(_HELD_OUT_REACH, groups != group)), rows)
    return problem.results(errors)


def stack_of(measurements: Measurements) -> str | None:
    """The one that most points ran under."""
    names = [point.fields["stack"] for point in measurements.points if "stack" in point.fields]
    return max(names, key=names.count, default=None)


def _starting_value(measurements: Measurements, target: tilecast.Target, key: str) -> float:
    values = {name: setting.value for name, setting in target.settings.items()}
    if (stack := stack_of(measurements)) is not None:
        values |= {STACK_PREFIX + each.key: each.value for each in open_stack(stack, target).settings}
    value = values.get(key)
    if not isinstance(value, float) or not (value := value or measurements.guesses[key]):
        raise tilecast.InputError(
            f"{key!r} cannot be fitted: choose a rate, a time, an energy or a fraction from `tilecast targets`, or a "
            f'time of the measurements\' stack, such as "{STACK_PREFIX}worker.step_us". One at 0 needs a guess'
        )
    return value
