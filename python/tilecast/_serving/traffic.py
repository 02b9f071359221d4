"""The requests that a service gets: from a trace, from a list, or drawn as `vllm bench serve` draws them."""

import itertools
import math
import os
import reprlib
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tilecast._arguments import PathLike, checked_integer, checked_number, checked_path
from tilecast._errors import InputError
from tilecast._serving.request import MAX_ARRIVAL_S, MAX_HASH, MAX_TOKENS, Request
from tilecast._serving.traces import Trace, read_trace

__all__ = ["Request", "Requests", "read_requests", "traffic"]

Requests = PathLike | Iterable[Mapping[str, Any] | Request]
_MAX_PROMPTS = 5_000_000
_DEFAULT_PROMPTS, _DEFAULT_INPUT_LEN, _DEFAULT_OUTPUT_LEN = 1000, 1024, 128  # as in vLLM
_REQUIRED = Request._fields[:3]


def read_requests(requests: Requests) -> list[Request]:
    """Checked, and in the order given."""
    trace = _trace(requests)
    if not trace.has_arrivals:
        _warn_of_no_times(requests)
    return trace.requests


def traffic(
    requests: Requests | None = None,
    *,
    request_rate: float | None = None,
    rate_scale: float | None = None,
    burstiness: float | None = None,
    num_prompts: int | None = None,
    random_input_len: int | None = None,
    random_output_len: int | None = None,
    random_range_ratio: float | None = None,
    random_prefix_len: int | None = None,
    seed: int = 0,
) -> list[Request]:
    """Requests for `LLM.simulate`, as named tuples: a trace's, perhaps at another rate, or else random ones.

    Args:
        requests: A trace's path, or dicts of `arrival_s`, `prompt_tokens` and `new_tokens`.
        request_rate: The mean requests a second, to which a trace is scaled. Without it, random ones come at once.
        rate_scale: Makes a trace so many times as fast.
        burstiness: The shape of the gamma distribution of drawn gaps. 1 is a Poisson process, and less is burstier.
        num_prompts: How many requests to draw, by default 1,000; or how many of a trace's earliest to keep.
        random_input_len: The mean tokens of a prompt, by default 1,024.
        random_output_len: The mean new tokens, by default 128.
        random_range_ratio: Lengths are uniform within this share of their means, on each side.
        random_prefix_len: How many more tokens stand before each prompt, the same for all.
        seed: Of all that is drawn.
    """
    random = np.random.default_rng(checked_integer("seed", seed, 0, 2**64 - 1))
    count = None if num_prompts is None else checked_integer("num_prompts", num_prompts, 1, _MAX_PROMPTS)
    rate = None if request_rate is None else _positive("request_rate", request_rate)
    lengths: dict[str, Any] = {
        "random_input_len": random_input_len,
        "random_output_len": random_output_len,
        "random_range_ratio": random_range_ratio,
        "random_prefix_len": random_prefix_len,
    }
    if requests is None:
        given = {name: value for name, value in lengths.items() if value is not None}
        trace = Trace(_draw_lengths(random, count or _DEFAULT_PROMPTS, **given), has_arrivals=False)
    else:
        _refuse(lengths, "the requests have their own lengths")
        trace = _earliest(_trace(requests), count)

    if not trace.has_arrivals:
        _refuse({"rate_scale": rate_scale}, "these requests have no times to scale, and take request_rate")
        if rate is None and requests is not None:
            _warn_of_no_times(requests)
        shape = 1 if burstiness is None else _positive("burstiness", burstiness)
        return _at(trace.requests, _draw_arrivals(random, len(trace.requests), rate or math.inf, shape))
    _refuse({"burstiness": burstiness}, "the requests have their own times")
    if rate is not None:
        _refuse({"rate_scale": rate_scale}, "request_rate sets the rate")
        if math.isinf(own_rate := mean_rate(trace.requests)) and not math.isinf(rate):
            raise InputError("these requests all arrive at once, so no scale gives them a rate; drop request_rate")
        rate_scale = math.inf if math.isinf(rate) else rate / own_rate
    if rate_scale is None:
        return trace.requests
    scale = _positive("rate_scale", rate_scale)
    return _at(trace.requests, [each.arrival_s / scale for each in trace.requests])


def mean_rate(requests: Sequence[Request]) -> float:
    """Requests a second, from the mean gap between them."""
    span_s = max(each.arrival_s for each in requests) - min(each.arrival_s for each in requests)
    return (len(requests) - 1) / span_s if span_s else math.inf


def _warn_of_no_times(source: object) -> None:
    warnings.warn(f"{source} has no times, so its requests all arrive at once; request_rate spreads them", stacklevel=3)


def _refuse(arguments: Mapping[str, object], reason: str) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(f"{reason}; drop {' and '.join(given)}")


