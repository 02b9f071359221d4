"""ONNX's element types and stored tensors."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tilecast import _core
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.files import ModelFile
from tilecast._frontends.onnx.narrow import NARROW_TYPES, Narrow, bits_of, bytes_of, is_integer

_DTYPES: dict[int, Any] = {
    TensorProto.FLOAT: np.float32,
    TensorProto.FLOAT16: np.float16,
    TensorProto.BFLOAT16: ml_dtypes.bfloat16,
    TensorProto.DOUBLE: np.float64,
    TensorProto.INT8: np.int8,
    TensorProto.UINT8: np.uint8,
    TensorProto.INT16: np.int16,
    TensorProto.UINT16: np.uint16,
    TensorProto.INT32: np.int32,
    TensorProto.UINT32: np.uint32,
    TensorProto.INT64: np.int64,
    TensorProto.UINT64: np.uint64,
    TensorProto.BOOL: np.bool_,
}


def dtype_of(element_type: int, what: str) -> np.dtype[Any]:
    if element_type not in _DTYPES:
        known = element_type in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"
        if element_type in NARROW_TYPES:
            raise UnsupportedError(f"{what} is of type {name}, which can only be cast, dequantised or moved")
        raise UnsupportedError(
            f"{what} is of type {name}; the supported types are floats of 4 or 8 to 64 bits, integers, and bool"
        )
    dtype: np.dtype[Any] = np.dtype(_DTYPES[element_type])
    return dtype


def any_dtype_of(element_type: int, what: str) -> np.dtype[Any]:
    """Narrow types too."""
    return NARROW_TYPES[element_type] if element_type in NARROW_TYPES else dtype_of(element_type, what)


def element_type_of(value: _core.Value | Narrow) -> int:
    return next(element_type for element_type, dtype in (_DTYPES | NARROW_TYPES).items() if value.dtype == dtype)


@dataclass
class StoredTensor:
    """An initialiser or an attribute's tensor. It becomes a constant when it is first read."""

    proto: onnx.TensorProto
    file: ModelFile
    raw_data: memoryview | None = None
    _value: _core.Value | None = None

    def value(self, builder: _core.GraphBuilder, *, widen: bool = False) -> _core.Value:
        """With `widen`, types narrower than the graph has are unpacked rather than refused."""
        with self._reading():
            if widen and self.is_narrow:
                array = self._unpacked()
                wide = np.float32 if "e8m0" in array.dtype.name else np.float16
                return builder.constant(bytes_of(array) if is_integer(array.dtype) else array.astype(wide))
            if self._value is None:
                self._value = self._load(_core.GraphBuilder())  # its own, since a body's builder is emptied
        return _core.adopt(builder, self._value)

    @property
    def is_narrow(self) -> bool:
        return self.proto.data_type in NARROW_TYPES

    def loaded(self, builder: _core.GraphBuilder) -> _core.Value | Narrow:
        if not self.is_narrow:
            return self.value(builder)
        with self._reading():
            array = self._unpacked()
        return Narrow(array.dtype, builder.constant(bytes_of(array)))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ModelError(
                f"tensor '{self.proto.name}' of shape {list(self.proto.dims)} is damaged: {error}"
            ) from None

    def _bytes(self, bits: int) -> memoryview | None:
        if min(self.proto.dims, default=0) < 0:
            raise ValueError("a size is negative")
        size_bytes = (math.prod(self.proto.dims) * bits + 7) // 8
        if self.proto.data_location == TensorProto.EXTERNAL:
            data = self.file.external_data(self.proto, size_bytes) if size_bytes else memoryview(b"")
        elif self.proto.HasField("raw_data"):
            data = self.raw_data or memoryview(self.proto.raw_data)
        else:
            return None
        if len(data) != size_bytes:
            raise ValueError(f"it needs {size_bytes} bytes, but has {len(data)}")
        return data

    def _load(self, builder: _core.GraphBuilder) -> _core.Value:
        dtype = dtype_of(self.proto.data_type, f"tensor '{self.proto.name}'")
        data = self._bytes(8 * dtype.itemsize)
        if data is None:
            return builder.constant(numpy_helper.to_array(self.proto).view(dtype))  # bfloat16 may be bits
        array = np.frombuffer(data, np.uint8)
        return builder.raw_constant(dtype, list(self.proto.dims), array != 0 if dtype == np.bool_ else array)

    def _unpacked(self) -> Any:
        dtype, count = NARROW_TYPES[self.proto.data_type], math.prod(self.proto.dims)
        bits = bits_of(dtype)
        data = self._bytes(bits)
        packed = np.array(self.proto.int32_data).astype(np.uint8) if data is None else np.frombuffer(data, np.uint8)
        codes = (packed[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & np.uint8(2**bits - 1)
        return codes.reshape(-1)[:count].view(dtype).reshape(self.proto.dims)
