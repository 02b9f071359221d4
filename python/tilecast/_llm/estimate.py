"""Speed and memory, from timing the compiled commands without values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilecast import _core
from tilecast._arguments import checked_number
from tilecast._llm.calls import DECODE, PREFILL, Ports, Work, prefill_calls

# How many calls of each phase are timed.
_FEWEST_SAMPLES, _MOST_SAMPLES, _TOKENS_PER_SAMPLE = 3, 8, 256
_US_PER_MS = 1000


def timed(
    executable: _core.Executable, ports: Ports, calls: Iterable[tuple[int, Sequence[Work]]], routing_skew: float = 0
) -> _core.Profile:
    """Each call is a phase and its work. Of the inputs, only the lengths decide a time."""
    routing_skew = checked_number("routing_skew", routing_skew)
    planned = []
    for phase, work in calls:
        entry, inputs, _ = ports.call(phase, work)
        lengths = [port.name for port in executable.inputs(entry) if port.name.endswith("lengths")]
        planned.append(_core.PlannedCall(entry, {name: inputs[name].tolist() for name in lengths}, routing_skew))
    return _core.time_planned_calls(executable, planned)


class Run:
    """A whole batch of equally long prompts, and their new tokens. The first of those comes from the prefill."""

    def __init__(
        self, executable: _core.Executable, sizes: Ports, prompt_tokens: int, new_tokens: int, routing_skew: float
    ) -> None:
        self._routing_skew = routing_skew
        self._executable = executable
        self._sizes = sizes
        self._prompt_tokens = prompt_tokens
        self._new_tokens = new_tokens
        self._chunks = range(0, prompt_tokens, sizes.chunk)
        self._steps = range(prompt_tokens, prompt_tokens + new_tokens - 1)

    def profile(self) -> _core.Profile:
        prefills = prefill_calls(self._sizes, [[0] * self._prompt_tokens] * self._sizes.batch)
        calls = [*((PREFILL, work) for work in prefills), *((DECODE, self._work(DECODE, at)) for at in self._steps)]
        return timed(self._executable, self._sizes, calls, self._routing_skew)

    def estimate(self) -> dict[str, Any]:
        steps = self._steps or range(self._prompt_tokens, self._prompt_tokens + 1)
        prefill_ms, prefill_assumed = self._ms_by_limit(PREFILL, self._chunks)
        decode_ms, decode_assumed = self._ms_by_limit(DECODE, steps)
        step_ms = sum(decode_ms.values()) / len(steps)
        memory = _memory(self._executable)
        return {
            "target": self._executable.target.name,
            "calibrated": self._executable.target.calibrated,
            "precision": self._executable.precision,
            "devices": self._executable.devices,
            "batch": self._sizes.batch,
            "max_len": self._sizes.max_len,
            "prompt_tokens": self._prompt_tokens,
            "new_tokens": self._new_tokens,
            "ttft_ms": sum(prefill_ms.values()),
            "decode_step_ms": step_ms,
            "tokens_per_s": self._sizes.batch * 1000 / step_ms,
            "device_bytes": max(device["used_bytes"] for device in memory),
            "prefill_limits": _shares(prefill_ms),
            "decode_limits": _shares(decode_ms),
            "memory": memory,
            "assumptions": [f"Prefill: {each}" for each in prefill_assumed]
            + [f"Decode: {each}" for each in decode_assumed],
        }

    def _work(self, phase: int, start: int) -> list[Work]:
        if phase == DECODE:
            return [Work(place, start, [0]) for place in range(self._sizes.batch)]
        count = min(self._sizes.chunk, self._prompt_tokens - start)
        return [Work(place, start, [0] * count) for place in range(self._sizes.prefill_batch)]

    def _ms_by_limit(self, entry: int, starts: range) -> tuple[dict[str, float], list[str]]:
        """The total over calls at these positions, and what was assumed. Between samples, time changes evenly."""
        count = min(_FEWEST_SAMPLES + (starts[-1] - starts[0]) // _TOKENS_PER_SAMPLE, _MOST_SAMPLES, len(starts))
        samples = np.linspace(0, len(starts) - 1, count).round().astype(int)
        total_ms: dict[str, float] = defaultdict(float)
        for sample in samples:
            calls = float(np.interp(np.arange(len(starts)), samples, samples == sample).sum())
            work = self._work(entry, starts[sample])
            calls *= self._sizes.batch // len(work)
            summary = timed(self._executable, self._sizes, [(entry, work)], self._routing_skew).summary()
            assumed = summary["assumptions"]
            total_ms["driver"] += calls * summary["driver_us"] / _US_PER_MS
            for layer in summary["layers"]:
                total_ms[layer["limit"]] += calls * layer["time_us"] / _US_PER_MS
        return total_ms, assumed


def _shares(times: dict[str, float]) -> dict[str, float]:
    """Largest first."""
    total = sum(times.values())
    return {limit: time / total for limit, time in sorted(times.items(), key=lambda item: -item[1]) if time > 0}


def _memory(executable: _core.Executable) -> list[dict[str, int]]:
    layouts = executable.chiplets
    per_device = len(layouts) // executable.devices
    devices = []
    for first in range(0, len(layouts), per_device):
        chiplets = layouts[first : first + per_device]
        weights = sum(each.state_offset - each.weights_offset for each in chiplets)
        cache = sum(each.work_offset - each.state_offset for each in chiplets)
        used = sum(each.slots_offset + each.slot_bytes for each in chiplets)
        devices.append(
            {
                "weights_bytes": weights,
                "cache_bytes": cache,
                "other_bytes": used - weights - cache,
                "used_bytes": used,
                "free_bytes": per_device * executable.target.usable_dram_bytes - used,
            }
        )
    return devices
