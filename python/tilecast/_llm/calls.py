"""The calls that take sequences through a compiled decoder. src/graph/decoder/decoder.h describes their inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DECODE, PREFILL = 0, 1
Logits = NDArray[np.float32]


class Call(NamedTuple):
    entry: int
    inputs: dict[str, NDArray[np.int32]]


@dataclass(frozen=True)
class Sizes:
    batch: int
    max_len: int
    chunk: int
    ring_rows: int
    vocabulary: int

    def call(self, entry: int, starts: Sequence[int], new_tokens: Sequence[Sequence[int]]) -> Call:
        """Sequence i takes `new_tokens[i]` from position `starts[i]` on. One without tokens is idle."""
        width = self.chunk if entry == PREFILL else 1
        tokens = np.zeros((self.batch, width), np.int32)
        positions = np.full_like(tokens, self.max_len)
        ring_slots = np.full_like(tokens, self.ring_rows)
        lengths = np.zeros(self.batch, np.int32)
        last_rows = np.arange(self.batch, dtype=np.int32) * width
        for row, (start, new) in enumerate(zip(starts, new_tokens, strict=True)):
            count = len(new)
            if count == 0:
                continue
            tokens[row, :count] = new
            positions[row, :count] = np.arange(start, start + count)
            lengths[row] = start
            last_rows[row] += count - 1
            if self.ring_rows:
                kept = slice(max(count - self.ring_rows, 0), count)
                ring_slots[row, kept] = positions[row, kept] % self.ring_rows
        inputs = {"tokens": tokens, "positions": positions, "lengths": lengths}
        if self.ring_rows:
            inputs["ring_slots"] = ring_slots
        if width > 1:
            inputs["last_rows"] = last_rows
        return Call(entry, inputs)


class Step(NamedTuple):
    tokens: dict[int, int]  # by row, for the sequences that had not ended
    logits: Logits  # [batch, vocabulary]


@dataclass(frozen=True)
class Decoder:
    sizes: Sizes
    run: Callable[[Call], Logits]

    def steps(
        self, prompts: Sequence[Sequence[int]], count: int, choose: Callable[[Logits], int], end_tokens: Sequence[int]
    ) -> Iterator[Step]:
        """Continues at most a batch of prompts, each by `count` tokens or up to one of `end_tokens`."""
        rows = range(len(prompts))
        tokens = dict.fromkeys(rows, 0)
        for made in range(count):
            if made == 0:
                logits = self._prefill(prompts)
            else:
                starts = [len(prompt) + made - 1 for prompt in prompts]
                logits = self.run(self.sizes.call(DECODE, starts, [[tokens[r]] if r in tokens else [] for r in rows]))
            tokens = {row: choose(logits[row]) for row in tokens}
            yield Step(tokens, logits)
            tokens = {row: token for row, token in tokens.items() if token not in end_tokens}
            if not tokens:
                return

    def _prefill(self, prompts: Sequence[Sequence[int]]) -> Logits:
        logits = np.zeros((self.sizes.batch, self.sizes.vocabulary), np.float32)
        for start in range(0, max(map(len, prompts)), self.sizes.chunk):
            chunks = [prompt[start : start + self.sizes.chunk] for prompt in prompts]
            busy = [row for row, chunk in enumerate(chunks) if chunk]
            logits[busy] = self.run(self.sizes.call(PREFILL, [start] * len(prompts), chunks))[busy]
        return logits
