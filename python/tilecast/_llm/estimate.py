"""Speed and memory, from timing the compiled commands without values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilecast import _core
from tilecast._target import Target
from tilecast._trust import combined_trust
from tilecast._wording import Record

# How many calls of each phase are timed.
_FEWEST_SAMPLES, _MOST_SAMPLES, _TOKENS_PER_SAMPLE = 3, 8, 256
_SHORT_DECODE = 128
_US_PER_MS = 1000


class Sample(NamedTuple):
    call: _core.PlannedCall
    cached_tokens: int
    weight: float  # how many calls it stands for
    summary: Record


@dataclass(frozen=True)
class Phase:
    """All the prefill calls, or the mean decode step."""

    name: str
    samples: list[Sample]

    def total(self, figure: Callable[[Record], float]) -> float:
        return sum(sample.weight * figure(sample.summary) for sample in self.samples)

    def ms_by_limit(self) -> dict[str, float]:
        total_ms: dict[str, float] = defaultdict(float)
        for sample in self.samples:
            total_ms["driver"] += sample.weight * sample.summary["driver_us"] / _US_PER_MS
            for layer in sample.summary["layers"]:
                total_ms[layer["limit"]] += sample.weight * layer["time_us"] / _US_PER_MS
        return total_ms

    def assumptions(self) -> list[str]:
        return [f"{self.name}: {each}" for each in self.samples[-1].summary["assumptions"]]


@dataclass(frozen=True)
class Run:
    """A whole batch of equally long prompts, and their new tokens. The first of those comes from the prefill."""

    executable: _core.Executable
    model: _core.LanguageModel
    metadata: Record
    prompt_tokens: int
    new_tokens: int
    routing_skew: float

    @cached_property
    def timing(self) -> _core.Profile:
        """Of every call."""
        calls = self.model.plan_batch(self.prompt_tokens, self.new_tokens, self.routing_skew)
        return _core.time_planned_calls(self.executable, calls)

    @cached_property
    def prefill(self) -> Phase:
        model, starts = self.model, range(0, self.prompt_tokens, self.model.chunk)

        def call(start: int) -> _core.PlannedCall:
            tokens = min(model.chunk, self.prompt_tokens - start)
            return model.plan_step([start] * model.prefill_batch, tokens, self.routing_skew)

        return Phase("Prefill", self._samples(starts, call, model.batch / model.prefill_batch))

    @cached_property
    def decode(self) -> Phase:
        starts = range(self.prompt_tokens, self.prompt_tokens + max(self.new_tokens - 1, 1))

        def call(start: int) -> _core.PlannedCall:
            return self.model.plan_step([start] * self.model.batch, None, self.routing_skew)

        # Over so few positions, time changes evenly enough for the middle step to be the mean.
        timed = starts[len(starts) // 2 :][:1] if len(starts) <= _SHORT_DECODE else starts
        return Phase("Decode", self._samples(timed, call, 1 / len(timed)))

    def estimate(self) -> dict[str, Any]:
        executable, model = self.executable, self.model
        prefill_ms, decode_ms = self.prefill.ms_by_limit(), self.decode.ms_by_limit()
        step_ms = sum(decode_ms.values())
        memory = _memory(executable)
        return {
            "target": executable.target.name,
            "calibrated": executable.target.calibrated,
            "precision": executable.precision,
            **cards(executable),
            "parameters": self.metadata.get("parameters"),
            "batch": model.batch,
            "max_len": model.max_len,
            "chunk": model.chunk,
            "prompt_tokens": self.prompt_tokens,
            "new_tokens": self.new_tokens,
            "ttft_ms": sum(prefill_ms.values()),
            "decode_step_ms": step_ms,
            "decode_step_bytes": round(self.decode.total(lambda summary: summary["dram_bytes"])),
            "tokens_per_s": model.batch * 1000 / step_ms,
            "device_bytes": max(device["used_bytes"] for device in memory),
            "prefill_limits": _shares(prefill_ms),
            "decode_limits": _shares(decode_ms),
            "memory": memory,
            "assumptions": self._assumptions(),
            **self._energy(),
            **combined_trust(self._calls()),
        }

    def _calls(self) -> list[tuple[float, Record]]:
        """Summaries, each with the number of the run's calls that it stands for."""
        phases = ((self.prefill, 1), (self.decode, self.new_tokens - 1))
        return [(sample.weight * times, sample.summary) for phase, times in phases for sample in phase.samples]

    def _energy(self) -> Record:
        calls = self._calls()
        parts = calls[0][1]["energy_split"]
        if parts is None:
            return dict.fromkeys(("energy_j", "power_w", "energy_split", "joules_per_token"))
        split = {part: sum(count * summary["energy_split"][part] for count, summary in calls) for part in parts}
        seconds = sum(count * summary["latency_us"] for count, summary in calls) / 1e6
        return {
            "energy_j": sum(split.values()),
            "power_w": sum(split.values()) / seconds,
            "energy_split": split,
            "joules_per_token": self.decode.total(lambda summary: summary["energy_j"]) / self.model.batch,
        }

    def _assumptions(self) -> list[str]:
        sentences = [*self.metadata.get("notes", []), *self.prefill.assumptions(), *self.decode.assumptions()]
        long_after = self.metadata["sizes"].get("long_after", 0)
        if self.prompt_tokens <= long_after < self.prompt_tokens + self.new_tokens - 1:
            sentences.append(f"Decode: Each sequence is prefilled again past {long_after} tokens. That is not counted.")
        return sentences

    def _samples(self, starts: range, call_at: Callable[[int], _core.PlannedCall], scale: float) -> list[Sample]:
        """Between the timed calls, time is taken to change evenly."""
        count = min(_FEWEST_SAMPLES + (starts[-1] - starts[0]) // _TOKENS_PER_SAMPLE, _MOST_SAMPLES, len(starts))
        chosen = np.linspace(0, len(starts) - 1, count).round().astype(int)
        samples = []
        for at in chosen:
            weight = scale * float(np.interp(np.arange(len(starts)), chosen, chosen == at).sum())
            call = call_at(starts[at])
            samples.append(
                Sample(call, starts[at], weight, _core.time_planned_calls(self.executable, [call]).summary())
            )
        return samples


def cards(executable: _core.Executable) -> dict[str, int]:
    """A card is the devices behind one host link."""
    per_card = int(Target(executable.target).settings["host_link.devices"].value)
    return {"devices": executable.devices, "cards": -(-executable.devices // per_card), "devices_per_card": per_card}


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
        cache = sum(each.lasting_state_bytes for each in chiplets)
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
