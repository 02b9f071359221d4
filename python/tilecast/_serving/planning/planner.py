"""Runs the searches of all platforms side by side, and ranks what they find."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tilecast._errors import Error, UnsupportedError
from tilecast._serving.planning.candidates import Candidate
from tilecast._serving.planning.journal import Journal
from tilecast._serving.planning.question import Question
from tilecast._serving.planning.search import Pruned, Search, Steps
from tilecast._serving.planning.trials import Result, Trial
from tilecast._sweep.workers import Run
from tilecast._wording import Record


@dataclass(frozen=True)
class Plan:
    question: Question
    by_cost: bool  # otherwise by devices
    candidates: list[Candidate]  # those that meet the goals, the best first; then the others, the nearest first
    pruned: list[Pruned]

    @property
    def best(self) -> Candidate | None:
        return self.candidates[0] if self.candidates and self.candidates[0].meets else None

    def best_of_each_layout(self) -> list[Candidate]:
        firsts: dict[object, Candidate] = {}
        for each in self.candidates:
            replica = each.replica
            firsts.setdefault((replica.platform, replica.tensor, replica.pipeline), each)
        return list(firsts.values())


@dataclass(frozen=True)
class Trials:
    """Runs those that the journal lacks. `tell` gets each with its record, and whether it was in the journal."""

    run: Run
    journal: Journal
    tell: Callable[[Trial, Record, bool], None]

    def records(self, trials: Sequence[Trial]) -> Mapping[Trial, Record]:
        records = {trial: record for trial in trials if (record := self.journal.find(trial)) is not None}
        for trial, record in records.items():
            self.tell(trial, record, True)
        for trial, outcome in self.run([each for each in trials if each not in records]):
            if isinstance(outcome, Result):
                records[trial] = outcome.record
                self.journal.add(trial, outcome.record)
            else:
                records[trial] = {"refused": "fault", "reason": outcome.error}
            self.tell(trial, records[trial], False)
        return records


def make_plan(question: Question, searches: Sequence[Search], trials: Trials, *, by_cost: bool) -> Plan:
    asked: dict[Steps[None], Sequence[Trial] | None] = {search.run(): None for search in searches}
    while asked:
        _tell_of_rivals(searches, by_cost=by_cost)
        records = trials.records([trial for wanted in asked.values() for trial in wanted or ()])
        answers = {
            steps: None if wanted is None else [records[each] for each in wanted] for steps, wanted in asked.items()
        }
        asked = {steps: wanted for steps, answer in answers.items() if (wanted := _resumed(steps, answer)) is not None}

    def rank(candidate: Candidate) -> tuple[float, ...]:
        size = (candidate.cost_per_hour or 0) if by_cost else candidate.devices
        narrow_formats = len(candidate.replica.platform.formats)  # they may cost accuracy, so they must gain something
        return (0, size, narrow_formats, candidate.strain) if candidate.meets else (1, candidate.strain, size)

    candidates = sorted((each for search in searches for each in search.candidates()), key=rank)
    pruned = [each for search in searches for each in search.pruned]
    if not candidates:
        _raise_unless_memory(pruned)
    return Plan(question, by_cost, candidates, pruned)


def _tell_of_rivals(searches: Sequence[Search], *, by_cost: bool) -> None:
    def price(search: Search) -> float:
        return search.platform.price_per_hour if by_cost else 1

    costs = (each.devices * price(search) for search in searches for each in search.candidates() if each.meets)
    least = min(costs, default=math.inf)
    for search in searches:
        search.rival_devices, search.has_rivals = least / price(search), len(searches) > 1


def _resumed(steps: Steps[None], records: Sequence[Record] | None) -> Sequence[Trial] | None:
    """The next trials that a search needs, or None when it has ended."""
    try:
        trials = next(steps) if records is None else steps.send(records)
        while not trials:
            trials = steps.send([])
    except StopIteration:
        return None
    return trials


def _raise_unless_memory(pruned: Sequence[Pruned]) -> None:
    """That nothing fits is an answer. That nothing compiles is an error."""
    if not pruned:
        raise UnsupportedError("no layout has few enough devices; raise --max-devices, or lower --tensor or --pipeline")
    if not any(each.cause == "memory" for each in pruned):
        raise Error(pruned[0].reason)
