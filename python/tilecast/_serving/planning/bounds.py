"""What a few timed steps say about a replica, before any traffic is simulated."""

import math
from dataclasses import dataclass

import numpy as np

from tilecast._serving.planning.question import PERCENTILE, Question

_US_PER_MS, _US_PER_S = 1e3, 1e6
_BUSY_STEPS = 3  # under load, a token takes about so many lone decode steps
_LEAST_SHARE, _MUCH_LESS = 0.05, 0.7
_WINDOW_SLACKS, _MOST_WINDOWS = 10, 50


@dataclass(frozen=True)
class Pace:
    """Of a replica at batch 1, with nothing cached."""

    step_us: float  # a decode step
    chunk_us: float  # how long a chunk holds the slowest stage
    step_stage_us: float  # and a decode step
    chunk: int
    least_token_us: float  # a prompt token's MACs at the replica's peak rate
    cache_tokens: float  # that its DRAM has room for
    has_experts: bool


def _uncached_prompts(question: Question) -> np.ndarray:
    """At the least, so a prefix counts as found."""
    if not question.prefix_cache:
        return question.prompts
    return np.array(
        [max(each.prompt_tokens - len(each.prefix_hashes) * each.hash_tokens, 1) for each in question.requests]
    )


def _first_token_ms(question: Question) -> float:
    return min(question.goals_ms.get(goal, math.inf) for goal in ("ttft", "e2el"))


def least_replicas(question: Question, token_us: float) -> int:
    """All but the longest prompts must be prefilled by the last arrival's deadline, at `token_us` a token."""
    if question.max_concurrency is not None:  # the client then waits for the service
        return 1
    prompts = np.sort(_uncached_prompts(question))
    in_time = prompts[: len(prompts) * PERCENTILE // 100]
    window_us = question.span_s * _US_PER_S + _first_token_ms(question) * _US_PER_MS
    return max(math.ceil(in_time.sum() * token_us / window_us), 1)


def lone_misses(question: Question, pace: Pace) -> tuple[float, str]:
    """The worst ratio of a p99 to its goal if each request ran alone at these bounds, and that in words."""
    first_ms = _uncached_prompts(question) * pace.least_token_us / _US_PER_MS
    step_ms = pace.step_us / _US_PER_MS
    least_ms = {
        "ttft": (np.percentile(first_ms, PERCENTILE), "p99 TTFT, at the peak rate of MACs,"),
        "tpot": (step_ms if (question.replies > 1).any() else 0, "a decode step of one sequence"),
        "e2el": (np.percentile(first_ms + (question.replies - 1) * step_ms, PERCENTILE), "p99 latency, with no queue,"),
    }
    return max(
        (float(least_ms[goal][0]) / limit, f"{least_ms[goal][1]} takes {least_ms[goal][0]:,.1f} ms or more")
        for goal, limit in question.goals_ms.items()
    )


@dataclass(frozen=True)
class Guess:
    """Only orders the search, and says where to start."""

    replicas: float
    sequences: float  # that run at once, in all
    wants_stages: bool  # for a larger cache, or a sooner first token


def _peak_rate(question: Question, amounts: np.ndarray, least_us: float) -> float:
    """A microsecond, over the busiest stretch that is too long for a queue to absorb."""
    slack_us = least_us if math.isinf(first_ms := _first_token_ms(question)) else first_ms * _US_PER_MS
    span_us = question.span_s * _US_PER_S
    window_us = min(max(_WINDOW_SLACKS * slack_us, span_us / _MOST_WINDOWS), span_us)
    order = np.argsort(question.arrivals_s)
    times_us, totals = question.arrivals_s[order] * _US_PER_S, np.cumsum([0, *amounts[order]])
    within = totals[np.searchsorted(times_us, times_us + window_us, side="right")] - totals[:-1]
    return float(within.max()) / (window_us + slack_us)


def surge(question: Question) -> float:
    """The peak rate of requests over their mean rate."""
    count = len(question.requests)
    return _peak_rate(question, np.ones(count), 1) * question.span_s * _US_PER_S / count


def guess(question: Question, pace: Pace) -> Guess:
    goals_us = {goal: limit * _US_PER_MS for goal, limit in question.goals_ms.items()}
    prompts, replies = _uncached_prompts(question), question.replies
    longest_us = goals_us.get("e2el", math.inf) / float(np.percentile(replies, PERCENTILE))
    gap_us = max(min(goals_us.get("tpot", math.inf), longest_us), 1.1 * pace.step_us)
    token_us = min(gap_us, _BUSY_STEPS * pace.step_us)
    chunks_per_us, tokens_per_us = (
        _peak_rate(question, each, token_us) for each in (np.ceil(prompts / pace.chunk), replies)
    )
    sequences = min(tokens_per_us * token_us, len(replies))
    # The share of time that prefill may take. Decode needs a step in each gap between tokens, and a busy replica has
    # a queue, for which a long prompt must leave time.
    beside_decode = 1 - pace.step_us / gap_us
    # If a step that waits for a chunk in each stage is too late, chunks must be rare for the p99's sake.
    chunks_in_gap = (gap_us - pace.step_us) / (pace.chunk_us * pace.step_us / pace.step_stage_us)
    beside_decode *= min(chunks_in_gap, 1) ** 2
    long_prompt_us = np.ceil(np.percentile(prompts, PERCENTILE) / pace.chunk) * (pace.chunk_us + pace.step_stage_us)
    before_queue = max(1 - float(long_prompt_us) / (_first_token_ms(question) * _US_PER_MS), _LEAST_SHARE)
    for_time = chunks_per_us * pace.chunk_us / min(beside_decode, before_queue)
    context = float(np.average(question.prompts + replies / 2, weights=replies))
    share = min((question.max_concurrency or math.inf) / sequences, 1)
    for_cache = sequences * context / pace.cache_tokens
    wants_stages = for_cache > for_time or before_queue < _MUCH_LESS * beside_decode
    return Guess(share * max(for_time, for_cache), share * sequences, wants_stages)
