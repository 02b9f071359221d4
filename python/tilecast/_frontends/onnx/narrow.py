"""Tensors of the types that the graph lacks: integers of 2 and 4 bits, and floats of 4 and 8.

Each element takes a byte, which holds an integer's value or a float's code. ONNX only converts and moves such tensors.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from tilecast._core import Arithmetic, Value
from tilecast._frontends.narrow_floats import NARROW_FLOATS, decode_scales, encode_scales

_INTEGERS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_SCALES = "float8_e8m0fnu"
_Dtype = np.dtype[Any]
_KNOWN = {number: onnx.helper.tensor_dtype_to_np_dtype(number) for number in onnx.helper.get_all_tensor_dtypes()}

NARROW_TYPES: dict[int, _Dtype] = {
    number: dtype for number, dtype in _KNOWN.items() if dtype.name in {*_INTEGERS, *NARROW_FLOATS, _SCALES}
}


def bits_of(dtype: _Dtype) -> int:
    if dtype.name in _INTEGERS:
        return int(dtype.name[-1])
    return NARROW_FLOATS[dtype.name].bits if dtype.name in NARROW_FLOATS else 8


def byte_type(dtype: _Dtype) -> _Dtype:
    return np.dtype(np.int8 if dtype.name.startswith("int") else np.uint8)


def is_integer(dtype: _Dtype) -> bool:
    return dtype.name in _INTEGERS


def bytes_of(array: Any) -> Any:
    """Of a NumPy array in a narrow type."""
    return array.astype(byte_type(array.dtype)) if is_integer(array.dtype) else array.view(np.uint8)


@dataclass(frozen=True)
class Narrow:
    dtype: _Dtype
    stored: Value
    known_numbers: Value | None = None  # which saves decoding what was just encoded

    def numbers(self) -> Value:
        """In a type of the graph."""
        if is_integer(self.dtype):
            return self.stored
        if self.dtype.name == _SCALES:
            return decode_scales(self.stored)
        return self.known_numbers or NARROW_FLOATS[self.dtype.name].decode(self.stored)

    @classmethod
    def cast(cls, x: Value, dtype: _Dtype, *, saturate: bool, rounding: str = "up") -> "Narrow":
        """To an integer type, an integer keeps its low bits, and a float out of range becomes 0, as in ml_dtypes."""
        if is_integer(dtype):
            least, most = _INTEGERS[dtype.name]
            whole = x.convert(np.int64)
            wrapped = (whole - least).apply(Arithmetic.AND, most - least) + least
            if x.is_float:
                wrapped = wrapped.apply(Arithmetic.EQUAL, whole).select(whole, whole.scalar(0))
            return cls(dtype, wrapped.convert(byte_type(dtype)))
        if dtype.name == _SCALES:
            return cls(dtype, encode_scales(x, rounding, saturate=saturate))
        return cls(dtype, *NARROW_FLOATS[dtype.name].encode(x, saturate=saturate))

    @classmethod
    def clipped(cls, x: Value, dtype: _Dtype) -> "Narrow":
        """From bytes, to an integer type."""
        return cls(dtype, x.clip(*map(x.scalar, _INTEGERS[dtype.name])))


def array_of(stored: Any, dtype: _Dtype) -> Any:
    """Undoes `bytes_of`."""
    return stored.astype(dtype) if is_integer(dtype) else stored.view(dtype)
