"""All that the rest of the package knows of a language model's architecture."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tilecast._core import Value
from tilecast._llm.blocks import Blocks
from tilecast._llm.cache import Cache


@dataclass(frozen=True)
class Description:
    vocabulary: int
    logits: Callable[[Blocks, Cache], Value]  # [sequences, vocabulary]; is called once for each entry
    window: int = 0  # in a sliding layer a token sees so many tokens, itself included; 0 if no layer slides
    positions: int | None = None  # that it was made for, if its config says
    long_after: int = 0  # unless it is 0, all tokens of a longer sequence are computed in another way (LongRoPE)
    ties: tuple[tuple[str, str], ...] = ()  # tensors that are one, as `Weights.tie` takes them
    longest: int | None = None  # the longest sequence that it can take at all
    renames: tuple[tuple[str, str], ...] = ()  # patterns in a checkpoint's names, and what `logits` calls them
    notes: tuple[str, ...] = ()  # sentences for the user

    def own_name(self, stored_name: str) -> str:
        for pattern, replacement in self.renames:
            stored_name = re.sub(pattern, replacement, stored_name)
        return stored_name
