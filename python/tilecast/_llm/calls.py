"""What a compiled decoder's ports mean, and the calls that take sequences through it.

The entries are `decode` for the largest batch, `prefill` for one chunk of one sequence, and a `decode_N` for each
smaller batch. One takes Q new tokens of each of S sequences, and gives `logits` [S, vocabulary] after the last of each.
It has those of these inputs, all int32, that its model reads:

    tokens, positions  [S, Q]   0 for padding
    last_rows          [S]      each sequence's last real token, among the S * Q
    totals             [S]      how many tokens it has, with the rest of its prompt
    tables, lengths    [S, B], [S]   its blocks of the pools, and how many of its tokens they hold
    slots              [S * Q]  the pools' row for each new token; the spare row for padding
    places             [S]      which ring is the sequence's; `batch` for an idle row
    ring_lengths, ring_slots    as lengths and slots, for the rings of sliding layers
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

DECODE, PREFILL = 0, 1
GRANULE_ROWS = 32  # the cache is read in these, so blocks of a multiple are the fastest
Logits = NDArray[np.float32]


class Work(NamedTuple):
    """The next tokens of the sequence that has a place in the batch."""

    place: int
    start: int
    tokens: Sequence[int]
    later: int = 0  # tokens of its prompt that follow these


class Call(NamedTuple):
    entry: int
    inputs: dict[str, NDArray[np.int32]]
    rows: list[int]  # of the logits, for each piece of work


class Ports(Protocol):
    """One version of the ports."""

    @property
    def batch(self) -> int: ...
    @property
    def max_len(self) -> int: ...
    @property
    def chunk(self) -> int: ...
    @property
    def vocabulary(self) -> int: ...
    @property
    def prefill_batch(self) -> int: ...
    @property
    def long_after(self) -> int: ...
    def call(self, phase: int, work: Sequence[Work]) -> Call: ...


def ring_rows(window: int, max_len: int) -> int:
    """The newest token of a window is never in the cache, so a decode step sees the whole ring and needs no mask."""
    return max(window - 1, 1) if 0 < window < max_len else 0


@dataclass(frozen=True)
class Sizes:
    VERSION: ClassVar[int] = 2

    batch: int
    max_len: int
    chunk: int
    ring_rows: int
    vocabulary: int
    block_size: int
    smaller_batches: Sequence[int] = ()  # of decode, ascending
    long_after: int = 0  # unless it is 0, a sequence that grows past so many tokens must be prefilled again

    @property
    def prefill_batch(self) -> int:
        return 1

    @property
    def table_blocks(self) -> int:
        return -(-self.max_len // self.block_size)

    @property
    def spare_row(self) -> int:
        return self.batch * self.table_blocks * self.block_size

    @property
    def ring_block_rows(self) -> int:
        """A ring, and at least one spare row."""
        return (self.ring_rows // GRANULE_ROWS + 1) * GRANULE_ROWS

    @property
    def entries(self) -> list[tuple[str, int, int]]:
        """Each one's name, sequences and new tokens a sequence."""
        smaller = [(f"decode_{batch}", batch, 1) for batch in self.smaller_batches]
        return [("decode", self.batch, 1), ("prefill", 1, self.chunk), *smaller]

    def call(self, phase: int, work: Sequence[Work]) -> Call:
        holding = (2 + at for at, batch in enumerate(self.smaller_batches) if batch >= len(work))
        entry = PREFILL if phase == PREFILL else next(holding, DECODE)
        _, sequences, queries = self.entries[entry]
        inputs = {name: np.zeros(sequences, np.int32) for name in ("lengths", "ring_lengths", "totals")}
        inputs |= {name: np.zeros((sequences, queries), np.int32) for name in ("tokens", "positions")}
        inputs["last_rows"] = np.arange(sequences, dtype=np.int32) * queries
        inputs["tables"] = np.zeros((sequences, self.table_blocks), np.int32)
        inputs["places"] = np.full(sequences, self.batch, np.int32)
        slots = np.full((sequences, queries), self.spare_row, np.int32)
        ring_slots = np.full_like(slots, self.ring_rows)
        for row, (place, start, tokens, later) in enumerate(work):
            count = len(tokens)
            positions = np.arange(start, start + count)
            table = np.arange(self.table_blocks) + place * self.table_blocks
            inputs["tokens"][row, :count], inputs["positions"][row, :count] = tokens, positions
            inputs["totals"][row] = start + count + later
            inputs["last_rows"][row] += count - 1
            inputs["tables"][row], inputs["lengths"][row], inputs["places"][row] = table, start, place
            slots[row, :count] = table[positions // self.block_size] * self.block_size + positions % self.block_size
            if self.ring_rows:
                kept = slice(max(count - self.ring_rows, 0), count)
                inputs["ring_lengths"][row] = min(start, self.ring_rows)
                ring_slots[row, kept] = place * self.ring_block_rows + positions[kept] % self.ring_rows
        return Call(entry, inputs | {"slots": slots.ravel(), "ring_slots": ring_slots.ravel()}, list(range(len(work))))


def prefill_calls(ports: Ports, prompts: Sequence[Sequence[int]]) -> Iterator[list[Work]]:
    for first in range(0, len(prompts), ports.prefill_batch):
        group = prompts[first : first + ports.prefill_batch]
        for start in range(0, max(map(len, group)), ports.chunk):
            chunks = enumerate((prompt[start : start + ports.chunk] for prompt in group), first)
            yield [
                Work(place, start, chunk, len(prompts[place]) - start - len(chunk)) for place, chunk in chunks if chunk
            ]


class Step(NamedTuple):
    tokens: dict[int, int]  # by place, for the sequences that had not ended
    logits: dict[int, Logits]


@dataclass(frozen=True)
class Decoder:
    ports: Ports
    run: Callable[[Call], Logits]

    def steps(
        self,
        prompts: Sequence[Sequence[int]],
        count: int,
        choose: Callable[[int, Logits], int],
        end_tokens: Sequence[int],
    ) -> Iterator[Step]:
        """Continues at most a batch of prompts, each by `count` tokens or up to one of `end_tokens`.

        `choose` takes a place and its logits.
        """
        sequences = [list(prompt) for prompt in prompts]
        calls = [(PREFILL, work) for work in prefill_calls(self.ports, prompts)]
        for _ in range(count):
            logits: dict[int, Logits] = {}
            for phase, work in calls:
                call = self.ports.call(phase, work)
                logits.update(zip((each.place for each in work), self.run(call)[call.rows], strict=True))
            tokens = {place: choose(place, row) for place, row in logits.items()}
            yield Step(tokens, logits)
            going = [Work(at, len(sequences[at]), [t]) for at, t in tokens.items() if t not in end_tokens]
            if not going:
                return
            for place, token in tokens.items():
                sequences[place].append(token)
            again = {work.place for work in going if work.start == self.ports.long_after}
            redone = [each if place in again else [] for place, each in enumerate(sequences)]
            calls = [(PREFILL, work) for work in prefill_calls(self.ports, redone)]
            if decoded := [work for work in going if work.place not in again]:
                calls.append((DECODE, decoded))
