"""The two jobs that a plan gives its workers. Their results are plain data."""

import io
import os
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import asdict, dataclass, field

from tilecast import _core, _target
from tilecast._errors import CapacityError, InputError, UnsupportedError, explained
from tilecast._llm.estimate import device_memory
from tilecast._llm.model import LLM
from tilecast._serving.planning.bounds import Pace
from tilecast._serving.planning.candidates import Candidate
from tilecast._serving.planning.question import Question, Replica
from tilecast._sweep.points import Outcome
from tilecast._sweep.subject import Subject
from tilecast._wording import Record

_LASTING_ERRORS: dict[type, str] = {CapacityError: "memory", UnsupportedError: "unsupported", InputError: "unsupported"}


@dataclass(frozen=True)
class Probe:
    """Times a lone decode step and a chunk."""

    replica: Replica


@dataclass(frozen=True)
class Sizing:
    """Simulates the traffic on more or fewer replicas, until it has the fewest that meet the goals, or `most`."""

    replica: Replica
    first: int
    most: int


Trial = Probe | Sizing


@dataclass(frozen=True)
class Result(Outcome):
    """Unlike a plain outcome, which tells of a fault, it would be the same another time."""

    record: Record = field(default_factory=dict)  # has "pace", or "runs", or else "refused" and "reason"


def run_trial(question: Question, subject: Subject, trial: Trial) -> Outcome:
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings():  # they would come once for each trial
            warnings.simplefilter("ignore")
            llm = compiled(question, subject, trial.replica)
            if isinstance(trial, Probe):
                return Result(record={"pace": asdict(_pace(llm, question))})
            return Result(record={"runs": _sized(llm, question, trial)})
    except Exception as error:
        message = explained(error).removeprefix("error: ").replace(f"{subject.folder}{os.sep}", "").replace("\n", ". ")
        if type(error) in _LASTING_ERRORS:
            return Result(record={"refused": _LASTING_ERRORS[type(error)], "reason": message})
        return Outcome(error=message)


def compiled(question: Question, subject: Subject, replica: Replica) -> LLM:
    platform, options = replica.platform, replica.options(1, question.max_len)
    if platform.stack_toml is not None:  # a worker may not have the file
        options["stack"] = _core.parse_stack(platform.stack_toml)
    target = _target.target(platform.chip.target(), dict(platform.overrides))
    return LLM(subject.path, target, replica.devices, timing_only=True, **options)


def _pace(llm: LLM, question: Question) -> Pace:
    model, skew = llm._model, question.routing_skew
    step = llm.profile_step([1], routing_skew=skew).summary()
    # A chunk's MACs also count the logits of its last token, and its attention.
    chunk = llm.profile_step([0], model.chunk, routing_skew=skew).summary()
    memory = device_memory(llm.executable._core)
    copies = min(1 + each["free_bytes"] / each["cache_bytes"] for each in memory if each["cache_bytes"])
    return Pace(
        step["latency_us"],
        max(chunk["stage_us"]),
        max(step["stage_us"]),
        model.chunk,
        chunk["macs"] / model.chunk / chunk["peak_macs_per_us"],
        copies * model.batch * model.max_len,
        has_experts=any("expert" in sentence for sentence in step["assumptions"]),
    )


def _sized(llm: LLM, question: Question, sizing: Sizing) -> list[tuple[int, Record]]:
    runs: dict[int, Candidate] = {}

    def is_enough(replicas: int) -> bool:
        run = llm._simulate(
            question.requests,
            replicas=replicas,
            max_concurrency=question.max_concurrency,
            prefix_cache=question.prefix_cache,
            seed=question.seed,
            goodput=question.goals_ms,
            routing_skew=question.routing_skew,
        )
        runs[replicas] = candidate = Candidate(sizing.replica, replicas, run.summary(), question.goals_ms)
        return candidate.meets

    def is_hopeless() -> bool:
        return any(each.summary["failed"] for each in runs.values())  # it fits no replica, however many there are

    fewest = fewest_enough(is_enough, sizing.first, sizing.most, is_hopeless)
    kept = (max(runs),) if fewest is None else (fewest - 1, fewest)
    return [(replicas, runs[replicas].summary) for replicas in kept if replicas in runs]


def fewest_enough(
    is_enough: Callable[[int], bool], first: int, most: int, is_hopeless: Callable[[], bool] = lambda: False
) -> int | None:
    """From 1 to `most`, by steps from `first` that double and then halve."""
    too_few, enough, count, stride = 0, most + 1, min(max(first, 1), most), 1
    while enough - too_few > 1 and not is_hopeless():
        if is_enough(count):
            enough = count
        else:
            too_few = count
        count = min(too_few + stride, most) if enough > most else max(enough - stride, (too_few + enough) // 2)
        stride *= 2
    return enough if enough <= most else None
