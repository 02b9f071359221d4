"""Floats of 8 bits or fewer, held as one byte of *code* each. The vector unit converts them with plain arithmetic."""

import math
from dataclasses import dataclass

import numpy as np

from tilecast._core import Arithmetic, Value

_SCALE_BIAS = 127
_SCALE_NAN = 255


def _shifted(x: Value, bits: Value) -> Value:
    """x * 2^bits as an exact float32, for bits up to 50 or so."""
    return x.convert(np.int64).apply(Arithmetic.SHIFT_LEFT, bits.convert(np.int64)).convert(np.float32)


def _log2(x: Value) -> Value:
    return x.apply(Arithmetic.LOG) * (1 / math.log(2))


def _clipped(x: Value, least: float, most: float) -> Value:
    return x.clip(x.scalar(least), x.scalar(most))


@dataclass(frozen=True)
class NarrowFloat:
    bits: int
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float
    nan: int | None = None  # its code. If that is the sign bit alone, there is no negative zero
    infinity: int | None = None

    @property
    def _sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def _least_step(self) -> float:
        return 2.0 ** (self.least_exponent - self.fraction_bits)

    def decode(self, codes: Value) -> Value:
        codes = codes.convert(np.int32)
        size = codes.apply(Arithmetic.AND, self._sign - 1)
        binade = (size.apply(Arithmetic.SHIFT_RIGHT, self.fraction_bits) - 1).relu()
        x = _shifted(size - binade * (1 << self.fraction_bits), binade) * self._least_step
        if self.infinity is not None:
            beyond = size.apply(Arithmetic.EQUAL, self.infinity).select(x.scalar(math.inf), x.scalar(math.nan))
            x = size.apply(Arithmetic.LESS, self.infinity).select(x, beyond)
        elif self.nan is not None:
            x = (
                (codes if self.nan == self._sign else size)
                .apply(Arithmetic.EQUAL, self.nan)
                .select(x.scalar(math.nan), x)
            )
        return codes.apply(Arithmetic.LESS, self._sign).select(x, x * -1)

    def encode(self, x: Value, *, saturate: bool) -> tuple[Value, Value]:
        """The codes of the nearest numbers, with ties to even, and those numbers as float32."""
        x, saturate = x.convert(np.float32), saturate or self.nan is None
        if self.nan is None:
            x = x.is_nan().select(x.scalar(-0.0), x)
        size = x.apply(Arithmetic.ABS).apply(Arithmetic.MIN, self.largest * (1 if saturate else 2))
        # The logarithm may err next to a power of two, which is then the answer with either binade's steps.
        binade = (_log2(size).apply(Arithmetic.FLOOR) - self.least_exponent).relu().convert(np.int32)
        step = _shifted(binade.scalar(1), binade) * self._least_step
        steps = (size / step).apply(Arithmetic.ROUND)
        codes, nearest = binade * (1 << self.fraction_bits) + steps.convert(np.int32), steps * step
        if self.nan is not None and not saturate:
            fits = nearest.apply(Arithmetic.LESS_EQUAL, self.largest)
            codes = fits.select(codes, codes.scalar(self.infinity or self.nan))
            nearest = fits.select(nearest, x.scalar(math.inf if self.infinity else math.nan))
        is_negative = (x + x.scalar(1) / x).apply(Arithmetic.LESS, 0)  # as -0.0 is
        if self.nan == self._sign:
            is_negative = is_negative.apply(Arithmetic.AND, codes.scalar(0).apply(Arithmetic.LESS, codes))
        codes = is_negative.select(codes.apply(Arithmetic.OR, self._sign), codes)
        nearest = is_negative.select(nearest * -1, nearest)
        if self.nan is not None:
            codes, nearest = x.is_nan().select(codes.scalar(self.nan), codes), x.is_nan().select(x, nearest)
        return codes.convert(np.uint8), nearest


# By their names in ml_dtypes.
NARROW_FLOATS = {
    "float8_e4m3fn": NarrowFloat(8, 3, -6, 448, nan=0x7F),
    "float8_e4m3fnuz": NarrowFloat(8, 3, -7, 240, nan=0x80),
    "float8_e5m2": NarrowFloat(8, 2, -14, 57344, nan=0x7E, infinity=0x7C),
    "float8_e5m2fnuz": NarrowFloat(8, 2, -15, 57344, nan=0x80),
    "float4_e2m1fn": NarrowFloat(4, 1, 0, 6),
}


def _power_of_two(exponent: Value) -> Value:
    """Exactly, as three factors that a shift can each make."""
    size, one = exponent.apply(Arithmetic.ABS), exponent.scalar(1)
    third = _shifted(one, size / 3)
    power = third * third * _shifted(one, size - size / 3 * 2)
    return exponent.apply(Arithmetic.LESS, 0).select(power.scalar(1) / power, power)


def decode_scales(codes: Value) -> Value:
    """From E8M0, whose codes are exponents alone."""
    x = _power_of_two(codes.convert(np.int32) - _SCALE_BIAS)
    return codes.apply(Arithmetic.EQUAL, _SCALE_NAN).select(x.scalar(math.nan), x)


def encode_scales(x: Value, rounding: str, *, saturate: bool) -> Value:
    """To E8M0. `rounding` is "up", "down" or "nearest", whose ties go up."""
    size = x.convert(np.float32).apply(Arithmetic.ABS)
    near = _clipped(_log2(size).apply(Arithmetic.ROUND), -_SCALE_BIAS, _SCALE_BIAS).convert(np.int32)
    ratio = size / _power_of_two(near)
    below = ratio.apply(Arithmetic.LESS, {"up": 0, "down": 1, "nearest": 0.75}[rounding])
    above = ratio.scalar(1 if rounding == "up" else 1.5).apply(Arithmetic.LESS, ratio)
    codes = near + _SCALE_BIAS - below.convert(np.int32) + (0 if rounding == "down" else above.convert(np.int32))
    is_number = size.is_nan().invert()
    if not saturate:
        is_number = _clipped(size, 2.0**-_SCALE_BIAS, 2.0**_SCALE_BIAS).apply(Arithmetic.EQUAL, size)
    return is_number.select(_clipped(codes, 0, _SCALE_NAN - 1), codes.scalar(_SCALE_NAN)).convert(np.uint8)
