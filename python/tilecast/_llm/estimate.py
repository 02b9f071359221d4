"""Speed and memory, from timing the compiled commands without values."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tilecast import _core
from tilecast._llm.calls import DECODE, PREFILL, Sizes

# How many calls of each phase are timed.
_FEWEST_SAMPLES, _MOST_SAMPLES, _TOKENS_PER_SAMPLE = 3, 8, 256
_US_PER_MS = 1000


class Run:
    """A whole batch of equally long prompts, and their new tokens. The first of those comes from the prefill."""

    def __init__(self, executable: _core.Executable, sizes: Sizes, prompt_tokens: int, new_tokens: int) -> None:
        self._executable = executable
        self._sizes = sizes
        self._prompt_tokens = prompt_tokens
        self._new_tokens = new_tokens
        self._chunks = range(0, prompt_tokens, sizes.chunk)
        self._steps = range(prompt_tokens, prompt_tokens + new_tokens - 1)

    def profile(self) -> _core.Profile:
        return self._timed([*((PREFILL, start) for start in self._chunks), *((DECODE, at) for at in self._steps)])

    def estimate(self) -> dict[str, Any]:
        steps = self._steps or range(self._prompt_tokens, self._prompt_tokens + 1)
        prefill_ms, decode_ms = self._ms_by_limit(PREFILL, self._chunks), self._ms_by_limit(DECODE, steps)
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
        }

    def _timed(self, calls: Iterable[tuple[int, int]]) -> _core.Profile:
        planned = []
        for entry, start in calls:
            count = min(self._sizes.chunk, self._prompt_tokens - start) if entry == PREFILL else 1
            call = self._sizes.call(entry, [start] * self._sizes.batch, [[0] * count] * self._sizes.batch)
            planned.append(
                _core.PlannedCall(entry, {name: each.ravel().tolist() for name, each in call.inputs.items()})
            )
        return _core.time_planned_calls(self._executable, planned)

    def _ms_by_limit(self, entry: int, starts: range) -> dict[str, float]:
        """The total over calls at these positions. Between sampled calls, time is taken to change evenly."""
        count = min(_FEWEST_SAMPLES + (starts[-1] - starts[0]) // _TOKENS_PER_SAMPLE, _MOST_SAMPLES, len(starts))
        samples = np.linspace(0, len(starts) - 1, count).round().astype(int)
        total_ms: dict[str, float] = defaultdict(float)
        for sample in samples:
            calls = float(np.interp(np.arange(len(starts)), samples, samples == sample).sum())
            summary = self._timed([(entry, starts[sample])]).summary()
            total_ms["driver"] += calls * summary["driver_us"] / _US_PER_MS
            for layer in summary["layers"]:
                total_ms[layer["limit"]] += calls * layer["time_us"] / _US_PER_MS
        return total_ms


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
