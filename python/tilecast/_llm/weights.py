"""A model's tensors by name. Every entry gets the same ones, so that each is stored once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Constant
from tilecast._errors import ModelError


class Weights:
    """Without a checkpoint, the tensors have shapes but no data."""

    def __init__(self, checkpoint: Mapping[str, Constant] | None) -> None:
        self._checkpoint = checkpoint
        self._made: dict[Hashable, Constant] = {}

    def stored(self, name: str, shape: Sequence[int]) -> Constant:
        if self._checkpoint is None:
            return self._once(name, lambda: Constant(np.float32, shape, None))
        if name not in self._checkpoint:
            raise ModelError(f"the checkpoint has no tensor '{name}', which its config.json calls for")
        tensor = self._checkpoint[name]
        if tensor.shape != list(shape):
            raise ModelError(
                f"the checkpoint's tensor '{name}' is {tensor.shape}, but its config.json calls for {list(shape)}"
            )
        return tensor

    def computed(self, key: Hashable, shape: Sequence[int], compute: Callable[[], NDArray[Any]]) -> Constant:
        """A table of float32 that follows from the config."""
        has_data = self._checkpoint is not None
        return self._once(key, lambda: Constant(np.float32, shape, compute() if has_data else None))

    def _once(self, key: Hashable, make: Callable[[], Constant]) -> Constant:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]
