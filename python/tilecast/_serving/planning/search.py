"""The search on one platform.

It times a lone step on each layout of devices, and drops those that memory or a bound rules out. It sizes the likeliest
of the rest, and tries whether the others do as well. Then it tunes the two best, each with one device too few.

Its methods are generators: each yields the trials that it needs next, and is sent their records. So the searches of
all platforms share the workers, and what is tried does not depend on how many of those there are.
"""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tilecast._serving.planning.bounds import Guess, Pace, guess, least_replicas, lone_misses, surge
from tilecast._serving.planning.candidates import Candidate
from tilecast._serving.planning.choices import nearest
from tilecast._serving.planning.question import Choices, Platform, Question, Replica
from tilecast._serving.planning.trials import Probe, Sizing, Trial
from tilecast._wording import Record

_T = TypeVar("_T")
Steps = Generator[Sequence[Trial], Sequence[Record], _T]
Move = tuple[str, int]  # a field of the replica, and a step along its choices

_SIZES = ("stage_batch", "chunk", "has_small_batches", "block_size", "expert")
_TUNED_LAYOUTS = 2
_TUNING_TRIALS = 8  # after so many, no further round of tuning starts
_WORTH_SIZING = 1.15  # a layout is tried if it is guessed to need at most so many times the best one's devices
_MOST_TUNING_GAIN = 1.5  # no search goes on where it would have to gain more
_LEAST_GAIN = 0.97
_SPARE_BATCH, _SPARE_DEVIATIONS = 1.5, 3  # over the mean number of sequences
_FULL = 0.9


@dataclass(frozen=True)
class Pruned:
    replica: Replica
    cause: str  # memory, unsupported, bound, guess or fault
    reason: str


@dataclass(frozen=True)
class _Layout:
    replica: Replica
    pace: Pace
    guess: Guess

    @property
    def guessed_devices(self) -> float:
        return max(self.guess.replicas, 1) * self.replica.devices


def _rank(candidate: Candidate) -> tuple[float, float]:
    return candidate.devices if candidate.meets else math.inf, candidate.strain


def _is_past_best(layouts: Sequence[_Layout]) -> bool:
    """Whether wider tensor parallelism has begun to need more devices."""
    widest = max((each.replica.tensor for each in layouts), default=0)
    guesses = [each.guessed_devices for each in layouts if each.replica.tensor == widest]
    return bool(guesses) and min(guesses) > _WORTH_SIZING * min(each.guessed_devices for each in layouts)


def _promising_moves(missed: Candidate) -> Iterator[Move]:
    """What could help, judged by what the run was short of."""
    summary, replica = missed.summary, missed.replica
    is_cache_full = summary["most_cache_used"] > _FULL
    is_batch_full = summary["most_running"] >= replica.batch
    are_tokens_slow = max(missed.ratios.get(goal, 0) for goal in ("tpot", "e2el")) > 1
    yield from [("chunk", 1), ("expert", 1)]
    if is_batch_full:
        yield "stage_batch", 1
    if are_tokens_slow or not is_batch_full:
        yield from [("stage_batch", -1), ("has_small_batches", 1)]
    if are_tokens_slow or missed.is_mostly_padding:
        yield "chunk", -1
    if is_cache_full or (missed.ratios.get("ttft", 0) > 1 and not summary["overloaded"]):
        yield "pipeline", 1
    if is_cache_full:
        yield "block_size", -1
    elif replica.platform.stack_toml is not None:  # which pays for each block
        yield "block_size", 1


def _can_gain_much(move: Move, missed: Candidate) -> bool:
    """These read the weights less often, or spread them otherwise."""
    if move == ("chunk", 1):
        return bool(missed.summary["prefill"]["limit"] == "DRAM")
    return move == ("expert", 1) or (move == ("stage_batch", 1) and missed.is_mostly_decode)


