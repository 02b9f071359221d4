"""The ports of a model that release 0.1.0 saved. Each place has a cache of its own, and a row in every call."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilecast._llm.calls import PREFILL, Call, Work


@dataclass(frozen=True)
class SizesV1:
    batch: int
    max_len: int
    chunk: int
    ring_rows: int
    vocabulary: int
    long_after: int = 0

    @property
    def prefill_batch(self) -> int:
        return self.batch

    def call(self, phase: int, work: Sequence[Work]) -> Call:
        width = self.chunk if phase == PREFILL else 1
        tokens = np.zeros((self.batch, width), np.int32)
        positions = np.full_like(tokens, self.max_len)
        ring_slots = np.full_like(tokens, self.ring_rows)
        lengths = np.zeros(self.batch, np.int32)
        last_rows = np.arange(self.batch, dtype=np.int32) * width
        for row, start, new, _ in work:
            count = len(new)
            tokens[row, :count] = new
            positions[row, :count] = np.arange(start, start + count)
            lengths[row] = start
            last_rows[row] += count - 1
            if self.ring_rows:
                kept = slice(max(count - self.ring_rows, 0), count)
                ring_slots[row, kept] = positions[row, kept] % self.ring_rows
        inputs = {"tokens": tokens, "positions": positions, "lengths": lengths}
        return Call(phase, inputs | {"ring_slots": ring_slots, "last_rows": last_rows}, [each.place for each in work])
