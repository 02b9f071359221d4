"""PyTorch's tensors as constants of the graph."""

from collections.abc import Hashable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from tilecast._core import GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._tensors import array_of

_NAMES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
_DTYPES = {getattr(torch, name): np.dtype(name) for name in [*_NAMES, "float16", "float32", "float64"]}
_DTYPES[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"tensors of type {dtype} are not supported; use a float, integer or boolean type")
    return _DTYPES[dtype]


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The axes, from the outermost in memory to the innermost."""
    return sorted(range(tensor.dim()), key=lambda axis: -int(tensor.stride(axis)))


class Weights:
    """Borrows each tensor's memory. Tensors that share it, as tied weights do, become one constant."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._borrowed: dict[Hashable, Value] = {}

    def value_of(self, tensor: torch.Tensor) -> Value:
        if tensor.layout != torch.strided:
            raise UnsupportedError("it reads a sparse tensor; make that dense with to_dense()")
        order = memory_order(tensor)
        stored = tensor.detach().permute(order)
        # A storage on the meta device has no address, so it is told by its identity.
        key = (stored.untyped_storage()._cdata, stored.storage_offset(), stored.shape, stored.stride(), stored.dtype)
        if key not in self._borrowed:
            dtype = dtype_of(stored.dtype)
            self._borrowed[key] = (
                self._builder.raw_constant(dtype, list(stored.shape), None)
                if stored.is_meta
                else self._builder.constant(array_of(stored))
            )
        return self._borrowed[key].transpose(np.argsort(order).tolist())
