"""A quantised matrix as the operands of the graph's Unpack, which is the one form that the chip reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tilecast import _core
from tilecast._core import Constant, GraphBuilder, Value
from tilecast._errors import UnsupportedError
from tilecast._llm.quantised.layouts import Array, Codes
from tilecast._llm.quantised.schemes import Scheme

# An engine takes a group whole, so longer ones are cut, and their parts repeat the scale.
_LONGEST_GROUP = 128
_BYTE_TYPES: dict[str, Any] = {"int8": np.int8, "fp8": ml_dtypes.float8_e4m3fn}


@dataclass(frozen=True)
class Packed:
    """Each constant is [..., outputs, something along the inputs]."""

    scheme: Scheme
    groups: int
    codes: Constant
    scales: Constant  # one for each group, or one for all
    zero_points: Constant | None
    order: Constant | None  # of the inputs, if the codes have another than the model

    def weights(self, builder: GraphBuilder) -> Value:
        """[..., inputs, outputs], for a product to read."""

        def operand(constant: Constant, dtype: Any, length: int) -> Value:
            return builder.literal(constant, dtype).broadcast([*constant.shape[:-1], length]).move_axis(-1, -2)

        operands = [
            operand(self.codes, _code_type(self.scheme), self.codes.shape[-1]),
            operand(self.scales, _scale_type(self.scheme), self.groups),
        ]
        if self.zero_points is not None:
            operands.append(operand(self.zero_points, np.int8, self.groups))
        return _core.unpack(self.scheme.codes, operands)

    def arranged(self, builder: GraphBuilder, x: Value) -> Value:
        """The activations [..., inputs] in the codes' order."""
        return x if self.order is None else x.gather(builder.literal(self.order, np.int32), x.rank - 1)


def without_data(name: str, scheme: Scheme, shape: Sequence[int]) -> Packed:
    *leading, inputs = shape
    group = min(scheme.group or inputs, inputs)
    groups = inputs // _length_on_chip(name, scheme, inputs, group)
    grid = [*leading, 1 if group == inputs else groups]
    is_reordered = scheme.is_reordered and group < inputs
    if is_reordered and len(shape) > 2:
        raise _reordered_experts(name)
    return Packed(
        scheme,
        groups,
        Constant(_code_type(scheme), [*leading, inputs * scheme.bits // 8], None),
        Constant(_scale_type(scheme), grid, None),
        Constant(np.int8, grid, None) if scheme.has_zero_points else None,
        Constant(np.int32, [inputs], None) if is_reordered else None,
    )


def pack(name: str, matrix: Codes) -> Packed:
    inputs = matrix.codes.shape[-1]
    length = _length_on_chip(name, matrix.scheme, inputs, matrix.group)

    def by_group(numbers: Array) -> Constant:
        return _constant(
            numbers if matrix.group == inputs else numbers[..., np.arange(0, inputs, length) // matrix.group]
        )

    codes = matrix.codes
    if matrix.scheme.bits == 4:
        halves = codes.view(np.uint8).reshape(*codes.shape[:-1], -1, 2, length // 2)
        codes = (halves[..., 0, :] & 15 | halves[..., 1, :] << 4).reshape(*codes.shape[:-1], -1)
    if matrix.order is not None and codes.ndim > 2:
        raise _reordered_experts(name)
    return Packed(
        matrix.scheme,
        inputs // length,
        _constant(codes),
        by_group(matrix.scales),
        None if matrix.zero_points is None else by_group(matrix.zero_points),
        None if matrix.order is None else _constant(matrix.order),
    )


def stacked(name: str, experts: Sequence[Packed]) -> Packed:
    first = experts[0]
    if any(each.order is not None for each in experts):
        raise _reordered_experts(name)
    if len({(each.scheme, each.groups, each.zero_points is None) for each in experts}) > 1:
        raise UnsupportedError(f"the experts of '{name}' are quantised in different ways; they must share one")
    zero_points = [each.zero_points for each in experts if each.zero_points is not None]
    return Packed(
        first.scheme,
        first.groups,
        Constant.stacked([each.codes for each in experts]),
        Constant.stacked([each.scales for each in experts]),
        Constant.stacked(zero_points) if zero_points else None,
        None,
    )


def _reordered_experts(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"the experts of '{name}' each have their own order of inputs (desc_act or actorder), which is not supported; "
        "give a checkpoint that was quantised without it"
    )


def _code_type(scheme: Scheme) -> Any:
    return _BYTE_TYPES.get(scheme.codes, np.uint8)


def _scale_type(scheme: Scheme) -> Any:
    return np.uint8 if scheme.has_exponents else np.float32


def _constant(array: Array) -> Constant:
    return Constant(array.dtype, array.shape, np.ascontiguousarray(array).view(np.uint8))


def _length_on_chip(name: str, scheme: Scheme, inputs: int, group: int) -> int:
    """The chip's groups are of one length, and fill whole bytes."""
    common, per_byte = math.gcd(inputs, group), 8 // scheme.bits
    if common % per_byte:
        raise UnsupportedError(
            f"'{name}' has {inputs} inputs in groups of {group}, but codes of 4 bits need both numbers to be even"
        )
    return next(length for length in range(_LONGEST_GROUP, 0, -per_byte) if common % length == 0)
