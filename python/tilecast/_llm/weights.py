"""A model's tensors by name. Every entry gets the same ones, so that each is stored once."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilecast._core import Constant
from tilecast._errors import ModelError, UnsupportedError
from tilecast._llm.checkpoint import FLOATS, StoredTensor
from tilecast._llm.quantised.layouts import Codes, Layer, read_codes
from tilecast._llm.quantised.packed import Packed, pack, stacked, without_data
from tilecast._llm.quantised.schemes import Quantisation

_T = TypeVar("_T")


class Weights:
    """Without a checkpoint, the tensors have shapes but no data."""

    def __init__(self, checkpoint: Mapping[str, StoredTensor] | None, quantisation: Quantisation | None = None) -> None:
        self._checkpoint = checkpoint
        self._quantisation = quantisation
        self._aliases: dict[str, str] = {}
        self._made: dict[Hashable, Any] = {}

    def tie(self, name: str, other: str) -> None:
        """Makes two tensors one. As in transformers, either may be the stored one, and two that differ stay apart."""
        if self._is_quantised(name) or self._is_quantised(other):
            return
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
        """A quantised matrix that is asked for here is multiplied out, and is then stored wide."""
        name = self.home(name)
        return self._once(name, lambda: self._wide(name, shape))

    def packed(self, layer: str, outputs: int, inputs: int, *, inputs_first: bool = False) -> Packed | None:
        """A linear layer's matrix, or None if it is wide. The tensors decide that, or without them the config."""
        if self.home(f"{layer}.weight") != f"{layer}.weight":
            return None
        return self._once(
            (layer, "packed"), lambda: self._packed(Layer(layer, self._find), layer, [outputs, inputs], inputs_first)
        )

    def packed_apart(self, layers: str, shape: Sequence[int]) -> Packed | None:
        """The same for experts [experts, outputs, inputs], whose names have their numbers in place of {}."""

        def stack() -> Packed | None:
            names = [layers.format(each) for each in range(shape[0])]
            experts = [self._packed(Layer(name, self._find), name, shape[1:]) for name in names]
            narrow = [each for each in experts if each is not None]
            if 0 < len(narrow) < len(experts):
                raise UnsupportedError(f"only some experts of '{layers}' are quantised; it must be all or none")
            return stacked(layers, narrow) if narrow else None

        first = Layer(layers.format(0), self._find)
        return self._once((layers, "packed"), stack) if first.is_quantised() else None

    def packed_fused(self, name: str, first: str, shape: Sequence[int], *, inputs_first: bool) -> Packed | None:
        """The same for experts in one tensor. A config may speak of it, or of the `first` expert's own layer."""
        if self._checkpoint is None and self._quantisation is not None and self._quantisation.leaves_wide(name):
            return None
        layer = Layer(name, self._find, is_fused=True)
        return self._once((name, "packed"), lambda: self._packed(layer, first, shape, inputs_first))

    def _packed(self, layer: Layer, known_as: str, shape: Sequence[int], inputs_first: bool = False) -> Packed | None:
        if self._checkpoint is not None:
            return pack(layer.name, self._codes(layer, known_as, shape, inputs_first)) if layer.is_quantised() else None
        if self._quantisation is None or self._quantisation.leaves_wide(known_as):
            return None
        scheme = self._quantisation.scheme_of(known_as)
        return None if scheme is None else without_data(layer.name, scheme, shape)

    def _codes(self, layer: Layer, known_as: str, shape: Sequence[int], inputs_first: bool = False) -> Codes:
        scheme = None if self._quantisation is None else self._quantisation.scheme_of(known_as)
        if scheme is None:
            raise ModelError(
                f"the checkpoint's layer '{layer.name}' is quantised, but no quantization_config in its config.json "
                "says how"
            )
        if inputs_first and scheme.layout in ("plain", "packed"):
            raise UnsupportedError(
                f"the layer '{layer.name}' is stored inputs first, which only AWQ, GPTQ and MXFP4 may be"
            )
        return read_codes(layer, scheme, shape)

    def _is_quantised(self, name: str) -> bool:
        return name.endswith(".weight") and Layer(name.removesuffix(".weight"), self._find).is_quantised()

    def _wide(self, name: str, shape: Sequence[int]) -> Constant:
        if self._checkpoint is None:
            return Constant(np.float32, shape, None)
        if len(shape) == 2 and self._is_quantised(name):
            layer = name.removesuffix(".weight")
            return Constant(np.float32, shape, self._codes(Layer(layer, self._find), layer, shape).dequantised())
        tensor = self._find(name)
        if tensor is None:
            raise ModelError(f"the checkpoint has no tensor '{name}', which its config.json calls for")
        return Constant(tensor.array(FLOATS, shape).dtype, shape, tensor.data)

    def _find(self, name: str) -> StoredTensor | None:
        """A checkpoint that was saved from the model without its head lacks the first part of each name."""
        tensors = self._checkpoint or {}
        return tensors.get(name) or (tensors.get(name.partition(".")[2]) if name.count(".") > 1 else None)

    def computed(self, key: Hashable, shape: Sequence[int], compute: Callable[[], NDArray[Any]]) -> Constant:
        """A table of float32 that follows from the config."""
        has_data = self._checkpoint is not None
        return self._once(key, lambda: Constant(np.float32, shape, compute() if has_data else None))

    def _once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        if key not in self._made:
            self._made[key] = make()
        made: _T = self._made[key]
        return made
