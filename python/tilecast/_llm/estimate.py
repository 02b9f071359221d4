"""Speed and memory, from timing the compiled commands without values."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilecast import _core
from tilecast._parallel import parallel_of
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

    def times_us(self) -> list[float]:
        return [self.summary["latency_us"], *self.summary["stage_us"]]


@dataclass(frozen=True)
class Phase:
    """All the prefill calls, or the mean decode step, of one replica."""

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

    @property
    def batch(self) -> int:
        """Of all replicas. The model's is that of one."""
        return int(self.metadata["batch"])

    @cached_property
    def timing(self) -> _core.Profile:
        """Of every call."""
        calls = self.model.plan_batch(
            self.prompt_tokens, self.new_tokens, self.routing_skew, self.batch, self.decode_sequences
        )
        return _core.time_planned_calls(self.executable, calls)

    @cached_property
    def prefill(self) -> Phase:
        model, starts = self.model, range(0, self.prompt_tokens, self.model.chunk)

        def call(start: int) -> _core.PlannedCall:
            tokens = min(model.chunk, self.prompt_tokens - start)
            return model.plan_step([start] * model.prefill_batch, tokens, self.routing_skew)

        return Phase("Prefill", self._samples(starts, call, model.batch / model.prefill_batch))

    @cached_property
    def ttft_ms(self) -> float:
        if self.executable.mesh.pipeline == 1:
            return sum(self.prefill.ms_by_limit().values())
        starts, samples = range(0, self.prompt_tokens, self.model.chunk), self.prefill.samples
        timed_at, times_us = [each.cached_tokens for each in samples], np.array([each.times_us() for each in samples])
        chunks = np.stack([np.interp(starts, timed_at, column) for column in times_us.T], axis=1)
        return _core.flow_time(chunks.tolist(), self.model.batch) / _US_PER_MS

    @cached_property
    def decode_sequences(self) -> int:
        """In one call. A pipeline can keep all its stages busy with parts of the batch, but each reads the weights."""
        whole = self.model.batch
        choices = {whole, -(-whole // self.executable.mesh.pipeline)}
        return whole if len(choices) == 1 else min(choices, key=self._step_ms)

    @property
    def decode(self) -> Phase:
        return self._decode_by(self.decode_sequences)

    @cached_property
    def _decodes(self) -> dict[int, Phase]:
        return {}

    def _decode_by(self, sequences: int) -> Phase:
        starts = range(self.prompt_tokens, self.prompt_tokens + max(self.new_tokens - 1, 1))

        def call(start: int) -> _core.PlannedCall:
            return self.model.plan_step([start] * sequences, None, self.routing_skew)

        # Over so few positions, time changes evenly enough for the middle step to be the mean.
        timed = starts[len(starts) // 2 :][:1] if len(starts) <= _SHORT_DECODE else starts
        if sequences not in self._decodes:
            self._decodes[sequences] = Phase("Decode", self._samples(timed, call, 1 / len(timed)))
        return self._decodes[sequences]

    def _step_ms(self, sequences: int) -> float:
        """A sequence's next call waits for its last, and for the other parts of the batch to leave each stage."""
        phase, parts = self._decode_by(sequences), -(-self.model.batch // sequences)
        slowest_us = phase.total(lambda summary: max(summary["stage_us"]))
        return max(sum(phase.ms_by_limit().values()), parts * slowest_us / _US_PER_MS)

    @property
    def _calls_per_step(self) -> int:
        """On all replicas."""
        replicas = self.executable.mesh.data
        shares = (len(range(replica, self.batch, replicas)) for replica in range(replicas))
        return sum(-(-share // self.decode_sequences) for share in shares)

    def estimate(self) -> dict[str, Any]:
        executable, model = self.executable, self.model
        prefill_ms, decode_ms = self.prefill.ms_by_limit(), self.decode.ms_by_limit()
        step_ms = self._step_ms(self.decode_sequences)
        memory = device_memory(executable)
        return {
            "target": executable.target.name,
            "calibrated": executable.target.calibrated,
            "precision": executable.precision,
            **cards(executable),
            "parallel": parallel_of(executable.mesh),
            "parameters": self.metadata.get("parameters"),
            "batch": self.batch,
            "max_len": model.max_len,
            "chunk": model.chunk,
            "prompt_tokens": self.prompt_tokens,
            "new_tokens": self.new_tokens,
            "ttft_ms": self.ttft_ms,
            "decode_step_ms": step_ms,
            "decode_step_bytes": round(self._calls_per_step * self.decode.total(lambda summary: summary["dram_bytes"])),
            "tokens_per_s": self.batch * 1000 / step_ms,
            "device_bytes": max(device["used_bytes"] for device in memory),
            "prefill_limits": _shares(prefill_ms),
            "decode_limits": _shares(decode_ms),
            "memory": memory,
            "assumptions": self._assumptions(),
            **self._energy(step_ms),
            **combined_trust(self._calls()),
        }

    def _calls(self) -> list[tuple[float, Record]]:
        """Summaries, each with the number of the run's calls that it stands for."""
        phases = (
            (self.prefill, self.batch / self.model.batch),
            (self.decode, (self.new_tokens - 1) * self._calls_per_step),
        )
        return [(sample.weight * times, sample.summary) for phase, times in phases for sample in phase.samples]

    def _energy(self, step_ms: float) -> Record:
        calls = self._calls()
        parts = calls[0][1]["energy_split"]
        if parts is None:
            return dict.fromkeys(("energy_j", "power_w", "energy_split", "joules_per_token"))
        split = {part: sum(count * summary["energy_split"][part] for count, summary in calls) for part in parts}
        # Calls may overlap, and all devices idle only once.
        idle_w = parts["idle_j"] / calls[0][1]["latency_us"] * 1e6
        seconds = (self.ttft_ms + (self.new_tokens - 1) * step_ms) / 1000
        split["idle_j"] = idle_w * seconds
        active_j = self.decode.total(lambda summary: summary["energy_j"] - summary["energy_split"]["idle_j"])
        return {
            "energy_j": sum(split.values()),
            "power_w": sum(split.values()) / seconds,
            "energy_split": split,
            "joules_per_token": (self._calls_per_step * active_j + idle_w * step_ms / 1000) / self.batch,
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
    sharing = Target(executable.target).settings.get("host_link.devices")
    per_card = 1 if sharing is None else int(sharing.value)
    return {"devices": executable.devices, "cards": -(-executable.devices // per_card), "devices_per_card": per_card}


def _shares(times: dict[str, float]) -> dict[str, float]:
    """Largest first."""
    total = sum(times.values())
    return {limit: time / total for limit, time in sorted(times.items(), key=lambda item: -item[1]) if time > 0}


def device_memory(executable: _core.Executable) -> list[dict[str, int]]:
    mesh = executable.mesh
    per_device = len(executable.chiplets) // (mesh.tensor * mesh.pipeline)
    layouts = executable.chiplets * mesh.data
    devices = []
    for first in range(0, executable.devices * per_device, per_device):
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
