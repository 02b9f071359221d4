"""Prometheus metrics, under vLLM's names. Their times are simulated."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tilecast._serving.endpoint.driver import Driver

_LABELS = ("model_name", "engine")
_SECONDS = [step * 10.0**power for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5)]
_TOKENS = [step * 10**power for power in range(6) for step in (1, 2, 5)]


class Metrics(Collector):
    def __init__(self, model_name: str, driver: Driver) -> None:
        self.registry = CollectorRegistry()
        self._driver, self._labels = driver, (model_name, "0")
        self.prompt_tokens = self._new(Counter, "prompt_tokens", "Tokens of prompts.")
        self.generation_tokens = self._new(Counter, "generation_tokens", "New tokens.")
        self.ttft = self._seconds("time_to_first_token", "to a request's first token")
        self.itl = self._seconds("inter_token_latency", "between tokens")
        self.tpot = self._seconds("request_time_per_output_token", "for each of a request's tokens after the first")
        self.e2el = self._seconds("e2e_request_latency", "to a request's last token")
        self.request_prompt = self._new(Histogram, "request_prompt_tokens", "A prompt's tokens.", buckets=_TOKENS)
        self.request_new = self._new(Histogram, "request_generation_tokens", "A reply's tokens.", buckets=_TOKENS)
        ended = Counter(
            "vllm:request_success", "Ended requests.", (*_LABELS, "finished_reason"), registry=self.registry
        )
        self.ended = {reason: ended.labels(*self._labels, reason) for reason in ("stop", "length", "abort", "error")}
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        """The engine's own counts."""
        counts, gauge, counter = self._driver.counts, GaugeMetricFamily, CounterMetricFamily
        for kind, name, description, value in (
            (gauge, "vllm:num_requests_running", "Requests in a batch.", counts["running"]),
            (gauge, "vllm:num_requests_waiting", "Requests in the queue.", counts["waiting"]),
            (
                gauge,
                "vllm:kv_cache_usage_perc",
                "Blocks in use, of 1.",
                counts["used_blocks"] / (counts["blocks"] or 1),
            ),
            (counter, "vllm:num_preemptions", "Requests sent back to the queue.", counts["preemptions"]),
            (counter, "vllm:prefix_cache_queries", "Tokens looked up.", counts["prefix_queried_tokens"]),
            (counter, "vllm:prefix_cache_hits", "Tokens found in the cache.", counts["prefix_hit_tokens"]),
            (counter, "tilecast:steps", "Steps of the chip.", counts["steps"]),
            (gauge, "tilecast:lag_seconds", "How late the newest filler token was.", self._driver.lag_s),
        ):
            family = kind(name, description, labels=_LABELS)
            family.add_metric(self._labels, value)
            yield family

    def _seconds(self, name: str, meaning: str) -> Any:
        buckets = [round(each, 4) for each in _SECONDS]
        return self._new(Histogram, f"{name}_seconds", f"Simulated seconds {meaning}.", buckets=buckets)

    def _new(self, kind: Any, name: str, description: str, **options: Any) -> Any:
        return kind(f"vllm:{name}", description, _LABELS, registry=self.registry, **options).labels(*self._labels)
