"""PyTorch's tensors as constants of the graph."""

import zlib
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


def memory_of(tensor: torch.Tensor) -> int:
    """Equal for a tensor and its views. A storage on the meta device has no address, so it is told by its identity."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def identity_of(tensor: torch.Tensor) -> Hashable:
    """Equal for tensors that are the same elements of the same memory."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return id(tensor)
    return memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    if memory_of(a) != memory_of(b):
        return False
    is_readable = all(each.is_cpu and each.dtype in _DTYPES for each in (a, b))
    return not is_readable or bool(np.shares_memory(array_of(a), array_of(b)))


def checksum_of(tensor: torch.Tensor) -> int:
    """Of the elements. A tensor's version counter would miss a write through `.data`."""
    dense = tensor.detach().to_dense().resolve_conj().contiguous()
    return 0 if tensor.is_meta else zlib.crc32(array_of(dense.reshape(-1).view(torch.uint8)).data)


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
        key = identity_of(stored)
        if key not in self._borrowed:
            dtype = dtype_of(stored.dtype)
            self._borrowed[key] = (
                self._builder.raw_constant(dtype, list(stored.shape), None)
                if stored.is_meta
                else self._builder.constant(array_of(stored))
            )
        return self._borrowed[key].transpose(np.argsort(order).tolist())

    def state_of(self, tensor: torch.Tensor, name: str) -> Value:
        """A state that starts with the tensor's present values."""
        if tensor.is_complex():
            raise UnsupportedError(f"the state '{name}' is complex; hold it as a real tensor, from torch.view_as_real")
        dtype, present = dtype_of(tensor.dtype), self.value_of(tensor)
        is_zero = tensor.is_meta or not (array_of(tensor).any() or np.signbit(array_of(tensor)).any())
        return self._builder.state(name, dtype, present.shape, None if is_zero else present)