class Search:
    def __init__(self, question: Question, platform: Platform, choices: Choices, *, is_exhaustive: bool) -> None:
        self.pruned: list[Pruned] = []
        self.platform = platform
        self.rival_devices = math.inf  # with more than so many, it loses to the best candidate of any platform
        self.has_rivals = False
        self._question, self._choices = question, choices
        self._is_exhaustive = is_exhaustive
        self._runs: dict[tuple[Replica, int], Candidate] = {}  # by their replicas
        self._out_of_bounds: list[tuple[float, _Layout]] = []  # with how far
        self._has_experts = False
        self._tuning_trials = 0

    def candidates(self) -> list[Candidate]:
        return list(self._runs.values())

    def run(self) -> Steps[None]:
        firsts = sorted((yield from self._size_layouts()), key=_rank)
        if not firsts and self._out_of_bounds:  # to say how near it comes
            layout = min(self._out_of_bounds, key=lambda pair: pair[0])[1]
            self.pruned = [each for each in self.pruned if each.replica != layout.replica]
            yield from self._size_first(layout)
        if self._is_exhaustive or self._is_outdone:
            return
        tuned = []
        for first in firsts[:_TUNED_LAYOUTS]:
            replica = yield from self._tune(first.replica)
            tuned.append(replica)
        if self._has_answer and not self.has_rivals:  # so that there is a runner-up that meets the goals too
            layouts = {each.replica.devices for each in self.candidates() if each.meets}
            others = [each for each in tuned if each.devices not in layouts]
            yield from self._size(
                [self._sizing(each, self._ceiling + each.devices, 2 * self._ceiling) for each in others]
            )

    @property
    def _has_answer(self) -> bool:
        return any(each.meets for each in self.candidates())

    @property
    def _is_outdone(self) -> bool:
        """It has a runner-up or its likeliest misses to show, and will hardly beat another platform."""
        has_tried = self._has_answer or len({replica for replica, _ in self._runs}) >= _TUNED_LAYOUTS
        return has_tried and self._ceiling > _MOST_TUNING_GAIN * self.rival_devices and not self._is_exhaustive

    @property
    def _ceiling(self) -> int:
        """The devices of the best candidate so far."""
        return min((each.devices for each in self.candidates() if each.meets), default=self._question.max_devices)

    def _size_layouts(self) -> Steps[list[Candidate]]:
        tensors = [each for each in self._choices.tensor if each <= self._choices.most_devices]
        probed: list[_Layout] = []
        waiting: list[_Layout] = []
        firsts: list[Candidate] = []
        while True:
            waiting = sorted(filter(self._is_worth_sizing, waiting), key=lambda each: each.guessed_devices)
            to_tie = self._ceiling - (self._has_answer and self.has_rivals)  # a tie is worth it only as a runner-up
            likely = min([to_tie, *(each.guessed_devices for each in waiting)])
            is_wide_enough = not self._is_exhaustive and _is_past_best(probed) and (waiting or self._has_answer)
            if tensors and tensors[0] <= likely and not is_wide_enough and not self._is_outdone:
                next_ones = [each for each in tensors if each < 2 * tensors[0] and each <= likely]
                tensors = tensors[len(next_ones) :]
                layouts = yield from self._probe(next_ones)
                probed += layouts
                waiting += layouts
            elif waiting:
                firsts += yield from self._size_first(waiting.pop(0))
            else:
                return firsts

    def _probe(self, tensors: Sequence[int]) -> Steps[list[_Layout]]:
        """Each with the shortest pipeline that fits, and with longer ones while those would help."""
        choices, layouts = self._choices, []
        for stages in choices.pipeline:
            replicas = [
                Replica(self.platform, tensor, stages, 1, choices.first_chunk, choices.first_block_size)
                for tensor in tensors
                if tensor * stages <= min(choices.most_devices, self._ceiling)
            ]
            records = yield [Probe(each) for each in replicas]
            tensors = []
            for replica, record in zip(replicas, records, strict=True):
                if "pace" not in record:
                    self.pruned.append(Pruned(replica, record["refused"], record["reason"]))
                    tensors += [replica.tensor] * (record["refused"] == "memory")
                    continue
                pace = Pace(**record["pace"])
                layout = _Layout(replica, pace, guess(self._question, pace))
                self._has_experts |= pace.has_experts
                is_within_bounds = self._is_within_bounds(layout)
                layouts += [layout] * is_within_bounds
                steps_in_time = pace.step_us <= 1000 * self._question.goals_ms.get("tpot", math.inf)
                if steps_in_time and (layout.guess.wants_stages or not is_within_bounds or self._is_exhaustive):
                    tensors.append(replica.tensor)
        return layouts

    def _least_devices(self, layout: _Layout) -> int:
        return least_replicas(self._question, layout.pace.least_token_us) * layout.replica.devices

    def _is_within_bounds(self, layout: _Layout) -> bool:
        ratio, reason = lone_misses(self._question, layout.pace)
        if ratio <= 1:
            least = self._least_devices(layout)
            ratio = least / self._question.max_devices
            reason = f"prefill alone needs {least} devices or more, at the peak rate of MACs"
        if ratio > 1:
            self._out_of_bounds.append((ratio, layout))
            self.pruned.append(Pruned(layout.replica, "bound", reason))
        return ratio <= 1

    def _is_worth_sizing(self, layout: _Layout) -> bool:
        least, guessed = self._least_devices(layout), layout.guessed_devices
        to_beat = min(self._ceiling, self.rival_devices)
        can_spare = self._has_answer or self._is_outdone
        if least > (to_beat if can_spare else self._ceiling):
            self.pruned.append(Pruned(layout.replica, "bound", f"it needs {least} devices or more"))
        elif can_spare and guessed > _WORTH_SIZING * to_beat and not self._is_exhaustive:
            self.pruned.append(Pruned(layout.replica, "guess", f"its steps suggest {guessed:,.0f} devices"))
        else:
            return True
        return False

    def _size_first(self, layout: _Layout) -> Steps[list[Candidate]]:
        """At the batch that Little's law suggests, or a smaller one that fits."""
        ceiling, group = self._ceiling, layout.replica.devices
        first = ceiling if self._has_answer else min(math.ceil(layout.guess.replicas) * group, ceiling)
        mean = layout.guess.sequences / max(first // group, 1) / layout.replica.pipeline
        wanted = max(_SPARE_BATCH * mean, mean + _SPARE_DEVIATIONS * math.sqrt(mean))
        replica: Replica | None = replace(layout.replica, stage_batch=nearest(self._choices.stage_batch, wanted))
        if self._is_exhaustive:
            return (
                yield from self._size([self._sizing(each, first, ceiling) for each in self._all_sizes(layout.replica)])
            )
        while replica is not None:
            if found := (yield from self._size([self._sizing(replica, first, ceiling)])):
                return found
            replica = self._moved(replica, ("stage_batch", -1)) if self.pruned[-1].cause == "memory" else None
        return []

    def _all_sizes(self, replica: Replica) -> list[Replica]:
        grid = itertools.product(*(getattr(self._choices, name) for name in _SIZES))
        return list(filter(self._is_valid, (replace(replica, **dict(zip(_SIZES, each, strict=True))) for each in grid)))

    def _sizing(self, replica: Replica, first_devices: int, most_devices: int) -> Sizing:
        most = max(min(most_devices, self._question.max_devices) // replica.devices, 1)
        return Sizing(replica, min(max(first_devices // replica.devices, 1), most), most)

    def _size(self, sizings: Sequence[Sizing]) -> Steps[list[Candidate]]:
        """Of each that compiles, the run with the fewest replicas that meet the goals, or else with the most."""
        known = {each: run for each in sizings if (run := self._runs.get((each.replica, each.most))) and not run.meets}
        found, trials = list(known.values()), [each for each in sizings if each not in known]
        for trial, record in zip(trials, (yield trials), strict=True):
            if "runs" not in record:
                self.pruned.append(Pruned(trial.replica, record["refused"], record["reason"]))
                continue
            runs = [
                Candidate(trial.replica, count, summary, self._question.goals_ms) for count, summary in record["runs"]
            ]
            self._runs |= {(each.replica, each.replicas): each for each in runs}
            found.append(runs[-1])
        return found

    def _is_valid(self, replica: Replica) -> bool:
        return (
            replica.devices <= self._choices.most_devices
            and (not replica.expert or (self._has_experts and replica.tensor > 1))
            and (not replica.has_small_batches or replica.stage_batch > 1)
            and (replica.platform.stack_toml is None or replica.block_size % replica.chunk == 0)
        )

    def _moved(self, replica: Replica, *moves: Move) -> Replica | None:
        for name, step in moves:
            values = getattr(self._choices, name)
            at = values.index(getattr(replica, name)) + step
            if not 0 <= at < len(values):
                return None
            replica = replace(replica, **{name: values[at]})
        return replica if self._is_valid(replica) else None

    def _try_to_win(self, replicas: Sequence[Replica | None]) -> Steps[list[Candidate]]:
        """Each with the most devices with which it would be the best so far. The best result is first."""
        devices = self._ceiling - self._has_answer
        sizings = [self._sizing(each, devices, devices) for each in replicas if each and each.devices <= devices]
        return sorted((yield from self._size(sizings)), key=_rank)

    def _tune(self, replica: Replica) -> Steps[Replica]:
        """Tries the promising moves, takes together those that help, and goes on from there."""
        useless: set[Move] = set()
        while self._tuning_trials < _TUNING_TRIALS and (runs := (yield from self._try_to_win([replica]))):
            if (current := runs[0]).meets:
                continue
            moves = [move for move in _promising_moves(current) if move not in useless]
            if self._has_answer and current.overload * surge(self._question) > _MOST_TUNING_GAIN:
                moves = [move for move in moves if _can_gain_much(move, current)]
            tried = {moved: move for move in moves if (moved := self._moved(replica, move))}
            self._tuning_trials += len(tried)
            results = yield from self._try_to_win(list(tried))
            better = [each for each in results if each.meets or each.strain < _LEAST_GAIN * current.strain]
            if not better:
                break
            taken = dict(tried[each.replica] for each in reversed(better))
            useless |= set(tried.values()) - set(taken.items()) | {(name, -step) for name, step in taken.items()}
            if len(taken) > 1:
                better += yield from self._try_to_win([self._moved(replica, *taken.items())])
            replica = min(better, key=_rank).replica
        return replica
