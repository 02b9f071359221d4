"""What a plan is asked, and what it may choose from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._serving.request import Request
from tilecast._sweep.points import Chip
from tilecast._target import TargetValue

PERCENTILE = 99


@dataclass(frozen=True)
class Question:
    requests: Sequence[Request]
    goals_ms: Mapping[str, float]  # for the p99 of ttft, tpot or e2el
    max_len: int
    max_devices: int
    max_concurrency: int | None = None
    prefix_cache: bool = False
    seed: int = 0
    routing_skew: float = 0

    @cached_property
    def prompts(self) -> NDArray[np.int64]:
        return np.array([each.prompt_tokens for each in self.requests], np.int64)

    @cached_property
    def replies(self) -> NDArray[np.int64]:
        return np.array([each.new_tokens for each in self.requests], np.int64)

    @cached_property
    def arrivals_s(self) -> NDArray[np.float64]:
        return np.array([each.arrival_s for each in self.requests])

    @cached_property
    def span_s(self) -> float:
        """From the first arrival to the last."""
        return float(np.ptp(self.arrivals_s))


@dataclass(frozen=True)
class Platform:
    """A chip, its software and the model's number formats. Each gets a search of its own."""

    name: str  # of the target, as the user gave it
    chip: Chip = field(repr=False)
    overrides: tuple[tuple[str, TargetValue], ...]
    formats: tuple[tuple[str, str], ...]  # those of precision, weights and kv_precision that are not the default
    price_per_hour: float  # of a device, or 0
    stack_name: str | None = None
    stack_toml: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return ", ".join([self.name, *(f"{name} {value}" for name, value in self.formats)])


@dataclass(frozen=True)
class Replica:
    """One compiled copy of the model. A service is some number of them behind a router."""

    platform: Platform
    tensor: int
    pipeline: int
    stage_batch: int  # the sequences of one decode step; a pipeline has one such step in each stage
    chunk: int
    block_size: int
    expert: bool = False
    has_small_batches: bool = False

    @property
    def devices(self) -> int:
        return self.tensor * self.pipeline

    @property
    def batch(self) -> int:
        return self.stage_batch * self.pipeline

    @property
    def decode_batches(self) -> list[int]:
        shares = (4, 2, 1) if self.has_small_batches else (1,)
        return sorted({-(-self.stage_batch // share) for share in shares})

    def options(self, replicas: int, max_len: int) -> dict[str, Any]:
        """The arguments of `LLM`, but for the target and the devices."""
        sizes = {"tensor": self.tensor, "pipeline": self.pipeline, "data": replicas, "expert": self.expert}
        return {
            "batch": self.batch * replicas,
            "max_len": max_len,
            "chunk": self.chunk,
            "block_size": self.block_size,
            "cache_blocks": "auto",
            "decode_batches": self.decode_batches,
            "parallel": {axis: size for axis, size in sizes.items() if axis == "tensor" or size is True or size > 1},
            **dict(self.platform.formats),
            **({"stack": self.platform.stack_name} if self.platform.stack_name else {}),
        }

    @property
    def layout_text(self) -> str:
        parts = (f"tensor {self.tensor}", self.pipeline > 1 and f"pipeline {self.pipeline}", self.expert and "experts")
        return ", ".join(part for part in parts if part)

    @property
    def sizes_text(self) -> str:
        smaller = f" (decode {'/'.join(map(str, self.decode_batches))})" if len(self.decode_batches) > 1 else ""
        return f"batch {self.batch}{smaller}, chunk {self.chunk}, block {self.block_size}"


@dataclass(frozen=True)
class Choices:
    """The values that a search may give to a replica's fields, each in ascending order."""

    tensor: Sequence[int]
    pipeline: Sequence[int]
    stage_batch: Sequence[int]
    chunk: Sequence[int]
    block_size: Sequence[int]
    expert: Sequence[bool]
    has_small_batches: Sequence[bool]
    most_devices: int  # of one replica
    first_chunk: int
    first_block_size: int