def _positive(name: str, value: float) -> float:
    """It may be infinite."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not value > 0:
        raise InputError(f"{name} must be a number above 0, not {reprlib.repr(value)}")
    return float(value)


def _trace(requests: Requests) -> Trace:
    if isinstance(requests, str | bytes | os.PathLike):
        return read_trace(Path(checked_path("requests", requests)))
    if not isinstance(requests, Iterable) or isinstance(requests, Mapping):
        raise InputError(
            f"requests must be a trace's path, or a list of dicts of {', '.join(_REQUIRED)}; "
            f"not {reprlib.repr(requests)}"
        )
    checked = list(itertools.starmap(_checked_at, enumerate(requests)))
    if not checked:
        raise InputError("there are no requests; give at least one")
    return Trace(checked, has_arrivals=True)


def _checked_at(index: int, given: object) -> Request:
    try:
        return _checked(given)
    except InputError as error:
        raise InputError(f"requests[{index}]: {error}") from None


def _checked(given: object) -> Request:
    if not isinstance(given, Request):
        if not isinstance(given, Mapping):
            raise InputError(f"expected a dict of {', '.join(_REQUIRED)}, not {reprlib.repr(given)}")
        if missing := [name for name in _REQUIRED if name not in given]:
            raise InputError(f"there is no {missing[0]}; each request needs {', '.join(_REQUIRED)}")
        given = Request(**{name: given[name] for name in Request._fields if name in given})
    hashes: object = given.prefix_hashes
    if not isinstance(hashes, tuple | list | np.ndarray):
        raise InputError(f"prefix_hashes must be a list of whole numbers, not {reprlib.repr(hashes)}")
    return Request(
        checked_number("arrival_s", given.arrival_s, MAX_ARRIVAL_S),
        checked_integer("prompt_tokens", given.prompt_tokens, 1, MAX_TOKENS),
        checked_integer("new_tokens", given.new_tokens, 1, MAX_TOKENS),
        tuple(checked_integer("each of prefix_hashes", each, 0, MAX_HASH) for each in hashes),
        checked_integer("hash_tokens", given.hash_tokens, 1 if len(hashes) else 0, MAX_TOKENS),
    )


def _earliest(trace: Trace, count: int | None) -> Trace:
    requests = trace.requests
    if count is None:
        return trace
    if count > len(requests):
        warnings.warn(f"num_prompts is {count:,}, but there are only {len(requests):,} requests", stacklevel=3)
    kept = sorted(range(len(requests)), key=lambda at: requests[at].arrival_s)[:count]
    return trace._replace(requests=[requests[at] for at in sorted(kept)])


def _at(requests: Sequence[Request], arrivals_s: Sequence[float]) -> list[Request]:
    if not max(arrivals_s) <= MAX_ARRIVAL_S:
        raise InputError(f"at this rate the last request would arrive after {MAX_ARRIVAL_S:g} s; raise the rate")
    return [Request(time, *each[1:]) for time, each in zip(arrivals_s, requests, strict=True)]


def _draw_lengths(
    random: np.random.Generator,
    count: int,
    random_input_len: int = _DEFAULT_INPUT_LEN,
    random_output_len: int = _DEFAULT_OUTPUT_LEN,
    random_range_ratio: float = 0,
    random_prefix_len: int = 0,
) -> list[Request]:
    ratio = checked_number("random_range_ratio", random_range_ratio)
    if ratio >= 1:
        raise InputError(f"random_range_ratio must be below 1, not {ratio:g}; 0 makes all lengths equal")
    longest = MAX_TOKENS // 4

    def draw(name: str, mean: int) -> Any:
        mean = checked_integer(name, mean, 1, longest)
        return random.integers(max(math.floor(mean * (1 - ratio)), 1), math.ceil(mean * (1 + ratio)) + 1, count)

    prefix = checked_integer("random_prefix_len", random_prefix_len, 0, longest)
    prompts, replies = draw("random_input_len", random_input_len), draw("random_output_len", random_output_len)
    hashes = (0,) if prefix else ()
    pairs = zip(prompts.tolist(), replies.tolist(), strict=True)
    return [Request(0.0, prefix + prompt, reply, hashes, prefix) for prompt, reply in pairs]


def _draw_arrivals(random: np.random.Generator, count: int, rate: float, shape: float) -> list[float]:
    """The gaps are stretched to have exactly the mean that was asked for. The first request arrives at 0."""
    gaps = np.ones(count - 1) if math.isinf(shape) else random.gamma(shape, 1 / shape, count - 1)
    total = float(gaps.sum())
    stretch = (count - 1) / rate / total if total else 0
    return [0.0, *(np.cumsum(gaps) * stretch).tolist()]
