"""A decoder-only language model as the entries of one module."""

from collections.abc import Mapping
from typing import NamedTuple

from tilecast import _core
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache
from tilecast._llm.checkpoint import StoredTensor
from tilecast._llm.description import Description
from tilecast._llm.quantised.schemes import Quantisation
from tilecast._llm.sizes import Sizes
from tilecast._llm.weights import Weights


class Built(NamedTuple):
    module: _core.Module
    parameters: int


def build_decoder(
    description: Description,
    sizes: Sizes,
    tensors: Mapping[str, StoredTensor] | None,
    kv_precision: str | None = None,
    quantisation: Quantisation | None = None,
    *,
    keeps_all_tokens: bool = False,
) -> Built:
    """Without tensors, the model can only be timed."""
    renamed = None if tensors is None else {description.own_name(key): each for key, each in tensors.items()}
    weights = Weights(renamed, quantisation)
    for tie in description.ties:
        weights.tie(*tie)
    graphs = []
    parameters: dict[str, int] = {}
    for name, sequences, queries in sizes.entries:
        blocks = Blocks(weights, sequences, queries, sizes.max_len)
        blocks.keeps_all_tokens = keeps_all_tokens
        blocks.expert_banks = sizes.expert_banks
        cache = Cache(blocks, sizes, description.window, kv_precision)
        blocks.builder.output("logits", description.logits(blocks, cache))
        graphs.append((name, blocks.builder.finish()))
        parameters |= blocks.parameters
    is_all_in_blocks = not (blocks.has_input("places") or sizes.long_after)
    if (
        sizes.shares_chunks
        and is_all_in_blocks
        and sizes.block_size > sizes.chunk
        and sizes.block_size % sizes.chunk == 0
    ):
        copying = Blocks(weights, 1, sizes.chunk, sizes.max_len)
        cache.copy_rows(copying)
        graphs.append(("copy", copying.builder.finish()))
    return Built(_core.module_of(graphs), sum(parameters.values()))
