"""ONNX's element types and stored tensors."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tilecast import _core
from tilecast._errors import ModelError, UnsupportedError
from tilecast._frontends.onnx.files import ModelFile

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

# Types that only quantised weights may have. They are decoded here, since onnx before 1.19 gives only their bits.
_NIBBLES: dict[int, Any] = {TensorProto.INT4: np.int8, TensorProto.UINT4: np.uint8}
_FLOAT8: dict[int, Any] = {
    TensorProto.FLOAT8E4M3FN: ml_dtypes.float8_e4m3fn,
    TensorProto.FLOAT8E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
    TensorProto.FLOAT8E5M2: ml_dtypes.float8_e5m2,
    TensorProto.FLOAT8E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
}


def dtype_of(element_type: int, what: str) -> np.dtype[Any]:
    if element_type not in _DTYPES:
        known = element_type in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(element_type).lower() if known else f"number {element_type}"
        raise UnsupportedError(
            f"{what} is of type {name}; the supported types are floats of 16 to 64 bits, integers of 8 to 64, and bool"
        )
    dtype: np.dtype[Any] = np.dtype(_DTYPES[element_type])
    return dtype


def element_type_of(value: _core.Value) -> int:
    return next(element_type for element_type, dtype in _DTYPES.items() if value.dtype == dtype)


@dataclass
class StoredTensor:
    """An initialiser or an attribute's tensor. It becomes a constant when it is first read."""

    proto: onnx.TensorProto
    file: ModelFile
    raw_data: memoryview | None = None
    _value: _core.Value | None = None

    def value(self, builder: _core.GraphBuilder, *, widen: bool = False) -> _core.Value:
        """With `widen`, types narrower than the graph has are unpacked rather than refused."""
        try:
            if widen and self.proto.data_type in _NIBBLES | _FLOAT8:
                return builder.constant(self._widened())
            if self._value is None:
                self._value = self._load(_core.GraphBuilder())  # its own, since a body's builder is emptied
        except ValueError as error:
            raise ModelError(
                f"tensor '{self.proto.name}' of shape {list(self.proto.dims)} is damaged: {error}"
            ) from None
        return _core.adopt(builder, self._value)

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

    def _widened(self) -> Any:
        element_type, count = self.proto.data_type, math.prod(self.proto.dims)
        data = self._bytes(8 if element_type in _FLOAT8 else 4)
        packed = np.array(self.proto.int32_data).astype(np.uint8) if data is None else np.frombuffer(data, np.uint8)
        if element_type in _FLOAT8:
            return packed.view(_FLOAT8[element_type]).astype(np.float16).reshape(self.proto.dims)
        at_top = np.stack([packed << 4, packed], axis=1).view(_NIBBLES[element_type])
        return (at_top >> 4).reshape(-1)[:count].reshape(self.proto.dims)
