"""A model's tensors by name. Every entry gets the same ones, so that each is stored once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Constant
from tilecast._errors import ModelError
from tilecast._llm.checkpoint import StoredTensor


class Weights:
    """Without a checkpoint, the tensors have shapes but no data."""

    def __init__(self, checkpoint: Mapping[str, StoredTensor] | None) -> None:
        self._checkpoint = checkpoint
        self._aliases: dict[str, str] = {}
        self._made: dict[Hashable, Constant] = {}

    def tie(self, name: str, other: str) -> None:
        """Makes two tensors one. As in transformers, either may be the stored one, and two that differ stay apart."""
        first, second = self._find(name), self._find(other)
        if first is None or (second is not None and first.equals(second)):
            self._aliases[name] = other
        elif second is None:
            self._aliases[other] = name

    def home(self, name: str) -> str:
        """The one name that tied tensors share."""
        return self._aliases.get(name, name)

    def has(self, name: str) -> bool:
        return self._find(name) is not None

    def stored(self, name: str, shape: Sequence[int]) -> Constant:
        name = self.home(name)
        if self._checkpoint is None:
            return self._once(name, lambda: Constant(np.float32, shape, None))
        tensor = self._find(name)
        if tensor is None:
            raise ModelError(f"the checkpoint has no tensor '{name}', which its config.json calls for")
        if tensor.shape != list(shape):
            raise ModelError(
                f"the checkpoint's tensor '{name}' is {tensor.shape}, but its config.json calls for {list(shape)}"
            )
        return self._once(name, lambda: Constant(tensor.float_dtype, shape, tensor.data))

    def _find(self, name: str) -> StoredTensor | None:
        """A checkpoint that was saved from the model without its head lacks the first part of each name."""
        tensors = self._checkpoint or {}
        return tensors.get(name) or (tensors.get(name.partition(".")[2]) if name.count(".") > 1 else None)

    def computed(self, key: Hashable, shape: Sequence[int], compute: Callable[[], NDArray[Any]]) -> Constant:
        """A table of float32 that follows from the config."""
        has_data = self._checkpoint is not None
        return self._once(key, lambda: Constant(np.float32, shape, compute() if has_data else None))

    def _once(self, key: Hashable, make: Callable[[], Constant]) -> Constant:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
