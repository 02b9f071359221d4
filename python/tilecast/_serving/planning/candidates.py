"""A simulated service, and how it stands to the goals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilecast._serving.planning.question import PERCENTILE, Replica
from tilecast._wording import Record

GOAL_NAMES = {"ttft": "TTFT", "tpot": "TPOT", "e2el": "latency"}


def p99_key(goal: str) -> str:
    return f"p{PERCENTILE}_{goal}_ms"


@dataclass(frozen=True, eq=False)
class Candidate:
    replica: Replica
    replicas: int
    summary: Record
    goals_ms: Mapping[str, float]

    @property
    def devices(self) -> int:
        return self.replicas * self.replica.devices

    @property
    def cost_per_hour(self) -> float | None:
        return self.devices * self.replica.platform.price_per_hour or None

    @property
    def ratios(self) -> dict[str, float]:
        """Each p99 over its goal."""
        return {goal: (self.summary[p99_key(goal)] or 0) / limit for goal, limit in self.goals_ms.items()}

    @property
    def strain(self) -> float:
        """At most 1 if the goals are met. Failed requests are worse than any delay."""
        if self.summary["failed"]:
            return math.inf
        return max(*self.ratios.values(), 2 if self._hides_overload else 0)

    @property
    def meets(self) -> bool:
        return self.strain <= 1

    @property
    def overload(self) -> float:
        """The requests sent over those served, each a second; 0 unless it is overloaded by a stream of them."""
        sent, served = self.summary["request_rate"], self.summary["request_throughput"]
        return float(sent / served) if self.summary["overloaded"] and sent and served else 0

    @property
    def is_mostly_decode(self) -> bool:
        phases = (self.summary[name] for name in ("decode", "prefill"))
        decode_ms, prefill_ms = (each["steps"] * each["mean_ms"] if each else 0 for each in phases)
        return decode_ms > prefill_ms

    @property
    def is_mostly_padding(self) -> bool:
        """Whether the mean prompt fills less than two chunks."""
        return bool(self.summary["total_input_tokens"] < 2 * self.replica.chunk * self.summary["completed"])

    def misses(self) -> list[str]:
        """In words, the worst first."""
        words = [f"{count:,} requests fail: {reason}" for reason, count in self.summary["failures"].items()]
        for goal, ratio in sorted(self.ratios.items(), key=lambda pair: -pair[1]):
            if ratio > 1:
                value, limit = self.summary[p99_key(goal)], self.goals_ms[goal]
                words.append(f"p99 {GOAL_NAMES[goal]} is {value:,.1f} ms, {ratio:,.2f} x the goal of {limit:,g} ms")
        return [*words, "the queue grows without end"] if self._hides_overload else words

    @property
    def _hides_overload(self) -> bool:
        """TPOT does not count the time in the queue, so alone it would pass a service that cannot keep up."""
        return bool(self.summary["overloaded"]) and self.goals_ms.keys() == {"tpot"}
