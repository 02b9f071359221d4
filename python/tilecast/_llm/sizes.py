"""The sizes that a decoder is compiled for. src/serving/ports.h says what its entries and ports mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tilecast import _core

GRANULE_ROWS = 32  # the cache is read in these, so blocks of a multiple are the fastest


def ring_rows(window: int, max_len: int) -> int:
    """The newest token of a window is never in the cache, so a decode step sees the whole ring and needs no mask."""
    return max(window - 1, 1) if 0 < window < max_len else 0


@dataclass(frozen=True)
class Sizes:
    VERSION: ClassVar[int] = 2  # of the ports

    batch: int  # of one replica
    max_len: int
    chunk: int
    ring_rows: int
    vocabulary: int
    block_size: int
    smaller_batches: Sequence[int] = ()  # of decode, ascending
    long_after: int = 0  # unless it is 0, a sequence that grows past so many tokens must be prefilled again
    attends_by_blocks: bool = False
    cache_blocks: int | None = None  # by default, enough for a batch of the longest sequences
    shares_chunks: bool = False  # the prefix cache works in chunks, and not in whole blocks
    expert_banks: int = 1  # the devices that experts are spread over

    def on(self, mesh: _core.Mesh) -> "Sizes":
        """Of one replica, given those of all. A pipeline also decodes as many parts of its batch as it has stages."""
        batch = -(-self.batch // mesh.data)
        smaller = {each for each in (*self.smaller_batches, -(-batch // mesh.pipeline)) if each < batch}
        banks = mesh.tensor if mesh.expert else 1
        shares_chunks = self.shares_chunks and mesh.pipeline == 1
        return replace(
            self, batch=batch, smaller_batches=tuple(sorted(smaller)), expert_banks=banks, shares_chunks=shares_chunks
        )

    @property
    def table_blocks(self) -> int:
        return -(-self.max_len // self.block_size)

    def under(self, stack: _core.Stack | None) -> "Sizes":
        if stack is None:
            return self
        return replace(self, attends_by_blocks=stack.attends_by_blocks, shares_chunks=stack.prefix_in_chunks)

    @property
    def spare_row(self) -> int:
        return (self.cache_blocks or self.batch * self.table_blocks) * self.block_size

    @property
    def ring_block_rows(self) -> int:
        """A ring, and at least one spare row."""
        return (self.ring_rows // GRANULE_ROWS + 1) * GRANULE_ROWS

    @property
    def entries(self) -> list[tuple[str, int, int]]:
        """Each one's name, sequences and new tokens a sequence."""
        smaller = [(f"decode_{batch}", batch, 1) for batch in self.smaller_batches]
        return [("decode", self.batch, 1), ("prefill", 1, self.chunk), *smaller]
